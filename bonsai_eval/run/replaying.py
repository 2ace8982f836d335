"""Checking a run's folder of recordings, before any trial starts."""

import os
from collections.abc import Sequence
from pathlib import Path

from bonsai_eval.core.errors import BonsaiError
from bonsai_eval.providers.replay.folder import Recordings, recording_name, survey
from bonsai_eval.run.options import RunOptions
from bonsai_eval.suite.task import Task


def recordings_for(suite_id: str, tasks: Sequence[Task], repetitions: int, options: RunOptions) -> Recordings:
    assert options.replay_dir
    rounds = range(1, repetitions + 1)
    names = (recording_name(suite_id, task.id, repetition) for task in tasks for repetition in rounds)
    recordings = survey(Path(options.replay_dir), names)
    if options.max_cost is not None and not recordings.priced:
        raise BonsaiError("--max-cost cannot be enforced, because not every recorded reply has a cost")
    return recordings


def check_writable(folder: Path) -> None:
    """Before a live run spends anything."""
    nearest = next(path for path in (folder, *folder.parents) if os.path.lexists(path))
    if not nearest.is_dir() or not os.access(nearest, os.W_OK | os.X_OK):
        raise BonsaiError(f"--record: {nearest} is not a folder that can be written to; name another")
