"""Reading and comparing JSON strictly, for when a verdict rests on it."""

import json
import re
import sys
from functools import partial
from typing import Any

MAX_BYTES = 16 * 2**20
MAX_DEPTH = 64
_TOO_DEEP = f"it is nested deeper than {MAX_DEPTH} levels"

write = partial(json.dumps, ensure_ascii=False)


def loads(text: str | bytes) -> Any:
    """Read JSON that every program reads alike. Raises ValueError with the cause."""
    real, whole = partial(_number, float), partial(_number, int)
    try:
        return json.loads(
            text, object_pairs_hook=_object, parse_int=whole, parse_float=real, parse_constant=real
        )
    except RecursionError:
        raise ValueError(_TOO_DEEP) from None


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for key, value in pairs:
        if key in found:
            raise ValueError(f"the key {write(key[:80])} is repeated")
        found[key] = value
    return found


def _number(kind: type[float], digits: str) -> float:
    if not abs(float(digits)) <= sys.float_info.max:
        raise ValueError(f"{digits[:80]} is not a finite number")
    return kind(digits)


def parse(text: str | bytes) -> Any:
    """`loads`, for a value that must be shallow enough to compare and validate."""
    level = [value := loads(text)]
    for _ in range(MAX_DEPTH):
        groups = (
            each.values() if type(each) is dict else each for each in level if type(each) in (dict, list)
        )
        level = [item for group in groups for item in group]
    if any(type(each) in (dict, list) for each in level):
        raise ValueError(_TOO_DEEP)
    return value


def unfenced(reply: str) -> str:
    """What the reply's one Markdown code block holds, or else the reply. Two blocks are two answers."""
    parts = re.split(r"(?m)^[ \t]*```+[\w+-]*[ \t]*\r?$", reply)
    if len(parts) < 3 and not reply.lstrip().startswith(("{", "[", '"')):  # JSON's strings may hold fences.
        parts = re.split(r"(?i)```+(?:json\b)?", reply)  # Models do not always give a fence its own line.
    return parts[1] if len(parts) == 3 else reply


def comparable(value: Any) -> Any:
    """A hashable form under which 1 equals 1.0 and not true, and the order of keys does not matter."""
    if isinstance(value, dict):
        return frozenset((key, comparable(item)) for key, item in value.items())
    if isinstance(value, list):
        return tuple(map(comparable, value))
    return (bool, value) if isinstance(value, bool) else value
