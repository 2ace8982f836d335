"""Test results in a form common to all runners, and the check of `must_pass` against them."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from bonsai_eval.core.text import count, suggest
from bonsai_eval.graders.base import Failure
from bonsai_eval.graders.details import mismatch

MAX_RESULT_BYTES = 32 * 2**20
MAX_CASES = 1_000_000
_MAX_REPORTED = 20

Result = Literal["passed", "failed", "skipped", "unfinished"]


class Case(NamedTuple):
    names: tuple[str, ...]  # Every name by which `must_pass` may call it. The first is the fullest.
    result: Result


@dataclass(frozen=True, slots=True)
class Run:
    """What one call of a test runner reported."""

    runner: str
    passed: int = 0
    failed: int = 0
    skipped: int = 0  # With expected failures, and tests marked as still to do.
    errors: int = 0  # Failures that belong to no test, such as a file that does not load.
    cases: tuple[Case, ...] = ()  # Empty unless the runner named its tests.
    ended: bool = True  # Whether its closing report was seen.
    stopped: tuple[str, ...] = ()  # The packages or files that exited 0 before their end.
    status: int | None = None  # None unless it was recorded.

    @classmethod
    def of(cls, runner: str, cases: Iterable[Case], errors: int = 0, stopped: tuple[str, ...] = ()) -> "Run":
        """Count the cases, for a runner that gives no totals."""
        cases = tuple(cases)
        totals = Counter(result for _, result in cases)
        return cls(
            runner, totals["passed"], totals["failed"], totals["skipped"], errors, cases, stopped=stopped
        )


class Unreadable(Exception):
    """There are no results to trust. The message completes "actual: ..."."""


def case(group: str, name: str, result: Result) -> Case:
    return Case((f"{group}.{name}", name) if group else (name,), result)


def nested(path: Sequence[str], result: Result) -> Case:
    """A test inside groups, whose names runners join in several ways."""
    joined = [joint.join(path) for joint in (" > ", " \u203a ", " ")]
    return Case(tuple(dict.fromkeys([*joined, ".".join(path[-2:]), path[-1]])), result)


def _spellings(name: str) -> list[str]:
    """The name, and for a pytest node id its form in JUnit XML: `a/b.py::C::d[1]` is `a.b.C.d[1]`."""
    if not (found := re.fullmatch(r"([^\[:]+?)(?:\.py)?::([^\[]+)(.*)", name, re.DOTALL)):
        return [name]
    return [name, f"{found[1].removeprefix('./').replace('/', '.')}.{found[2].replace('::', '.')}{found[3]}"]


def totals(runs: Sequence[Run]) -> str:
    passed, skipped = sum(run.passed for run in runs), sum(run.skipped for run in runs)
    return f"{passed:,} passed, {sum(run.failed + run.errors for run in runs):,} failed, {skipped:,} skipped"


def not_passing(
    wanted: Sequence[str], cases: Iterable[Case], *, may_be_absent: bool = False
) -> list[Failure]:
    """The failures of `must_pass`. Each name must be present, and every test of that name must pass."""
    results: dict[str, set[Result]] = {name: set() for name in wanted}
    askers: dict[str, list[str]] = {}
    for name in results:
        for spelling in _spellings(name):
            askers.setdefault(spelling, []).append(name)
    sample: list[str] = []
    total = 0
    for total, (names, result) in enumerate(cases, 1):
        if total > MAX_CASES:
            raise Unreadable(f"there are more than {MAX_CASES:,} results")
        if total <= 500:
            sample += (name[:200] for name in names)
        for name in names:
            for asker in askers.get(name, ()):
                results[asker].add(result)
    others = sorted(set(sample) - set(wanted))
    bad = [name for name in results if results[name] != {"passed"} and (results[name] or not may_be_absent)]
    lines: list[Failure] = []
    for name in bad[:_MAX_REPORTED]:
        absent = f"absent from {count(total, 'result')}" + (f"; {suggest(name, others)}" if others else "")
        lines.append(mismatch(f"test `{name}` to pass", " and ".join(sorted(results[name])) or absent))
    if len(bad) > _MAX_REPORTED:
        lines.append(f"and {len(bad) - _MAX_REPORTED:,} more named tests did not pass")
    return lines
