"""Requests in the form in which they are recorded and compared."""

import hashlib
import json
from array import array
from collections.abc import Callable, Mapping, Sequence
from itertools import groupby
from typing import Any, NamedTuple

from bonsai_eval.core.messages import Message, ToolCall, ToolSpec
from bonsai_eval.core.provider import Lane, Request
from bonsai_eval.providers.replay.masks import Masks
from bonsai_eval.providers.replay.recording import Call, Speaker

# Of an outside agent's request, beside its messages and tools: the keys that change what a model says.
_SETTINGS = frozenset(
    """max_completion_tokens max_output_tokens max_tokens output_config parallel_tool_calls reasoning
    reasoning_effort response_format stop stop_sequences temperature text thinking tool_choice top_k
    top_p""".split()  # noqa: SIM905
)


class Said(NamedTuple):
    role: Speaker
    text: str
    calls: tuple[ToolCall, ...] = ()
    call_id: str | None = None
    is_error: bool = False


class Tool(NamedTuple):
    name: str
    description: str
    parameters: str


class Question(NamedTuple):
    lane: Lane
    settings: str
    tools: tuple[Tool, ...]
    messages: list[int]  # As numbered by a Wording.

    def key(self) -> tuple[object, ...]:
        return *self[:3], hashlib.sha256(array("L", self.messages)).digest()


class Wording:
    """Numbers one trial's distinct messages, masking each once. Not safe for two threads at a time.

    In a replay the suite's patterns are applied once more, to both sides, since they may be newer than the
    recording.
    """

    def __init__(self, masks: Masks, *, replaying: bool) -> None:
        self.said: list[Said] = []
        self._masks, self._replaying = masks, replaying
        self._numbers: dict[Said, int] = {}
        self._seen: dict[Said, int] = {}
        self._tools: tuple[Sequence[ToolSpec], tuple[Tool, ...]] = (), ()
        self._latest: dict[Lane, tuple[list[Message], list[int]]] = {}

    def question(self, request: Request, labels: Mapping[str, str]) -> Question:
        messages = _in_call_order(request.messages) if request.wire else list(request.messages)
        earlier, numbers = self._latest.get(request.lane, ([], []))
        if messages[: len(earlier)] != earlier:
            numbers = []
        numbers = numbers + [self.fresh(_said(message, request)) for message in messages[len(numbers) :]]
        self._latest[request.lane] = messages, numbers
        if request.tools and request.tools != self._tools[0]:
            tools = (Tool(tool.name, tool.description, _json(tool.parameters)) for tool in request.tools)
            self._tools = request.tools, tuple(Tool(*map(self._levelled, tool)) for tool in tools)
        settings = self._levelled(_settings(request, labels))
        return Question(request.lane, settings, self._tools[1] if request.tools else (), numbers)

    def fresh(self, said: Said) -> int:
        if said not in self._seen:
            self._seen[said] = self._number(said, lambda text: self._levelled(text, said.role))
        return self._seen[said]

    def recorded(self, said: Said) -> int:
        return self._number(said, self._masks.overlook)

    def _number(self, said: Said, mask: Callable[[str], str]) -> int:
        calls = tuple(ToolCall(mask(call.id), mask(call.name), mask(call.arguments)) for call in said.calls)
        said = Said(said.role, mask(said.text), calls, mask(said.call_id or "") or None, said.is_error)
        if self._numbers.setdefault(said, len(self.said)) == len(self.said):
            self.said.append(said)
        return self._numbers[said]

    def _levelled(self, text: str, role: Speaker = "system") -> str:
        text = self._masks.level(text, role)
        return self._masks.overlook(text) if self._replaying else text


def tool_calls(calls: Sequence[Call]) -> tuple[ToolCall, ...]:
    return tuple(ToolCall(call.id, call.name, call.arguments) for call in calls)


def _said(message: Message, request: Request) -> Said:
    role: Speaker = "note" if message.origin == "runner" and not request.wire else message.role
    return Said(role, message.text, message.calls, message.call_id, message.is_error)


def _in_call_order(messages: Sequence[Message]) -> list[Message]:
    """A program that runs calls together may list their results as they finish."""
    runs = groupby(messages, key=lambda message: message.role == "tool")
    return [message for _, run in runs for message in sorted(run, key=lambda each: each.call_id or "")]


def _settings(request: Request, labels: Mapping[str, str]) -> str:
    body = request.wire.body if request.wire else {}
    own = {"lower_effort": request.lower_effort, "schema": request.schema, **labels}
    settings = {key: body[key] for key in _SETTINGS & body.keys()} | {k: v for k, v in own.items() if v}
    return _json(dict(sorted(settings.items())))


def _json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)
