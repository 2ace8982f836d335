"""What a tool is."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import ClassVar, Generic, Literal, TypeVar

from pydantic import BaseModel, ConfigDict

from bonsai_eval.core.cancel import CancelToken
from bonsai_eval.core.events import Effect, Event
from bonsai_eval.core.immutable import immutable
from bonsai_eval.core.messages import ToolSpec


class Arguments(BaseModel):
    """A tool's arguments. Their JSON Schema is what the model is shown."""

    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True)


class Verbatim(Arguments):
    """For a tool with a spec of its own, which reads its arguments itself."""

    text: str


class Refused(Exception):
    """A guard kept the call from running. The message goes back to the model."""

    def __init__(self, message: str, stop: str | None = None) -> None:
        super().__init__(message)
        self.stop = stop  # Why the run must end, if it must.


class Failed(Exception):
    """The call ran and went wrong. The message goes back to the model."""


@immutable
class Access:
    """What a call touches, which decides what it may run beside."""

    mode: Literal["read", "write", "parallel-command", "alone"]
    path: str = "."
    ordered: bool = False  # Its result depends on earlier reads of this path, so it waits for them.


@dataclass(slots=True)
class Invocation:
    """One call in progress. A tool adds the facts that only it knows to `events`."""

    number: int
    cancel: CancelToken
    events: list[Event] = field(default_factory=list)


@immutable
class Output:
    text: str
    ok: bool = True
    check: str | None = None  # The command, if it was a build, test or lint.
    stop: str | None = None  # Why the run must end, if it must.


A = TypeVar("A", bound=Arguments)


class Tool(ABC, Generic[A]):
    name: ClassVar[str]
    description: ClassVar[str]
    effect: ClassVar[Effect]
    arguments: type[A]
    own_spec: ToolSpec | None = None  # In place of `name`, `description` and the schema of `arguments`.
    brief = False  # Show the model only the description's first sentence, and bare arguments.

    def effect_of(self, arguments: A) -> Effect:
        return self.effect

    def access(self, arguments: A) -> Access:
        return Access("alone")

    @abstractmethod
    def run(self, arguments: A, invocation: Invocation) -> Output: ...
