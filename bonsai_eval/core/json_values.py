"""Values that came from JSON."""

from collections.abc import Callable
from dataclasses import fields, is_dataclass, replace
from functools import cache
from typing import Any, Literal, get_args, get_origin

Json = dict[str, Any]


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
