"""The smallest drop in the score that a comparison would probably detect."""

from collections import Counter
from collections.abc import Iterable
from math import sqrt
from statistics import NormalDist

from bonsai_eval.analysis.exact import Pair, p_of_drop

POWER = 0.8


def smallest_detectable_drop(pairs: Iterable[Pair], level: float) -> float | None:
    """In points, for a one-sided test at `level`; None if failing every trial would not be enough.

    It supposes that each pass is lost with the same chance, and uses a normal approximation.
    """
    tasks = Counter(pairs)
    if p_of_drop(pair._replace(passed_after=0) for pair in tasks.elements()) > level:
        return None
    too_small, enough = 0.0, 1.0
    for _ in range(20):
        lost = (too_small + enough) / 2
        too_small, enough = (too_small, lost) if _detected(tasks, lost, level) else (lost, enough)
    score = sum(alike * pair.passed_before / pair.trials_before for pair, alike in tasks.items())
    return 100 * enough * score / tasks.total()


def _detected(tasks: Counter[Pair], lost: float, level: float) -> bool:
    """The statistic is the passes that the later run lacks, against its even share of each task's."""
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
    """A single trial shows no noise of its own, but a failure that then passes does."""
    n, failed = pair.trials_before, pair.trials_before - pair.passed_before
    if n == 1:
        return failed * pair.passed_after / pair.trials_after
    return pair.passed_before * failed / (n * (n - 1))
