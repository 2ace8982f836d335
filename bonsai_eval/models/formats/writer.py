"""The base class that writes a conversation as a request, and the helpers that formats share."""

import json
import re
from abc import ABC, abstractmethod
from collections import defaultdict, deque
from collections.abc import Iterable, Sequence
from typing import Any, ClassVar

from pydantic_core import from_json, to_json

from bonsai_eval.core.messages import Message, ToolCall
from bonsai_eval.core.provider import Request
from bonsai_eval.core.text import Json
from bonsai_eval.models.choice import Effort, LiveModel

CACHED = {"cache_control": {"type": "ephemeral"}}  # Anthropic's mark, which proxies pass on.


class CallIds:
    """Hands out each id once, replacing those that are taken or do not fit `pattern`."""

    def __init__(self, pattern: str) -> None:
        self._pattern = re.compile(pattern)
        self._taken: set[str] = set()

    def claim(self, id: str) -> str:
        number = len(self._taken)
        while id in self._taken or not self._pattern.fullmatch(id):
            number += 1
            id = f"call_{number}"
        self._taken.add(id)
        return id


class Writer(ABC):
    """Writes the requests of one growing conversation, encoding each message once.

    A model can write what its own API refuses to read back, so calls and blank texts are repaired here.
    """

    call_id_pattern: ClassVar[str]

    def __init__(self, model: LiveModel, has_echoed: bool = False) -> None:
        self._model = model
        self._has_echoed = has_echoed  # Whether earlier replies had reasoning, which a rewrite has dropped.
        self._written = 1  # Skips the system message, which `_body` places.
        self._ids = CallIds(self.call_id_pattern)
        self._unanswered: defaultdict[str | None, deque[str]] = defaultdict(deque)

    def body(self, request: Request, effort: Effort) -> bytes:
        for message in request.messages[self._written :]:
            self._add(message)
        self._written = len(request.messages)
        return self._body(request, effort)

    def _add(self, message: Message) -> None:
        if message.role == "tool":
            call_id = self._unanswered[message.call_id].popleft()
            self._add_result(call_id, _or_else(message.text, "(no output)"), message.is_error)
        elif message.role != "assistant":
            self._add_user(_or_else(message.text, "(empty)"))
        elif message.calls or message.text.strip():
            text = _or_else(message.text, "")
            calls = [self._acceptable(call) for call in message.calls]
            self._add_assistant(text, calls, json.loads(message.native) if message.native else None)

    def _acceptable(self, call: ToolCall) -> ToolCall:
        id = self._ids.claim(call.id)
        self._unanswered[call.id].append(id)
        name = re.sub("[^A-Za-z0-9_-]", "_", call.name[:64]) or "unnamed"
        if parse_arguments(call.arguments) is None:
            return ToolCall(id, name, encode(as_object(call.arguments)).decode())
        return ToolCall(id, name, call.arguments)

    @abstractmethod
    def _add_user(self, text: str) -> None: ...

    @abstractmethod
    def _add_assistant(self, text: str, calls: Sequence[ToolCall], native: Any) -> None: ...

    @abstractmethod
    def _add_result(self, call_id: str, text: str, is_error: bool) -> None: ...

    @abstractmethod
    def _body(self, request: Request, effort: Effort) -> bytes: ...


def parse_arguments(text: str) -> Json | None:
    """None unless `text` is an object in strict JSON: no NaN, lone surrogate or bottomless nesting."""
    try:
        value = from_json(text, allow_inf_nan=False)
    except ValueError:
        return None
    return value if isinstance(value, dict) else None


def as_object(arguments: str) -> Json:
    """A call's arguments for a format that takes nothing but an object."""
    parsed = parse_arguments(arguments)
    return {"invalid_arguments": arguments} if parsed is None else parsed


def encode(value: object) -> bytes:
    return to_json(value, inf_nan_mode="strings")


def with_list(table: Json, name: str, encoded: Iterable[bytes]) -> bytes:
    """Encode `table` with one more entry: a list of items that are encoded already."""
    return b'%b,"%b":[%b]}' % (encode(table)[:-1], name.encode(), b",".join(encoded))


def _or_else(text: str, instead_of_blank: str) -> str:
    return text if text.strip() else instead_of_blank
