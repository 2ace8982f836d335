"""The file tools' view of a Harbor environment. The whole of it is the agent's, not just one folder."""

import base64
import errno
import io
import os
import posixpath
import tarfile
import threading
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice

from bonsai_eval.adapters.harbor.shell import Shell
from bonsai_eval.core.changes import EntryKind
from bonsai_eval.core.text import well_formed
from bonsai_eval.workspace.files import Files, TooLarge

_WRITE_CHUNK_BYTES = 80_000
_MAX_LISTING_BYTES = 20_000_000
_BATCH_FILES, _BATCH_NAME_CHARS = 200, 20_000
_KIND = 'if [ -d "$1" ]; then echo d; elif [ -f "$1" ]; then echo f; elif [ -e "$1" ]; then echo x; fi'
# BusyBox has no -printf. `s` is a file small enough to fetch with its neighbours.
_LIST = r"""find "$1/" -xdev -mindepth 1 \( -name .git -o -name __pycache__ \) -prune \
 -o -type d -exec printf 'd%s\0' {} + -o -type f -size -256k -exec printf 's%s\0' {} + \
 -o -type f -exec printf 'f%s\0' {} + -o -type l -exec printf 'l%s\0' {} + | head -c "$2" """
_KINDS: dict[str, EntryKind] = {"d": "folder", "f": "file", "s": "file", "l": "symlink", "x": "special"}


class _Walk(threading.local):
    """What a thread's walk has listed. A search reads it all, and a round trip a file would take minutes."""

    def __init__(self) -> None:
        self.letters: dict[str, str] = {}
        self.small: list[str] = []
        self.places: dict[str, int] = {}
        self.fetched: dict[str, bytes] = {}


class RemoteFiles(Files):
    def __init__(self, shell: Shell, workdir: str) -> None:
        self._shell, self._workdir = shell, workdir
        self._walk = _Walk()

    def resolve(self, path: str) -> str:
        """Relative in the working folder, and else absolute. Symlinks are left to the environment."""
        whole = self._absolute(path)
        relative = posixpath.relpath(whole, self._workdir)
        return relative if relative.partition("/")[0] != ".." else "/." if whole == "/" else whole

    def kind(self, path: str) -> EntryKind | None:
        letter = self._walk.letters.get(path) or self._shell.ask(_KIND, self._absolute(path))[1].decode()
        return _KINDS.get(letter.strip())

    def read(self, path: str, limit: int) -> bytes:
        walk = self._walk
        if path in walk.places and path not in walk.fetched:
            walk.fetched = self._fetch(walk.small[walk.places[path] :][:_BATCH_FILES])
        if path in walk.fetched:
            return walk.fetched[path]
        code, content = self._shell.ask('head -c "$2" -- "$1"', self._absolute(path), str(limit + 1))
        if code:
            raise PermissionError(errno.EACCES, "Cannot be read", path)
        if len(content) > limit:
            raise TooLarge(path, len(content), limit)
        return content

    def write(self, path: str, data: bytes) -> None:
        """Not an upload, which would change the file's owner and mode."""
        whole = self._absolute(path)
        for start in range(0, len(data) or 1, _WRITE_CHUNK_BYTES):
            chunk = base64.b64encode(data[start : start + _WRITE_CHUNK_BYTES]).decode()
            script = f'exec 2>&1; mkdir -p "$1" && printf %s "$3" | base64 -d {">>" if start else ">"} "$2"'
            code, said = self._shell.ask(script, posixpath.dirname(whole), whole, chunk)
            if code:
                raise OSError(errno.EACCES, said.decode(errors="replace").strip().rpartition(": ")[2], path)

    def walk(self, path: str, *, skip_ignored: bool) -> Iterator[tuple[str, EntryKind]]:
        """No .gitignore is read, so a search finds more than it would in a worktree, and never less."""
        whole = self._absolute(path)
        listing = self._shell.ask(_LIST, whole, str(_MAX_LISTING_BYTES))[1]
        if len(listing) == _MAX_LISTING_BYTES:
            raise OSError(errno.E2BIG, "Too many files; name a smaller folder", path)
        prefix = "" if path == "." else f"{path}/"
        entries = (well_formed(os.fsdecode(entry)) for entry in listing.split(b"\0")[:-1])
        letters = {prefix + entry[1 + len(whole) :].lstrip("/"): entry[0] for entry in entries}
        names = sorted(letters, key=lambda name: name.split("/"))
        walk = self._walk
        walk.letters, walk.small = letters, [name for name in names if letters[name] == "s"]
        walk.places = {name: place for place, name in enumerate(walk.small)}
        try:
            yield from ((name, _KINDS[letters[name]]) for name in names)
        finally:
            walk.letters, walk.places, walk.fetched = {}, {}, {}

    def _fetch(self, paths: list[str]) -> dict[str, bytes]:
        """Those of the files that `tar`, if the image has it, can read."""
        fitting = _BATCH_NAME_CHARS // max(len(self._absolute(path)) for path in paths)
        names = {f".{self._absolute(path)}": path for path in islice(paths, fitting or 1)}
        archive = self._shell.ask('cd / && tar -cf - "$@"', *names)[1]
        fetched = {}
        with suppress(tarfile.TarError), tarfile.open(fileobj=io.BytesIO(archive), mode="r:") as tar:
            for member in tar:
                if member.name in names and (file := tar.extractfile(member)):
                    fetched[names[member.name]] = file.read()
        return fetched

    def _absolute(self, path: str) -> str:
        return posixpath.normpath("/" + posixpath.join(self._workdir, path).lstrip("/"))
