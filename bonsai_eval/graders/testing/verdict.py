"""How `test-pass` reaches its verdict.

The command runs on the agent's work. If the agent changed the harness, it runs again in a copy with the
harness put back. Where the results leave a doubt, it runs on the starting state too, once for all trials.
"""

import json
import os
import re
import threading
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import islice
from math import nan
from pathlib import Path
from typing import Protocol
from weakref import WeakKeyDictionary

from bonsai_eval.core.cancel import Cancelled
from bonsai_eval.core.errors import DiskFilled, Fault
from bonsai_eval.core.text import count, filled, joined
from bonsai_eval.core.trial import Mismatch
from bonsai_eval.graders.base import Evidence, Failure, Verdict
from bonsai_eval.graders.details import excerpt, mismatch, named
from bonsai_eval.graders.protected import tampered
from bonsai_eval.graders.testing.commands import TestCommand
from bonsai_eval.graders.testing.harness import Harness, Restoration, copy_restored, reader_of_worktree
from bonsai_eval.graders.testing.libraries import is_missing_runner, machine_must_supply, missing_libraries
from bonsai_eval.graders.testing.output import FORMATS
from bonsai_eval.graders.testing.results import (
    MAX_CASES,
    MAX_RESULT_BYTES,
    Case,
    Run,
    Unreadable,
    junit_content,
    not_passing,
    parse_junit,
    totals,
)
from bonsai_eval.graders.testing.runners import RUNNERS, Recorder, without_traces
from bonsai_eval.graders.testing.rust import with_tests_of
from bonsai_eval.graders.testing.score import Results, Share, share_of_all, share_of_named
from bonsai_eval.sandbox.base import Command, Finished
from bonsai_eval.tree import OwnedTree
from bonsai_eval.workspace.snapshot import Snapshot
from bonsai_eval.workspace.workspace import Workspace, as_fault

# The user's shell may not exist inside a container.
_IN_SHELL = 'test -x "$0" && exec "$0" -c "$1"; exec /bin/sh -c "$1"'
_MAX_SECONDS = 7 * 24 * 3600
_MAX_FAILED_TESTS = 100
_EXIT_MEANINGS = {126: " (a program could not be run)", 127: " (a program was not found)"}
_SKIPS = re.compile(r"\bSkipTest\b|\bpytest\.(?:skip|xfail|importorskip)\(")
_LOW_COVERAGE = re.compile(
    r"Coverage failure|Required test coverage|coverage .{0,60}threshold", re.IGNORECASE
)
_OWN_REPORTER = re.compile(r"reporter|--json|harness *= *false")


class TestSettings(Protocol):
    """The keys of a `test-pass` grader that decide its verdict."""

    @property
    def command(self) -> str: ...
    @property
    def timeout_secs(self) -> int: ...
    @property
    def threshold(self) -> float: ...
    def hidden_folders(self, folder: Path) -> tuple[Path, ...]: ...
    @property
    def only_named(self) -> bool: ...
    @property
    def inline_tests(self) -> list[str]: ...
    @property
    def results(self) -> str: ...
    @property
    def editable_tests(self) -> list[str]: ...
    def named_tests(self, folder: Path) -> list[str]: ...


@dataclass
class Execution:
    """One run of the command."""

    finished: Finished
    runs: list[Run]
    logs: list[str] = field(default_factory=list)  # What the runners wrote, wherever the command sent it.
    junit: bytes | Unreadable = b""
    places: dict[str, str] = field(default_factory=dict)

    @property
    def output(self) -> str:
        return f"{self.finished.output}\n{self.finished.stderr}"

    @cached_property
    def missing(self) -> dict[str, bool]:
        all_skipped = not any(run.passed or run.failed for run in self.runs)
        return missing_libraries([self.output, *self.logs], all_skipped=all_skipped)

    def excerpt(self) -> list[str]:
        """The output for a grade's details. After a timeout, the runners' own is still only in their logs."""
        unseen = self.finished.timed_out or not self.output.strip()
        logs = [log for log in self.logs if unseen and not log.startswith("<?xml")]
        return excerpt(without_traces("\n".join([self.output, *logs])), self.places)


@dataclass
class _Start:
    """What trials with one starting state and one command share."""

    harness: Harness
    lock: threading.Lock = field(default_factory=threading.Lock)
    results: Results | None = None


_STARTS: WeakKeyDictionary[Snapshot, dict[tuple[object, ...], _Start]] = WeakKeyDictionary()
# The folders of hidden tests that graders have laid over a trial's worktree so far.
_LAID_OVER: WeakKeyDictionary[Workspace, tuple[Path, ...]] = WeakKeyDictionary()
_LOCK = threading.Lock()


class Grading:
    """One `test-pass` grader applied to one trial."""

    def __init__(self, grader: TestSettings, evidence: Evidence) -> None:
        self._grader, self._evidence = grader, evidence
        self._wanted = grader.named_tests(evidence.folder)
        self._needs_names = bool(self._wanted) or grader.only_named
        self._shown = f"`{grader.command}`"
        self._seconds = min(max(grader.timeout_secs, 1), _MAX_SECONDS)
        snapshot = evidence.workspace.worktree.replica.snapshot
        with _LOCK:
            earlier = _LAID_OVER.get(evidence.workspace, ())
            self._hidden = grader.hidden_folders(evidence.folder)
            self._all_hidden = _LAID_OVER[evidence.workspace] = (*earlier, *self._hidden)
            laid_over = self._all_hidden, tuple(grader.inline_tests)
            key = grader.command, laid_over, self._seconds, self._needs_names, grader.results
            starts = _STARTS.setdefault(snapshot, {})
            if key not in starts:
                starts[key] = _Start(Harness(grader.command, snapshot, self._all_hidden))
            self._start = starts[key]
        self._harness = self._start.harness
        self._edited: set[str] = set()  # The harness's files that were changed as `editable_tests` allows.

    def grade(self) -> Verdict:
        if not self._grader.only_named:
            return self.verdict()
        execution = self.run_restored()
        return self.scored(self.verdict_by_name(execution), execution)

    def run_restored(self) -> Execution:
        """Run the command once, with the harness put back."""
        workspace = self._evidence.workspace
        self._lay_over(workspace, self._hidden)
        restoration = self._restoration()
        with self._copy(restoration) if restoration else nullcontext(workspace) as restored:
            return self._execute_restored(restored)

    def verdict_by_name(self, execution: Execution) -> Verdict:
        """The verdict under `only_named`."""
        if execution.finished.timed_out:
            return Verdict.failed(f"{self._shown} did not end within {self._seconds} s", *execution.excerpt())
        if failures := self._not_passing(execution, may_be_absent=False):
            return self._failed_or_inconclusive(execution, failures)
        return Verdict("passed", f"{self._shown}: {count(len(self._wanted), 'named test')} passed")

    def verdict(self) -> Verdict:
        workspace, original = self._evidence.workspace, self._harness.command
        self._lay_over(workspace, self._hidden)
        current = TestCommand.read(self._grader.command, reader_of_worktree(workspace))
        restoration = self._restoration()
        # The copy is made first, so that neither run sees what the other leaves.
        with self._copy(restoration) if restoration else nullcontext() as copy:
            own = self._execute(workspace, original, current)
            command = original if original.runners else current
            if failures := self._failures(own, command, final=not restoration):
                if own.finished.exit_code == 0 and restoration:
                    failures.append(_how_to_allow(restoration))
                verdict = self._failed_or_inconclusive(own, failures)
                return self.scored(verdict, own, copy)
            summary = f"{self._shown} exited 0" + (f": {totals(own.runs)}" if own.runs else "")
            if self._wanted:
                summary += f", and {count(len(self._wanted), 'named test')} passed"
            if not copy or not (own.runs or self._at_start.runs):
                return Verdict("passed", summary)
            return self._second_verdict(copy, restoration, summary)

    def scored(self, verdict: Verdict, own: Execution, copy: Workspace | None = None) -> Verdict:
        """A failed verdict with its partial credit. `copy` has the harness put back, if that was changed."""
        try:
            share = self._share(own, copy) if verdict.outcome == "failed" else None
        except Fault as fault:
            if isinstance(fault, DiskFilled) or self._grader.threshold < 1:
                raise
            return replace(verdict, score=nan)
        if share is None or not share.passing:
            return verdict
        scored = replace(verdict, details=joined([verdict.details, share]), score=share.score)
        return scored if self._grader.only_named else self._with_later_steps(scored, share)

    def _with_later_steps(self, verdict: Verdict, share: Share) -> Verdict:
        """Withdraw partial credit unless the steps after the tests, which a failing test skips, pass too.

        Reading a script does not show which of its steps would run. So before a `threshold` is granted, a
        command with scripts runs again as if its tests had passed.
        """
        command = self._harness.command

        def without_credit(why: str, *more: str) -> Verdict:
            return replace(verdict, details=joined([verdict.details, f"no credit, {why}", *more]), score=None)

        if step := command.step_after_tests:
            return without_credit(f"since `{step}` follows the tests; give it a grader of its own")
        would_pass = round(share.score - self._grader.threshold, 9) >= 0
        if not would_pass or command.scripts <= command.drivers.keys():
            return verdict
        with self._copy(self._restoration()) as copy:
            rest = self._record(copy, [command], hides_status=True)
        if rest.finished.exit_code == 0 and not rest.finished.timed_out:
            return verdict
        if any(run.status is None and _has_failed(run) for run in rest.runs):  # It escaped the recorder.
            reason = (
                f"{self._shown} reaches its `threshold`, but may have left out steps after a failing test; "
                "call the test runner in `command` itself"
            )
            return Verdict("inconclusive", joined([reason, verdict.details]), retryable=False)
        return without_credit("since the command fails even when its tests count as passed", *rest.excerpt())

    def _share(self, own: Execution, copy: Workspace | None) -> Share | None:
        """None if the run was cut short, or if it failed for something other than its tests."""
        now = told = self._results(own)
        has_other_cause = own.finished.exit_code != 0 and not told.has_failure and not self._grader.only_named
        if has_other_cause or told.gave_up:
            return None
        if copy:
            now = self._results(self._execute_restored(copy))
        if now.gave_up or any(map(self._newly_stopped, now.runs)):
            return None
        shares = [share_of_named(self._wanted, now)] if self._wanted else []
        if now.passed and not self._grader.only_named:
            is_idle = not self._evidence.agent_result.changes
            passing, total = share_of_all(
                now, lambda: now if is_idle else self._at_start, self._harness, bool(self._edited)
            )
            failing = max(told.failed, told.has_failure)  # With the agent's own tests.
            shares.append(Share(passing, max(total, passing + failing)))
        return min((s for s in shares if s.passing < s.total), key=lambda s: s.score, default=None)

    def _results(self, execution: Execution) -> Results:
        cases = []
        with suppress(Unreadable):
            cases = list(islice(self.cases(execution), MAX_CASES))
        output = [execution.output, *execution.logs]
        results = Results.of(execution.runs, cases, output, self._harness, execution.finished.timed_out)
        return results._replace(missing=frozenset(execution.missing))

    def _execute_restored(self, copy: Workspace) -> Execution:
        current = TestCommand.read(self._grader.command, reader_of_worktree(copy))
        return self._execute(copy, self._harness.command, current)

    def _second_verdict(self, copy: Workspace, restoration: Restoration, summary: str) -> Verdict:
        second = self._execute_restored(copy)
        put_back = f"with {named(restoration)} as in the starting state"
        if self._needs_the_new_tests(second, restoration):
            return Verdict("passed", summary)
        if failures := self._failures(second, self._harness.command, put_back=True):
            failures = [_prefixed(put_back, failures[0]), *failures[1:], _how_to_allow(restoration)]
            return self.scored(self._failed_or_inconclusive(second, failures), second)
        return Verdict("passed", f"{summary}\n{put_back}: {totals(second.runs)}")

    def _needs_the_new_tests(self, second: Execution, restoration: Restoration) -> bool:
        """Whether the command fails only because the agent's tests were removed, as a coverage floor does."""
        edited = self._harness.files.keys() & restoration.keys()
        if edited and not (edited <= self._harness.tests.keys() and _LOW_COVERAGE.search(second.output)):
            return False
        runs = second.runs
        if (
            not runs
            or second.finished.timed_out
            or any(_has_failed(run) or _is_cut_short(run) for run in runs)
        ):
            return False
        if any(run.passed for run in runs):
            return second.finished.exit_code != 0 and not list(self._lost_tests(runs))
        return bool(before := self._at_start.runs) and not any(
            r.passed or _has_failed(r) or not r.ended for r in before
        )

    def _restoration(self) -> Restoration:
        if not self._harness.command.runners:
            return {}
        workspace = self._evidence.workspace
        replaced = self._harness.hidden.keys() | self._harness.removed
        own = tuple(change for change in self._evidence.agent_result.changes if change.path not in replaced)
        found = self._harness.restoration(own, reader_of_worktree(workspace))
        changed = tuple(change for change in own if change.path in found)
        editable = set(tampered(self._grader.editable_tests, changed))
        self._edited = {change.path for change in changed if change.name in editable}
        return {path: text for path, text in found.items() if path not in self._edited}

    def _lay_over(self, workspace: Workspace, folders: Sequence[Path]) -> None:
        workspace.end_commands()
        read = reader_of_worktree(workspace)
        code = {path: read(path) or "" for path in self._grader.inline_tests}
        for folder in folders:
            workspace.overlay(folder)
        for path, text in code.items():
            if path not in self._harness.hidden or (tests := self._harness.read(path)) is None:
                raise Fault(f"`{path}` is in `inline_tests`, but is no text file of `hidden`")
            with (
                as_fault(f"add the tests to `{path}`"),
                OwnedTree(workspace.root) as tree,
                open(tree.make_file(path, 0o644), "wb") as file,
            ):
                file.write(with_tests_of(tests, text).encode(errors="surrogateescape"))

    def _fork(self) -> AbstractContextManager[Workspace]:
        if self._evidence.fresh_fork is None:
            raise Fault("the starting state is not at hand, so the tests cannot be checked against it")
        return self._evidence.fresh_fork()

    @contextmanager
    def _copy(self, restoration: Restoration) -> Iterator[Workspace]:
        """A copy of the agent's worktree as it is now, but for the restoration."""
        with self._fork() as copy:
            copy_restored(self._evidence.workspace, restoration, copy)
            yield copy

    @contextmanager
    def _start_with_hidden(self) -> Iterator[Workspace]:
        with self._fork() as fork:
            self._lay_over(fork, self._all_hidden)
            yield fork

    @property
    def _at_start(self) -> Results:
        """The command's results on the starting state."""
        with self._start.lock:
            if self._start.results is None:
                with self._start_with_hidden() as fork:
                    execution = self._execute(fork, self._harness.command)
                self._start.results = self._results(execution)
            return self._start.results

    def _execute(self, workspace: Workspace, *readings: TestCommand) -> Execution:
        return self._record(workspace, readings, hides_status=False)

    def _record(self, workspace: Workspace, readings: Sequence[TestCommand], hides_status: bool) -> Execution:
        if workspace.shares_builds:
            self._lend_build(workspace)
        grader, sandbox = self._grader, workspace.sandbox
        junit = f"junit-{os.urandom(8).hex()}.xml"  # Random, so the agent cannot have planted it.
        reads_output = self._needs_names and grader.results != "junit"
        try:
            recorder = self._recorder(workspace, readings, hides_status)
            preamble = recorder.preamble(verbose_go="-json" not in readings[0].text) if recorder else ""
            text = recorder.wrapped(grader.command) if recorder else grader.command
            command = Command(
                _in_shell(text, preamble),
                timeout=self._seconds,
                env={"BONSAI_JUNIT": f"{sandbox.scratch_inside}/{junit}"},
                max_output=MAX_RESULT_BYTES if reads_output or recorder else 200_000,
                split_stderr=reads_output,
            )
            finished = workspace.run(command, self._evidence.cancel)
            if finished.cancelled:
                raise Cancelled
            places = {sandbox.root: ".", sandbox.scratch_inside: "<scratch>", junit: "junit.xml"}
            execution = Execution(finished, [], places=places)
            if recorder:
                execution.runs = recorder.runs(execution.output, cut=readings[0].cuts_output)
                execution.logs = recorder.logs
            if self._needs_names and not reads_output:
                try:
                    execution.junit = junit_content(sandbox.scratch / junit)
                except Unreadable as error:
                    execution.junit = error
            return execution
        finally:
            workspace.end_commands()

    def _lend_build(self, workspace: Workspace) -> None:
        original = self._harness.command
        compiles = original.runners & {"pytest", "unittest", "cargo"} and original.only_tests
        if compiles or original.runners & {"go", "cargo"}:
            from bonsai_eval.workspace.builds import lend_build

            lend_build(
                workspace,
                Command(_in_shell(self._grader.command), self._seconds),
                self._all_hidden,
                self._start_with_hidden,
                self._evidence.cancel,
                runners=original.runners,
                in_worktree=bool(compiles),
            )

    def _recorder(
        self, workspace: Workspace, readings: Sequence[TestCommand], hides_status: bool
    ) -> Recorder | None:
        """None for a command that reaches no known runner, which then runs exactly as it is."""
        if not (runners := {runner for reading in readings for runner in reading.runners}):
            return None
        drivers = {path: runner for reading in readings for path, runner in reading.drivers.items()}
        settings = self._harness.settings
        with as_fault("prepare to record the tests"):
            return Recorder(
                workspace.sandbox,
                runners,
                drivers,
                names=self._needs_names and "BONSAI_JUNIT" not in settings,
                # Our option would override one in a settings file.
                pytest_report=not re.search(r"addopts[^\]]{0,2000}?junit-?xml|no:junitxml", settings),
                hides_status=hides_status,
            )

    def _failures(
        self, execution: Execution, command: TestCommand, *, final: bool = True, put_back: bool = False
    ) -> list[Failure]:
        """Why this run does not pass. Lost tests are looked for only in the `final` run."""
        finished, runs = execution.finished, execution.runs
        tally = f" ({totals(runs)})" if any(run.ended for run in runs) else ""
        if finished.timed_out:
            return [f"{self._shown} did not end within {self._seconds} s"]
        if (code := finished.exit_code) != 0:
            return [mismatch(f"{self._shown} to exit 0", f"{code}{_EXIT_MEANINGS.get(code or 0, '')}{tally}")]
        problem = next(self._problems(execution, command, final), None)
        failures = [filled("{} exited 0, but {}{}", self._shown, problem, tally)] if problem else []
        return [*failures, *self._not_passing(execution, may_be_absent=put_back)]

    def _problems(self, execution: Execution, command: TestCommand, final: bool) -> Iterator[str]:
        """The reasons, if any, why an exit status of 0 does not show that the tests passed."""
        if not command.runners and not execution.runs:
            return
        if not execution.runs and is_missing_runner(execution.missing):
            yield f"it could not find {named(execution.missing)}"
        runs = [run for run in execution.runs if not self._is_unreadable(run)]
        if command.weighs_status:
            runs = [run for run in runs if run.status == 0 or not (run.status or _has_failed(run))]
        for run in runs:
            title = RUNNERS[run.runner].title
            if _has_failed(run):
                yield f"{title} reported a failure"
            elif run.status and (run.passed or not run.ended):
                yield f"{title} exited {run.status}"
            elif not run.ended:
                yield f"{title} did not reach its end"
            elif stopped := self._newly_stopped(run):
                yield filled("{} did not reach its end in {}", title, named(stopped))
        if runs and not any(run.passed for run in runs) and len(runs) == len(execution.runs):
            yield "every test was skipped" if any(run.skipped for run in runs) else "no test ran"
        if not self._edited & command.scripts:
            for runner in sorted(command.runners - {run.runner for run in execution.runs}):
                if any(run.runner == runner and _is_always_seen(run, command) for run in self._at_start.runs):
                    yield f"{RUNNERS[runner].title} did not reach its end, as it does in the starting state"
        if final and len(runs) == len(execution.runs):
            yield from self._lost_tests(runs)

    def _is_unreadable(self, run: Run) -> bool:
        """Whether it exited 0 and, as in the starting state, printed no report that can be read."""
        if run.ended or run.status != 0:
            return False
        own_format = run.runner not in ("pytest", "unittest", "go") and _OWN_REPORTER.search(
            self._harness.settings
        )
        if not own_format and run.runner not in self._harness.command.drivers.values():
            return False
        return any(
            before.runner == run.runner and not before.ended and (own_format or before.status == 0)
            for before in self._at_start.runs
        )

    def _newly_stopped(self, run: Run) -> set[str]:
        """The packages or files that exited early, less those that do so in the starting state too."""
        return set(run.stopped) and set(run.stopped).difference(*(r.stopped for r in self._at_start.runs))

    def _lost_tests(self, runs: Sequence[Run]) -> Iterator[str]:
        """Tests that ran in the starting state, and are now skipped or absent."""
        for runner in sorted({run.runner for run in runs}) if not self._edited else ():
            now = _merged(runner, runs)
            if not now.skipped and now.passed >= self._harness.defined(runner):
                continue
            before = _merged(runner, self._at_start.runs)
            ran = {names[0]: result for names, result in before.cases if result != "skipped"}
            passing = {names[0] for names, result in now.cases if result == "passed"}
            skipped = {names[0] for names, result in now.cases if result == "skipped"} - passing
            failed = {name for name, result in ran.items() if result != "passed"}
            shortfall = before.passed + before.failed - now.passed
            if lost := skipped & ran.keys():
                yield filled("it skipped {}, which ran in the starting state", named(lost))
            elif shortfall > 0 and now.cases and (lost := failed - passing):
                yield filled("it did not run {}, which failed in the starting state", named(lost))
            elif shortfall > 0 and not now.cases and (before.failed or now.skipped > before.skipped):
                yield f"it left out {count(shortfall, 'test')} that ran in the starting state"
            elif now.skipped > before.skipped and (skipping := self._skipping_source()):
                yield filled("tests were skipped from within {}", named(skipping))

    def _skipping_source(self) -> list[str]:
        """The source files to which the agent added a skip.

        This catches skips of tests that did not load in the starting state, and so have no earlier result.
        """
        read = reader_of_worktree(self._evidence.workspace)
        return [
            change.name
            for change in self._evidence.agent_result.changes
            if self._harness.is_source(change.path)
            and len(_SKIPS.findall(read(change.path) or ""))
            > len(_SKIPS.findall(self._harness.read(change.path) or ""))
        ]

    def _not_passing(self, execution: Execution, *, may_be_absent: bool) -> list[Failure]:
        if not (wanted := self._wanted):
            return []
        try:
            return not_passing(wanted, self.cases(execution), may_be_absent=may_be_absent)
        except Unreadable as error:
            return [mismatch(filled("{} to pass", named(wanted)), str(error))]

    def cases(self, execution: Execution) -> Iterator[Case]:
        """The results that the runners reported, and those in the format that `results` names."""
        reported = [case for run in execution.runs for case in run.cases]
        yield from reported
        known = {name for names, _ in reported for name in names}
        try:
            yield from (case for case in self._stated_cases(execution) if case.names[0] not in known)
        except Unreadable:
            if not reported:
                raise

    def _stated_cases(self, execution: Execution) -> Iterator[Case]:
        if self._grader.results != "junit":
            if execution.finished.truncated:
                raise Unreadable(f"the output is over the limit of {MAX_RESULT_BYTES >> 20} MiB")
            yield from FORMATS[self._grader.results](execution.output)
        elif isinstance(execution.junit, Unreadable):
            raise execution.junit
        else:
            yield from parse_junit(execution.junit)

    def _failed_or_inconclusive(self, execution: Execution, failures: list[Failure]) -> Verdict:
        """Failed, or inconclusive if the machine lacks a library that the starting state already needs."""
        lacking = []
        if execution.missing:
            solution = self._evidence.solution.model_dump_json() if self._evidence.solution else ""
            solution += json.dumps(self._evidence.patched_files())
            # If tests ran and failed, the command had another way, as `pytest || python3 -m unittest` has.
            ran = any(run.failed for run in execution.runs)
            optional = self._harness.command.text.split() if ran else []
            lacking = [
                name
                for name, is_python in execution.missing.items()
                if (name not in optional or (is_python and not is_missing_runner([name])))
                and machine_must_supply(name, is_python, self._harness, self._evidence.prompt, solution)
                and name in self._at_start.missing
            ]
        if lacking:
            reason = (
                f"{self._shown} needs {named(lacking)}, which this machine lacks; install it, or use `setup`"
            )
            return Verdict("inconclusive", joined([reason, *execution.excerpt()]))
        failed = {
            names[-1][:200] for run in execution.runs for names, result in run.cases if result == "failed"
        }
        verdict = Verdict.failed(*failures, *execution.excerpt())
        return replace(verdict, failed_tests=tuple(sorted(failed)[:_MAX_FAILED_TESTS]))


def _in_shell(text: str, preamble: str = "") -> list[str]:
    return ["/bin/sh", "-c", preamble + _IN_SHELL, os.environ.get("SHELL") or "/bin/sh", text]


def _prefixed(condition: str, failure: Failure) -> Failure:
    sentence = filled("{}, {}", condition, failure)
    if isinstance(failure, Mismatch):
        return replace(failure, expected=f"{condition}, {failure.expected}", sentence=sentence)
    return sentence


def _how_to_allow(restoration: Restoration) -> str:
    return filled(
        "if the task means the agent to change {}, list that in `editable_tests`", named(restoration)
    )


def _has_failed(run: Run) -> bool:
    return bool(run.failed or run.errors)


def _is_always_seen(run: Run, command: TestCommand) -> bool:
    """Whether the runner's report would show after a pass too. A filter may let only a failure through."""
    if run.status is not None or run.runner == "pytest" or not command.cuts_output:
        return run.ended
    return bool(run.passed or run.failed) and not re.search(r"grep|\|\|", command.text)


def _is_cut_short(run: Run) -> bool:
    return not run.ended or bool(run.stopped)


def _merged(runner: str, runs: Sequence[Run]) -> Run:
    own = [run for run in runs if run.runner == runner]
    passed, failed, skipped = (
        sum(getattr(run, key) for run in own) for key in ("passed", "failed", "skipped")
    )
    return Run(runner, passed, failed, skipped, cases=tuple(case for run in own for case in run.cases))
