"""A writable copy of a snapshot, which is reset at the cost of what changed."""

import hashlib
import mmap
import os
import stat
import sys
import tempfile
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from functools import lru_cache
from io import FileIO
from pathlib import Path
from typing import TYPE_CHECKING

from bonsai_eval.tree import OwnedTree, kind_of, remove_tree, split
from bonsai_eval.workspace.files import SQLITE_COMPANIONS
from bonsai_eval.workspace.snapshot import Node, Scan, Snapshot, Stamps, chunks_of, fold, stamp_of

if TYPE_CHECKING:
    from bonsai_eval.workspace.watch import Watch

WATCHED_FROM = 2000  # Files, with a folder counted as four. Fewer are scanned in a few milliseconds.


@lru_cache(16)
def stamps_mapped_writes(folder: Path) -> bool:
    """Whether this folder's file system updates a file's time on a write through `mmap`.

    tmpfs does not, if the page was read first. False if the test cannot be done.
    """
    try:
        with tempfile.TemporaryFile(dir=folder, buffering=0) as file:
            file.write(b"\0")
            os.utime(file.fileno(), (1, 1))
            with mmap.mmap(file.fileno(), 1) as page:
                page[0] += 1
            return os.fstat(file.fileno()).st_mtime != 1
    except OSError:
        return False


class Replica:
    """A copy of a snapshot that tracks its changes.

    Before changing it, call `note` for a known path, or `expose` if any path may change.
    """

    def __init__(self, snapshot: Snapshot, root: Path) -> None:
        self.snapshot = snapshot
        self.root = root
        self._stamps: Stamps = {path: {} for path, node in snapshot.nodes.items() if node.kind == "folder"}
        self._noted: set[str] = set()
        self._used = False
        self._ever_exposed = False  # Since the last reset.
        self._horizon_ns: int | None = None
        self._relocated_digests: dict[str, str] = {}
        self._watch: Watch | None = None
        self._wants_watch: bool | None = None  # True after the first full scan, and False once it was tried.
        root.mkdir()
        self._traits = _traits(root)
        with OwnedTree(root) as tree, snapshot.open_pack() as pack:
            self._restore(tree, pack, snapshot.nodes)

    def note(self, path: str) -> None:
        self._used = True
        while path:
            self._noted.add(path)
            path = split(path)[0]

    def expose(self) -> None:
        self._used = self._ever_exposed = True
        if self._horizon_ns is None:
            # Stamps come from the file system's clock, which is not the process's.
            os.utime(self.root.parent)
            self._horizon_ns = self.root.parent.stat().st_ctime_ns

    def watch(self) -> None:
        """Spare later scans the files that nothing touches. Call it while the copy is unused.

        It costs about two scans, so it waits until there has been one. Only processes of this kernel that
        end with their trial may change the copy.
        """
        if self._wants_watch and len(self.snapshot.nodes) + 3 * len(self._stamps) >= WATCHED_FROM:
            from bonsai_eval.workspace.watch import Watch

            self._wants_watch = False
            with suppress(OSError):
                self._watch = Watch(self.root, self.snapshot.nodes)

    def stop_watching(self) -> None:
        if self._watch:
            self._watch.close()
            self._watch = None

    def original_digest(self, path: str) -> str:
        return self._relocated_digests.get(path) or self.snapshot.nodes[path].digest

    def scan(self, tree: OwnedTree, *, settle: bool) -> Scan:
        """With `settle`, no process is left to change the tree: it is tidied, and ceases to be exposed."""
        noted = self._noted.copy()
        if self._horizon_ns is None and self._may_be_misspelt(noted):
            self.expose()
        names = defaultdict(list)
        for folder, name in map(split, noted):
            names[folder].append(name)
            if name in self._stamps.get(folder, ()):
                self._stamps[folder][name] = None
        scan = Scan(tree, self._stamps, tidy=settle)
        if self._horizon_ns is None:
            scan.only(names)
        else:
            scan.everything(self._horizon_ns, self._watch.touched() if self._watch else None)
            self._wants_watch = self._wants_watch is not False
            if not stamps_mapped_writes(self.snapshot.folder.parent):
                self._suspect_by_content(scan)
        if settle:
            self._horizon_ns = None
            self._noted.clear()
            for path in scan.suspects:
                self.note(path)
        return scan

    def has_disguised_edit(self, tree: OwnedTree) -> bool:
        """Whether a file that may have changed has its old size and, to the second, its old time."""
        for path in sorted(self._noted):
            node = self.snapshot.nodes.get(path)
            if node is None or node.kind == "folder" or (status := tree.status(path)) is None:
                continue
            if (status.st_size, status.st_mtime_ns // 10**9) == (node.size, node.mtime_ns // 10**9):
                return True
        return False

    def ensure_root(self) -> None:
        """Without a sandbox, a command can remove the root itself, or put something else there."""
        if self._horizon_ns is not None and (self.root.is_symlink() or not self.root.is_dir()):
            remove_tree(self.root)
            self.root.mkdir(parents=True)
            self.root.chmod(self.snapshot.nodes[""].mode)

    def reset(self) -> bool:
        """Make it equal to the snapshot again. After False it is fit only to be thrown away."""
        if not self._used:
            return True
        nodes = self.snapshot.nodes
        try:
            with OwnedTree(self.root) as tree, self.snapshot.open_pack() as pack:
                if self._ever_exposed or self._may_be_misspelt(self._noted):
                    suspects = self.scan(tree, settle=True).suspects.items()
                    folders = (p for p, now in suspects if p in nodes and now and kind_of(now) == "folder")
                    if any(_traits(tree.enter(folder)) != self._traits for folder in folders):
                        return False
                for path in sorted(self._noted - nodes.keys()):
                    tree.remove(path)
                self._restore(tree, pack, restored := ["", *sorted(self._noted & nodes.keys())])
        except OSError:
            return False
        if self._watch:
            try:
                self._watch.restart(restored)
            except OSError:
                self.stop_watching()
        self._noted.clear()
        self._used = self._ever_exposed = False
        return True

    def _suspect_by_content(self, scan: Scan) -> None:
        """Read every file that its stamp has cleared."""
        for path, node in self.snapshot.nodes.items():
            if node.kind != "file" or not node.size or path in scan.suspects:
                continue
            try:
                same = scan.tree.digest(path, node.size) == self.original_digest(path)
            except OSError:  # A command that is still running has taken it away.
                same = False
            if not same:
                scan.suspects[path] = scan.tree.status(path)

    def _may_be_misspelt(self, noted: set[str]) -> bool:
        """Whether a new path could be another's twin, on a file system that is blind to case or accents."""
        new = [fold(path) for path in noted if path not in self.snapshot.nodes]
        return bool(new) and (len(set(new)) < len(new) or not self.snapshot.folded_paths.isdisjoint(new))

    def _restore(self, tree: OwnedTree, pack: FileIO, paths: Iterable[str]) -> None:
        """`paths` is sorted, and has the folders above each of its members."""
        folders = []
        for path in paths:
            node = self.snapshot.nodes[path]
            if node.kind == "folder":
                tree.make_folder(path)
                folders.append((path, node))
            elif node.kind == "file":
                self._remember(path, self._fill(pack, path, node, *self._open_to_fill(tree, path, node)))
            else:
                self._remember(path, self._restore_link(tree, path, node))
        # Last, since filling a folder changes its time.
        for path, node in folders:
            descriptor = tree.enter(path)
            status = os.fstat(descriptor)
            as_it_was = (stat.S_IMODE(status.st_mode), status.st_mtime_ns) == (node.mode, node.mtime_ns)
            if self._ever_exposed or not as_it_was:
                tree.set_folder_mode(path, node.mode)
                os.utime(descriptor, ns=(node.mtime_ns, node.mtime_ns))
                status = os.fstat(descriptor)
            if path:
                self._remember(path, status)

    def _open_to_fill(self, tree: OwnedTree, path: str, node: Node) -> tuple[int, int]:
        """A descriptor and the file's size. The file is new if a command or SQLite may have set its mode."""
        if self._used and not (self._ever_exposed or node.anchored or path.endswith(SQLITE_COMPANIONS)):
            with suppress(FileNotFoundError):
                return tree.open_with_size(path, os.O_WRONLY)
        return tree.make_file(path, node.mode), 0

    def _remember(self, path: str, status: os.stat_result) -> None:
        folder, name = split(path)
        self._stamps[folder][name] = stamp_of(status)

    def _fill(self, pack: FileIO, path: str, node: Node, descriptor: int, old_size: int) -> os.stat_result:
        try:
            for chunk in chunks_of(node, pack):
                while chunk:
                    chunk = chunk[os.write(descriptor, chunk) :]
            if old_size > node.size:
                os.ftruncate(descriptor, node.size)
            if node.anchored:
                self._relocated_digests[path] = _replace(descriptor, self.snapshot.anchor, bytes(self.root))
            os.utime(descriptor, ns=(node.mtime_ns, node.mtime_ns))
            return os.fstat(descriptor)
        finally:
            os.close(descriptor)

    def _restore_link(self, tree: OwnedTree, path: str, node: Node) -> os.stat_result:
        target = self.snapshot.read(path)
        if node.anchored:
            target = target.replace(self.snapshot.anchor, bytes(self.root))
            self._relocated_digests[path] = hashlib.sha256(target).hexdigest()
        tree.make_link(path, target)
        parent, name = tree.locate(path)
        os.utime(name, ns=(node.mtime_ns, node.mtime_ns), dir_fd=parent, follow_symlinks=False)
        return os.lstat(name, dir_fd=parent)


def _replace(descriptor: int, old: bytes, new: bytes) -> str:
    """Swap one path for another of the same length, which is safe in binaries too. Returns the digest."""
    with mmap.mmap(descriptor, 0) as content:
        position = content.find(old)
        while position >= 0:
            content[position : position + len(old)] = new
            position = content.find(old, position + len(old))
        return hashlib.sha256(content).hexdigest()


def _traits(folder: int | Path) -> object:
    """What a reset cannot put back on a folder: its owner, flags and extended attributes, ACLs among them."""
    status = os.stat(folder)
    if sys.platform == "linux":
        try:
            return (
                status.st_uid,
                status.st_gid,
                {key: os.getxattr(folder, key) for key in os.listxattr(folder)},
            )
        except OSError:
            return status.st_uid, status.st_gid
    else:
        return status.st_uid, status.st_gid, status.st_flags
