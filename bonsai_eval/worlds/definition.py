"""What a user writes: a state, how it is seeded, and the operations on it."""

import inspect
import re
from collections.abc import Callable
from dataclasses import asdict
from typing import Any, Generic, TypeVar, get_type_hints

from pydantic import BaseModel, Field, TypeAdapter, create_model

from bonsai_eval.core.messages import ToolSpec

S = TypeVar("S")
F = TypeVar("F", bound=Callable[..., Any])

# With the prefix that MCP clients add, a name must fit the 64 characters that providers allow.
_NAME = re.compile(r"[A-Za-z][A-Za-z0-9_]{0,47}")
_BUILTIN_TOOLS = {"bash", "edit", "glob", "grep", "read", "recall", "set_session_title", "sql", "write"}


class Refusal(Exception):
    """Raise this in an operation to turn the call down. The agent reads the message, and nothing changes."""


class Operation:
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

    def _add(self, function: F, *, mutates: bool) -> F:
        operation = Operation(function, mutates)
        if self.operations.setdefault(operation.name, operation) is not operation:
            raise TypeError(f"this world already has an operation `{operation.name}`")
        return function
