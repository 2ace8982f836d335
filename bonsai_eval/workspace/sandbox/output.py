"""Keeping a bounded part of a stream."""

from pathlib import Path

COPY_LIMIT = 256 * 2**20


class Capture:
    """The head and tail of a stream, and optionally a longer copy in a file."""

    def __init__(self, limit: int, copy_to: Path | None = None) -> None:
        self._head_size = limit // 2
        self._tail_size = limit - self._head_size
        self._head = bytearray()
        self._tail = bytearray()
        self._total = 0
        self._copy = None if copy_to is None else copy_to.open("wb", buffering=0)

    def add(self, data: bytes) -> None:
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
