"""Shielding a local cluster's workers from Ctrl-C, so that the runner can stop them cleanly.

Dask preloads this module in each worker.
"""

import os
import signal
from collections.abc import Iterator
from contextlib import contextmanager
from multiprocessing import resource_tracker


@contextmanager
def interrupts_held() -> Iterator[None]:
    """Block SIGINT. Workers started meanwhile inherit the block, until `dask_setup` runs."""
    resource_tracker.ensure_running()  # Started later, it would unblock the signal.
    before = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def dask_setup(worker: object) -> None:
    """Dask calls this in each worker: leave the terminal's session, then unblock SIGINT for commands."""
    os.setsid()
    handler = signal.signal(signal.SIGINT, signal.SIG_IGN)  # Drops one that is waiting.
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGINT])
    signal.signal(signal.SIGINT, handler)
