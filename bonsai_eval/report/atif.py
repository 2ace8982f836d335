"""A trial's events in Harbor's Agent Trajectory Interchange Format."""

import json
from collections.abc import Iterator, Sequence

from bonsai_eval.core.events import Attempt, Event, MessageAdded
from bonsai_eval.core.messages import Message, ToolCall
from bonsai_eval.core.metrics import Totals, totals_of
from bonsai_eval.core.text import Json
from bonsai_eval.core.version import VERSION


def trajectory(
    events: Sequence[Event], totals: Totals, *, session: str, agent: str, model: str, extra: Json
) -> Json:
    """`totals` covers every request, so it can exceed the steps' sum: summaries and retries have no step."""
    steps = _steps(events) or [{"source": "system", "message": "No message was recorded."}]
    figures = {f"total_{name}": figure for name, figure in figures_of(totals).items()}
    return {
        "schema_version": "ATIF-v1.8",
        "session_id": session,
        "agent": {
            "name": "bonsai" if agent == "builtin" else agent,
            "version": VERSION if agent == "builtin" else "unknown",
            "model_name": model,
        },
        "steps": [{"step_id": number, **step} for number, step in enumerate(steps, 1)],
        "final_metrics": {**figures, "total_steps": len(steps)},
        "extra": extra,
    }


def figures_of(totals: Totals) -> Json:
    """What is unknown is left out."""
    figures = {
        "prompt_tokens": totals.prompt_tokens,
        "completion_tokens": totals.completion_tokens,
        "cached_tokens": totals.cache_read_tokens if totals.cache_measured_tokens else None,
        "cost_usd": None if totals.cost_micros is None else totals.cost_micros / 1e6,
    }
    return {name: figure for name, figure in figures.items() if figure is not None}


def _steps(events: Sequence[Event]) -> list[Json]:
    steps: list[Json] = []
    unanswered: dict[str | None, list[Json]] = {}  # The steps that made a call, by its id.
    for message, attempt in _messages(events):
        if message.role == "assistant":
            steps.append(_agent_step(message, attempt))
            for call in message.calls:
                unanswered.setdefault(call.id, []).append(steps[-1])
        elif message.role == "tool" and unanswered.get(message.call_id):
            result = {"source_call_id": message.call_id, "content": message.text}
            observation = unanswered[message.call_id].pop().setdefault("observation", {"results": []})
            observation["results"].append(
                result | ({"extra": {"is_error": True}} if message.is_error else {})
            )
        else:
            by_user = message.role == "user" and message.origin != "runner"
            steps.append({"source": "user" if by_user else "system", "message": message.text})
    return steps


def _messages(events: Sequence[Event]) -> Iterator[tuple[Message, Attempt | None]]:
    """Each message, a reply with the request that it answered."""
    last = None
    for event in events:
        if isinstance(event, Attempt) and event.lane == "main" and event.status == "completed":
            last = event
        elif isinstance(event, MessageAdded):
            yield event.message, last
            last = None if event.message.role == "assistant" else last


def _agent_step(message: Message, attempt: Attempt | None) -> Json:
    step: Json = {"source": "agent", "message": message.text}
    if message.calls:
        step["tool_calls"] = list(map(_call, message.calls))
    if attempt and attempt.usage:
        step["metrics"] = figures_of(totals_of([attempt]))
    return step


def _call(call: ToolCall) -> Json:
    named = {"tool_call_id": call.id, "function_name": call.name}
    try:
        arguments = json.loads(call.arguments)
        json.dumps(arguments, allow_nan=False)
    except (ValueError, RecursionError):
        arguments = None
    if isinstance(arguments, dict):
        return named | {"arguments": arguments}
    return named | {"arguments": {}, "extra": {"raw_arguments": call.arguments}}
