"""The partial credit of a `test-pass` command that fails.

A test counts as passing only if it is seen to pass, and the number of tests comes from the starting state.
So nothing is gained by skipping, removing or adding tests, or by stopping before the hard ones.
"""

import re
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from bonsai_eval.core.text import count
from bonsai_eval.graders.testing.harness import Harness
from bonsai_eval.graders.testing.results import Case, Result, Run, results_by_name
from bonsai_eval.graders.testing.runners import RUNNERS

# Signs that a runner gave up at a failure: pytest's and Go's in their output, the others' in their settings.
_GAVE_UP = re.compile(r"^!+ (?:xdist\S* )?stopping after \d+ failures|^panic: ", re.MULTILINE)
_FAILS_FAST = re.compile(r"(?<!\w)-{1,2}failfast\b|\bunittest\b[^\n;&|]{0,200} -[a-z]*f\b|\bbail\b")
# unittest and `node --test` report a file that does not load as one failed test.
_UNLOADED = re.compile(
    r"\bunittest\.loader\._FailedTest\b|^(?:✖|not ok \d+ -) \S+\.[cm]?[jt]s(?: \(|$)", re.MULTILINE
)


class Results(NamedTuple):
    """What one execution of the command showed."""

    runs: list[Run]
    cases: list[Case]  # With those in the format that `results` names.
    gave_up: bool  # Some tests may never have started.
    unloaded: bool  # Some file of tests did not load.

    @classmethod
    def of(
        cls, runs: list[Run], cases: list[Case], output: Sequence[str], harness: Harness, timed_out: bool
    ) -> "Results":
        fails_fast = any(run.failed for run in runs) and _FAILS_FAST.search(harness.settings)
        unfinished = any(result == "unfinished" for _, result in cases) or not all(run.ended for run in runs)
        gave_up = bool(timed_out or fails_fast or unfinished or any(map(_GAVE_UP.search, output)))
        unloaded = any(run.errors for run in runs) or any(map(_UNLOADED.search, output))
        return cls(runs, cases, gave_up, unloaded)

    @property
    def passed(self) -> int:
        return sum(run.passed for run in self.runs)

    @property
    def failed(self) -> int:
        return sum(run.failed + run.errors for run in self.runs)

    @property
    def skipped(self) -> int:
        return sum(run.skipped for run in self.runs)

    @property
    def outcomes(self) -> set[str]:
        counted = {"passed": self.passed, "failed": self.failed}
        return {result for _, result in self.cases} | {result for result in counted if counted[result]}

    @property
    def ran_through(self) -> bool:
        """Whether every test was loaded and got its turn."""
        return bool(self.runs or self.cases) and not (self.unloaded or self.gave_up)

    def names(self, *results: Result) -> Counter[str]:
        return Counter(names[0] for run in self.runs for names, result in run.cases if result in results)

    def passing(self, names: Sequence[str]) -> set[str]:
        return {name for name, found in results_by_name(names, self.cases)[0].items() if found == {"passed"}}


class Share(NamedTuple):
    """How many of some tests pass, and how many did before the agent started."""

    passing: int
    total: int
    before: int | None  # None if the starting state's run was cut short.

    @property
    def _left_out(self) -> int:
        """If most tests passed already, they would hide whether the others were made to pass."""
        return self.before if self.before and 2 * self.before > self.total else 0

    @property
    def score(self) -> float:
        if self.before is None or self.passing <= self.before:
            return 0.0
        return (self.passing - self._left_out) / (self.total - self._left_out)

    def __str__(self) -> str:
        share = f"{self.passing:,} of {count(self.total, 'test')} passed"
        if self.before is None:
            return f"no partial credit: {share}, but their run before the agent started was cut short"
        if self.passing <= self.before:
            return f"no partial credit: {share}, and {self.before:,} before the agent started"
        aside = f", less the {self.before:,} that did before the agent started" if self._left_out else ""
        return f"partial credit: {share}{aside}"


def share_of_named(names: Sequence[str], now: Results, before: Sequence[Results]) -> Share:
    passed_before = set[str]().union(*(start.passing(names) for start in before))
    return Share(len(now.passing(names)), len(set(names)), _if_known(len(passed_before), before))


def share_of_all(now: Results, before: Sequence[Results], harness: Harness, edited: bool) -> Share:
    """`before` starts with the starting state's own run. `edited` says that the agent changed tests."""
    start, skipped = before[0], max(0, now.skipped - before[0].skipped)
    is_named = all(run.cases or not run.passed for each in (now, *before) for run in each.runs)
    if _lists_every_test(start, harness):
        total = start.passed + start.failed
        lost = max(total - now.passed, now.failed + skipped)
        if is_named and all(run.cases for run in start.runs):
            lost = (start.names("passed", "failed") - now.names("passed")).total()
        return Share(max(0, total - lost), total, start.passed)
    defined = harness.defined(*harness.command.runners) - start.skipped
    total = max(now.passed + now.failed + skipped, start.passed + start.failed, defined)
    ran = now.names("passed", "failed", "skipped")
    passed_before = max((e.names("passed") & ran).total() if is_named else e.passed for e in before)
    # Without a list of the task's tests, those that the agent added cannot be told from them.
    passing = now.passed if harness.tests and not edited else 0
    return Share(passing, total, _if_known(max(passed_before, start.passed), before))


def _if_known(passed: int, before: Sequence[Results]) -> int | None:
    return None if all(start.gave_up for start in before) else passed


def _lists_every_test(start: Results, harness: Harness) -> bool:
    """A failure ends `a && b` before `b`, and Cargo before its next test binary."""
    text = harness.command.text
    if "cargo" in harness.command.runners and "--no-fail-fast" not in text:
        return False
    calls = sum(len(re.findall(RUNNERS[runner].call, text)) for runner in harness.command.runners)
    return start.ran_through and (calls <= len(start.runs) or not start.failed)
