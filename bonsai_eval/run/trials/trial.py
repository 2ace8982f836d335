"""One trial: fork, act, freeze, grade."""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path

from bonsai_eval.agents.outside.spec import BUILTIN
from bonsai_eval.core.cancel import CancelToken
from bonsai_eval.core.changes import Change, changed_files
from bonsai_eval.core.errors import Fault
from bonsai_eval.core.events import RepairRequested
from bonsai_eval.core.metrics import UNKNOWN_TOTALS, Metrics, attempts_of, measure, occurrences, totals_of
from bonsai_eval.core.secrets import secrets_set
from bonsai_eval.core.spec import Revision
from bonsai_eval.core.text import listed
from bonsai_eval.core.trial import AgentResult, Grade, Trial, TrialSummary
from bonsai_eval.graders.base import Evidence, Grader
from bonsai_eval.graders.grading import grade_all, mark_damage, missing_programs
from bonsai_eval.graders.protected import tampered
from bonsai_eval.models.mock import MockProvider
from bonsai_eval.report.run_json import trial_entry
from bonsai_eval.run.planning.plan import TrialSpec
from bonsai_eval.run.staging.prepare import PreparedRun
from bonsai_eval.run.trials.agent import run_agent
from bonsai_eval.run.trials.judging import JudgeClient
from bonsai_eval.run.trials.model import TrialModel
from bonsai_eval.run.trials.redaction import Redaction, why_unreadable
from bonsai_eval.run.trials.resources import Resources
from bonsai_eval.run.trials.verdict import decide, fault_in
from bonsai_eval.store.rows import PackedTrial, pack
from bonsai_eval.tree import remove_tree
from bonsai_eval.workspace.changes import overlay_folder
from bonsai_eval.workspace.workspace import Workspace

_UNANSWERED = ("rejected", "malformed", "refused")


def run_trial(
    prepared: PreparedRun, position: int, resources: Resources, shutdown: CancelToken
) -> PackedTrial:
    """Run one trial of the plan, and return its rows for the store. Raises Cancelled on shutdown."""
    trial_spec = prepared.plan.trial_spec(position)
    runner = TrialRunner(prepared, trial_spec, resources, shutdown)
    keep_at = None
    try:
        trial, metrics = runner.grade(runner.act())
        keep_at = _place_to_keep(prepared, trial)
    finally:
        kept = runner.end(keep_at)
    if kept:
        trial = replace(trial, worktree_path=str(keep_at))
    task = runner.redaction.shown(trial_spec.task)
    return pack(trial, _summary(trial, metrics, task.tags), trial_entry(task, trial, metrics))


class TrialRunner:
    """One trial in its forked worktree. `act` and `grade` are separate, for the API's forks."""

    def __init__(
        self, prepared: PreparedRun, trial_spec: TrialSpec, resources: Resources, shutdown: CancelToken
    ) -> None:
        self._prepared, self._trial_spec = prepared, trial_spec
        self._resources, self._shutdown = resources, shutdown
        task, isolation = trial_spec.task, prepared.plan.isolation
        self._missing = missing_programs(task.graders, isolation)
        self._patch = _patch_of(trial_spec) if prepared.plan.options.mode == "mock" else None
        self._unstored: Sequence[Change] = ()
        self._model: TrialModel | None = None
        self.redaction = Redaction(resources.agents.secrets_for(task), resources.agents.given_secrets(task))
        self.started = time.monotonic()
        self.workspace = resources.pool.fork(prepared.starting_states[task.id], isolation, task.network)

    def act(self) -> AgentResult:
        """Run the agent, or for `regrade` restore its stored result into the worktree."""
        if self._resources.regrading:
            stored = self._resources.regrading.trial(self._trial_spec.id).agent_result
            agent_result = self.redaction.restore(stored, self._trial_spec.task)
            self._unstored = self.workspace.apply(agent_result.changes)
        else:
            plan, trial_spec, resources = self._prepared.plan, self._trial_spec, self._resources
            self._model = TrialModel(plan, trial_spec, self.workspace, resources)
            if self._patch and isinstance(self._model.provider, MockProvider):
                folder = overlay_folder(self._prepared.inputs, self._patch.rev)
                self._model.provider.apply_patch = partial(self.workspace.overlay, folder)
            agent_result = run_agent(
                plan, trial_spec, self.workspace, resources, self._model, self.started, self._shutdown
            )
        return replace(agent_result, unmetered=True) if self._is_unmetered(agent_result) else agent_result

    def _is_unmetered(self, agent_result: AgentResult) -> bool:
        """Whether usage is unknown: an outside agent that the gateway never answered may use any model."""
        plan, task, agents = self._prepared.plan, self._trial_spec.task, self._resources.agents
        # In a regrade, the agents' tables may be gone.
        if agents.is_builtin(task) if agents.programs else plan.identity.agent == BUILTIN:
            return False
        attempts = attempts_of(agent_result.events)
        if any(a.lane != "embedding" and a.status not in _UNANSWERED for a in attempts):
            return False
        offline = task.network == "deny" and plan.isolation.kind != "none"
        # An agent that crashed with no network cannot have reached a model, so its usage is zero.
        return not (offline and agent_result.ending.status == "error")

    def grade(self, agent_result: AgentResult) -> tuple[Trial, Metrics]:
        plan, task = self._prepared.plan, self._trial_spec.task
        own_files = (
            agent_result.peer.primary_changed_files
            if agent_result.peer
            else changed_files(agent_result.changes)
        )
        judge_client = JudgeClient(
            plan, self._resources, self._trial_spec.id, self._model, self._shutdown, agent_result
        )
        scripted = plan.options.mode == "mock"
        evidence = Evidence(
            agent_result,
            own_files,
            self.workspace,
            self._prepared.inputs,
            self._shutdown,
            self._missing,
            task.world,
            ask_judge=judge_client,
            fresh_fork=self._fresh_fork,
            solution=task.mock,
            prompt="\n".join([task.prompt, *task.turns]),
            scripted_messages=task.scripted_messages,
            was_patched=self._patch is not None,
        )
        self.workspace.variables = secrets_set(task.secrets)  # Only now, since the agent has stopped.
        kept = self._resources.kept_grades
        grades = kept.grade_all(self._trial_spec, evidence) if kept else grade_all(task.graders, evidence)
        if fault := fault_in(task, agent_result, scripted):
            grades = mark_damage(task.graders, grades, evidence)
        if self._unstored or agent_result.redacted:
            grades = tuple(_void_if_evidence_lost(task.graders, grades, agent_result, self._unstored))
        self._shutdown.check()
        agent_result = self._model.close(agent_result) if self._model else agent_result
        metrics = measure(agent_result.events, agent_result.duration_ms, task.budgets.cache_warmup_turns)
        trial = _decided_trial(self._trial_spec, agent_result, grades, metrics, fault, scripted=scripted)
        if refused := self.workspace.refused_hosts.union(agent_result.refused_hosts):
            trial = _with_refusals(trial, sorted(refused))
        if self._model:
            self._model.save(trial, fault)
        return self.redaction.hide(trial), metrics

    def end(self, keep_at: Path | None = None) -> bool:
        """Release the worktree, and say whether it was kept."""
        try:
            self._resources.pool.release(self.workspace, keep_at)
        except Fault:
            if keep_at is None:
                raise
            remove_tree(keep_at)  # The disk is full: give up the worktree, and keep the verdict.
            return False
        if keep_at:
            self.redaction.scrub(keep_at)
        return keep_at is not None

    @contextmanager
    def _fresh_fork(self) -> Iterator[Workspace]:
        task, pool = self._trial_spec.task, self._resources.pool
        workspace = pool.fork(
            self._prepared.starting_states[task.id], self._prepared.plan.isolation, task.network
        )
        workspace.variables = self.workspace.variables
        try:
            yield workspace
        finally:
            pool.release(workspace, None)


def _patch_of(trial_spec: TrialSpec) -> Revision | None:
    """The script's `patch`, unless the autonomy forbids every change."""
    task = trial_spec.task
    script = task.script(trial_spec.repetition) if task.autonomy != "ask" else None
    return script.patch if script and isinstance(script.patch, Revision) else None


def _void_if_evidence_lost(
    graders: Sequence[Grader], grades: Sequence[Grade], agent_result: AgentResult, unstored: Sequence[Change]
) -> Iterator[Grade]:
    """Make a grade inconclusive if regrade could not restore a secret or a file that its grader reads."""
    for grader, grade in zip(graders, grades, strict=True):
        # A judge's stored answer is used only for the very same evidence, so redaction cannot mislead it.
        if not grade.question and (reason := why_unreadable(grader, agent_result)):
            yield grade.voided(reason)
        elif unstored and "worktree" in grader.reads:
            name = unstored[0].name
            yield grade.voided(
                f"the store does not hold the content of `{name}`, so the final state cannot be rebuilt"
            )
        else:
            yield grade


def _decided_trial(
    trial_spec: TrialSpec,
    agent_result: AgentResult,
    grades: tuple[Grade, ...],
    metrics: Metrics,
    fault: str | None,
    *,
    scripted: bool,
) -> Trial:
    """Check the budgets and protected files, and decide the outcome."""
    task, attempts = trial_spec.task, attempts_of(agent_result.events)
    totals = UNKNOWN_TOTALS if agent_result.unmetered else totals_of(attempts, scripted=scripted)
    strict = totals_of(attempts) if metrics.uncached_prompt_tokens is None else totals
    violations = task.budgets.violations(metrics, strict, unmetered=agent_result.unmetered)
    if spent := agent_result.ending.spent:
        violations = [spent, *(violation for violation in violations if violation.budget != spent.budget)]
    protected = tampered(task.protected, agent_result.changes)
    outcome, reasons = decide(task, agent_result, grades, violations, protected, fault, scripted=scripted)
    retryable = all(grade.retryable for grade in grades if grade.severity == "required")
    return Trial(
        trial_spec.position,
        trial_spec.id,
        task.id,
        trial_spec.repetition,
        agent_result,
        grades,
        tuple(violations),
        totals,
        outcome,
        reasons,
        protected,
        retryable=retryable or bool(fault),
    )


def _with_refusals(trial: Trial, hosts: Sequence[str]) -> Trial:
    """Name the hosts that `network` refused. They decide nothing, but may explain a failure."""
    hint = f"network: refused {listed([f'`{host}`' for host in hosts])}"
    reasons = trial.reasons if trial.outcome == "passed" else (*trial.reasons, hint)
    return replace(trial, refused_hosts=tuple(hosts), reasons=reasons)


def _place_to_keep(prepared: PreparedRun, trial: Trial) -> Path | None:
    keep = prepared.plan.options.keep
    if keep == "none" or (keep == "failed" and trial.outcome == "passed"):
        return None
    place = prepared.folder / "worktrees" / trial.id
    remove_tree(place)
    return place


def _summary(trial: Trial, metrics: Metrics, tags: Sequence[str]) -> TrialSummary:
    return TrialSummary(
        trial.position,
        trial.id,
        trial.task_id,
        trial.repetition,
        trial.outcome,
        trial.reasons,
        trial.totals,
        metrics.logical_turns,
        occurrences(trial.agent_result.events, RepairRequested),
        metrics.duration_ms,
        trial.mean_score,
        tuple(tags),
        trial.user,
    )
