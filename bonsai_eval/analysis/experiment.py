"""Judging an experiment: what it can detect, when a variant is decided, and which variants could be best.

docs/reference/statistics.md explains the choices.
"""

from bisect import bisect_left
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from functools import cached_property
from itertools import permutations
from math import comb, inf, log, sqrt
from statistics import NormalDist, fmean

from bonsai_eval.analysis.compare import (
    Comparison,
    Figure,
    Matched,
    ScoreChange,
    compare_runs,
    extremes,
    task_mean,
)
from bonsai_eval.analysis.result import RunResult
from bonsai_eval.analysis.significance import POWER, Correction, Pair, least_share, p_of_drop
from bonsai_eval.analysis.tally import Tally

_MOST_NOISE = 0.5  # The chance that two trials of a task differ, if it passes half the time.


def is_decided(control: RunResult, rival: RunResult, rounds: int, variants: int) -> bool:
    """Whether their first `rounds` establish that the rival is worse or better, as the final verdict will."""
    before, after = control.first(rounds), rival.first(rounds)
    at_worst, at_best = extremes([(before.tasks[id], task) for id, task in after.tasks.items()])
    level = Correction(variants - 1, rival.planned_repetitions).level
    return p_of_drop(at_best) <= level or p_of_drop(map(Pair.swapped, at_worst)) <= level


def smallest_difference(
    tasks: int, repetitions: int, variants: int, until_decided: bool, earlier: RunResult | None = None
) -> float | None:
    """The difference, in points, found with chance POWER. None if no result could establish one.

    Without an `earlier` run that repeated its tasks, they are taken to be as noisy as tasks can be.
    """
    level = Correction(variants - 1, repetitions if until_decided else 1).level
    if -tasks * log(comb(2 * repetitions, repetitions)) > log(level):  # The p of all against none.
        return None
    repeated = [task for task in earlier.tasks.values() if task.scored > 1] if earlier else []
    noise = fmean([t.passed * t.failed / comb(t.scored, 2) for t in repeated] or [_MOST_NOISE])
    return 100 * least_share(lambda difference: _detects(difference, tasks * repetitions, noise, level))


def _detects(difference: float, trials: int, noise: float, level: float) -> bool:
    """By a normal approximation. `noise` is the chance that two trials of one task and variant differ."""
    differing = min(noise + difference, (1 + difference**2) / 2)
    quantile = NormalDist().inv_cdf
    spread = quantile(1 - level) * sqrt(differing) + quantile(POWER) * sqrt(differing - difference**2)
    return trials * difference - 1 >= spread * sqrt(trials)


def per_trial(tasks: Iterable[Tally], figure: Figure) -> float | None:
    """The mean over the trials with a verdict, tasks weighted equally, or an outage would look cheap.

    None if it is unknown.
    """
    means = [task_mean(task, figure) for task in tasks if task.scored]
    known = [mean for mean in means if mean is not None]
    return fmean(known) if known and known == means else None


def cost_per_pass(run: RunResult, ids: Iterable[str] | None = None) -> float | None:
    """In micros, over these tasks or else all. None if it is unknown, and infinite if no trial passed."""
    tasks = [run.tasks[id] for id in (run.tasks if ids is None else ids)]
    if (cost := per_trial(tasks, lambda trial: trial.totals.cost_micros)) is None:
        return None
    rate = fmean(task.passed / task.scored for task in tasks if task.scored)
    return cost / rate if rate else inf


@dataclass(frozen=True)
class Experiment:
    """Variants by name, the control first."""

    variants: dict[str, RunResult]
    _compared: dict[tuple[str, str], Comparison] = field(default_factory=dict)

    @property
    def control(self) -> str:
        return next(iter(self.variants))

    @property
    def rivals(self) -> list[str]:
        return list(self.variants)[1:]

    @cached_property
    def measured(self) -> dict[str, RunResult]:
        """Each variant's whole rounds, or all of it if it has none."""
        return {n: run.first(run.whole_rounds or run.info.repetitions) for n, run in self.variants.items()}

    def comparisons_sharing(self, a: str, b: str) -> int:
        """Those with the control share the level. Two rivals are held to a share among all pairs."""
        return len(self.rivals) if self.control in (a, b) else comb(len(self.variants), 2)

    def compare(self, a: str, b: str) -> Comparison:
        """From `a` to `b`, without reading a transcript."""
        if (a, b) not in self._compared:
            runs = self.variants[a], self.variants[b]
            self._compared[a, b] = compare_runs(
                *runs, lambda _: (), lambda _: (), self.comparisons_sharing(a, b)
            )
        return self._compared[a, b]

    def change(self, a: str, b: str) -> ScoreChange:
        return self.compare(a, b).score

    @cached_property
    def contenders(self) -> list[str]:
        """The variants that are not shown to be worse than another, highest pass rate first.

        A rival counts against the others only once it has beaten the control, so variants that are all
        alike lose a contender no more often than a verdict is false.
        """
        verdicts = {name: self.change(self.control, name).verdict for name in self.rivals}
        winners = [name for name, verdict in verdicts.items() if verdict == "better"]
        left = [name for name, verdict in verdicts.items() if verdict != "worse"]
        unbeaten = [
            name
            for name in left
            if not any(self.change(winner, name).verdict == "worse" for winner in winners if winner != name)
        ]
        names = (unbeaten or winners) if winners else [self.control, *left]
        return sorted(names, key=lambda name: -self.measured[name].percent)

    @property
    def best(self) -> str | None:
        """The variant left when every other is shown to be worse."""
        return self.contenders[0] if len(self.contenders) == 1 else None

    @cached_property
    def cheapest(self) -> str | None:
        """The contender that costs least per pass, of those that no other is shown to beat.

        None if a cost is unknown, or if trials without a verdict may hide that it is worse or costs more.
        """
        runs = [self.variants[name] for name in self.contenders]
        if any(run.missing for run in runs):
            return None
        shared = [id for id in runs[0].tasks if all(run.tasks[id].scored for run in runs)]
        name = self._cheapest_on(runs[0].tasks)
        if name is None or name != self._cheapest_on(shared):
            return None
        return None if any(self._may_be_worse(name, other) for other in self._others(name)) else name

    def _cheapest_on(self, ids: Collection[str]) -> str | None:
        costs = {name: cost_per_pass(self.measured[name], ids) for name in self.contenders}
        known = {name: cost for name, cost in costs.items() if cost is not None}
        if len(known) < len(costs):
            return None
        by_cost = (name for name in sorted(known, key=known.__getitem__) if known[name] < inf)
        return next((name for name in by_cost if not self.beaten_by(name)), None)

    def _others(self, name: str) -> list[str]:
        return [other for other in self.contenders if other != name]

    def beaten_by(self, name: str) -> str | None:
        """A contender that is ahead of this one by more than noise, though it did not beat the control."""
        return next((o for o in self._others(name) if self.change(o, name).verdict == "worse"), None)

    def shortfall(self, name: str) -> tuple[float, str]:
        """The most points by which a contender could be worse than another one, and which."""
        return max((-self.change(o, name).interval_points[0], o) for o in self._others(name))

    @property
    def hangs_on_unscored(self) -> bool:
        """Whether the trials without a verdict could still tell two contenders apart."""
        return any(self._may_be_worse(*pair) for pair in permutations(self.contenders, 2))

    def _may_be_worse(self, name: str, other: str) -> bool:
        (at_worst, correction), change = self._at_worst(other, name), self.change(other, name)
        undecided = change.change_points is None and change.verdict != "worse"
        return undecided and p_of_drop(at_worst) <= correction.level

    def _at_worst(self, a: str, b: str) -> tuple[list[Pair], Correction]:
        both = Matched.of(self.variants[a], self.variants[b], self.comparisons_sharing(a, b))
        return extremes([(both.a.tasks[id], task) for id, task in both.b.tasks.items()])[0], both.correction

    def repetitions_to_tell(self, a: str, b: str) -> tuple[float, int]:
        """A difference in points, and the repetitions that would find it with chance POWER.

        It is the difference seen, but at least a quarter of the interval's width, since one near zero
        would take without end.
        """
        score, (pairs, correction) = self.change(a, b), self._at_worst(a, b)
        seen = abs(fmean(score.change_points_bounds)) / 100
        difference = max(seen, (score.interval_points[1] - score.interval_points[0]) / 400)
        rounds, level = pairs[0].trials_before, Correction(correction.comparisons).level
        passes = [pair.passed_before + pair.passed_after for pair in pairs]
        differing = fmean(n * (2 * rounds - n) / comb(2 * rounds, 2) for n in passes)
        noise = max(0.0, differing - seen)
        enough = bisect_left(
            range(2**31), True, rounds + 1, key=lambda k: _detects(difference, k * len(pairs), noise, level)
        )
        return 100 * difference, enough
