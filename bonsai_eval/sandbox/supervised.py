"""The runner's side of supervisor.py, for bubblewrap and for no sandbox."""

import itertools
import marshal
import os
import resource
import socket
import subprocess
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from bonsai_eval.sandbox import supervisor
from bonsai_eval.sandbox.base import MB, Command, Limits
from bonsai_eval.sandbox.job import KILLED, Job
from bonsai_eval.sandbox.session import await_ready

SCRIPT = Path(supervisor.__file__).resolve()
PYTHON = os.path.realpath(sys.executable)
_MARKS_PER_SANDBOX = 2**20
_ANSWER_SECS = 5


def resource_limits(limits: Limits, *, count_processes: bool) -> dict[int, int]:
    """Limits for each process. RLIMIT_DATA, unlike RLIMIT_AS, lets runtimes reserve address space."""
    wanted = {resource.RLIMIT_FSIZE: limits.file_size_mb * MB, resource.RLIMIT_CORE: 0}
    if sys.platform == "linux":
        wanted[resource.RLIMIT_DATA] = limits.memory_mb * MB
    if count_processes:
        wanted[resource.RLIMIT_NPROC] = limits.processes
    ceilings = {limit: resource.getrlimit(limit)[1] for limit in wanted}
    return {
        limit: value if ceilings[limit] == resource.RLIM_INFINITY else min(value, ceilings[limit])
        for limit, value in wanted.items()
    }


def describe_limits(rlimits: Mapping[int, int]) -> dict[str, int | None]:
    memory = rlimits.get(resource.RLIMIT_DATA)
    return {
        "memory_mb": None if memory is None else memory // MB,
        "processes": rlimits.get(resource.RLIMIT_NPROC),
        "file_size_mb": rlimits[resource.RLIMIT_FSIZE] // MB,
    }


class Supervised:
    def __init__(
        self,
        root: Path,
        env: Mapping[str, str],
        rlimits: Mapping[int, int],
        *,
        wrapper: Sequence[str] = (),
        script: Path = SCRIPT,
        pass_fds: Sequence[int] = (),
        max_processes: int = 0,
        guard: Sequence[str] = (),
    ) -> None:
        """`wrapper` goes before the supervisor, and `guard` before each command that is not trusted."""
        self._guard = guard
        self._root, self._env, self._rlimits = root, env, rlimits
        first = (2**40 + int.from_bytes(os.urandom(5))) * _MARKS_PER_SANDBOX
        self._marks = range(first, first + _MARKS_PER_SANDBOX)
        self._next_mark = itertools.count(first + 1)
        self.groups: list[int] = []  # Only where there are no marks.
        self._broken = False
        self._socket, theirs = socket.socketpair()
        numbers = map(str, (first, self._marks.stop, max_processes))
        with theirs:
            self._process = subprocess.Popen(
                [*wrapper, PYTHON, "-I", "-S", str(script), *numbers],
                stdin=theirs.fileno(),
                stdout=subprocess.DEVNULL,
                stderr=theirs.fileno(),
                cwd="/",
                env={name: env[name] for name in ("LD_LIBRARY_PATH",) if name in env},
                pass_fds=pass_fds,
                start_new_session=True,  # A terminal's Ctrl-C is for the runner.
            )
        await_ready(self._socket, self.stop)

    @property
    def alive(self) -> bool:
        return not self._broken and self._process.poll() is None

    def check(self) -> None:
        """Nothing to check, since this backend has no container engine that could fail."""

    def job(self, command: Command) -> Job:
        mark = next(self._next_mark)
        cwd = self._root / command.cwd
        env = {**self._env, "PWD": str(cwd), **command.env}
        request = (
            [os.fsencode(word) for word in (*(() if command.trusted else self._guard), *command.argv)],
            bytes(cwd),
            {os.fsencode(name): os.fsencode(value) for name, value in env.items()},
            mark,
            list(self._rlimits.items()),
        )
        return _SupervisedJob(command, self, mark, marshal.dumps(request))

    def hand_over(self, descriptors: Sequence[int]) -> None:
        socket.send_fds(self._socket, [b"C"], descriptors)

    def abandon(self) -> None:
        """Kill everything, without counting on the supervisor's help."""
        self._broken = True
        with suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)
        while self.groups:
            supervisor.kill_group(self.groups.pop())
        supervisor.kill_marked(self._marks)
        if not supervisor.MARKS:
            self._process.kill()

    def stop(self) -> None:
        self.abandon()
        try:
            self._process.wait(_ANSWER_SECS)
        except subprocess.TimeoutExpired:
            self._process.kill()
            self._process.wait()
        self._socket.close()


class _SupervisedJob(Job):
    def __init__(self, command: Command, backend: Supervised, mark: int, request: bytes) -> None:
        super().__init__(command)
        self._backend, self._mark, self._request = backend, mark, request
        self._pid: int | None = None
        self._heard = b""

    def start(self) -> None:
        channel, theirs = socket.socketpair()
        # A supervisor that is gone shows as the end of the channel.
        with suppress(OSError):
            with theirs:
                self._backend.hand_over([theirs.fileno(), *self.streams])
            channel.settimeout(_ANSWER_SECS)
            channel.sendall(self._request)
        with suppress(OSError):
            channel.shutdown(socket.SHUT_WR)
        self.readers[channel.detach()] = self._hear

    def kill(self) -> None:
        if not self.await_start(_ANSWER_SECS):
            self._backend.abandon()
        supervisor.kill_marked(range(self._mark, self._mark + 1))
        if self._pid is not None:
            supervisor.kill_group(self._pid)

    def _hear(self, data: bytes) -> None:
        self._heard += data
        size = 1 + supervisor.NUMBER_BYTES
        while len(self._heard) >= size:
            kind, number = self._heard[:1], int.from_bytes(self._heard[1:size])
            self._heard = self._heard[size:]
            if kind == supervisor.EXITED:
                self.exit_code = number
            else:
                self.started = True
                if not supervisor.MARKS:
                    self._pid = number
                    self._backend.groups.append(number)
        if not data and self.exit_code is None:
            self.exit_code = KILLED
            self._backend.abandon()
