"""What the run's rate limiter absorbs changes no verdict, live or in a replay."""

import sys

import pytest

from tests.support.model_server import Answer, ModelServer, live_flags
from tests.support.project import call, task
from tests.support.recording import REPLAY, by_prompt, record

READ = Answer(calls=[call("read", path="notes.txt")])
WRITE = Answer(calls=[call("write", path="made.txt", content="made")])
AT_ONCE = Answer(status=429, headers={"retry-after": "0"})
MADE = [{"type": "file-state", "path": "made.txt", "contains": ["made"]}]
UNCONFINED = ["--sandbox", "none"]
FIVE_SECONDS = {"max_duration_ms": 5000}
SIDE_REQUEST = """
import json, os, sys, threading, time, urllib.request

def ask(text):
    messages = [{"role": "system", "content": "Help."}, {"role": "user", "content": text}]
    body = json.dumps({"model": "m", "stream": True, "messages": messages})
    headers = {"authorization": "Bearer " + os.environ["OPENAI_API_KEY"], "content-type": "application/json"}
    url = os.environ["OPENAI_BASE_URL"] + "/chat/completions"
    urllib.request.urlopen(urllib.request.Request(url, body.encode(), headers)).read()

ask(sys.stdin.read())
threading.Thread(target=ask, args=["Give this a title"], daemon=True).start()
time.sleep(int(sys.argv[1]))
print("Done")
"""


def live_and_replayed(project, answers, **keys):
    work = task(prompt="[[t]]", autonomy="yolo", **keys)
    live = record(project, by_prompt({"t": answers}), work, flags=UNCONFINED).trial
    return live, project.run(work, flags=[*REPLAY, *UNCONFINED]).trial


@pytest.mark.parametrize(("limit", "outcome"), [(2, "passed"), (1, "failed")])
@pytest.mark.full
def test_429s_use_up_no_attempts(project, limit, outcome):
    answers = [AT_ONCE, READ, AT_ONCE, Answer("Done")]
    for trial in live_and_replayed(project, answers, budgets={"max_provider_attempts": limit}):
        assert trial["outcome"] == outcome
        if outcome == "passed":
            metrics = trial["budget"]["metrics"]
            assert (metrics["provider_attempts"], metrics["throttled_attempts"]) == (4, 2)


@pytest.mark.full
def test_nor_do_they_bring_an_interruption_forward(project):
    keys = {"cancel_after_provider_attempts": 3, "expected_status": "interrupted", "graders": MADE}
    for trial in live_and_replayed(project, [READ, AT_ONCE, AT_ONCE, WRITE, Answer(delay=600)], **keys):
        assert trial["reasons"] == []


@pytest.mark.full
@pytest.mark.parametrize(("last", "outcome"), [(Answer("Done"), "passed"), (Answer(delay=600), "failed")])
def test_a_trials_clock_stops_while_it_is_held(project, last, outcome):
    answers = [READ, Answer(status=429, headers={"retry-after": "6"}), last]
    for trial in live_and_replayed(project, answers, budgets=FIVE_SECONDS):
        assert (trial["outcome"], len(trial["usage_turns"])) == (outcome, 3)


@pytest.mark.full
def test_nor_does_it_count_the_time_that_429s_take_to_arrive(project):
    slow = Answer(status=429, headers={"retry-after": "0"}, delay=1)
    for trial in live_and_replayed(project, [READ, *[slow] * 6, Answer("Done")], budgets=FIVE_SECONDS):
        assert trial["outcome"] == "passed"


@pytest.mark.full
@pytest.mark.parametrize(("seconds", "rate", "outcome"), [(1, 60, "passed"), (6, 6, "inconclusive")])
def test_an_outside_agent_that_works_while_a_request_is_held_does_not_pass_for_quick(
    project, seconds, rate, outcome
):
    project.write("agent/main.py", SIDE_REQUEST)
    agents = {"mine": {"root": "agent", "command": [sys.executable, "-S", "{root}/main.py", str(seconds)]}}
    flags = [*live_flags("openai-chat"), *UNCONFINED, "--requests-per-minute", rate]
    with ModelServer(Answer("Done")) as server:
        run = project.run(
            task(budgets=FIVE_SECONDS), agent="mine", agents=agents, flags=flags, env=server.env
        )
    assert run.trial["outcome"] == outcome
    assert project.bonsai("eval", "regrade", "latest", "--json").trial["reasons"] == run.trial["reasons"]


@pytest.mark.full
def test_time_that_ran_out_in_an_outage_is_inconclusive_in_the_replay_too(project):
    answers = [READ, Answer(status=503, headers={"retry-after": "60"})]
    live, replay = live_and_replayed(project, answers, budgets=FIVE_SECONDS)
    assert (live["outcome"], replay["outcome"]) == ("inconclusive", "inconclusive")


@pytest.mark.full
@pytest.mark.parametrize(("delay", "outcome"), [(3, "passed"), (600, "failed")])
def test_time_lost_to_an_outage_that_ended_is_given_back(project, delay, outcome):
    answers = [READ, Answer(status=503, headers={"retry-after": "3"}), Answer("Done", delay=delay)]
    for trial in live_and_replayed(project, answers, budgets=FIVE_SECONDS):
        assert trial["outcome"] == outcome
