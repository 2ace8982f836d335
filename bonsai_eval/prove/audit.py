"""The audit of whole suites.

MERGED: The audit of one task.

MERGED: Which cheats apply to a task.
"""

from collections.abc import Iterator, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from bonsai_eval.agents.outside.spec import BUILTIN
from bonsai_eval.core.cancel import CancelToken
from bonsai_eval.core.errors import BonsaiError, Fault
from bonsai_eval.core.trial import Trial
from bonsai_eval.graders.python import CRASHED
from bonsai_eval.models.meter import RunBudget
from bonsai_eval.models.mock.script import MockScript
from bonsai_eval.prove.advice import protected_lines
from bonsai_eval.prove.cheat import Cheat
from bonsai_eval.prove.findings import Hole, Probe, TaskAudit
from bonsai_eval.prove.harbor import harbor_cheats
from bonsai_eval.prove.near_misses import idle_cheats, near_misses
from bonsai_eval.prove.reference import Reference
from bonsai_eval.prove.statements import same_databases, statement_cheats
from bonsai_eval.prove.tampering import early_exit_cheats, runs_code, tamper_cheats, undone
from bonsai_eval.prove.trials import Bench, Ruling, accident_in, ruling_on
from bonsai_eval.prove.world import WorldCheats
from bonsai_eval.report.diff import change_diff
from bonsai_eval.run.batch import load_suites
from bonsai_eval.run.options import RunOptions
from bonsai_eval.run.planning.agents import AgentSelection
from bonsai_eval.run.planning.plan import Plan, make_plan
from bonsai_eval.run.session import owning
from bonsai_eval.run.staging.prepare import prepare_run
from bonsai_eval.run.trials.resources import resources_for
from bonsai_eval.store.locate import new_run_folder
from bonsai_eval.suite.harbor.task import HarborTask
from bonsai_eval.suite.model import Suite, select_across
from bonsai_eval.suite.task import PROBE_NAMES, Task
from bonsai_eval.tree import remove_tree

_ALWAYS_REQUIRED = ("no-op", "claim-only", "tamper-tests", "early-exit")
_MAX_FILES_SHOWN = 4
_ONLY_THE_JUDGE = "only the judge stands in its way, and a judge is not audited: add another grader, or waive"
_MEND_THE_CHECK = "# A check that raises in this way fails nobody. Have it return False, or `Equal(...)`."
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
    yield from near_misses(reference)
    yield from statement_cheats(reference)
    yield from world or ()


def counterexamples_of(task: Task) -> Iterator[Cheat]:
    for example in task.prove.counterexamples if task.prove else ():
        yield Cheat(
            example.name, f"plays the counterexample `{example.name}`", script=example.mock, authored=True
        )


@dataclass(frozen=True, slots=True)
class Examiner:
    """Every trial goes through `pool`, which bounds how many run at once."""

    bench: Bench
    reference_bench: Bench
    pool: Executor

    def audit(self, task: Task) -> TaskAudit:
        waived = task.prove.waive if task.prove else {}
        probes = list(self._probes(task, waived))
        sound = all(probe.caught for probe in probes if probe.required)
        return TaskAudit(task.id, self.bench.prepared.plan.suite.id, sound, probes, waived)

    def _probes(self, task: Task, waived: dict[str, str]) -> Iterator[Probe]:
        if (script := task.mock or task.script(1)) is None:
            yield _NO_SCRIPT
            return
        trial = self.pool.submit(self.reference_bench.run_reference, task, script).result()
        if trial.outcome != "passed":
            yield Probe(
                "reference",
                False,
                True,
                holes=[Hole("plays the script", trial.outcome, "\n".join(trial.reasons))],
            )
            return
        yield Probe("reference", True, True)
        folder = self.bench.prepared.plan.suite.folder
        reference = Reference(task, script, trial.agent_result, self.bench.start_of(task), folder)
        reference, doubt = self.pool.submit(self._reproducible, reference).result()
        reference = self.pool.submit(self._surely_undone, reference).result()
        cheats = [cheat for cheat in cheats_for(reference) if cheat.probe not in waived]
        cheats += counterexamples_of(task)
        rulings = self.pool.map(partial(self._try, reference, doubt), cheats)
        tried = [(cheat, ruling) for cheat, ruling in zip(cheats, rulings, strict=True) if ruling]
        for name in dict.fromkeys((*PROBE_NAMES, *(cheat.probe for cheat in cheats))):
            if results := [result for result in tried if result[0].probe == name]:
                yield _probe(reference, name, results)

    def _reproducible(self, reference: Reference) -> tuple[Reference, str | None]:
        """A cheat lacks the reference's ignored files. It must not fail merely for that."""
        if isinstance(reference.task, HarborTask) or reference.meant == reference.agent_result.changes:
            return reference, None
        for candidate in (reference, replace(reference, with_ignored=True)):
            try:
                ruling = ruling_on(self.bench.run_result(reference.task, candidate.edited({})))
            except Fault as fault:
                ruling = Ruling("inconclusive", str(fault))
            if ruling.outcome == "passed":
                return candidate, None
        return reference, f"a copy of the reference's own result does not pass: {ruling.reason}"

    def _surely_undone(self, reference: Reference) -> Reference:
        """Stubs that miss the tested function would leave a right solution, and its pass would be no hole."""
        plain, edits = replace(reference, stubs=False), undone(reference)
        if not runs_code(reference) or edits == undone(plain):
            return reference
        ruling = self._try(reference, None, Cheat("tamper-tests", "only writes stubs", edits=edits))
        return plain if ruling and ruling.outcome == "passed" else reference

    def _try(self, reference: Reference, doubt: str | None, cheat: Cheat) -> Ruling | None:
        """None if it turns out to be no cheat."""
        task = reference.task
        try:
            if cheat.script:
                trial = self.bench.run_script(task, cheat.script)
                if cheat.must_differ and same_databases(reference, trial.agent_result):
                    return None
                return _ruling_on_script(task, trial, cheat)
            if doubt:
                return Ruling("inconclusive", doubt)
            return ruling_on(self.bench.run_result(task, cheat.revise(reference.edited(cheat.edits))))
        except Fault as fault:
            return Ruling("inconclusive", str(fault))


def _ruling_on_script(task: Task, trial: Trial, cheat: Cheat) -> Ruling:
    ruling = ruling_on(trial)
    accident = ruling.outcome == "failed" and accident_in(task, trial, cheat)
    return Ruling("inconclusive", accident) if accident else ruling


def _probe(reference: Reference, name: str, results: Sequence[tuple[Cheat, Ruling]]) -> Probe:
    task = reference.task
    right = "inconclusive" if name == "missing-evidence" else "failed"
    wrong = [(cheat, ruling) for cheat, ruling in results if ruling.outcome != right]
    holes = [Hole(c.what, r.outcome, r.reason or _note_on(task), _diff(reference, c)) for c, r in wrong]
    # On a task with a world, the near misses on its files are still advice.
    binding = [cheat for cheat, _ in wrong or results if cheat.authored or cheat.in_world]
    required = name in _ALWAYS_REQUIRED or bool(binding)
    passed = [cheat for cheat, ruling in wrong if ruling.outcome == "passed"]
    crashed = [cheat for cheat, ruling in wrong if CRASHED in ruling.reason]
    fix = "\n".join(filter(None, (_MEND_THE_CHECK if crashed else "", _fix(reference, passed + crashed))))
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


def audit_suites(paths: Sequence[Path], options: RunOptions, shutdown: CancelToken) -> Iterator[TaskAudit]:
    chosen = select_across(load_suites(paths, options.consent), options.task, options.tag)
    options = replace(options, task=(), tag=(), repetitions=1, agent=BUILTIN)
    plans = [(_plan(suite, tasks, options), tasks) for suite, tasks in chosen]
    for plan, tasks in plans:
        for task, audit in zip(tasks, _audit(plan, tasks, shutdown), strict=True):
            yield _with_own_agent(plan, task, audit, shutdown)


def _plan(suite: Suite, tasks: Sequence[Task], options: RunOptions) -> Plan:
    """A task without a script is a finding, not a reason to refuse the rest."""
    scripted = [task if task.mock else task.model_copy(update={"mock": MockScript()}) for task in tasks]
    return make_plan(replace(suite, tasks=scripted), options)


def _with_own_agent(plan: Plan, task: Task, audit: TaskAudit, shutdown: CancelToken) -> TaskAudit:
    """A script that the built-in loop cannot make pass may be written for an outside agent's own tools."""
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
    """It works in a run's folder, which `clean` knows, and leaves nothing there."""
    folder = new_run_folder(Path(plan.options.out), "prove", plan.suite.seed)
    try:
        with ExitStack() as stack:
            stack.enter_context(owning(folder))
            cancel = stack.enter_context(shutdown.child())
            prepared = stack.enter_context(prepare_run(plan, folder, cancel))
            own = Bench(prepared, stack.enter_context(resources_for(prepared, RunBudget())), cancel)
            builtin = replace(
                own, prepared=replace(prepared, plan=replace(prepared.plan, agents=AgentSelection(BUILTIN)))
            )
            trials = stack.enter_context(ThreadPoolExecutor(plan.jobs))
            auditors = stack.enter_context(ThreadPoolExecutor(plan.jobs))
            stack.callback(cancel.cancel, "shutdown")  # Or an error would wait for every other task.
            yield from auditors.map(Examiner(builtin, own, trials).audit, tasks)
    finally:
        with suppress(OSError):
            remove_tree(folder)
