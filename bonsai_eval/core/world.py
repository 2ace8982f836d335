"""What happened in a trial's simulated world. States, arguments and results are plain JSON values."""

import json
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any, Literal

# `invalid`: no such operation, or arguments that it cannot take. `crashed`: a bug in the world's own code.
CallStatus = Literal["succeeded", "refused", "invalid", "crashed"]


@dataclass(frozen=True, slots=True)
class StateChange:
    path: tuple[str | int, ...]
    action: Literal["added", "deleted", "modified"]
    before: Any = None
    after: Any = None


@dataclass(frozen=True, slots=True)
class Attempted:
    call: int  # From 1.
    operation: str
    arguments: Any  # As sent; their text, if they were no JSON.
    kind: Literal["attempt"] = "attempt"


@dataclass(frozen=True, slots=True)
class Dispatched:
    call: int
    arguments: dict[str, Any]  # Validated, with defaults filled in.
    kind: Literal["dispatch"] = "dispatch"


@dataclass(frozen=True, slots=True)
class Mutation:
    call: int
    changes: tuple[StateChange, ...]
    kind: Literal["mutation"] = "mutation"


@dataclass(frozen=True, slots=True)
class Result:
    call: int
    status: CallStatus
    value: Any  # The operation's result, or else the message that the agent was given.
    kind: Literal["result"] = "result"

    @property
    def text(self) -> str:
        """What a model is shown."""
        return json.dumps(self.value, ensure_ascii=False) if self.status == "succeeded" else self.value


LogEntry = Attempted | Dispatched | Mutation | Result


@dataclass(frozen=True, slots=True)
class WorldRecord:
    initial: Any
    final: Any
    log: tuple[LogEntry, ...] | None  # None: it was lost.
    bug: str | None = None  # The first crash of the world's own code.
    flooded: bool = False  # The agent filled the log, and its later calls were turned away.

    @property
    def why_inconclusive(self) -> str | None:
        """Why this record cannot show that a trial passed."""
        if self.log is None:
            return "the world's log was lost, so what the agent did is unknown"
        return f"the world's own code failed: {self.bug}" if self.bug else None


@dataclass(frozen=True, slots=True)
class Call:
    """The log's entries for one call, side by side."""

    number: int
    operation: str
    arguments: dict[str, Any]  # Empty if what was sent is no JSON object.
    dispatched: bool = False
    changes: tuple[StateChange, ...] = ()
    status: CallStatus = "invalid"
    result: Any = None

    @property
    def succeeded(self) -> bool:
        return self.status == "succeeded"


def calls_of(log: Iterable[LogEntry]) -> list[Call]:
    calls: dict[int, Call] = {}
    for entry in log:
        match entry:
            case Attempted(number, operation, arguments):
                calls[number] = Call(number, operation, arguments if isinstance(arguments, dict) else {})
            case Dispatched(number, arguments):
                calls[number] = replace(calls[number], dispatched=True, arguments=arguments)
            case Mutation(number, changes):
                calls[number] = replace(calls[number], changes=changes)
            case Result(number, status, value):
                calls[number] = replace(calls[number], status=status, result=value)
    return list(calls.values())
