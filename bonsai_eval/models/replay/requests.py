"""Requests in the masked form in which they are recorded and compared."""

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
from bonsai_eval.models.replay.recording import RecordedCall, Speaker

_NOT_PARAMETERS = ("name", "description", "cache_control")
# For a server that the provider is to call, such as a remote MCP server.
_CREDENTIAL = re.compile(r'("(?:authorization(?:_token)?|(?:x-)?api[_-]key)": )"(?:[^"\\]|\\.)*"', re.I)


class MaskedMessage(NamedTuple):
    role: Speaker
    text: str
    calls: tuple[ToolCall, ...] = ()
    call_id: str | None = None
    is_error: bool = False


class MaskedTool(NamedTuple):
    name: str
    description: str
    parameters: str


class MaskedRequest(NamedTuple):
    lane: Lane
    settings: str
    tools: tuple[MaskedTool, ...]
    messages: list[int]  # Indexes into `RequestMasker.messages`.

    def key(self) -> tuple[object, ...]:
        return *self[:3], hashlib.sha256(array("L", self.messages)).digest()


class RequestMasker:
    """Masks one trial's requests, numbering each distinct message and masking it once. Not thread-safe.

    In a replay the suite's patterns are applied once more, to both sides, since they may be newer than the
    recording.
    """

    def __init__(self, masks: Masks, *, replaying: bool) -> None:
        self.messages: list[MaskedMessage] = []
        self._masks, self._replaying = masks, replaying
        self._numbers: dict[MaskedMessage, int] = {}
        self._seen: dict[MaskedMessage, int] = {}
        self._tools: tuple[object, tuple[MaskedTool, ...]] = (), ()
        self._latest: dict[Lane, tuple[list[Message], list[int]]] = {}

    def mask(self, request: Request, labels: Mapping[str, str]) -> MaskedRequest:
        messages = _in_call_order(request.messages) if request.wire else list(request.messages)
        earlier, numbers = self._latest.get(request.lane, ([], []))
        if messages[: len(earlier)] != earlier:
            numbers = []
        numbers = numbers + [
            self.add_live(_unmasked(message, request)) for message in messages[len(numbers) :]
        ]
        self._latest[request.lane] = messages, numbers
        wire = request.wire
        declared = list(FORMATS[wire.format].declared_tools(wire.body).values()) if wire else []
        if request.tools and (request.tools, declared) != self._tools[0]:
            tools = _tools(request, declared)
            self._tools = (
                (request.tools, declared),
                tuple(MaskedTool(*map(self._normalized, tool)) for tool in tools),
            )
        settings = self._normalized(_settings(request, labels))
        return MaskedRequest(request.lane, settings, self._tools[1] if request.tools else (), numbers)

    def add_live(self, said: MaskedMessage) -> int:
        """The number of a message from this run."""
        if said not in self._seen:
            self._seen[said] = self._number(said, lambda text: self._normalized(text, said.role))
        return self._seen[said]

    def add_recorded(self, said: MaskedMessage) -> int:
        """The number of a message from the recording, which is normalized already."""
        return self._number(said, self._masks.hide_ignored)

    def _number(self, said: MaskedMessage, mask: Callable[[str], str]) -> int:
        calls = tuple(ToolCall(mask(call.id), mask(call.name), mask(call.arguments)) for call in said.calls)
        said = MaskedMessage(
            said.role, mask(said.text), calls, mask(said.call_id or "") or None, said.is_error
        )
        if self._numbers.setdefault(said, len(self.messages)) == len(self.messages):
            self.messages.append(said)
        return self._numbers[said]

    def _normalized(self, text: str, role: Speaker = "system") -> str:
        text = self._masks.normalize(text, role)
        return self._masks.hide_ignored(text) if self._replaying else text


def tool_calls(calls: Sequence[RecordedCall]) -> tuple[ToolCall, ...]:
    return tuple(ToolCall(call.id, call.name, call.arguments) for call in calls)


def _unmasked(message: Message, request: Request) -> MaskedMessage:
    role: Speaker = "note" if message.origin == "runner" and not request.wire else message.role
    return MaskedMessage(role, message.text, message.calls, message.call_id, message.is_error)


def _in_call_order(messages: Sequence[Message]) -> list[Message]:
    """A program that runs calls together may list their results as they finish."""
    runs = groupby(messages, key=lambda message: message.role == "tool")
    return [message for _, run in runs for message in sorted(run, key=lambda each: each.call_id or "")]


def _tools(request: Request, declared: Sequence[Mapping[str, Any]]) -> Iterator[MaskedTool]:
    """On the wire a tool has more than a schema, such as a grammar, `strict` or a hosted tool's options."""
    rest = [{key: each[key] for key in each if key not in _NOT_PARAMETERS} for each in declared]
    for at, tool in enumerate(request.tools):
        yield MaskedTool(tool.name, tool.description, _json(rest[at] if rest else tool.parameters))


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
