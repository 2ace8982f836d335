"""One runner to a run."""

import fcntl
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from bonsai_eval.core.errors import BonsaiError
from bonsai_eval.store.locate import LOCK_FILE


class RunBusy(BonsaiError):
    pass


@contextmanager
def owning(run_folder: Path, name: str = LOCK_FILE) -> Iterator[None]:
    """A record lock, which workers do not inherit and which ends with its process, however that ends."""
    with (run_folder / name).open("ab") as file:
        try:
            fcntl.lockf(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except (BlockingIOError, PermissionError):
            raise RunBusy(f"run {run_folder.name} is in use by another runner; wait for it to end") from None
        yield
