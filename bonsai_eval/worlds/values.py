"""Between a world's typed values and plain JSON."""

import json
from collections.abc import Iterator
from typing import Any, TypeVar

from pydantic import TypeAdapter

from bonsai_eval.core.world import StateChange

T = TypeVar("T")


def plain(kind: TypeAdapter[T], value: T) -> Any:
    """Python checks no assignment, so the value is validated on its way out."""
    text = kind.dump_json(kind.validate_python(value), by_alias=True, round_trip=True, warnings="error")
    kind.validate_json(text)
    return json.loads(text)


def typed(kind: TypeAdapter[T], value: Any) -> T:
    """A copy that shares nothing with `value`."""
    return kind.validate_json(json.dumps(value))


def changes(before: Any, after: Any, path: tuple[str | int, ...] = ()) -> Iterator[StateChange]:
    if before == after:
        return
    if type(before) is not type(after) or not isinstance(before, dict | list):
        yield StateChange(path, "modified", before, after)
        return
    old, new = (side if isinstance(side, dict) else dict(enumerate(side)) for side in (before, after))
    for key, value in old.items():
        if key in new:
            yield from changes(value, new[key], (*path, key))
        else:
            yield StateChange((*path, key), "deleted", before=value)
    yield from (StateChange((*path, key), "added", after=new[key]) for key in new if key not in old)
