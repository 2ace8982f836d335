"""The `read` tool, and the record of what it has shown, which guards writes and spots repeated reads."""

import hashlib
from bisect import bisect_left, bisect_right
from collections import Counter
from dataclasses import dataclass, field
from typing import Annotated

from pydantic import Field
from pydantic.json_schema import SkipJsonSchema

from bonsai_eval.agents.tools.base import (
    Access,
    Arguments,
    Failed,
    Invocation,
    Output,
    Refused,
    Tool,
    below,
    decode,
    fitting,
    is_binary,
    lines_of,
    load,
    locate,
    not_found,
    numbered,
    reading,
)
from bonsai_eval.core.events import Inspected
from bonsai_eval.core.text import count, well_formed
from bonsai_eval.workspace.files import Files

MAX_PAGE_LINES = 1000
MAX_PAGE_CHARS = 100_000
MAX_LINE_CHARS = 20_000
# Of repeated requests for the same unchanged lines, the first and third get the text. These say which one
# gets a pointer to the earlier text, from which on they are refused, and which ends the run.
_POINTED_AT, _REJECTED_FROM, _RUN_ENDS_AT = 2, 4, 6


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
    """What one agent has seen of each file. It needs no lock: calls that share a path never run at once."""

    def __init__(self) -> None:
        self._versions: dict[str, _Version] = {}
        self._requests: dict[str, Counter[range]] = {}

    def forget_shown(self) -> None:
        """Forget earlier requests, once their results have left the conversation and cannot be pointed to."""
        self._requests.clear()

    def request(self, path: str, content: bytes, lines: range) -> int:
        """Count a request for these lines. 1 means that their text is not in the conversation."""
        self._version(path, content)
        requests = self._requests.setdefault(path, Counter())
        requests[lines] += 1
        return requests[lines]

    def shown(self, path: str, lines: range, total: int) -> bool:
        """Record that the last request was answered with these whole lines, counted from 0.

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


class ReadArguments(Arguments):
    path: str
    offset: Annotated[int, Field(ge=0, description="First line, from 1")] = 1
    limit: Annotated[int, Field(ge=1)] = MAX_PAGE_LINES
    depth: Annotated[int, Field(ge=1, le=6, description="Levels of a folder")] = 1
    start_line: SkipJsonSchema[Annotated[int, Field(ge=0)] | None] = None
    end_line: SkipJsonSchema[Annotated[int, Field(ge=1)] | None] = None

    @property
    def span(self) -> range:
        """The lines asked for, counted from 0."""
        start = max((self.start_line or self.offset) - 1, 0)
        stop = start + min(self.limit, MAX_PAGE_LINES)
        return range(start, min(stop, self.end_line or stop))


class ReadTool(Tool[ReadArguments]):
    name = "read"
    description = (
        "Read a file as numbered lines, up to 1000 at a time, or list a folder. "
        "Paths are relative to the project root. Do not re-read what has not changed."
    )
    effect = "inspection"
    arguments = ReadArguments

    def __init__(self, files: Files, reads: ReadTracker) -> None:
        self._files = files
        self._reads = reads

    def access(self, arguments: ReadArguments) -> Access:
        return reading(self._files, arguments.path, ordered=True)

    def run(self, arguments: ReadArguments, invocation: Invocation) -> Output:
        if not arguments.span:
            raise Refused("`end_line` is before the first line asked for.")
        path = locate(self._files, arguments.path)
        try:
            try:
                return self._file(path, arguments.span, invocation)
            except Failed:
                if self._files.kind(path) != "folder":
                    raise
            return self._folder(path, arguments, invocation)
        except (Failed, OSError):
            invocation.events.append(Inspected(invocation.number, well_formed(path), "failed"))
            raise

    def _file(self, path: str, span: range, invocation: Invocation) -> Output:
        content = load(self._files, path)
        if content is None:
            raise not_found(self._files, path)
        lines = [] if is_binary(content) else lines_of(decode(content))
        if lines:
            page, text = _page(path, lines, span, "line")
        else:
            page = range(0)
            text = f"[binary file, {count(len(content), 'byte')}]" if is_binary(content) else "[empty file]"
        if pointer := self._reuse(path, self._reads.request(path, content, page), text, invocation):
            return pointer
        # A line that was cut has not been seen, so the file cannot be overwritten from memory.
        whole = next((range(page.start, n) for n in page if len(lines[n]) > MAX_LINE_CHARS), page)
        new = self._reads.shown(path, whole, len(lines))
        invocation.events.append(
            Inspected(invocation.number, well_formed(path), "executed", len(text), new_page=new)
        )
        return Output(text)

    def _folder(self, path: str, arguments: ReadArguments, invocation: Invocation) -> Output:
        marks = {"folder": "/", "symlink": "@"}
        entries = [
            name + marks.get(kind, "")
            for name, kind in self._files.walk(path, skip_ignored=True)
            if below(path, name).count("/") < arguments.depth
        ]
        page, text = range(0), "[no entries, apart from any that git ignores]"
        if entries:
            page, text = _page(path, entries, arguments.span, "name")
        # The slash keeps a folder apart from a file that later takes its name.
        nth = self._reads.request(f"{path}/", well_formed("\0".join(entries)).encode(), page)
        if pointer := self._reuse(path, nth, text, invocation):
            return pointer
        new = self._reads.shown(f"{path}/", page, len(entries))
        invocation.events.append(
            Inspected(invocation.number, well_formed(path), "executed", len(text), new_page=new)
        )
        return Output(text)

    def _reuse(self, path: str, nth: int, text: str, invocation: Invocation) -> Output | None:
        name = well_formed(path)
        if nth >= _REJECTED_FROM:
            invocation.events.append(Inspected(invocation.number, name, "rejected", avoided_chars=len(text)))
            raise Refused(
                f"{name} is unchanged, and this part was already shown twice. Work from that text; "
                "asking again and again ends the run.",
                f"the agent repeated an unchanged read of {name} {nth} times"
                if nth >= _RUN_ENDS_AT
                else None,
            )
        if nth != _POINTED_AT:
            return None
        pointer = f"[reused previous read] {name} is unchanged; use the text shown earlier."
        avoided = max(len(text) - len(pointer), 0)
        invocation.events.append(Inspected(invocation.number, name, "reused", len(pointer), avoided))
        return Output(pointer)


def _page(path: str, lines: list[str], span: range, unit: str) -> tuple[range, str]:
    if span.start >= len(lines):
        raise Failed(f"the offset is past the end of {path}, which has {count(len(lines), unit)}.")
    shown = fitting(lines[span.start : span.stop], MAX_LINE_CHARS, MAX_PAGE_CHARS)
    page = range(span.start, span.start + len(shown))
    text = numbered(shown, page.start + 1) if unit == "line" else "\n".join(shown)
    if len(page) < len(lines):
        more = f"; continue with offset={page.stop + 1}" if page.stop < len(lines) else ""
        text += f"\n[{unit}s {page.start + 1}-{page.stop} of {len(lines)}{more}]"
    return page, text
