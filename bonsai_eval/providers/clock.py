"""A trial's own time, which stands still while the run's rate limiter holds one of its requests."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager


class TrialClock:
    """The wait depends on the other trials, so counting it would let `--jobs` decide a verdict."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._held = 0
        self._stopped_at = self._lost = 0.0

    def now(self) -> float:
        """Equal to `time.monotonic()` until it is first stopped."""
        with self._lock:
            return (self._stopped_at if self._held else time.monotonic()) - self._lost

    @property
    def lost_seconds(self) -> float:
        with self._lock:
            return self._lost + (time.monotonic() - self._stopped_at if self._held else 0)

    def discount(self, seconds: float) -> None:
        with self._lock:
            self._lost += seconds

    @contextmanager
    def stopped(self) -> Iterator[None]:
        with self._lock:
            if not self._held:
                self._stopped_at = time.monotonic()
            self._held += 1
        try:
            yield
        finally:
            with self._lock:
                self._held -= 1
                if not self._held:
                    self._lost += time.monotonic() - self._stopped_at
