"""What one agent has seen of each file: the ground for the write guard and for reusing reads."""

import hashlib
from bisect import bisect_left, bisect_right
from collections import Counter
from dataclasses import dataclass, field

from bonsai_eval.agents.tools.base import Refused


@dataclass(slots=True)
class _Version:
    """One content of a file, and which of its lines were shown."""

    digest: bytes
    complete: bool = False
    edges: list[int] = field(default_factory=list)  # Where runs of shown lines start and stop, in turn.

    @property
    def seen(self) -> int:
        return sum(self.edges[1::2]) - sum(self.edges[::2])

    def cover(self, lines: range) -> int:
        """Note these lines as shown, and count those that were not before."""
        if not lines:
            return 0
        before = self.seen
        left, right = bisect_left(self.edges, lines.start), bisect_right(self.edges, lines.stop)
        merged = [edge for edge, index in ((lines.start, left), (lines.stop, right)) if index % 2 == 0]
        self.edges[left:right] = merged
        return self.seen - before


class ReadTracker:
    """Needs no lock: calls that share a path are never in one batch."""

    def __init__(self) -> None:
        self._versions: dict[str, _Version] = {}
        self._requests: dict[str, Counter[range]] = {}

    def forget_shown(self) -> None:
        """Earlier results have left the conversation, so nothing may point to them."""
        self._requests.clear()

    def request(self, path: str, content: bytes, lines: range) -> int:
        """Count a request for these lines. 1 means that their text is not in the conversation."""
        self._version(path, content)
        requests = self._requests.setdefault(path, Counter())
        requests[lines] += 1
        return requests[lines]

    def shown(self, path: str, lines: range, total: int) -> bool:
        """The last request was answered with these whole lines, counted from 0.

        True if they are a further page rather than a repeat: at least half are new, or they finish the file.
        """
        version = self._versions[path]
        new = version.cover(lines)
        version.complete |= total == 0 or version.edges == [0, total]
        return new > 0 and (2 * new >= len(lines) or version.seen == total)

    def wrote(self, path: str, content: bytes) -> None:
        self._version(path, content).complete = True

    def edited(self, path: str, content: bytes) -> None:
        complete = self._versions[path].complete
        self._version(path, content).complete = complete

    def require_read(self, path: str, content: bytes) -> None:
        version = self._versions.get(path)
        if version is None:
            raise Refused(f"{path} exists and has not been read. Read it first, then change it.")
        if version.digest != _digest(content):
            raise Refused(f"{path} changed after it was read. Read it again, then redo your change.")

    def require_complete_read(self, path: str, content: bytes) -> None:
        self.require_read(path, content)
        version = self._versions[path]
        if not version.complete:
            unread = version.edges[1] if version.edges[:1] == [0] else 0
            raise Refused(
                f"only part of {path} has been read, so overwriting it could lose the rest. "
                f"Use `edit`, or read on from line {unread + 1}."
            )

    def _version(self, path: str, content: bytes) -> _Version:
        digest = _digest(content)
        if path not in self._versions or self._versions[path].digest != digest:
            self._versions[path] = _Version(digest)
            self._requests.pop(path, None)
        return self._versions[path]


def _digest(content: bytes) -> bytes:
    return hashlib.sha256(content).digest()
