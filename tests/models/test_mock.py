"""The scripted model, through the command."""

import pytest

from tests.support.project import Project, call, script, task

READ = call("read", path="notes.txt")
REWRITE = {"read": ["notes.txt"], "write": [{"path": "notes.txt", "content": "second\n"}]}

CHECKS = {
    "count": ({"expected_user_message_count": 1}, {"expected_user_message_count": 2}),
    "forbidden": (
        {"forbidden_request_substrings": ["absent"]},
        {"forbidden_request_substrings": ["mock-tool-0-0"]},
    ),
    "final-holds": ({"final_request_contains": ["notes.txt"]}, {"final_request_contains": ["absent"]}),
    "final-lacks": (
        {"final_request_forbidden_substrings": ["absent"]},
        {"final_request_forbidden_substrings": ["notes.txt"]},
    ),
    "sees-tools": (
        {"final_request_contains": ['"name":"grep"']},
        {"forbidden_request_substrings": ['"grep"']},
    ),
}


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    tasks = [
        task("shorthand", mock=REWRITE),
        task("cached", mock=script(READ, call("glob", pattern="*"), simulate_prompt_cache=True)),
        task("errors-3", mock={"transient_errors": 3}),
        task("errors-4", mock={"transient_errors": 4}),
        task(
            "errors-expected",
            mock={"transient_errors": 4},
            expected_status="error",
            expected_error_contains=["transient"],
            graders=None,
        ),
        task(
            "errors-other-text",
            mock={"transient_errors": 4},
            expected_status="error",
            expected_error_contains=["something else"],
            graders=None,
        ),
        *(task(f"truncated-{n}", mock={"truncated_responses": n}) for n in (1, 3, 4)),
        *(task(f"{name}-holds", mock=script(READ, **keys[0])) for name, keys in CHECKS.items()),
        *(task(f"{name}-breaks", mock=script(READ, **keys[1])) for name, keys in CHECKS.items()),
    ]
    return Project(tmp_path_factory.mktemp("mock")).run(*tasks)


def test_usage_follows_the_formula(run):
    trial = run.trials["shorthand"]
    rows = [(row["prompt_tokens"], row["completion_tokens"]) for row in trial["usage_turns"]]
    assert rows == [(108, 11), (119, 11), (127, 29)]
    assert trial["usage"]["total_tokens"] == 405
    assert trial["cost_micros"] is None
    assert trial["changed_files"] == ["notes.txt"]


def test_the_simulated_cache_holds_the_previous_request(run):
    first, second, third = run.trials["cached"]["usage_turns"]
    assert first["cache_read_input_tokens"] == 0
    assert 0 < second["cache_read_input_tokens"] < first["prompt_tokens"]
    growth = third["cache_read_input_tokens"] - second["cache_read_input_tokens"]
    assert growth == pytest.approx(second["prompt_tokens"] - first["prompt_tokens"], abs=1)


def test_three_retries_are_free_and_a_fourth_failure_is_an_outage(run):
    metrics = run.trials["errors-3"]["budget"]["metrics"]
    assert (metrics["logical_turns"], metrics["provider_attempts"], metrics["missing_usage_turns"]) == (
        1,
        4,
        0,
    )
    assert run.outcomes["errors-3"] == "passed"
    assert (run.trials["errors-4"]["status"], run.outcomes["errors-4"]) == ("error", "inconclusive")
    assert run.code == 1


def test_a_scripted_outage_can_be_what_a_task_expects(run):
    assert (run.outcomes["errors-expected"], run.outcomes["errors-other-text"]) == ("passed", "failed")


@pytest.mark.parametrize(
    ("replies", "status", "turns", "attempts"),
    [(1, "completed", 1, 2), (3, "completed", 3, 4), (4, "error", 3, 4)],
)
def test_a_truncated_reply_is_resent_then_nudged_twice(run, replies, status, turns, attempts):
    trial = run.trials[f"truncated-{replies}"]
    metrics = trial["budget"]["metrics"]
    assert (trial["status"], metrics["logical_turns"], metrics["provider_attempts"]) == (
        status,
        turns,
        attempts,
    )
    assert metrics["missing_usage_turns"] == replies


@pytest.mark.parametrize("check", CHECKS)
def test_a_request_check_fails_the_trial_without_a_retry(run, check):
    assert run.outcomes[f"{check}-holds"] == "passed"
    broken = run.trials[f"{check}-breaks"]
    assert (broken["outcome"], broken["status"], broken["output"]) == ("failed", "error", "")
    assert next(iter(CHECKS[check][1])) in broken["run_error"]
    assert broken["budget"]["metrics"]["provider_attempts"] == broken["budget"]["metrics"]["logical_turns"]


def test_each_repetition_has_its_own_seed_copy_and_script(project):
    other = {"2": {"final_response": "No."}}
    result = project.run(task(mock=REWRITE, mock_by_repetition=other), repetitions=3)
    assert result.outcomes == {"t-run-1": "passed", "t-run-2": "failed", "t-run-3": "passed"}
    assert result.trials["t-run-3"]["usage_turns"][0]["prompt_tokens"] == 110
    assert result.trials["t-run-3"]["changed_files"] == ["notes.txt"]


def test_a_mock_run_imports_no_sdk_and_no_format(project):
    result = project.run(task(), env={"PYTHONPROFILEIMPORTTIME": "1"})
    imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert result.trial["outcome"] == "passed" and "bonsai_eval.models.mock" in imported
    assert not imported & {"anthropic", "openai", "httpx2", "genai_prices", "bonsai_eval.models.formats"}
