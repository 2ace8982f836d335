import json

import pytest

from bonsai_eval.analysis.baseline import load_baseline
from bonsai_eval.core.errors import BonsaiError, InputError
from tests.analysis.runs import judge, many, profile, recorded, run, save, spent


@pytest.fixture
def gate(tmp_path):
    return lambda result, **keys: judge(save(tmp_path, profile(**keys)), result)


@pytest.mark.parametrize(
    ("score", "drop", "trials", "fewest"),
    [
        (100, 0, 4, 4),
        (100.0, 25.0, 4, 3),
        (200 / 3, 0, 3, 2),
        (2 / 3 * 100, 0, 3, 2),
        (66.67, 0, 3, 3),
        (100, 100 / 3, 3, 2),
        (1.1, 0.2, 1000, 9),  # 1.1 - 0.2 is above 0.9 in floating point.
        (250 / 3, 50, 6, 2),
    ],
)
def test_the_floor_at_its_limit_and_one_past_it(gate, score, drop, trials, fewest):
    def scoring(passed):
        result = run({"t": "P" * passed + "F" * (trials - passed)})
        return gate(result, score_percent=score, allowed_score_drop_percent=drop)

    assert scoring(fewest).passed
    assert not scoring(fewest - 1).passed


def test_the_floor_stops_at_zero(gate):
    verdict = gate(run({"t": "F"}), score_percent=10, allowed_score_drop_percent=50)
    assert (verdict.passed, verdict.minimum_score_percent) == (True, 0)


def test_a_low_score_names_the_tasks_that_fell_the_worst_first(gate):
    before = recorded({"a": "PP", "b": "PP", "c": "PF"})
    verdict = gate(run({"a": "PF", "b": "FF", "c": "PF"}), score_percent=500 / 6, tasks=before)
    assert verdict.violations == [
        "score 33.3% is below the floor of 83.3%: b passed 0/2 (was 2/2), a passed 1/2 (was 2/2)"
    ]


def test_a_near_miss_is_shown_with_enough_digits(gate):
    assert (
        "66.667% is below the floor of 66.67%" in gate(run({"t": "PPF"}), score_percent=66.67).violations[0]
    )


@pytest.mark.parametrize(
    ("key", "reference", "tolerance", "allowed", "figure", "limit", "past"),
    [
        ("total_tokens", 1000, "allowed_total_token_growth_percent", 10, "tokens", 1100, 1101),
        ("total_tokens", 999, "allowed_total_token_growth_percent", 10, "tokens", 1098, 1099),
        ("total_tokens", 0, "allowed_total_token_growth_percent", 100, "tokens", 0, 1),
        ("total_tokens", 2**60, "allowed_total_token_growth_percent", 0, "tokens", 2**60, 2**60 + 1),
        ("cost_micros", 200, "allowed_cost_growth_percent", 5, "cost", 210, 211),
        ("duration_ms", 400, "allowed_duration_growth_percent", 50, "ms", 600, 601),
        ("cache_reuse_percent", 80, "allowed_cache_reuse_drop_points", 5, "reuse", 75, 74),
        ("repair_turns", 1, "allowed_repair_turn_increase", 2, "repairs", 3, 4),
    ],
)
def test_each_tolerance_at_its_limit_and_one_past_it(
    gate, key, reference, tolerance, allowed, figure, limit, past
):
    def spending(amount):
        return run({"culprit": "P"}, {"culprit": spent(**{figure: amount})}, duration_ms=amount)

    assert gate(spending(limit), **{key: reference, tolerance: allowed}).passed
    (violation,) = gate(spending(past), **{key: reference, tolerance: allowed}).violations
    assert tolerance in violation and "culprit" in violation
    assert gate(spending(past), **{key: reference}).passed


def test_growth_names_the_tasks_that_grew_and_by_how_much(gate):
    before = {id: {"passed": 1, "trials": 1, "total_tokens": 100} for id in "abc"}
    result = run(many(1, "P", "new") | dict.fromkeys("abc", "P"), {"a": spent(110), "c": spent(400)})
    verdict = gate(result, total_tokens=300, allowed_total_token_growth_percent=10, tasks=before)
    assert verdict.violations == [
        "total tokens rose from 300 to 710, past the limit of 330 (allowed_total_token_growth_percent = 10): "
        "c +300 (100 to 400), new0 100 (new), a +10 (100 to 110)"
    ]


@pytest.mark.parametrize(
    "keys",
    [
        {"total_tokens": 999, "allowed_total_token_growth_percent": 100},
        {"cost_micros": 999, "allowed_cost_growth_percent": 100},
        {"cache_reuse_percent": 0, "allowed_cache_reuse_drop_points": 100},
    ],
)
def test_a_gate_that_cannot_measure_fails(gate, keys):
    (violation,) = gate(run({"blind": "P"}, {"blind": spent(tokens=None)}), **keys).violations
    assert "could not be measured" in violation and "blind" in violation
    assert gate(run({"t": "P"}, {"t": spent(1, cost=1, reuse=1)}), **keys).passed


@pytest.mark.parametrize("rule", [{"score_percent": 0}, {"significance": 0.05}])
@pytest.mark.parametrize(
    ("tasks", "filtered", "cause"),
    [
        ({"a": "PPP", "b": "PPP"}, True, "filtered"),
        ({"a": "PPP", "b": "PP-"}, False, "incomplete"),
        ({"a": "PPP", "b": "PPI"}, False, "inconclusive"),
        ({"a": "PPP"}, False, "missing 1 task of the baseline: b"),
        ({"x": "PPP"}, False, "missing 2 tasks of the baseline: a, b"),
    ],
)
def test_part_of_a_run_never_passes(gate, rule, tasks, filtered, cause):
    whole = {"a": "PPP", "b": "PPP"}
    (violation,) = gate(run(tasks, filtered=filtered), tasks=recorded(whole), **rule).violations
    assert cause in violation
    assert gate(run(whole), tasks=recorded(whole), **rule).passed


def test_an_outage_is_not_reported_as_a_regression(gate):
    (violation,) = gate(run({"a": "P", **many(3, "I")}), score_percent=90).violations
    assert "between 25% and 100%" in violation


def test_new_tasks_do_not_mask_a_broken_one(gate):
    keys = {"score_percent": 50, "tasks": recorded({"a": "P", "b": "F"})}
    (violation,) = gate(run({"a": "F", "b": "F", **many(8, "P")}), **keys).violations
    assert "a passed 0/1 (was 1/1)" in violation
    honest = gate(run({"a": "P", "b": "F", **many(8, "P")}), **keys)
    assert honest.passed and "8 tasks not in the baseline" in honest.notes[0]


def test_a_new_task_that_fails_counts_against_the_floor(gate):
    (violation,) = gate(run({"a": "P", "b": "F"}), tasks=recorded({"a": "P"})).violations
    assert "b passed 0/1 (new)" in violation


def test_new_tasks_do_not_mask_a_cold_cache(gate):
    keys = {"cache_reuse_percent": 60, "allowed_cache_reuse_drop_points": 5}
    keys["tasks"] = {"a": {"passed": 1, "trials": 1, "cache_reuse_percent": 60}}

    def reusing(percent):
        return gate(run({"a": "P", "b": "P"}, {"a": spent(reuse=percent), "b": spent(reuse=100)}), **keys)

    assert reusing(55).passed
    assert "a -6 points (60% to 54%)" in reusing(54).violations[0]


def test_a_task_cannot_leave_the_cache_gate_by_reporting_no_cache_data(gate):
    keys = {"cache_reuse_percent": 60, "allowed_cache_reuse_drop_points": 5}
    keys["tasks"] = recorded({"a": "P", "b": "P", "never-measured": "P"})
    for id in "ab":
        keys["tasks"][id]["cache_reuse_percent"] = 60

    def reusing(percent):
        spending = {"a": spent(reuse=percent), "b": spent(reuse=60)}
        return gate(run(dict.fromkeys(keys["tasks"], "P"), spending), **keys)

    assert reusing(60).passed
    (violation,) = reusing(None).violations
    assert "could not be measured" in violation and violation.endswith("now unknown for a")


def test_the_floor_on_pass_hat(gate):
    result = run({"steady": "PPPP", "flaky": "PPFP"})
    assert gate(result, score_percent=0, min_pass_hat_k=0.5).passed
    assert gate(result, score_percent=0, min_pass_hat_k=0.75, k=2).passed
    assert gate(result, score_percent=0, min_pass_hat_k=0.751, k=2).violations == [
        "pass^2 0.75 is below the floor of 0.751: flaky passed 3/4"
    ]
    assert gate(run({"a": "PP", "b": "PP", "c": "PF"}), score_percent=0, min_pass_hat_k=2 / 3).passed


def test_new_tasks_do_not_mask_a_flaky_one(gate):
    keys = {"score_percent": 0, "min_pass_hat_k": 0.8, "tasks": recorded({"a": "PP"})}
    assert not gate(run({"a": "PF", **many(9, "PP")}), **keys).passed
    assert gate(run({"a": "PP", **many(9, "PP")}), **keys).passed


def test_significance_replaces_the_floor_of_a_live_run(gate):
    keys = {"significance": 0.05, "tasks": recorded(many(20, "PP"))}
    four = gate(run(many(20, "PP") | many(4, "PF"), mode="live"), **keys)
    assert (four.passed, four.checkpoint.p_value, four.minimum_score_percent) == (True, 1 / 16, None)
    (violation,) = gate(run(many(20, "PP") | many(5, "PF"), mode="live"), **keys).violations
    assert "p = 0.0312" in violation and "t4 passed 1/2 (was 2/2)" in violation


@pytest.mark.parametrize("rule", [{}, {"significance": 0.05}])
@pytest.mark.parametrize("mode", ["mock", "replay"])
def test_a_gain_does_not_make_up_for_a_loss_in_a_run_that_repeats_exactly(gate, mode, rule):
    keys = {"score_percent": 50, "tasks": recorded({"a": "PP", "b": "FF"}), **rule}
    swapped = run({"a": "PF", "b": "PP"}, mode=mode)
    assert gate(swapped, **keys).violations == [
        "score without its gains 25% is below the floor of 50%: a passed 1/2 (was 2/2)"
    ]
    assert not any("significant" in note for note in gate(swapped, **keys).notes)
    assert gate(swapped, allowed_score_drop_percent=25, **keys).passed
    assert gate(run({"a": "PP", "b": "PP"}, mode=mode), **keys).passed


@pytest.mark.parametrize(("allowed", "trials"), [(0, 1), (10, 3), (12, 3), (100, None)])
def test_a_green_gate_states_the_smallest_drop_that_fails_its_floor(gate, allowed, trials):
    def losing(lost):
        result = run(many(20, "P") | many(lost, "F"))
        return gate(result, allowed_score_drop_percent=allowed, tasks=recorded(many(20, "P")))

    assert losing(0).smallest_drop_points == (trials and 5 * trials)
    assert (f"{5 * trials} points" if trials else "none") in losing(0).notes[-1]
    assert losing((trials or 21) - 1).passed and not (trials and losing(trials).passed)


def test_a_green_live_gate_states_a_smaller_drop_for_more_trials(gate):
    def smallest(tasks):
        suite = many(tasks, "PPFP")
        verdict = gate(run(suite, mode="live"), significance=0.05, tasks=recorded(suite))
        assert f"about {verdict.smallest_drop_points:.3g} points" in verdict.notes[-1]
        return verdict.to_json()["smallest_detectable_drop_points"]

    assert 0 < smallest(100) < smallest(10) / 2 < 75 / 2


def test_a_p_equal_to_the_level_is_significant(gate):
    assert gate(run({"t": "FFF"}), significance=0.05, tasks=recorded({"t": "PPP"})).checkpoint.regressed


def test_the_report_has_every_field_of_the_format(gate):
    report = gate(run({"a": "P", "b": "F"}), total_tokens=150, allowed_score_drop_percent=50).to_json()
    assert report == json.loads(json.dumps(report))
    assert report["source"].endswith("baseline.toml") and report["schema_version"] == 1
    assert report["profile"]["agent"] == "builtin"
    assert [report[part]["total_tokens"] for part in ("reference", "actual", "deltas")] == [150, 200, 50]
    assert (report["deltas"]["score_percent"], report["deltas"]["cost_micros"]) == (-50, None)
    assert report["policy"]["allowed_score_drop_percent"] == report["minimum_score_percent"] == 50
    assert (report["passed"], report["violations"]) == (True, [])


@pytest.mark.parametrize(
    ("keys", "options", "cause"),
    [
        *[({key: "Other"}, {}, "no profile") for key in ("suite", "provider", "model", "effort", "agent")],
        ({"tasks": recorded({"t": "PPP"})}, {}, "use --repetitions 3"),
        ({"allowed_total_token_growth_percent": 5}, {"repetitions": 2}, "how many repetitions"),
        ({"min_pass_hat_k": 0.5, "k": 3}, {}, r"pass\^3 cannot be measured"),
        ({"significance": 0.05, "tasks": recorded({"t": "PP"})}, {"imported_by": []}, "could never fail"),
    ],
)
def test_a_run_that_cannot_be_judged_is_refused_before_it_starts(tmp_path, keys, options, cause):
    baseline = load_baseline(save(tmp_path, profile(**keys)))
    with pytest.raises(BonsaiError, match=cause):
        baseline.profile_for(run({"t": "--"}, mode="live", options=options).info)


def test_the_exact_identity_is_chosen(tmp_path):
    path = save(tmp_path, profile(agent="other"), profile(score_percent=50), profile(effort="high"))
    assert load_baseline(path).profile_for(run({"t": "-"}).info).score_percent == 50


@pytest.mark.parametrize(
    ("profiles", "cause"),
    [
        ([], "profiles"),
        ([profile(), profile(agent="builtin")], "a second profile"),
        ([profile(model=" ")], "blank"),
        ([profile(score_percent=100.5)], "score_percent"),
        ([profile(score_percent=float("nan"))], "score_percent"),
        ([profile(allowed_total_token_growth_percent=101)], "allowed_total_token_growth_percent"),
        (
            [profile(allowed_total_tokens_growth_percent=5)],
            "did you mean `allowed_total_token_growth_percent`",
        ),
        ([profile(allowed_cost_growth_percent=5)], "needs `cost_micros`"),
        ([profile(allowed_cache_reuse_drop_points=5)], "needs `cache_reuse_percent`"),
        ([profile(cache_reuse_percent=734)], "tenths of a percent; use 73"),
        ([profile(significance=0.05)], "needs each task's figures"),
        ([profile(significance=0.95, tasks=recorded({"t": "P"}))], "significance"),
        ([profile(k=2)], "needs `min_pass_hat_k`"),
        ([profile(tasks={"t": {"passed": 2, "trials": 1}})], "more than the 1 trial"),
        ([profile(tasks=recorded({"a": "P", "b": "PP"}))], "the first task has 1"),
    ],
)
def test_a_mistaken_baseline_is_refused_with_its_line(tmp_path, profiles, cause):
    with pytest.raises(InputError, match=cause) as refusal:
        load_baseline(save(tmp_path, *profiles))
    assert all(problem.line for problem in refusal.value.problems)


def test_another_schema_version_is_refused(tmp_path):
    with pytest.raises(InputError, match="version 2 is not supported"):
        load_baseline(save(tmp_path, profile(), schema_version=2))
