"""The only way that host code touches a worktree."""

import errno
import os
import re
import stat
from collections.abc import Callable, Iterator
from pathlib import Path

from bonsai_eval.core.changes import EntryKind
from bonsai_eval.tree import GONE, MAX_DEPTH, Tree, join, kind_of, read_and_close
from bonsai_eval.workspace.ignore import IgnoreRules, is_disposable

_MAX_LINKS = 40
# A path that is its own resolution, unless a symlink is on the way.
_PLAIN = re.compile(rf"(?:[\w-][\w.-]*/){{0,{MAX_DEPTH - 1}}}[\w-][\w.-]*", re.ASCII)
SQLITE_COMPANIONS = ("-journal", "-wal", "-shm")


class OutsideWorktree(OSError):
    def __init__(self, path: str) -> None:
        super().__init__(errno.EXDEV, "Outside the worktree", path)


class TooLarge(OSError):
    def __init__(self, path: str, size: int, limit: int) -> None:
        super().__init__(errno.EFBIG, f"Too large ({size:,} bytes; the limit is {limit:,})", path)
        self.size = size
        self.limit = limit


def resolve_within(root: Path, path: str, alias: str | None = None) -> str:
    """Follow `..` and symlinks without ever stepping out of `root`, whose absolute name is `alias`."""
    done: list[str] = []
    pending = _steps(_as_listed(path), alias, path)
    links = 0
    while pending:
        name = pending.pop()
        if name == "..":
            if not done:
                raise OutsideWorktree(path)
            done.pop()
            continue
        if len(done) >= MAX_DEPTH:
            raise OSError(errno.ENAMETOOLONG, f"More than {MAX_DEPTH} levels deep", path)
        try:
            target = os.readlink("/".join((str(root), *done, name)))
        except OSError:
            done.append(name)
            continue
        links += 1
        if links > _MAX_LINKS:
            raise OSError(errno.ELOOP, os.strerror(errno.ELOOP), path)
        if target.startswith("/"):
            done.clear()
        pending += _steps(target, alias, path)
    return "/".join(done)


def _as_listed(path: str) -> str:
    """The one spelling that a listing would give for these bytes."""
    try:
        if "\0" not in path:
            return os.fsdecode(os.fsencode(path))
    except UnicodeEncodeError:
        pass
    raise OSError(errno.EINVAL, "Not a possible file name", path)


def _steps(path: str, alias: str | None, asked: str) -> list[str]:
    """The names in a path, last first."""
    if path.startswith("/"):
        if alias is None or not f"{path}/".startswith(f"{alias}/"):
            raise OutsideWorktree(asked)
        path = path[len(alias) :]
    return [name for name in reversed(path.split("/")) if name not in ("", ".")]


class Files:
    """A path is resolved, then opened name by name with no symlink followed.

    So a command that swaps a folder for a link in between causes an error, not an escape.
    """

    def __init__(self, root: Path, alias: str, rules: IgnoreRules, note: Callable[[str], None]) -> None:
        self._root = root
        self._alias = alias
        self._rules = rules
        self._note = note

    def resolve(self, path: str) -> str:
        """The canonical relative path, which need not exist; "." for the root."""
        return self._resolve(path) or "."

    def kind(self, path: str) -> EntryKind | None:
        """What is there. A symlink at the end of the path is not followed."""
        with Tree(self._root) as tree:
            status = tree.status(path) if _PLAIN.fullmatch(path) else None
            if status is None:
                folder, name = os.path.split(_as_listed(path))
                whole = name in ("", ".", "..") or path == self._alias
                status = tree.status(self._resolve(path) if whole else join(self._resolve(folder), name))
        return None if status is None else kind_of(status)

    def read(self, path: str, limit: int) -> bytes:
        with Tree(self._root) as tree:
            descriptor, size = self._open_to_read(tree, path)
        if size > limit:
            os.close(descriptor)
            raise TooLarge(path, size, limit)
        return read_and_close(descriptor, size)

    def write(self, path: str, data: bytes) -> None:
        """Write a file, creating its folders. One that exists keeps its mode."""
        path = self._resolve_file(path)
        self._note(path)
        with Tree(self._root) as tree:
            try:
                descriptor = tree.open(path, os.O_WRONLY)
            except FileNotFoundError:
                descriptor = tree.open(path, os.O_WRONLY | os.O_CREAT)
                os.fchmod(descriptor, 0o644)
        # Cut to length afterwards: ext4 flushes a file to disk if it was emptied first.
        try:
            written = 0
            while written < len(data):
                written += os.write(descriptor, data[written:])
            os.ftruncate(descriptor, written)
        finally:
            os.close(descriptor)

    def walk(self, path: str, *, skip_ignored: bool) -> Iterator[tuple[str, EntryKind]]:
        """Everything below a folder, each folder sorted by name; or a file itself. No link is followed."""
        start = self._resolve(path)
        with Tree(self._root) as tree:
            status = tree.status(start)
            if status is None:
                raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), path)
            if kind_of(status) != "folder":
                yield start, kind_of(status)
                return
            # Whoever names an ignored folder wants to see into it.
            skip_ignored = skip_ignored and not self._rules.ignores(start, True)
            pending = self._list(tree, start, skip_ignored)
            while pending:
                below, kind = pending.pop()
                yield below, kind
                if kind == "folder" and below.count("/") + 1 < MAX_DEPTH:
                    pending += self._list(tree, below, skip_ignored)

    def touch(self, path: str) -> Path:
        """The host path of a database that SQLite is about to open, and may change."""
        path = self._resolve_file(path)
        for name in (path, *(path + suffix for suffix in SQLITE_COMPANIONS)):
            if self.kind(name) not in ("file", None):
                raise OSError(errno.ENXIO, "Not a regular file", name)
            self._note(name)
        return self._root / path

    def _open_to_read(self, tree: Tree, path: str) -> tuple[int, int]:
        if _PLAIN.fullmatch(path):
            try:
                return tree.open_with_size(path)
            except OSError as error:
                if error.errno not in GONE:
                    raise
        return tree.open_with_size(self._resolve_file(path))

    def _resolve(self, path: str) -> str:
        if _PLAIN.fullmatch(path) and not _has_link(self._root, path):
            return path
        return resolve_within(self._root, path, self._alias)

    def _resolve_file(self, path: str) -> str:
        if resolved := self._resolve(path):
            return resolved
        raise IsADirectoryError(errno.EISDIR, os.strerror(errno.EISDIR), path)

    def _list(self, tree: Tree, folder: str, skip_ignored: bool) -> list[tuple[str, EntryKind]]:
        """A folder's entries, last first. One that has gone or cannot be read has none."""
        try:
            with os.scandir(tree.enter(folder)) as entries:
                found = sorted(((entry.name, _listed_kind(entry)) for entry in entries), reverse=True)
        except OSError:
            return []
        return [
            (join(folder, name), kind)
            for name, kind in found
            if name != ".git"
            and not (
                skip_ignored
                and (is_disposable(name) or self._rules.matches(join(folder, name), kind == "folder"))
            )
        ]


def _has_link(root: Path, path: str) -> bool:
    here = str(root)
    try:
        for name in path.split("/"):
            if stat.S_ISLNK(os.lstat(here := f"{here}/{name}").st_mode):
                return True
    except OSError:
        pass
    return False


def _listed_kind(entry: os.DirEntry[str]) -> EntryKind:
    if entry.is_symlink():
        return "symlink"
    return "folder" if entry.is_dir() else "file" if entry.is_file() else "special"
