"""Checking a run's folder of recordings, before any trial starts."""

import os
from collections.abc import Sequence
from pathlib import Path

from bonsai_eval.core.errors import BonsaiError
from bonsai_eval.providers.replay.folder import Recordings, recording_name, survey
from bonsai_eval.run.planning.cast import Cast
from bonsai_eval.run.planning.options import RunOptions
from bonsai_eval.suite.task import Task


def recordings_for(
    suite_id: str, tasks: Sequence[Task], repetitions: int, cast: Cast, options: RunOptions
) -> Recordings | None:
    """Those that a replay plays. A run that is to make them has none."""
    if options.record:
        _check_writable(Path(options.record))
    if not options.replay_dir:
        return None
    rounds = range(1, repetitions + 1)
    agents = {recording_name(suite_id, task.id, n): cast.name_for(task) for task in tasks for n in rounds}
    recordings = survey(Path(options.replay_dir), agents)
    if options.max_cost is not None and not recordings.priced:
        raise BonsaiError("--max-cost cannot be enforced, because not every recorded reply has a cost")
    return recordings


def _check_writable(folder: Path) -> None:
    """Before a live run spends anything."""
    nearest = next(path for path in (folder, *folder.parents) if os.path.lexists(path))
    if not nearest.is_dir() or not os.access(nearest, os.W_OK | os.X_OK):
        raise BonsaiError(f"--record: {nearest} is not a folder that can be written to; name another")
