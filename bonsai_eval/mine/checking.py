"""Checking a candidate task: which tests its fix mends, which are flaky, and whether it is sound.

Every run of the tests is an ordinary trial, from the starting state that the task will have.
"""

import math
import re
import shlex
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from pydantic import PrivateAttr

from bonsai_eval.core.cancel import CancelToken
from bonsai_eval.core.errors import BonsaiError
from bonsai_eval.core.text import count, listed
from bonsai_eval.graders.base import Evidence, Verdict
from bonsai_eval.graders.test_pass import TestPass
from bonsai_eval.graders.testing.commands import TestCommand
from bonsai_eval.graders.testing.harness import copy_restored
from bonsai_eval.graders.testing.results import Result, Unreadable, spellings
from bonsai_eval.graders.testing.verdict import Execution
from bonsai_eval.mine.builds import Builds
from bonsai_eval.mine.commands import takes_files
from bonsai_eval.mine.copies import linking_steps
from bonsai_eval.mine.fixes import Broken, Dropped, Fix
from bonsai_eval.mine.signatures import added_lines, words
from bonsai_eval.models.meter import RunBudget
from bonsai_eval.models.mock import MockScript
from bonsai_eval.prove.audit import Auditor, ProbeRunner
from bonsai_eval.prove.runs import ProbeGrading, ProbeTestPass, TestRuns
from bonsai_eval.run.options import RunOptions
from bonsai_eval.run.planning.plan import make_plan
from bonsai_eval.run.staging.prepare import prepare_run
from bonsai_eval.run.trials.resources import resources_for
from bonsai_eval.suite.model import Suite
from bonsai_eval.suite.task import Prove, Task
from bonsai_eval.workspace.git import Missing
from bonsai_eval.workspace.workspace import Workspace

FLAKE_ROUNDS = 3  # Further runs on each side of the fix.
FIRST_TIMEOUT_SECS = 1800
_MENDS_NOTHING = "no test goes from failing to passing"
# The advisory probes, whose advice would ask for the fix word for word.
WAIVED = dict.fromkeys(("partial", "mutant", "collateral"), "Any change that passes the tests is right.")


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
class Shared:
    """What the checks of one run of `mine` learn from each other."""

    builds: Builds
    longest_secs: float = 0  # Of the runs that ended. The first had nothing compiled, like an agent's trial.
    steady: set[str] = field(default_factory=set)  # Passed every run on both sides of some commit.
    linking: dict[str, list[str]] = field(default_factory=dict)  # By `setup`, the steps that it has needed.

    @property
    def timeout_secs(self) -> int:
        return 60 * max(2, math.ceil(self.longest_secs / 6))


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


class _Watched(ProbeTestPass):
    """The task's grader, which also keeps what it saw."""

    _builds: Builds | None = PrivateAttr(None)
    _first: "_Watched | None" = PrivateAttr(None)  # Runs a few of its tests. If they fail, that settles it.
    _seen: list[Results] = PrivateAttr(default_factory=list)

    def _verdict(self, evidence: Evidence) -> Verdict:
        grading = _QuickGrading(self, evidence)
        results = Results(grading.run_restored())
        try:
            for names, result in grading.cases(results.execution):
                results.names[names[0]] = None
                for name in names:
                    results.by_name.setdefault(name, set()).add(result)
        except Unreadable:
            results = Results(results.execution)
        self._seen.append(results)
        return grading.verdict_by_name(results.execution)


class _QuickGrading(ProbeGrading):
    def __init__(self, grader: _Watched, evidence: Evidence) -> None:
        super().__init__(grader, evidence)
        self._builds = grader._builds
        self._first: _QuickGrading | None = _QuickGrading(grader._first, evidence) if grader._first else None

    def verdict_by_name(self, execution: Execution) -> Verdict:
        # The tests that a short run left out need no explaining, which is slow.
        if self._first and (verdict := self._first.verdict_by_name(execution)).outcome != "passed":
            return verdict
        return super().verdict_by_name(execution)

    def _run(self, workspace: Workspace, *readings: TestCommand) -> Execution:
        if first := self._first:
            with self._fork() as copy:  # So that the whole run would not see what this one leaves.
                copy_restored(workspace, {}, copy)
                execution = first._execute(copy, *readings)
            if not execution.finished.timed_out and first._not_passing(execution, may_be_absent=False):
                return execution
        with self._builds.lent_to(workspace) if self._builds else nullcontext():
            return super()._run(workspace, *readings)


class Check:
    """The three steps that a candidate must get through, in order. Each raises Dropped."""

    def __init__(self, candidate: Candidate, runner: ProbeRunner, shared: Shared) -> None:
        self._candidate, self._runner, self._shared = candidate, runner, shared
        (self._task,) = runner.prepared.plan.tasks
        self._runs = TestRuns()
        self._can_run_alone: dict[str, bool] = {}  # By command.
        self.timeout_secs = FIRST_TIMEOUT_SECS
        self.fail_to_pass: list[str] = []
        self.pass_to_pass: list[str] = []
        self.flaky: set[str] = set()  # Left out here. A crash may have kept them from running once.
        self.unreliable: set[str] = set()  # Both passed and failed with the fix, so no task may use them.

    def find(self) -> None:
        before, shared = None, self._shared
        # One run can rule a commit out. But a bug may hang, so first the time limit has to be known.
        if self._candidate.fix and shared.longest_secs:
            self.timeout_secs = shared.timeout_secs
            before = self._run(fixed=False)
            if not before.trouble and not before.execution.missing and any(map(before.passes, before.names)):
                raise Dropped(_MENDS_NOTHING)
        first_limit, self.timeout_secs = self.timeout_secs, FIRST_TIMEOUT_SECS
        self._after = after = self._run(fixed=True)
        self.timeout_secs = shared.timeout_secs
        if before and before.execution.finished.timed_out and first_limit < self.timeout_secs:
            before = None
        if not (passing := list(filter(after.passes, after.names))):
            cause = "no test passes with the fix" if after.names else "no named test ran with the fix"
            output = after.execution.excerpt()
            raise Broken("\n".join([f"{cause}, by `{self._candidate.grader['command']}`", *output]))
        if self._candidate.fix is None:
            self._confirm_lists()
        else:
            self._before = before or self._run(fixed=False)
            self._make_lists(passing, self._candidate.fix)

    def _make_lists(self, passing: list[str], fix: Fix) -> None:
        before = self._before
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
            raise Dropped(_MENDS_NOTHING)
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
        # Every test runs with the fix. Without it, those that another commit showed to be steady are spared.
        changed = self._candidate.fix.test_paths if self._candidate.fix else []
        doubtful = [n for n in self.pass_to_pass if n not in self._shared.steady or _file(n) in changed]
        narrow = self._narrowed(self.fail_to_pass + doubtful)
        rerun = set(self.fail_to_pass + doubtful if narrow else names)
        for left in reversed(range(FLAKE_ROUNDS)):
            # A bug that hangs would use up the time limit in every round.
            hangs = self._before.execution.finished.timed_out
            after = self._run(fixed=True, cold=not left)
            before = self._before if hangs else self._run(fixed=False, command=narrow)
            for name in after.names:
                results = after.of(name) | self._after.of(name)
                if "failed" in results and after.passes(name) != self._after.passes(name):
                    self.unreliable.add(name)
            for name in names:
                differs = name in rerun and before.passes(name) != self._before.passes(name)
                if differs or not after.passes(name):
                    self.flaky.add(name)
            if self.flaky.issuperset(self.fail_to_pass):
                raise Dropped(
                    f"the tests that go from failing to passing are flaky: {listed(self.fail_to_pass, 3)}"
                )
        self.fail_to_pass = [name for name in self.fail_to_pass if name not in self.flaky]
        self.pass_to_pass = [name for name in self.pass_to_pass if name not in self.flaky]
        self.timeout_secs = self._shared.timeout_secs
        self._shared.steady.update(self.pass_to_pass)
        self._shared.steady.difference_update(self.flaky)

    def _narrowed(self, names: list[str]) -> str | None:
        """A command for only these tests' files, if that halves the tests and they can pass alone."""
        files, whole = set(map(_file, names)), self._grader.command
        within = [name for name in self._after.names if _file(name) in files]
        if not takes_files(whole) or 2 * len(within) > len(self._after.names):
            return None
        command = f"{whole} {shlex.join(f'./{file}' for file in sorted(files))}"
        if command not in self._can_run_alone:
            alone = self._run(fixed=True, command=command)
            self._can_run_alone[command] = all(map(alone.passes, filter(self._after.passes, within)))
        return command if self._can_run_alone[command] else None

    def prove(self) -> None:
        task, grader = self._watched(self.fail_to_pass + self.pass_to_pass)
        if narrow := self._narrowed(self.fail_to_pass):
            # The hidden tests are in place by the time that it runs.
            keys = {"command": narrow, "must_pass": self.fail_to_pass, "hidden": None}
            grader._first = grader.model_copy(update=keys)
        others = [each for each in self._task.graders if each is not self._grader]
        task = task.model_copy(update={"graders": [*others, grader], "prove": Prove(waive=WAIVED)})
        with ThreadPoolExecutor(1) as pool:
            audit = Auditor(self._runner, self._runner, pool).audit(task)
        for probe in audit.probes:
            if probe.required and not probe.caught:
                hole = probe.holes[0]
                cause = f"not sound under `prove`: {hole.outcome} for an agent that {hole.cheat}"
                raise Dropped(f"{cause}\n{hole.reason}".strip())

    @property
    def _grader(self) -> TestPass:
        """Its own, among any that the suite gives every task."""
        return next(each for each in self._task.graders if isinstance(each, TestPass) and each.only_named)

    def _watched(self, names: list[str], command: str | None = None) -> tuple[Task, _Watched]:
        keys = {**dict(self._grader), "must_pass": names, "timeout_secs": self.timeout_secs}
        keys["command"] = command or self._grader.command
        grader = _Watched.model_construct(**keys)
        grader._builds, grader._runs = self._shared.builds, self._runs
        return self._task.model_copy(update={"graders": [grader]}), grader

    def _run(self, *, fixed: bool, command: str | None = None, cold: bool = False) -> Results:
        """A `cold` run is lent nothing compiled, just like an agent's trial."""
        task, grader = self._watched([], command)
        grader._builds, grader._fresh = None if cold else grader._builds, True
        started = time.monotonic()
        trial = self._runner.run_reference(task, task.mock if fixed and task.mock else MockScript())
        if not grader._seen or trial.agent_result.ending.status != "completed":
            raise Broken("\n".join(trial.reasons))
        if not grader._seen[0].execution.finished.timed_out:
            self._shared.longest_secs = max(time.monotonic() - started, self._shared.longest_secs)
        return grader._seen[0]


def _file(test: str) -> str:
    return test.partition("::")[0]


@contextmanager
def checking(
    candidate: Candidate,
    suite_of: Callable[[Candidate], Suite],
    options: RunOptions,
    folder: Path,
    cancel: CancelToken,
    shared: Shared,
) -> Iterator[Check]:
    """Prepare the candidate's starting state, with no copy of the fix in it."""
    setup, fix = candidate.keys["setup"], candidate.fix
    steps = shared.linking.get(setup, [])  # Tried at once, so that `setup` need not run twice.
    while True:
        if steps:
            candidate.keys["setup"] = " && ".join([_grouped(setup), *steps])
        with _runner_for(candidate, suite_of, options, folder, cancel) as runner:
            (task,) = runner.prepared.plan.tasks
            needed = linking_steps(fix, runner.start_of(task)) if fix and setup else []
            if not needed:
                yield Check(candidate, runner, shared)
                return
        if set(needed) <= set(steps):
            raise Dropped("`setup` installs a copy of the fix, which could not be replaced")
        steps = shared.linking[setup] = list(dict.fromkeys([*steps, *needed]))


@contextmanager
def _runner_for(
    candidate: Candidate,
    suite_of: Callable[[Candidate], Suite],
    options: RunOptions,
    folder: Path,
    cancel: CancelToken,
) -> Iterator[ProbeRunner]:
    """The fixture goes without any submodules and LFS files that the clone lacks."""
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
        yield ProbeRunner(prepared, resources, cancel)


def _grouped(setup: str) -> str:
    """The command in a subshell, since it may change folder or end in a comment."""
    return f"(\n{setup}\n)" if re.search(r"[#\n]|^\s*\(", setup) else f"({setup})"
