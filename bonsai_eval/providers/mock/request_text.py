"""A request as the mock sees it: the compact JSON of `[messages, tools]`."""

import json
import operator
from collections.abc import Sequence
from itertools import takewhile

from bonsai_eval.core.messages import Message, ToolSpec
from bonsai_eval.core.provider import Request


class RequestText:
    """Follows one conversation, encoding only the messages that are new."""

    def __init__(self) -> None:
        self._messages: list[Message] = []
        self._tools: Sequence[ToolSpec] | None = None
        self._head = bytearray(b"[[")
        self._tail = b""
        self.human_messages = 0
        self.unchanged_bytes = 0  # The prefix shared with the request before.

    def update(self, request: Request) -> None:
        size, tail = len(self), self._tail
        if request.tools is not self._tools:
            self._tools = request.tools
            self._tail = b"]," + _compact([_tool(tool) for tool in request.tools]) + b"]"
        known = len(self._messages)
        # Compared, not taken on trust from `revision`: an edit to the history is what breaks a real cache.
        if list(request.messages[:known]) == self._messages:
            same = known == len(request.messages) and tail == self._tail
            self.unchanged_bytes = size if same else len(self._head)
            self._append(request.messages[known:])
            return
        before = self._head
        self._messages, self._head, self.human_messages = [], bytearray(b"[["), 0
        self._append(request.messages)
        self.unchanged_bytes = sum(takewhile(bool, map(operator.eq, before, self._head)))

    def _append(self, messages: Sequence[Message]) -> None:
        for message in messages:
            self._head += (b"," if self._messages else b"") + _compact(_message(message))
            self._messages.append(message)
            self.human_messages += message.from_human

    def __len__(self) -> int:
        return len(self._head) + len(self._tail)

    def holds(self, text: str, *, new_part_only: bool = False) -> bool:
        needle = text.encode()
        start = max(0, self.unchanged_bytes - len(needle)) if new_part_only else 0
        return needle in self._head[start:] + self._tail


def _compact(value: object) -> bytes:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":")).encode()


def _message(message: Message) -> dict[str, object]:
    fields: dict[str, object] = {"role": message.role, "content": message.text}
    if message.calls:
        fields["tool_calls"] = [
            {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": call.arguments}}
            for call in message.calls
        ]
    if message.call_id:
        fields["tool_call_id"] = message.call_id
    return fields


def _tool(tool: ToolSpec) -> dict[str, object]:
    function = {"name": tool.name, "description": tool.description, "parameters": tool.parameters}
    return {"type": "function", "function": function}
