"""Answering a trial's requests from its recording, and saying where a request first differs."""

import json
import threading
from collections import defaultdict, deque
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import takewhile

from bonsai_eval.core.cancel import CancelToken, Reason
from bonsai_eval.core.provider import SIDE_LANES, Lane, Provider, ProviderError, Reply, Request
from bonsai_eval.core.text import printable, shared_length
from bonsai_eval.core.trial import REPLAY_DIFFERS
from bonsai_eval.models.replay.recording import Exchange, Recording, Stop, played
from bonsai_eval.models.replay.requests import (
    MaskedMessage,
    MaskedRequest,
    MaskedTool,
    Masks,
    RequestMasker,
    tool_calls,
)

_CONTEXT = 60  # Characters shown on each side of a difference.
_HANG_UP_SECONDS = 60
_STRAGGLER_SECONDS = 5


class Player:
    """Plays one recording. Requests are matched by content, so concurrent ones may come in any order."""

    def __init__(self, recording: Recording, name: str, masks: Masks) -> None:
        self.difference: str | None = None  # The first. After it, nothing more is played.
        self._recording, self._name, self._masks = recording, name, masks
        self._masker = RequestMasker(masks, replaying=True)
        self._lock = threading.Condition()
        self._unplayed = {exchange.number: exchange for exchange in recording.requests}
        self._by_request: defaultdict[object, deque[Exchange]] = defaultdict(deque)
        self._main_without_tools: list[int] = []
        self._waits = True  # Until one wait has been in vain.
        self._begun = 0
        self._stops: dict[Stop, threading.Timer] = {}

    def provider(self, labels: Mapping[str, str]) -> Provider:
        return _PlayedProvider(self, labels)

    def answer(self, request: Request, labels: Mapping[str, str], cancel: CancelToken) -> Reply:
        with self._lock:
            exchange = self._unplayed.pop(self._match(request, labels, cancel).popleft().number)
            self._begun += exchange.lane not in SIDE_LANES
            self._start_timers()
            self._lock.notify_all()
            if request.wire and request.tools and exchange.reply:
                self._await_stragglers(exchange, is_final=not exchange.reply.calls)
        if exchange.cancelled and request.wire:
            cancel.wait(_HANG_UP_SECONDS)  # The program gave up on this request, or ended without it.
        elif exchange.cancelled and not cancel.cancelled:
            raise self._differ(f"request {exchange.number} was cancelled, and now nothing cancels it")
        return played(exchange, self._masks.fill)

    @contextmanager
    def timing(self, reason: Reason, limit_ms: int, token: CancelToken) -> Iterator[None]:
        """If this timer fired in the recording, cancel `token` at the same point of the work."""
        stops = [stop for stop in self._recording.stops if (stop.reason, stop.limit_ms) == (reason, limit_ms)]
        with self._lock:
            for stop in stops:
                self._stops[stop] = threading.Timer(stop.waited_ms / 1000, token.cancel, [reason])
            self._start_timers()
        try:
            yield
        finally:
            with self._lock:
                for stop in set(stops):
                    self._stops.pop(stop).cancel()

    def check_all_asked(self, error: str | None, *lanes: Lane) -> None:
        """Flag any recorded request that was never made, except in `lanes`. `error` stopped the agent."""
        for exchange in self._unplayed.values():
            if exchange.lane not in lanes and not (exchange.lane in SIDE_LANES and exchange.cancelled):
                number, total = exchange.number, len(self._recording.requests)
                cause = f"; the agent ended with: {error}" if error else ""
                self._differ(f"request {number} of {total} ({exchange.lane}) was never made{cause}")
                return

    def _await_stragglers(self, held: Exchange, *, is_final: bool) -> None:
        """Hold a reply for the requests that were answered before it in the recording.

        With instant replies, a program may end before it has asked for a title, and a sub-agent may overtake
        its parent. A main request without tools came before any with tools, even if it was answered later.
        """
        earlier = takewhile(lambda each: each.number < held.number, self._unplayed.values())
        due = {each.number for each in earlier if not each.cancelled and each.lane != "judge"}
        if is_final:
            due.update(self._main_without_tools)
        self._waits = self._waits and self._lock.wait_for(
            lambda: bool(self.difference) or due.isdisjoint(self._unplayed), _STRAGGLER_SECONDS
        )

    def _match(self, request: Request, labels: Mapping[str, str], cancel: CancelToken) -> deque[Exchange]:
        """The unplayed exchanges that asked this, in order. There is at least one."""
        if request.lane == "judge":
            self.check_all_asked(None, "judge")
        if self.difference:
            raise ProviderError(self.difference, "mismatch")
        if not self._by_request:  # Built late: the trial's paths are known once its agent has started.
            for exchange, recorded in self._recorded_requests():
                self._by_request[recorded.key()].append(exchange)
                if not recorded.tools and exchange.lane == "main" and not exchange.cancelled:
                    self._main_without_tools.append(exchange.number)
        self._start_timers(overtaken=request.lane not in SIDE_LANES)
        masked = self._masker.mask(request, labels)
        waiting = self._by_request[masked.key()]
        if waiting and (waiting[0].cancelled or not cancel.cancelled):
            return waiting
        if cancel.cancelled:
            raise ProviderError("cancelled", "cancelled")
        if not self._unplayed and (cause := self._recording.end.unfinished):
            raise ProviderError(f"{self._name} ends here, because {cause}; record it again", "fatal")
        raise self._differ(self._explain(masked))

    def _explain(self, masked: MaskedRequest) -> str:
        candidates = (
            (exchange.number, recorded)
            for exchange, recorded in self._recorded_requests()
            if exchange.number in self._unplayed and recorded.key()[0] == masked.key()[0]
        )
        nearest = max(
            candidates,
            key=lambda candidate: shared_length(candidate[1].messages, masked.messages),
            default=None,
        )
        if nearest:
            difference = _first_difference(nearest[1], masked, self._masker.messages)
            return f"request {nearest[0]} differs: {difference}"
        number = len(self._recording.requests) - len(self._unplayed) + 1
        last = (
            f"; it ends with {_opening(self._masker.messages[masked.messages[-1]])}"
            if masked.messages
            else ""
        )
        return f"request {number} ({masked.lane}) is extra, and has no recorded reply{last}"

    def _recorded_requests(self) -> Iterator[tuple[Exchange, MaskedRequest]]:
        """Every recorded request in full. Each is kept only while a later one follows it."""
        masker, hide_ignored = self._masker, self._masks.hide_ignored
        last_use = {exchange.follows: exchange.number for exchange in self._recording.requests}
        kept: dict[int | None, MaskedRequest] = {}
        for exchange in self._recording.requests:
            earlier = kept.get(exchange.follows) or MaskedRequest(exchange.lane, "", (), [])
            if last_use[exchange.follows] == exchange.number:
                kept.pop(exchange.follows, None)
            messages: list[int] = []
            for sent in exchange.messages:
                if sent.repeat:
                    messages += earlier.messages[sent.repeat[0] - 1 : sent.repeat[1]]
                elif sent.role:
                    said = MaskedMessage(
                        sent.role, sent.text, tool_calls(sent.calls), sent.call_id, sent.is_error
                    )
                    messages.append(masker.add_recorded(said))
            tools = earlier.tools
            if exchange.tools is not None:
                tools = tuple(
                    MaskedTool(*map(hide_ignored, (t.name, t.description, t.parameters)))
                    for t in exchange.tools
                )
            masked = MaskedRequest(exchange.lane, hide_ignored(exchange.settings), tools, messages)
            yield exchange, masked
            if exchange.number in last_use:
                if reply := exchange.reply:
                    messages = [
                        *messages,
                        masker.add_live(MaskedMessage("assistant", reply.text, tool_calls(reply.calls))),
                    ]
                kept[exchange.number] = masked._replace(messages=messages)

    def _start_timers(self, *, overtaken: bool = False) -> None:
        """Start the timers that are due. `overtaken` fires them now, since the next request has come."""
        for stop, timer in self._stops.items():
            if stop.after_requests <= self._begun and (overtaken or not stop.waited_ms):
                timer.function(*timer.args)
            elif stop.after_requests <= self._begun and timer.ident is None:
                timer.start()

    def _differ(self, how: str) -> ProviderError:
        self.difference = self.difference or printable(f"{REPLAY_DIFFERS}{self._name}: {how}")
        return ProviderError(self.difference, "mismatch")


@dataclass(frozen=True, slots=True)
class _PlayedProvider:
    player: Player
    labels: Mapping[str, str]

    def complete(self, request: Request, cancel: CancelToken) -> Reply:
        return self.player.answer(request, self.labels, cancel)


def _first_difference(recorded: MaskedRequest, now: MaskedRequest, said: Sequence[MaskedMessage]) -> str:
    # The order in which a model reads them: tools, then messages.
    if recorded.tools != now.tools:
        return _of_tools(recorded.tools, now.tools)
    if recorded.messages == now.messages:
        return f"its settings, {_of_text(recorded.settings, now.settings)}"
    at = shared_length(recorded.messages, now.messages)
    before, after = ([said[number] for number in each.messages] for each in (recorded, now))
    if len(after) < len(before) and (at == len(after) or after[at:] == before[at + 1 :]):
        return f"{_name(before, at)} is gone: {_opening(before[at])}"
    if len(after) > len(before) and (at == len(before) or before[at:] == after[at + 1 :]):
        return f"{_name(after, at)} is new: {_opening(after[at])}"
    one, other = before[at], after[at]
    texts = (one.text, other.text) if one.text != other.text else (_details(one), _details(other))
    return f"{_name(before, at)}, {_of_text(*texts)}"


def _opening(said: MaskedMessage) -> str:
    return _excerpt(said.text or _details(said), 0, 2 * _CONTEXT)


def _name(messages: Sequence[MaskedMessage], at: int) -> str:
    said = messages[at]
    if said.role == "system":
        return "the system prompt"
    tools = [call.name for message in messages[:at] for call in message.calls if call.id == said.call_id]
    return f"message {at + 1} ({f'the result of `{tools[-1]}`' if tools else said.role})"


def _details(said: MaskedMessage) -> str:
    calls = (f"{call.name} {call.arguments} [{call.id}]" for call in said.calls)
    return " ".join(filter(None, (said.role, said.call_id, "error" * said.is_error, *calls)))


def _of_tools(recorded: Sequence[MaskedTool], now: Sequence[MaskedTool]) -> str:
    before, after = ({tool.name: tool for tool in tools} for tools in (recorded, now))
    for name in before | after:
        if name not in before or name not in after:
            return f"the tool `{name}` is {'new' if name in after else 'gone'}"
        for part in ("description", "parameters"):
            if (one := getattr(before[name], part)) != (other := getattr(after[name], part)):
                return f"the {part} of the tool `{name}`, {_of_text(one, other)}"
    return "the tools are in another order"


def _of_text(recorded: str, now: str) -> str:
    at = shared_length(recorded, now)
    line = recorded.count("\n", 0, at) + 1
    start = max(at - _CONTEXT, recorded.rfind("\n", 0, at) + 1)
    one, other = (_excerpt(text[: _line_end(text, at)], start, at + _CONTEXT) for text in (recorded, now))
    return f"line {line}: recorded {one}, now {other}"


def _line_end(text: str, at: int) -> int:
    """If the difference starts with a line break, show the line after it."""
    end = text.find("\n", at + 1)
    return len(text) if end < 0 else end


def _excerpt(text: str, start: int, stop: int) -> str:
    cut_before = start > 0 and text[start - 1] != "\n"
    return json.dumps("..." * cut_before + text[start:stop] + "..." * (stop < len(text)), ensure_ascii=False)
