"""Values that came from JSON."""

from collections.abc import Callable
from typing import Any

Json = dict[str, Any]


def with_strings_edited(value: Any, edit: Callable[[str], str]) -> Any:
    """A copy in which every string, keys too, has been through `edit`."""
    if isinstance(value, dict):
        return {edit(key): with_strings_edited(item, edit) for key, item in value.items()}
    if isinstance(value, list):
        return [with_strings_edited(item, edit) for item in value]
    return edit(value) if isinstance(value, str) else value
