"""One operation, applied to a copy of the state, so that a call that raises leaves no half change."""

import json
from typing import Any

from pydantic import BaseModel, ValidationError
from pydantic_core import from_json

from bonsai_eval.core.text import clip, suggest
from bonsai_eval.worlds.definition import Operation, World
from bonsai_eval.worlds.values import plain, typed

MAX_ARGUMENT_CHARS = 1_000_000
_MAX_MISTAKES_SHOWN = 5


class InvalidCall(Exception):
    """The message goes back to the agent."""


def parse(text: str) -> Any:
    """Only what can be stored and sent on: no NaN, no lone surrogate, no endless nesting."""
    if len(text) > MAX_ARGUMENT_CHARS:
        raise InvalidCall(f"the arguments are longer than the limit of {MAX_ARGUMENT_CHARS:,} characters")
    try:
        value = from_json(text.strip().encode() or b"{}")
        json.dumps(value, allow_nan=False)
    except ValueError as error:
        raise InvalidCall(f"the arguments are not valid JSON ({error})") from None
    return value


def validate(operation: Operation, given: Any) -> BaseModel:
    if not isinstance(given, dict):
        raise InvalidCall("the arguments must be a JSON object")
    for name in given:
        if name not in operation.names:
            name = clip(name, 100)
            raise InvalidCall(f"unknown argument `{name}`; {suggest(name, operation.names)}")
    try:
        return operation.arguments.model_validate_json(json.dumps(given), strict=True, extra="forbid")
    except ValidationError as error:
        mistakes = (
            f"`{clip('.'.join(map(str, mistake['loc'])), 100)}`: {mistake['msg']}"
            for mistake in error.errors()[:_MAX_MISTAKES_SHOWN]
        )
        raise InvalidCall(f"invalid arguments: {'; '.join(mistakes)}") from None


def apply(world: World[Any], operation: Operation, state: Any, arguments: BaseModel) -> tuple[Any, Any]:
    """The next state and the result. The state is the same object if nothing changed."""
    working = typed(world.state, state)
    values = dict(zip(operation.names, vars(arguments.model_copy(deep=True)).values(), strict=True))
    result = plain(operation.result, operation.function(working, **values))
    after = plain(world.state, working)
    # A set may come out in another order, so JSON that differs proves nothing.
    if after == state or working == typed(world.state, state):
        return state, result
    if not operation.mutates:
        raise RuntimeError("a query changed the state; declare it as an action")
    return after, result
