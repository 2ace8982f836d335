"""Change sets: recording one from a scan, in bounded memory, and applying one to a worktree."""

import errno
import hashlib
import os
import shutil
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path

from bonsai_eval.core.changes import Change, ChangeSet, Entry
from bonsai_eval.tree import CHUNK, GONE, OwnedTree, Tree, change_mode, kind_of, read_and_close, split
from bonsai_eval.workspace.fixture import survey
from bonsai_eval.workspace.ignore import is_disposable
from bonsai_eval.workspace.replica import Replica
from bonsai_eval.workspace.snapshot import LINK_MODE, Scan

MAX_CONTENT = 64 * 2**20
MAX_IGNORED_CONTENT = 8 * 2**20
MAX_BEFORE_CONTENT = 16 * 2**20
MAX_BEFORE_FILE = 2**20
MAX_HASHED = 2 * 2**30
_REMOVALS = ".bonsai-removals"
_TAKEN_AWAY = (*GONE, errno.EINVAL, errno.EISDIR, errno.ENXIO)  # By a command that is still running.

# Stands for the additions past the limit, so that no check of the changed files can overlook them.
OVERFLOW = Change("(too many new files: the rest were discarded)", None, Entry("special", 0))


@dataclass
class _Allowance:
    left: int

    def take(self, size: int) -> bool:
        if size > self.left:
            return False
        self.left -= size
        return True


def record_changes(replica: Replica, scan: Scan, *, with_content: bool) -> ChangeSet:
    recorder = _Recorder(replica, scan.tree, with_content)
    # Smallest first, so that one huge file cannot crowd out many small ones.
    suspects = sorted(scan.suspects.items(), key=lambda item: (item[1].st_size if item[1] else 0, item[0]))
    changes = [change for path, status in suspects if path and (change := recorder.compare(path, status))]
    if scan.overflowed:
        changes.append(OVERFLOW)
    return tuple(sorted(changes, key=lambda change: change.path))


def _identity(entry: Entry | None) -> object:
    return entry and (entry.kind, entry.mode, entry.size, entry.digest)


def _without_content(entry: Entry) -> Entry:
    return replace(entry, content=None)


class _Recorder:
    def __init__(self, replica: Replica, tree: Tree, with_content: bool) -> None:
        self._replica = replica
        self._tree = tree
        self._content = _Allowance(MAX_CONTENT if with_content else -1)
        self._ignored_content = _Allowance(MAX_IGNORED_CONTENT if with_content else -1)
        self._before_content = _Allowance(MAX_BEFORE_CONTENT if with_content else -1)
        self._hashed = _Allowance(MAX_HASHED)

    def compare(self, path: str, status: os.stat_result | None) -> Change | None:
        snapshot = self._replica.snapshot
        node = snapshot.nodes.get(path)
        before = node and Entry(node.kind, node.mode, node.size, self._replica.original_digest(path))
        after = status and self._describe(path, status, before)
        if _identity(before) == _identity(after):
            return None
        shapes = {entry.kind == "folder" for entry in (before, after) if entry}
        ignored = all(snapshot.rules.ignores(path, is_folder) for is_folder in shapes)
        content = self._ignored_content if ignored else self._content
        if after and after.kind == "file":
            after = self._with_content(path, after) if content.take(after.size) else _without_content(after)
        if before and before.kind != "folder" and not ignored and self._may_keep(path, before):
            before = Entry(before.kind, before.mode, before.size, before.digest, snapshot.read(path))
        return Change(path, before, after, ignored)

    def _may_keep(self, path: str, before: Entry) -> bool:
        anchored = self._replica.snapshot.nodes[path].anchored
        return not anchored and before.size <= MAX_BEFORE_FILE and self._before_content.take(before.size)

    def _describe(self, path: str, status: os.stat_result, before: Entry | None) -> Entry | None:
        """The entry for a path, or None if a running command has just removed it."""
        kind, mode, size = kind_of(status), status.st_mode & 0o777, status.st_size
        try:
            if kind == "symlink":
                parent, name = self._tree.locate(path)
                target = os.readlink(os.fsencode(name), dir_fd=parent)
                return Entry(kind, LINK_MODE, len(target), hashlib.sha256(target).hexdigest(), target)
            if kind != "file":
                return Entry(kind, mode)
            # At its old size, only the digest can tell whether a file has changed.
            needed = before is not None and before.size == size
            if not (needed or self._hashed.take(size)):
                return Entry(kind, mode, size)
            if size > CHUNK:
                return Entry(kind, mode, size, self._tree.digest(path, size))
            content = read_and_close(self._tree.open(path), size)
            return Entry(kind, mode, size, hashlib.sha256(content).hexdigest(), content)
        except OSError as error:
            if error.errno in _TAKEN_AWAY:
                return None
            raise

    def _with_content(self, path: str, entry: Entry) -> Entry:
        if entry.content is not None:
            return entry
        try:
            content = read_and_close(self._tree.open(path), entry.size)
        except OSError as error:
            if error.errno in _TAKEN_AWAY:
                return entry
            raise
        return replace(entry, content=content, digest=entry.digest or hashlib.sha256(content).hexdigest())


def apply_changes(tree: OwnedTree, changes: ChangeSet) -> tuple[Change, ...]:
    """Apply a change set. Returns the changes whose content was not kept; their paths are removed."""
    return tuple(change for change in changes if not _apply(tree, change))


def _apply(tree: OwnedTree, change: Change) -> bool:
    path, before, after = change.path, change.before, change.after
    if after is None:
        tree.remove(path)
    elif after.kind == "folder":
        tree.make_folder(path)
        tree.set_folder_mode(path, after.mode)
    elif after.kind == "symlink" and after.content is not None:
        tree.make_link(path, after.content)
    elif after.kind == "file" and (after.content is not None or not after.size):
        with open(tree.make_file(path, after.mode), "wb") as file:
            file.write(after.content or b"")
    elif before and (before.kind, before.digest) == ("file", after.digest) and after.kind == "file":
        parent, name = tree.locate(path)
        change_mode(name, parent, after.mode)
    else:
        tree.remove(path)
        return False
    return True


def overlay_folder(inputs: Path, name: str) -> Path:
    """Where a run's inputs have the files of a commit or a patch."""
    return inputs / ".bonsai-overlays" / name


def note_removals(folder: Path, paths: Iterable[str]) -> None:
    """Have `lay_over` delete these files when it copies the folder."""
    Path(f"{folder}{_REMOVALS}").write_bytes(b"".join(os.fsencode(f"{path}\0") for path in paths))


def removals_of(folder: Path) -> list[str]:
    note = Path(f"{folder}{_REMOVALS}")
    return os.fsdecode(note.read_bytes()).split("\0")[:-1] if note.exists() else []


def lay_over(tree: OwnedTree, folder: Path) -> None:
    """Copy a folder over the tree. Folders merge, and files get new times, so builds notice them."""
    for path in removals_of(folder):
        tree.remove(path)
        while (path := split(path)[0]) and (status := tree.status(path)) and kind_of(status) == "folder":
            if any(not is_disposable(name) for name in os.listdir(tree.enter(path))):
                break
            tree.remove(path)
    for path, status in survey(folder).items():
        kind, mode = kind_of(status), status.st_mode & 0o777
        if kind == "folder" and path:
            tree.make_folder(path)
            tree.set_folder_mode(path, mode | 0o700)
        elif kind == "symlink":
            tree.make_link(path, os.readlink(bytes(folder / path)))
        elif kind == "file":
            with (folder / path).open("rb") as source, open(tree.make_file(path, mode | 0o600), "wb") as copy:
                shutil.copyfileobj(source, copy)
