"""A trial's events as the steps of a transcript, which `show`, the viewer, `compare` and ATIF all read."""

import json
from collections.abc import Iterable
from dataclasses import dataclass, field

from bonsai_eval.core.events import (
    Attempt,
    Event,
    Inspected,
    MessageAdded,
    Mutated,
    ToolAttempted,
    ToolDispatched,
    ToolReturned,
)
from bonsai_eval.core.messages import Message, ToolCall

# These exist for metrics. A transcript leaves them out, because the call and its result say the same.
_TOOL_EVENTS = (ToolAttempted, ToolDispatched, ToolReturned, Mutated, Inspected)


@dataclass(slots=True)
class Step:
    """A message, a request to the model, or something that the loop did, such as a compaction."""

    turn: int  # The model's replies so far, this one included. The opening prompt is turn 0.
    event: Event
    attempt: Attempt | None = None  # For a reply: the request that produced it.
    results: dict[int, Message] = field(default_factory=dict)  # For a reply: by the index of the call.
    call: ToolCall | None = None  # For a tool's result: the call that it answers, if there is one.

    @property
    def message(self) -> Message | None:
        return self.event.message if isinstance(self.event, MessageAdded) else None


def steps(events: Iterable[Event]) -> list[Step]:
    """The steps in order, with each reply linked to its request and each call to its result.

    Models reuse call ids, so a result answers the latest reply that still has an open call with its id.
    """
    found: list[Step] = []
    open_calls: dict[str | None, list[tuple[Step, int, ToolCall]]] = {}
    turn, attempt = 0, None
    for event in events:
        if isinstance(event, _TOOL_EVENTS):
            continue
        step = Step(turn, event)
        found.append(step)
        match event:
            case Attempt(lane="main", status="completed"):
                attempt = event
            case MessageAdded(Message(role="assistant") as message):
                turn += 1
                step.turn, step.attempt, attempt = turn, attempt, None
                for index, call in reversed(list(enumerate(message.calls))):
                    open_calls.setdefault(call.id, []).append((step, index, call))
            case MessageAdded(Message(role="tool") as message) if open_calls.get(message.call_id):
                reply, index, step.call = open_calls[message.call_id].pop()
                reply.results[index] = message
    return found


def shell_line(arguments: str) -> str | None:
    """The command that a call's arguments ask a shell to run, whatever the agent names that tool."""
    try:
        given = json.loads(arguments)
        command = given.get("command", given.get("cmd"))
    except (ValueError, RecursionError, AttributeError):
        return None
    if command and isinstance(command, list):  # Such as ["bash", "-lc", LINE].
        command = command[-1]
    # An editor's `command`, such as "view", comes with a path.
    return command if isinstance(command, str) and "path" not in given else None
