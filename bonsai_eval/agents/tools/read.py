"""The `read` tool: a page of a file, or a folder's entries."""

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
from bonsai_eval.agents.tools.read_tracker import ReadTracker
from bonsai_eval.core.events import Inspected
from bonsai_eval.core.text import count, well_formed
from bonsai_eval.workspace.files import Files

MAX_PAGE_LINES = 1000
MAX_PAGE_CHARS = 100_000
MAX_LINE_CHARS = 20_000
# What becomes of the nth request for the same unchanged lines. The first and third get the text.
_POINTED_AT, _REJECTED_FROM, _RUN_ENDS_AT = 2, 4, 6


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
            if self._files.kind(path) == "folder":
                return self._folder(path, arguments, invocation)
            return self._file(path, arguments.span, invocation)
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
        # Tracked apart from files, which may come to have this name.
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
