"""One running command: feeding its input, capturing its output, and stopping it in time."""

import os
import select
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from pathlib import Path

from bonsai_eval.core.cancel import CancelToken
from bonsai_eval.sandbox.base import Command, Finished

COPY_LIMIT = 256 * 2**20

KILLED = 137
_CHUNK = 2**20  # No pipe holds more, so one read empties it.
_LONGEST_POLL_SECS = 3600


class Capture:
    """The head and tail of a stream, and optionally a longer copy in a file."""

    def __init__(
        self, limit: int, copy_to: Path | None = None, listener: Callable[[bytes], None] | None = None
    ) -> None:
        self._listener = listener
        self._head_size = limit // 2
        self._tail_size = limit - self._head_size
        self._head = bytearray()
        self._tail = bytearray()
        self._total = 0
        self._copy = None if copy_to is None else copy_to.open("wb", buffering=0)

    def add(self, data: bytes) -> None:
        if self._listener:
            self._listener(data)
        unsaved = data[: max(0, COPY_LIMIT - self._total)]
        while unsaved and self._copy is not None:
            unsaved = unsaved[self._copy.write(unsaved) :]
        self._total += len(data)
        room = self._head_size - len(self._head)
        self._head += data[:room]
        self._tail += data[room:]
        del self._tail[: max(0, len(self._tail) - self._tail_size)]

    def stop_copying(self) -> None:
        if self._copy is not None:
            self._copy.close()
            self._copy = None

    @property
    def truncated(self) -> bool:
        return self._total > self._head_size + self._tail_size

    def text(self) -> str:
        cut = self._total - len(self._head) - len(self._tail)
        mark = b"\n[... %d bytes cut ...]\n" % cut if cut else b""
        return (self._head + mark + self._tail).decode(errors="replace")


class Job(ABC):
    """A running command. A subclass starts it on `self.streams`, and says when it has ended."""

    def __init__(self, command: Command) -> None:
        self.command = command
        self.stdout = Capture(command.max_output, command.stdout_to, command.on_output)
        self.stderr = Capture(command.max_output)
        self.started = False
        self.exit_code: int | None = None
        # What to do with the bytes from each descriptor. The last call passes none.
        self.readers: dict[int, Callable[[bytes], None]] = {}
        self._unsent = memoryview(command.stdin)
        stdin, feed = os.pipe()
        if command.stdin_from is not None:
            os.dup2(command.stdin_from, stdin, inheritable=False)
        os.set_blocking(feed, False)
        self._feed: int | None = feed
        self._stdout_pipe, stdout = os.pipe()
        self._stderr_pipe: int | None
        self._stderr_pipe, stderr = os.pipe() if command.split_stderr else (None, os.dup(stdout))
        self.streams = (stdin, stdout, stderr)
        self.route(self.stdout.add, self.stderr.add)

    @abstractmethod
    def start(self) -> None: ...

    @abstractmethod
    def kill(self) -> None:
        """End the command and all that it started, and nothing else."""

    def route(self, stdout: Callable[[bytes], None], stderr: Callable[[bytes], None]) -> None:
        self.readers[self._stdout_pipe] = stdout
        if self._stderr_pipe is not None:
            self.readers[self._stderr_pipe] = stderr

    def run(self, cancel: CancelToken) -> Finished:
        try:
            try:
                self.start()
            finally:
                for stream in self.streams:
                    os.close(stream)
            return self._follow(cancel)
        except BaseException:
            self.kill()
            raise
        finally:
            self._let_go()

    def pump(self, seconds: float | None, wake: Iterable[int] = ()) -> bool:
        """Read and write whatever is ready within `seconds`. False if nothing was."""
        poll = select.poll()
        for descriptor in (*self.readers, *wake):
            poll.register(descriptor, select.POLLIN)
        if self._feed is not None:
            poll.register(self._feed, select.POLLOUT)
        ready = poll.poll(None if seconds is None else 1000 * min(seconds, _LONGEST_POLL_SECS))
        for descriptor, _ in ready:
            if descriptor == self._feed:
                self._write(descriptor)
            elif descriptor in self.readers:
                self._read(descriptor)
        return bool(ready)

    def await_start(self, seconds: float) -> bool:
        """Wait for the command to start, since only then can it be found and killed."""
        deadline = time.monotonic() + seconds
        while not self.started and self.exit_code is None:
            if (left := deadline - time.monotonic()) <= 0:
                return False
            self.pump(left)
        return True

    def _follow(self, cancel: CancelToken) -> Finished:
        timeout = self.command.timeout
        deadline = time.monotonic() + (float("inf") if timeout is None else timeout)
        woken, wake = os.pipe()
        try:
            with cancel.on_cancel(lambda: os.write(wake, b"!")):
                while not (self._is_done() or cancel.cancelled) and (left := deadline - time.monotonic()) > 0:
                    self.pump(left, [woken])
        finally:
            os.close(woken)
            os.close(wake)
        stopped = not self._is_done()
        cancelled = stopped and cancel.cancelled
        if stopped:
            self.kill()
        exit_code = None if stopped else self.exit_code
        # The first pass takes what is left in the pipes, the second finds their ends. Children may write on.
        for _ in range(2):
            self.pump(0)
        return Finished(
            exit_code,
            self.stdout.text(),
            self.stderr.text(),
            timed_out=stopped and not cancelled,
            cancelled=cancelled,
            truncated=self.stdout.truncated or self.stderr.truncated,
            output_truncated=self.stdout.truncated,
        )

    def _is_done(self) -> bool:
        return self.exit_code is not None or (self.command.background and self.started)

    def _read(self, descriptor: int) -> None:
        reader = self.readers[descriptor]
        try:
            data = os.read(descriptor, _CHUNK)
        except ConnectionError:
            data = b""
        if not data:
            del self.readers[descriptor]
            os.close(descriptor)
        reader(data)

    def _write(self, feed: int) -> None:
        try:
            self._unsent = self._unsent[os.write(feed, self._unsent) if self._unsent else 0 :]
        except BlockingIOError:
            return
        except BrokenPipeError:
            self._unsent = self._unsent[:0]
        if not self._unsent:
            self._feed = None
            os.close(feed)

    def _let_go(self) -> None:
        """Drain the output of processes that still run, or a server among them would die of SIGPIPE."""
        lingers = self.readers or self._feed is not None
        if not (lingers and self.command.background):
            self.stdout.stop_copying()
        if lingers:
            threading.Thread(target=self._drain, name="sandbox output", daemon=True).start()

    def _drain(self) -> None:
        while self.readers or self._feed is not None:
            try:
                self.pump(None)
            except OSError:  # The disk is full.
                self.stdout.stop_copying()
        self.stdout.stop_copying()
