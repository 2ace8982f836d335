"""The one protocol between an agent and a model."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, Protocol

from bonsai_eval.core.cancel import CancelToken
from bonsai_eval.core.messages import NO_TOKENS, Message, ToolSpec, Usage

# `side`: what an outside agent asks beside its work, such as a title for the conversation.
Lane = Literal["main", "compaction", "episode", "side", "embedding", "judge", "user"]
SIDE_LANES = ("side", "embedding")  # Their requests come at any time, and belong to no conversation.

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
    "malformed",  # The agent's doing: its request, or its model's tool call, is one that cannot be read.
    "context_full",
    "mismatch",  # The request is not what a script expects, which fails the trial.
    "cancelled",
]

OVERLOADED = (503, 529)  # HTTP statuses.


@dataclass(slots=True)
class Wire:
    """A request as an outside agent sent it, less its token.

    A provider that streams gives `pass_on` whole events, and says whether they belong to the answer's
    end. If it passes nothing on, the gateway renders the reply.
    """

    format: str  # The name of the provider that speaks it.
    body: dict[str, Any]
    headers: Mapping[str, str] = field(default_factory=dict)
    query: str = ""
    pass_on: Callable[[bytes, bool], None] = lambda events, ending: None
    path: str = ""
    model: str | None = None  # The model that serves it, unless that is the run's.
    asked_as: str | None = None  # The name that the agent gave, if another model serves it.


@dataclass(slots=True)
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
    schema: dict[str, Any] | None = None  # A JSON Schema that the reply's text must follow.
    wire: Wire | None = None  # A live provider forwards this. The other fields are parsed from it.


@dataclass(slots=True)
class Reply:
    message: Message
    finish: Finish
    usage: Usage | None
    cost_micros: int | None = None
    response: dict[str, Any] | None = None  # To a forwarded request: the whole answer, as if not streamed.


class ProviderError(Exception):
    """A request that gave no reply. `usage` is None if tokens may have been spent but were not reported.

    `status` and `body` are the provider's own, if it refused the request over HTTP. An error `of_set_up`
    is about the key, the account, the address or the model's name, so every request would meet it.
    """

    def __init__(
        self,
        message: str,
        kind: ErrorKind,
        *,
        usage: Usage | None = NO_TOKENS,
        cost_micros: int | None = None,
        retry_after: float | None = None,
        status: int | None = None,
        body: str | None = None,
        of_set_up: bool = False,
    ) -> None:
        super().__init__(message)
        self.kind: ErrorKind = kind
        self.usage = usage
        self.cost_micros = cost_micros
        self.retry_after = retry_after
        self.status = status
        self.body = body
        self.of_set_up = of_set_up
        self.waited_out = False  # A 429 or an overload, after which sending again used up no retry.


class Provider(Protocol):
    """One trial's model."""

    def complete(self, request: Request, cancel: CancelToken) -> Reply:
        """Make exactly one attempt. Every failure, cancellation included, is a ProviderError."""
        ...
