"""Glob patterns, matched without backtracking so that none can hang a trial."""

import re
from fnmatch import fnmatchcase

from bonsai_eval.agents.tools.base import Refused

MAX_PATTERN_CHARS = 1000
_MAX_ALTERNATIVES = 100
_BRACES = re.compile(r"\{([^{}]*)\}")


class Glob:
    """`*`, `?`, `[]`, `{a,b}` and `**`. A pattern with no slash matches a name at any depth."""

    def __init__(self, pattern: str) -> None:
        if len(pattern) > MAX_PATTERN_CHARS:
            raise Refused(f"a glob cannot be longer than {MAX_PATTERN_CHARS} characters.")
        self._alternatives = [_segments(alternative) for alternative in _expand(pattern)]

    def matches(self, path: str) -> bool:
        names = path.split("/")
        return any(_matches(segments, names) for segments in self._alternatives)


def _expand(pattern: str) -> list[str]:
    pending = [pattern]
    done: list[str] = []
    while pending:
        if len(pending) + len(done) > _MAX_ALTERNATIVES:
            raise Refused(f"a glob cannot have more than {_MAX_ALTERNATIVES} alternatives.")
        text = pending.pop()
        if braces := _BRACES.search(text):
            pending += [text[: braces.start()] + each + text[braces.end() :] for each in braces[1].split(",")]
        else:
            done.append(text)
    return done


def _segments(pattern: str) -> list[str]:
    segments = [segment for segment in pattern.split("/") if segment not in ("", ".")]
    if pattern.endswith("/"):
        segments.append("**")
    return segments if "/" in pattern else ["**", *segments]


def _matches(segments: list[str], names: list[str]) -> bool:
    consumed = {0}  # How many names the segments so far can have matched.
    for segment in segments:
        if segment == "**":
            consumed = set(range(min(consumed), len(names) + 1))
        else:
            consumed = {n + 1 for n in consumed if n < len(names) and fnmatchcase(names[n], segment)}
        if not consumed:
            return False
    return len(names) in consumed
