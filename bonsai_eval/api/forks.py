"""Single trials, for a harness that does its own scheduling and record-keeping."""

import tempfile
import time
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Self, Unpack

from bonsai_eval.api.options import Options, StrPath, run_options
from bonsai_eval.api.runs import TrialResult
from bonsai_eval.api.suites import one_suite
from bonsai_eval.core.cancel import CancelToken
from bonsai_eval.core.errors import UsageError
from bonsai_eval.core.text import suggest, well_formed
from bonsai_eval.core.trial import Conduct, Ending
from bonsai_eval.providers.purse import Purse
from bonsai_eval.run.batch import plan_suites
from bonsai_eval.run.planning.plan import Slot
from bonsai_eval.run.staging.stage import staged
from bonsai_eval.run.trials.resources import resources_for
from bonsai_eval.run.trials.trial import Underway

# The graders that need nothing but the worktree and the reply.
_OF_FINAL_STATE = {"assertion", "changed-files", "file-state", "sqlite-diff", "test-pass"}
_OF_WHOLE_RUNS = {"baseline", "cluster", "keep"}
_NOT_METERED = {"cache_warmup_turns", "max_duration_ms"}


class Fork:
    """A private copy of a task's starting state. Let the task's agent work in it, or do the work yourself."""

    def __init__(self, slot: Slot, underway: Underway, cancel: CancelToken) -> None:
        self._slot, self._cancel = slot, cancel
        self._held: Underway | None = underway
        self._conduct: Conduct | None = None
        self._graded = False
        self.prompt = slot.task.prompt

    @property
    def _underway(self) -> Underway:
        if self._held is None:  # Its folder may be another trial's by now.
            raise UsageError("this fork has ended; use it only inside its `with` block")
        return self._held

    @property
    def path(self) -> Path:
        return self._underway.workspace.lend()

    def run_agent(self) -> str:
        """Run the task's own agent, once, and return its final reply, with its secrets redacted."""
        if self._conduct or self._graded:
            raise UsageError("this fork has been worked in already; take another")
        self._conduct = self._underway.act()
        return self._underway.redaction.secrets.redact(self._conduct.ending.output)

    def cancel(self) -> None:
        """Stop `run_agent` or `grade` from another thread. It raises Cancelled."""
        self._cancel.cancel("shutdown")

    def grade(self, reply: str = "", *, ignore_budgets: bool = False) -> TrialResult:
        """Judge the work, once. Unless it was `run_agent`'s, what only a record shows is inconclusive."""
        underway = self._underway
        if self._graded:  # Hidden tests, and what they wrote, would count as the agent's work.
            raise UsageError("this fork has been graded already; take another")
        slot, doubts = self._slot, () if self._conduct else tuple(self._unseen(ignore_budgets))
        if doubts:
            return TrialResult(slot.id, slot.task.id, slot.repetition, "inconclusive", doubts)
        self._graded = True
        trial, _ = underway.grade(self._conduct or self._work_of_another(reply, ignore_budgets))
        return TrialResult(slot.id, slot.task.id, slot.repetition, trial.outcome, trial.reasons)

    def _unseen(self, ignore_budgets: bool) -> Iterator[str]:
        task = self._slot.task
        for grader in task.graders:
            if grader.severity == "required" and grader.type not in _OF_FINAL_STATE:
                yield f"{grader.type}: needs the record of an agent that bonsai ran"
        if not ignore_budgets and (budgets := sorted(task.budgets.declared().keys() - _NOT_METERED)):
            yield f"{', '.join(budgets)}: not measured in work done elsewhere; see `ignore_budgets`"

    def _work_of_another(self, reply: str, ignore_budgets: bool) -> Conduct:
        duration_ms = 0 if ignore_budgets else int(1000 * (time.monotonic() - self._underway.started))
        return Conduct(
            Ending("completed", well_formed(reply)), (), self._underway.workspace.freeze(), duration_ms
        )


class Workbench:
    """A suite with its starting states prepared, in a temporary folder. Threads may share it."""

    def __init__(self, suite: StrPath, **options: Unpack[Options]) -> None:
        for name in sorted(options.keys() & _OF_WHOLE_RUNS):
            raise UsageError(f"`{name}` has no effect on single trials; use `bonsai eval` or `run_suite`")
        ((plan, _),) = plan_suites([one_suite(suite)], run_options(options))
        self._cancel = CancelToken()
        self._all_graded = True  # Of the forks that have ended.
        with ExitStack() as stack:
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="bonsai-")))
            self._stage = stack.enter_context(staged(plan, folder, self._cancel))
            self._resources = stack.enter_context(
                resources_for(self._stage, Purse(plan.options.max_cost_micros))
            )
            self._stack = stack.pop_all()
        self._first_positions = {task.id: index * plan.repetitions for index, task in enumerate(plan.tasks)}

    @contextmanager
    def fork(self, task_id: str, repetition: int = 1) -> Iterator[Fork]:
        """However the block ends, the fork and its processes are gone after it."""
        plan = self._stage.plan
        if self._cancel.cancelled:
            raise UsageError("this workbench is closed; fork only inside its `with` block")
        if task_id not in self._first_positions:
            raise UsageError(
                f"suite `{plan.suite.id}` has no task `{task_id}`; {suggest(task_id, self._first_positions)}"
            )
        if not 1 <= repetition <= plan.repetitions:
            raise UsageError(
                f"there is no repetition {repetition} of {plan.repetitions}; raise `repetitions`"
            )
        slot = plan.slot(self._first_positions[task_id] + repetition - 1)
        with self._cancel.child() as cancel:
            underway = Underway(self._stage, slot, self._resources, cancel)
            fork = Fork(slot, underway, cancel)
            try:
                yield fork
            finally:
                fork._held = None
                self._all_graded &= fork._graded
                underway.end()

    def close(self) -> None:
        self._cancel.cancel("shutdown")
        with self._stack:
            if record := self._stage.plan.options.record:
                from bonsai_eval.providers.replay.folder import release_recordings

                if note := release_recordings(Path(record), self._stage.folder, complete=self._all_graded):
                    warnings.warn(note.partition("\n")[0], stacklevel=2)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
