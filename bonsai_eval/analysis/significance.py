"""The significance tests: whether a drop in the score is more than noise, and what drop could be seen.

The score's test is Fisher's one-sided exact test, stratified by task. With one trial a side it is McNemar's.
The mean score's shuffles scores in the same way. docs/reference/statistics.md explains the choices.
"""

from bisect import bisect_right
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import accumulate, pairwise
from math import acos, ceil, erfc, exp, fsum, lgamma, log, sqrt
from operator import mul
from statistics import NormalDist
from typing import NamedTuple

from bonsai_eval.core.run import RunInfo

# Chances below this are dropped from a distribution's tails, which keeps it short.
_NEGLIGIBLE = 1e-20
SMALLEST_P = 1e-10
SCORE_DIGITS = 9  # Scores that differ by less differ only by rounding.

_CONFIRMATION_SHARE = 1 / 5
_EARLY_SHARE = 1 / 5  # The early checkpoints' share of the level that confirmation leaves.

POWER = 0.8
LEVEL = 0.05  # Of a comparison or a whole experiment, two-sided.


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
    """The chance of this few passes in the later run, if each task's passes fell at random between runs."""
    observed, p_at_most = _shuffled(pairs)
    return p_at_most(observed)


def most_gain(pairs: Sequence[Pair], level: float) -> float:
    """The upper limit of the change, in points. It is below zero exactly when `p_of_drop` is within `level`.

    Every task must have the same two numbers of trials.
    """
    observed, p_at_most = _shuffled(pairs)
    _, before, _, after = pairs[0]
    both = before + after
    weight = len(pairs) * before * after / both  # A change of 100 points, in passes of the later run.
    too_few = bisect_right(range(len(pairs) * after + 1), level, key=p_at_most) - 1
    exact = observed - too_few - 0.5
    if exact < 0:
        return 100 * exact / weight
    # Tasks that never varied do not prove that they cannot, so z² imagined trials that differ are added.
    z = NormalDist().inv_cdf(1 - level)
    passes = [pair.passed_before + pair.passed_after for pair in pairs]
    variance = sum(n * (both - n) for n in passes) * before * after / (both**2 * (both - 1))
    margin = z * sqrt(variance + (z * max(before, after) / both) ** 2)
    return min(100.0, 100 * max(exact, observed - sum(passes) * after / both + margin) / weight)


def least_gain(pairs: Sequence[Pair], level: float) -> float:
    return -most_gain([pair.swapped() for pair in pairs], level)


def _shuffled(pairs: Iterable[Pair]) -> tuple[int, Callable[[int], float]]:
    """The later run's passes, and the chance of at most any number of them if nothing changed."""
    observed = 0
    margins: Counter[tuple[int, int, int]] = Counter()
    for (passed_before, before, passed_after, after), alike in Counter(pairs).items():
        observed += passed_after * alike
        margins[passed_before + passed_after, before, after] += alike
    parts = [_passes_after(*margin, alike) for margin, alike in sorted(margins.items())]
    half = len(parts) // 2
    first, second = _sum_of(parts[:half]), _sum_of(parts[half:])
    # Rounding error must not move a p of exactly 1/20 across a level of 0.05.
    return observed, lambda limit: min(1.0, max(SMALLEST_P, float(f"{_at_most(limit, first, second):.10g}")))


@dataclass(frozen=True, slots=True)
class ScoreTest:
    """The paired test of a change in the mean score: each task's scores fall at random between the runs.

    The later run's sum has an exact mean and variance, and its tail is taken as normal. With only 0s and 1s,
    this is the Cochran-Mantel-Haenszel test.
    """

    gain: float  # The later run's sum, less its even share of each task's.
    variance: float
    slack: float  # Half a typical step between two possible sums, which corrects for their being few.
    weight: float  # The gain that a change of 1 in the mean score makes.
    share: float  # The larger run's share of the trials.

    @classmethod
    def of(cls, tasks: Iterable[tuple[Sequence[float], Sequence[float]]]) -> "ScoreTest":
        """From each task's scores before and after. Every task must have the same two numbers of them."""
        gain = variance = squares = cubes = weight = share = 0.0
        for before, after in tasks:
            was, now = ([round(score, SCORE_DIGITS) for score in side] for side in (before, after))
            both = sorted(was + now)
            pairs, share = len(was) * len(now) / len(both), max(len(was), len(now)) / len(both)
            weight += pairs
            if both[0] < both[-1]:
                mean = fsum(both) / len(both)
                gain += fsum(now) - len(now) * mean
                variance += pairs * fsum((score - mean) ** 2 for score in both) / (len(both) - 1)
                for low, high in pairwise(both):
                    squares += (high - low) ** 2
                    cubes += (high - low) ** 3
        return cls(gain, variance, cubes / squares / 2 if squares else 0.0, weight, share)

    def swapped(self) -> "ScoreTest":
        return replace(self, gain=-self.gain)

    @property
    def p_of_drop(self) -> float:
        if not self.variance:
            return 1.0
        return max(SMALLEST_P, erfc(-(self.gain + self.slack) / sqrt(2 * self.variance)) / 2)

    def most_gain(self, level: float) -> float:
        """The upper limit of the change. It is made like that of `most_gain` for passes."""
        z = NormalDist().inv_cdf(1 - level)
        if (limit := self.gain + self.slack + z * sqrt(self.variance)) >= 0:
            limit = max(limit, self.gain + z * sqrt(self.variance + (z * self.share) ** 2))
        return min(1.0, limit / self.weight)


def p_text(p: float) -> str:
    return f"p < {SMALLEST_P:g}" if p <= SMALLEST_P else f"p = {p:.3g}"


@lru_cache(maxsize=4096)
def _passes_after(passed: int, before: int, after: int, tasks: int) -> _Distribution:
    """The distribution of the later run's passes, summed over `tasks` tasks with these same totals."""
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
    """The chance that the two add up to `limit` or less. This is cheaper than `_add`."""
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


@dataclass(frozen=True, slots=True)
class CheckpointLevels:
    """A profile's significance level, split between the checkpoints and the confirmation of suspects.

    The parts add up to the whole, so the chance of a false alarm cannot exceed it.
    """

    early: dict[int, float]  # By the number of rounds done.
    final: float
    confirmation: float = 0.0

    @classmethod
    def plan(
        cls, significance: float, repetitions: int, *, stop_early: bool, confirming: bool = False
    ) -> "CheckpointLevels":
        confirmation = significance * _CONFIRMATION_SHARE if confirming else 0.0
        left = significance - confirmation
        rounds = _checkpoint_rounds(repetitions) if stop_early else []
        if not rounds:
            return cls({}, left, confirmation)
        spent = left * _EARLY_SHARE
        return cls(dict.fromkeys(rounds, spent / len(rounds)), left - spent, confirmation)

    @classmethod
    def of_run(cls, significance: float, info: RunInfo) -> "CheckpointLevels":
        stop_early = bool(info.options.get("stop_early"))
        return cls.plan(significance, info.repetitions, stop_early=stop_early, confirming=info.can_confirm)


def _checkpoint_rounds(repetitions: int) -> list[int]:
    """1, 2, 3, 4, 5, 7, 9, 12, ...: each checkpoint lowers the others' levels, so they are spaced out."""
    rounds, done = [], 1
    while done < repetitions:
        rounds.append(done)
        done = ceil(done * 1.25)
    return rounds


class Correction(NamedTuple):
    """Shares LEVEL between an experiment's comparisons, and between the looks that each may take.

    A look is a test after a round. All have one level, as in Pocock's design.
    """

    comparisons: int = 1
    looks: int = 1

    @property
    def level(self) -> float:
        """What a one-sided p must reach."""
        return _level_of_look(LEVEL / 2 / self.comparisons, self.looks)

    def p_value(self, p: float) -> float:
        """A one-sided p made two-sided and corrected, so that it can be held against LEVEL."""
        return p if p == SMALLEST_P else min(1.0, 2 * self.comparisons * _at_some_look(p, self.looks))


def _at_some_look(p: float, looks: int) -> float:
    """The most chance that some look reaches `p` if nothing changed: Efron's length bound.

    Each look repeats most of the last one's trials, so this is far below `p * looks`.
    """
    if looks == 1 or p >= 0.5:
        return p
    normal = NormalDist()
    z = -normal.inv_cdf(p)
    angles = (acos(sqrt(done / (done + 1))) for done in range(1, looks))
    return p + normal.pdf(z) * fsum(normal.cdf(z * angle / 2) - 0.5 for angle in angles) / (z / 2)


@lru_cache(maxsize=256)
def _level_of_look(level: float, looks: int) -> float:
    return level if looks == 1 else level * least_share(lambda s: _at_some_look(s * level, looks) > level)


def least_share(is_enough: Callable[[float], bool]) -> float:
    """The least number from 0 to 1 that is enough, or 1."""
    too_small, enough = 0.0, 1.0
    for _ in range(20):
        share = (too_small + enough) / 2
        too_small, enough = (too_small, share) if is_enough(share) else (share, enough)
    return enough


def smallest_detectable_drop(pairs: Iterable[Pair], level: float) -> float | None:
    """In points, for a one-sided test at `level`; None if failing every trial would not be enough.

    It supposes that each pass is lost with the same chance, and uses a normal approximation.
    """
    tasks = Counter(pairs)
    if p_of_drop(pair._replace(passed_after=0) for pair in tasks.elements()) > level:
        return None
    enough = least_share(lambda lost: _detected(tasks, lost, level))
    score = sum(alike * pair.passed_before / pair.trials_before for pair, alike in tasks.items())
    return 100 * enough * score / tasks.total()


def _detected(tasks: Counter[Pair], lost: float, level: float) -> bool:
    """Whether the test would find, with chance `POWER`, that this fraction of the passes was lost.

    The statistic is how far the later run's passes fall short of its even share of each task's.
    """
    kept = 1 - lost
    shortfall = null_variance = variance = 0.0
    for pair, alike in tasks.items():
        n, m = pair.trials_before, pair.trials_after
        # Estimates of p, p(1 - p) and p², for the task's chance p of passing.
        rate, noise = pair.passed_before / n, _noise(pair)
        square = rate - noise
        noise_after = kept * rate - kept**2 * square
        noise_across = (1 + kept) * rate - 2 * kept * square
        unlike_pairs = n * (n - 1) * noise + m * (m - 1) * noise_after + n * m * noise_across
        weight = n * m / (n + m)
        shortfall += alike * weight * lost * rate
        null_variance += alike * weight * unlike_pairs / ((n + m) * (n + m - 1))
        variance += alike * weight**2 * (noise / n + noise_after / m)
    quantile = NormalDist().inv_cdf
    needed = quantile(1 - level) * sqrt(max(null_variance, 0)) + quantile(POWER) * sqrt(max(variance, 0))
    return shortfall - 0.5 >= needed


def _noise(pair: Pair) -> float:
    """An estimate of p(1 - p). One trial has no variance, so then the later run is used as a second."""
    n, failed = pair.trials_before, pair.trials_before - pair.passed_before
    if n == 1:
        return failed * pair.passed_after / pair.trials_after
    return pair.passed_before * failed / (n * (n - 1))


def sign_test(rose: int, fell: int) -> float:
    """The two-sided p-value for a figure that rose in some tasks and fell in others."""
    n = rose + fell
    scale = lgamma(n + 1) - n * log(2)
    tail = fsum(exp(scale - lgamma(k + 1) - lgamma(n - k + 1)) for k in range(min(rose, fell) + 1))
    return min(1.0, max(SMALLEST_P, float(f"{2 * tail:.8g}")))
