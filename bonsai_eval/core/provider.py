"""The one protocol between an agent and a model."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, Protocol

from bonsai_eval.core.cancel import CancelToken
from bonsai_eval.core.messages import Message, ToolSpec
from bonsai_eval.core.usage import NO_TOKENS, Usage

Lane = Literal["main", "compaction", "episode"]

Finish = Literal[
    "stop",
    "tool_calls",
    "length",  # Cut off. Calls that were cut must not run.
    "pause",  # Send again with this reply appended.
    "refusal",
    "context_full",
    "invalid",  # Dropped by the provider, or ended for a reason that we do not know.
]

ErrorKind = Literal[
    "transient",  # Worth another attempt.
    "fatal",  # Keys, quota or a rejected request: not the agent's doing, and no use retrying.
    "context_full",
    "mismatch",  # The request is not what a script expects, which fails the trial.
    "cancelled",
]


@dataclass(frozen=True, slots=True)
class Request:
    """`messages` is the agent's own list, not a copy, and starts with the system message.

    While `lane` and `revision` stay the same that list only grows, so a provider may keep what it
    derived from earlier messages and look at the new ones alone.
    """

    messages: Sequence[Message]
    tools: Sequence[ToolSpec] = ()
    lane: Lane = "main"
    revision: int = 0
    lower_effort: bool = False


@dataclass(frozen=True, slots=True)
class Reply:
    message: Message
    finish: Finish
    usage: Usage | None
    cost_micros: int | None = None


class ProviderError(Exception):
    """A request that gave no reply. `usage` is None if tokens may have been spent but were not reported."""

    def __init__(
        self,
        message: str,
        kind: ErrorKind,
        *,
        usage: Usage | None = NO_TOKENS,
        cost_micros: int | None = None,
        retry_after: float | None = None,
    ) -> None:
        super().__init__(message)
        self.kind: ErrorKind = kind
        self.usage = usage
        self.cost_micros = cost_micros
        self.retry_after = retry_after


class Provider(Protocol):
    """One trial's model."""

    def complete(self, request: Request, cancel: CancelToken) -> Reply:
        """Make exactly one attempt. Every failure, cancellation included, is a ProviderError."""
        ...
