"""The rate limiter that all trials of a run share, which also backs off when the provider sends 429s."""

import math
import threading
import time
from collections import deque
from collections.abc import Callable
from typing import Literal

from bonsai_eval.core.cancel import CancelToken
from bonsai_eval.core.provider import ProviderError, Reply

TOO_MANY_REQUESTS = 429
LONGEST_WAIT_SECONDS = 120
_PATIENCE_SECONDS = 300
_FIRST_GAP, _WIDEST_GAP = 0.02, 10.0
_RECOVERY = 0.9

RequestOutcome = Literal["answered", "throttled", "failed", "unsent"]


class Pace:
    """Decides when the next request may go. A 429 pauses all and doubles the gap; an answer narrows it.

    It never waits, and takes and gives plain data, so a cluster can keep one for all of its workers.
    """

    def __init__(self, requests_per_minute: int | None) -> None:
        self._least_gap = 60 / requests_per_minute if requests_per_minute else 0.0
        self._gap = 0.0
        self._in_flight: list[float] = []  # When each was sent, oldest first.
        self._sent_at = self._sent_before = -math.inf
        self._slowed_at = self._paused_until = self._answered_at = -math.inf

    def claim(self) -> tuple[float | None, float]:
        """The time of sending, for `settle`; or None, and the seconds to wait before asking again."""
        now = time.monotonic()
        wait = max(self._paused_until, self._sent_at + max(self._gap, self._least_gap)) - now
        if wait > 0:
            return None, wait
        self._sent_before, self._sent_at = self._sent_at, now
        self._in_flight.append(now)
        return now, 0

    def settle(self, sent_at: float, outcome: RequestOutcome, retry_after: float) -> None:
        now = time.monotonic()
        self._in_flight.remove(sent_at)
        if outcome == "answered":
            self._answered_at = now
            self._gap *= _RECOVERY
        elif outcome == "throttled":
            self._paused_until = max(self._paused_until, now + retry_after)
            # Requests sent in one burst are throttled together, so slow down once for all of them.
            if sent_at > self._slowed_at:
                self._gap = min(max(2 * self._gap, _FIRST_GAP), _WIDEST_GAP)
                self._slowed_at = now
        elif outcome == "unsent" and sent_at == self._sent_at:
            # Give the slot back, or a queue stopped by the cost cap would empty one gap at a time.
            self._sent_at = self._sent_before

    @property
    def has_unsettled(self) -> bool:
        return bool(self._in_flight)

    def is_serving(self, seconds_ago: float) -> bool:
        now = time.monotonic()
        lately = now - self._answered_at < _PATIENCE_SECONDS
        return lately or bool(self._in_flight and self._in_flight[0] < now - seconds_ago)


class Limiter:
    """The queue in which one process's requests wait for their turn. Only the first is ever woken."""

    def __init__(
        self, requests_per_minute: int | None = None, new_pace: Callable[[int | None], Pace] = Pace
    ) -> None:
        self._pace = new_pace(requests_per_minute)
        self._lock = threading.Lock()
        self._queue: deque[threading.Event] = deque()

    def enter(self, cancel: CancelToken) -> float | None:
        """Wait for a turn. Returns the time of sending, for `leave`, or None if cancelled first."""
        woken = threading.Event()
        with self._lock:
            if not self._queue and (sent_at := self._pace.claim()[0]) is not None:
                return sent_at
            self._queue.append(woken)
        try:
            with cancel.on_cancel(woken.set):
                while True:
                    with self._lock:
                        woken.clear()
                        sent_at, wait = self._pace.claim() if self._queue[0] is woken else (None, None)
                    if sent_at is not None or cancel.cancelled:
                        return sent_at
                    woken.wait(wait)
        finally:
            with self._lock:
                self._queue.remove(woken)
                self._wake_the_first()

    def leave(self, sent_at: float, outcome: Reply | ProviderError | None) -> None:
        """`outcome` is None if a budget kept the request back after all."""
        retry_after = outcome.retry_after if isinstance(outcome, ProviderError) else None
        with self._lock:
            self._pace.settle(sent_at, _classify(outcome), retry_after or 0)
            self._wake_the_first()

    def is_serving(self, since: float) -> bool:
        """Whether the provider has answered lately, or is at work on a request from before `since`."""
        with self._lock:
            return self._pace.is_serving(time.monotonic() - since)

    def _wake_the_first(self) -> None:
        if self._queue:
            self._queue[0].set()


def is_throttling(error: ProviderError) -> bool:
    """Whether this is a 429 that is worth waiting out."""
    temporary = error.kind == "transient" and (error.retry_after or 0) <= LONGEST_WAIT_SECONDS
    return temporary and error.status == TOO_MANY_REQUESTS


def _classify(outcome: Reply | ProviderError | None) -> RequestOutcome:
    if isinstance(outcome, ProviderError):
        return "throttled" if is_throttling(outcome) else "failed"
    return "answered" if outcome else "unsent"
