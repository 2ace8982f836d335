"""Running a suite, and comparing runs."""

import json
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Unpack

from bonsai_eval.api.options import Options, StrPath, run_options
from bonsai_eval.api.suites import one_suite
from bonsai_eval.core.cancel import CancelToken
from bonsai_eval.core.run import DEFAULT_OUT
from bonsai_eval.core.trial import Outcome
from bonsai_eval.report.comparison import compare_stored
from bonsai_eval.run.batch import plan_suites
from bonsai_eval.run.session import Watcher
from bonsai_eval.run.start import start_run
from bonsai_eval.store.locate import find_run


@dataclass(frozen=True, slots=True)
class TrialResult:
    id: str
    task_id: str
    repetition: int
    outcome: Outcome
    reasons: tuple[str, ...]

    @property
    def passed(self) -> bool:
        return self.outcome == "passed"


@dataclass(frozen=True, slots=True)
class Run:
    folder: Path
    passed: bool  # It is complete, and either its baseline's gate or, without one, every trial passed.
    trials: tuple[TrialResult, ...]

    def report(self) -> dict[str, Any]:
        return dict(json.loads((self.folder / "report.json").read_bytes()))


def run_suite(suite: StrPath, **options: Unpack[Options]) -> Run:
    """Do what `bonsai eval` does, printing nothing."""
    ((plan, baseline),) = plan_suites([one_suite(suite)], run_options(options))
    finished = start_run(plan, baseline, Watcher(), CancelToken())
    result = finished.result
    trials = tuple(TrialResult(t.id, t.task_id, t.repetition, t.outcome, t.reasons) for t in result.trials)
    return Run(finished.folder, finished.ok and (finished.gate is not None or not result.failed), trials)


def compare_runs(
    before: Run | StrPath, after: Run | StrPath, *, out: StrPath = DEFAULT_OUT
) -> dict[str, Any]:
    """What `bonsai eval compare --json` prints."""
    a, b = (
        run.folder if isinstance(run, Run) else find_run(os.fspath(run), Path(out)) for run in (before, after)
    )
    return compare_stored(a, b).to_json()
