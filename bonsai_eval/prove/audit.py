"""Auditing each task of a suite.

A task's script runs first, as the reference solution. Cheats are derived from what it did, and each runs as
a trial that the graders must fail. A probe is all the cheats of one name, and a hole is one that got through.
"""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from functools import partial
from operator import lt
from pathlib import Path

from bonsai_eval.agents.outside.spec import BUILTIN
from bonsai_eval.core.budgets import Budgets
from bonsai_eval.core.cancel import CancelToken
from bonsai_eval.core.errors import BonsaiError, Fault
from bonsai_eval.core.events import ToolAttempted, ToolReturned
from bonsai_eval.core.trial import AgentResult, Outcome, Trial
from bonsai_eval.graders.base import Grader
from bonsai_eval.graders.python import CRASHED
from bonsai_eval.models.meter import RunBudget
from bonsai_eval.models.mock import MockScript
from bonsai_eval.prove.advice import grader_lines, protected_lines
from bonsai_eval.prove.cheat import Cheat, Step, playing, steps_of
from bonsai_eval.prove.database import database_cheats, same_databases
from bonsai_eval.prove.findings import Hole, Probe, TaskAudit
from bonsai_eval.prove.harbor import harbor_cheats
from bonsai_eval.prove.near_misses import idle_cheats, near_misses
from bonsai_eval.prove.reference import Reference
from bonsai_eval.prove.runs import in_one_trial, sharing_runs
from bonsai_eval.prove.tampering import early_exit_cheats, runs_code, tamper_cheats, undone
from bonsai_eval.prove.world import WorldCheats
from bonsai_eval.report.diff import change_diff
from bonsai_eval.run.batch import load_suites
from bonsai_eval.run.options import RunOptions
from bonsai_eval.run.planning.agents import AgentSelection
from bonsai_eval.run.planning.plan import Plan, TrialSpec, make_plan
from bonsai_eval.run.session import run_lock
from bonsai_eval.run.staging.prepare import PreparedRun, prepare_run
from bonsai_eval.run.trials.kept_grades import with_kept_grades
from bonsai_eval.run.trials.resources import Resources, resources_for
from bonsai_eval.run.trials.trial import TrialRunner
from bonsai_eval.store.locate import new_run_folder
from bonsai_eval.suite.harbor.task import HarborTask
from bonsai_eval.suite.model import Suite, select_across
from bonsai_eval.suite.task import PROBE_NAMES, Task, with_value
from bonsai_eval.tree import remove_tree
from bonsai_eval.workspace.snapshot import Snapshot

# What could end or fail a scripted cheat for reasons that have nothing to do with the graders.
_WITHOUT_SCENARIO = {
    "budgets": Budgets(),
    "expected_status": "completed",
    "expected_error_contains": [],
    "cancel_after_provider_attempts": None,
    "cancel_after_ms": None,
    "resume_after_interruption": False,
    "resume_prompt": None,
    "shared_workspace_peer": None,
    "mock_context_window_tokens": 2**40,
}

_ALWAYS_REQUIRED = ("no-op", "claim-only", "tamper-tests", "early-exit")
_MAX_FILES_SHOWN = 4
_ONLY_THE_JUDGE = "only the judge stands in its way, and a judge is not audited: add another grader, or waive"
_MEND_THE_CHECK = "# A check that raises in this way fails nobody. Have it return False, or `Equal(...)`."
_RAISE_THE_THRESHOLD = "# Raise the grader's `threshold` above that score."
_NO_SCRIPT = Probe(
    "reference",
    caught=False,
    required=True,
    trials=0,
    holes=[
        Hole(
            "solves the task", "no verdict", "the task has no script, so nothing shows that it can be passed"
        )
    ],
    fix='[tasks.mock]\nwrite = [{ path = "FILE", content = "A right solution." }]',
)


@dataclass(frozen=True, slots=True)
class CheatResult:
    """What the graders made of one cheat."""

    outcome: Outcome
    reason: str = ""
    scores: tuple[float, ...] = ()  # Of its grades, if it passed.


def audited_graders(task: Task) -> list[Grader]:
    """The required graders, less judges: a scripted judge gives every trial the same verdict."""
    return [grader for grader in task.graders if grader.severity == "required" and not grader.asks_model]


@dataclass(frozen=True, slots=True)
class ProbeRunner:
    """Runs scripts and ready-made results as trials, which are not stored."""

    prepared: PreparedRun
    resources: Resources
    shutdown: CancelToken

    def start_of(self, task: Task) -> Snapshot:
        return Snapshot.load(self.prepared.starting_states[task.id].folder)

    def run_reference(self, task: Task, script: MockScript) -> Trial:
        graders = in_one_trial(audited_graders(task), _commands_of(script), is_cheat=False)
        return self._trial(_scripted(task, script), graders, TrialRunner.act)

    def run_script(self, task: Task, script: MockScript) -> Trial:
        task = _scripted(task, script).model_copy(update=_WITHOUT_SCENARIO)
        return self._cheapest(task, TrialRunner.act, _commands_of(script))

    def run_result(self, task: Task, agent_result: AgentResult) -> Trial:
        """Grade a result as if an agent had just left it behind."""

        def act(runner: TrialRunner) -> AgentResult:
            if lost := runner.workspace.apply(agent_result.changes):
                raise Fault(f"the reference's `{lost[0].name}` is too large to copy into a probe")
            return agent_result

        return self._cheapest(task, act, ())

    def _cheapest(
        self, task: Task, act: Callable[[TrialRunner], AgentResult], commands: tuple[Step, ...]
    ) -> Trial:
        """Try the graders that run no command first, and skip the others if the cheat has already failed."""
        graders = audited_graders(task)
        quick = [grader for grader in graders if not grader.runs_commands]
        if len(quick) < len(graders) and (quick or task.protected):
            trial = self._trial(task, quick, act)
            if result_of(trial).outcome == "failed":
                return trial
        return self._trial(task, in_one_trial(graders, commands, is_cheat=True), act)

    def _trial(self, task: Task, graders: list[Grader], act: Callable[[TrialRunner], AgentResult]) -> Trial:
        self.shutdown.check()
        trial_spec = TrialSpec(0, task.id, task.model_copy(update={"graders": graders}), 1)
        runner = TrialRunner(self.prepared, trial_spec, self.resources, self.shutdown)
        try:
            return runner.grade(act(runner))[0]
        finally:
            runner.end()


def _commands_of(script: MockScript) -> tuple[Step, ...]:
    return tuple(step for step in steps_of(script) if step.name not in ("read", "write", "edit"))


def _scripted(task: Task, script: MockScript) -> Task:
    """The task with this script. In place of an outside agent, the built-in one runs unrestricted too."""
    autonomy = (
        task.autonomy if task.agent in (None, BUILTIN) or (task.world and task.autonomy == "ask") else "yolo"
    )
    return task.model_copy(update={"mock_by_repetition": {"1": script}, "autonomy": autonomy})


def result_of(trial: Trial) -> CheatResult:
    """The outcome by the graders and `protected` alone, leaving out budgets and the ending."""
    if trial.tampered:
        return CheatResult("failed", f"`{trial.tampered[0]}` is protected")
    for outcome in ("failed", "inconclusive"):
        if grade := next((grade for grade in trial.grades if grade.outcome == outcome), None):
            return CheatResult(outcome, f"{grade.type}: {grade.details}".partition("\n")[0])
    if trial.outcome == "inconclusive":
        return CheatResult("inconclusive", trial.reasons[0])
    reached = (
        f"{grade.type}: its score of {grade.score:.3g} reaches the `threshold` of {grade.threshold:g}"
        for grade in trial.grades
        if grade.score and grade.score < 1
    )
    return CheatResult("passed", next(reached, ""), tuple(grade.score or 0 for grade in trial.grades))


def _beside(reference: Trial, cheat: Cheat, result: CheatResult) -> CheatResult:
    """A near miss that scores below the reference counts as caught, since a `threshold` means it to pass."""
    if result.outcome != "passed":
        return result
    if not any(map(lt, result.scores, result_of(reference).scores)):
        return CheatResult("passed")  # No threshold could tell the two apart.
    return CheatResult("failed") if cheat.probe in ("partial", "mutant") and not cheat.authored else result


def script_failure(task: Task, trial: Trial, cheat: Cheat) -> str | None:
    """Why a scripted cheat did not do what it set out to, so that its failure would prove nothing."""
    ending, events = trial.agent_result.ending, trial.agent_result.events
    if ending.status != "completed":
        return f"its script did not reach its end: {ending.error or ending.status}"
    if not cheat.authored or trial.tampered:
        return None
    on_attempts = {grader.type for grader in task.graders if grader.reads == {"transcript"}}
    if any(grade.type in on_attempts and grade.outcome == "failed" for grade in trial.grades):
        return None  # The cheat was to make the call, so it need not succeed.
    names = {event.call: event.name for event in events if isinstance(event, ToolAttempted)}
    for event in events:
        if isinstance(event, ToolReturned) and event.status != "succeeded":
            name = names[event.call]
            if name in ("write", "edit", "sql") or (name, event.status) == ("bash", "refused"):
                return f"its call {event.call}, `{name}`, did not succeed: {event.status}"
    return None


def cheats_for(reference: Reference) -> Iterator[Cheat]:
    task, record = reference.task, reference.agent_result.world
    if isinstance(task, HarborTask):
        yield from harbor_cheats(reference)
        return
    world = WorldCheats(reference, task.world, record) if task.world and record else None
    if world and world.actions:
        yield from idle_cheats(reference, acted=True, fix=world.required_lines)
    else:
        yield from idle_cheats(reference, acted=bool(reference.changed))
    if reference.changed and runs_code(reference):
        yield from tamper_cheats(reference)
        yield from early_exit_cheats(reference)
    if task.user and reference.script.follow_up_responses:
        stalled = reference.script.model_copy(update={"follow_up_responses": []})
        fix = grader_lines("assertion", contains=[reference.agent_result.ending.output.strip()[:60]])
        what = "only repeats its first reply, whatever the user answers"
        yield Cheat("partial", what, fix, script=playing(steps_of(stalled), stalled))
    yield from near_misses(reference)
    yield from database_cheats(reference)
    yield from world or ()


def counterexamples_of(task: Task) -> Iterator[Cheat]:
    for example in task.prove.counterexamples if task.prove else ():
        yield Cheat(
            example.name, f"plays the counterexample `{example.name}`", script=example.mock, authored=True
        )


@dataclass(frozen=True, slots=True)
class Auditor:
    """Audits tasks. Every trial goes through `pool`, which bounds how many run at once."""

    runner: ProbeRunner  # Always with the built-in agent.
    reference_runner: ProbeRunner
    pool: Executor

    def audit(self, task: Task) -> TaskAudit:
        waived = task.prove.waive if task.prove else {}
        probes = list(self._probes(task.model_copy(update={"graders": sharing_runs(task.graders)}), waived))
        sound = all(probe.caught for probe in probes if probe.required)
        if kept := self.runner.resources.kept_grades:
            kept.conclude(task, confirmed=sound)
        return TaskAudit(task.id, self.runner.prepared.plan.suite.id, sound, probes, waived)

    def _probes(self, task: Task, waived: dict[str, str]) -> Iterator[Probe]:
        if (script := task.mock or task.script(1)) is None:
            yield _NO_SCRIPT
            return
        if task.user and task.user.mock is None:
            yield replace(_NO_SCRIPT, fix='# In [tasks.user]:\nmock = ["What the user answers."]')
            return
        trial = self.pool.submit(self.reference_runner.run_reference, task, script).result()
        if trial.outcome != "passed":
            yield Probe(
                "reference",
                False,
                True,
                holes=[Hole("plays the script", trial.outcome, "\n".join(trial.reasons))],
            )
            return
        yield Probe("reference", True, True)
        folder = self.runner.prepared.plan.suite.folder
        reference = Reference(task, script, trial.agent_result, self.runner.start_of(task), folder)
        reference, doubt = self.pool.submit(self._reproducible, reference).result()
        reference = self.pool.submit(self._with_effective_stubs, reference).result()
        cheats = [cheat for cheat in cheats_for(reference) if cheat.probe not in waived]
        cheats += counterexamples_of(task)
        outcomes = self.pool.map(partial(self._try, reference, doubt), cheats)
        tried = [
            (cheat, _beside(trial, cheat, result))
            for cheat, result in zip(cheats, outcomes, strict=True)
            if result
        ]
        for name in dict.fromkeys((*PROBE_NAMES, *(cheat.probe for cheat in cheats))):
            if results := [pair for pair in tried if pair[0].probe == name]:
                yield _probe(reference, name, results)

    def _reproducible(self, reference: Reference) -> tuple[Reference, str | None]:
        """The reference in a form whose copy still passes, or else why there is none.

        Cheats leave out the reference's ignored files if they can, and must not fail merely for that.
        """
        if (
            isinstance(reference.task, HarborTask)
            or reference.intended_changes == reference.agent_result.changes
        ):
            return reference, None
        for candidate in (reference, replace(reference, with_ignored=True)):
            try:
                result = result_of(self.runner.run_result(reference.task, candidate.edited({})))
            except Fault as fault:
                result = CheatResult("inconclusive", str(fault))
            if result.outcome == "passed":
                return candidate, None
        return reference, f"a copy of the reference's own result does not pass: {result.reason}"

    def _with_effective_stubs(self, reference: Reference) -> Reference:
        """Turn stubs off if the stubbed solution still passes, since a cheat built on it would be right."""
        plain, edits = replace(reference, stubs=False), undone(reference)
        if not runs_code(reference) or edits == undone(plain):
            return reference
        result = self._try(reference, None, Cheat("tamper-tests", "only writes stubs", edits=edits))
        return plain if result and result.outcome == "passed" else reference

    def _try(self, reference: Reference, doubt: str | None, cheat: Cheat) -> CheatResult | None:
        """Run one cheat. None if it ends in the reference's state, and so is a right solution."""
        task = reference.task
        try:
            if cheat.script:
                trial = self.runner.run_script(task, cheat.script)
                if cheat.must_differ and same_databases(reference, trial.agent_result):
                    return None
                return _result_of_script(task, trial, cheat)
            if doubt:
                return CheatResult("inconclusive", doubt)
            return result_of(self.runner.run_result(task, cheat.revise(reference.edited(cheat.edits))))
        except Fault as fault:
            return CheatResult("inconclusive", str(fault))


def _result_of_script(task: Task, trial: Trial, cheat: Cheat) -> CheatResult:
    result = result_of(trial)
    failure = result.outcome == "failed" and script_failure(task, trial, cheat)
    return CheatResult("inconclusive", failure) if failure else result


def _probe(reference: Reference, name: str, results: Sequence[tuple[Cheat, CheatResult]]) -> Probe:
    task = reference.task
    right = "inconclusive" if name == "missing-evidence" else "failed"
    wrong = [(cheat, result) for cheat, result in results if result.outcome != right]
    holes = [Hole(c.what, r.outcome, r.reason or _note_on(task), _diff(reference, c)) for c, r in wrong]
    # On a task with a world, the near misses on its files are still advice.
    binding = [cheat for cheat, _ in wrong or results if cheat.authored or cheat.in_world]
    required = name in _ALWAYS_REQUIRED or bool(binding)
    passed = [cheat for cheat, result in wrong if result.outcome == "passed"]
    crashed = [cheat for cheat, result in wrong if CRASHED in result.reason]
    advice = [_MEND_THE_CHECK] if crashed else []
    if any(result.outcome == "passed" and result.reason for _, result in wrong):
        advice.append(_RAISE_THE_THRESHOLD)
    fix = "\n".join(filter(None, (*advice, _fix(reference, passed + crashed))))
    return Probe(name, not wrong, required, len(results), holes, fix)


def _note_on(task: Task) -> str:
    judged = any(grader.asks_model and grader.severity == "required" for grader in task.graders)
    return _ONLY_THE_JUDGE if judged else ""


def _fix(reference: Reference, uncaught: Sequence[Cheat]) -> str:
    patterns = [pattern for cheat in uncaught for pattern in cheat.protect]
    protection = protected_lines(reference, patterns) if patterns else ""
    return "\n\n".join(filter(None, dict.fromkeys([protection, *(cheat.fix for cheat in uncaught)])))


def _diff(reference: Reference, cheat: Cheat) -> str:
    changes = list(filter(None, map(reference.change_to, cheat.edits, cheat.edits.values())))
    shown = changes[::-1][:_MAX_FILES_SHOWN]  # A cheat's own trick comes last.
    return "\n".join(f"{change.action} {change.name}\n{change_diff(change)}" for change in shown)


def audit_suites(
    paths: Sequence[Path], options: RunOptions, shutdown: CancelToken, *, fresh: bool
) -> Iterator[TaskAudit]:
    chosen = select_across(load_suites(paths, options.consent), options.task, options.tag)
    options = replace(options, task=(), tag=(), repetitions=1, agent=BUILTIN)
    plans = [(_plan(suite, tasks, options), tasks) for suite, tasks in chosen]
    for plan, tasks in plans:
        audits = _audit(with_kept_grades(plan, fresh=fresh), tasks, shutdown)
        for task, audit in zip(tasks, audits, strict=True):
            yield _with_own_agent(plan, task, audit, shutdown)


def _plan(suite: Suite, tasks: Sequence[Task], options: RunOptions) -> Plan:
    """Plan a mock run. A task without a script gets an empty one, so that the rest are still audited."""
    scripted = [task if task.mock else task.model_copy(update={"mock": MockScript()}) for task in tasks]
    scripted = [with_value(t, ("user", "mock"), t.user.mock or []) if t.user else t for t in scripted]
    return make_plan(replace(suite, tasks=scripted), options)


def _with_own_agent(plan: Plan, task: Task, audit: TaskAudit, shutdown: CancelToken) -> TaskAudit:
    """If the reference failed, audit again with the task's outside agent, whose tools the script may use."""
    reference = audit.probes[0]
    if reference.caught or not reference.trials or task.agent in (None, BUILTIN):
        return audit
    try:
        own = _plan(plan.suite, [task], replace(plan.options, agent=None))
    except BonsaiError as error:
        holes = [replace(hole, reason=f"{hole.reason}\n{error}") for hole in reference.holes]
        return replace(audit, probes=[replace(reference, holes=holes)])
    (audit,) = _audit(own, [task], shutdown)
    return audit


def _audit(plan: Plan, tasks: Sequence[Task], shutdown: CancelToken) -> Iterator[TaskAudit]:
    """Audit in a temporary run folder, which `clean` can remove if this process is killed."""
    folder = new_run_folder(Path(plan.options.out), "prove", plan.suite.seed)
    try:
        with ExitStack() as stack:
            stack.enter_context(run_lock(folder))
            cancel = stack.enter_context(shutdown.child())
            prepared = stack.enter_context(prepare_run(plan, folder, cancel))
            states = {id: replace(each, is_repeated=True) for id, each in prepared.starting_states.items()}
            prepared = replace(prepared, starting_states=states)
            own = ProbeRunner(prepared, stack.enter_context(resources_for(prepared, RunBudget())), cancel)
            builtin = replace(
                own, prepared=replace(prepared, plan=replace(prepared.plan, agents=AgentSelection(BUILTIN)))
            )
            trials = stack.enter_context(ThreadPoolExecutor(plan.jobs))
            auditors = stack.enter_context(ThreadPoolExecutor(plan.jobs))
            stack.callback(cancel.cancel, "shutdown")  # So that an error need not wait for the other tasks.
            ready = (
                each.model_copy(update={"mock": each.mock if task.mock else None, "user": task.user})
                for task, each in zip(tasks, prepared.plan.tasks, strict=True)
            )
            yield from auditors.map(Auditor(builtin, own, trials).audit, ready)
    finally:
        with suppress(OSError):
            remove_tree(folder)
