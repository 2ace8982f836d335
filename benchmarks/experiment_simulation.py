"""How often an experiment gives a false verdict, how soon it finds a true one, and if its forecasts hold.

    python benchmarks/experiment_simulation.py [--experiments 4000]

Exits 1 if a target is missed. numpy draws the outcomes, and every verdict is the product's own.
"""

import argparse
import sys
from dataclasses import replace
from statistics import NormalDist

import numpy as np
from gate_simulation import DROP, IDENTITY, MIXED, NOTHING, POLAR, POPULATIONS, SEED, Population, header, row

from bonsai_eval.analysis.experiment import Experiment, is_decided, smallest_difference
from bonsai_eval.analysis.result import RunResult
from bonsai_eval.analysis.significance import LEVEL, Correction, Pair, least_gain, most_gain, p_of_drop
from bonsai_eval.core.run import Identity, RunInfo
from bonsai_eval.core.trial import TrialSummary

COIN, STRONG = POPULATIONS[1:3]
AUDITED = 5  # The experiments of each row that also go, trial by trial, through the calls of a real one.
FAR = 0.6  # A normal score this far short of the level's cannot reach it, so the exact test is skipped.


def draw(population: Population, experiments: int, tasks: int, repetitions: int, drops: list[float]):
    """Outcomes by experiment, variant, round and task, and each variant's true pass rate.

    Every experiment has a fresh suite. A variant's drop lowers each task's chance in proportion.
    """
    random = np.random.default_rng([SEED, POPULATIONS.index(population), tasks, repetitions, len(drops)])
    kept = 1 - np.array(drops)[:, None] / population.mean
    chances = population.draw(random, (experiments, tasks))[:, None, :] * kept
    shape = experiments, len(drops), repetitions, tasks
    return random.random(shape, dtype=np.float32) < chances[:, :, None, :], chances.mean(axis=2)


def pairs(before: np.ndarray, after: np.ndarray, rounds: int) -> list[Pair]:
    return [Pair(a, rounds, b, rounds) for a, b in zip(before.tolist(), after.tolist(), strict=True)]


def judge(outcomes: np.ndarray, until_decided: bool) -> tuple[np.ndarray, np.ndarray]:
    """By experiment and rival, the verdict (-1 worse, 1 better, 0 neither) and the rounds that it ran."""
    _, variants, repetitions, _ = outcomes.shape
    level = Correction(variants - 1, repetitions if until_decided else 1).level
    passes = outcomes.cumsum(axis=2, dtype=np.int16)
    both, trials = passes[:, :1] + passes[:, 1:], 2 * np.arange(1, repetitions + 1)
    variance = (both * (trials[:, None] - both)).sum(axis=3) / (trials - 1)
    scores = (passes[:, 1:] - passes[:, :1]).sum(axis=3) / np.sqrt(np.maximum(variance, 1e-9))
    near = np.abs(scores) > NormalDist().inv_cdf(1 - level) - FAR
    near[:, :, :-1] &= until_decided
    verdicts, rounds = np.zeros(near.shape[:2], int), np.full(near.shape[:2], repetitions)
    for at, rival, look in np.argwhere(near).tolist():
        if not verdicts[at, rival]:
            sign = int(np.sign(scores[at, rival, look]))
            higher, lower = (passes[at, 0, look], passes[at, rival + 1, look])[::-sign]
            if p_of_drop(pairs(higher, lower, look + 1)) <= level:
                verdicts[at, rival], rounds[at, rival] = sign, look + 1
    for at in range(min(AUDITED, len(outcomes))):
        experiment = run(outcomes[at], until_decided)
        words = [("within-noise", "better", "worse")[verdict] for verdict in verdicts[at]]
        assert [experiment.change("0", name).verdict for name in experiment.rivals] == words
        assert [experiment.variants[name].info.repetitions for name in experiment.rivals] == list(rounds[at])
    return verdicts, rounds


def result(outcomes: np.ndarray, until_decided: bool = False) -> RunResult:
    ids = tuple(map(str, range(outcomes.shape[1])))
    options = {"variant": "v", "until_decided": until_decided}
    info = RunInfo("r", Identity(**IDENTITY), "live", "", 0, len(outcomes), ids, False, {}, {}, options)
    trials = [
        TrialSummary(0, "", ids[task], done + 1, "passed" if passed else "failed", (), NOTHING, 1, 0, 0)
        for (done, task), passed in np.ndenumerate(outcomes)
    ]
    return RunResult.of(info, trials, 0)


def run(outcomes: np.ndarray, until_decided: bool) -> Experiment:
    """One experiment, stopped as the scheduler stops it."""
    control, *rivals = runs = [result(own, until_decided) for own in outcomes]
    last = control.info.repetitions
    looks = range(1, last if until_decided else 0)
    stops = [next((n for n in looks if is_decided(control, rival, n, len(runs))), last) for rival in rivals]
    variants = {}
    for name, (whole, stop) in enumerate(zip(runs, [max(stops), *stops], strict=True)):
        info = replace(whole.info, provenance={"decided_after": stop})
        variants[str(name)] = RunResult.of(info, [t for t in whole.trials if t.repetition <= stop], 0)
    return Experiment(variants)


def false_verdicts(experiments: int) -> bool:
    header("Population", "Tasks", "Repetitions", "Some false verdict", "With `--until-decided`")
    rows = [(population, 50, 10) for population in (MIXED, COIN, STRONG, POLAR)]
    rows += [(MIXED, 10, 5), (MIXED, 200, 1), (MIXED, 200, 4), (COIN, 3, 40), (COIN, 200, 10)]
    worst = 0.0
    for population, tasks, repetitions in rows:
        outcomes, _ = draw(population, experiments, tasks, repetitions, [0] * 5)
        rates = [judge(outcomes, flag)[0].any(axis=1).mean() for flag in (False, True)]
        row(population.name, tasks, repetitions, *rates)
        worst = max(worst, *rates)
    return worst <= LEVEL


def detection(experiments: int) -> bool:
    header(
        "Population",
        "Variants",
        "Found",
        "With `--until-decided`",
        "Within half the trials",
        "Mean spent",
        "Target",
    )
    met = []
    for population in (MIXED, COIN, STRONG, POLAR):
        for variants in (2, 5):
            outcomes, _ = draw(population, experiments // 4, 50, 10, [0, DROP, 0, 0, 0][:variants])
            (plain, _), (verdicts, rounds) = (judge(outcomes, flag) for flag in (False, True))
            found, spent = np.mean(verdicts[:, 0] < 0), np.mean(rounds[:, 0]) / 10
            met.append(spent <= 0.5 and found >= 0.95)
            shares = np.mean(plain[:, 0] < 0), found, np.mean(rounds[:, 0] <= 5), spent
            row(population.name, variants, *shares, "met" if met[-1] else "MISSED")
    return all(met)


def intervals(experiments: int) -> bool:
    sizes = (10, 1), (10, 5), (50, 1), (50, 10)
    header("Population", "Drop", *(f"{tasks} × {repetitions}" for tasks, repetitions in sizes))  # noqa: RUF001
    worst = 1.0
    for population in (MIXED, COIN, STRONG):
        for drop in (0.03, DROP):
            covered = [coverage(population, experiments // 4, *size, drop) for size in sizes]
            row(population.name, f"{100 * drop:.0f} points", *covered)
            worst = min(worst, *covered)
    return worst >= 0.93


def coverage(population: Population, experiments: int, tasks: int, repetitions: int, drop: float) -> float:
    """How often the interval holds the true difference, the lesser of with and without --until-decided."""
    outcomes, rates = draw(population, experiments, tasks, repetitions, [0, drop])
    shares = []
    for looks in {1, repetitions}:
        level, held = Correction(1, looks).level, 0
        for own, (rounds,), (a, b) in zip(
            outcomes, judge(outcomes, looks > 1)[1].tolist(), rates, strict=True
        ):
            tasks_compared = pairs(*own[:, :rounds].sum(axis=1), rounds)
            held += least_gain(tasks_compared, level) <= 100 * (b - a) <= most_gain(tasks_compared, level)
        shares.append(held / experiments)
    return float(min(shares))


def forecasts(experiments: int) -> bool:
    header("Population", "Variants", "Earlier run", "Smallest difference", "Found")
    worst = 1.0
    for population, variants, known in (
        (COIN, 2, False),
        (COIN, 5, False),
        (MIXED, 2, True),
        (STRONG, 2, True),
    ):
        earlier = result(draw(population, 1, 2000, 5, [0])[0][0, 0]) if known else None
        points = smallest_difference(50, 10, variants, False, earlier)
        outcomes, _ = draw(population, experiments // 2, 50, 10, [0, points / 100, 0, 0, 0][:variants])
        found = np.mean(judge(outcomes, False)[0][:, 0] < 0)
        row(population.name, variants, "yes" if known else "no", f"{points:.1f} points", found)
        worst = min(worst, found)
    return worst >= 0.77


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--experiments", type=int, default=4000, help="for each row of false verdicts")
    flags = parser.parse_args()
    tables = (false_verdicts, detection, intervals, forecasts)
    missed = [table.__name__ for table in tables if not table(flags.experiments)]
    sys.exit(f"missed: {', '.join(missed)}" if missed else 0)


if __name__ == "__main__":
    main()
