"""Telling work in other threads to stop."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Literal

# `scripted` is a task's `cancel_after_*` setting, `budget` an exceeded limit, `shutdown` the run stopping.
Reason = Literal["scripted", "budget", "shutdown"]


class Cancelled(Exception):
    """Raised by work that stopped because its token was cancelled."""


class CancelToken:
    def __init__(self) -> None:
        self.reason: Reason | None = None
        self._lock = threading.RLock()
        self._callbacks: list[Callable[[], object]] = []

    @property
    def cancelled(self) -> bool:
        return self.reason is not None

    def cancel(self, reason: Reason) -> None:
        with self._lock:
            if self.reason is None:
                self.reason = reason
                for callback in list(self._callbacks):
                    callback()

    def check(self) -> None:
        if self.reason is not None:
            raise Cancelled

    def wait(self, seconds: float | None = None) -> bool:
        """Sleep until cancelled, or for `seconds`. True if cancelled."""
        woken = threading.Event()
        with self.on_cancel(woken.set):
            return woken.wait(seconds)

    @contextmanager
    def on_cancel(self, callback: Callable[[], object]) -> Iterator[None]:
        """Call `callback`, which must not block, if the token is cancelled before the block ends."""
        with self._lock:
            self._callbacks.append(callback)
            if self.reason is not None:
                callback()
        try:
            yield
        finally:
            with self._lock:
                self._callbacks.remove(callback)

    @contextmanager
    def child(self) -> Iterator["CancelToken"]:
        """A token that is cancelled with this one, and can also be cancelled alone."""
        token = CancelToken()
        with self.on_cancel(lambda: token.cancel(self.reason or "shutdown")):
            yield token


# The command's token, for long work that planning does before a run has been given it.
SHUTDOWN: ContextVar[CancelToken] = ContextVar("shutdown")
