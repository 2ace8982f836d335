"""A world as its author defines it, and how one call of an operation is validated and applied.

Between calls, a state is plain JSON. Each call works on a typed copy, so one that raises changes nothing.
"""

import inspect
import json
import re
from collections.abc import Callable, Iterator
from dataclasses import asdict
from typing import Any, Generic, TypeVar, get_type_hints

from pydantic import BaseModel, Field, TypeAdapter, ValidationError, create_model
from pydantic_core import from_json

from bonsai_eval.core.messages import ToolSpec
from bonsai_eval.core.text import clip, suggest
from bonsai_eval.core.world import StateChange

S = TypeVar("S")
T = TypeVar("T")
F = TypeVar("F", bound=Callable[..., Any])

# With the prefix that MCP clients add, a name must fit the 64 characters that providers allow.
_NAME = re.compile(r"[A-Za-z][A-Za-z0-9_]{0,47}")
_BUILTIN_TOOLS = {"bash", "edit", "glob", "grep", "read", "recall", "set_session_title", "sql", "write"}

MAX_ARGUMENT_CHARS = 1_000_000
_MAX_MISTAKES_SHOWN = 5


class Refusal(Exception):
    """Raise this in an operation to turn the call down. The agent reads the message, and nothing changes."""


class Operation:
    """One of the user's functions, with the schemas of its arguments and result."""

    def __init__(self, function: Callable[..., Any], mutates: bool) -> None:
        self.function, self.mutates = function, mutates
        self.name = function.__name__
        if not _NAME.fullmatch(self.name) or self.name in _BUILTIN_TOOLS:
            rule = "up to 48 ASCII letters, digits and `_`, unlike any built-in tool's"
            raise TypeError(f"`{self.name}` cannot name an operation; use {rule}")
        if inspect.iscoroutinefunction(function):
            raise TypeError(f"operation `{self.name}` is async; make it a plain function")
        hints = get_type_hints(function, include_extras=True)
        parameters = list(inspect.signature(function).parameters.values())
        if not parameters or any(
            p.kind not in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY) for p in parameters[1:]
        ):
            raise TypeError(f"operation `{self.name}` must take the state, and then named arguments")
        self.names = [parameter.name for parameter in parameters[1:]]
        if untyped := [name for name in (*self.names, "return") if name not in hints]:
            raise TypeError(f"operation `{self.name}` needs a type for `{'`, `'.join(untyped)}`")
        # Aliases let an argument be called `json` or `copy`, which a model's field cannot.
        fields: dict[str, Any] = {
            f"{p.name}_": (hints[p.name], _field(p.name, p.default)) for p in parameters[1:]
        }
        self.arguments: type[BaseModel] = create_model(self.name, **fields)
        self.result: TypeAdapter[Any] = TypeAdapter(hints["return"])
        schema = {**self.arguments.model_json_schema(), "additionalProperties": False}
        for node in (schema, *schema["properties"].values()):
            node.pop("title", None)
        self.spec = ToolSpec(self.name, inspect.getdoc(self.function) or self.name, schema)

    def summary(self) -> dict[str, Any]:
        return {**asdict(self.spec), "mutates": self.mutates}


def _field(name: str, default: Any) -> Any:
    if isinstance(default, type(Field())):
        raise TypeError(f"write the `Field` of `{name}` as `Annotated[TYPE, Field(...)]`")
    return Field(... if default is inspect.Parameter.empty else default, alias=name)


class World(Generic[S]):
    """`state` is any type that pydantic can turn into JSON and back.

    `seed(random, **parameters)` makes a trial's first state from a seeded `random.Random` and the task's
    `world.parameters`. Its docstring tells `validate` what the world is.
    """

    def __init__(self, state: type[S], seed: Callable[..., S]) -> None:
        self.state: TypeAdapter[S] = TypeAdapter(state)
        self.seed = seed
        self.operations: dict[str, Operation] = {}

    def query(self, function: F) -> F:
        """Offer `function(state, **arguments)`, which only reads, to the agent."""
        return self._add(function, mutates=False)

    def action(self, function: F) -> F:
        """Offer `function(state, **arguments)`, which may change the state in place, to the agent."""
        return self._add(function, mutates=True)

    def state_from(self, value: Any) -> S:
        """A typed copy of a state in JSON, which shares nothing with it."""
        return self.state.validate_json(json.dumps(value))

    def _add(self, function: F, *, mutates: bool) -> F:
        operation = Operation(function, mutates)
        if self.operations.setdefault(operation.name, operation) is not operation:
            raise TypeError(f"this world already has an operation `{operation.name}`")
        return function


def to_json(kind: TypeAdapter[T], value: T) -> Any:
    """Turn a typed value into JSON. It is validated first, since an operation can assign anything to it."""
    text = kind.dump_json(kind.validate_python(value), by_alias=True, round_trip=True, warnings="error")
    kind.validate_json(text)
    return json.loads(text)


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


class InvalidCall(Exception):
    """A call has arguments that its operation cannot take. The message goes back to the agent."""


def parse(text: str) -> Any:
    """Parse a call's arguments, refusing what cannot be stored: NaN, lone surrogates and deep nesting."""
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
    working = world.state_from(state)
    values = dict(zip(operation.names, vars(arguments.model_copy(deep=True)).values(), strict=True))
    result = to_json(operation.result, operation.function(working, **values))
    after = to_json(world.state, working)
    # A set may come out in another order, so JSON that differs proves nothing.
    if after == state or working == world.state_from(state):
        return state, result
    if not operation.mutates:
        raise RuntimeError("a query changed the state; declare it as an action")
    return after, result
