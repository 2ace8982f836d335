"""An agent's own folder: what of it a trial may see, and what it holds."""

import hashlib
import os
import shutil
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path

from bonsai_eval.workspace.ignore import IgnoreRules, is_disposable
from bonsai_eval.workspace.sandbox.layout import Mount

INSIDE = "/bonsai/agent"


def secrets_in(root: Path, secrets: Iterable[Path]) -> set[Path]:
    """The outermost of what must be masked."""
    found = {path for path in (*secrets, *_histories_and_keys(root)) if root in path.parents}
    found = {path for path in found if path.exists() and not path.is_symlink() and not _is_installed(path)}
    return {path for path in found if found.isdisjoint(path.parents)}


def _histories_and_keys(root: Path) -> Iterator[Path]:
    """A repository holds the suite's files too, and a `.env` file real keys."""
    for folder, folders, files in os.walk(root):
        yield from (Path(folder, name) for name in (*folders, *files) if name == ".git" or name[:4] == ".env")
        folders[:] = [
            name for name in folders if not (is_disposable(name) or _is_installed(Path(folder, name)))
        ]


def masked_mounts(root: Path, masked: Collection[Path], blanks: Path) -> Iterator[Mount]:
    """The root is at its own path too, since a virtual environment in it knows no other."""
    (blanks / "folder").mkdir(parents=True)
    (blanks / "file").touch()
    for inside in (Path(INSIDE), root):
        yield Mount(root, str(inside))
        for path in sorted(masked):
            yield Mount(
                blanks / ("folder" if path.is_dir() else "file"), str(inside / path.relative_to(root))
            )


def sources(root: Path, masked: Collection[Path]) -> list[str]:
    """The files of a fresh checkout: nothing that is masked, ignored or installed."""
    found: list[str] = []
    ignore_files: list[str] = []
    rules = IgnoreRules(root, ())

    def counts(path: Path) -> bool:
        if path in masked or is_disposable(path.name) or _is_installed(path):
            return False
        return not rules.matches(str(path.relative_to(root)), path.is_dir())

    for name, folders, files in os.walk(root):
        folder = Path(name)
        if ".gitignore" in files:
            ignore_files.append(str((folder / ".gitignore").relative_to(root)))
            rules = IgnoreRules(root, ignore_files)
        folders[:] = [name for name in folders if counts(folder / name)]
        entries = [folder / name for name in (*folders, *files)]
        kept = [path for path in entries if (path.is_symlink() or path.is_file()) and counts(path)]
        found += [str(path.relative_to(root)) for path in kept]
    return sorted(found)


def copy_sources(root: Path, paths: Iterable[str], target: Path) -> None:
    target.mkdir(parents=True, exist_ok=True)
    for path in paths:
        (target / path).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy2(root / path, target / path, follow_symlinks=False)


def tree_digest(root: Path, paths: Iterable[str]) -> str:
    whole = hashlib.sha256()
    for path in paths:
        whole.update(os.fsencode(f"{path}\0{file_digest(root / path)}\0"))
    return whole.hexdigest()


def file_digest(path: Path) -> str:
    if path.is_symlink():
        return hashlib.sha256(os.readlink(bytes(path))).hexdigest()
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _is_installed(path: Path) -> bool:
    return path.name == "node_modules" or os.path.exists(path / "pyvenv.cfg")
