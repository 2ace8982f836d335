"""Finding the modules that a suite's Python imports, by reading it rather than running it."""

import ast
import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from bonsai_eval.workspace.user_code import source_of

_IMPORT_FUNCTIONS = ("import_module", "__import__")


def modules_of(entries: Iterable[str], folder: Path) -> dict[str, Path]:
    """The entries' modules and all that they import from `folder`, inside functions too. By module name."""
    found: dict[str, Path] = {}
    pending = {entry.partition(":")[0] for entry in entries}
    seen = set()
    while pending:
        name = pending.pop()
        if name in seen or not all(part.isidentifier() for part in name.split(".")):
            continue
        seen.add(name)
        pending.add(name.rpartition(".")[0])
        if file := source_of(name, folder):
            found[name] = file
            pending.update(_imported_by(name, file, folder))
    return dict(sorted(found.items()))


def _imported_by(module: str, file: Path, folder: Path) -> Iterator[str]:
    """The names that a file may import. Some are not modules: `from a import b` gives `a` and `a.b`."""
    try:
        tree = ast.parse(file.read_bytes())
    except (OSError, SyntaxError, ValueError, RecursionError, MemoryError):
        return  # Importing it reports that.
    package = module if file.name == "__init__.py" else module.rpartition(".")[0]
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            base = _absolute("." * node.level + (node.module or ""), package)
            yield from (base, *(f"{base}.{alias.name}" for alias in node.names))
        elif isinstance(node, ast.Call) and node.args and _called(node.func) in _IMPORT_FUNCTIONS:
            yield from _named_by(node.args[0], package, folder)


def _called(function: ast.expr) -> str:
    return getattr(function, "attr", None) or getattr(function, "id", "")


def _named_by(argument: ast.expr, package: str, folder: Path) -> Iterator[str]:
    """The modules that `import_module` may be given. For f"answers.{task}", all that start with the text."""
    match argument:
        case ast.Constant(value=str(name)):
            yield _absolute(name, package)
        case (
            ast.JoinedStr(values=[ast.Constant(value=str(start)), *_])
            | ast.BinOp(left=ast.Constant(value=str(start)))
        ):
            parent, dot, prefix = _absolute(f"{start.partition('%')[0]}_", package)[:-1].rpartition(".")
            with suppress(OSError, ValueError):
                names = os.listdir(folder.joinpath(*parent.split(".")))
                yield from (parent + dot + n.removesuffix(".py") for n in names if n.startswith(prefix))


def _absolute(name: str, package: str) -> str:
    rest = name.lstrip(".")
    if not (level := len(name) - len(rest)):
        return name
    parts = package.split(".")
    return ".".join(filter(None, [*parts[: len(parts) - level + 1], rest]))
