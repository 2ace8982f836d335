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
    """The messages so far. Each is known by its index in `transcript`, which only grows."""

    def __init__(self, record: Callable[[Event], None]) -> None:
        self.transcript: list[Message] = []
        self.indexes: list[int] = []  # Of the messages in view, in order.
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

    def messages(self, indexes: Iterable[int]) -> list[Message]:
        return [self.transcript[index] for index in indexes]

    def add(self, message: Message) -> None:
        self.indexes.append(self._enter(message))
        self._in_view.append(message)
        self._chars += chars((message,))

    def swap(self, indexes: Sequence[int], replacement: Message) -> int:
        """Take these messages out of view, put `replacement` where the last was, and return its index."""
        gone, index = set(indexes), self._enter(replacement)
        self.indexes = [
            index if s == indexes[-1] else s for s in self.indexes if s == indexes[-1] or s not in gone
        ]
        # Drop the provider's reasoning: its signature covers the earlier messages, which have changed.
        self._in_view = [replace(m, native=None) if m.native else m for m in self.messages(self.indexes)]
        self._chars = chars(self._in_view)
        self._revision += 1
        return index

    def _enter(self, message: Message) -> int:
        self.transcript.append(message)
        self._record(MessageAdded(message))
        return len(self.transcript) - 1
