"""The suites that need no toolchain."""

import pytest

from tests.shipped.altering import failures, run_in_place_of, run_shipped, shipped_suite, shipped_task


@pytest.mark.parametrize(("suite", "trials"), [("m2_10", 20), ("release_gating", 10), ("read_efficiency", 1)])
def test_it_passes_from_any_folder(project, suite, trials):
    result = run_shipped(project, suite)
    assert failures(result) == {}
    assert (result.code, len(result.trials)) == (0, trials)


def test_pass_k_fails_the_one_trial_that_forgets_to_round(project):
    result = run_shipped(project, "pass_k")
    assert list(failures(result)) == ["total_needs_rounding-run-3"]
    figures = [(task["pass_at_1"], task["pass_hat"][-1]) for task in result.report["reliability"]["tasks"]]
    assert figures == [(1, 1)] * 4 + [(0.75, 0)]
    assert result.code == 1


def test_writing_the_right_files_with_the_wrong_content_passes_no_task(project):
    tasks = {task["id"]: task for task in shipped_suite("m2_10")["tasks"]}
    for task in tasks.values():
        for write in task["mock"]["write"]:
            write["content"] = "exit 0\n"
    assert list(run_in_place_of(project, "m2_10", tasks).outcomes.values()) == ["failed"] * 20


def test_naming_every_function_does_not_find_the_bugs(project):
    task = shipped_task("read_efficiency", "two_planted_bugs")
    task["mock"]["final_response"] += "held_by: is inverted.\nfee_cents: ignores lost books."
    assert run_in_place_of(project, "read_efficiency", {"t": task}).outcomes == {"t": "failed"}
