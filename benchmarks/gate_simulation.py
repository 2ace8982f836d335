"""How often the gate cries wolf, how often intervals cover the truth, and how soon a drop is found.

    python benchmarks/gate_simulation.py [--pairs 10000]

Exits 1 if a target is missed. numpy draws the outcomes, and every decision is the product's own.
"""

import argparse
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from itertools import product
from math import sqrt
from pathlib import Path

import numpy as np

from bonsai_eval.analysis.baseline import Baseline, Profile, TaskReference
from bonsai_eval.analysis.gate import check_gate
from bonsai_eval.analysis.interval import rate_interval
from bonsai_eval.analysis.looks import Looks
from bonsai_eval.analysis.result import RunResult
from bonsai_eval.analysis.sequential import EarlyStop, Look
from bonsai_eval.core.errors import BonsaiError
from bonsai_eval.core.metrics import Totals
from bonsai_eval.core.run import Identity, RunInfo
from bonsai_eval.core.trial import TrialSummary

SEED = 20240
LEVEL = 0.05
DROP = 0.15
AUDITED = 50  # The pairs of each row that also go, trial by trial, through EarlyStop and check_gate.
IDENTITY = {"suite": "simulated", "provider": "p", "model": "m", "effort": "default"}


@dataclass(frozen=True)
class Population:
    """Where a suite's tasks come from: each has its own chance of passing."""

    name: str
    mean: float
    draw: Callable[[np.random.Generator, tuple[int, int]], np.ndarray]


MIXED = Population("mixed", 0.7, lambda random, shape: random.beta(1.4, 0.6, shape))
POPULATIONS = (
    MIXED,
    Population("coin", 0.5, lambda random, shape: np.full(shape, 0.5)),
    Population("strong", 0.95, lambda random, shape: random.beta(1.9, 0.1, shape)),
    Population("split", 0.9, lambda random, shape: (random.random(shape) < 0.9).astype(float)),
)


@dataclass(frozen=True)
class Verdicts:
    plain: bool  # The gate failed, without --stop-early.
    sequential: bool  # It failed with it,
    rounds: int  # after so many rounds.


@cache
def reference(passed: int, trials: int) -> TaskReference:
    return TaskReference(passed=passed, trials=trials)


def profile_of(passes: list[int], repetitions: int) -> Profile:
    tasks = {str(id): reference(passed, repetitions) for id, passed in enumerate(passes)}
    figures = {"score_percent": 0.0, "total_tokens": 0, "duration_ms": 0, "repair_turns": 0}
    return Profile(**IDENTITY, **figures, significance=LEVEL, tasks=tasks)


def judge(profile: Profile, outcomes: np.ndarray) -> Verdicts:
    """The product's looks, taken on counts. `outcomes` has a row for each round."""
    repetitions = len(outcomes)
    passes = outcomes.cumsum(axis=0).tolist()

    def look(rounds: int, level: float) -> Look:
        return Look.take(profile, dict(zip(profile.tasks, passes[rounds - 1], strict=True)), rounds, level)

    looks = Looks.plan(LEVEL, repetitions, stop_early=True)
    final = look(repetitions, Looks.plan(LEVEL, repetitions, stop_early=False).final)
    for rounds, level in looks.early.items():
        if look(rounds, level).regressed:
            return Verdicts(final.regressed, True, rounds)
    return Verdicts(final.regressed, Look(repetitions, final.p_value, looks.final).regressed, repetitions)


def run_through_gate(profile: Profile, outcomes: np.ndarray, stop_early: bool) -> tuple[bool, int]:
    """Whether the gate failed, and the rounds spent, by the calls that a real run makes."""
    repetitions, ids = len(outcomes), tuple(profile.tasks)
    options = {"stop_early": stop_early}
    info = RunInfo("r", Identity(**IDENTITY), "live", "", 0, repetitions, ids, False, {}, {}, options)
    trials: list[TrialSummary] = []
    for done, passes in enumerate(outcomes.tolist(), 1):
        for id, passed in zip(ids, passes, strict=True):
            outcome = "passed" if passed else "failed"
            trials.append(TrialSummary(len(trials), id, id, done, outcome, (), Totals(), 1, 0, 0))
        if stop_early and EarlyStop(profile, info).regression_established(trials, done):
            break
    try:
        gate = check_gate(
            Path(), Baseline(schema_version=1, profiles=[profile]), RunResult.of(info, trials, 0)
        )
    except BonsaiError:  # Refused as a gate that could never fail, which raises no alarm.
        return False, done
    return not gate.passed, done


def draw(population: Population, pairs: int, tasks: int, repetitions: int, drop: float = 0.0):
    """For each pair, a fresh suite: the baseline's passes by task, and the later run's outcomes."""
    random = np.random.default_rng([SEED, POPULATIONS.index(population), tasks, repetitions, int(100 * drop)])
    chances = population.draw(random, (pairs, tasks))
    before = random.binomial(repetitions, chances)
    later = (chances * (1 - drop / population.mean))[:, None, :]
    return before, random.random((pairs, repetitions, tasks), dtype=np.float32) < later


def judge_all(before: np.ndarray, after: np.ndarray) -> list[Verdicts]:
    found = []
    for passes, outcomes in zip(before.tolist(), after, strict=True):
        profile = profile_of(passes, len(outcomes))
        verdicts = judge(profile, outcomes)
        if len(found) < AUDITED:
            assert run_through_gate(profile, outcomes, False) == (verdicts.plain, len(outcomes))
            assert run_through_gate(profile, outcomes, True) == (verdicts.sequential, verdicts.rounds)
        found.append(verdicts)
    return found


def coverage(population: Population, pairs: int, tasks: int, repetitions: int) -> tuple[float, float]:
    """The share of intervals that hold the population's pass rate, and their mean width."""
    before, _ = draw(population, pairs, tasks, repetitions)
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
        "Tasks", "Repetitions", "Fixed floor", "Floor less 5 points", "`significance`", "With `--stop-early`"
    )
    worst = 0.0
    for tasks, repetitions in product((10, 50, 200), (1, 4, 10)):
        before, after = draw(MIXED, pairs, tasks, repetitions)
        lost = before.sum(axis=1) - after.sum(axis=(1, 2))
        floors = np.mean(lost > 0), np.mean(100 * lost > 5 * tasks * repetitions)
        verdicts = judge_all(before, after)
        alarms = np.mean([v.plain for v in verdicts]), np.mean([v.sequential for v in verdicts])
        row(tasks, repetitions, *floors, *alarms)
        worst = max(worst, *alarms)
    return worst <= LEVEL + 2 * sqrt(LEVEL * (1 - LEVEL) / pairs)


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
    missed = [table.__name__ for table in (detection, intervals, false_alarms) if not table(pairs)]
    sys.exit(f"missed: {', '.join(missed)}" if missed else 0)


if __name__ == "__main__":
    main()
