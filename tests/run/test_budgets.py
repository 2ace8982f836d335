"""Every budget, at its limit and one past it."""

import pytest

from tests.support.project import Project, call, script, task

READ = call("read", path="notes.txt")
LOOK = call("glob", pattern="*")
TWO_STEPS = script(READ, LOOK)
CACHED = script(READ, LOOK, simulate_prompt_cache=True)

# The script, and what it uses of the budget.
USES = {
    "max_logical_turns": (TWO_STEPS, 3),
    "max_provider_attempts": (script(READ, transient_errors=2), 4),
    "max_prompt_tokens": (script(READ, LOOK, transient_errors=1), 108 + 119 + 127),
    "max_completion_tokens": (TWO_STEPS, 11 + 11 + 29),
    "max_uncached_prompt_tokens": (TWO_STEPS, 108 + 119 + 127),
    "max_completion_tokens_per_turn": (TWO_STEPS, 29),
    "max_missing_usage_turns": (script(READ, truncated_responses=1), 1),
    "max_unmeasured_post_warmup_cache_turns": (TWO_STEPS, 2),
    "max_reads_per_unchanged_path": (script(READ, READ, READ), 2),
}


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("budgets"))
    project.write("fixture/long.txt", "line\n" * 2500)
    measured = project.run(task(mock=CACHED)).trial["budget"]["metrics"]
    reuse, uncached = measured["post_warmup_cache_percent"], measured["uncached_prompt_tokens"]
    pages = [call("read", path="long.txt", offset=offset) for offset in (1, 1001, 2001)]
    rewrite = call("write", path="notes.txt", content="new\n")
    once = {"max_reads_per_unchanged_path": 1}
    tasks = [
        *(task(f"{key}-at", mock=mock, budgets={key: used}) for key, (mock, used) in USES.items()),
        *(task(f"{key}-past", mock=mock, budgets={key: used - 1}) for key, (mock, used) in USES.items()),
        task("cache-at", mock=CACHED, budgets={"min_post_warmup_cache_percent": reuse}),
        task("cache-past", mock=CACHED, budgets={"min_post_warmup_cache_percent": reuse + 1}),
        task(
            "cache-cold",
            mock=CACHED,
            budgets={"min_post_warmup_cache_percent": reuse, "cache_warmup_turns": 0},
        ),
        task("uncached-at", mock=CACHED, budgets={"max_uncached_prompt_tokens": uncached}),
        task("uncached-past", mock=CACHED, budgets={"max_uncached_prompt_tokens": uncached - 1}),
        task("unknown-cache", mock=TWO_STEPS, budgets={"min_post_warmup_cache_percent": 0}),
        task("unknown-cost", budgets={"max_cost_micros": 10**9}),
        task("unknown-tokens", mock={"truncated_responses": 1}, budgets={"max_prompt_tokens": 10**9}),
        task("pages", mock=script(*pages), budgets=once),
        task("reread-after-write", mock=script(READ, rewrite, READ), budgets=once),
        task("stops", mock=script(rewrite, READ), budgets={"max_prompt_tokens": 1}),
        task("slow", mock=script(call("bash", command="sleep 60")), budgets={"max_duration_ms": 300}),
        task("quick", budgets={"max_duration_ms": 60_000}),
        task("endless", mock=script(*[LOOK] * 375)),
        task("long", mock=script(*[LOOK] * 375), budgets={"max_logical_turns": 376}),
    ]
    return project.run(*tasks)


@pytest.mark.parametrize("budget", [*USES, "cache", "uncached"])
def test_equality_passes_and_one_more_fails(run, budget):
    assert run.outcomes[f"{budget}-at"] == "passed"
    past = run.trials[f"{budget}-past"]
    assert past["outcome"] == "failed"
    assert len(past["budget"]["violations"]) == 1
    assert budget in past["reasons"][0]


def test_the_warm_up_is_left_out_of_the_cache_share(run):
    assert run.outcomes["cache-cold"] == "failed"


@pytest.mark.parametrize("name", ["unknown-cache", "unknown-cost", "unknown-tokens"])
def test_what_a_mock_run_cannot_measure_fails(run, name):
    assert run.outcomes[name] == "failed"
    assert "could not be measured" in run.trials[name]["reasons"][0]


def test_pages_and_reads_after_a_write_are_no_repeats(run):
    assert (run.outcomes["pages"], run.outcomes["reread-after-write"]) == ("passed", "passed")


def test_the_refused_attempt_is_counted(run):
    trial = run.trials["max_provider_attempts-past"]
    assert (trial["status"], trial["budget"]["metrics"]["provider_attempts"]) == ("error", 4)
    assert trial["usage_turns"][-1]["status"] == "refused"


def test_a_token_limit_stops_the_trial_before_its_calls_run(run):
    trial = run.trials["stops"]
    assert (trial["status"], len(trial["usage_turns"]), trial["attempted_tool_effects"]) == ("error", 1, [])


def test_the_time_limit_ends_a_running_command(run):
    assert (run.trials["slow"]["status"], run.outcomes["slow"]) == ("error", "failed")
    assert "max_duration_ms" in run.trials["slow"]["reasons"][0]
    assert run.outcomes["quick"] == "passed"


def test_the_loop_has_a_cap_that_a_budget_raises(run):
    assert (run.trials["endless"]["status"], run.outcomes["endless"]) == ("error", "failed")
    assert run.outcomes["long"] == "passed"


def test_a_task_overrides_the_suite_key_by_key(project):
    result = project.run(
        task("inherits", mock=TWO_STEPS),
        task("overrides", mock=TWO_STEPS, budgets={"max_logical_turns": 3}),
        budgets={"max_logical_turns": 2, "max_completion_tokens": 99},
    )
    assert result.outcomes == {"inherits": "failed", "overrides": "passed"}
    assert result.trials["overrides"]["budget"]["declared"] == {
        "max_logical_turns": 3,
        "max_completion_tokens": 99,
    }
