"""Whether an operation raised because of the agent's arguments, or because of a bug.

`state.orders[order_id]` raises for an id that the agent made up. Were that a bug, any agent could turn
its failure into an inconclusive trial. So the call is tried again, on a copy, with the arguments that are
strange to the world replaced. If it then succeeds, the operation works, and they were the cause.
"""

import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice, product
from typing import Any

from bonsai_eval.workspace.user_code import Overdue
from bonsai_eval.worlds.definition import Operation, World
from bonsai_eval.worlds.step import apply, validate

MAX_TRIES = 500
_SAMPLES_PER_FIELD = 3
_PLAIN_VALUES = ("1", "2000-01-01", 1)
_DATA_ERRORS = (
    ArithmeticError,
    LookupError,
    MemoryError,
    RecursionError,
    StopIteration,
    ValueError,
    re.error,
)

# The values of a state, in order, under the name of the field that holds them.
Fields = dict[str, dict[Any, None]]


def could_be_the_arguments(error: BaseException) -> bool:
    found_nothing = isinstance(error, AttributeError | TypeError) and "NoneType" in str(error)
    return found_nothing or isinstance(error, (*_DATA_ERRORS, Overdue))


def works_with_other_arguments(
    world: World[Any], operation: Operation, state: Any, given: dict[str, Any]
) -> bool:
    fields: Fields = defaultdict(dict)
    _gather(state, "", fields)
    for arguments in islice(_variants(given, fields), MAX_TRIES):
        with suppress(Exception):
            apply(world, operation, state, validate(operation, arguments))
            return True
    return False


def _gather(value: Any, field: str, fields: Fields) -> None:
    if isinstance(value, dict):
        is_table = all(isinstance(item, dict) for item in value.values())
        for key, item in value.items():
            fields[f"{field}{{}}"][int(key) if re.fullmatch("[0-9]{1,18}", key) else key] = None
            fields[f"{field}{{}}"][key] = None
            _gather(item, f"{field}.{'*' if is_table and field else key}", fields)
    elif isinstance(value, list):
        for item in value:
            _gather(item, f"{field}.*", fields)
    elif not isinstance(value, bool):
        fields[field][value] = None


def _variants(given: dict[str, Any], fields: Fields) -> Iterator[dict[str, Any]]:
    """One argument replaced, and then several."""
    others = {name: list(_stand_ins(value, fields)) for name, value in given.items()}
    for name, values in others.items():
        yield {key: value for key, value in given.items() if key != name}
        yield from ({**given, name: value} for value in values)
    choices = ([given[name], *values] for name, values in others.items())
    yield from (dict(zip(given, values, strict=True)) for values in islice(product(*choices), 1, None))


def _stand_ins(value: Any, fields: Fields) -> Iterator[Any]:
    """Never one of the value's own kind: an operation that fails for one real order has a bug."""
    if isinstance(value, dict):
        yield from islice(_variants(value, fields), MAX_TRIES // 5)
    elif isinstance(value, list):
        yield from ([item] for item in _stand_ins(value[0] if value else "", fields))
        yield from [value[:1]] if len(value) > 1 else ()
    elif isinstance(value, str | int | float) and not isinstance(value, bool):
        peers = {peer for values in fields.values() if value and value in values for peer in values}
        if isinstance(value, str) or not peers:
            kind = str if isinstance(value, str) else (int, float)
            samples = (v for values in fields.values() for v in islice(values, _SAMPLES_PER_FIELD))
            known = dict.fromkeys((*_PLAIN_VALUES, *samples))
            yield from (v for v in known if isinstance(v, kind) and v not in peers)
