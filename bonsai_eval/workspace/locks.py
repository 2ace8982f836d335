"""Keeping out other threads and other processes alike."""

import fcntl
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def locked(path: Path) -> Iterator[None]:
    with path.open("ab") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        try:
            yield
        finally:
            # Closing is not enough while a child, forked but not yet started, shares the descriptor.
            fcntl.flock(file, fcntl.LOCK_UN)
