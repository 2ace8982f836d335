"""The files of an agent's own folders: listing and copying them, less what it must not see."""

import os
import shutil
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from pathlib import Path

from bonsai_eval.workspace.ignore import CACHE_NAMES, IgnoreRules, is_disposable, is_installed

_LARGEST_COPIED_BYTES = 32 * 2**20


def sources(root: Path, hidden: Collection[Path]) -> list[str]:
    """The files of a fresh checkout: nothing that is hidden, ignored or installed."""
    found: list[str] = []
    ignore_files: list[str] = []

    def read(path: str) -> bytes:
        return (root / path).read_bytes()

    rules = IgnoreRules(read, ())

    def counts(path: Path) -> bool:
        if path in hidden or is_disposable(path.name) or is_installed(path):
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


def copy_root(root: Path, hidden: Collection[Path], target: Path) -> list[str]:
    """Copy all that is not hidden, and return the symlinks among it.

    Installed libraries, build caches and very large files are hard links, which take no room.
    Their tools replace such files rather than edit them, so the copy still stays as it was.
    """
    names, links = set(map(str, hidden)), []
    pending = [("", False)]
    while pending:
        folder, linking = pending.pop()
        source, copy = f"{root}{folder}", f"{target}{folder}"
        os.mkdir(copy)
        if not os.access(source, os.R_OK | os.X_OK):
            continue
        with os.scandir(source) as listing:
            entries = {entry.name: entry for entry in listing if entry.path not in names}
        if folder and not linking:
            linking = is_installed(Path(source)) or "CACHEDIR.TAG" in entries
        for name, entry in entries.items():
            if entry.is_symlink():
                os.symlink(os.readlink(entry), f"{copy}/{name}")
                links.append(f"{folder}/{name}"[1:])
            elif entry.is_dir():
                if name == "__pycache__" or name not in CACHE_NAMES:
                    pending.append((f"{folder}/{name}", linking))
            elif entry.is_file() and not _is_stray_bytecode(source, name, names):
                _copy_file(entry, f"{copy}/{name}", linking)
    return links


def _is_stray_bytecode(folder: str, name: str, hidden: Collection[str]) -> bool:
    """Whether its source is hidden or gone."""
    if not folder.endswith("/__pycache__"):
        return False
    source = f"{os.path.dirname(folder)}/{name.partition('.')[0]}.py"
    return source in hidden or not os.path.isfile(source) or os.path.islink(source)


def _copy_file(entry: os.DirEntry[str], target: str, linking: bool) -> None:
    if linking or entry.stat().st_size > _LARGEST_COPIED_BYTES:
        with suppress(OSError):  # It is on another file system, or is another user's.
            os.link(entry, target)
            return
    if os.access(entry, os.R_OK):
        shutil.copy2(entry.path, target)


def keep_outward_links(root: Path, links: Iterable[str], copy: Path) -> None:
    """Make each relative link that leaves the root lead from the copy to the same place."""
    for link in links:
        text = os.readlink(copy / link)
        leads_to = Path(os.path.normpath((root / link).parent / text))
        if not os.path.isabs(text) and not leads_to.is_relative_to(root):
            (copy / link).unlink()
            (copy / link).symlink_to(leads_to)


def copy_folder(source: Path, hidden_in: Callable[[Path], set[Path]], target: Path) -> None:
    """Links are followed, except to what is hidden."""
    hidden = hidden_in(source)

    def left_out(folder: str, names: list[str]) -> list[str]:
        here = Path(os.path.realpath(folder))
        if os.path.islink(folder):
            hidden.update(hidden_in(here))
        return [name for name in names if name in (".git", *CACHE_NAMES) or is_hidden(here / name)]

    def is_hidden(path: Path) -> bool:
        leads_to = Path(os.path.realpath(path))
        return any(place in hidden for place in (path, leads_to, *leads_to.parents))

    shutil.copytree(source, target, ignore=left_out, dirs_exist_ok=True)
