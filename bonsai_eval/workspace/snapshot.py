"""An immutable copy of a folder, and the scan that finds where a tree may differ from it."""

import hashlib
import mmap
import os
import pickle
import stat
import threading
import unicodedata
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property, partial
from io import FileIO
from operator import attrgetter
from pathlib import Path
from typing import BinaryIO, NamedTuple

from bonsai_eval.core.changes import EntryKind
from bonsai_eval.tree import CHUNK, GONE, MAX_DEPTH, OwnedTree, join, kind_of, split
from bonsai_eval.workspace.digests import content_digest
from bonsai_eval.workspace.fixture import Listing
from bonsai_eval.workspace.ignore import IgnoreRules, is_disposable

LINK_MODE = 0o777  # A symlink's own mode means nothing, and differs between systems.

MAX_ADDITIONS = 200_000

# Inode, ctime, size and mode. No program can set a ctime, so an edit shows even with its mtime put back.
Stamp = tuple[int, int, int, int]
# By folder, then by name. None stands for a path that is known to have been touched.
Stamps = dict[str, dict[str, Stamp | None]]
stamp_of: Callable[[os.stat_result], Stamp] = attrgetter("st_ino", "st_ctime_ns", "st_size", "st_mode")


class Node(NamedTuple):
    kind: EntryKind
    mode: int
    mtime_ns: int
    size: int = 0
    digest: str = ""
    offset: int = 0  # Of its bytes in the snapshot's pack.
    anchored: bool = False  # Its bytes hold the snapshot's `anchor`.


Stored = tuple[int, str, int]  # A node's size, digest and offset.


class Pack:
    """A pack that grows, and stores each content once. Threads and snapshots may share it."""

    def __init__(self, path: Path, nodes: Iterable[Node] = ()) -> None:
        self.path = path
        self.stored = {node.digest: (node.size, node.digest, node.offset) for node in nodes if node.digest}
        self.sources: dict[Hashable, Stored] = {}  # Lets a caller find content without reading it again.
        self._lock = threading.Lock()

    @contextmanager
    def appending(self) -> Iterator[Callable[[Iterable[bytes]], Stored]]:
        with self._lock, self.path.open("ab", buffering=0) as file:

            def add(chunks: Iterable[bytes]) -> Stored:
                digest, offset, size = hashlib.sha256(), file.seek(0, os.SEEK_END), 0
                for chunk in chunks:
                    digest.update(chunk)
                    size += len(chunk)
                    while chunk:
                        chunk = chunk[file.write(chunk) :]
                stored = self.stored.setdefault(name := digest.hexdigest(), (size, name, offset))
                if stored[2] != offset:
                    file.truncate(offset)
                return stored

            yield add

    def adopt(self, other: Path, digest: str, contents: Iterable[Stored]) -> None:
        """Add what this pack lacks of another's contents. Raises ValueError if that has another digest."""
        from concurrent.futures import ThreadPoolExecutor

        if not (lacking := sorted({each[::-1] for each in contents if each[1] not in self.stored})):
            return
        with (
            self._lock,
            ThreadPoolExecutor(1) as thread,
            self.path.open("ab") as file,
            FileIO(other) as source,
        ):
            found = thread.submit(content_digest, other)
            added, spans, end = {}, [[0, 0]], file.tell()
            for offset, name, size in lacking:
                added[name], end = (size, name, end), end + size
                if offset == sum(spans[-1]):  # Neighbours are copied together, which is far quicker.
                    spans[-1][1] += size
                else:
                    spans.append([offset, size])
            for offset, size in spans:
                file.writelines(chunks_of(Node("file", 0, 0, size, offset=offset), source))
            file.flush()
            if found.result() != digest:
                raise ValueError(f"{other} is damaged")
            self.stored |= added


class Snapshot:
    """Bytes are in `pack`, and everything else in `nodes`, where a folder comes before what it holds.

    One file is far cheaper to make and to remove than a tree of them.
    `anchor` is the absolute path at which the content was made, if copies elsewhere must have it replaced.
    """

    def __init__(self, folder: Path, nodes: dict[str, Node], anchor: bytes) -> None:
        self.folder = folder
        self.pack = folder / "pack"
        self.index = folder / "index"
        self.nodes = nodes
        self.anchor = anchor

    @classmethod
    def take(cls, source: Path, listing: Listing, folder: Path, *, writable: bool = False) -> "Snapshot":
        snapshot = cls(folder, {}, b"")
        added, offset = 0o200 if writable or _is_read_only(listing) else 0, 0
        with snapshot.pack.open("xb", buffering=2**20) as pack:
            for path, status in listing.items():
                kind, mode = kind_of(status), status.st_mode & 0o777 | added
                if kind == "folder":
                    snapshot.nodes[path] = Node(kind, mode | 0o500, status.st_mtime_ns)
                elif kind != "special":
                    size, digest = _append(f"{source}/{path}", kind, pack)
                    mode = LINK_MODE if kind == "symlink" else mode | 0o400
                    snapshot.nodes[path] = Node(kind, mode, status.st_mtime_ns, size, digest, offset)
                    offset += size
        return snapshot.save()

    def save(self) -> "Snapshot":
        if self.anchor and any(node.size for node in self.nodes.values()):
            self._find_anchored()
        self.index.write_bytes(pickle.dumps((self.nodes, self.anchor)))
        return self

    def retaken(self, source: Path, listing: Listing, pack: Pack, anchor: bytes = b"") -> "Snapshot":
        """An unsaved snapshot of a changed copy of this one. It only adds to this one's pack."""
        nodes = {}
        with pack.appending() as add:
            for path, status in listing.items():
                kind, mode = kind_of(status), status.st_mode & 0o777
                if kind == "folder":
                    nodes[path] = Node(kind, mode | 0o500, status.st_mtime_ns)
                elif kind == "symlink":
                    nodes[path] = Node(
                        kind, LINK_MODE, status.st_mtime_ns, *add([os.readlink(bytes(source / path))])
                    )
                elif kind == "file":
                    with open(f"{source}/{path}", "rb", buffering=0) as file:
                        stored = add(iter(partial(file.read, CHUNK), b""))
                    nodes[path] = Node(kind, mode | 0o400, status.st_mtime_ns, *stored)
        return Snapshot(self.folder, nodes, anchor)

    @cached_property
    def shares_pack(self) -> bool:
        """Whether it is one of a repository's commits, which are too many to keep a copy of each."""
        return self.pack.is_symlink()

    @classmethod
    def load(cls, folder: Path) -> "Snapshot":
        return cls(folder, *pickle.loads((folder / "index").read_bytes()))

    def tracked(self) -> "Snapshot":
        """What is not ignored, for a copy whose bytes are exactly these."""
        nodes = {
            path: node._replace(anchored=False)
            for path, node in self.nodes.items()
            if not self.rules.ignores(path, node.kind == "folder")
        }
        return Snapshot(self.folder, nodes, b"")

    def open_pack(self) -> FileIO:
        return FileIO(self.pack)

    def read(self, path: str) -> bytes:
        """A file's bytes, or a link's target."""
        with self.open_pack() as pack:
            return b"".join(chunks_of(self.nodes[path], pack))

    def _find_anchored(self) -> None:
        with self.open_pack() as pack, mmap.mmap(pack.fileno(), 0, access=mmap.ACCESS_READ) as content:
            for path, node in self.nodes.items():
                if content.find(self.anchor, node.offset, node.offset + node.size) >= 0:
                    self.nodes[path] = node._replace(anchored=True)

    @cached_property
    def rules(self) -> IgnoreRules:
        named = ((path, node) for path, node in self.nodes.items() if split(path)[1] == ".gitignore")
        files = {path: node for path, node in named if node.kind == "file"}
        # Not `self.read`: in a cycle, an unused snapshot would stay in memory.
        return IgnoreRules(Snapshot(self.folder, files, b"").read, files)

    @cached_property
    def folded_paths(self) -> frozenset[str]:
        return frozenset(map(fold, self.nodes))


def chunks_of(node: Node, pack: FileIO) -> Iterator[bytes]:
    position, end = node.offset, node.offset + node.size
    while position < end:
        chunk = os.pread(pack.fileno(), min(end - position, CHUNK), position)
        if not chunk:
            raise OSError("the starting state was changed during the run")
        position += len(chunk)
        yield chunk


def fold(path: str) -> str:
    """Normalize case and Unicode form. Paths that are then equal name one file on macOS."""
    return unicodedata.normalize("NFD", path).casefold()


def _is_read_only(listing: Listing) -> bool:
    """Whether write permission was taken from the folder as a whole, as a package store does."""
    modes = [status.st_mode for status in listing.values() if kind_of(status) == "file"]
    return not listing[""].st_mode & 0o200 or not any(mode & 0o200 for mode in modes)


def _append(origin: str, kind: EntryKind, pack: BinaryIO) -> tuple[int, str]:
    """Returns the size and the digest of what was added."""
    if kind == "symlink":
        link = os.readlink(os.fsencode(origin))
        return pack.write(link), hashlib.sha256(link).hexdigest()
    digest, size = hashlib.sha256(), 0
    source = os.open(origin, os.O_RDONLY)
    try:
        while chunk := os.read(source, CHUNK):
            size += pack.write(chunk)
            digest.update(chunk)
    finally:
        os.close(source)
    return size, digest.hexdigest()


@dataclass
class Scan:
    """One pass over a tree. `suspects` gets each path that may differ, with its status or None if it is gone.

    Disposable paths, and additions past the limits, are left out. With `tidy` they are removed as well, so
    that nothing is in the tree that the scan did not account for.
    """

    tree: OwnedTree
    stamps: Stamps
    tidy: bool
    suspects: dict[str, os.stat_result | None] = field(default_factory=dict)
    additions: int = 0

    @property
    def overflowed(self) -> bool:
        return self.additions > MAX_ADDITIONS

    def everything(self, horizon_ns: int, touched: Mapping[str, Collection[str]] | None = None) -> None:
        """Scan the whole tree. Any file stamped from `horizon_ns` on may have changed in that clock tick.

        `touched` has, by folder, the only names that need a look, unless the folder itself has changed.
        """
        pending = self._start()
        while pending:
            folder = pending.pop()
            known = self.stamps.get(folder, {})
            names = known if touched is None else touched.get(folder, ())
            if not names and folder not in self.suspects:
                continue
            try:
                descriptor = self.tree.enter(folder)
                # Names come and go only in a folder whose own stamp has changed.
                if folder in self.suspects:
                    names = {*os.listdir(descriptor), *known}
            except OSError as error:
                if error.errno not in GONE:
                    raise
                self._lose_contents(folder)
                continue
            doubtful = []
            for name in names:
                try:
                    status = os.lstat(name, dir_fd=descriptor)
                except FileNotFoundError:
                    doubtful.append(name)
                    continue
                if known.get(name) != stamp_of(status) or status.st_ctime_ns >= horizon_ns:
                    doubtful.append(name)
                elif stat.S_ISDIR(status.st_mode):
                    pending.append(join(folder, name))
            if doubtful:
                pending += self._examine(folder, doubtful)

    def only(self, names: Mapping[str, Iterable[str]]) -> None:
        """Look at these names, given by folder, and at no others."""
        pending = self._start()
        while pending:
            folder = pending.pop()
            pending += self._examine(folder, names.get(folder, ()))

    def _start(self) -> list[str]:
        status = self.suspects[""] = self.tree.status("")
        if status is not None and stat.S_ISDIR(status.st_mode):
            return [""]
        self._lose_contents("")
        return []

    def _examine(self, folder: str, names: Iterable[str]) -> list[str]:
        """Record these entries of a folder, and return those that are folders themselves."""
        known, folders = self.stamps.get(folder, {}), []
        for name in sorted(names):
            path = join(folder, name)
            status = self.tree.status(path)
            if name not in known and (status is None or not self._admit(path, name)):
                continue
            self.suspects[path] = status
            if status is not None and stat.S_ISDIR(status.st_mode):
                folders.append(path)
            else:
                self._lose_contents(path)
        return folders

    def _admit(self, path: str, name: str) -> bool:
        if not is_disposable(name) and path.count("/") < MAX_DEPTH:
            self.additions += 1
            if not self.overflowed:
                return True
        if self.tidy:
            self.tree.remove(path)
        return False

    def _lose_contents(self, folder: str) -> None:
        for name in self.stamps.get(folder, ()):
            self.suspects[join(folder, name)] = None
            self._lose_contents(join(folder, name))
