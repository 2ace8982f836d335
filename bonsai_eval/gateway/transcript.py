"""Turning an outside agent's requests, each of which repeats the conversation, into a trial's events."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

from bonsai_eval.core.events import Effect, Event, MessageAdded, ToolAttempted, ToolDispatched, ToolReturned
from bonsai_eval.core.messages import Message, Origin, ToolCall
from bonsai_eval.core.provider import Reply
from bonsai_eval.gateway.gateway import AgentProfile


class Transcript:
    """Records each message and tool call once. Not thread-safe: its owner takes a lock."""

    def __init__(self, record: Callable[[Event], None], profile: AgentProfile) -> None:
        self._record = record
        self._profile = profile
        self._expected: list[Message] = []
        self._origins: dict[str, Origin | None] = {}
        self._seen: Counter[tuple[str, str | None, str]] = Counter()
        self._calls = 0
        self._known_ids: set[str] = set()
        self._unanswered: dict[str, list[tuple[int, ToolCall]]] = {}

    def expect(self, message: Message) -> None:
        self._expected.append(message)

    def read(self, messages: Sequence[Message]) -> list[Message]:
        """Record what is new in a request, and give its messages with their origins.

        The model's turns are recorded from its replies alone, and not as the agent repeats them.
        """
        here: Counter[tuple[str, str | None, str]] = Counter()
        calls = {call.id: call for message in messages for call in message.calls}
        new = []
        for at, message in enumerate(messages):
            if message.role != "assistant":
                key = message.role, message.call_id, message.text
                here[key] += 1
                if here[key] > self._seen[key]:
                    self._seen[key] += 1
                    new.append(at)
        self._match_expected([messages[at] for at in new])
        labelled = [
            replace(m, origin=self._origins[m.text]) if m.role == "user" and m.text in self._origins else m
            for m in messages
        ]
        for message in (labelled[at] for at in new):
            if message.role == "tool":
                self._answer(message, calls)
            elif message.text:
                self._record(MessageAdded(message))
        return labelled

    def add(self, reply: Reply, hosted_calls: Iterable[ToolCall]) -> None:
        """Record a reply. The provider ran `hosted_calls` itself, so the agent never answers them."""
        for call in hosted_calls:
            number = self._attempt(call, "external-access")
            self._record(ToolDispatched(number))
            self._record(ToolReturned(number, "succeeded"))
        self._record(MessageAdded(replace(reply.message, native=None)))
        for call in reply.message.calls:
            self._await_result(call)

    def close(self) -> None:
        """A call whose result never came back may well have run: it counts as run, but not as successful."""
        for number in sorted(number for calls in self._unanswered.values() for number, _ in calls):
            self._record(ToolDispatched(number))
        self._unanswered.clear()

    def _match_expected(self, new: Iterable[Message]) -> None:
        """Find each expected prompt: the shortest new text that holds it, since programs add to it."""
        texts = [message.text for message in new if message.role == "user"]
        for told in list(self._expected):
            if holders := [text for text in texts if told.text.strip() in text]:
                self._origins.setdefault(min(holders, key=len), told.origin)
                self._expected.remove(told)

    def _answer(self, result: Message, calls: dict[str, ToolCall]) -> None:
        id = result.call_id or ""
        if id not in self._known_ids and id in calls:  # From a reply that broke off, yet the agent ran it.
            self._await_result(calls[id])
        if not self._unanswered.get(id):
            return  # An old result, which the agent has shortened or reworded.
        number, call = self._unanswered[id].pop(0)
        status = self._profile.status(call, result)
        if status != "refused":
            self._record(ToolDispatched(number))
        self._record(ToolReturned(number, status))
        self._record(MessageAdded(replace(result, is_error=status != "succeeded")))

    def _await_result(self, call: ToolCall) -> None:
        number = self._attempt(call, self._profile.effect(call))
        self._known_ids.add(call.id)
        self._unanswered.setdefault(call.id, []).append((number, call))

    def _attempt(self, call: ToolCall, effect: Effect) -> int:
        self._calls += 1
        self._record(ToolAttempted(self._calls, call.id, call.name, call.arguments, effect))
        return self._calls
