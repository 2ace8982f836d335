"""As much of SQLite's syntax as it takes to split, classify and compare statements."""

import re
from collections.abc import Iterator
from functools import cache
from itertools import pairwise

_COMMENT = r"--[^\n]*|/\*.*?(?:\*/|\Z)"
_QUOTED = r"""(?:'[^']*+'?)++|(?:"[^"]*+"?)++|(?:`[^`]*+`?)++|\[[^\]]*+\]?"""
_TOKEN = rf"{_COMMENT}|({_QUOTED}|[\w$]+|\S)"
_GAP = rf"(?:\s+|{_COMMENT})*+"
_TO_SEMICOLON = rf"""(?:[^;'"`\[/-]++|{_COMMENT}|{_QUOTED}|[/-])*+;?"""
_TRIGGER = rf"(?i)create{_GAP}(?:temp(?:orary)?{_GAP})?trigger\b"
_END = rf"(?i){_GAP}end\b"


@cache
def _compiled(pattern: str) -> re.Pattern[str]:
    """On first use, since every run imports this and few have a database."""
    return re.compile(pattern, re.DOTALL)


def fold(name: str) -> str:
    """SQLite disregards the case of ASCII letters alone."""
    return name.encode(errors="surrogateescape").lower().decode(errors="surrogateescape")


def identifier(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def tokens(sql: str) -> list[str]:
    """Without comments, layout, the quotes around names, or case outside strings."""
    return [
        token if token[0] == "'" else fold(token[1:-1] if token[0] in '"`[' else token)
        for token in _compiled(_TOKEN).findall(sql)
        if token
    ]


def statements(script: str) -> Iterator[tuple[int, str]]:
    """Each statement with its offset."""
    end = 0
    while (start := _after(_GAP, script, end)) < len(script):
        end = _after(_TO_SEMICOLON, script, start)
        if _compiled(_TRIGGER).match(script, start):
            end = _end_of_trigger(script, end)
        yield start, script[start:end]


def _end_of_trigger(script: str, position: int) -> int:
    """Its body has semicolons of its own, and is closed by `; END`."""
    while position < len(script):
        closing = _compiled(_END).match(script, position)
        position = _after(_TO_SEMICOLON, script, position)
        if closing:
            break
    return position


def _after(pattern: str, text: str, position: int) -> int:
    found = _compiled(pattern).match(text, position)
    return found.end() if found else position


def only_reads(statement: str) -> bool:
    """Judged by its words. Whoever relies on this must also run the statement read-only."""
    first, *rest = tokens(statement) or [""]
    if first == "with":
        pairs = pairwise(rest)
        return not any(
            word in ("insert", "update", "delete") or (word, after) == ("replace", "into")
            for word, after in pairs
        )
    if first == "pragma":
        return "=" not in rest and not ("(" in rest and {"user_version", "application_id"} & set(rest))
    return first in ("select", "values", "explain")
