"""Exchanging JSON-RPC lines with a process in the sandbox: an ACP agent or an MCP server."""

import json
import os
import queue
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from typing import Any

from bonsai_eval.core.cancel import CancelToken
from bonsai_eval.core.text import Json
from bonsai_eval.sandbox.base import Command, Finished

MAX_MESSAGE_BYTES = 64 * 2**20
POLL_SECS = 0.25
NO_SUCH_METHOD = {"code": -32601, "message": "Method not found"}


class Connection:
    """A process. Threads run it and write to it, so that nothing that it does can block a trial."""

    def __init__(self, run: Callable[[Command, CancelToken], Finished], command: Command) -> None:
        self._lines: queue.SimpleQueue[bytes | None] = queue.SimpleQueue()  # None wakes the reader.
        self._partial = bytearray()
        self._waiting_bytes = 0
        self.flooded = False
        self._stop = CancelToken()
        stdin, feed = os.pipe()
        self._stdin = open(feed, "wb")  # noqa: SIM115
        self._runner, self._writer = ThreadPoolExecutor(1, "rpc"), ThreadPoolExecutor(1, "rpc input")
        command = replace(command, stdin_from=stdin, on_output=self._hear)
        self.ended: Future[Finished] = self._runner.submit(run, command, self._stop)
        self.ended.add_done_callback(lambda _: os.close(stdin))  # This ends a write that is blocked.
        self.ended.add_done_callback(lambda _: self._lines.put(None))

    @property
    def exhausted(self) -> bool:
        """Whether the process has ended, and all that it wrote has been received."""
        return self.ended.done() and self._lines.empty()

    def send(self, **message: Any) -> None:
        if self._stop.cancelled:
            return
        line = json.dumps({"jsonrpc": "2.0", **message}).encode() + b"\n"
        self._writer.submit(self._stdin.write, line)
        self._writer.submit(self._stdin.flush)

    def receive(self) -> bytes | None:
        with suppress(queue.Empty):
            if line := self._lines.get(timeout=POLL_SECS):
                self._waiting_bytes -= len(line) + 1
                return line
        return None

    def close(self) -> None:
        if self._stop.cancelled:
            return
        self._stop.cancel("shutdown")
        self._runner.shutdown()
        self._writer.submit(self._stdin.close)
        self._writer.shutdown(wait=False)

    def _hear(self, data: bytes) -> None:
        self._waiting_bytes += len(data)
        self.flooded |= self._waiting_bytes > MAX_MESSAGE_BYTES
        if self.flooded:
            return
        *ends, rest = data.split(b"\n")
        for end in ends:
            self._lines.put(bytes(self._partial + end))
            self._partial.clear()
        self._partial += rest


def parse_object(text: str | bytes) -> Json:
    """The JSON object in the text, or an empty one if it holds anything else."""
    with suppress(ValueError, RecursionError):
        return as_object(json.loads(text))
    return {}


def as_object(value: object) -> Json:
    return value if isinstance(value, dict) else {}


def as_objects(value: object) -> list[Json]:
    return list(map(as_object, value)) if isinstance(value, list) else []
