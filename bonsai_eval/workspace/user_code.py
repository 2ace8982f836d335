"""The Python that a suite names: checks, worlds, judges, database factories and packages.

`load_object` is the one loader and `call_user_code` the one way to call. The code runs in bonsai's own
process, outside the sandbox, so it needs the user's consent. `modules_of` reads it without running it.
"""

import ast
import importlib
import importlib.util
import os
import site
import sys
import threading
import traceback
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from pathlib import Path
from types import CodeType
from typing import Annotated, Any, TextIO, TypeVar

from pydantic import AfterValidator

from bonsai_eval.core.cancel import CancelToken
from bonsai_eval.core.errors import BonsaiError
from bonsai_eval.core.spec import Mistake
from bonsai_eval.core.text import clip, suggest, well_formed

T = TypeVar("T")

_this_thread = threading.local()

_IMPORT_FUNCTIONS = ("import_module", "__import__")


class UserCodeTimeout(Exception):
    """A suite's code ran past its time limit."""


def call_user_code(
    work: Callable[[], T], seconds: float | None = None, cancel: CancelToken | None = None
) -> T:
    """Call a suite's Python. What it prints goes to stderr, and `sys.exit` becomes an ordinary exception.

    With a time limit or a token it runs in its own thread, so a hang raises UserCodeTimeout or Cancelled.
    """
    if seconds is None and cancel is None:
        return _call(work)
    from concurrent.futures import Future  # Imported here because it brings in `logging`.

    outcome: Future[T] = Future()
    over, exiting, cancel = threading.Event(), threading.Lock(), cancel or CancelToken()

    def run() -> None:
        try:
            outcome.set_result(_call(work))
        except Exception as error:
            outcome.set_exception(error)
        with exiting:  # Keeps this thread alive while `_stop` uses its id, which another could inherit.
            over.set()

    thread = threading.Thread(target=run, daemon=True)
    thread.start()
    with cancel.on_cancel(over.set):
        over.wait(seconds)
    with exiting:
        if outcome.done():
            return outcome.result()
        _stop(thread)
    cancel.check()
    raise UserCodeTimeout(f"it did not end within {seconds} s")


def _call(work: Callable[[], T]) -> T:
    if not isinstance(sys.stdout, _Stdout):
        sys.stdout = _Stdout(sys.stdout)
    was, _this_thread.in_user_code = getattr(_this_thread, "in_user_code", False), True
    try:
        return work()
    except BaseException as error:
        is_ctrl_c = (
            isinstance(error, KeyboardInterrupt) and threading.current_thread() is threading.main_thread()
        )
        if isinstance(error, Exception) or is_ctrl_c:
            raise
        raise RuntimeError(f"it raised {error!r}").with_traceback(error.__traceback__) from None
    finally:
        _this_thread.in_user_code = was


def _stop(thread: threading.Thread) -> None:
    """Raise SystemExit in the thread, since an endless loop would slow every other trial of this process."""
    import ctypes

    ctypes.pythonapi.PyThreadState_SetAsyncExc(
        ctypes.c_ulong(thread.ident or 0), ctypes.py_object(SystemExit)
    )


class _Stdout:
    """A `sys.stdout` that sends a suite's prints to stderr, since stdout may be carrying JSON."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def __getattr__(self, name: str) -> Any:
        return getattr(sys.stderr if getattr(_this_thread, "in_user_code", False) else self._stream, name)


@dataclass(frozen=True, slots=True)
class Consent:
    """What `--trust-evaluation-code` and `--allow-unlocked-evaluation` allow."""

    code: bool = False
    unlocked: bool = False


NO_CONSENT = Consent()


def _reference(text: str) -> str:
    module, _, name = text.partition(":")
    if not all(part.isidentifier() for part in (*module.split("."), name)):
        raise ValueError("must have the form `module:function`")
    return text


Reference = Annotated[str, AfterValidator(_reference)]

# A process has one `sys.path`, so only one suite's folder is on it at a time.
_importing = threading.RLock()
_folders: list[str] = []
_libraries: dict[str, str] = {}  # By folder: where the dependencies of its code are installed.
_pinned: dict[str, "PinnedCode"] = {}  # By folder.
_originals: dict[Path, Path] = {}  # Suites' folders, by the copies that stand for them.


@dataclass(frozen=True, slots=True)
class PinnedCode:
    """A suite's modules as they were when its run started. They still run as the files in `folder`."""

    folder: Path
    copy: Path  # Accepted in place of `folder` by `load_object` and `describe`.
    sources: dict[str, tuple[Path, bytes]]  # By module name.

    def activate(self) -> None:
        """From now on this process imports these, whatever happens to the files."""
        if not self.sources:
            return
        with _importing:
            _pinned[str(self.folder)], _originals[self.copy] = self, self.folder
            if _PinnedFinder not in sys.meta_path:
                sys.meta_path.insert(sys.meta_path.index(PathFinder), _PinnedFinder)
            loaders = {
                name: getattr(sys.modules[name], "__loader__", None) for name in modules_in(self.folder)
            }
            ours = {name: loader for name, loader in loaders.items() if isinstance(loader, _PinnedLoader)}
            if any(self.sources[name][1] != ours[name].source for name in ours.keys() & self.sources.keys()):
                for name in ours:  # An earlier run in this process imported them before an edit.
                    del sys.modules[name]


class _PinnedLoader(SourceFileLoader):
    def __init__(self, name: str, file: Path, source: bytes) -> None:
        super().__init__(name, str(file))
        self.source = source

    def get_code(self, fullname: str) -> CodeType:
        return self.source_to_code(self.source, self.path)


class _PinnedFinder:
    """An import hook that serves the current suite's modules from its `PinnedCode`."""

    @staticmethod
    def find_spec(name: str, path: Sequence[str] | None, target: object = None) -> ModuleSpec | None:
        code = _pinned.get(_folders[0]) if _folders else None
        if code is None:
            return None
        if name not in code.sources:
            # A package with no `__init__.py`, whose folder has been removed since.
            holds_some = any(other.startswith(f"{name}.") for other in code.sources)
            is_gone = holds_some and not PathFinder.find_spec(name, path)
            return ModuleSpec(name, None, is_package=True) if is_gone else None
        file, source = code.sources[name]
        found = PathFinder.find_spec(name, path)
        if found and found.origin and os.path.realpath(found.origin) != os.path.realpath(file):
            return None  # An installed module of the same name wins.
        return importlib.util.spec_from_file_location(name, file, loader=_PinnedLoader(name, file, source))


def source_of(reference: str, folder: Path) -> Path | None:
    """The module's file in the suite's folder, found without importing anything."""
    base = folder.joinpath(*reference.partition(":")[0].split("."))
    return next(
        (path for path in (base / "__init__.py", base.with_suffix(".py")) if os.path.isfile(path)), None
    )


def missing_module(key: str, reference: str, folder: Path) -> Iterator[Mistake]:
    if not source_of(reference, folder):
        cause = f"there is no module `{reference.partition(':')[0]}`"
        yield Mistake((key,), cause, "put it in the suite file's folder")


def require_trust(code: str, trust_code: bool) -> None:
    if not trust_code:
        raise BonsaiError(
            f"`{code}` is Python that would run outside the sandbox; "
            "read it, then pass --trust-evaluation-code"
        )


def load_object(reference: str, folder: Path, *, trust_code: bool) -> object:
    require_trust(reference, trust_code)
    module_name, _, name = reference.partition(":")
    folder = _originals.get(folder, folder)
    code = _pinned.get(str(folder))
    pinned = code.sources.get(module_name) if code else None
    source = pinned[0] if pinned else source_of(reference, folder)
    if source is None:
        raise BonsaiError(f"`{reference}`: there is no module `{module_name}` beside the suite file")
    with _importing:
        _import_from(str(folder.absolute()))
        try:
            module = call_user_code(lambda: importlib.import_module(module_name))
        except Exception as error:
            raise BonsaiError(f"importing `{module_name}` failed: {describe(error, folder)}") from None
    file = getattr(module, "__file__", None)
    if not file or (file != str(source) and os.path.realpath(file) != os.path.realpath(source)):
        raise BonsaiError(f"`{reference}`: an installed module is also called `{module_name}`; rename yours")
    if not hasattr(module, name):
        public = (key for key in vars(module) if not key.startswith("_"))
        raise BonsaiError(f"`{reference}`: {source.name} has no `{name}`; {suggest(name, public)}")
    return getattr(module, name)


def describe(error: BaseException, folder: Path) -> str:
    """Describe an exception from a suite's code, with the last line of that code that it passed through."""
    folder = _originals.get(folder, folder)
    text = well_formed(f"{type(error).__name__}: {clip(str(error), 2000)}")
    for frame in reversed(traceback.extract_tb(error.__traceback__)):
        if Path(frame.filename).is_relative_to(folder.absolute()):
            return f"{Path(frame.filename).relative_to(folder.absolute())}:{frame.lineno}: {text}"
    return text


def modules_in(folder: Path) -> dict[str, Path]:
    """The modules imported so far from a suite's folder, with their files."""
    found = {}
    for name, module in list(sys.modules.items()):
        top = os.path.join(folder.absolute(), name.partition(".")[0])
        file = getattr(module, "__dict__", {}).get("__file__") or ""
        if file == f"{top}.py" or file.startswith(top + os.sep):
            found[name] = Path(file)
    return found


def import_afresh(folder: Path, libraries: str | None) -> None:
    """Have the folder's code read again at its next use, and find its dependencies in `libraries`."""
    with _importing:
        if _folders:
            _forget(_folders.pop())
        _libraries.pop(str(folder.absolute()), None)
        _pinned.pop(str(folder.absolute()), None)
        if libraries:
            _libraries[str(folder.absolute())] = libraries


def stop_importing_from(folder: Path) -> None:
    """Take a folder off `sys.path`, for a cluster worker that runs a copy and inherited the original."""
    with _importing:
        sys.path[:] = [entry for entry in sys.path if os.path.realpath(entry) != os.path.realpath(folder)]


def _import_from(folder: str) -> None:
    if _folders == [folder]:
        return
    if _folders:
        _forget(_folders.pop())
    _folders.append(folder)
    sys.dont_write_bytecode = True  # A run leaves nothing in the suite's folder.
    if libraries := _libraries.get(folder):
        sys.path.insert(0, libraries)
        site.addsitedir(libraries)
    sys.path.append(folder)  # Last, so that a suite's `queue.py` cannot replace a module that we need.
    importlib.invalidate_caches()


def _forget(folder: str) -> None:
    """Unload a suite's modules, since the next suite may have modules of the same names."""
    for entry in (folder, _libraries.get(folder)):
        if entry in sys.path:
            sys.path.remove(entry)
    if folder in sys.path:
        return  # It was importable before any suite asked, so its modules may be our own.
    for name in modules_in(Path(folder)):
        del sys.modules[name]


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
