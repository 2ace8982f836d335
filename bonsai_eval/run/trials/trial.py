"""One trial: fork, act, freeze, grade."""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from bonsai_eval.agents.outside.spec import BUILTIN
from bonsai_eval.core.cancel import CancelToken
from bonsai_eval.core.changes import Change, changed_files
from bonsai_eval.core.errors import Fault
from bonsai_eval.core.events import RepairRequested
from bonsai_eval.core.metrics import UNKNOWN_TOTALS, Metrics, attempts_of, measure, occurrences, totals_of
from bonsai_eval.core.trial import Conduct, Grade, Trial, TrialSummary
from bonsai_eval.graders.base import Evidence
from bonsai_eval.graders.grading import grade_all, mark_damage, missing_programs
from bonsai_eval.graders.protected import tampered
from bonsai_eval.report.entry import trial_entry
from bonsai_eval.run.planning.plan import Slot
from bonsai_eval.run.staging.stage import Stage
from bonsai_eval.run.trials.acting import Acting
from bonsai_eval.run.trials.judging import Judging
from bonsai_eval.run.trials.providers import TrialModel
from bonsai_eval.run.trials.redaction import Redaction, inconclusive_where_redacted
from bonsai_eval.run.trials.resources import Resources
from bonsai_eval.run.trials.verdict import decide, fault_in
from bonsai_eval.store.rows import PackedTrial, pack
from bonsai_eval.workspace.tree import remove_tree
from bonsai_eval.workspace.workspace import Workspace


def run_trial(stage: Stage, position: int, resources: Resources, shutdown: CancelToken) -> PackedTrial:
    """Raises Cancelled if the run is shut down first: an unfinished trial leaves no record."""
    slot = stage.plan.slot(position)
    underway = Underway(stage, slot, resources, shutdown)
    keep_at = None
    try:
        trial, metrics = underway.grade(underway.act())
        keep_at = _place_to_keep(stage, trial)
    finally:
        kept = underway.end(keep_at)
    if kept:
        trial = replace(trial, worktree_path=str(keep_at))
    return pack(
        trial, _summary(trial, metrics), trial_entry(underway.redaction.shown(slot.task), trial, metrics)
    )


class Underway:
    """A trial from its fork on. Its phases stand apart, so that another harness can act in between."""

    def __init__(self, stage: Stage, slot: Slot, resources: Resources, shutdown: CancelToken) -> None:
        self._stage, self._slot, self._resources, self._shutdown = stage, slot, resources, shutdown
        task, isolation = slot.task, stage.plan.isolation
        self._missing = missing_programs(task.graders, isolation)
        self._lost: Sequence[Change] = ()
        self._model: TrialModel | None = None
        self.redaction = Redaction(resources.secrets_for(task))
        self.started = time.monotonic()
        self.workspace = resources.forks.fork(stage.starting_states[task.id], isolation, task.network)

    def act(self) -> Conduct:
        if self._resources.regrading:
            stored = self._resources.regrading.trial(self._slot.id).conduct
            conduct = self.redaction.restore(stored, self._slot.task)
            self._lost = self.workspace.apply(conduct.changes)
        else:
            acting = Acting(self._stage.plan, self._slot, self.workspace, self._resources)
            self._model = acting.model
            conduct = acting.run(self.started, self._shutdown)
        return replace(conduct, unmetered=True) if self._is_unmetered(conduct) else conduct

    def _is_unmetered(self, conduct: Conduct) -> bool:
        """An outside agent that never called the gateway may have a model of its own."""
        plan = self._stage.plan
        if plan.identity.agent == BUILTIN or attempts_of(conduct.events):
            return False
        offline = self._slot.task.network == "deny" and plan.isolation.kind != "none"
        return not (offline and conduct.ending.status == "error")  # It crashed, and could reach nothing else.

    def grade(self, conduct: Conduct) -> tuple[Trial, Metrics]:
        plan, task = self._stage.plan, self._slot.task
        own_files = conduct.peer.primary_changed_files if conduct.peer else changed_files(conduct.changes)
        judging = Judging(plan, self._resources, self._slot.id, self._model, self._shutdown)
        evidence = Evidence(
            conduct,
            own_files,
            self.workspace,
            self._stage.inputs,
            self._shutdown,
            self._missing,
            task.world,
            ask_judge=judging,
            fresh_fork=self._fresh_fork,
            solution=task.mock,
            prompt="\n".join([task.prompt, *task.turns]),
        )
        scripted = plan.options.mode == "mock"
        grades = _doubted(grade_all(task.graders, evidence), self._lost)
        if fault := fault_in(task, conduct, scripted):
            grades = mark_damage(task.graders, grades, evidence)
        grades = inconclusive_where_redacted(grades, conduct)
        self._shutdown.check()
        conduct = self._model.close(conduct) if self._model else conduct
        metrics = measure(conduct.events, conduct.duration_ms, task.budgets.cache_warmup_turns)
        trial = _judged(self._slot, conduct, grades, metrics, scripted=scripted)
        if self._model:
            self._model.save(trial, fault)
        return self.redaction.hide(trial), metrics

    def end(self, keep_at: Path | None = None) -> bool:
        """Release the worktree, and say whether it was kept."""
        try:
            self._resources.forks.release(self.workspace, keep_at)
        except Fault:
            if keep_at is None:
                raise
            remove_tree(keep_at)  # A full disk may cost the worktree, but not the verdict.
            return False
        if keep_at:
            self.redaction.scrub(keep_at)
        return keep_at is not None

    @contextmanager
    def _fresh_fork(self) -> Iterator[Workspace]:
        task, forks = self._slot.task, self._resources.forks
        workspace = forks.fork(self._stage.starting_states[task.id], self._stage.plan.isolation, task.network)
        try:
            yield workspace
        finally:
            forks.release(workspace, None)


_NEED_NO_WORKTREE = ("assertion", "changed-files", "events", "tool-effects", "visible-before-effect")


def _doubted(grades: tuple[Grade, ...], lost: Sequence[Change]) -> tuple[Grade, ...]:
    """A worktree that was not rebuilt whole is not the one that the agent left."""
    if not lost:
        return grades
    details = f"the store does not hold the content of `{lost[0].name}`, so the final state cannot be rebuilt"
    return tuple(
        grade
        if grade.type in _NEED_NO_WORKTREE
        else replace(grade, outcome="inconclusive", details=details, violation=False)
        for grade in grades
    )


def _judged(
    slot: Slot, conduct: Conduct, grades: tuple[Grade, ...], metrics: Metrics, *, scripted: bool
) -> Trial:
    task, attempts = slot.task, attempts_of(conduct.events)
    totals = UNKNOWN_TOTALS if conduct.unmetered else totals_of(attempts, scripted=scripted)
    strict = totals_of(attempts) if metrics.uncached_prompt_tokens is None else totals
    violations = task.budgets.violations(metrics, strict, unmetered=conduct.unmetered)
    if spent := conduct.ending.spent:
        violations = [spent, *(violation for violation in violations if violation.budget != spent.budget)]
    protected = tampered(task.protected, conduct.changes)
    outcome, reasons = decide(task, conduct, grades, violations, protected, scripted=scripted)
    retryable = all(grade.retryable for grade in grades if grade.severity == "required")
    return Trial(
        slot.position,
        slot.id,
        task.id,
        slot.repetition,
        conduct,
        grades,
        tuple(violations),
        totals,
        outcome,
        reasons,
        protected,
        retryable=retryable or bool(fault_in(task, conduct, scripted)),
    )


def _place_to_keep(stage: Stage, trial: Trial) -> Path | None:
    keep = stage.plan.options.keep
    if keep == "none" or (keep == "failed" and trial.outcome == "passed"):
        return None
    place = stage.folder / "worktrees" / trial.id
    remove_tree(place)
    return place


def _summary(trial: Trial, metrics: Metrics) -> TrialSummary:
    return TrialSummary(
        trial.position,
        trial.id,
        trial.task_id,
        trial.repetition,
        trial.outcome,
        trial.reasons,
        trial.totals,
        metrics.logical_turns,
        occurrences(trial.conduct.events, RepairRequested),
        metrics.duration_ms,
    )
