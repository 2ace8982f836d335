"""Each task's trend over a series of runs: whether it is flaky, and where it broke or got dearer.

Scripted and replayed runs repeat exactly, so any change is real. Elsewhere a change must pass a test that
allows for every task, and for every place at which it could have been found.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Mapping, Sequence
from itertools import accumulate, pairwise
from math import log, sqrt
from statistics import NormalDist, fmean, median
from typing import Literal, NamedTuple

from bonsai_eval.analysis.significance import LEVEL, Pair, p_of_drop

# `suspect` went from passing to failing, in too few trials to rule out noise.
Status = Literal["broke", "suspect", "flaky", "failing", "fixed", "passing"]

_LEAST_EXACT_RISE, _LEAST_NOISY_RISE = 1.1, 1.2
_PLAUSIBLE = 4  # A change may lie at any place whose log-likelihood is within this of the best.
_RECENT_RUNS = 10
_UNUSUAL = 0.002  # A p that makes a suspect, with no allowance for other tasks and places.


class Point(NamedTuple):
    """A task's trials with a verdict in one run."""

    run: int
    commit: str | None  # Only if the tree was clean.
    passed: int
    failed: int
    costs: Sequence[float]  # Of each trial, in money or tokens. Empty if any is unknown.


class Change(NamedTuple):
    """It happened after the run `since`, and by the run `until`."""

    since: int
    until: int
    before: float  # A pass rate, or a trial's cost.
    after: float


class Trend(NamedTuple):
    status: Status
    flaky: bool = False
    change: Change | None = None  # Of the pass rate.
    dearer: Change | None = None


def trends(tasks: Mapping[str, Sequence[Point]], *, exact: bool) -> dict[str, Trend]:
    """LEVEL is shared by all the tasks, half for breaks and half for rises in cost."""
    varied = sum(any(p.passed for p in own) and any(p.failed for p in own) for own in tasks.values())
    priced = sum(any(point.costs for point in own) for own in tasks.values())
    found = {}
    for id, points in tasks.items():
        repeats = exact and _repeats(points)
        costed = [point for point in points if point.costs]
        dearer = _exact_rise(costed) if repeats else _noisy_rise(costed, LEVEL / 2 / max(priced, 1))
        found[id] = _passes(points, repeats, LEVEL / 2 / max(varied, 1))._replace(dearer=dearer)
    return found


def _flips(points: Sequence[Point]) -> list[int]:
    """The places at which a task began or ceased to fail."""
    return [at for at, (a, b) in enumerate(pairwise(points), 1) if bool(a.failed) != bool(b.failed)]


def _contradicts_itself(points: Sequence[Point]) -> bool:
    """Whether the task both passed and failed in one run, or at one commit."""
    failed_at = {point.commit or point.run for point in points if point.failed}
    return any((point.commit or point.run) in failed_at for point in points if point.passed)


def _repeats(points: Sequence[Point]) -> bool:
    """A script repeats exactly, but the tests that it runs may not."""
    return not _contradicts_itself(points) and len(_flips(points[-_RECENT_RUNS:])) < 3


def _passes(points: Sequence[Point], repeats: bool, level: float) -> Trend:
    failing = bool(points[-1].failed)
    if not any(p.passed for p in points) or not any(p.failed for p in points):
        return Trend("failing" if failing else "passing")
    if repeats:
        return Trend("broke" if failing else "fixed", change=_last_flip(points))
    change = None
    while found := _shift(points, level):
        change, points = found, [point for point in points if point.run >= found.until]
    flaky = _contradicts_itself(points) or len(_flips(points)) > 1
    if change and change.after < change.before:
        # It may have come back since, in too few trials for the test to say so.
        back = len(_flips(points)) == 1 and not failing and not flaky
        return Trend("fixed", change=_last_flip(points)) if back else Trend("broke", flaky, change)
    if flaky:
        streak = _unusual_streak(points)
        return Trend("suspect" if streak else "flaky", True, streak)
    if failing:
        return Trend("suspect", change=_last_flip(points)) if _flips(points) else Trend("failing")
    return Trend("fixed" if change else "passing", change=change)


def _unusual_streak(points: Sequence[Point]) -> Change | None:
    """Where the latest failures in a row began, if the task's earlier flakiness hardly explains them."""
    at = max((at for at, point in enumerate(points, 1) if point.passed), default=0)
    passed, earlier = sum(p.passed for p in points), sum(p.passed + p.failed for p in points[:at])
    if (
        at == len(points)
        or p_of_drop([Pair(passed, earlier, 0, sum(p.failed for p in points[at:]))]) > _UNUSUAL
    ):
        return None
    return Change(points[at - 1].run, points[at].run, passed / earlier, 0.0)


def _last_flip(points: Sequence[Point]) -> Change:
    before, after = points[(at := _flips(points)[-1]) - 1], points[at]
    return Change(before.run, after.run, float(not before.failed), float(not after.failed))


def _shift(points: Sequence[Point], level: float) -> Change | None:
    """The likeliest change of the pass rate, if it is more than noise."""
    count, flips = len(points), _flips(points)
    if change := _likeliest_shift(points, level * 0.9):
        return change
    # A spell of failures that has ended is lost in the runs around it, so start from where it began.
    return _likeliest_shift(points[flips[-2] :], level * 0.1 / count) if len(flips) > 1 else None


def _likeliest_shift(points: Sequence[Point], level: float) -> Change | None:
    passed = list(accumulate(point.passed for point in points))
    trials = list(accumulate(point.passed + point.failed for point in points))
    if len(points) < 2 or passed[-1] in (0, trials[-1]):
        return None
    pairs = [Pair(p, n, passed[-1] - p, trials[-1] - n) for p, n in zip(passed, trials[:-1], strict=False)]
    at, since, until = _place(points, [_fit(p, n) + _fit(q, m) for p, n, q, m in pairs])
    pair = pairs[at - 1]
    before, after = pair.passed_before / pair.trials_before, pair.passed_after / pair.trials_after
    is_real = p_of_drop([pair if after < before else pair.swapped()]) <= level * _share(at, len(points))
    return Change(since, until, before, after) if is_real else None


def _fit(passed: int, trials: int) -> float:
    """The log-likelihood of these trials at their own pass rate."""
    failed = trials - passed
    return passed * log(passed / trials) + failed * log(failed / trials) if passed and failed else 0.0


def _place(points: Sequence[Point], fits: list[float]) -> tuple[int, int, int]:
    """How many points precede the likeliest change, and the runs around every plausible place for it."""
    best = max(fits)
    plausible = [at for at, fit in enumerate(fits) if fit >= best - _PLAUSIBLE]
    return fits.index(best) + 1, points[plausible[0]].run, points[plausible[-1] + 1].run


def _share(at: int, count: int) -> float:
    """One place's share of the level. Half is spread evenly, and half favours the latest places."""
    after = count - at
    return (1 / (count - 1) + 1 / (after * (after + 1))) / 2


def _exact_rise(points: Sequence[Point]) -> Change | None:
    """The rise from the last run that cost clearly less than the latest, unless a dearer one came since."""
    means = [fmean(point.costs) for point in points]
    for at in reversed(range(len(means) - 1)):
        if means[at] > means[-1] * _LEAST_EXACT_RISE:
            break
        if means[-1] > (limit := means[at] * _LEAST_EXACT_RISE):
            until = next(later for later in range(at + 1, len(means)) if means[later] > limit)
            return Change(points[at].run, points[until].run, means[at], means[-1])
    return None


def _noisy_rise(points: Sequence[Point], level: float) -> Change | None:
    """The likeliest rise of the median cost, if it is large, still there, and more than noise.

    It needs two runs on each side, since one run's trials share a cold or a warm cache.
    """
    costs = [cost for point in points for cost in point.costs]
    if len(points) < 4 or min(costs) == max(costs):
        return None
    ends, logs = list(accumulate(len(point.costs) for point in points)), [log(1 + cost) for cost in costs]
    sums, squares, count = [0.0, *accumulate(logs)], sum(each * each for each in logs), len(costs)
    spreads = (squares - sums[n] ** 2 / n - (sums[-1] - sums[n]) ** 2 / (count - n) for n in ends[:-1])
    at, since, until = _place(points, [-count / 2 * log(max(spread, 1e-6)) for spread in spreads])
    before, after = costs[: ends[at - 1]], costs[ends[at - 1] :]
    was, latest = median(before), median(costs[ends[-3] :])
    if not 2 <= at <= len(points) - 2 or min(median(after), latest) <= was * _LEAST_NOISY_RISE:
        return None
    p = max(_p_of_rise(before, after), _p_of_rise_in_runs(points[:at], points[at:]))
    return Change(since, until, was, median(after)) if p <= level * _share(at, len(points)) else None


def _p_of_rise_in_runs(*sides: Sequence[Point]) -> float:
    """Whole runs differ too, which a test of trials cannot see. Outliers do not count towards the spread."""
    before, after = ([log(1 + median(point.costs)) for point in side] for side in sides)
    was, now = median(before), median(after)
    deviations = [abs(each - was) for each in before] + [abs(each - now) for each in after]
    error = median(deviations) / NormalDist().inv_cdf(0.75) * sqrt(1 / len(before) + 1 / len(after))
    if now <= was or not error:
        return float(now <= was)
    freedom = (len(deviations) - 2) / 2  # A median deviation is about half as efficient as a standard one.
    return NormalDist().cdf(-sqrt(freedom * log(1 + ((now - was) / error) ** 2 / freedom)))  # Student's t.


def _p_of_rise(before: list[float], after: list[float]) -> float:
    """Two tests by rank, as costs have outliers: Mann-Whitney's, and an exact one for a few dear trials."""
    n, m, ordered = len(before), len(after), sorted(before)
    wins = sum(bisect_left(ordered, cost) + bisect_right(ordered, cost) for cost in after) / 2
    by_ranks = NormalDist().cdf((n * m / 2 - wins + 0.5) / sqrt(n * m * (n + m + 1) / 12))
    limit = sorted(before + after)[n - 1]
    cheap = Pair(bisect_right(ordered, limit), n, sum(cost <= limit for cost in after), m)
    return 2 * min(by_ranks, p_of_drop([cheap]))
