"""Calling Python that a suite names, so that neither a hang nor a `print` of its spoils the run."""

import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TextIO, TypeVar

from bonsai_eval.core.cancel import CancelToken

T = TypeVar("T")

_this_thread = threading.local()


class Overdue(Exception):
    """A suite's code ran past its time limit."""


def call_bounded(work: Callable[[], T], seconds: float, cancel: CancelToken | None = None) -> T:
    """Run a suite's code in a thread of its own, so that a hang raises Overdue, or Cancelled."""
    from concurrent.futures import Future  # It brings in `logging`, and most runs have no such code.

    outcome: Future[T] = Future()
    over, leaving, cancel = threading.Event(), threading.Lock(), cancel or CancelToken()

    def run() -> None:
        try:
            with printing_aside():
                outcome.set_result(work())
        except Exception as error:
            outcome.set_exception(error)
        except BaseException as error:
            outcome.set_exception(RuntimeError(f"it raised {error!r}").with_traceback(error.__traceback__))
        with leaving:  # Until then no other thread can have this one's id.
            over.set()

    thread = threading.Thread(target=run, daemon=True)
    thread.start()
    with cancel.on_cancel(over.set):
        over.wait(seconds)
    with leaving:
        if outcome.done():
            return outcome.result()
        _stop(thread)
    cancel.check()
    raise Overdue(f"it did not end within {seconds} s")


def _stop(thread: threading.Thread) -> None:
    """Left alone, an endless loop would slow every other trial of this process."""
    import ctypes

    ctypes.pythonapi.PyThreadState_SetAsyncExc(
        ctypes.c_ulong(thread.ident or 0), ctypes.py_object(SystemExit)
    )


class _Stdout:
    """What a suite's code prints goes to stderr, since stdout may be carrying JSON."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def __getattr__(self, name: str) -> Any:
        return getattr(sys.stderr if getattr(_this_thread, "aside", False) else self._stream, name)


@contextmanager
def printing_aside() -> Iterator[None]:
    if not isinstance(sys.stdout, _Stdout):
        sys.stdout = _Stdout(sys.stdout)
    was, _this_thread.aside = getattr(_this_thread, "aside", False), True
    try:
        yield
    finally:
        _this_thread.aside = was
