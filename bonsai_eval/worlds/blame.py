"""Whether an operation raised because of the agent's call, or because the world has a bug.

`state.orders[order_id]` raises for an id that the agent made up. Were that a bug, any agent could turn its
failure into an inconclusive trial. The error alone cannot tell: `state.payments.pop()` before any payment
raises just what `[].pop()` does. So the rule is:

An error that bad input can cause is the agent's if the missing key is one that it made up, or if the call
works with other arguments or, when it found nothing to work on, at another moment. But an operation that
fails for one real record has a bug, so no other record of that kind is tried, and no other moment for a
field that the record lacks.
"""

import json
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain, islice, product
from typing import Any

from bonsai_eval.workspace.user_code import UserCodeTimeout
from bonsai_eval.worlds.definition import Operation, World, apply, validate

MAX_TRIES = 500
MAX_ACTIONS_TRIED = 5000
_SAMPLES_PER_FIELD = 3
_PLAIN_VALUES = ("1", "2000-01-01", 1)
_BLANKS = {"string": "", "integer": 0, "number": 0, "boolean": True, "array": []}
_BAD_VALUE = (ArithmeticError, MemoryError, UserCodeTimeout, RecursionError, ValueError, re.error)


def agents_mistake(
    world: World[Any], operation: Operation, initial: Any, state: Any, given: dict[str, Any], error: Exception
) -> str | None:
    """What to tell the agent, or None if the error is a bug."""
    not_found = isinstance(error, LookupError | StopIteration) or (
        isinstance(error, AttributeError | TypeError) and "NoneType" in str(error)
    )
    if not (not_found or isinstance(error, _BAD_VALUE)):
        return None

    def works(calls: Iterable[tuple[Any, dict[str, Any]]]) -> bool:
        return any(True for _ in _states_after(world, operation, calls))

    known = _Known(state, numbers_are_ids=not_found)
    missing_keys = error.args if isinstance(error, KeyError) else ()
    made_up = any(key in given.values() and not known.peers(key) for key in missing_keys)
    if made_up or works((state, other) for other in islice(known.variants(given), MAX_TRIES)):
        return f"`{operation.name}` cannot work with these arguments; check each of them"
    names_a_record = any(isinstance(value, str) and known.peers(value) for value in given.values())
    empty = isinstance(error, IndexError | ValueError) and "empty" in str(error)
    found_nothing = empty or (not_found and not names_a_record)
    if found_nothing and works((moment, given) for moment in _moments(world, initial, state)):
        return f"`{operation.name}` has nothing to work on at this point"
    return None


def _states_after(
    world: World[Any], operation: Operation, calls: Iterable[tuple[Any, dict[str, Any]]]
) -> Iterator[Any]:
    """The state after each call that works. A call is a state, which is not changed, and arguments."""
    for state, arguments in calls:
        with suppress(Exception):
            yield apply(world, operation, state, validate(operation, arguments))[0]


def _moments(world: World[Any], initial: Any, state: Any) -> Iterator[Any]:
    """The first state, and then those that actions lead to from it or from this one, nearest first."""
    yield initial
    actions = [operation for operation in world.operations.values() if operation.mutates]
    seen = {json.dumps(start): start for start in (state, initial)}
    found, tries = list(seen.values()), iter(range(MAX_ACTIONS_TRIED))
    for before in found:  # It grows as we go.
        known = _Known(before, numbers_are_ids=True)
        for action in actions:
            blank = _blank_arguments(action)
            guesses = zip(islice(chain(known.variants(blank), [blank]), MAX_TRIES), tries, strict=False)
            reached = _states_after(world, action, ((before, guess) for guess, _ in guesses))
            after = next((each for each in reached if each is not before), before)
            if after is not before and (text := json.dumps(after)) not in seen:
                seen[text] = after
                found.append(after)
                yield after


def _blank_arguments(action: Operation) -> dict[str, Any]:
    schema = action.spec.parameters
    required = {name: schema["properties"][name] for name in schema.get("required", ())}
    return {
        name: each["enum"][0] if "enum" in each else _BLANKS.get(each.get("type", ""), "")
        for name, each in required.items()
    }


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
        """The values of its kind, such as every order's id. Empty if the state does not hold it."""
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
        """Other values to try in its place, but none of its own kind."""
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
