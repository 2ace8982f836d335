"""Replacing one string in a file's text, or explaining why it cannot be done."""

import re
from bisect import bisect_left
from collections import Counter
from itertools import islice

from bonsai_eval.agents.tools.base import Failed
from bonsai_eval.agents.tools.changing import refuse_oversized
from bonsai_eval.agents.tools.content import BOM, lines_of, numbered, shorten

_MAX_LINES_SHOWN = 20


def replace(text: str, old: str, new: str, everywhere: bool) -> str:
    """The model is shown neither CRLF nor a BOM, so it need not write them, and both are kept."""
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
    """Only the matches are touched, and each takes the ending of its own line: a file may mix them."""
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
    """Each line that is in both votes, by its length, for where the wanted text would start."""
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
