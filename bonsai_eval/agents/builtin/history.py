"""The conversation: all that was said, and the part that the model still sees."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

from bonsai_eval.core.events import Event, MessageAdded
from bonsai_eval.core.messages import Message, ToolSpec
from bonsai_eval.core.provider import Request

CHARS_PER_TOKEN = 4


def chars(messages: Iterable[Message]) -> int:
    return sum(len(m.text) + sum(len(call.name) + len(call.arguments) for call in m.calls) for m in messages)


def tokens(messages: Iterable[Message]) -> int:
    return chars(messages) // CHARS_PER_TOKEN


class History:
    """A message's serial is its place in `transcript`, which only grows."""

    def __init__(self, record: Callable[[Event], None]) -> None:
        self.transcript: list[Message] = []
        self.serials: list[int] = []  # Of the messages in view, in order.
        self._in_view: list[Message] = []
        self._tools: Sequence[ToolSpec] = ()
        self._tool_chars = self._chars = 0
        self._revision = 0
        self._record = record

    def begin(self, system_prompt: str, tools: Sequence[ToolSpec]) -> None:
        self._tools, self._tool_chars = tools, sum(tool.chars for tool in tools)
        self.add(Message("system", system_prompt))

    @property
    def tokens(self) -> int:
        return (self._tool_chars + self._chars) // CHARS_PER_TOKEN

    def request(self, *, lower_effort: bool = False) -> Request:
        return Request(self._in_view, self._tools, revision=self._revision, lower_effort=lower_effort)

    def messages(self, serials: Iterable[int]) -> list[Message]:
        return [self.transcript[serial] for serial in serials]

    def add(self, message: Message) -> None:
        self.serials.append(self._enter(message))
        self._in_view.append(message)
        self._chars += chars((message,))

    def swap(self, serials: Sequence[int], stand_in: Message) -> int:
        """Take these messages out of view, put `stand_in` where the last of them was, and give its serial."""
        gone, serial = set(serials), self._enter(stand_in)
        self.serials = [
            serial if s == serials[-1] else s for s in self.serials if s == serials[-1] or s not in gone
        ]
        # Reasoning is signed together with what came before it, so none of it survives an edit.
        self._in_view = [replace(m, native=None) if m.native else m for m in self.messages(self.serials)]
        self._chars = chars(self._in_view)
        self._revision += 1
        return serial

    def _enter(self, message: Message) -> int:
        self.transcript.append(message)
        self._record(MessageAdded(message))
        return len(self.transcript) - 1
