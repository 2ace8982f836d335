"""An experiment's statistics, and what its table and last sentence make of them."""

import re
from dataclasses import replace
from importlib import import_module
from itertools import product
from math import sqrt
from pathlib import Path

import pytest
from numpy.random import default_rng
from scipy.stats import multivariate_normal, norm

from bonsai_eval.analysis.experiment import Experiment, is_decided, smallest_difference
from bonsai_eval.analysis.significance import Correction, Pair, least_gain, most_gain, p_of_drop
from bonsai_eval.report.experiment import conclusion, experiment_lines, experiment_markdown, experiment_table
from tests.analysis.runs import many, run, spent
from tests.report.hostile import HOSTILE, assert_inert
from tests.support.project import REPOSITORY


def variant(tasks, cost=1000, until_decided=False, decided_after=None):
    options = {"variant": "v", "until_decided": until_decided}
    spending = dict.fromkeys(tasks, spent(cost=cost))
    result = run(tasks, spending, mode="live", options=options, provenance={"decided_after": decided_after})
    return replace(result, folder=Path())


def passing(number, of=20, **keys):
    return variant(many(of, "F") | many(number, "P"), **keys)


def experiment(**variants):
    return Experiment(variants)


def rows(experiment):
    header, *cells = experiment_table(experiment)
    return {row[0]: dict(zip(header, row, strict=True)) for row in cells}


def test_a_verdict_is_corrected_for_the_number_of_variants():
    two = experiment(a=passing(20), b=passing(13))
    five = experiment(a=passing(20), b=passing(13), c=passing(20), d=passing(20), e=passing(20))
    assert (two.change("a", "b").p_value, two.change("a", "b").verdict) == (2 / 2**7, "worse")
    assert (five.change("a", "b").p_value, five.change("a", "b").verdict) == (8 / 2**7, "within-noise")
    assert two.change("a", "b").interval_points[1] < 0 < five.change("a", "b").interval_points[1]


def test_the_interval_holds_the_change_and_leaves_out_zero_exactly_when_the_test_does():
    draw, verdicts = default_rng(3), set()
    for tasks, before, after, level in product((1, 4, 30), (1, 3, 8), (1, 3, 8), (0.025, 0.001)):
        for chance in (0.1, 0.5, 0.9):
            passes = [(draw.binomial(before, 0.5), draw.binomial(after, chance)) for _ in range(tasks)]
            pairs = [Pair(a, before, b, after) for a, b in passes]
            change = 100 * sum(b / after - a / before for a, b in passes) / tasks
            low, high = least_gain(pairs, level), most_gain(pairs, level)
            assert -100 <= low <= change + 1e-9 and change - 1e-9 <= high <= 100
            assert (high <= 0) == (p_of_drop(pairs) <= level)
            assert (low >= 0) == (p_of_drop(map(Pair.swapped, pairs)) <= level)
            verdicts.add((high < 0, low > 0))
    assert len(verdicts) == 3


def test_variants_that_never_differed_could_still_differ():
    low, high = experiment(a=passing(10, 10), b=passing(10, 10)).change("a", "b").interval_points
    assert (1 + low / 100) ** 10 < 0.025 and high == -low


@pytest.mark.parametrize("looks", [2, 6])
def test_all_the_looks_together_stay_within_the_level_and_waste_little_of_it(looks):
    rounds = range(1, looks + 1)
    walk = multivariate_normal(cov=[[sqrt(min(i, j) / max(i, j)) for i in rounds] for j in rounds], seed=1)
    crossing = 1 - walk.cdf([norm.isf(Correction(1, looks).level)] * looks)
    assert 0.02 < crossing < 0.0251


def test_the_final_verdict_is_the_one_that_stopped_the_variant():
    control, rival = many(4, "PPPPPP"), many(4, "FFFFFF")
    whole = variant(control, until_decided=True), variant(rival, until_decided=True)
    assert [is_decided(*whole, rounds, 3) for rounds in (1, 2)] == [False, True]
    # The control goes on with its other rival, and fails from then on.
    went_on = variant(many(4, "PPFFFF"), until_decided=True)
    stopped = variant(many(4, "FF----"), until_decided=True, decided_after=2)
    result = experiment(a=went_on, b=stopped, c=went_on)
    change = result.change("a", "b")
    assert (change.verdict, change.change_points, change.interval_points[1] < 0) == ("worse", -100, True)
    assert change.p_value <= 0.05 and sorted(result.contenders) == ["a", "c"]
    assert "`b`: decided after 2 of 6 repetitions." in experiment_lines(result)
    assert rows(result)["a"]["pass^2"] == "6.7%"


def test_looking_early_has_a_price_at_the_end():
    control, rival = many(3, "PP"), many(3, "FF")
    for until_decided, verdict in (False, "worse"), (True, "within-noise"):
        a, b = (variant(tasks, until_decided=until_decided) for tasks in (control, rival))
        assert experiment(a=a, b=b, c=a, d=a, e=a).change("a", "b").verdict == verdict


@pytest.mark.parametrize(("control", "rival"), [("PPPP", "IIII"), ("IIII", "PPPP"), ("FFFF", "IIII")])
def test_an_outage_decides_nothing(control, rival):
    a, b = variant(many(30, control), cost=900), variant(many(30, rival), cost=0)
    result = experiment(a=a, b=b)
    assert not is_decided(a, b, 3, 2)
    assert (result.change("a", "b").verdict, result.best, result.cheapest) == ("inconclusive", None, None)
    assert "hangs on 120 inconclusive trials" in conclusion(result)
    silent = rows(result)["a" if "I" in control else "b"]
    assert {silent[figure] for figure in ("pass rate", "pass^4", "cost/pass", "tokens")} == {"unknown"}


def test_a_variant_is_not_recommended_if_its_inconclusive_trials_may_hide_that_it_is_worse():
    some, one = (variant(many(20, "P") | many(number, "I"), cost=1) for number in (8, 1))
    assert experiment(a=passing(20), b=some).cheapest is None
    assert experiment(a=passing(20), b=one).cheapest == "b"


def test_an_unfinished_experiment_is_judged_on_the_whole_rounds_that_both_ran():
    control = variant(many(20, "PP--") | many(5, "PPF-"))
    assert experiment(a=control, b=variant(many(20, "F---"))).change("a", "b").change_points == -100
    level = experiment(a=control, b=variant(many(20, "PPP-")))
    assert (level.change("a", "b").change_points, level.change("a", "b").verdict) == (0, "inconclusive")
    assert rows(level)["a"]["passed"] == "40/40"
    assert "--resume 1-mock-5 runs their 55 missing trials" in conclusion(level)
    assert level.cheapest is None


def test_a_part_of_the_suite_does_not_speak_for_the_whole():
    a, b = (variant(many(40, "--") | many(10, marks)) for marks in ("PP", "FF"))
    assert experiment(a=a, b=b).change("a", "b").verdict == "inconclusive"
    nothing = variant(many(3, "--"))
    assert "unfinished" in experiment_lines(experiment(a=nothing, b=nothing))[-1]


def test_best_needs_evidence_against_every_other_variant():
    close = experiment(a=passing(2, 40), b=passing(38, 40, cost=3000), c=passing(36, 40))
    assert [row["verdict"] for row in rows(close).values()] == ["control", "better", "better"]
    assert (close.best, close.cheapest) == (None, "c")
    assert "Cannot tell which of `b` and `c` is best" in conclusion(close)
    clear = experiment(a=passing(2, 40), b=passing(38, 40, cost=3000), c=passing(20, 40))
    assert conclusion(clear) == (
        "`b` is best: it passes 45.0 points more often than `c`, the runner-up, "
        "at $0.00316 a pass against $0.002."
    )
    assert experiment(a=passing(20), b=passing(5), c=passing(2)).best == "a"


def test_the_cheapest_comes_with_how_much_worse_it_could_be_and_is_never_called_equal():
    result = experiment(a=passing(18, cost=5000), b=passing(16), c=passing(2, cost=10))
    words = conclusion(result)
    assert words.startswith("`b` is the cheapest that is not shown to be worse, at $0.00125 a pass")
    could_be = float(re.search(r"up to ([\d.]+) points worse than `a`", words)[1])
    assert 0 <= could_be + result.change("a", "b").interval_points[0] < 0.1 and could_be > 10
    assert not re.search("equal|same|as good|no differ", "\n".join(experiment_lines(result)))


def test_an_unknown_cost_is_not_the_lowest_and_leaves_the_cheapest_unknown():
    result = experiment(a=passing(18), b=passing(18, cost=None), c=passing(18, cost=5))
    assert (result.cheapest, rows(result)["b"]["cost/pass"]) == (None, "unknown")
    assert "the cost of `b` is unknown" in conclusion(result)


def test_it_says_how_many_more_trials_it_would_take():
    few = experiment(a=variant(many(20, "PFPF")), b=variant(many(20, "PFPF") | many(8, "PPPF")))
    found = re.search(r"of 10.0 points would take about ([\d,]+) more trials.* (\d+)\.$", conclusion(few))
    repetitions = int(found[2])
    assert int(found[1].replace(",", "")) == 2 * 20 * repetitions  # A new run starts from nothing.
    # The textbook's size for 50% against 60%, at 80% power, is 388 trials a side.
    assert 388 <= 20 * repetitions <= 460


def test_the_next_run_is_one_that_could_tell():
    stopped = variant(many(20, "P---"), until_decided=True, decided_after=1)
    control = variant(many(20, "F---"), until_decided=True, decided_after=1)
    words = conclusion(experiment(a=control, b=stopped, c=stopped))
    assert re.search(r"run these 2 again with --repetitions \d+ and no --until-decided\.$", words)
    replayed = replace(live := passing(18), info=replace(live.info, mode="replay"))
    assert "again with --mode live --repetitions" in conclusion(experiment(a=replayed, b=replayed))


def test_a_variant_that_another_rival_beats_is_not_the_cheapest():
    result = experiment(a=passing(14, cost=5000), b=passing(19, cost=3000), c=passing(9, cost=10))
    assert [row["verdict"] for row in rows(result).values()] == ["control", "within noise", "within noise"]
    assert (result.change("b", "c").verdict, result.cheapest) == ("worse", "b")
    assert "`c` costs less, but is well behind `b`." in conclusion(result)


def test_nothing_hangs_on_an_inconclusive_trial_that_could_change_no_verdict():
    result = experiment(a=passing(14), b=variant(many(20, "P") | {"t19": "I"}), c=passing(8))
    assert result.change("b", "c").verdict == "worse" and "more trials" in conclusion(result)


@pytest.mark.parametrize(("marks", "cheapest"), [("PI", "a"), ("II", None)])
def test_an_outage_on_a_costly_task_does_not_make_a_variant_the_cheapest(marks, cheapest):
    def priced(price, marks):
        spending = dict.fromkeys(many(20, ""), spent(cost=price)) | {"long": spent(cost=100 * price)}
        return replace(run(many(20, "PP") | {"long": marks}, spending, mode="live"), folder=Path())

    assert experiment(a=priced(100, "PP"), b=priced(120, marks)).cheapest == cheapest


def test_the_smallest_difference_follows_the_design():
    plain = smallest_difference(50, 10, 2, False)
    assert plain == pytest.approx(100 * 2.8 * sqrt(0.5 / 500), abs=0.3)
    assert plain < smallest_difference(50, 10, 5, False) < smallest_difference(50, 10, 5, True)
    assert smallest_difference(50, 10, 2, False, run(many(50, "PPP") | many(5, "PFP"))) < plain / 2
    assert smallest_difference(50, 10, 2, False, run(many(50, "P"))) == plain
    assert smallest_difference(5, 1, 2, False) is None
    assert 0.8 < (smallest_difference(6, 1, 2, False) / 100) ** 6 <= 1  # All six must differ.


def test_the_names_of_variants_and_skills_stay_text():
    setup = {"trials": 20, "skills": {HOSTILE: {"trials": 7, "calls": 9}}, "mcp_tools": {}}
    setup["prompt_tokens"] = {"skills": 40, "total": 40}
    result = Experiment({HOSTILE: passing(20), "a|b @admin": replace(passing(2), models={"setup": setup})})
    assert "`a|b @admin`: Set-up adds about 40 tokens to the prompt: skills 40" in experiment_lines(result)
    assert "used in 7 of 20 trials" in experiment_markdown(result)
    assert_inert("\n".join(experiment_lines(result)))
    assert_inert(markdown := experiment_markdown(result))
    table = [line for line in markdown.splitlines() if line.startswith("|")]
    assert [len(re.findall(r"(?<!\\)\|", line)) for line in table] == [11] * 4
    assert not re.search("<script|@admin|\n# forged", re.sub(r"(`+).*?\1(?!`)", "", markdown))


@pytest.mark.full
def test_simulated_verdicts_are_seldom_false_and_soon_found(monkeypatch):
    """A small draw of the noisiest suite. The benchmark has every row."""
    monkeypatch.syspath_prepend(REPOSITORY / "benchmarks")
    simulation = import_module("experiment_simulation")
    monkeypatch.setattr(simulation, "AUDITED", 1)
    alike, _ = simulation.draw(simulation.COIN, 1000, 50, 10, [0] * 5)
    for until_decided in (False, True):
        assert 0.01 < simulation.judge(alike, until_decided)[0].any(axis=1).mean() <= 0.05
    apart, _ = simulation.draw(simulation.COIN, 200, 50, 10, [0, 0.15])
    verdicts, rounds = simulation.judge(apart, True)
    assert (verdicts < 0).mean() >= 0.95 and rounds.mean() <= 5
