"""A private copy of a folder that never changes again, with an index of what it holds."""

import hashlib
import mmap
import os
import pickle
import unicodedata
from collections.abc import Iterator
from functools import cached_property
from io import FileIO
from pathlib import Path
from typing import BinaryIO, NamedTuple

from bonsai_eval.core.changes import EntryKind
from bonsai_eval.workspace.fixture import Listing
from bonsai_eval.workspace.ignore import IgnoreRules
from bonsai_eval.workspace.tree import CHUNK, kind_of, split

LINK_MODE = 0o777  # A symlink's own mode means nothing, and differs between systems.


class Node(NamedTuple):
    kind: EntryKind
    mode: int
    mtime_ns: int
    size: int = 0
    digest: str = ""
    offset: int = 0  # Of its bytes in the snapshot's pack.
    anchored: bool = False  # Its bytes hold the snapshot's `anchor`.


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
    def take(cls, source: Path, listing: Listing, folder: Path, anchor: bytes = b"") -> "Snapshot":
        snapshot = cls(folder, {}, anchor)
        writable, offset = 0o200 if _is_read_only(listing) else 0, 0
        with snapshot.pack.open("xb", buffering=2**20) as pack:
            for path, status in listing.items():
                kind, mode = kind_of(status), status.st_mode & 0o777 | writable
                if kind == "folder":
                    snapshot.nodes[path] = Node(kind, mode | 0o500, status.st_mtime_ns)
                elif kind != "special":
                    size, digest = _append(f"{source}/{path}", kind, pack)
                    mode = LINK_MODE if kind == "symlink" else mode | 0o400
                    snapshot.nodes[path] = Node(kind, mode, status.st_mtime_ns, size, digest, offset)
                    offset += size
        if anchor and offset:
            snapshot._find_anchored()
        snapshot.index.write_bytes(pickle.dumps((snapshot.nodes, anchor)))
        return snapshot

    @classmethod
    def load(cls, folder: Path) -> "Snapshot":
        return cls(folder, *pickle.loads((folder / "index").read_bytes()))

    def without_anchor(self) -> "Snapshot":
        """For a copy whose bytes are exactly these."""
        nodes = {path: node._replace(anchored=False) for path, node in self.nodes.items()}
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
    """Paths with one fold may be one file, as they are by default on macOS."""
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
