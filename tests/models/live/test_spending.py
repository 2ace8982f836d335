"""What a command spends is capped and reported truly, whatever breaks and however many suites it runs."""

import json
import time

import pytest

from bonsai_eval.core.messages import Usage
from tests.support.model_server import Answer, ModelServer, live_flags
from tests.support.project import task

LIVE = [*live_flags("openai-chat", "mine"), "--sandbox", "none", "--jobs", 1]
A_DOLLAR = Answer("Done", usage=Usage(1000, 1000))
BROKEN = Answer("Done", cut=1, ending="break")
UNCHANGED = [{"type": "changed-files", "exact": []}]


@pytest.fixture(autouse=True)
def prices(project):
    project.write("bonsai.toml", "[models.mine]\ninput_mtok = 500\noutput_mtok = 500\n")


def run_folder(project, server, *flags, repetitions=1):
    project.write("suites/fixture/notes.txt", "")
    for name in "ab":
        project.suite(task(), file=f"suites/{name}.toml", id=name, repetitions=repetitions)
    return project.bonsai("eval", "--suite", "suites", "--json", *LIVE, *flags, env=server.env)


def run_without_retries(project, server, cap):
    once = task(budgets={"max_provider_attempts": 1})
    return project.run(once, repetitions=15, flags=[*LIVE, "--max-cost", cap], env=server.env)


def test_a_later_suite_names_the_commands_cap_and_spend(project):
    with ModelServer(A_DOLLAR) as server:
        _, second = json.loads(run_folder(project, server, "--max-cost", 3, repetitions=2).stdout)
    assert (len(server.requests), second["spent_micros"]) == (3, 10**6)
    assert second["stopped"] == "--max-cost $3.00 was reached: $3.00 spent"


def test_a_reply_without_usage_stops_the_later_suites_too(project):
    with ModelServer(Answer("Done", usage=None)) as server:
        result = run_folder(project, server, "--max-cost", 3)
    assert (result.code, len(server.requests)) == (1, 1)
    assert "suite `b` was not started: --max-cost cannot be enforced" in result.stderr


def test_suites_keep_one_pace(project):
    arrivals = []
    with ModelServer(respond=lambda request: arrivals.append(time.monotonic()) or A_DOLLAR) as server:
        assert run_folder(project, server, "--requests-per-minute", 20).code == 0
    assert arrivals[1] - arrivals[0] > 1.5


@pytest.mark.full
def test_a_cap_stops_a_run_whose_every_stream_breaks(project):
    with ModelServer(BROKEN) as server:
        result = run_without_retries(project, server, 100)
    assert (result.code, len(server.requests), result.report["spent_micros"]) == (1, 10, None)
    assert "10 requests broke off" in result.report["stopped"]


@pytest.mark.full
def test_a_tasks_own_interruptions_do_not_stop_a_capped_run(project):
    cut_short = task(cancel_after_ms=500, expected_status="interrupted", graders=UNCHANGED)
    with ModelServer(Answer(delay=600)) as server:
        result = project.run(cut_short, repetitions=14, flags=[*LIVE, "--max-cost", 1], env=server.env)
    assert (result.code, result.report["score"]["passed"]) == (0, 14)
    assert len(server.requests) > 10


def test_requests_that_broke_before_the_first_price_was_seen_count_at_that_price(project):
    with ModelServer(BROKEN, BROKEN, A_DOLLAR) as server:
        result = run_without_retries(project, server, 3)
    assert len(server.requests) == 3
    assert "$1.00 spent, and $2.00 assumed" in result.report["stopped"]


@pytest.mark.full
def test_a_kill_with_a_request_in_flight_leaves_the_spend_unknown(project):
    project.suite(task())
    with ModelServer(Answer(delay=600), A_DOLLAR) as server:
        run = project.start("eval", "--suite", "suite.toml", *LIVE, env=server.env)
        assert server.arrived.acquire(timeout=120)
        run.kill()
        project.finish(run)
        report = project.bonsai("eval", "--resume", "latest", "--json", env=server.env).report
    assert (report["complete"], report["cost_micros"], report["spent_micros"]) == (True, 10**6, None)
