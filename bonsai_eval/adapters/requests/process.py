"""Running an agent's binary so that nothing it started is left when it ends."""

import os
import resource
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Mapping
from contextlib import suppress

from bonsai_eval.sandbox import supervisor
from bonsai_eval.sandbox.base import Command
from bonsai_eval.sandbox.job import Job

_GRACE_SECS = 5  # For a binary that is told to stop, to report what it has spent.


class AgentProcess(Job):
    """`run` raises OSError if it cannot be launched. `exit_code` is negative after a signal."""

    def __init__(self, command: Command, env: Mapping[str, str]) -> None:
        super().__init__(command)
        self._env = env
        self._mark = 2**62 + int.from_bytes(os.urandom(6))
        self._process: subprocess.Popen[bytes] | None = None

    def start(self) -> None:
        stdin, stdout, stderr = self.streams
        process = self._process = subprocess.Popen(
            self.command.argv,
            stdin=stdin,
            stdout=stdout,
            stderr=stderr,
            cwd=self.command.cwd,
            env=self._env,
            start_new_session=True,
        )
        if sys.platform == "linux":
            with suppress(OSError, ValueError):
                ceiling = resource.getrlimit(supervisor.RLIMIT_LOCKS)[1]
                resource.prlimit(process.pid, supervisor.RLIMIT_LOCKS, (self._mark, ceiling))
        ended, end = os.pipe()

        def watch() -> None:
            process.wait()
            os.close(end)

        def note_exit(_: bytes) -> None:
            self.exit_code = process.returncode

        self.readers[ended] = note_exit
        threading.Thread(target=watch, daemon=True).start()

    def kill(self) -> None:
        if self._process is None:
            return
        self._process.send_signal(signal.SIGTERM)
        deadline = time.monotonic() + _GRACE_SECS
        while self.exit_code is None and (left := deadline - time.monotonic()) > 0:
            self.pump(left)
        self.kill_leftovers()
        self.exit_code = self._process.wait()

    def kill_leftovers(self) -> None:
        if self._process is not None:
            supervisor.kill_group(self._process.pid)
            supervisor.kill_marked(range(self._mark, self._mark + 1))
