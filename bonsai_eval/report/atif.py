"""A trial's events in Harbor's Agent Trajectory Interchange Format."""

import json
from collections.abc import Sequence

from bonsai_eval.core.events import Event
from bonsai_eval.core.messages import Message, ToolCall
from bonsai_eval.core.metrics import Totals, totals_of
from bonsai_eval.core.steps import Step, steps
from bonsai_eval.core.text import Json
from bonsai_eval.core.version import VERSION


def trajectory(
    events: Sequence[Event], totals: Totals, *, session: str, agent: str, model: str, extra: Json
) -> Json:
    """The ATIF document. `totals` can exceed the steps' sum, since summaries and retries have no step."""
    entries = _entries(events) or [{"source": "system", "message": "No message was recorded."}]
    figures = {f"total_{name}": figure for name, figure in figures_of(totals).items()}
    return {
        "schema_version": "ATIF-v1.8",
        "session_id": session,
        "agent": {
            "name": "bonsai" if agent == "builtin" else agent,
            "version": VERSION if agent == "builtin" else "unknown",
            "model_name": model,
        },
        "steps": [{"step_id": number, **step} for number, step in enumerate(entries, 1)],
        "final_metrics": {**figures, "total_steps": len(entries)},
        "extra": extra,
    }


def figures_of(totals: Totals) -> Json:
    """Tokens and cost under ATIF's names. Unknown figures are left out."""
    figures = {
        "prompt_tokens": totals.prompt_tokens,
        "completion_tokens": totals.completion_tokens,
        "cached_tokens": totals.cache_read_tokens if totals.cache_measured_tokens else None,
        "cost_usd": None if totals.cost_micros is None else totals.cost_micros / 1e6,
    }
    return {name: figure for name, figure in figures.items() if figure is not None}


def _entries(events: Sequence[Event]) -> list[Json]:
    """ATIF's steps: one for each message, but a tool's result goes inside the reply that called it."""
    entries = []
    for step in steps(events):
        if (message := step.message) is None or step.call:
            continue
        if message.role == "assistant":
            entries.append(_reply(message, step))
        else:
            by_user = message.role == "user" and message.origin != "runner"
            entries.append({"source": "user" if by_user else "system", "message": message.text})
    return entries


def _reply(message: Message, step: Step) -> Json:
    entry: Json = {"source": "agent", "message": message.text}
    if message.calls:
        entry["tool_calls"] = list(map(_call, message.calls))
    if step.attempt and step.attempt.model:
        entry["model_name"] = step.attempt.model
    if step.attempt and step.attempt.usage:
        entry["metrics"] = figures_of(totals_of([step.attempt]))
    if step.results:
        entry["observation"] = {"results": list(map(_result, step.results.values()))}
    return entry


def _result(message: Message) -> Json:
    result: Json = {"source_call_id": message.call_id, "content": message.text}
    return result | ({"extra": {"is_error": True}} if message.is_error else {})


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
