"""`test-pass` with only the runs of its command that can decide a probe.

Most cheats leave the same files once the tests are put back, so one run serves them all. `mine` adds the
runs that it has already made.
"""

import posixpath
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field

from pydantic import PrivateAttr

from bonsai_eval.graders.base import Evidence, Grader, Verdict
from bonsai_eval.graders.test_pass import TestPass
from bonsai_eval.graders.testing.commands import TestCommand
from bonsai_eval.graders.testing.libraries import machine_must_supply
from bonsai_eval.graders.testing.verdict import Execution, Grading
from bonsai_eval.run.trials.kept_grades import files_of
from bonsai_eval.workspace.workspace import Workspace


class TestRuns:
    """The runs of one task's commands, by all that went into each."""

    def __init__(self) -> None:
        self._guard = threading.Lock()
        self._locks: dict[Hashable, threading.Lock] = defaultdict(threading.Lock)
        self._runs: dict[Hashable, list[tuple[float, Execution]]] = defaultdict(list)  # With their seconds.

    def result(self, key: Hashable, limit: float, run: Callable[[], Execution], *, fresh: bool) -> Execution:
        """An earlier run if one will do. A timeout may be bad luck, so only a second one is reused."""
        with self._guard:
            lock, earlier = self._locks[key], self._runs[key]
        with lock:
            ended = [each for seconds, each in earlier if seconds < limit and not each.finished.timed_out]
            hung = [each for seconds, each in earlier if seconds >= limit and each.finished.timed_out]
            if not fresh and (usable := ended or hung[1:]):
                return usable[-1]
            started, execution = time.monotonic(), run()
            earlier.append((time.monotonic() - started, execution))
            return execution


@dataclass(frozen=True, slots=True)
class Place:
    """Where a grader stands in one trial."""

    is_cheat: bool = False  # Then only the trial's outcome matters.
    # What ran in the worktree before. It may have left more than the files' content shows, such as times.
    history: tuple[object, ...] = ()
    is_last: bool = True  # No later command could need what this one leaves.
    failed: list[Grader] = field(default_factory=list)  # The trial's graders share this.


class ProbeTestPass(TestPass):
    """A task's `test-pass` grader in a probe. It gives the same outcome."""

    _runs: TestRuns = PrivateAttr(default_factory=TestRuns)
    _place: Place = PrivateAttr(default_factory=Place)
    _fresh: bool = PrivateAttr(False)  # Its runs are added to `_runs`, but none is taken from there.

    def grade(self, evidence: Evidence) -> Verdict:
        if self._place.is_cheat and self._place.failed:
            return Verdict("failed", "not run, since another grader has failed")
        if self.missing_programs(lambda program: program not in evidence.missing_programs):
            return super().grade(evidence)
        verdict = self._verdict(evidence)
        if verdict.outcome == "failed" and self.threshold == 1:
            self._place.failed.append(self)
        return verdict

    def _verdict(self, evidence: Evidence) -> Verdict:
        return ProbeGrading(self, evidence).grade()


def sharing_runs(graders: Sequence[Grader]) -> list[Grader]:
    """The graders for all of one task's probes."""
    return [
        ProbeTestPass.model_construct(grader.model_fields_set, **dict(grader))
        if type(grader) is TestPass
        else grader
        for grader in graders
    ]


def in_one_trial(graders: Sequence[Grader], history: tuple[object, ...], *, is_cheat: bool) -> list[Grader]:
    placed, failed = list(graders), list[Grader]()
    running = [index for index, grader in enumerate(graders) if grader.runs_commands]
    for index in running:
        if isinstance(grader := graders[index], ProbeTestPass):
            placed[index] = grader = grader.model_copy()
            grader._place = Place(is_cheat, history, index == running[-1], failed)
        history = (*history, index)
    return placed


class ProbeGrading(Grading):
    def __init__(self, grader: ProbeTestPass, evidence: Evidence) -> None:
        super().__init__(grader, evidence)
        self._runs, self._place, self._fresh = grader._runs, grader._place, grader._fresh
        self._needs_no_score = self._place.is_cheat and grader.threshold == 1

    def verdict(self) -> Verdict:
        return (self._needs_no_score and self._failure_when_put_back()) or super().verdict()

    def scored(self, verdict: Verdict, own: Execution, copy: Workspace | None = None) -> Verdict:
        return verdict if self._needs_no_score else super().scored(verdict, own, copy)

    def _failure_when_put_back(self) -> Verdict | None:
        """Fail a cheat on the second of its two runs, where the first could not change that."""
        workspace, harness = self._evidence.workspace, self._harness
        self._lay_over(workspace, self._hidden)
        restoration = self._restoration()
        # A merged file or a new folder stays in the copy, so that no other cheat would share its run.
        is_shared = restoration and all(
            text is None and posixpath.dirname(path) in harness.files for path, text in restoration.items()
        )
        if not is_shared or not self._at_start.runs or self._may_be_inconclusive:
            return None
        with self._copy(restoration) as copy:
            verdict = self._second_verdict(copy, restoration, "")
        return verdict if verdict.outcome == "failed" else None

    @property
    def _may_be_inconclusive(self) -> bool:
        return any(
            machine_must_supply(name, is_python, self._harness, self._evidence.prompt, "")
            for name in self._at_start.missing
            for is_python in (True, False)
        )

    def _execute(self, workspace: Workspace, *readings: TestCommand) -> Execution:
        def run() -> Execution:
            return self._run(workspace, *readings)

        if (files := files_of(workspace.changes())) is None:
            return run()
        is_start = len(readings) == 1  # Any other run has a reading of the agent's files too.
        key = (
            *(self._grader.command, self._grader.results, self._needs_names, self._all_hidden),
            *(files, () if is_start else self._place.history),
        )
        is_needed_later = workspace is self._evidence.workspace and not self._place.is_last
        return self._runs.result(key, self._seconds, run, fresh=self._fresh or is_needed_later)

    def _run(self, workspace: Workspace, *readings: TestCommand) -> Execution:
        return super()._execute(workspace, *readings)
