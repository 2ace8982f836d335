"""Making text from users, agents and models safe to store, to show and to use as a pattern."""

import difflib
import math
import re
from bisect import bisect_left
from collections.abc import Callable, Iterable, Sequence
from dataclasses import fields, is_dataclass, replace
from functools import cache
from typing import Any, AnyStr, Literal, get_args, get_origin

_CONTROLS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")

MAX_REPEATS = 200_000

Json = dict[str, Any]


def well_formed(text: str) -> str:
    """Spell out lone surrogates, which UTF-8 cannot carry. They come from models and from file names."""
    return text if text.isascii() else text.encode(errors="backslashreplace").decode()


def printable(text: str) -> str:
    """Spell out whatever a terminal would act on, keeping newlines and tabs."""
    return _CONTROLS.sub(lambda found: ascii(found.group())[1:-1], well_formed(text))


def clip(text: str, limit: int) -> str:
    """Keep the head and tail of a long text, and mark the cut."""
    if len(text) <= limit:
        return text
    half = limit // 2
    return f"{text[:half]}\n[... {len(text) - 2 * half} characters cut ...]\n{text[len(text) - half :]}"


class Abridged(str):
    """Text that leaves something out, and holds its `full` form for a reader who asks."""

    full: str


def abridged(short: str, full: str) -> str:
    if short == full:
        return short
    text = Abridged(short)
    text.full = full
    return text


def in_full(text: object) -> str:
    return text.full if isinstance(text, Abridged) else str(text)


def filled(template: str, *parts: object) -> str:
    """`template.format(*parts)`, which keeps the full form of those parts that are abridged."""
    return abridged(template.format(*parts), template.format(*map(in_full, parts)))


def joined(lines: Sequence[object]) -> str:
    """The lines as one text, which keeps the full form of those that are abridged."""
    return filled("\n".join(["{}"] * len(lines)), *lines)


def shared_length(a: Sequence[object], b: Sequence[object]) -> int:
    """How long the start is that two texts have in common."""
    return bisect_left(range(1, min(len(a), len(b)) + 1), True, key=lambda end: a[:end] != b[:end])


def around(text: AnyStr, at: int, limit: int, write: Callable[[AnyStr], str] = str) -> str:
    """A text as `write` spells it, cut to `limit` characters around position `at`, with `...` at each cut."""
    start = at - limit // 3 if at > 2 * limit // 3 else 0
    piece = write(text[start : start + limit])
    return f"{'...' if start else ''}{piece}{'...' if start + limit < len(text) else ''}"


def contrasted(a: AnyStr, b: AnyStr, limit: int, write: Callable[[AnyStr], str] = str) -> tuple[str, str]:
    """Two texts, whole if both are short, and else cut alike around their first difference."""
    at = shared_length(a, b) if max(len(a), len(b)) > limit else 0
    return around(a, at, limit, write), around(b, at, limit, write)


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def listed(items: Sequence[str], most: int = 10) -> str:
    """The first items, joined on one line. A newline in a file's name is escaped."""
    more = len(items) - most
    return ", ".join(items[:most]).replace("\n", "\\n") + (f" and {more:,} more" if more > 0 else "")


def dollars(micros: int | None) -> str:
    if micros is None:
        return "unknown"
    whole, _, fraction = f"{micros / 1e6:,.6f}".partition(".")
    return f"${whole}.{fraction.rstrip('0'):0<2}"


def suggest(name: str, valid: Iterable[str]) -> str:
    """A fix for a name that is not known: the nearest valid one, else the choices."""
    choices = list(valid)
    if nearest := difflib.get_close_matches(name, choices, n=1) or difflib.get_close_matches(
        name.lower(), choices, n=1
    ):
        return f"did you mean `{nearest[0]}`?"
    shown = ", ".join(f"`{choice}`" for choice in choices[:12])
    return f"choose from {shown}{', ...' if len(choices) > 12 else ''}" if choices else "there are none"


def repeats(pattern: str) -> int:
    """How many repeats a regular expression unrolls to when compiled. Nested groups multiply."""
    counts = re.findall(r"(\)?)\{(\d+)", "".join(pattern.split()))
    of_groups = math.prod(max(int(number), 1) for group, number in counts if group)
    return of_groups * max(sum(int(number) for group, number in counts if not group), 1)


def with_strings_edited(value: Any, edit: Callable[[str], str]) -> Any:
    """A copy in which every string, keys too, has been through `edit`. Literal fields stay as they are."""
    if isinstance(value, str):
        return edit(value)
    if isinstance(value, dict):
        return {edit(key): with_strings_edited(item, edit) for key, item in value.items()}
    if isinstance(value, list):
        return [with_strings_edited(item, edit) for item in value]
    if isinstance(value, tuple):
        return tuple(with_strings_edited(item, edit) for item in value)
    if is_dataclass(value) and not isinstance(value, type):
        names = _free_fields(type(value))
        return replace(value, **{name: with_strings_edited(getattr(value, name), edit) for name in names})
    return value


@cache
def _free_fields(kind: type) -> list[str]:
    return [
        field.name
        for field in fields(kind)
        if Literal not in map(get_origin, (field.type, *get_args(field.type)))
    ]
