"""A finished trial as a `[tasks.mock]` script."""

import re
from collections.abc import Iterator
from itertools import takewhile
from typing import Any

from bonsai_eval.core.events import Attempt, Event, Interrupted, messages_of
from bonsai_eval.core.messages import Message
from bonsai_eval.core.metrics import attempts_of, occurrences
from bonsai_eval.core.trial import AgentResult
from bonsai_eval.models.retry import RETRIES

# In place of the default, `Done.`, which a grader might take for success.
NO_REPLY = "(The trial that this script comes from ended without a reply.)"
# Without a sandbox, the worktree has a path of its own in each trial.
_WORKTREE = re.compile(r"""(?<![\w.])/(?:[^/"'\n]+/){1,40}?tmp-\w+/forks/[0-9a-f]{16}/work\b""")


def script_of(agent_result: AgentResult) -> dict[str, Any]:
    """The `[tasks.mock]` table that makes the mock model do what this trial's model did."""
    first, *later = _answers(agent_result.events)
    before_pause = list(takewhile(lambda event: not _is_pause(event), agent_result.events))
    script: dict[str, Any] = _failure_counts([a for a in attempts_of(before_pause) if a.lane == "main"])
    stopped = agent_result.ending.status != "completed" or occurrences(agent_result.events, Interrupted)
    if stopped and len(before_pause) < len(agent_result.events):
        paused, *others = _answers(tuple(before_pause))
        if not others:
            script["wait_for_cancellation_after_tool_turns"] = len(paused.get("tool_turns", ()))
    for answer in later if first.get("tool_turns") else (first, *later):
        if not answer["final_response"].strip():  # Here a script may not be blank.
            answer["final_response"] = NO_REPLY
    return script | first | ({"follow_up_responses": later} if later else {})


def _is_pause(event: Event) -> bool:
    return isinstance(event, Attempt) and event.lane == "main" and event.status == "interrupted"


def _failure_counts(attempts: list[Attempt]) -> dict[str, int]:
    """Count failed and cut replies. A script plays them all first, so cap them at what is retried."""
    counts = {
        "transient_errors": sum(attempt.status in ("rejected", "failed") for attempt in attempts),
        "truncated_responses": sum(attempt.finish_reason == "length" for attempt in attempts),
    }
    answered = any(attempt.finish_reason not in (None, "length") for attempt in attempts)
    return {key: min(number, RETRIES) if answered else number for key, number in counts.items() if number}


def _answers(events: tuple[Event, ...]) -> Iterator[dict[str, Any]]:
    """What the model did about the prompt, and about each message that the user sent after a reply."""
    answer: dict[str, Any] = {"final_response": NO_REPLY}
    replied = False
    for message in messages_of(events):
        if message.from_human and replied:
            yield answer
            answer, replied = {"final_response": NO_REPLY}, False
        elif message.calls:
            answer.setdefault("tool_turns", []).append(_turn(message))
        elif message.role == "assistant":
            answer["final_response"], replied = message.text, True
    yield answer


def _turn(message: Message) -> dict[str, Any]:
    calls = [
        {"name": call.name.strip() or "unnamed", "arguments": _WORKTREE.sub(".", call.arguments)}
        for call in message.calls
    ]
    return {**({"content": message.text} if message.text else {}), "calls": calls}
