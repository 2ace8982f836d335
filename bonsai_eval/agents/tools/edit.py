"""The `write` and `edit` tools: a whole file at once, or exact replacements that all apply or none do."""

import re
from bisect import bisect_left
from collections import Counter
from itertools import islice
from typing import Annotated, Self

from pydantic import Field, model_validator

from bonsai_eval.agents.tools.base import (
    BOM,
    MAX_FILE_BYTES,
    A,
    Access,
    Arguments,
    Failed,
    Invocation,
    Output,
    Refused,
    Tool,
    decode,
    encode,
    is_binary,
    lines_of,
    load,
    locate,
    not_found,
    numbered,
    parent,
    shorten,
    writing,
)
from bonsai_eval.agents.tools.diff import describe_change
from bonsai_eval.agents.tools.read import ReadTracker
from bonsai_eval.core.events import Mutated
from bonsai_eval.core.policy import Autonomy
from bonsai_eval.core.text import count, well_formed
from bonsai_eval.workspace.files import Files

_MAX_LINES_SHOWN = 20


class MutatingTool(Tool[A]):
    effect = "workspace-mutation"

    def __init__(self, files: Files, reads: ReadTracker, autonomy: Autonomy) -> None:
        self._files = files
        self._reads = reads
        self._autonomy = autonomy

    def _target(self, path: str) -> str:
        if self._autonomy == "ask":
            raise Refused("permission denied: autonomy `ask` allows inspection only. Describe the change.")
        path = locate(self._files, path)
        # Git runs what its config and hooks name, so a write there would turn `git status` into anything.
        if self._autonomy != "yolo" and ".git" in path.lower().split("/"):
            raise Refused(f"permission denied: {path} belongs to git. Change the project's own files.")
        return path

    def _save(self, path: str, content: bytes, invocation: Invocation) -> None:
        refuse_oversized(len(content))
        self._files.write(path, content)
        invocation.events.append(Mutated(invocation.number, well_formed(path)))


class WriteArguments(Arguments):
    path: str
    content: str


class WriteTool(MutatingTool[WriteArguments]):
    name = "write"
    description = (
        "Create a file, or replace one that you have read in full. "
        "Parent folders are created. Prefer `edit` for part of a file."
    )
    arguments = WriteArguments

    def access(self, arguments: WriteArguments) -> Access:
        return writing(self._files, arguments.path)

    def run(self, arguments: WriteArguments, invocation: Invocation) -> Output:
        path = self._target(arguments.path)
        refuse_placeholder(arguments.content)
        before, after = load(self._files, path), encode(arguments.content)
        if before != after:
            if before is not None:
                self._reads.require_complete_read(path, before)
            self._save(path, after, invocation)
        self._reads.wrote(path, after)
        if before == after:
            return Output(f"{path} already has this content.")
        if before is None or is_binary(before):
            size = count(len(lines_of(arguments.content)), "line")
            return Output(f"{'Created' if before is None else 'Replaced'} {path} ({size})")
        return Output(f"Wrote {path} {describe_change(decode(before), arguments.content)}")


class Replacement(Arguments):
    old_string: str
    new_string: str
    replace_all: bool = False


class EditArguments(Arguments):
    path: str
    old_string: str | None = None
    new_string: str | None = None
    replace_all: bool = False
    edits: Annotated[
        list[Replacement], Field(default_factory=list, description="Several, in order; all or none apply")
    ]

    @property
    def replacements(self) -> list[Replacement]:
        old, new = self.old_string or "", self.new_string or ""
        return self.edits or [Replacement(old_string=old, new_string=new, replace_all=self.replace_all)]

    @model_validator(mode="after")
    def _has_one_form(self) -> Self:
        if (self.old_string or self.new_string) if self.edits else None in (self.old_string, self.new_string):
            raise ValueError("Give either `old_string` and `new_string`, or `edits`")
        if not all(replacement.old_string for replacement in self.replacements):
            raise ValueError("`old_string` is empty; use `write` to create a file")
        return self


class EditTool(MutatingTool[EditArguments]):
    name = "edit"
    description = (
        "Replace exact text in a file that you have read. `old_string` must match once, unless "
        "`replace_all`: copy it with its indentation and without line numbers. Returns the diff."
    )
    arguments = EditArguments

    def access(self, arguments: EditArguments) -> Access:
        path = locate(self._files, arguments.path)
        # The error for a missing file names its neighbours.
        return writing(self._files, path if self._files.kind(path) else parent(path))

    def run(self, arguments: EditArguments, invocation: Invocation) -> Output:
        path = self._target(arguments.path)
        for replacement in arguments.replacements:
            refuse_placeholder(replacement.new_string)
        content = load(self._files, path)
        if content is None:
            raise not_found(self._files, path)
        self._reads.require_read(path, content)
        if is_binary(content):
            raise Failed(f"{path} is a binary file, which `edit` cannot change.")
        before = after = decode(content)
        for number, replacement in enumerate(arguments.replacements, 1):
            invocation.cancel.check()
            try:
                after = replace(
                    after, replacement.old_string, replacement.new_string, replacement.replace_all
                )
            except Failed as failure:
                which = f"in edit {number} of {len(arguments.edits)}, " if arguments.edits else ""
                raise Failed(f"{path} was not changed: {which}{failure}") from None
        if after == before:
            return Output(f"{path} already has this content.")
        content = encode(after)
        self._save(path, content, invocation)
        self._reads.edited(path, content)
        return Output(f"Edited {path} {describe_change(before, after)}")


def refuse_oversized(size: int) -> None:
    if size > MAX_FILE_BYTES:
        raise Refused(f"the file would be over {MAX_FILE_BYTES // 10**6} MB. Nothing was changed.")


def refuse_placeholder(text: str) -> None:
    """Refuse a marker such as `<omitted: ...>` as content. Models copy these from their history."""
    line = text.strip()
    marker = line.startswith(("<content elided:", "<omitted:")) and line.endswith(">")
    if marker and "\n" not in line and len(well_formed(line).encode()) < 400:
        raise Refused("that text is a placeholder for removed content. Send the real text in full.")


def replace(text: str, old: str, new: str, everywhere: bool) -> str:
    """Replace `old` by `new`, keeping any BOM and CRLF, which the model is not shown and need not write."""
    if text.startswith(BOM):
        return BOM + _replace(text[1:], old.removeprefix(BOM) or old, new.removeprefix(BOM), everywhere)
    return _replace(text, old, new, everywhere)


def _replace(text: str, old: str, new: str, everywhere: bool) -> str:
    literal = "\r" in old or "\r\n" not in text
    seen = text if literal else text.replace("\r\n", "\n")
    first = seen.find(old)
    if first < 0:
        raise Failed(f"`old_string` was not found. {_near_match(lines_of(text), old)}")
    if not everywhere and seen.find(old, first + 1) >= 0:
        raise Failed(_ambiguity(seen, old))
    refuse_oversized(len(seen) + seen.count(old) * (len(new) - len(old)))
    return text.replace(old, new) if literal else _keeping_line_endings(text, seen, old, new)


def _keeping_line_endings(text: str, seen: str, old: str, new: str) -> str:
    """Replace each match using the ending of its own line, since a file may mix LF and CRLF."""
    crlf_at = [found.start() - index for index, found in enumerate(re.finditer("\r\n", text))]
    with_lf = new.replace("\r\n", "\n")
    with_crlf = with_lf.replace("\n", "\r\n")
    pieces, done, line_end = [], 0, -1
    for found in re.finditer(re.escape(old), seen):
        start, stop = (place + bisect_left(crlf_at, place) for place in found.span())
        if line_end < start and (line_end := text.find("\n", start)) < 0:
            line_end = len(text)
        crlf = line_end == len(text) or text[line_end - 1 : line_end] == "\r"
        pieces += [text[done:start], with_crlf if crlf else with_lf]
        done = stop
    return "".join([*pieces, text[done:]])


def _ambiguity(text: str, old: str) -> str:
    starts = [found.start() for found in islice(re.finditer(re.escape(old), text), 10)]
    lines = ", ".join(dict.fromkeys(str(text.count("\n", 0, start) + 1) for start in starts))
    return (
        f"`old_string` occurs {max(text.count(old), 2)} times (see line {lines}). "
        "Add surrounding text to make it unique, or set `replace_all`."
    )


def _near_match(lines: list[str], old: str) -> str:
    wanted = lines_of(old) or [""]
    start = _by_equal_lines(lines, wanted)
    if start is None:
        start = _by_shared_words(lines, wanted)
    if start is None:
        return "Nothing in the file is like it. Copy the text exactly, without line numbers."
    there = lines[start : start + len(wanted)]
    differs = next((n for n, pair in enumerate(zip(there, wanted, strict=False)) if pair[0] != pair[1]), 0)
    skipped = max(differs - _MAX_LINES_SHOWN // 2, 0)
    shown = (shorten(line, 400) for line in there[skipped : skipped + _MAX_LINES_SHOWN])
    spacing = "".join(there).split() == "".join(wanted).split()
    lead = "This differs only in whitespace" if spacing else "The nearest text is"
    return f"{lead}:\n{numbered(shown, start + skipped + 1)}"


def _by_equal_lines(lines: list[str], wanted: list[str]) -> int | None:
    """The likeliest start of `wanted`. Each line found in the file votes for one, weighted by its length."""
    offsets = {line.strip(): offset for offset, line in enumerate(wanted) if line.strip()}
    votes: Counter[int] = Counter()
    for number, line in enumerate(map(str.strip, lines)):
        if line in offsets:
            votes[max(number - offsets[line], 0)] += len(line)
    return votes.most_common(1)[0][0] if votes else None


def _by_shared_words(lines: list[str], wanted: list[str]) -> int | None:
    longest = max(wanted, key=len)
    words = set(re.findall(r"\w+", longest))
    shared = [len(words.intersection(re.findall(r"\w+", line))) for line in lines]
    best = max(shared, default=0)
    return max(shared.index(best) - wanted.index(longest), 0) if best and 2 * best >= len(words) else None
