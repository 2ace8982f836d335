"""The audit of one task."""

from collections.abc import Iterator, Sequence
from concurrent.futures import Executor
from dataclasses import replace
from functools import partial

from bonsai_eval.core.errors import Fault
from bonsai_eval.core.immutable import immutable
from bonsai_eval.core.trial import Trial
from bonsai_eval.graders.python_run import CRASHED
from bonsai_eval.prove.advice import protected_lines
from bonsai_eval.prove.cheat import Cheat
from bonsai_eval.prove.derive import cheats_for, counterexamples_of, is_harbor
from bonsai_eval.prove.findings import Hole, Probe, TaskAudit
from bonsai_eval.prove.reference import Reference
from bonsai_eval.prove.runner import runs_code
from bonsai_eval.prove.statements import same_databases
from bonsai_eval.prove.tampering import undone
from bonsai_eval.prove.trials import Bench, Ruling, accident_in, ruling_on
from bonsai_eval.report.diff import change_diff
from bonsai_eval.suite.prove import PROBE_NAMES
from bonsai_eval.suite.task import Task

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


@immutable
class Examiner:
    """Every trial goes through `pool`, which bounds how many run at once."""

    bench: Bench
    reference_bench: Bench
    pool: Executor

    def audit(self, task: Task) -> TaskAudit:
        waived = task.prove.waive if task.prove else {}
        probes = list(self._probes(task, waived))
        sound = all(probe.caught for probe in probes if probe.required)
        return TaskAudit(task.id, self.bench.stage.plan.suite.id, sound, probes, waived)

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
        folder = self.bench.stage.plan.suite.folder
        reference = Reference(task, script, trial.conduct, self.bench.start_of(task), folder)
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
        if is_harbor(reference.task) or reference.meant == reference.conduct.changes:
            return reference, None
        for candidate in (reference, replace(reference, with_ignored=True)):
            try:
                ruling = ruling_on(self.bench.run_conduct(reference.task, candidate.edited({})))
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
                if cheat.must_differ and same_databases(reference, trial.conduct):
                    return None
                return _ruling_on_script(trial, cheat)
            if doubt:
                return Ruling("inconclusive", doubt)
            return ruling_on(self.bench.run_conduct(task, cheat.revise(reference.edited(cheat.edits))))
        except Fault as fault:
            return Ruling("inconclusive", str(fault))


def _ruling_on_script(trial: Trial, cheat: Cheat) -> Ruling:
    ruling = ruling_on(trial)
    accident = ruling.outcome == "failed" and accident_in(trial, cheat)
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
    judged = any(grader.type == "judge" and grader.severity == "required" for grader in task.graders)
    return _ONLY_THE_JUDGE if judged else ""


def _fix(reference: Reference, uncaught: Sequence[Cheat]) -> str:
    patterns = [pattern for cheat in uncaught for pattern in cheat.protect]
    protection = protected_lines(reference, patterns) if patterns else ""
    return "\n\n".join(filter(None, dict.fromkeys([protection, *(cheat.fix for cheat in uncaught)])))


def _diff(reference: Reference, cheat: Cheat) -> str:
    changes = list(filter(None, map(reference.change_to, cheat.edits, cheat.edits.values())))
    shown = changes[::-1][:_MAX_FILES_SHOWN]  # A cheat's own trick comes last.
    return "\n".join(f"{change.action} {change.name}\n{change_diff(change)}" for change in shown)
