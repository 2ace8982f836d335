"""The files of an agent's own folder: listing, copying and hashing them."""

import os
import shutil
from collections.abc import Collection, Iterable
from pathlib import Path

from bonsai_eval.workspace.ignore import IgnoreRules, is_disposable


def sources(root: Path, masked: Collection[Path]) -> list[str]:
    """The files of a fresh checkout: nothing that is masked, ignored or installed."""
    found: list[str] = []
    ignore_files: list[str] = []

    def read(path: str) -> bytes:
        return (root / path).read_bytes()

    rules = IgnoreRules(read, ())

    def counts(path: Path) -> bool:
        if path in masked or is_disposable(path.name) or is_installed(path):
            return False
        return not rules.matches(str(path.relative_to(root)), path.is_dir())

    for name, folders, files in os.walk(root):
        folder = Path(name)
        if ".gitignore" in files:
            ignore_files.append(str((folder / ".gitignore").relative_to(root)))
            rules = IgnoreRules(read, ignore_files)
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


def is_installed(path: Path) -> bool:
    return path.name == "node_modules" or os.path.exists(path / "pyvenv.cfg")
