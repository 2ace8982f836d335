"""Turning Ctrl-C and SIGTERM into an orderly stop."""

import _thread
import signal
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType

import typer

from bonsai_eval.core.cancel import SHUTDOWN, Cancelled, CancelToken


@contextmanager
def orderly_stop() -> Iterator[CancelToken]:
    """The first signal cancels the token, and sets the exit code once the block ends. A second one kills."""
    shutdown = CancelToken()
    received: list[int] = []

    def stop(number: int, frame: FrameType | None) -> None:
        received.append(number)
        signal.signal(number, signal.SIG_DFL)
        # A handler can interrupt code that holds a lock, so cancel from another thread.
        _thread.start_new_thread(shutdown.cancel, ("shutdown",))

    previous = {number: signal.signal(number, stop) for number in (signal.SIGINT, signal.SIGTERM)}
    outer = SHUTDOWN.set(shutdown)
    try:
        yield shutdown
    except Cancelled:
        if not received:
            raise
    finally:
        SHUTDOWN.reset(outer)
        for number, handler in previous.items():
            signal.signal(number, handler)
    if received:
        raise typer.Exit(128 + received[0])
