"""Single trials, for a harness that does its own scheduling and record-keeping."""

import tempfile
import time
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Self, Unpack

from bonsai_eval.api.runs import TrialResult, one_suite, run_options
from bonsai_eval.core.cancel import CancelToken
from bonsai_eval.core.errors import UsageError
from bonsai_eval.core.text import suggest, well_formed
from bonsai_eval.core.trial import AgentResult, Ending
from bonsai_eval.models.meter import RunBudget
from bonsai_eval.run.batch import plan_batch
from bonsai_eval.run.options import Options, StrPath
from bonsai_eval.run.planning.plan import TrialSpec
from bonsai_eval.run.staging.prepare import prepare_run
from bonsai_eval.run.trials.resources import resources_for
from bonsai_eval.run.trials.trial import TrialRunner

_RUN_ONLY_OPTIONS = {"baseline", "cluster", "keep", "label"}
_UNMETERED_BUDGETS = {"cache_warmup_turns", "max_duration_ms"}


class Fork:
    """A private copy of a task's starting state. Let the task's agent work in it, or do the work yourself."""

    def __init__(self, trial_spec: TrialSpec, runner: TrialRunner, cancel: CancelToken) -> None:
        self._trial_spec, self._cancel = trial_spec, cancel
        self._open_runner: TrialRunner | None = runner
        self._agent_result: AgentResult | None = None
        self._graded = False
        self.prompt = trial_spec.task.prompt

    @property
    def _runner(self) -> TrialRunner:
        if self._open_runner is None:  # The worktree is back in the pool, and may be in use.
            raise UsageError("this fork has ended; use it only inside its `with` block")
        return self._open_runner

    @property
    def path(self) -> Path:
        return self._runner.workspace.writable_root()

    def run_agent(self) -> str:
        """Run the task's own agent, once, and return its final reply, with its secrets redacted."""
        if self._agent_result or self._graded:
            raise UsageError("this fork has been worked in already; take another")
        self._agent_result = self._runner.act()
        return self._runner.redaction.secrets.redact(self._agent_result.ending.output)

    def cancel(self) -> None:
        """Stop `run_agent` or `grade` from another thread. It raises Cancelled."""
        self._cancel.cancel("shutdown")

    def grade(self, reply: str = "", *, ignore_budgets: bool = False) -> TrialResult:
        """Grade the work, once. Without `run_agent`, a task that needs a transcript is inconclusive."""
        runner = self._runner
        if self._graded:  # Hidden tests, and what they wrote, would count as the agent's work.
            raise UsageError("this fork has been graded already; take another")
        spec = self._trial_spec
        if not self._agent_result and (reasons := tuple(self._unmeasurable(ignore_budgets))):
            return TrialResult(spec.id, spec.task.id, spec.repetition, "inconclusive", reasons)
        self._graded = True
        trial, _ = runner.grade(self._agent_result or self._callers_work(reply, ignore_budgets))
        return TrialResult(spec.id, spec.task.id, spec.repetition, trial.outcome, trial.reasons)

    def _unmeasurable(self, ignore_budgets: bool) -> Iterator[str]:
        task = self._trial_spec.task
        if task.user:
            yield "user: talks only to an agent that bonsai runs"
        for grader in task.graders:
            if grader.severity == "required" and not grader.reads_only_final_state:
                yield f"{grader.type}: needs the record of an agent that bonsai ran"
        if not ignore_budgets and (budgets := sorted(task.budgets.declared().keys() - _UNMETERED_BUDGETS)):
            yield f"{', '.join(budgets)}: not measured in work done elsewhere; see `ignore_budgets`"

    def _callers_work(self, reply: str, ignore_budgets: bool) -> AgentResult:
        duration_ms = 0 if ignore_budgets else int(1000 * (time.monotonic() - self._runner.started))
        return AgentResult(
            Ending("completed", well_formed(reply)), (), self._runner.workspace.freeze(), duration_ms
        )


class Workbench:
    """A suite with its starting states prepared, in a temporary folder. Threads may share it."""

    def __init__(self, suite: StrPath, **options: Unpack[Options]) -> None:
        for name in sorted(options.keys() & _RUN_ONLY_OPTIONS):
            raise UsageError(f"`{name}` has no effect on single trials; use `bonsai eval` or `run_suite`")
        plan = plan_batch([str(one_suite(suite))], run_options(options)).runs[0].plan
        self._cancel = CancelToken()
        self._all_graded = True  # Of the forks that have ended.
        with ExitStack() as stack:
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="bonsai-")))
            self._prepared = stack.enter_context(prepare_run(plan, folder, self._cancel))
            self._resources = stack.enter_context(
                resources_for(self._prepared, RunBudget(plan.options.max_cost_micros))
            )
            self._stack = stack.pop_all()
        self._first_positions = {task.id: index * plan.repetitions for index, task in enumerate(plan.tasks)}

    @contextmanager
    def fork(self, task_id: str, repetition: int = 1) -> Iterator[Fork]:
        """However the block ends, the fork and its processes are gone after it."""
        plan = self._prepared.plan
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
        trial_spec = plan.trial_spec(self._first_positions[task_id] + repetition - 1)
        with self._cancel.child() as cancel:
            runner = TrialRunner(self._prepared, trial_spec, self._resources, cancel)
            fork = Fork(trial_spec, runner, cancel)
            try:
                yield fork
            finally:
                fork._open_runner = None
                self._all_graded &= fork._graded
                runner.end()

    def close(self) -> None:
        self._cancel.cancel("shutdown")
        with self._stack:
            if record := self._prepared.plan.options.record:
                from bonsai_eval.models.replay.folder import release_recordings

                if note := release_recordings(Path(record), self._prepared.folder, complete=self._all_graded):
                    warnings.warn(note.partition("\n")[0], stacklevel=2)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
