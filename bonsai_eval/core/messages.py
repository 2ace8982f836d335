"""A conversation and its token usage, in no provider's format."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

Role = Literal["system", "user", "assistant", "tool"]
# Who wrote a user message. The first two are a person; `runner` is a note from the loop.
Origin = Literal["human", "queued", "runner"]


@dataclass(slots=True, unsafe_hash=True)
class ToolCall:
    id: str
    name: str
    arguments: str  # As the model wrote them: possibly not JSON.


@dataclass(slots=True, unsafe_hash=True)
class Message:
    """One message. Whoever builds one from outside text passes it through `well_formed` first."""

    role: Role
    text: str = ""
    calls: tuple[ToolCall, ...] = ()
    call_id: str | None = None  # The call that a tool message answers.
    is_error: bool = False
    origin: Origin | None = None
    native: str | None = None  # A live provider's own JSON for this turn, to echo its reasoning back.

    @property
    def from_human(self) -> bool:
        return self.origin in ("human", "queued")


@dataclass(frozen=True)
class ToolSpec:
    name: str
    description: str
    parameters: dict[str, Any]  # A JSON Schema.

    @cached_property
    def chars(self) -> int:
        return len(self.name) + len(self.description) + len(str(self.parameters))


def human(text: str) -> Message:
    return Message("user", text, origin="human")


def note(text: str) -> Message:
    return Message("user", text, origin="runner")


@dataclass(slots=True, unsafe_hash=True)
class Usage:
    """Tokens of one request. `prompt_tokens` includes cached ones; None means not reported."""

    prompt_tokens: int
    completion_tokens: int
    cache_read_tokens: int | None = None
    cache_write_tokens: int | None = None
    reasoning_tokens: int | None = None


# What a request used when it is known that nothing was generated.
NO_TOKENS = Usage(0, 0)
