"""Whether an operation raised because of the agent's arguments or timing, or because of a bug.

`state.orders[order_id]` raises for an id that the agent made up. Were that a bug, any agent could turn
its failure into an inconclusive trial. So the call is tried again, on a copy, with the arguments that are
strange to the world replaced. If it then succeeds, the operation works, and they were the cause.
Likewise `state.payments.pop()` raises before any payment, so a call is also tried at other moments.
"""

import json
import re
from collections import defaultdict, deque
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain, islice, product
from typing import Any

from bonsai_eval.workspace.user_code import Overdue
from bonsai_eval.worlds.definition import Operation, World, apply, validate

MAX_TRIES = 500
MAX_ACTIONS_TRIED = 5000
_SAMPLES_PER_FIELD = 3
_PLAIN_VALUES = ("1", "2000-01-01", 1)
_BLANKS = {"string": "", "integer": 0, "number": 0, "boolean": True, "array": []}
_NOT_FOUND = (LookupError, StopIteration)
_OUT_OF_RANGE = (ArithmeticError, MemoryError, Overdue, RecursionError, ValueError, re.error)


def arguments_are_to_blame(
    world: World[Any], operation: Operation, state: Any, given: dict[str, Any], error: Exception
) -> bool:
    not_found = is_not_found(error)
    if not (not_found or isinstance(error, _OUT_OF_RANGE)):
        return False
    known = _Known(state, numbers_are_ids=not_found)
    if isinstance(error, KeyError) and any(
        key in given.values() and not known.peers(key) for key in error.args
    ):
        return True
    for arguments in islice(known.variants(given), MAX_TRIES):
        with suppress(Exception):
            apply(world, operation, state, validate(operation, arguments))
            return True
    return False


def timing_is_to_blame(
    world: World[Any], operation: Operation, initial: Any, state: Any, given: dict[str, Any], error: Exception
) -> bool:
    """Whether the call found nothing to work on, but works at the start or after some actions."""
    known = _Known(state, numbers_are_ids=True)
    # A record that lacks something may be a bug in the seed, though some action would supply it.
    names_a_record = any(isinstance(value, str) and known.peers(value) for value in given.values())
    empty = isinstance(error, IndexError | ValueError) and "empty" in str(error)
    if not (empty or (is_not_found(error) and not names_a_record)):
        return False
    for moment in _moments(world, initial, state):
        with suppress(Exception):
            apply(world, operation, moment, validate(operation, given))
            return True
    return False


def is_not_found(error: Exception) -> bool:
    return isinstance(error, _NOT_FOUND) or (
        isinstance(error, AttributeError | TypeError) and "NoneType" in str(error)
    )


def _moments(world: World[Any], initial: Any, state: Any) -> Iterator[Any]:
    """The first state, and then those that actions lead to from it or from this one, nearest first."""
    yield initial
    actions = [operation for operation in world.operations.values() if operation.mutates]
    seen = {json.dumps(start): start for start in (state, initial)}
    pending, tries = deque(seen.values()), iter(range(MAX_ACTIONS_TRIED))
    while pending:
        before = pending.popleft()
        known = _Known(before, numbers_are_ids=True)
        for action in actions:
            after = _first_change(world, action, before, known, tries)
            if after is not before and (text := json.dumps(after)) not in seen:
                seen[text] = after
                pending.append(after)
                yield after


def _first_change(
    world: World[Any], action: Operation, state: Any, known: "_Known", tries: Iterator[int]
) -> Any:
    """What made-up arguments first bring about, or else the same state. Each uses up one of `tries`."""
    schema = action.spec.parameters
    blank = {name: _blank(schema["properties"][name]) for name in schema.get("required", ())}
    for arguments, _ in zip(islice(chain(known.variants(blank), [blank]), MAX_TRIES), tries, strict=False):
        with suppress(Exception):
            after, _ = apply(world, action, state, validate(action, arguments))
            if after is not state:
                return after
    return state


def _blank(schema: dict[str, Any]) -> Any:
    return schema["enum"][0] if "enum" in schema else _BLANKS.get(schema.get("type", ""), "")


class _Known:
    """The values in a state, in order, under the field that holds them."""

    def __init__(self, state: Any, *, numbers_are_ids: bool) -> None:
        self._numbers_are_ids = numbers_are_ids
        self._fields: dict[str, dict[Any, None]] = defaultdict(dict)
        self._gather(state, "")

    def _gather(self, value: Any, field: str) -> None:
        if isinstance(value, dict):
            is_table = field and all(isinstance(item, dict) for item in value.values())
            for key, item in value.items():
                number = [int(key)] if re.fullmatch("[0-9]{1,18}", key) else []
                self._fields[f"{field}{{}}"].update(dict.fromkeys([key, *number]))
                self._gather(item, f"{field}.{'*' if is_table else key}")
        elif isinstance(value, list):
            for item in value:
                self._gather(item, f"{field}.*")
        elif not isinstance(value, bool):
            self._fields[field][value] = None

    def peers(self, value: Any) -> set[Any]:
        return {peer for values in self._fields.values() if value and value in values for peer in values}

    def variants(self, given: dict[str, Any]) -> Iterator[dict[str, Any]]:
        """One argument left out or replaced, and then several replaced."""
        others = {name: list(self._stand_ins(value)) for name, value in given.items()}
        for name, values in others.items():
            yield {key: value for key, value in given.items() if key != name}
            yield from ({**given, name: value} for value in values)
        choices = ([given[name], *values] for name, values in others.items())
        yield from (dict(zip(given, values, strict=True)) for values in islice(product(*choices), 1, None))

    def _stand_ins(self, value: Any) -> Iterator[Any]:
        """Never one of the value's own kind: an operation that fails for one real order has a bug."""
        if isinstance(value, dict):
            yield from islice(self.variants(value), MAX_TRIES // 5)
        elif isinstance(value, list):
            yield from ([item] for item in self._stand_ins(value[0] if value else ""))
            yield from [value[:1]] if len(value) > 1 else ()
        elif isinstance(value, str | int | float) and not isinstance(value, bool):
            peers = self.peers(value)
            if isinstance(value, str) or self._numbers_are_ids or not peers:
                kind = str if isinstance(value, str) else (int, float)
                samples = (v for values in self._fields.values() for v in islice(values, _SAMPLES_PER_FIELD))
                choices = dict.fromkeys((*_PLAIN_VALUES, *samples))
                yield from (v for v in choices if isinstance(v, kind) and v not in peers)
