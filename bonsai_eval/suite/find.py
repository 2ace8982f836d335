"""Finding the suites that `--suite` names: a file, a folder, a package or a shipped suite."""

import os
import re
from pathlib import Path

from bonsai_eval.core.errors import BonsaiError, InputError
from bonsai_eval.core.text import printable, suggest
from bonsai_eval.documents.load import parse, read_text
from bonsai_eval.suite.harbor.find import harbor_tasks, is_harbor_task

PLAN_FILE = "evaluations.py"


def shipped_folder() -> Path:
    """The shipped suites: inside the package when installed from a wheel, and beside it in a checkout."""
    package = Path(__file__).resolve().parents[1]
    return package / "shipped" if (package / "shipped").is_dir() else package.parent / "eval" / "suites"


def find_suites(*names: str) -> list[Path]:
    """The suites that any of these name, in order and once each."""
    found: dict[Path, Path] = {}
    for name in names:
        for path in _find(name):
            found.setdefault(path.parent.resolve() / path.name if path.is_file() else path.resolve(), path)
    return list(found.values())


def _find(name_or_path: str) -> list[Path]:
    """A shipped suite's name wins over a local file's. Write `./name` to mean the local one."""
    shipped = {path.stem: path for path in _toml_files(shipped_folder())}
    shipped |= {path.parent.name: path for path in _packages_below(shipped_folder())}
    if name_or_path in shipped:
        return [shipped[name_or_path]]
    path = Path(os.path.expanduser(name_or_path))
    if name_or_path and os.path.isdir(path):
        suites = [] if is_harbor_task(path) else [file for file in _toml_files(path) if _is_suite(file)]
        suites += [path / PLAN_FILE] if os.path.isfile(path / PLAN_FILE) else _packages_below(path)
        if suites or harbor_tasks(path):
            return suites or [path]
        raise BonsaiError(
            printable(
                f"{path}: no suite in this folder; name the folder that holds the .toml files, or {PLAN_FILE}"
            )
        )
    if name_or_path and os.path.exists(path):
        return [path.parent if path.name == "task.toml" and is_harbor_task(path.parent) else path]
    nearby = [str(file) for file in _toml_files(path.parent)]
    fix = suggest(name_or_path, [*shipped, *nearby])
    raise BonsaiError(printable(f"`{name_or_path}` is no file, folder or shipped suite; {fix}"))


def is_collection(name_or_path: str, suites: list[Path]) -> bool:
    """Whether `--suite` named a folder of suites, however few, rather than one suite."""
    named = Path(os.path.expanduser(name_or_path))
    return named in suites[0].parents[:2] and suites != [named / PLAN_FILE]


def _packages_below(folder: Path) -> list[Path]:
    return sorted(
        path for path in folder.glob(f"[!.]*/{PLAN_FILE}") if path.is_file() and b"PLAN" in path.read_bytes()
    )


def _toml_files(folder: Path) -> list[Path]:
    if not os.path.isdir(folder):
        return []
    return sorted(path for path in folder.glob("*.[tT][oO][mM][lL]") if not path.name.startswith("."))


def _is_suite(path: Path) -> bool:
    """False for baselines, settings and manifests. A broken file counts, so that its error is shown."""
    try:
        text = read_text(path)
        return bool(
            re.search(r"^\[\[(tasks|datasets)]]", text, re.MULTILINE)
            or parse(text, path).keys() & {"id", "seed", "tasks", "datasets"}
        )
    except InputError:
        return True
