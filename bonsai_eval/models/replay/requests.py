"""Requests in the form in which they are recorded and compared."""

import hashlib
import json
import re
from array import array
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import groupby
from typing import Any, NamedTuple

from bonsai_eval.core.messages import Message, ToolCall
from bonsai_eval.core.provider import Lane, Request
from bonsai_eval.core.secrets import REDACTED
from bonsai_eval.models.formats import FORMATS
from bonsai_eval.models.replay.masks import Masks
from bonsai_eval.models.replay.recording import Call, Speaker

_NOT_PARAMETERS = ("name", "description", "cache_control")
# For a server that the provider is to call, such as a remote MCP server.
_CREDENTIAL = re.compile(r'("(?:authorization(?:_token)?|(?:x-)?api[_-]key)": )"(?:[^"\\]|\\.)*"', re.I)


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
        self._tools: tuple[object, tuple[Tool, ...]] = (), ()
        self._latest: dict[Lane, tuple[list[Message], list[int]]] = {}

    def question(self, request: Request, labels: Mapping[str, str]) -> Question:
        messages = _in_call_order(request.messages) if request.wire else list(request.messages)
        earlier, numbers = self._latest.get(request.lane, ([], []))
        if messages[: len(earlier)] != earlier:
            numbers = []
        numbers = numbers + [self.fresh(_said(message, request)) for message in messages[len(numbers) :]]
        self._latest[request.lane] = messages, numbers
        wire = request.wire
        declared = list(FORMATS[wire.format].declared_tools(wire.body).values()) if wire else []
        if request.tools and (request.tools, declared) != self._tools[0]:
            tools = _tools(request, declared)
            self._tools = (request.tools, declared), tuple(Tool(*map(self._levelled, tool)) for tool in tools)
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


def _tools(request: Request, declared: Sequence[Mapping[str, Any]]) -> Iterator[Tool]:
    """On the wire a tool has more than a schema, such as a grammar, `strict` or a hosted tool's options."""
    rest = [{key: each[key] for key in each if key not in _NOT_PARAMETERS} for each in declared]
    for at, tool in enumerate(request.tools):
        yield Tool(tool.name, tool.description, _json(rest[at] if rest else tool.parameters))


def _settings(request: Request, labels: Mapping[str, str]) -> str:
    wire = request.wire
    sent = (
        {key: wire.body[key] for key in wire.body.keys() - FORMATS[wire.format].not_settings} if wire else {}
    )
    own = {"lower_effort": request.lower_effort, "schema": request.schema, **labels}
    settings = sent | {k: v for k, v in own.items() if v}
    return _json(dict(sorted(settings.items())))


def _json(value: Any) -> str:
    return _CREDENTIAL.sub(rf'\1"{REDACTED}"', json.dumps(value, ensure_ascii=False))
