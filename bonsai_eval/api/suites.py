"""Loading a suite, to see what it would run."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Unpack

from bonsai_eval.api.options import Options, StrPath, run_options
from bonsai_eval.core.errors import UsageError
from bonsai_eval.core.trial import trial_id
from bonsai_eval.run.batch import load_suites
from bonsai_eval.suite.find import find_suites
from bonsai_eval.suite.select import select_tasks


@dataclass(frozen=True, slots=True)
class PlannedTrial:
    id: str
    task_id: str
    repetition: int
    prompt: str
    tags: tuple[str, ...]


@dataclass(frozen=True, slots=True)
class LoadedSuite:
    id: str
    path: Path
    repetitions: int
    trials: tuple[PlannedTrial, ...]


def load_suite(suite: StrPath, **options: Unpack[Options]) -> LoadedSuite:
    """Check a suite, named as for `--suite`, and list its trials. None runs."""
    chosen = run_options(options)
    (loaded,) = load_suites([one_suite(suite)], chosen.consent)
    repetitions = chosen.repetitions or loaded.repetitions
    trials = tuple(
        PlannedTrial(trial_id(task.id, number, repetitions), task.id, number, task.prompt, tuple(task.tags))
        for task in select_tasks(loaded, chosen.task, chosen.tag)
        for number in range(1, repetitions + 1)
    )
    return LoadedSuite(loaded.id, loaded.path, repetitions, trials)


def one_suite(suite: StrPath) -> Path:
    first, *others = find_suites(os.fspath(suite))
    if others:
        raise UsageError(f"{suite} holds several suites; name one, such as {first}")
    return first
