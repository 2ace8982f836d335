"""Fisher's one-sided exact test, stratified by task. With one trial a side it is McNemar's."""

from collections import Counter
from collections.abc import Iterable
from functools import lru_cache
from itertools import accumulate
from math import fsum
from operator import mul
from typing import NamedTuple

# Tails thinner than this are dropped, which keeps a distribution as wide as its spread, not its range.
_NEGLIGIBLE = 1e-20
SMALLEST_P = 1e-10


class Pair(NamedTuple):
    """One task's passes and trials, before and after."""

    passed_before: int
    trials_before: int
    passed_after: int
    trials_after: int

    def swapped(self) -> "Pair":
        return Pair(self.passed_after, self.trials_after, self.passed_before, self.trials_before)


class _Distribution(NamedTuple):
    lowest: int
    chances: tuple[float, ...]  # Of `lowest`, `lowest + 1`, ...


def p_of_drop(pairs: Iterable[Pair]) -> float:
    """The chance of so few passes after, were each task's passes dealt at random between the runs."""
    observed = 0
    margins: Counter[tuple[int, int, int]] = Counter()
    for (passed_before, before, passed_after, after), alike in Counter(pairs).items():
        observed += passed_after * alike
        margins[passed_before + passed_after, before, after] += alike
    parts = [_passes_after(*margin, alike) for margin, alike in sorted(margins.items())]
    half = len(parts) // 2
    p = _at_most(observed, _sum_of(parts[:half]), _sum_of(parts[half:]))
    # Rounding error must not move a p of exactly 1/20 across a level of 0.05.
    return min(1.0, max(SMALLEST_P, float(f"{p:.10g}")))


def p_text(p: float) -> str:
    return f"p < {SMALLEST_P:g}" if p <= SMALLEST_P else f"p = {p:.3g}"


@lru_cache(maxsize=4096)
def _passes_after(passed: int, before: int, after: int, tasks: int) -> _Distribution:
    """The passes that fall to the later run, over so many tasks with these same margins."""
    if tasks == 1:
        return _hypergeometric(passed, before, after)
    half = tasks // 2
    return _add(
        _passes_after(passed, before, after, half), _passes_after(passed, before, after, tasks - half)
    )


def _hypergeometric(passed: int, before: int, after: int) -> _Distribution:
    """Built outwards from the mode by ratios, since the binomial coefficients themselves are huge."""
    lowest, highest = max(0, passed - before), min(passed, after)
    mode = (after + 1) * (passed + 1) // (before + after + 2)
    weights = {mode: 1.0}
    for n in range(mode, highest):
        weights[n + 1] = weights[n] * (passed - n) * (after - n) / ((n + 1) * (before - passed + n + 1))
    for n in range(mode, lowest, -1):
        weights[n - 1] = weights[n] * n * (before - passed + n) / ((passed - n + 1) * (after - n + 1))
    whole = fsum(weights.values())
    return _trimmed(lowest, [weights[n] / whole for n in range(lowest, highest + 1)])


def _sum_of(parts: list[_Distribution]) -> _Distribution:
    if len(parts) < 2:
        return parts[0] if parts else _Distribution(0, (1.0,))
    half = len(parts) // 2
    return _add(_sum_of(parts[:half]), _sum_of(parts[half:]))


def _at_most(limit: int, first: _Distribution, second: _Distribution) -> float:
    """The chance that the two add up to `limit` or less, without the cost of adding them."""
    room = limit - first.lowest - second.lowest
    up_to = list(accumulate(second.chances))
    within = enumerate(first.chances[: max(0, room + 1)])
    return fsum(chance * up_to[min(room - used, len(up_to) - 1)] for used, chance in within)


def _add(first: _Distribution, second: _Distribution) -> _Distribution:
    short, long = sorted((first.chances, second.chances), key=len)
    backwards, width = short[::-1], len(short)
    rising = [sum(map(mul, backwards[skipped:], long)) for skipped in range(width - 1, 0, -1)]
    rest = [sum(map(mul, backwards, long[start : start + width])) for start in range(len(long))]
    return _trimmed(first.lowest + second.lowest, rising + rest)


def _trimmed(lowest: int, chances: list[float]) -> _Distribution:
    kept = [index for index, chance in enumerate(chances) if chance > _NEGLIGIBLE]
    return _Distribution(lowest + kept[0], tuple(chances[kept[0] : kept[-1] + 1]))
