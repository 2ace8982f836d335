"""A Harbor environment as the place where the built-in agent works.

Everything goes through `Shell`, which runs bash scripts inside it: the file tools use `RemoteFiles`, and
commands use `HarborWorkspace`.
"""

import asyncio
import base64
import contextvars
import errno
import io
import os
import posixpath
import re
import shlex
import tarfile
import threading
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import AbstractContextManager, nullcontext, suppress
from itertools import islice
from typing import TYPE_CHECKING

from bonsai_eval.core.cancel import CancelToken
from bonsai_eval.core.changes import EntryKind
from bonsai_eval.core.errors import Fault
from bonsai_eval.core.text import clip, well_formed
from bonsai_eval.sandbox.base import Command, Finished, Sandbox
from bonsai_eval.sandbox.job import KILLED
from bonsai_eval.workspace.files import Files, TooLarge

if TYPE_CHECKING:
    from harbor.environments.base import BaseEnvironment

_MAX_LINE_BYTES = 125_000  # Linux passes no argument of more than 128 KiB.
_QUICK_SCRIPT_SECS = 120
# Environments return text, some with their own warnings in it, so bytes travel as framed base64.
_FRAME = 'set -- {arguments}; printf "<<"; ({script}) 2>/dev/null | base64; echo ">>${{PIPESTATUS[*]}}"'
_ANSWER = re.compile(r"<<([A-Za-z0-9+/=\s]*)>>(\d+) 0")

_WRITE_CHUNK_BYTES = 80_000
_MAX_LISTING_BYTES = 20_000_000
_BATCH_FILES, _BATCH_NAME_CHARS = 200, 20_000
_KIND = 'if [ -d "$1" ]; then echo d; elif [ -f "$1" ]; then echo f; elif [ -e "$1" ]; then echo x; fi'
# BusyBox has no -printf. `s` is a file small enough to fetch with its neighbours.
_LIST = r"""find "$1/" -xdev -mindepth 1 \( -name .git -o -name __pycache__ \) -prune \
 -o -type d -exec printf 'd%s\0' {} + -o -type f -size -256k -exec printf 's%s\0' {} + \
 -o -type f -exec printf 'f%s\0' {} + -o -type l -exec printf 'l%s\0' {} + | head -c "$2" """
_KINDS: dict[str, EntryKind] = {"d": "folder", "f": "file", "s": "file", "l": "symlink", "x": "special"}

_LONGEST_SECS = 86_400
# Harbor's own time limit stops only its client, so a watcher inside kills the command's process group.
# Output goes to a file, which a server that outlives the command can keep without holding up the answer.
# The script must survive a command that kills every `sleep`, or empties /tmp.
_RUN = r"""
out=${TMPDIR:-/tmp}/bonsai-$1 seconds=$2 half=$3 folder=$4; shift 4
set -m
: >"$out" && exec 3<"$out"
(cd -- "$folder" && export TMPDIR=${TMPDIR:-/tmp} && exec "$@") >"$out" 2>&1 </dev/null 3<&- &
job=$!
echo "$job" >"$out.job"
[ -e "$out.stop" ] && kill -9 -"$job"
(until sleep "$seconds" || [ $? -lt 128 ]; do :; done
 : >"$out.stop"; kill -9 -"$job") >/dev/null 2>&1 </dev/null &
watcher=$!
wait "$job"; code=$?
kill -9 -"$watcher"
[ -e "$out.stop" ] && code=stopped
[ -e "$out" ] || cat <&3 >"$out"
size=$(($(wc -c <"$out")))
echo "$code $size"
if [ "$size" -gt $((2 * half)) ]; then
  head -c "$half" "$out"; printf '\n[... %s bytes cut ...]\n' $((size - 2 * half)); tail -c "$half" "$out"
else head -c "$size" "$out"; fi
rm -f "$out" "$out.job" "$out.stop"
"""
_STOP = 'out=${TMPDIR:-/tmp}/bonsai-$1; : >"$out.stop"; read -r job <"$out.job" && kill -9 -"$job"'


class NoAnswer(Fault):
    """The script was killed, or the environment is gone."""


class Shell:
    """Runs scripts in the environment. Create it in the event loop's thread, and call it from any other."""

    def __init__(self, environment: "BaseEnvironment") -> None:
        self._environment = environment
        self._loop = asyncio.get_running_loop()
        self._context = contextvars.copy_context()  # Harbor keeps a phase's variables there.

    def ask(self, script: str, *arguments: str, seconds: float = 0) -> tuple[int, bytes]:
        """The exit code and stdout of a bash script, which may take `seconds` longer than a quick one."""
        return self.send(script, *arguments, seconds=seconds).result()

    def send(self, script: str, *arguments: str, seconds: float = 0) -> Future[tuple[int, bytes]]:
        line = _FRAME.format(script=script, arguments=shlex.join(arguments))
        if len(line.encode()) > _MAX_LINE_BYTES:
            raise ValueError("the command is too long; write it to a file and run that")
        work = self._exchange(line, int(seconds) + _QUICK_SCRIPT_SECS)
        return self._context.copy().run(asyncio.run_coroutine_threadsafe, work, self._loop)

    async def _exchange(self, line: str, seconds: int) -> tuple[int, bytes]:
        try:
            result = await self._environment.exec(command=line, timeout_sec=seconds)
        except Exception as error:
            raise Fault(
                f"Harbor's environment failed: {type(error).__name__}: {clip(str(error), 300)}"
            ) from error
        if answer := _ANSWER.search(result.stdout or ""):
            return int(answer[2]), base64.b64decode(answer[1])
        said = clip(f"{result.stdout or ''}{result.stderr or ''}".strip(), 300)
        raise NoAnswer(f"Harbor's environment, which needs bash and base64, gave no answer: {said}")


class _Walk(threading.local):
    """A thread's cache of its current walk. A search reads every file, which is too slow one at a time."""

    def __init__(self) -> None:
        self.letters: dict[str, str] = {}
        self.small: list[str] = []
        self.places: dict[str, int] = {}
        self.fetched: dict[str, bytes] = {}


class RemoteFiles(Files):
    """The files of the whole environment, not only of the working folder."""

    def __init__(self, shell: Shell, workdir: str) -> None:
        self._shell, self._workdir = shell, workdir
        self._walk = _Walk()

    def resolve(self, path: str) -> str:
        """A relative path inside the working folder, or else an absolute one. Symlinks are not followed."""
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
        """Write through the shell, since an upload would change the file's owner and mode."""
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
        """Fetch many files with one `tar`. Those that it cannot read are left out."""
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


class HarborWorkspace:
    """The agent's commands and files. It is never closed, so that servers stay up for the verifier."""

    databases: tuple[str, ...] = ()

    def __init__(self, shell: Shell) -> None:
        self._shell = shell
        self.files = RemoteFiles(shell, os.fsdecode(shell.ask("pwd")[1]).removesuffix("\n"))

    @property
    def sandbox(self) -> Sandbox:
        raise Fault("a Harbor environment has no folders on this machine")

    def lock(self) -> AbstractContextManager[None]:
        return nullcontext()

    def run(self, command: Command, cancel: CancelToken) -> Finished:
        name, seconds = os.urandom(8).hex(), command.timeout or _LONGEST_SECS
        settings = (name, f"{seconds:g}", str(command.max_output // 2), command.cwd)
        answer = self._shell.send(_RUN, *settings, *command.argv, seconds=seconds)
        try:
            with cancel.on_cancel(lambda: self._shell.send(_STOP, name)):
                status, _, output = answer.result()[1].partition(b"\n")
        except NoAnswer:
            self._shell.ask(":")  # If this is answered, the command only killed the shell that watched it.
            status, output = b"", b""
        code, _, size = status.partition(b" ")
        text, truncated = output.decode(errors="replace"), int(size or 0) > command.max_output
        if code == b"stopped":
            cancelled = cancel.cancelled
            return Finished(None, text, timed_out=not cancelled, cancelled=cancelled, truncated=truncated)
        return Finished(int(code or KILLED), text, truncated=truncated)
