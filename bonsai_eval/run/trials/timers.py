"""Cancelling a trial's work after a time."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from bonsai_eval.core.cancel import CancelToken, Reason

_SHORTEST_WAIT_SECONDS = 0.01  # For a clock that has stopped just short of the end.


@contextmanager
def cancel_after(
    milliseconds: int | None,
    token: CancelToken,
    reason: Reason,
    not_before: CancelToken | None = None,
    now: Callable[[], float] = time.monotonic,
) -> Iterator[None]:
    """`not_before` holds the cancellation back until it fires, so that a busy machine changes nothing."""
    if milliseconds is None:
        yield
        return
    over, end = CancelToken(), now() + milliseconds / 1000

    def watch() -> None:
        wait = max(milliseconds, 0) / 1000
        while not over.wait(min(wait, threading.TIMEOUT_MAX)) and (left := end - now()) > 0:
            wait = max(left, _SHORTEST_WAIT_SECONDS)
        if over.cancelled:
            return
        if not_before is None:
            token.cancel(reason)
            return
        with not_before.on_cancel(lambda: token.cancel(reason)):
            over.wait()

    threading.Thread(target=watch, daemon=True).start()
    try:
        yield
    finally:
        over.cancel("shutdown")
