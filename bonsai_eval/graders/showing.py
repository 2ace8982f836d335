"""Putting expected and actual values into a grader's details."""

import json
from collections.abc import Iterable

from bonsai_eval.core.text import listed

MAX_QUOTED = 400
MAX_LISTED = 20


def quoted(text: str) -> str:
    """On one line, with white space made visible."""
    if len(text) <= MAX_QUOTED:
        return json.dumps(text, ensure_ascii=False)
    half = MAX_QUOTED // 2
    return f"{quoted(text[:half])} ... {quoted(text[-half:])} ({len(text):,} characters)"


def around(text: str, start: int, end: int) -> str:
    """A match with some of what surrounds it."""
    line = text.count("\n", 0, start) + 1
    return f"line {line}: {quoted(text[max(0, start - 40) : end + 40])}"


def named(names: Iterable[str]) -> str:
    return listed(sorted(set(names)), MAX_LISTED) or "none"
