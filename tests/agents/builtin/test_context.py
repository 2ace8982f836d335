"""Compaction and episodes."""

import pytest

from tests.support.model_server import Answer, ModelServer
from tests.support.project import Project, call, script, task

LOOK = call("glob", pattern="*")
READ = call("read", path="notes.txt")
SECRET = call("read", path="secret.txt")
PORTS = call("read", path="ports.txt")
NEW_TOPIC = call("set_session_title", title="Second", episode_action="new_topic")
OLD_TOPIC = "Find the code word."


def padded(id, *turns, window=24_000, checks=None, **keys):
    mock = script(*turns, tool_turn_content_chars=8000, **(checks or {}))
    return task(id, mock=mock, mock_context_window_tokens=window, **keys)


def two_topics(id, *later, old=(SECRET,), checks=None, **keys):
    return task(
        id,
        prompt=OLD_TOPIC,
        mock=script(*old, *later, **(checks or {})),
        cancel_after_provider_attempts=len(old) + 1,
        resume_after_interruption=True,
        resume_prompt="Now something else.",
        **keys,
    )


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("context"))
    project.write("fixture/secret.txt", "filler line\n" * 400 + "the word is heron\n" + "filler line\n" * 400)
    gone = {"final_request_forbidden_substrings": [OLD_TOPIC, "heron"]}
    back = {"final_request_contains": ["[Episode archived]", "the word is heron"]}
    project.write("fixture/ports.txt", "port = 7001\n" + f"{'-' * 40}\n" * 600 + "port = 7002\n")
    both_ports = {"final_request_contains": ["[Episode archived]", "port = 7001", "port = 7002"]}
    nothing = {"final_request_contains": ["Nothing that was archived"], **gone}
    same_topic = call("set_session_title", title="More", episode_action="same_topic")
    tasks = [
        padded(
            "compacts", *[LOOK] * 10, min_compactions=2, checks={"final_request_contains": ["Do the work."]}
        ),
        padded("too-often", *[LOOK] * 10, max_compactions=1),
        padded("roomy", *[LOOK] * 10, window=120_000, min_compactions=1),
        padded(
            "rereads", READ, *[LOOK] * 9, READ, checks={"forbidden_request_substrings": ["[reused previous"]}
        ),
        two_topics("evicts", NEW_TOPIC, checks=gone, min_episode_evictions=1, max_compactions=0),
        two_topics("recalls", NEW_TOPIC, call("recall", episode=1), checks=back),
        two_topics("searches", NEW_TOPIC, call("recall", query="HERON"), checks=back),
        two_topics("loose-query", NEW_TOPIC, call("recall", query="filler heron value"), checks=back),
        two_topics("later-match", NEW_TOPIC, call("recall", query="port ="), old=[PORTS], checks=both_ports),
        two_topics("no-match", NEW_TOPIC, call("recall", query="purple egret"), checks=nothing),
        two_topics(
            "says-when-cut",
            NEW_TOPIC,
            call("recall", episode=1),
            old=[PORTS],
            checks={"final_request_contains": ["A `query` searches the whole text"]},
            mock_context_window_tokens=20_000,
        ),
        two_topics("small", NEW_TOPIC, old=[READ]),
        two_topics("same-topic", same_topic),
        two_topics("disabled", NEW_TOPIC, disable_episodes=True),
    ]
    return project.run(*tasks)


@pytest.mark.parametrize("name", ["compacts", "rereads", "evicts", "recalls", "searches"])
def test_the_model_sees_what_it_needs(run, name):
    assert run.trials[name]["reasons"] == []


@pytest.mark.parametrize("name", ["loose-query", "later-match", "no-match", "says-when-cut"])
def test_recall_loses_nothing_silently(run, name):
    assert run.trials[name]["reasons"] == []


def test_a_summary_is_a_turn_in_a_lane_of_its_own(run):
    trial = run.trials["compacts"]
    lanes = [row["lane_kind"] for row in trial["usage_turns"]]
    assert (lanes.count("main"), lanes.count("compaction")) == (11, trial["compactions"])
    assert trial["budget"]["metrics"]["logical_turns"] == len(lanes)


def test_compaction_bounds_fail_on_both_sides(run):
    assert run.trials["roomy"]["reasons"] == ["min_compactions: expected at least 1, got 0"]
    assert run.trials["too-often"]["reasons"][0].startswith("max_compactions: expected at most 1")


@pytest.mark.parametrize("name", ["small", "same-topic", "disabled"])
def test_nothing_is_evicted_without_cause(run, name):
    assert (run.outcomes[name], run.trials[name]["episode_evictions"]) == ("passed", 0)


@pytest.mark.parametrize("provider", ["anthropic", "openai"])
@pytest.mark.full
def test_compaction_leaves_no_stale_signed_reasoning(project, provider):
    project.write("bonsai.toml", '[models."small"]\ncontext_window = 9000\n')
    steps = iter(range(7))

    def respond(request):
        if not request.body.get("tools"):
            return Answer("Notes on the steps so far.")
        return Answer("Done") if next(steps) == 6 else Answer("x" * 5000, calls=[LOOK], thinking="Hmm.")

    with ModelServer(respond=respond) as server:
        flags = ["--mode", "live", "--provider", provider, "--model", "small", "--sandbox", "none"]
        result = project.run(task(min_compactions=1), flags=flags, env=server.env)
    assert (result.trial["reasons"], server.rejections) == ([], [])
    assert "Notes on the steps so far." in str(server.requests[-1].body)
