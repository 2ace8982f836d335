"""How often the gate cries wolf, what it finds and how soon, and how often intervals cover the truth.

    python benchmarks/gate_simulation.py [--pairs 10000] [TABLE ...]

Exits 1 if a target is missed. numpy draws the outcomes, and every decision is the product's own.
"""

import argparse
import sys
from collections.abc import Callable
from contextlib import suppress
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
from bonsai_eval.analysis.significance import CheckpointLevels, ScoreTest
from bonsai_eval.core.errors import BonsaiError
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


# How a trial's score is drawn, given a number from 0 to 1 for how easy its task is.
Scorer = Callable[[np.random.Generator, np.ndarray], np.ndarray]
SCORERS: dict[str, Scorer] = {
    "even": lambda random, easy: random.beta(1 + 4 * easy, 3 - 2 * easy),
    "skewed": lambda random, easy: random.beta(2 + 6 * easy, 0.2),
    "steady": lambda random, easy: random.normal(0.9, 0.001, easy.shape) * (random.random(easy.shape) > 0.02),
    "steps": lambda random, easy: random.binomial(4, 0.4 + 0.6 * easy) / 4,
}
THRESHOLD = 0.7


@dataclass(frozen=True)
class Pair:
    """A baseline's run and a later one of the same suite."""

    before: list[int]  # Each task's passes.
    outcomes: np.ndarray  # Of the later run, with a row for each round.
    first_pass: list[int]  # Which of a task's confirmation trials would be the first to pass.
    scores: np.ndarray | None = None  # Laid out like `outcomes`.
    tags: int = 0  # The tasks take them in turn.

    def tags_of(self, task: int) -> list[str]:
        return [f"tag{task % self.tags}"] if self.tags else []

    def trial(self, id: str, repetition: int) -> TrialSummary:
        extra = repetition - len(self.outcomes)
        passed = extra == self.first_pass[int(id)] if extra > 0 else self.outcomes[repetition - 1, int(id)]
        position = (repetition - 1) * len(self.before) + int(id)
        score = None if self.scores is None or extra > 0 else float(self.scores[repetition - 1, int(id)])
        figures = NOTHING, 1, 0, 0, score, tuple(self.tags_of(int(id)))
        return TrialSummary(position, id, id, repetition, "passed" if passed else "failed", (), *figures)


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
        CheckpointLevels.plan(profile.pass_level, repetitions, stop_early=flag, confirming=True)
        for flag in (False, True)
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


def scored_pair(
    random: np.random.Generator, scorer: Scorer, tasks: int, repetitions: int, tags: int, drop: np.ndarray
) -> tuple[Profile, Pair]:
    """A baseline that gates on the mean score and on every tag, and a run whose tasks lose `drop`."""
    easy = random.random(tasks)
    before, after = scorer(random, np.tile(easy, (2, repetitions, 1)))
    after = np.maximum(after - drop, 0)
    first_pass = [0] * tasks
    for task in np.flatnonzero((after < THRESHOLD).all(axis=0)):
        further = scorer(random, np.full(1000, easy[task])) - drop[task] >= THRESHOLD
        first_pass[task] = 1 + int(further.argmax()) if further.any() else 0
    pair = Pair((before >= THRESHOLD).sum(axis=0).tolist(), after >= THRESHOLD, first_pass, after, tags)
    recorded = {
        str(n): TaskReference(passed=pair.before[n], trials=repetitions, scores=scores, tags=pair.tags_of(n))
        for n, scores in enumerate(before.T.tolist())
    }
    gates = {"allowed_mean_score_drop": 0.0, "gated_tags": [f"tag{n}" for n in range(tags)]}
    return profile_of(pair).model_copy(update={"tasks": recorded, **gates}), pair


def judge_scores(
    name: str, pairs: int, tasks: int, repetitions: int, tags: int, drop: np.ndarray
) -> tuple[float, float, float]:
    """How often the gate fails: by the tests on passes, by those on scores and tags, and by any."""
    random = np.random.default_rng([SEED, list(SCORERS).index(name), tasks, repetitions, tags])
    found = []
    for number in range(pairs):
        profile, pair = scored_pair(random, SCORERS[name], tasks, repetitions, tags, drop)
        now = {"mean_score": pair.scores.T.tolist(), "pass_rate": pair.outcomes.T.tolist()}
        least_p = min(
            gate.p_of_drop(
                [
                    (gate.recorded(task), now[gate.figure][n])
                    for n, task in enumerate(profile.tasks.values())
                    if gate.tag in (None, *task.tags)
                ]
            )
            for gate in profile.score_gates
        )
        found.append((judge(profile, pair).plain, least_p <= profile.score_gate_level))
        if number < AUDITED:
            with suppress(BonsaiError):  # A gate that could never fail is refused.
                assert run_through_gate(profile, pair, False)[0] == any(found[-1])
    return *np.mean(found, axis=0), np.mean(np.any(found, axis=1))


def score_false_alarms(pairs: int) -> bool:
    header("Scores", "Tasks", "Repetitions", "Tags", "By passes", "By scores and tags", "The gate")
    worst = 0.0
    sizes = ((3, 5, 0), (10, 1, 0), (50, 1, 0), (50, 5, 0), (40, 3, 8))
    for name, size in product(SCORERS, sizes):
        alarms = judge_scores(name, pairs // 5, *size, np.zeros(size[0]))
        row(name, *size, *alarms)
        worst = max(worst, alarms[2])
    return worst <= LEVEL


def score_detection(pairs: int) -> bool:
    header("Scores", "Drop", "Tasks", "Repetitions", "Tags", "Found by passes", "Found")
    least = 1.0
    for name in SCORERS:
        for drop, tasks, repetitions, tags in (
            (0.05, 50, 5, 0),
            (0.1, 50, 5, 0),
            (0.1, 10, 3, 0),
            (0.3, 40, 3, 4),
        ):
            drops = drop * (np.arange(tasks) % max(tags, 1) == 0)
            by_passes, _, found = judge_scores(name, max(1, pairs // 20), tasks, repetitions, tags, drops)
            row(name, f"{drop}{' in one tag' if tags else ''}", tasks, repetitions, tags, by_passes, found)
            least = min(least, found) if (drop, tasks) == (0.1, 50) else least
    return least >= 0.95


def score_intervals(pairs: int) -> bool:
    """The coverage of a mean score's interval, and the false verdicts of `compare`, whose runs may differ."""
    header("Scores", "Tasks", "Repetitions", "Mean covered", "False verdicts")
    met = True
    for (name, scorer), tasks, (one, other) in product(SCORERS.items(), (10, 50), ((3, 3), (1, 10))):
        random = np.random.default_rng([SEED, tasks, other])
        mean = scorer(random, random.random(10**6)).mean()
        covered, verdicts = [], []
        for _ in range(pairs // 5):
            scores = scorer(random, np.tile(random.random((tasks, 1)), one + other))
            low, high = rate_interval(scores[:, :one].mean(axis=1).tolist())
            test = ScoreTest.of(zip(scores[:, :one].tolist(), scores[:, one:].tolist(), strict=True))
            covered.append(low <= mean <= high)
            verdicts.append(min(test.p_of_drop, test.swapped().p_of_drop) <= LEVEL / 2)
        row(name, tasks, f"{one} and {other}", np.mean(covered), np.mean(verdicts))
        met = met and np.mean(covered) >= 0.93 and np.mean(verdicts) <= LEVEL
    return met


TABLES = (
    false_alarms,
    broken_tasks,
    detection,
    intervals,
    score_false_alarms,
    score_detection,
    score_intervals,
)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pairs", type=int, default=10_000, help="pairs of runs for each row")
    tables = {table.__name__: table for table in TABLES}
    parser.add_argument("tables", nargs="*", help=f"any of {', '.join(tables)}; by default all")
    arguments = parser.parse_args()
    missed = [name for name in arguments.tables or tables if not tables[name](arguments.pairs)]
    sys.exit(f"missed: {', '.join(missed)}" if missed else 0)


if __name__ == "__main__":
    main()
