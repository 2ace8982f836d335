"""How often the gate cries wolf, what it finds and how soon, and how often intervals cover the truth.

    python benchmarks/gate_simulation.py [--pairs 10000]

Exits 1 if a target is missed. numpy draws the outcomes, and every decision is the product's own.
"""

import argparse
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from itertools import product
from pathlib import Path

import numpy as np

from bonsai_eval.analysis.baseline import Baseline, Profile, TaskReference
from bonsai_eval.analysis.confirmation import Confirmation
from bonsai_eval.analysis.early_stop import Checkpoint, EarlyStop
from bonsai_eval.analysis.gate import check_gate, confirmation_of
from bonsai_eval.analysis.reliability import rate_interval
from bonsai_eval.analysis.result import RunResult
from bonsai_eval.analysis.significance import CheckpointLevels
from bonsai_eval.core.metrics import Totals
from bonsai_eval.core.run import Identity, RunInfo
from bonsai_eval.core.trial import TrialSummary
from bonsai_eval.run.planning.plan import LIVE_JOBS

SEED = 20240
LEVEL = 0.05
DROP = 0.15
AUDITED = 50  # The pairs of each row that also go, trial by trial, through EarlyStop and check_gate.
NOTHING = Totals()
IDENTITY = {"suite": "simulated", "provider": "p", "model": "m", "effort": "default"}


@dataclass(frozen=True)
class Population:
    """Where a suite's tasks come from: each has its own chance of passing."""

    name: str
    mean: float
    draw: Callable[[np.random.Generator, tuple[int, int]], np.ndarray]


MIXED = Population("mixed", 0.7, lambda random, shape: random.beta(1.4, 0.6, shape))
POLAR = Population("polar", 0.5, lambda random, shape: random.beta(0.5, 0.5, shape))
POPULATIONS = (
    MIXED,
    Population("coin", 0.5, lambda random, shape: np.full(shape, 0.5)),
    Population("strong", 0.95, lambda random, shape: random.beta(1.9, 0.1, shape)),
    Population("split", 0.9, lambda random, shape: (random.random(shape) < 0.9).astype(float)),
    POLAR,
)


@dataclass(frozen=True)
class Pair:
    """A baseline's run and a later one of the same suite."""

    before: list[int]  # Each task's passes.
    outcomes: np.ndarray  # Of the later run, with a row for each round.
    first_pass: list[int]  # Which of a task's confirmation trials would be the first to pass.

    def trial(self, id: str, repetition: int) -> TrialSummary:
        extra = repetition - len(self.outcomes)
        passed = extra == self.first_pass[int(id)] if extra > 0 else self.outcomes[repetition - 1, int(id)]
        position = (repetition - 1) * len(self.before) + int(id)
        return TrialSummary(
            position, id, id, repetition, "passed" if passed else "failed", (), NOTHING, 1, 0, 0
        )


@dataclass(frozen=True)
class Verdicts:
    by_score: bool  # The test of the whole score failed the gate, without --stop-early.
    plain: bool  # Any test did,
    extra: int  # after so many confirmation trials.
    sequential: bool  # Any test did with --stop-early,
    rounds: int  # after so many rounds.


@cache
def reference(passed: int, trials: int) -> TaskReference:
    return TaskReference(passed=passed, trials=trials)


def profile_of(pair: Pair) -> Profile:
    tasks = {str(id): reference(passed, len(pair.outcomes)) for id, passed in enumerate(pair.before)}
    figures = {"score_percent": 0.0, "total_tokens": 0, "duration_ms": 0, "repair_turns": 0}
    return Profile(**IDENTITY, **figures, significance=LEVEL, tasks=tasks)


def confirm(confirmation: Confirmation, pair: Pair) -> tuple[bool, list[TrialSummary]]:
    """Whether the suspects fail the gate, and the trials that it took to tell."""
    extra: list[TrialSummary] = []
    while due := confirmation.due(LIVE_JOBS):
        extra += [pair.trial(id, repetition) for id, repetition in due]
        confirmation = confirmation.after(extra)
    return confirmation.status != "cleared", extra


def judge(profile: Profile, pair: Pair) -> Verdicts:
    """The product's checkpoints and confirmation, with the planned trials given as counts."""
    repetitions = len(pair.outcomes)
    counts = pair.outcomes.cumsum(axis=0).tolist()

    def passes(rounds: int) -> dict[str, int]:
        return dict(zip(profile.tasks, counts[rounds - 1], strict=True))

    plain, levels = (
        CheckpointLevels.plan(LEVEL, repetitions, stop_early=flag, confirming=True) for flag in (False, True)
    )
    final = Checkpoint.take(profile, passes(repetitions), repetitions, plain.final)
    early = (
        n for n, level in levels.early.items() if Checkpoint.take(profile, passes(n), n, level).regressed
    )
    rounds = next(early, repetitions)

    def last_checkpoint(levels: CheckpointLevels) -> tuple[bool, list[TrialSummary]]:
        if final.p_value <= levels.final:
            return True, []
        return confirm(Confirmation.of(profile, levels, passes(repetitions)), pair)

    failed, extra = last_checkpoint(plain)
    sequential = failed if levels == plain else rounds < repetitions or last_checkpoint(levels)[0]
    return Verdicts(final.regressed, failed, len(extra), sequential, rounds)


def run_through_gate(profile: Profile, pair: Pair, stop_early: bool) -> tuple[bool, int, int]:
    """Whether the gate failed, the rounds and the extra trials, by the calls that a real run makes."""
    repetitions, ids = len(pair.outcomes), tuple(profile.tasks)
    options = {"stop_early": stop_early}
    info = RunInfo("r", Identity(**IDENTITY), "live", "", 0, repetitions, ids, False, {}, {}, options)
    trials: list[TrialSummary] = []
    for done in range(1, repetitions + 1):
        trials += [pair.trial(id, done) for id in ids]
        if stop_early and EarlyStop(profile, info).regression_established(trials, done):
            break
    confirmation = confirmation_of(profile, RunResult.of(info, trials, 0))
    extra = confirm(confirmation, pair)[1] if confirmation else []
    baseline = Baseline(schema_version=1, profiles=[profile])
    return not check_gate(Path(), baseline, RunResult.of(info, trials + extra, 0)).passed, done, len(extra)


def draw(
    population: Population, pairs: int, tasks: int, repetitions: int, drop: float = 0.0, broken: int = 0
):
    """For each pair, a fresh suite. The first `broken` tasks go from always passing to never."""
    random = np.random.default_rng([SEED, POPULATIONS.index(population), tasks, repetitions, int(100 * drop)])
    chances = population.draw(random, (pairs, tasks))
    chances[:, :broken] = 1
    before = random.binomial(repetitions, chances)
    later = chances * (1 - drop / population.mean)
    later[:, :broken] = 0
    outcomes = random.random((pairs, repetitions, tasks), dtype=np.float32) < later[:, None, :]
    return before, outcomes, random.geometric(np.maximum(later, 1e-15))


def judge_all(before: np.ndarray, after: np.ndarray, first_passes: np.ndarray) -> list[Verdicts]:
    found = []
    for passes, outcomes, first_pass in zip(before, after, first_passes, strict=True):
        pair = Pair(passes.tolist(), outcomes, first_pass.tolist())
        profile = profile_of(pair)
        verdicts = judge(profile, pair)
        if len(found) < AUDITED:
            assert run_through_gate(profile, pair, False) == (verdicts.plain, len(outcomes), verdicts.extra)
            assert run_through_gate(profile, pair, True)[:2] == (verdicts.sequential, verdicts.rounds)
        found.append(verdicts)
    return found


def coverage(population: Population, pairs: int, tasks: int, repetitions: int) -> tuple[float, float]:
    """The share of intervals that hold the population's pass rate, and their mean width."""
    before, *_ = draw(population, pairs, tasks, repetitions)
    low, high = np.array([rate_interval(rates) for rates in (before / repetitions).tolist()]).T
    return float(np.mean((low <= population.mean) & (population.mean <= high))), float(np.mean(high - low))


def row(*cells: object) -> None:
    print(f"| {' | '.join(f'{c:.1%}' if isinstance(c, float) else str(c) for c in cells)} |", flush=True)


def header(*names: str) -> None:
    print()
    row(*names)
    print("|---" * len(names) + "|")


def false_alarms(pairs: int) -> bool:
    header(
        "Population", "Tasks", "Repetitions", "Fixed floor", "The gate", "With `--stop-early`", "Extra trials"
    )
    rows = [
        (MIXED, *size) for size in sorted([*product((10, 50, 200), (1, 4, 10)), (3, 1), (20, 1), (50, 5)])
    ]
    rows += [(population, 50, repetitions) for population in POPULATIONS[1:] for repetitions in (1, 5)]
    rows += [(POLAR, 10, 1), (POLAR, 200, 1)]
    met = True
    for population, tasks, repetitions in rows:
        before, after, first_passes = draw(population, pairs, tasks, repetitions)
        below_floor = np.mean(before.sum(axis=1) > after.sum(axis=(1, 2)))
        verdicts = judge_all(before, after, first_passes)
        alarms = np.mean([v.plain for v in verdicts]), np.mean([v.sequential for v in verdicts])
        extra = np.mean([v.extra for v in verdicts]) / (tasks * repetitions)
        row(population.name, tasks, repetitions, below_floor, *alarms, extra)
        met = met and max(alarms) <= LEVEL and (repetitions != 5 or extra <= 0.1)
    return met


def broken_tasks(pairs: int) -> bool:
    header("Broken", "Tasks", "Repetitions", "Found by the score alone", "Found", "Mean extra trials")
    met = True
    for broken, tasks, repetitions in ((1, 50, 5), (4, 20, 1), (1, 20, 1)):
        verdicts = judge_all(*draw(MIXED, pairs, tasks, repetitions, broken=broken))
        found = np.mean([v.by_score for v in verdicts]), np.mean([v.plain for v in verdicts])
        row(broken, tasks, repetitions, *found, f"{np.mean([v.extra for v in verdicts]):.0f}")
        met = met and found[1] >= 0.95
    return met


def intervals(pairs: int) -> bool:
    header("Tasks", "Repetitions", *(population.name for population in POPULATIONS), "Width (mixed)")
    worst = 1.0
    for tasks, repetitions in product((10, 50, 200), (1, 4, 10)):
        covered, widths = zip(*(coverage(p, pairs, tasks, repetitions) for p in POPULATIONS), strict=True)
        row(tasks, repetitions, *covered, f"{100 * widths[0]:.0f} points")
        worst = min(worst, *covered)
    return worst >= 0.93


def detection(pairs: int) -> bool:
    header(
        "Population",
        "Found",
        "Found with `--stop-early`",
        "Found within half the trials",
        "Mean trials spent",
    )
    met = True
    for population in POPULATIONS[:2]:
        verdicts = judge_all(*draw(population, pairs, 50, 10, DROP))
        found = np.mean([v.plain for v in verdicts]), np.mean([v.sequential for v in verdicts])
        spent = np.mean([v.rounds for v in verdicts]) / 10
        row(population.name, *found, np.mean([v.rounds <= 5 for v in verdicts]), spent)
        met = met and spent <= 0.5 and found[1] >= 0.95
    return met


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pairs", type=int, default=10_000, help="pairs of runs for each row")
    pairs = parser.parse_args().pairs
    missed = [
        table.__name__ for table in (false_alarms, broken_tasks, detection, intervals) if not table(pairs)
    ]
    sys.exit(f"missed: {', '.join(missed)}" if missed else 0)


if __name__ == "__main__":
    main()
