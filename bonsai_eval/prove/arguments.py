"""Other arguments for a world's operations, found in its state and its schemas."""

import re
from collections.abc import Iterator
from typing import Any

_IDENTIFIER = re.compile(r"(^|_)(id|number|no)$")
_RETRY_KEY = re.compile(r"idempoten|(^|_)(key|token|nonce)$|^request_id$")
_PLAINEST = {"string": "probe", "integer": 1, "number": 1, "boolean": True, "array": [], "object": {}}


def _collections(value: Any, name: str = "") -> Iterator[tuple[str, Any]]:
    if isinstance(value, dict | list):
        yield name, value
        for key, item in value.items() if isinstance(value, dict) else ((name, item) for item in value):
            yield from _collections(item, key)


def _columns(state: Any) -> Iterator[tuple[str, str, list[Any]]]:
    """Each table's keys, and each field of its records: the table's name, the field's, and the values."""
    for name, collection in _collections(state):
        items = list(collection.values() if isinstance(collection, dict) else collection)
        records = [item for item in items if isinstance(item, dict)]
        if isinstance(collection, dict) and name and len({type(item) for item in items}) == 1:
            yield name, "id", list(collection)
        for field in records[0] if records else ():
            yield (
                name,
                field,
                [record[field] for record in records if isinstance(record.get(field), str | int)],
            )


def others_like(name: str, value: Any, state: Any) -> list[Any]:
    """If the value names something in the state, the names of its neighbours. Free text has none."""
    if not (isinstance(value, str) or (type(value) is int and _IDENTIFIER.search(name))):
        return []
    columns = [column for column in _columns(state) if str(value) in map(str, column[2])]
    if not columns:
        return []
    _, _, values = max(columns, key=lambda column: _fit(name, *column[:2]))
    others = dict.fromkeys(text for text in map(str, values) if text != str(value))
    return list(others) if isinstance(value, str) else [int(text) for text in others if text.isdecimal()]


def _fit(name: str, table: str, field: str) -> int:
    """How well a column answers to an argument, as `orders.id` does to `order_id`."""
    stem = _IDENTIFIER.sub("", name)
    return 2 * (bool(stem) and table.startswith(stem[:-1] or stem) and field == "id") + (field == name)


def _resolved(schema: dict[str, Any], name: str) -> dict[str, Any]:
    node: dict[str, Any] = schema["properties"].get(name, {})
    node = node.get("anyOf", [node])[0]
    return schema.get("$defs", {}).get(node.get("$ref", "").rpartition("/")[2], node)  # type: ignore[no-any-return]


def wrong_values(name: str, value: Any, schema: dict[str, Any], state: Any) -> list[Any]:
    if choices := _resolved(schema, name).get("enum"):
        return [choice for choice in choices if choice != value]
    if isinstance(value, bool):
        return [not value]
    others = others_like(name, value, state)
    return others or ([value - 1, value + 1] if isinstance(value, int | float) else [])


def fresh_keys(arguments: dict[str, Any], state: Any) -> dict[str, Any]:
    """New values for the arguments by which a world knows a retry."""
    return {
        name: f"{value}-2"
        for name, value in arguments.items()
        if isinstance(value, str) and _RETRY_KEY.search(name) and not others_like(name, value, state)
    }


def made_up(schema: dict[str, Any], known: dict[str, Any], state: Any) -> dict[str, Any]:
    """Arguments for an operation that the reference never calls. `known` are those that it gave to others."""
    arguments = {}
    for name in schema.get("required", ()):
        node = _resolved(schema, name)
        fitting = [
            (fit, values) for table, field, values in _columns(state) if (fit := _fit(name, table, field))
        ]
        values = max(fitting, key=lambda pair: pair[0])[1] if fitting else []
        choices = [known[name]] if name in known else node.get("enum") or values
        value = choices[0] if choices else _PLAINEST.get(node.get("type", ""))
        arguments[name] = int(value) if node.get("type") == "integer" and str(value).isdecimal() else value  # type: ignore[arg-type]
    return arguments
