"""What the run's rate limiter absorbs changes no verdict, live or in a replay."""

import pytest

from tests.support.model_server import Answer
from tests.support.project import call, task
from tests.support.recording import REPLAY, by_prompt, record

READ = Answer(calls=[call("read", path="notes.txt")])
WRITE = Answer(calls=[call("write", path="made.txt", content="made")])
AT_ONCE = Answer(status=429, headers={"retry-after": "0"})
MADE = [{"type": "file-state", "path": "made.txt", "contains": ["made"]}]
UNCONFINED = ["--sandbox", "none"]


def live_and_replayed(project, answers, **keys):
    work = task(prompt="[[t]]", autonomy="yolo", **keys)
    live = record(project, by_prompt({"t": answers}), work, flags=UNCONFINED).trial
    return live, project.run(work, flags=[*REPLAY, *UNCONFINED]).trial


@pytest.mark.parametrize(("limit", "outcome"), [(2, "passed"), (1, "failed")])
def test_429s_that_are_waited_out_use_up_no_attempts(project, limit, outcome):
    answers = [READ, AT_ONCE, AT_ONCE, Answer("Done")]
    for trial in live_and_replayed(project, answers, budgets={"max_provider_attempts": limit}):
        assert trial["outcome"] == outcome
        if outcome == "passed":
            metrics = trial["budget"]["metrics"]
            assert (metrics["provider_attempts"], metrics["waited_out_attempts"]) == (4, 2)


def test_nor_do_they_bring_an_interruption_forward(project):
    keys = {"cancel_after_provider_attempts": 3, "expected_status": "interrupted", "graders": MADE}
    for trial in live_and_replayed(project, [READ, AT_ONCE, AT_ONCE, WRITE, Answer(delay=600)], **keys):
        assert trial["reasons"] == []


@pytest.mark.full
@pytest.mark.parametrize(("last", "outcome"), [(Answer("Done"), "passed"), (Answer(delay=600), "failed")])
def test_a_trials_clock_stops_while_it_is_held(project, last, outcome):
    answers = [READ, Answer(status=429, headers={"retry-after": "6"}), last]
    for trial in live_and_replayed(project, answers, budgets={"max_duration_ms": 5000}):
        assert (trial["outcome"], len(trial["usage_turns"])) == (outcome, 3)


@pytest.mark.full
def test_time_that_ran_out_in_an_outage_is_inconclusive_in_the_replay_too(project):
    answers = [READ, Answer(status=503, headers={"retry-after": "60"})]
    live, replay = live_and_replayed(project, answers, budgets={"max_duration_ms": 5000})
    assert (live["outcome"], replay["outcome"]) == ("inconclusive", "inconclusive")
