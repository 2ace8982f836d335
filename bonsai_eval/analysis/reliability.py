"""pass@1, pass@k (one of k trials passes) and pass^k (all k do), by their unbiased estimators.

With them is the mean score. Their 95% intervals are clustered by task.
"""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from decimal import Context, Decimal
from fractions import Fraction
from functools import lru_cache
from math import comb, fsum, sqrt
from statistics import NormalDist
from typing import NamedTuple

from bonsai_eval.analysis.tally import Tally

_Z = NormalDist().inv_cdf(0.975)


@dataclass(slots=True)
class TaskReliability:
    """`pass_hat[j - 1]` is pass^j and `pass_at[j - 1]` is pass@j, for j up to `trials`."""

    id: str
    trials: int
    passed: int
    inconclusive: int
    missing: int
    pass_at_1: float
    pass_at: tuple[float, ...]
    pass_hat: tuple[float, ...]
    flaky: bool

    @classmethod
    def of(cls, task: Tally) -> "TaskReliability":
        pass_at, pass_hat = _curves(task.passed, task.trials)
        counts = task.trials, task.passed, task.inconclusive, task.missing
        return cls(task.id, *counts, task.passed / task.trials, pass_at, pass_hat, task.flaky)


@dataclass(slots=True)
class Reliability:
    """Means over tasks, as fractions. `k` is the repetition count, and `interval` is pass@1's."""

    k: int
    pass_at_1: float
    pass_at_k: float
    pass_hat_k: float
    interval: tuple[float, float]
    pass_hat_k_interval: tuple[float, float]
    inconclusive: int
    missing: int
    tasks: tuple[TaskReliability, ...]

    @classmethod
    def of(cls, tasks: Sequence[Tally], k: int) -> "Reliability":
        worst = [task.passed for task in tasks]
        best = [task.passed_at_best for task in tasks]
        return cls(
            k=k,
            pass_at_1=sum(worst) / (k * len(tasks)),
            pass_at_k=sum(passed > 0 for passed in worst) / len(tasks),
            pass_hat_k=worst.count(k) / len(tasks),
            interval=_widest_interval([n / k for n in worst], [n / k for n in best]),
            pass_hat_k_interval=_widest_interval([n == k for n in worst], [n == k for n in best]),
            inconclusive=sum(task.inconclusive for task in tasks),
            missing=sum(task.missing for task in tasks),
            tasks=tuple(map(TaskReliability.of, tasks)),
        )


class Scores(NamedTuple):
    """The passes and the mean score of some tasks, over all their planned trials."""

    passed: int
    total: int
    mean_score: float | None  # None if that of any trial is unknown.
    mean_score_interval: tuple[float, float]  # An unknown score counts as 0 for one end, and 1 for the other.

    @classmethod
    def of(cls, tasks: Sequence[Tally]) -> "Scores":
        worst, best = [], []
        for task in tasks:
            scores = task.scores
            worst.append(fsum(filter(None, scores)) / task.trials)
            best.append(worst[-1] + scores.count(None) / task.trials)
        mean = fsum(worst) / len(tasks) if worst == best else None
        passed, total = sum(task.passed for task in tasks), sum(task.trials for task in tasks)
        return cls(passed, total, mean, _widest_interval(worst, best))


def mean_pass_hat(passes: Iterable[int], trials: int, k: int) -> Fraction:
    """The exact pass^k of a suite, given each task's passes out of `trials`."""
    tasks = Counter(passes)
    ways = sum(comb(passed, k) * alike for passed, alike in tasks.items())
    return Fraction(ways, comb(trials, k) * tasks.total())


def rate_interval(rates: Sequence[float]) -> tuple[float, float]:
    """Agresti and Coull's interval, extended from yes-or-no outcomes to each task's own rate.

    A task is one observation however often it is repeated. About two imaginary tasks that always
    fail, and as many that always pass, keep a small or unanimous suite from looking certain.
    """
    imagined = _Z**2 / 2
    tasks = len(rates) + 2 * imagined
    centre = (fsum(rates) + imagined) / tasks
    squares = fsum((rate - centre) ** 2 for rate in rates) + imagined * (centre**2 + (1 - centre) ** 2)
    students_t = _Z + (_Z**3 + _Z) / (4 * (tasks - 1))  # To first order.
    margin = students_t * sqrt(squares / (tasks - 1) / tasks)
    return max(0.0, centre - margin), min(1.0, centre + margin)


def _widest_interval(worst: Sequence[float], best: Sequence[float]) -> tuple[float, float]:
    """Trials without a verdict count as failures for the lower end and as passes for the upper."""
    return rate_interval(worst)[0], rate_interval(best)[1]


@lru_cache(maxsize=256)
def _curves(passed: int, trials: int) -> tuple[tuple[float, ...], tuple[float, ...]]:
    pass_at = tuple(float(1 - chance) for chance in _all_drawn_from(trials - passed, trials))
    return pass_at, tuple(map(float, _all_drawn_from(passed, trials)))


def _all_drawn_from(some: int, trials: int) -> Iterable[Decimal]:
    """C(some, j) / C(trials, j) for each j. Forty digits round like exact fractions, and are faster."""
    digits = Context(prec=40)
    chance = Decimal(1)
    for drawn in range(trials):
        chance = digits.divide(digits.multiply(chance, max(some - drawn, 0)), trials - drawn)
        yield chance
