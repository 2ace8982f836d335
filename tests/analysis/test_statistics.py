from itertools import combinations
from math import comb

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from bonsai_eval.analysis.reliability import rate_interval
from bonsai_eval.analysis.significance import SMALLEST_P, Pair, p_of_drop, sign_test, smallest_detectable_drop
from tests.analysis.runs import many, run


@st.composite
def pairs(draw):
    before, after = draw(st.integers(1, 12)), draw(st.integers(1, 12))
    return Pair(draw(st.integers(0, before)), before, draw(st.integers(0, after)), after)


def near(p):
    return pytest.approx(max(p, SMALLEST_P), rel=1e-7)


@given(st.lists(pairs(), max_size=8))
def test_the_stratified_test_is_a_sum_of_hypergeometrics(tasks):
    chances = np.ones(1)
    for a, n, b, m in tasks:
        chances = np.convolve(chances, stats.hypergeom.pmf(range(m + 1), n + m, a + b, m))
    assert p_of_drop(tasks) == near(chances[: sum(task.passed_after for task in tasks) + 1].sum())


@pytest.mark.parametrize(
    ("a", "n", "b", "m"), [(9, 10, 2, 7), (0, 5, 5, 5), (35_200, 50_000, 34_900, 50_000)]
)
def test_one_task_gives_fishers_test(a, n, b, m):
    expected = stats.fisher_exact([[b, m - b], [a, n - a]], alternative="less").pvalue
    assert p_of_drop([Pair(a, n, b, m)]) == near(expected)


@pytest.mark.parametrize(("broken", "fixed"), [(5, 0), (3, 9), (60, 0), (5_200, 4_900)])
def test_one_trial_a_task_gives_mcnemars_test(broken, fixed):
    tasks = [Pair(1, 1, 0, 1)] * broken + [Pair(0, 1, 1, 1)] * fixed + [Pair(1, 1, 1, 1)] * 7
    assert p_of_drop(tasks) == near(stats.binomtest(fixed, broken + fixed, alternative="less").pvalue)
    assert sign_test(broken, fixed) == near(stats.binomtest(fixed, broken + fixed).pvalue)


def test_pass_pass_fail_pass():
    overall = run({"t": "PPFP"}).reliability
    (task,) = overall.tasks
    assert (task.pass_at_1, task.pass_hat, task.flaky) == (0.75, (0.75, 0.5, 0.25, 0), True)
    assert (overall.k, overall.pass_at_1, overall.pass_at_k, overall.pass_hat_k) == (4, 0.75, 1, 0)


@given(st.text("PF", min_size=1, max_size=8))
def test_the_estimators_average_over_every_subset_of_trials(marks):
    (task,) = run({"t": marks}).reliability.tasks
    for k in range(1, len(marks) + 1):
        subsets = list(combinations(marks, k))
        assert task.pass_hat[k - 1] == sum("F" not in subset for subset in subsets) / len(subsets)
        assert task.pass_at[k - 1] == sum("P" in subset for subset in subsets) / len(subsets)


def test_many_repetitions_lose_no_precision():
    (task,) = run({"t": "P" * 1990 + "F" * 10}).reliability.tasks
    assert task.pass_hat[499] == comb(1990, 500) / comb(2000, 500)


def test_trials_without_a_verdict_stay_in_the_denominator_and_in_view():
    result = run({"a": "PI", "b": "P-"})
    reliability = result.reliability
    assert (result.percent, result.percent_at_best, result.complete) == (50, 100, False)
    assert (reliability.pass_at_1, reliability.pass_hat_k) == (0.5, 0)
    assert [(task.inconclusive, task.missing, task.flaky) for task in reliability.tasks] == [
        (1, 0, False),
        (0, 1, False),
    ]
    worst, best = run(many(2, "PF")).reliability, run(many(2, "PP")).reliability
    assert reliability.interval == (worst.interval[0], best.interval[1])


@pytest.mark.parametrize("tasks", [*range(1, 21), 50, 200])
def test_intervals_cover_every_pass_rate_when_tasks_are_all_or_nothing(tasks):
    low, high = np.array([rate_interval([1] * n + [0] * (tasks - n)) for n in range(tasks + 1)]).T
    rates = np.linspace(0, 1, 501)[:, None]
    chances = stats.binom.pmf(range(tasks + 1), tasks, rates)
    assert (chances * ((low <= rates) & (rates <= high))).sum(axis=1).min() >= 0.93


def test_a_large_suite_gets_the_usual_interval():
    rates = np.random.default_rng(1).binomial(4, 0.7, 5000) / 4
    assert rate_interval(rates) == pytest.approx(stats.ttest_1samp(rates, 0).confidence_interval(), abs=3e-4)


def test_repeating_the_same_outcomes_does_not_narrow_the_interval():
    once, often = (run(many(7, "P" * k) | many(3, "F" * k, "f")).reliability for k in (1, 50))
    assert once.interval == often.interval


@pytest.mark.parametrize(("tasks", "repetitions"), [(50, 1), (10, 10), (30, 4)])
def test_the_smallest_detectable_drop_is_found_about_four_times_in_five(tasks, repetitions):
    random = np.random.default_rng(7)

    def two_runs(drop):
        chances = random.beta(1.4, 0.6, tasks)
        before, after = (random.binomial(repetitions, chances * kept).tolist() for kept in (1, 1 - drop / 70))
        return [Pair(a, repetitions, b, repetitions) for a, b in zip(before, after, strict=True)]

    drop = np.median([smallest_detectable_drop(two_runs(0), 0.025) for _ in range(50)])
    assert 0.72 <= np.mean([p_of_drop(two_runs(drop)) <= 0.025 for _ in range(400)]) <= 0.88


def test_a_tiny_suite_can_detect_nothing():
    assert smallest_detectable_drop([Pair(1, 1, 1, 1)] * 5, 0.025) is None
    assert 85 < smallest_detectable_drop([Pair(1, 1, 1, 1)] * 6, 0.025) <= 100
