"""The pace at which a run's trials, all together, send requests to their provider."""

import math
import threading
import time
from collections import deque

from bonsai_eval.core.cancel import CancelToken
from bonsai_eval.core.provider import ProviderError, Reply

TOO_MANY_REQUESTS = 429
LONGEST_WAIT_SECONDS = 120
_PATIENCE_SECONDS = 300
_FIRST_GAP, _WIDEST_GAP = 0.02, 10.0
_RECOVERY = 0.9


class Limiter:
    """A 429 pauses everybody and doubles the gap between requests. Each answer narrows it again."""

    def __init__(self, requests_per_minute: int | None = None) -> None:
        self._least_gap = 60 / requests_per_minute if requests_per_minute else 0.0
        self._gap = 0.0
        self._changed = threading.Condition()
        self._queue: deque[object] = deque()
        self._in_flight: list[float] = []  # When each was sent, oldest first.
        self._sent_at = self._slowed_at = self._paused_until = self._answered_at = -math.inf

    def enter(self, cancel: CancelToken) -> float | None:
        """Wait in line. Gives the time of sending, for `leave`, or None if cancelled while held back."""
        place = object()
        with cancel.on_cancel(self._wake), self._changed:
            self._queue.append(place)
            try:
                while (wait := self._wait_for(place)) is None or wait > 0:
                    if cancel.cancelled:
                        return None
                    self._changed.wait(wait)
                self._sent_at = time.monotonic()
                self._in_flight.append(self._sent_at)
                return self._sent_at
            finally:
                self._queue.remove(place)
                self._changed.notify_all()

    def leave(self, sent_at: float, outcome: Reply | ProviderError | None) -> None:
        with self._changed:
            now = time.monotonic()
            self._in_flight.remove(sent_at)
            if isinstance(outcome, Reply):
                self._answered_at = now
                self._gap *= _RECOVERY
                self._changed.notify_all()
            elif outcome and is_throttling(outcome):
                self._paused_until = max(self._paused_until, now + (outcome.retry_after or 0))
                # The requests of one burst are turned away together, which is one piece of news.
                if sent_at > self._slowed_at:
                    self._gap = min(max(2 * self._gap, _FIRST_GAP), _WIDEST_GAP)
                    self._slowed_at = now

    def is_serving(self, since: float) -> bool:
        """Whether the provider has answered lately, or is at work on a request from before `since`."""
        with self._changed:
            lately = time.monotonic() - self._answered_at < _PATIENCE_SECONDS
            return lately or bool(self._in_flight and self._in_flight[0] < since)

    def _wait_for(self, place: object) -> float | None:
        if self._queue[0] is not place:
            return None
        return max(self._paused_until, self._sent_at + max(self._gap, self._least_gap)) - time.monotonic()

    def _wake(self) -> None:
        with self._changed:
            self._changed.notify_all()


def is_throttling(error: ProviderError) -> bool:
    passing = error.kind == "transient" and (error.retry_after or 0) <= LONGEST_WAIT_SECONDS
    return passing and error.status == TOO_MANY_REQUESTS
