"""Keeping Ctrl-C from a local cluster's workers. It is for the runner, which then stops them in order."""

import os
import signal
from collections.abc import Iterator
from contextlib import contextmanager
from multiprocessing import resource_tracker


@contextmanager
def interrupts_held() -> Iterator[None]:
    """Workers that start meanwhile inherit this, which covers them until `dask_setup`."""
    resource_tracker.ensure_running()  # Started later, it would unblock the signal.
    before = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def dask_setup(worker: object) -> None:
    """Dask calls this in each worker. The signal is put back as it was, since commands inherit it."""
    os.setsid()
    handler = signal.signal(signal.SIGINT, signal.SIG_IGN)  # Drops one that is waiting.
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGINT])
    signal.signal(signal.SIGINT, handler)
