"""Wording a grade's details: expected and actual values, and excerpts of a command's output."""

import json
import re
import reprlib
import sys
from bisect import bisect_left
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from bonsai_eval.core.text import abridged, around, clip, contrasted, in_full, listed
from bonsai_eval.core.trial import Mismatch

MAX_QUOTED = 400
MAX_COMPARED = 120  # Two texts of this length fit in a reason that is shortened to one line.
MAX_LISTED = 20
# The limits of what a reader can ask to see, beyond the details.
MAX_LISTED_IN_FULL = 1000
MAX_OUTPUT_IN_FULL = 250_000

HEAD_LINES = 15
TAIL_LINES = 45
LINE_CHARS = 300

_COLOUR = r"\x1b\[[0-9;]*[A-Za-z]"
# What differs between two runs of a command. It is masked, so that equal trials get equal reports.
_VARYING = [
    (_COLOUR, ""),
    (r"\b\d{4}[-/]\d\d[-/]\d\d[T ]\d\d:\d\d:\d\d(?:[.,]\d+)?(?:Z|[+-]\d\d:?\d\d)?", "<time>"),
    (r"\b\d+:\d\d:\d\d(?:[.,]\d+)?\b", "<time>"),
    (r"\b(?:\d+m ?)?\d+(?:\.\d+)? ?(?:[nµum]?s|secs?|seconds)\b", "<time>"),
    (r'(duration_ms:? |"Elapsed": ?)[\d.]+', r"\1<time>"),
    (r"(?<![\w.])(?:/private)?/(?:tmp|var/tmp|var/folders)/[^\s'\":,)]+", "<temp>"),
    (r"\b0x[0-9a-f]{6,}\b", "<address>"),
    (r"(thread '[^']*') \(\d+\)", r"\1"),
    (r"(?<=-)[0-9a-f]{16}\b", "<hash>"),
    (r"(?i)\b(pid[ :=]+|goroutine |node:)\d+", r"\1<id>"),
    # Runners pad a heading to a fixed width, so its rule varies with the time or path written in it.
    (r"([=-])\1{3,}", r"\1\1\1\1"),
]

_SHORT_VALUE = 80
_MAX_DEPTH = 20
_SHORTEST_NEAR_MATCH = 4

# Unlike `repr`, this sorts sets and keys.
_whole = reprlib.Repr()
vars(_whole).update(
    {name: sys.maxsize for name in vars(_whole) if name.startswith("max")}, maxlevel=_MAX_DEPTH
)


def mismatch(expected: str, actual: str, label: str = "; actual:") -> Mismatch:
    """A condition that was not met, and what was found."""
    return Mismatch(in_full(expected), in_full(actual), f"expected {expected}{label} {actual}")


def unequal(
    subject: str, expected: object, actual: object, write: Callable[[Any], str] = _whole.repr
) -> Mismatch:
    """Two values that should be equal. Of large ones, only the parts that differ are shown."""
    wanted, found = contrasted(*_differing(expected, actual, write, _MAX_DEPTH), 2 * MAX_QUOTED)
    if wanted == found:
        wanted, found = (
            f"{wanted} ({type(expected).__name__})",
            f"{found} (an unequal {type(actual).__name__})",
        )
    return Mismatch(wanted, found, f"{subject}; expected {wanted}; actual {found}", subject)


def _differing(a: Any, b: Any, write: Callable[[Any], str], depth: int) -> tuple[str, str]:
    """Both values as text, with `...` in place of what large ones share."""
    if isinstance(a, str) and isinstance(b, str):
        return contrasted(a, b, MAX_COMPARED, lambda text: visible(write(text)))
    whole = visible(write(a)), visible(write(b))
    if max(map(len, whole)) <= _SHORT_VALUE or not depth:
        return whole
    if isinstance(a, Mapping) and isinstance(b, Mapping):
        keys = [key for key in {**a, **b} if key not in a or key not in b or not _equal(a[key], b[key])]
        sides: tuple[list[str], list[str]] = [], []
        for key in keys[:MAX_LISTED]:
            if key in a and key in b:
                values = _differing(a[key], b[key], write, depth - 1)
            else:
                values = (around(visible(write(a[key] if key in a else b[key])), 0, _SHORT_VALUE),) * 2
            for side, mapping, value in zip(sides, (a, b), values, strict=True):
                side += [f"{visible(write(key))}: {value}"] if key in mapping else []
        return (_braced(sides[0], len(a)), _braced(sides[1], len(b))) if keys else whole
    if isinstance(a, set | frozenset) and isinstance(b, set | frozenset):
        only_a, only_b = (sorted(visible(write(item)) for item in only) for only in (a - b, b - a))
        return _braced(only_a, len(a)), _braced(only_b, len(b))
    if isinstance(a, list | tuple) and type(a) is type(b):
        head = _equal_items(a, b)
        tail = _equal_items(a[head:][::-1], b[head:][::-1])
        rests = [list(each[head : len(each) - tail]) for each in (a, b)]
        middles = [visible(write(rest))[1:-1] for rest in rests]
        if all(rests) and len(a) == len(b):
            first = _differing(a[head], b[head], write, depth - 1)
            others = (visible(write(rest[1:]))[1:-1] for rest in rests)
            middles = [", ".join(filter(None, parts)) for parts in zip(first, others, strict=True)]
        before, after = (f"...{size:,} equal" if size else "" for size in (head, tail))
        left, right = (f"[{', '.join(filter(None, (before, middle, after)))}]" for middle in middles)
        return left, right
    return whole


def _equal(a: object, b: object) -> bool:
    try:
        return a is b or bool(a == b)
    except Exception:  # Such as two arrays, whose comparison has no single truth value.
        return False


def _equal_items(a: Sequence[object], b: Sequence[object]) -> int:
    pairs = enumerate(zip(a, b, strict=False))
    return next((at for at, pair in pairs if not _equal(*pair)), min(len(a), len(b)))


def _braced(items: list[str], size: int) -> str:
    return "{" + ", ".join([*items, *(["..."] if size > len(items) else [])]) + "}"


def lacking(subject: str, needle: str, text: str) -> Mismatch:
    """The mismatch for a text that lacks `needle`. If it has something like it, that is shown beside it."""
    condition = f"{subject} to contain {quoted(needle)}"
    if not (span := _nearest(needle.lower(), text.lower())):
        return mismatch(condition, quoted(text))
    start, end = span
    line = text.count("\n", 0, start) + 1
    wanted, found = contrasted(needle, text[start:end], MAX_COMPARED, quoted)
    sentence = mismatch(condition, quoted(text) if len(text) <= MAX_QUOTED else f"at line {line}, {found}")
    heading = f"{subject} lacks this text; the nearest is at line {line}"
    return Mismatch(wanted, found, str(sentence), heading)


def _nearest(needle: str, text: str) -> tuple[int, int] | None:
    """Where the text has the longest start or end of the needle, if that is a third of it or more."""
    sizes = range(1, len(needle) + 1)
    head = bisect_left(sizes, True, key=lambda size: needle[:size] not in text)
    tail = bisect_left(sizes, True, key=lambda size: needle[-size:] not in text)
    if max(head, tail) < max(len(needle) / 3, min(_SHORTEST_NEAR_MATCH, len(needle))):
        return None
    reach, ending = len(needle) + _SHORT_VALUE, needle[len(needle) - tail :]
    if head >= tail:
        start = text.find(needle[:head])
        last = text.find(ending, start + max(head - tail, 0), start + reach) if tail > 1 else -1
        return start, start + len(needle) if last < 0 else last + tail
    end = text.find(ending) + tail
    first = text.rfind(needle[:head], max(end - reach, 0), end - tail + head) if head > 1 else -1
    return max(end - len(needle), 0) if first < 0 else first, end


def unwanted(expected: str, text: str, start: int, end: int) -> Mismatch:
    """The mismatch for forbidden text at `text[start:end]`, shown with its line number and surroundings."""
    line = text.count("\n", 0, start) + 1
    found = mismatch(expected, f"line {line}: {quoted(text[max(0, start - 40) : end + 40])}", "; actual,")
    return replace(found, unwanted=quoted(text[start:end][: MAX_QUOTED // 4])[1:-1])


def quoted(text: str) -> str:
    """Quote text on one line, with what cannot be seen escaped and the middle of a long text cut."""
    if len(text) <= MAX_QUOTED:
        return visible(json.dumps(text, ensure_ascii=False))
    half = MAX_QUOTED // 2
    return f"{quoted(text[:half])} ... {quoted(text[-half:])} ({len(text):,} characters)"


def visible(text: str) -> str:
    """Spell out the characters that show as nothing or as a plain space, such as U+200B and U+00A0."""
    if text.isprintable():
        return text
    return text.translate({ord(each): ascii(each)[1:-1] for each in set(text) if not each.isprintable()})


def named(names: Iterable[str]) -> str:
    """A sorted, comma-separated list of names, or `none`."""
    unique = sorted(set(names))
    return abridged(listed(unique, MAX_LISTED), listed(unique, MAX_LISTED_IN_FULL)) if unique else "none"


def excerpt(output: str, places: Mapping[str, str]) -> list[str]:
    """The first and last lines of a command's output. `places` maps the trial's paths to placeholders."""
    text = output.strip()
    lines = text[:100_000].splitlines()
    if is_cut := len(text) > 100_000 or len(lines) > HEAD_LINES + TAIL_LINES:
        lines = [*lines[:HEAD_LINES], "[...]", *text[-100_000:].splitlines()[-TAIL_LINES:]]
    shown = "\n".join(f"  {_masked(line[: 10 * LINE_CHARS], places)[:LINE_CHARS]}".rstrip() for line in lines)
    if is_cut or any(len(line) > LINE_CHARS for line in lines):
        whole = re.sub(_COLOUR, "", clip(text, MAX_OUTPUT_IN_FULL))
        shown = abridged(shown, "\n".join(f"  {line}" for line in whole.splitlines()))
    return [shown] if shown else []


def _masked(line: str, places: Mapping[str, str]) -> str:
    for path in sorted(places, key=len, reverse=True):
        line = re.sub(rf"(?<![\w.-]){re.escape(path)}(?![\w.-])", places[path], line)
    for pattern, replacement in _VARYING:
        line = re.sub(pattern, replacement, line)
    return line
