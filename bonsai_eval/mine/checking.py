"""Checking a candidate task: which tests its fix mends, which are flaky, and whether it is sound.

Every run of the tests is an ordinary trial, from the starting state that the task will have.
"""

import math
import re
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from pydantic import PrivateAttr

from bonsai_eval.core.cancel import CancelToken
from bonsai_eval.core.errors import BonsaiError
from bonsai_eval.core.text import count, listed
from bonsai_eval.graders.base import Evidence, Verdict
from bonsai_eval.graders.test_pass import TestPass
from bonsai_eval.graders.testing.results import Result, Unreadable, spellings
from bonsai_eval.graders.testing.verdict import Execution, Grading
from bonsai_eval.mine.fixes import Broken, Dropped, Fix
from bonsai_eval.mine.signatures import added_lines, words
from bonsai_eval.models.meter import RunBudget
from bonsai_eval.models.mock import MockScript
from bonsai_eval.prove.audit import Auditor, ProbeRunner
from bonsai_eval.run.options import RunOptions
from bonsai_eval.run.planning.plan import make_plan
from bonsai_eval.run.staging.prepare import prepare_run
from bonsai_eval.run.trials.resources import resources_for
from bonsai_eval.suite.model import Suite
from bonsai_eval.suite.task import Prove, Task
from bonsai_eval.workspace.git import Missing

FLAKE_ROUNDS = 3  # Further runs on each side of the fix.
FIRST_TIMEOUT_SECS = 1800
_ADVISORY = dict.fromkeys(("partial", "mutant", "collateral"), "It cannot make the task unsound.")


@dataclass
class Candidate:
    """A task, less the tests that it will name."""

    id: str
    commit: str
    keys: dict[str, Any]
    grader: dict[str, Any]
    fix: Fix | None = None
    # A published instance brings its own lists.
    fail_to_pass: list[str] = field(default_factory=list)
    pass_to_pass: list[str] = field(default_factory=list)
    files: list[Path] = field(default_factory=list)  # Written for it beside the suite.


@dataclass
class Results:
    """One run of the tests."""

    execution: Execution
    names: dict[str, None] = field(default_factory=dict)  # Each test's fullest name.
    by_name: dict[str, set[Result]] = field(default_factory=dict)  # By every name that `must_pass` accepts.

    def of(self, name: str) -> set[Result]:
        return {result for spelling in spellings(name) for result in self.by_name.get(spelling, ())}

    def passes(self, name: str) -> bool:
        return self.of(name) == {"passed"}

    @property
    def trouble(self) -> float:
        """How many things failed, where not even starting or ending counts for most."""
        runs = self.execution.runs
        if not self.names or not all(run.ended for run in runs):
            return math.inf
        failed = sum(not self.by_name[name] <= {"passed", "skipped"} for name in self.names)
        return failed + sum(run.errors for run in runs)


class _Watched(TestPass):
    """The task's grader, which also keeps what it saw. Given equal files, it runs the tests only once."""

    _runs: dict[str, Execution] = PrivateAttr(default_factory=dict)
    _seen: list[Results] = PrivateAttr(default_factory=list)

    def grade(self, evidence: Evidence) -> Verdict:
        if evidence.missing_programs:
            return super().grade(evidence)
        grading = Grading(self, evidence)
        results = Results(grading.run_restored(self._runs))
        try:
            for names, result in grading.cases(results.execution):
                results.names[names[0]] = None
                for name in names:
                    results.by_name.setdefault(name, set()).add(result)
        except Unreadable:
            results = Results(results.execution)
        self._seen.append(results)
        return grading.verdict_by_name(results.execution)


class Check:
    """The three steps that a candidate must get through, in order. Each raises Dropped."""

    def __init__(self, candidate: Candidate, runner: ProbeRunner) -> None:
        self._candidate, self._runner = candidate, runner
        (self._task,) = runner.prepared.plan.tasks
        self._latest: dict[str, Execution] = {}
        self.timeout_secs = FIRST_TIMEOUT_SECS
        self.fail_to_pass: list[str] = []
        self.pass_to_pass: list[str] = []
        self.flaky: set[str] = set()  # Left out here. A crash may have kept them from running once.
        self.unreliable: set[str] = (
            set()
        )  # Seen to pass and to fail with the fix, so no task should use them.

    def find(self) -> None:
        started = time.monotonic()
        self._after = after = self._run(fixed=True)
        self.timeout_secs = 60 * max(2, math.ceil((time.monotonic() - started) / 6))
        if not (passing := list(filter(after.passes, after.names))):
            cause = "no test passes with the fix" if after.names else "no named test ran with the fix"
            output = after.execution.excerpt()
            raise Broken("\n".join([f"{cause}, by `{self._candidate.grader['command']}`", *output]))
        if self._candidate.fix is None:
            self._confirm_lists()
        else:
            self._make_lists(passing, self._candidate.fix)

    def _make_lists(self, passing: list[str], fix: Fix) -> None:
        self._before = before = self._run(fixed=False)
        # A test inside the source, such as a doctest, is the agent's to write.
        own = tuple(f"{path}::" for path in fix.source_paths)
        passing = [
            name for name in passing if not name.startswith(own) and not re.search(r"\(line \d+\)$", name)
        ]
        self.pass_to_pass = list(filter(before.passes, passing))
        self.fail_to_pass = [name for name in passing if self._fails(before, name)]
        if not self.fail_to_pass:
            if missing := self._after.execution.missing:
                raise Broken(f"with the fix, the tests lack {listed(sorted(missing))}")
            raise Dropped("no test goes from failing to passing")
        # Where the tests did not compile, all of them failed. The new ones come first, to be shown.
        new = words("\n".join(line for edit in fix.tests for line in added_lines(edit)))
        new -= words("\n".join(edit.before for edit in fix.tests))
        self.fail_to_pass.sort(key=lambda name: new.isdisjoint(words(name)))

    def _fails(self, before: Results, name: str) -> bool:
        """Whether it fails without the fix. One that is absent does if something kept it from running."""
        if results := before.of(name):
            return not results <= {"passed", "skipped"}
        return before.trouble > self._after.trouble

    def _confirm_lists(self) -> None:
        after, candidate = self._after, self._candidate

        def completed(names: list[str]) -> list[str]:
            """SWE-bench cuts a name at its first space, so `test[a` stands for `test[a b]`."""
            cut = {name for name in names if not after.of(name)}
            whole = [name for name in after.names if name.split(" ")[0] in cut]
            cut &= {name.split(" ")[0] for name in whole}
            return [*(name for name in names if name not in cut), *whole]

        self.fail_to_pass, self.pass_to_pass = map(
            completed, (candidate.fail_to_pass, candidate.pass_to_pass)
        )
        if bad := [name for name in self.fail_to_pass + self.pass_to_pass if not after.passes(name)]:
            cause = f"with the fix, {count(len(bad), 'listed test')} did not pass here: {listed(bad, 3)}"
            raise Broken("\n".join([cause, *after.execution.excerpt()]))
        self._before = self._run(fixed=False)
        if all(map(self._before.passes, self.fail_to_pass)):
            raise Dropped("its FAIL_TO_PASS tests pass without the fix")

    def leave_out_flaky(self) -> None:
        names = self.fail_to_pass + self.pass_to_pass
        for _ in range(FLAKE_ROUNDS):
            # A bug that hangs would use up the time limit in every round.
            hangs = self._before.execution.finished.timed_out
            after, before = self._run(fixed=True), self._before if hangs else self._run(fixed=False)
            for name in after.names:
                results = after.of(name) | self._after.of(name)
                if "failed" in results and after.passes(name) != self._after.passes(name):
                    self.unreliable.add(name)
            for name in names:
                if not after.passes(name) or before.passes(name) != self._before.passes(name):
                    self.flaky.add(name)
            if self.flaky.issuperset(self.fail_to_pass):
                raise Dropped(
                    f"the tests that go from failing to passing are flaky: {listed(self.fail_to_pass, 3)}"
                )
        self.fail_to_pass = [name for name in self.fail_to_pass if name not in self.flaky]
        self.pass_to_pass = [name for name in self.pass_to_pass if name not in self.flaky]

    def prove(self) -> None:
        task, grader = self._watched(self.fail_to_pass + self.pass_to_pass)
        grader._runs.update(self._latest)
        others = [each for each in self._task.graders if each is not self._grader]
        task = task.model_copy(update={"graders": [*others, grader], "prove": Prove(waive=_ADVISORY)})
        with ThreadPoolExecutor(1) as pool:
            audit = Auditor(self._runner, self._runner, pool).audit(task)
        for probe in audit.probes:
            if probe.required and not probe.caught:
                hole = probe.holes[0]
                cause = f"not sound under `prove`: {hole.outcome} for an agent that {hole.cheat}"
                raise Dropped(f"{cause}\n{hole.reason}".strip())

    def has_fix_installed(self, fix: Fix) -> bool:
        """Whether `setup` brought a later release of the project itself, as a dependency of another."""
        start = self._runner.start_of(self._task)
        for edit in fix.source:
            added, whole = set(added_lines(edit)), set(added_lines(edit._replace(before="")))
            tail = f"/{edit.path.removeprefix('src/')}"
            for path, node in start.nodes.items():
                if path.endswith(tail) and node.kind == "file" and path not in fix.before.blobs:
                    lines = set(map(str.strip, start.read(path).decode(errors="replace").splitlines()))
                    if all(2 * len(wanted & lines) > len(wanted) for wanted in (added, whole)):
                        return True
        return False

    @property
    def _grader(self) -> TestPass:
        """Its own, among any that the suite gives every task."""
        return next(each for each in self._task.graders if isinstance(each, TestPass) and each.only_named)

    def _watched(self, names: list[str]) -> tuple[Task, _Watched]:
        keys = {**dict(self._grader), "must_pass": names, "timeout_secs": self.timeout_secs}
        grader = _Watched.model_construct(**keys)
        return self._task.model_copy(update={"graders": [grader]}), grader

    def _run(self, *, fixed: bool) -> Results:
        task, grader = self._watched([])
        trial = self._runner.run_reference(task, task.mock if fixed and task.mock else MockScript())
        if not grader._seen or trial.agent_result.ending.status != "completed":
            raise Broken("\n".join(trial.reasons))
        self._latest |= grader._runs
        return grader._seen[0]


@contextmanager
def checking(
    candidate: Candidate,
    suite_of: Callable[[Candidate], Suite],
    options: RunOptions,
    folder: Path,
    cancel: CancelToken,
) -> Iterator[Check]:
    """Prepare the candidate's starting state, less any submodules and LFS files that the clone lacks."""
    with ExitStack() as stack:
        while True:
            suite, fixture = suite_of(candidate), candidate.keys["fixture"]
            if options.sandbox == "auto" and not suite.image:  # A mock run would go on without a sandbox.
                options = replace(options, sandbox="bwrap")
            try:
                prepared = stack.enter_context(prepare_run(make_plan(suite, options), folder, cancel))
                break
            except BonsaiError as error:
                cause, without = error.__cause__, fixture.get("without", [])
                if not isinstance(cause, Missing) or set(cause.paths) <= set(without):
                    raise
                fixture["without"] = [*without, *cause.paths]
        resources = stack.enter_context(resources_for(prepared, RunBudget()))
        yield Check(candidate, ProbeRunner(prepared, resources, cancel))
