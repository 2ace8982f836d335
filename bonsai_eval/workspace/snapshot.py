"""A private copy of a folder that never changes again, with an index of what it holds."""

import hashlib
import mmap
import os
import pickle
import unicodedata
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from bonsai_eval.core.changes import EntryKind
from bonsai_eval.workspace.fixture import Listing
from bonsai_eval.workspace.ignore import IgnoreRules
from bonsai_eval.workspace.tree import CHUNK, kind_of, read_and_close, split

LINK_MODE = 0o777  # A symlink's own mode means nothing, and differs between systems.


class Node(NamedTuple):
    kind: EntryKind
    mode: int
    mtime_ns: int
    size: int = 0
    digest: str = ""
    anchored: bool = False  # Its bytes hold the snapshot's `anchor`.


class Snapshot:
    """Bytes are in `root`, and everything else in `nodes`, where a folder comes before what it holds.

    `anchor` is the absolute path at which the content was made, if copies elsewhere must have it replaced.
    """

    def __init__(self, folder: Path, nodes: dict[str, Node], anchor: bytes) -> None:
        self.folder = folder
        self.root = folder / "tree"
        self.index = folder / "index"
        self.nodes = nodes
        self.anchor = anchor

    @classmethod
    def take(cls, source: Path, listing: Listing, folder: Path, anchor: bytes = b"") -> "Snapshot":
        snapshot = cls(folder, {}, anchor)
        writable = 0o200 if _is_read_only(listing) else 0
        for path, status in listing.items():
            origin, target = f"{source}/{path}", f"{snapshot.root}/{path}"
            kind, mode = kind_of(status), status.st_mode & 0o777 | writable
            if kind == "folder":
                os.mkdir(target)
                snapshot.nodes[path] = Node(kind, mode | 0o500, status.st_mtime_ns)
            elif kind == "file":
                size, digest = _copy_file(origin, target, mode, status.st_mtime_ns)
                anchored = bool(anchor and size) and _mentions(target, anchor)
                snapshot.nodes[path] = Node(kind, mode | 0o400, status.st_mtime_ns, size, digest, anchored)
            elif kind == "symlink":
                link = os.readlink(os.fsencode(origin))
                os.symlink(link, target)
                os.utime(target, ns=(status.st_mtime_ns, status.st_mtime_ns), follow_symlinks=False)
                digest, anchored = hashlib.sha256(link).hexdigest(), bool(anchor) and anchor in link
                snapshot.nodes[path] = Node(kind, LINK_MODE, status.st_mtime_ns, len(link), digest, anchored)
        snapshot.index.write_bytes(pickle.dumps((snapshot.nodes, anchor)))
        return snapshot

    @classmethod
    def load(cls, folder: Path) -> "Snapshot":
        return cls(folder, *pickle.loads((folder / "index").read_bytes()))

    def read(self, path: str) -> bytes:
        """A file's bytes, or a link's target."""
        location = f"{self.root}/{path}"
        if self.nodes[path].kind == "symlink":
            return os.readlink(os.fsencode(location))
        return read_and_close(os.open(location, os.O_RDONLY), self.nodes[path].size)

    @cached_property
    def rules(self) -> IgnoreRules:
        named = (path for path in self.nodes if split(path)[1] == ".gitignore")
        return IgnoreRules(self.root, (path for path in named if self.nodes[path].kind == "file"))

    @cached_property
    def folded_paths(self) -> frozenset[str]:
        return frozenset(map(fold, self.nodes))


def fold(path: str) -> str:
    """Paths with one fold may be one file, as they are by default on macOS."""
    return unicodedata.normalize("NFD", path).casefold()


def _is_read_only(listing: Listing) -> bool:
    """Whether write permission was taken from the folder as a whole, as a package store does."""
    modes = [status.st_mode for status in listing.values() if kind_of(status) == "file"]
    return not listing[""].st_mode & 0o200 or not any(mode & 0o200 for mode in modes)


def _copy_file(origin: str, target: str, mode: int, mtime_ns: int) -> tuple[int, str]:
    digest, size = hashlib.sha256(), 0
    source = os.open(origin, os.O_RDONLY)
    try:
        copy = os.open(target, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
        try:
            while chunk := os.pread(source, CHUNK, size):
                written = os.write(copy, chunk)
                digest.update(chunk[:written])
                size += written
            os.fchmod(copy, mode | 0o400)
            os.utime(copy, ns=(mtime_ns, mtime_ns))
        finally:
            os.close(copy)
    finally:
        os.close(source)
    return size, digest.hexdigest()


def _mentions(path: str, text: bytes) -> bool:
    with open(path, "rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        return content.find(text) >= 0
