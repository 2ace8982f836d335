"""Moving about a folder that someone else may have rigged: by descriptor, and never through a symlink."""

import errno
import hashlib
import itertools
import os
import stat
import sys
from contextlib import suppress
from pathlib import Path
from typing import Self

from bonsai_eval.core.changes import EntryKind

CHUNK = 2**16
MAX_DEPTH = 128
# What opening a path gives once it has been removed, or swapped for something of another kind.
GONE = (errno.ENOENT, errno.ENOTDIR, errno.ELOOP)

_FOLDER = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW
_KINDS: dict[int, EntryKind] = {stat.S_IFREG: "file", stat.S_IFDIR: "folder", stat.S_IFLNK: "symlink"}


def kind_of(status: os.stat_result) -> EntryKind:
    return _KINDS.get(stat.S_IFMT(status.st_mode), "special")


def join(folder: str, name: str) -> str:
    """Paths in a tree are relative, and its root is the empty string."""
    return f"{folder}/{name}" if folder else name


def split(path: str) -> tuple[str, str]:
    folder, _, name = path.rpartition("/")
    return folder, name


class Tree:
    """A cursor for one thread. It keeps the folders on its current path open, so sorted visits are cheap."""

    def __init__(self, root: Path) -> None:
        self._root = root
        self._names: list[str] = []
        self._descriptors: list[int] = []
        self._current: str | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._current = None
        while self._descriptors:
            os.close(self._descriptors.pop())

    def enter(self, folder: str, *, create: bool = False) -> int:
        """The folder's descriptor, good until the next call."""
        if folder == self._current:
            return self._descriptors[-1]
        self._current = None
        if not self._descriptors:
            self._descriptors.append(self._open_folder(str(self._root), None, ""))
        names = folder.split("/") if folder else []
        while self._names != names[: len(self._names)]:
            self._names.pop()
            os.close(self._descriptors.pop())
        for name in names[len(self._names) :]:
            parent = self._descriptors[-1]
            if create:
                with suppress(FileExistsError):
                    os.mkdir(_plain(name), dir_fd=parent)
                    change_mode(name, parent, 0o755)
            self._descriptors.append(self._open_folder(_plain(name), parent, "/".join([*self._names, name])))
            self._names.append(name)
        self._current = folder
        return self._descriptors[-1]

    def locate(self, path: str, *, create: bool = False) -> tuple[int, str]:
        """The descriptor of the path's folder, and its name there."""
        folder, name = split(path)
        return self.enter(folder, create=create), _plain(name)

    def status(self, path: str) -> os.stat_result | None:
        try:
            if not path:
                return os.lstat(self._root)
            parent, name = self.locate(path)
            return os.lstat(name, dir_fd=parent)
        except OSError as error:
            if error.errno in GONE:
                return None
            raise

    def open(self, path: str, flags: int = os.O_RDONLY) -> int:
        """Open a regular file. Anything else is refused, a FIFO without waiting for its other end."""
        return self.open_with_size(path, flags)[0]

    def open_with_size(self, path: str, flags: int = os.O_RDONLY) -> tuple[int, int]:
        parent, name = self.locate(path, create=bool(flags & os.O_CREAT))
        descriptor = os.open(name, flags | os.O_NOFOLLOW | os.O_NONBLOCK | os.O_NOCTTY, 0o600, dir_fd=parent)
        status = os.fstat(descriptor)
        kind = kind_of(status)
        if kind == "file":
            return descriptor, status.st_size
        os.close(descriptor)
        if kind == "folder":
            raise IsADirectoryError(errno.EISDIR, os.strerror(errno.EISDIR), path)
        raise OSError(errno.ENXIO, "Not a regular file", path)

    def digest(self, path: str, size: int) -> str:
        """SHA-256 of the first `size` bytes."""
        digest = hashlib.sha256()
        with open(self.open(path), "rb", buffering=0) as file:
            while size and (chunk := file.read(min(size, CHUNK))):
                digest.update(chunk)
                size -= len(chunk)
        return digest.hexdigest()

    def _open_folder(self, name: str, parent: int | None, path: str) -> int:
        return os.open(name, _FOLDER, dir_fd=parent)


class OwnedTree(Tree):
    """A cursor that permissions do not stop. It opens up what is in its way, and puts the modes back."""

    def __init__(self, root: Path) -> None:
        super().__init__(root)
        self._modes: dict[str, int] = {}

    def __exit__(self, *_: object) -> None:
        try:
            # Deepest first, since a closed folder bars the way to those below it.
            for path in sorted(self._modes, reverse=True):
                with suppress(FileNotFoundError, NotADirectoryError):
                    os.fchmod(self.enter(path), self._modes[path])
        finally:
            super().__exit__()

    def open_with_size(self, path: str, flags: int = os.O_RDONLY) -> tuple[int, int]:
        try:
            return super().open_with_size(path, flags)
        except PermissionError:
            parent, name = self.locate(path)
            mode = stat.S_IMODE(os.lstat(name, dir_fd=parent).st_mode)
            change_mode(name, parent, mode | 0o600)
            try:
                return super().open_with_size(path, flags)
            finally:
                change_mode(name, parent, mode)

    def make_folder(self, path: str) -> None:
        """Have a folder here, replacing anything else."""
        status = self.status(path)
        if status is None or kind_of(status) != "folder":
            self.remove(path)
            self.enter(path, create=True)

    def set_folder_mode(self, path: str, mode: int) -> None:
        """A mode that would bar the way takes effect when the cursor closes."""
        os.fchmod(self.enter(path), mode | 0o700)
        if mode & 0o700 == 0o700:
            self._modes.pop(path, None)
        else:
            self._modes[path] = mode

    def make_file(self, path: str, mode: int) -> int:
        """Replace whatever is here by a new, empty file, and return its descriptor."""
        flags = os.O_RDWR | os.O_CREAT | os.O_EXCL
        parent, name = self.locate(path)
        try:
            descriptor = os.open(name, flags, 0o600, dir_fd=parent)
        except FileExistsError:
            self.remove(path)
            descriptor = os.open(name, flags, 0o600, dir_fd=parent)
        os.fchmod(descriptor, mode)
        return descriptor

    def make_link(self, path: str, target: bytes) -> None:
        self.remove(path)
        parent, name = self.locate(path)
        os.symlink(target, name, dir_fd=parent)

    def remove(self, path: str) -> None:
        status = self.status(path)
        if status is None:
            return
        parent, name = self.locate(path)
        if kind_of(status) == "folder":
            _remove_folder(name, parent)
            for below in [key for key in self._modes if f"{key}/".startswith(f"{path}/")]:
                del self._modes[below]
        else:
            os.unlink(name, dir_fd=parent)

    def _open_folder(self, name: str, parent: int | None, path: str) -> int:
        status = os.lstat(name, dir_fd=parent)
        if stat.S_ISDIR(status.st_mode) and status.st_mode & 0o700 != 0o700:
            self._modes.setdefault(path, stat.S_IMODE(status.st_mode))
            change_mode(name, parent, status.st_mode & 0o777 | 0o700)
        return super()._open_folder(name, parent, path)


def read_and_close(descriptor: int, size: int) -> bytes:
    """The first `size` bytes, or as many as there are."""
    try:
        content = os.read(descriptor, size)
        while len(content) < size and (more := os.read(descriptor, size - len(content))):
            content += more
        return content
    finally:
        os.close(descriptor)


def change_mode(name: str, parent: int | None, mode: int) -> None:
    """chmod, but never of a symlink's target."""
    if sys.platform == "linux":
        descriptor = os.open(name, os.O_PATH | os.O_NOFOLLOW, dir_fd=parent)
        try:
            if not stat.S_ISLNK(os.fstat(descriptor).st_mode):
                os.chmod(f"/proc/self/fd/{descriptor}", mode)
        finally:
            os.close(descriptor)
    else:
        os.chmod(name, mode, dir_fd=parent, follow_symlinks=False)


def remove_tree(path: Path) -> None:
    """Remove whatever is there, however deep and whatever its modes."""
    if path.is_symlink() or not path.is_dir():
        path.unlink(missing_ok=True)
    else:
        _remove_folder(str(path), None)


def _remove_folder(name: str, parent: int | None) -> None:
    """Folders are hoisted to the top before they are emptied, so depth costs no stack and no descriptors."""
    change_mode(name, parent, 0o700)
    top = os.open(name, _FOLDER, dir_fd=parent)
    try:
        pending = _remove_files(top)
        taken = set(pending)
        free_names = (str(number) for number in itertools.count() if str(number) not in taken)
        while pending:
            current = pending.pop()
            descriptor = os.open(current, _FOLDER, dir_fd=top)
            try:
                for inner in _remove_files(descriptor):
                    pending.append(next(free_names))
                    os.rename(inner, pending[-1], src_dir_fd=descriptor, dst_dir_fd=top)
            finally:
                os.close(descriptor)
            os.rmdir(current, dir_fd=top)
    finally:
        os.close(top)
    os.rmdir(name, dir_fd=parent)


def _remove_files(folder: int) -> list[str]:
    """Remove all but the folders, which are opened up and named."""
    with os.scandir(folder) as entries:
        found = [(entry.name, entry.is_dir(follow_symlinks=False)) for entry in entries]
    for name, is_folder in found:
        if is_folder:
            change_mode(name, folder, 0o700)
        else:
            os.unlink(name, dir_fd=folder)
    return [name for name, is_folder in found if is_folder]


def _plain(name: str) -> str:
    if name in ("", ".", ".."):
        raise OSError(errno.EINVAL, "Not a plain relative path", name)
    return name
