"""How often `history` raises a false alarm on live runs, and how often it finds a real change. Seeded."""

import argparse
import random

from bonsai_eval.analysis.trend import Point, trends


def series(rng, tasks, runs, repetitions, changed_runs=0):
    """Half of the tasks always pass. Costs vary by trial and by run, and one trial in twenty loops.

    In the last `changed_runs`, the task `broken` always fails and `dearer` costs three times as much.
    """
    rates = {str(n): 1.0 if n % 2 else rng.uniform(0.2, 0.98) for n in range(tasks - 2)}
    found = {}
    for id, rate in (rates | {"broken": 0.95, "dearer": 1.0}).items():
        found[id], between_runs = [], rng.uniform(0, 0.3)
        for run in range(runs):
            changed = id if run >= runs - changed_runs else None
            passed = 0 if changed == "broken" else sum(rng.random() < rate for _ in range(repetitions))
            usual = (30_000 if changed == "dearer" else 10_000) * rng.lognormvariate(0, between_runs)
            loops = (5 if rng.random() < 0.05 else 1 for _ in range(repetitions))
            costs = [usual * times * rng.lognormvariate(0, 0.3) for times in loops]
            found[id].append(Point(run, f"commit {run}", passed, repetitions - passed, costs))
    return found


def false_alarms(rng, histories, *shape):
    """The share of unchanged histories in which any task is said to have broken or got dearer."""
    results = (trends(series(rng, *shape), exact=False).values() for _ in range(histories))
    return sum(any(t.status == "broke" or t.dearer for t in result) for result in results) / histories


def detections(rng, histories, tasks, runs, repetitions, changed_runs):
    """The shares of breaks and rises found, and of those the share whose runs enclose the change."""
    breaks, rises, first = [], [], runs - changed_runs
    for _ in range(histories):
        result = trends(series(rng, tasks, runs, repetitions, changed_runs), exact=False)
        breaks += [result["broken"].change] if result["broken"].status == "broke" else []
        rises += filter(None, [result["dearer"].dearer])
    placed = [change.since < first <= change.until for change in breaks + rises]
    return len(breaks) / histories, len(rises) / histories, sum(placed) / len(placed) if placed else None


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--histories", type=int, default=200)
    histories, rng = parser.parse_args().histories, random.Random(1)
    for shape in ((5, 12, 3), (20, 30, 1), (20, 30, 5), (200, 100, 1)):
        alarms = false_alarms(rng, histories, *shape)
        print(
            "{} tasks, {} runs, {} repetitions:".format(*shape), f"false alarms in {alarms:.1%}", flush=True
        )
        for changed_runs in (2, 5):
            broke, dearer, placed = detections(rng, histories // 4, *shape, changed_runs)
            where = "" if placed is None else f"; between the right commits {placed:.0%}"
            print(f"  {changed_runs} runs after: break found {broke:.0%}, rise found {dearer:.0%}{where}")


if __name__ == "__main__":
    main()
