"""The score of a `test-pass` command that fails: the share of the task's tests that pass.

A test counts as passing only if it is seen to pass. So nothing is gained by skipping or removing tests, or
by stopping before the hard ones. Tests that the agent added are not the task's.
"""

import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from itertools import accumulate
from typing import NamedTuple

from bonsai_eval.core.text import count
from bonsai_eval.graders.testing.harness import Harness
from bonsai_eval.graders.testing.results import Case, Result, Run, results_by_name
from bonsai_eval.graders.testing.runners import RUNNERS

# Signs that a runner gave up at a failure: pytest's and Go's in their output, the others' in their settings.
_GAVE_UP = re.compile(r"^!+ (?:xdist\S* )?stopping after \d+ failures|^panic: ", re.MULTILINE)
_FAILS_FAST = re.compile(r"(?<!\w)-{1,2}failfast\b|\bunittest\b[^\n;&|]{0,200} -[a-z]*f\b|\bbail\b")
# unittest and `node --test` report a file that does not load as one failed test. unittest does not count the
# tests of a class whose set-up fails.
_UNLOADED = re.compile(
    r"\bunittest\.loader\._FailedTest\b|^ERROR: setUp(?:Class|Module) "
    r"|^(?:✖|not ok \d+ -) \S+\.[cm]?[jt]s(?: \(|$)",
    re.MULTILINE,
)


class Results(NamedTuple):
    """What one execution of the command showed."""

    runs: list[Run]
    counted: list[Run]  # The same, without Go's tests that only group subtests.
    cases: list[Case]  # With those in the format that `results` names.
    gave_up: bool  # Some tests may never have started.
    unloaded: bool  # Some file of tests did not load.
    missing: frozenset[str] = frozenset()  # The libraries that it lacked.

    @classmethod
    def of(
        cls, runs: list[Run], cases: list[Case], output: Sequence[str], harness: Harness, timed_out: bool
    ) -> "Results":
        fails_fast = any(run.failed for run in runs) and _FAILS_FAST.search(harness.settings)
        unfinished = any(result == "unfinished" for _, result in cases) or not all(run.ended for run in runs)
        gave_up = bool(timed_out or fails_fast or unfinished or any(map(_GAVE_UP.search, output)))
        errors = any(run.errors for run in runs if run.runner != "unittest")  # Its errors may be subtests.
        return cls(
            runs, [*map(_without_groups, runs)], cases, gave_up, errors or any(map(_UNLOADED.search, output))
        )

    @property
    def passed(self) -> int:
        return sum(run.passed for run in self.counted)

    @property
    def failed(self) -> int:
        return sum(run.failed for run in self.counted)

    @property
    def skipped(self) -> int:
        return sum(run.skipped for run in self.counted)

    @property
    def ran(self) -> int:
        return self.passed + self.failed

    @property
    def has_failure(self) -> bool:
        counted = any(run.failed or run.errors for run in self.runs)
        return counted or any(result == "failed" for _, result in self.cases)

    def names(self, *results: Result) -> Counter[str]:
        return Counter(names[0] for run in self.counted for names, result in run.cases if result in results)


def _groups(failing: Mapping[str, bool]) -> set[str]:
    """Go's tests whose result only repeats that of their subtests. One that fails by itself is not one."""
    parents, failing_below = set[str](), set[str]()
    for name, fails in failing.items():
        above = set(accumulate(name.split("/")[:-1], "{}/{}".format))
        parents |= above
        if fails:
            failing_below |= above
    return {name for name in parents & failing.keys() if not failing[name] or name in failing_below}


def _without_groups(run: Run) -> Run:
    if run.runner != "go":
        return run
    groups = _groups({names[0]: result == "failed" for names, result in run.cases})
    return Run.of("go", (case for case in run.cases if case.names[0] not in groups), run.errors)


class Share(NamedTuple):
    passing: int
    total: int

    @property
    def score(self) -> float:
        return self.passing / self.total

    def __str__(self) -> str:
        return f"partial credit: {self.passing:,} of {count(self.total, 'test')} passed"


def share_of_named(names: Sequence[str], now: Results) -> Share:
    results = results_by_name(names, now.cases)[0]
    failing = {name: found != {"passed"} for name, found in results.items()}
    counted = failing.keys() - (_groups(failing) if any(run.runner == "go" for run in now.runs) else ())
    return Share(sum(not failing[name] for name in counted), len(counted))


def share_of_all(now: Results, at_start: Callable[[], Results], harness: Harness, edited: bool) -> Share:
    """`edited` says that the agent's changes to tests were left in place.

    The starting state is asked only if tests may have been added, skipped or lost.
    """
    defined = harness.defined(*harness.command.runners)
    # Tests inside source files are not always put back.
    may_have_grown = edited or "cargo" in harness.command.runners or "doctest" in harness.settings
    is_whole = _lists_every_test(now, harness)
    # A Go test that fails may end before it has started its subtests.
    may_have_lost = now.skipped or now.ran < defined or not is_whole or "go" in harness.command.runners
    start = at_start() if may_have_grown or may_have_lost else now
    defined -= min(start.skipped, now.skipped)
    lost = now.failed + max(0, now.skipped - start.skipped)
    if not may_have_grown or not (start.ran or harness.tests):
        return Share(now.passed, max(now.passed + lost, start.ran, 0 if is_whole else defined))
    if _lists_every_test(start, harness) and start.skipped <= now.skipped:
        total = start.ran
        if all(run.cases or not run.passed for run in now.runs):
            lost = max(lost, (start.names("passed", "failed") - now.names("passed")).total())
    else:
        total = max(start.ran, defined)
    return Share(max(0, min(now.passed, total - lost)), total)


def _lists_every_test(results: Results, harness: Harness) -> bool:
    """A failure ends `a && b` before `b`, and Cargo before its next test binary."""
    if not results.runs or results.unloaded or results.gave_up:
        return False
    text, runners = harness.command.text, harness.command.runners
    calls = sum(len(re.findall(RUNNERS[runner].call, text)) for runner in runners)
    stops = calls > len(results.runs) or ("cargo" in runners and "--no-fail-fast" not in text)
    return not (stops and results.has_failure)
