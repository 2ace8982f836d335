"""A sandbox's life cycle: started by its first command, and restarted if a command kills it."""

import os
import socket
import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Protocol

from bonsai_eval.core.cancel import CancelToken
from bonsai_eval.core.errors import Fault
from bonsai_eval.sandbox.base import Command, Finished
from bonsai_eval.sandbox.job import Job
from bonsai_eval.sandbox.layout import Folders, Place
from bonsai_eval.sandbox.supervisor import READY
from bonsai_eval.tree import remove_tree

START_SECS = 120


class Backend(Protocol):
    """A started sandbox."""

    @property
    def alive(self) -> bool: ...

    def check(self) -> None:
        """Raise Fault if something other than a command has ended it."""

    def job(self, command: Command) -> Job: ...

    def stop(self) -> None: ...


def await_ready(line: socket.socket, stop: Callable[[], None]) -> None:
    """Wait for a starting sandbox's first process. Whatever else arrives says why it did not start."""
    line.settimeout(START_SECS)
    said = b""
    try:
        with suppress(OSError):
            while READY not in said and (more := line.recv(4096)):
                said += more
    finally:
        if READY not in said:
            stop()
    if READY not in said:
        raise Fault(f"the sandbox cannot start: {said.decode(errors='replace').strip() or 'no answer'}")


class Session:
    def __init__(self, place: Place, inside: Folders, start: Callable[[Place], Backend]) -> None:
        self.root = str(inside.worktree)
        self.scratch_inside = str(inside.scratch)
        self.home_inside = str(inside.home)
        self.folder = place.private
        self._place = place
        self._start = start
        self._lock = threading.Lock()
        self._backend: Backend | None = None
        self._created = False
        self._closed = False

    @property
    def scratch(self) -> Path:
        return self._made(self._place.folders.scratch)

    @property
    def home(self) -> Path:
        return self._made(self._place.folders.home)

    def host_of(self, inside: str) -> Path:
        return self._made(self._place.host_of(inside))

    def _made(self, folder: Path) -> Path:
        with self._lock:
            if not (self._created or self._closed):
                self._create()
        return folder

    def run(self, command: Command, cancel: CancelToken) -> Finished:
        if not _can_be_passed(command):
            return _not_run(command, "a command cannot hold a NUL byte or a lone surrogate")
        with self._lock:
            if self._closed or cancel.cancelled:
                return Finished(None, "", cancelled=True)
            try:
                backend = self._running()
            except Fault:
                if self._backend is None:
                    raise
                self._backend.check()
                return _not_run(command, "an earlier command broke the sandbox")
        try:
            return backend.job(command).run(cancel)
        except OSError as error:
            raise Fault(f"bonsai cannot follow a command: {error.strerror}") from error

    def close(self) -> None:
        with self._lock:
            if self._closed:
                return
            self._closed = True
            if self._backend is not None:
                self._backend.stop()
            if self._created:
                _clear(self._place.private)

    def _running(self) -> Backend:
        if self._backend is not None:
            if self._backend.alive:
                return self._backend
            self._backend.check()
            self._backend.stop()
            # It holds mount points, which a command may have replaced with symlinks.
            _clear(self._place.folders.tmp)
        self._create()
        try:
            self._backend = self._start(self._place)
        except OSError as error:
            raise Fault(f"the sandbox cannot start: {error}") from error
        return self._backend

    def _create(self) -> None:
        first, self._created = not self._created, True
        try:
            self._place.create()
            if first:
                self._place.plant_seeds(mounted=self.home_inside != str(self._place.folders.home))
        except OSError as error:
            raise Fault(f"cannot create the sandbox's folders: {error.strerror}") from error


def _clear(folder: Path) -> None:
    with suppress(OSError):  # What is left costs only space, and goes with the run's temporary folder.
        remove_tree(folder)


def _can_be_passed(command: Command) -> bool:
    """Raises Fault if only the locale is in the way, as it can be for a caller of the Python API."""
    words = (*command.argv, command.cwd, *command.env, *command.env.values())
    try:
        return not any(b"\0" in os.fsencode(word) for word in words)
    except UnicodeEncodeError as error:
        if error.encoding != "utf-8":
            raise Fault("this locale cannot encode a command; set PYTHONUTF8=1") from None
        return False


def _not_run(command: Command, cause: str) -> Finished:
    message = f"sandbox: {cause}\n"
    return Finished(126, "", message) if command.split_stderr else Finished(126, message)
