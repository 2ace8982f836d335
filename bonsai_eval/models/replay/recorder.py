"""Recording a live trial's requests. Each is stored as what it adds to an earlier one."""

import threading
import time
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import asdict, dataclass
from typing import Any

from bonsai_eval.core.cancel import CancelToken, Reason
from bonsai_eval.core.provider import SIDE_LANES, Provider, ProviderError, Reply, Request
from bonsai_eval.documents.write import to_toml
from bonsai_eval.models.replay.recording import HEADING, VERSION, Model, recorded
from bonsai_eval.models.replay.requests import MaskedMessage, MaskedRequest, Masks, RequestMasker

_OPEN_CONVERSATIONS = 16


class Recorder:
    def __init__(
        self,
        agent: str,
        model: Model,
        masks: Masks,
        *,
        own_programs: bool = False,
        secrets: Mapping[str, str] | None = None,
    ) -> None:
        self._optional = {"own_programs": own_programs, "secrets": secrets or None}
        self._agent, self._model, self._masks = agent, model, masks
        self._masker = RequestMasker(masks, replaying=False)
        self._lock = threading.Lock()
        self._exchanges: list[dict[str, Any]] = []
        self._errors: dict[int, ProviderError] = {}  # By place in `_exchanges`.
        self._recent: deque[tuple[int, MaskedRequest]] = deque(maxlen=_OPEN_CONVERSATIONS)
        self._served_by: set[str | None] = set()  # An outside agent's models. None is the run's.
        self._stops: list[dict[str, Any]] = []
        self._begun = self._finished = 0  # Side requests, which come at any time, are not counted.
        self._idle_since = time.monotonic()

    def around(self, provider: Provider, labels: Mapping[str, str]) -> Provider:
        """Wrap a provider so that it is recorded. `labels` tell it from the trial's own provider."""
        return _RecordedProvider(self, provider, labels)

    def exchange(
        self, provider: Provider, labels: Mapping[str, str], request: Request, cancel: CancelToken
    ) -> Reply:
        with self._lock:
            masked = self._masker.mask(request, labels)
            if request.wire:
                self._served_by.add(request.wire.model)
            self._begun += request.lane not in SIDE_LANES
        try:
            reply = provider.complete(request, cancel)
        except ProviderError as error:
            self._note(masked, error)
            raise
        self._note(masked, reply)
        return reply

    def timing(self, reason: Reason, limit_ms: int, token: CancelToken) -> AbstractContextManager[None]:
        """Note how far the trial had come if a timer cancels `token`."""

        def note() -> None:
            if token.reason == reason:
                idle = time.monotonic() - self._idle_since if self._begun == self._finished else 0
                when = {"after_requests": self._begun, "waited_ms": round(1000 * idle)}
                self._stops.append({"reason": reason, "limit_ms": limit_ms, **when})

        return token.on_cancel(note)

    @property
    def answered(self) -> bool:
        return len(self._errors) < len(self._exchanges)

    def chunks(self, unfinished: str | None) -> Iterator[str]:
        for at, error in self._errors.items():  # `waited_out` is set only after an error was recorded.
            self._exchanges[at]["error"]["waited_out"] = error.waited_out or None
        yield HEADING
        others = sorted(map(self._masks.hide, filter(None, self._served_by))) if self._served_by else None
        head = {"version": VERSION, "agent": self._agent, **self._optional, "other_models": others}
        yield to_toml({**head, "recorded": self._model.model_dump()})
        for name, tables in (("requests", self._exchanges), ("stops", self._stops)):
            yield from ("\n" + to_toml({name: [table]}) for table in tables)
        end = {"unfinished": unfinished and self._masks.hide(unfinished), "requests": len(self._exchanges)}
        yield "\n" + to_toml({"end": end})

    def _note(self, masked: MaskedRequest, outcome: Reply | ProviderError) -> None:
        with self._lock:
            number = len(self._exchanges) + 1
            follows, earlier = self._nearest(masked)
            self._exchanges.append(
                {
                    "number": number,
                    "lane": masked.lane,
                    "follows": follows,
                    "settings": None if masked.settings == "{}" else masked.settings,
                    "tools": None if masked.tools == earlier.tools else [t._asdict() for t in masked.tools],
                    "messages": list(self._additions(masked.messages, earlier.messages)),
                    **recorded(outcome, self._masks.hide),
                }
            )
            if isinstance(outcome, Reply):
                own = self._masker.add_live(
                    MaskedMessage("assistant", outcome.message.text, outcome.message.calls)
                )
                masked = masked._replace(messages=[*masked.messages, own])
            else:
                self._errors[number - 1] = outcome
            self._recent.appendleft((number, masked))
            if masked.lane not in SIDE_LANES:
                self._finished += 1
                self._idle_since = time.monotonic()

    def _nearest(self, masked: MaskedRequest) -> tuple[int | None, MaskedRequest]:
        peers = [(number, other) for number, other in self._recent if other.lane == masked.lane]
        for number, other in peers:
            if masked.messages[: len(other.messages)] == other.messages:
                return number, other
        wanted = set(masked.messages)
        nothing = None, MaskedRequest(masked.lane, "", (), [])
        return max(peers, key=lambda peer: len(wanted.intersection(peer[1].messages)), default=nothing)

    def _additions(self, messages: Sequence[int], earlier: list[int]) -> Iterator[dict[str, Any]]:
        if earlier and messages[: len(earlier)] == earlier:
            yield {"repeat": [1, len(earlier)]}
            yield from map(self._in_full, messages[len(earlier) :])
            return
        first = {message: at for at, message in reversed(list(enumerate(earlier)))}
        done = 0
        while done < len(messages):
            start = stop = first.get(messages[done], len(earlier))
            while done < len(messages) and stop < len(earlier) and earlier[stop] == messages[done]:
                done, stop = done + 1, stop + 1
            yield {"repeat": [start + 1, stop]} if stop > start else self._in_full(messages[done])
            done += stop == start

    def _in_full(self, number: int) -> dict[str, Any]:
        said = self._masker.messages[number]
        fields = {**said._asdict(), "calls": [asdict(call) for call in said.calls]}
        return {key: fields[key] or None for key in ("role", "call_id", "is_error", "text", "calls")}


@dataclass(frozen=True, slots=True)
class _RecordedProvider:
    recorder: Recorder
    provider: Provider
    labels: Mapping[str, str]

    def complete(self, request: Request, cancel: CancelToken) -> Reply:
        return self.recorder.exchange(self.provider, self.labels, request, cancel)
