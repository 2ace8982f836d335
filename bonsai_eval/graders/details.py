"""Wording a grade's details: expected and actual values, and excerpts of a command's output."""

import json
import re
from collections.abc import Iterable, Mapping

from bonsai_eval.core.text import listed
from bonsai_eval.core.trial import Mismatch

MAX_QUOTED = 400
MAX_LISTED = 20

HEAD_LINES = 15
TAIL_LINES = 45
LINE_CHARS = 300

# What differs between two runs of a command. It is masked, so that equal trials get equal reports.
_VARYING = [
    (r"\x1b\[[0-9;]*[A-Za-z]", ""),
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


def mismatch(expected: str, actual: str, label: str = "; actual:") -> Mismatch:
    return Mismatch(expected, actual, f"expected {expected}{label} {actual}")


def unwanted(expected: str, text: str, start: int, end: int) -> Mismatch:
    """The mismatch for forbidden text at `text[start:end]`, shown with its line number and surroundings."""
    line = text.count("\n", 0, start) + 1
    return mismatch(expected, f"line {line}: {quoted(text[max(0, start - 40) : end + 40])}", "; actual,")


def quoted(text: str) -> str:
    """Quote text on one line, with white space escaped and the middle of a long text cut."""
    if len(text) <= MAX_QUOTED:
        return json.dumps(text, ensure_ascii=False)
    half = MAX_QUOTED // 2
    return f"{quoted(text[:half])} ... {quoted(text[-half:])} ({len(text):,} characters)"


def named(names: Iterable[str]) -> str:
    """A sorted, comma-separated list of names, or `none`."""
    return listed(sorted(set(names)), MAX_LISTED) or "none"


def excerpt(output: str, places: Mapping[str, str]) -> list[str]:
    """The first and last lines of a command's output. `places` maps the trial's paths to placeholders."""
    text = output.strip()
    lines = text[:100_000].splitlines()
    if len(text) > 100_000 or len(lines) > HEAD_LINES + TAIL_LINES:
        lines = [*lines[:HEAD_LINES], "[...]", *text[-100_000:].splitlines()[-TAIL_LINES:]]
    return [f"  {_masked(line[: 10 * LINE_CHARS], places)[:LINE_CHARS]}".rstrip() for line in lines]


def _masked(line: str, places: Mapping[str, str]) -> str:
    for path in sorted(places, key=len, reverse=True):
        line = re.sub(rf"(?<![\w.-]){re.escape(path)}(?![\w.-])", places[path], line)
    for pattern, replacement in _VARYING:
        line = re.sub(pattern, replacement, line)
    return line
