"""Where two trials of one task part ways."""

import json
from collections.abc import Iterator, Sequence
from itertools import zip_longest
from typing import Literal, NamedTuple

from bonsai_eval.core.events import Event, messages_of
from bonsai_eval.core.immutable import immutable
from bonsai_eval.core.messages import Message, ToolCall
from bonsai_eval.core.text import well_formed

Part = Literal["prompt", "action", "result"]

_EXCERPT_CHARS = 160


@immutable
class Divergence:
    step: int  # The model's turns count from 1; the opening prompt is step 0.
    part: Part
    a: str | None  # None: that trial had ended.
    b: str | None


class _Moment(NamedTuple):
    step: int
    part: Part
    text: str
    gist: str  # The text, less what differs between any two runs.


def first_divergence(a: Sequence[Event], b: Sequence[Event]) -> Divergence | None:
    """Call ids and the model's commentary are ignored, and a command's output counts only if nothing
    else differs, because it is full of timings."""
    pairs = list(zip_longest(_moments(a), _moments(b)))
    parted = next(((x, y) for x, y in pairs if not x or not y or x.gist != y.gist), None)
    parted = parted or next(((x, y) for x, y in pairs if x.text != y.text), None)
    if parted is None:
        return None
    first = min(moment for moment in parted if moment)
    letters = zip_longest(*(moment.text if moment else "" for moment in parted))
    shared = next((place for place, (x, y) in enumerate(letters) if x != y), 0)
    left, right = (well_formed(_excerpt(moment.text, shared)) if moment else None for moment in parted)
    return Divergence(first.step, first.part, left, right)


def _moments(events: Sequence[Event]) -> Iterator[_Moment]:
    step = 0
    names: dict[str | None, str] = {}
    for message in messages_of(events):
        if message.from_human:
            yield _Moment(step, "prompt", message.text, message.text)
        elif message.role == "assistant":
            step += 1
            names = {call.id: call.name for call in message.calls}
            action = _action(message)
            yield _Moment(step, "action", action, action)
        elif message.role == "tool":
            name = names.get(message.call_id, "tool")
            text = f"{name}: {message.text}"
            yield _Moment(step, "result", text, f"bash {message.is_error}" if name == "bash" else text)


def _action(message: Message) -> str:
    return "; ".join(map(_call, message.calls)) if message.calls else f"reply: {message.text}"


def _call(call: ToolCall) -> str:
    try:
        return f"{call.name} {json.dumps(json.loads(call.arguments), sort_keys=True, ensure_ascii=False)}"
    except (ValueError, RecursionError):
        return f"{call.name} {call.arguments}"


def _excerpt(text: str, shared: int) -> str:
    """The head, which names the tool, and the place where the texts differ."""
    if shared > _EXCERPT_CHARS - 30:
        text = f"{text[:40]}...{text[shared - 40 :]}"
    return text if len(text) <= _EXCERPT_CHARS else f"{text[:_EXCERPT_CHARS]}..."
