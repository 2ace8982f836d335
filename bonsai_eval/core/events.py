"""What happened in a trial, in order. Every metric and report is derived from these.

Events are hashable, since a user's check gets them and may put them in a set.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Literal

from bonsai_eval.core.messages import Message, Usage
from bonsai_eval.core.provider import Lane

Effect = Literal[
    "inspection",
    "workspace-mutation",
    "command-execution",
    "interaction",
    "delegation",
    "external-access",
    "local-state",
    "unknown",
]
# `rejected`: the provider generated nothing. `refused`: a budget kept the request from being sent.
# `malformed`: the provider would not take an outside agent's request, which is no outage.
AttemptStatus = Literal["completed", "rejected", "malformed", "failed", "interrupted", "refused"]
# A `refused` call never ran; a `failed` one ran and went wrong.
ToolStatus = Literal["succeeded", "failed", "refused", "cancelled"]
InspectionOutcome = Literal["executed", "reused", "rejected", "failed"]


@dataclass(slots=True, unsafe_hash=True)
class MessageAdded:
    message: Message
    kind: Literal["message"] = "message"


@dataclass(slots=True, unsafe_hash=True)
class Attempt:
    """One call to the provider. Retries of a request share its `turn`."""

    lane: Lane
    turn: int
    status: AttemptStatus
    usage: Usage | None
    cost_micros: int | None = None
    finish_reason: str | None = None
    error: str | None = None
    waited_ms: int = 0  # The pause before this attempt, if it is a retry.
    duration_ms: int = 0
    throttled: bool = False  # A 429 or a short overload. It is not the agent's doing, so no budget counts it.
    model: str | None = None  # The model that served it, unless that is the run's.
    asked_as: str | None = None  # The name that an outside agent gave, if another model served it.
    kind: Literal["attempt"] = "attempt"


@dataclass(slots=True, unsafe_hash=True)
class ToolAttempted:
    """The model asked for a call. `call` numbers it from 1, since the model's own ids may repeat."""

    call: int
    call_id: str
    name: str
    arguments: str
    effect: Effect
    kind: Literal["tool_attempted"] = "tool_attempted"


@dataclass(slots=True, unsafe_hash=True)
class ToolDispatched:
    """The call passed every guard, and ran."""

    call: int
    kind: Literal["tool_dispatched"] = "tool_dispatched"


@dataclass(slots=True, unsafe_hash=True)
class Mutated:
    call: int
    path: str
    kind: Literal["mutated"] = "mutated"


@dataclass(slots=True, unsafe_hash=True)
class Inspected:
    """A read or a search. `path` is set for reads alone."""

    call: int
    path: str | None
    outcome: InspectionOutcome
    returned_chars: int = 0
    avoided_chars: int = 0
    new_page: bool = False  # Not a repeated read: half its lines are new, or it finishes the file.
    kind: Literal["inspected"] = "inspected"


@dataclass(slots=True, unsafe_hash=True)
class ToolReturned:
    """The result's text is in the tool message that follows."""

    call: int
    status: ToolStatus
    duration_ms: int = 0
    kind: Literal["tool_returned"] = "tool_returned"


@dataclass(slots=True, unsafe_hash=True)
class Compacted:
    tokens_before: int
    tokens_after: int
    kind: Literal["compacted"] = "compacted"


@dataclass(slots=True, unsafe_hash=True)
class EpisodeEvicted:
    episode: int
    title: str
    tokens_saved: int
    kind: Literal["episode_evicted"] = "episode_evicted"


@dataclass(slots=True, unsafe_hash=True)
class RepairRequested:
    command: str
    kind: Literal["repair_requested"] = "repair_requested"


@dataclass(slots=True, unsafe_hash=True)
class Interrupted:
    resumed: bool
    kind: Literal["interrupted"] = "interrupted"


Event = (
    MessageAdded
    | Attempt
    | ToolAttempted
    | ToolDispatched
    | Mutated
    | Inspected
    | ToolReturned
    | Compacted
    | EpisodeEvicted
    | RepairRequested
    | Interrupted
)


def messages_of(events: Iterable[Event]) -> Iterator[Message]:
    return (event.message for event in events if isinstance(event, MessageAdded))
