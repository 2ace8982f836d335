"""A trial's events as the entries of a transcript, each call beside its result."""

import json
from collections.abc import Iterable

from bonsai_eval.core.events import Attempt, Compacted, EpisodeEvicted, Event, Interrupted, MessageAdded
from bonsai_eval.core.json_values import Json
from bonsai_eval.core.messages import Message, ToolCall
from bonsai_eval.core.trial import Conduct
from bonsai_eval.report.exchange import unseen_prompt, unseen_reply
from bonsai_eval.report.viewer.text import shown


def exchange(conduct: Conduct, prompt: str) -> list[Json]:
    """The transcript, between the prompt and the graded reply where it lacks them."""
    entries = transcript(conduct.events)
    if unseen := unseen_prompt(conduct, prompt):
        entries.insert(0, {"step": 0, "role": "prompt", "text": shown(unseen)})
    if (reply := unseen_reply(conduct)) is not None:
        entries.append({"step": entries[-1]["step"] if entries else 0, "role": "reply", "text": shown(reply)})
    return entries


def transcript(events: Iterable[Event]) -> list[Json]:
    """`step` counts the model's turns, as a comparison's divergence does."""
    entries: list[Json] = []
    awaited: dict[str | None, Json] = {}
    step = 0
    for event in events:
        if not isinstance(event, MessageAdded):
            if remark := _remark(event):
                entries.append({"step": step, "role": "event", "text": shown(remark)})
            continue
        message = event.message
        if message.role == "tool" and (call := awaited.pop(message.call_id, None)):
            call.update(result=shown(message.text), failed=message.is_error)
            continue
        step += message.role == "assistant"
        calls = [_call(call) for call in message.calls]
        awaited.update(zip((call.id for call in message.calls), calls, strict=True))
        entries.append({"step": step, "role": _role(message), "text": shown(message.text), "calls": calls})
    return entries


def _role(message: Message) -> str:
    return "note" if message.origin == "runner" else message.role


def _call(call: ToolCall) -> Json:
    try:
        pairs = [
            (name, value if isinstance(value, str) else json.dumps(value, ensure_ascii=False))
            for name, value in json.loads(call.arguments).items()
        ]
    except (ValueError, AttributeError, RecursionError):
        pairs = [("arguments", call.arguments)]
    return {"name": shown(call.name), "arguments": [list(map(shown, pair)) for pair in pairs]}


def _remark(event: Event) -> str | None:
    match event:
        case Attempt(status=status, error=error) if status != "completed":
            return f"Request {status}" + (f": {error}" if error else "")
        case Compacted(tokens_before=before, tokens_after=after):
            return f"Compacted from about {before:,} tokens to {after:,}"
        case EpisodeEvicted(episode=number, tokens_saved=saved):
            return f"Episode {number} archived, saving about {saved:,} tokens"
        case Interrupted(resumed=resumed):
            return "Interrupted, and resumed" if resumed else "Interrupted"
    return None
