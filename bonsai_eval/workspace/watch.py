"""Having Linux report which files of a tree were touched, so that a scan can pass over the rest.

Every file and folder gets a fanotify mark of its own. A watch on folders alone would miss a write through a
hard link that is then removed. Opening a file counts as touching it, since a write through `mmap` is not
reported. inotify would do as well, but its watches would be taken from the user's editor and the tests.
"""

import ctypes
import os
import re
import struct
import sys
from collections import defaultdict
from collections.abc import Iterable
from functools import partial
from io import FileIO
from pathlib import Path

from bonsai_eval.tree import CHUNK, split

# Before this, a write through an overlay that a command mounts over the tree is not reported.
_OLDEST_KERNEL = (6, 5)
_GROUP = 0x203  # FAN_CLOEXEC, FAN_NONBLOCK and FAN_REPORT_FID, which needs no privilege.
_ADD = 0x5  # FAN_MARK_ADD and FAN_MARK_DONT_FOLLOW.
# FAN_ACCESS, FAN_MODIFY, FAN_ATTRIB, FAN_OPEN, FAN_MOVE, FAN_CREATE, FAN_DELETE and FAN_ONDIR.
_EVENTS = 0x400003E7
_AT_HANDLE_FID = 0x200
_LONGEST_HANDLE = 128
_HANDLE_IN_EVENT = 36  # The offset of a `struct file_handle`: a length, a type, and so many bytes.
_LENGTH = struct.Struct("I")


class Watch:
    """Raises OSError if this kernel or file system cannot report all, or the user has no marks left."""

    def __init__(self, root: Path, paths: Iterable[str]) -> None:
        version = tuple(map(int, re.findall(r"\d+", os.uname().release)[:2]))
        if sys.platform != "linux" or version < _OLDEST_KERNEL:
            raise OSError("the kernel cannot report every change")
        self._libc = ctypes.CDLL(None)
        number, text = ctypes.c_int, ctypes.c_char_p
        self._libc.fanotify_mark.argtypes = [number, ctypes.c_uint, ctypes.c_uint64, number, text]
        if (group := self._libc.fanotify_init(_GROUP, os.O_RDONLY)) < 0:
            raise OSError("fanotify is not allowed")
        self._events, self._root = FileIO(group), root
        self._paths: dict[bytes, str] = {}  # By the handle with which events name a file.
        self._handles: dict[str, bytes] = {}
        self._touched: defaultdict[str, set[str]] | None = defaultdict(set)
        try:
            self.restart(paths)
        except OSError:
            self.close()
            raise

    def restart(self, paths: Iterable[str]) -> None:
        """Forget what was touched. `paths` has those that may be other files than before."""
        handle, mount = ctypes.create_string_buffer(8 + _LONGEST_HANDLE), ctypes.byref(ctypes.c_int())
        group, root = self._events.fileno(), os.open(self._root, os.O_RDONLY | os.O_DIRECTORY)
        mark, identify = self._libc.fanotify_mark, self._libc.name_to_handle_at
        try:
            for path in paths:
                name = os.fsencode(path) or b"."
                _LENGTH.pack_into(handle, 0, _LONGEST_HANDLE)
                if mark(group, _ADD, _EVENTS, root, name) or identify(
                    root, name, handle, mount, _AT_HANDLE_FID
                ):
                    raise OSError(f"cannot watch {path}")
                if self._paths.get(old := self._handles.get(path, b"")) == path:
                    del self._paths[old]
                self._handles[path] = new = _handle_at(handle.raw, 0)
                self._paths[new] = path
        finally:
            os.close(root)
        self._read()
        self._touched = defaultdict(set)

    def touched(self) -> dict[str, set[str]] | None:
        """By folder, the names that were touched or lead to one that was. None if events were lost."""
        events, at = self._read(), 0
        while at < len(events) and self._touched is not None:
            (length,) = _LENGTH.unpack_from(events, at)
            # The event that says that the queue overflowed names no file.
            path = self._paths.get(
                _handle_at(events, at + _HANDLE_IN_EVENT) if length > _HANDLE_IN_EVENT else b""
            )
            if path is None:
                self._touched = None
                break
            while path:
                path, name = split(path)
                self._touched[path].add(name)
            at += length
        return self._touched

    def _read(self) -> bytes:
        return b"".join(iter(partial(self._events.read, CHUNK), None))

    def close(self) -> None:
        self._events.close()


def _handle_at(data: bytes, at: int) -> bytes:
    return data[at : at + 8 + _LENGTH.unpack_from(data, at)[0]]
