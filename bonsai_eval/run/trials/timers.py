"""Cancelling a trial's work after a time."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

from bonsai_eval.core.cancel import CancelToken, Reason


@contextmanager
def cancel_after(
    milliseconds: int | None, token: CancelToken, reason: Reason, not_before: CancelToken | None = None
) -> Iterator[None]:
    """`not_before` holds the cancellation back until it fires, so that a busy machine changes nothing."""
    if milliseconds is None:
        yield
        return
    over = CancelToken()

    def watch() -> None:
        if over.wait(min(max(milliseconds, 0) / 1000, threading.TIMEOUT_MAX)):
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
