"""Test results, in no runner's format."""

from collections.abc import Iterable, Sequence
from typing import Literal, NamedTuple

from bonsai_eval.core.text import count, suggest

MAX_RESULT_BYTES = 32 * 2**20
MAX_CASES = 1_000_000
_MAX_REPORTED = 20

Result = Literal["passed", "failed", "skipped", "unfinished"]


class Case(NamedTuple):
    names: tuple[str, ...]  # Every name by which `must_pass` may call it.
    result: Result


class Unreadable(Exception):
    """There are no results to trust. The message completes "actual: ..."."""


def case(group: str, name: str, result: Result) -> Case:
    return Case((name, f"{group}.{name}") if group else (name,), result)


def not_passing(wanted: Sequence[str], cases: Iterable[Case]) -> list[str]:
    """A name passes only if it is there, and every test that goes by it passed."""
    results: dict[str, set[Result]] = {name: set() for name in wanted}
    sample: list[str] = []
    total = 0
    for total, (names, result) in enumerate(cases, 1):
        if total > MAX_CASES:
            raise Unreadable(f"there are more than {MAX_CASES:,} results")
        if total <= 500:
            sample += (name[:200] for name in names)
        for name in names:
            if name in results:
                results[name].add(result)
    others = sorted(set(sample) - set(wanted))
    bad = [name for name in results if results[name] != {"passed"}]
    lines = []
    for name in bad[:_MAX_REPORTED]:
        absent = f"absent from {count(total, 'result')}" + (f"; {suggest(name, others)}" if others else "")
        lines.append(
            f"expected test `{name}` to pass; actual: {' and '.join(sorted(results[name])) or absent}"
        )
    if len(bad) > _MAX_REPORTED:
        lines.append(f"and {len(bad) - _MAX_REPORTED:,} more named tests did not pass")
    return lines
