"""When a task counts as broken, flaky or dearer."""

import random

import pytest

from benchmarks.trend_simulation import detections, false_alarms
from bonsai_eval.analysis.trend import Point, trends


def trend(runs, *, exact=False, costs=None, commit=None):
    """`runs` has a word for each run, with a letter for each trial."""
    words = runs.split()
    points = [
        Point(at, commit or f"c{at}", word.count("P"), word.count("F"), costs[at] if costs else ())
        for at, word in enumerate(words)
    ]
    return trends({"t": points}, exact=exact)["t"]


@pytest.mark.parametrize(
    ("runs", "exact", "status", "between"),
    [
        ("P P F", True, "broke", (1, 2)),
        ("P F P", True, "fixed", (1, 2)),
        ("P F P F", True, "flaky", None),
        ("P F P " + "P " * 10 + "F", True, "broke", (12, 13)),
        ("PP PF", True, "flaky", None),
        ("F F", False, "failing", None),
        ("P P F", False, "suspect", (1, 2)),
        ("P F P", False, "flaky", None),
        ("PPF PFP FFP PPP FFF", False, "flaky", None),
        ("PPPPP PPPPP FFFFF FFFFF", False, "broke", (1, 2)),
        ("P " * 40 + "F " * 10 + "P " * 40, False, "fixed", (49, 51)),
        ("P " * 40 + "F " * 10 + "P", False, "fixed", (49, 50)),
    ],
)
def test_statuses(runs, exact, status, between):
    found = trend(runs, exact=exact)
    assert (found.status, found.change and found.change[:2], found.flaky) == (
        status,
        between,
        status == "flaky",
    )


def test_two_outcomes_at_one_commit_are_flaky_even_for_a_script():
    assert trend("P F", exact=True, commit="same").status == "flaky"


@pytest.mark.parametrize(
    ("costs", "exact", "between"),
    [
        ([100, 100, 150, 150], True, (1, 2)),
        ([100, 105], True, None),
        ([100, 300, 100], True, None),
        ([100, 100, 100, 900], False, None),
        ([100, 103, 98, 300, 310, 290], False, (2, 3)),
        ([100, 103, 98, 101, 300, 310, 290, 305, 300, 302, 99, 100], False, None),
    ],
)
def test_rises(costs, exact, between):
    found = trend("PPPP " * len(costs), exact=exact, costs=[[cost] * 4 for cost in costs]).dearer
    assert (found and found[:2]) == between


@pytest.mark.full
def test_noise_seldom_raises_an_alarm_and_real_changes_do():
    rng = random.Random(1)
    assert false_alarms(rng, 200, 20, 30, 5) <= 0.05
    breaks, rises, placed = detections(rng, 100, 10, 20, 3, 5)
    assert (breaks >= 0.95, rises >= 0.75, placed >= 0.95) == (True, True, True)
