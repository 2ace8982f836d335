"""Keeping a bounded part of a stream."""

from pathlib import Path

from bonsai_eval.core.errors import Fault

COPY_LIMIT = 256 * 2**20


class Capture:
    """The head and tail of a stream, and optionally a longer copy in a file."""

    def __init__(self, limit: int, copy_to: Path | None = None) -> None:
        self._head_size = limit // 2
        self._tail_size = limit - self._head_size
        self._head = bytearray()
        self._tail = bytearray()
        self._total = 0
        self._copy_to = copy_to
        self._copy(b"", "wb")

    def add(self, data: bytes) -> None:
        if self._total < COPY_LIMIT:
            self._copy(data[: COPY_LIMIT - self._total], "ab")
        self._total += len(data)
        room = self._head_size - len(self._head)
        self._head += data[:room]
        self._tail += data[room:]
        del self._tail[: max(0, len(self._tail) - self._tail_size)]

    def stop_copying(self) -> None:
        self._copy_to = None

    @property
    def truncated(self) -> bool:
        return self._total > self._head_size + self._tail_size

    def text(self) -> str:
        cut = self._total - len(self._head) - len(self._tail)
        mark = b"\n[... %d bytes cut ...]\n" % cut if cut else b""
        return (self._head + mark + self._tail).decode(errors="replace")

    def _copy(self, data: bytes, mode: str) -> None:
        if self._copy_to is not None:
            try:
                with self._copy_to.open(mode) as copy:
                    copy.write(data)
            except OSError as error:
                raise Fault(f"cannot save a command's output: {error.strerror}") from error
