"""Which agent a replay runs, one that does not speak the recorded format, and one with a sub-agent."""

import threading

import pytest

from tests.support.agent_programs import environment_for
from tests.support.model_server import Answer, ModelServer
from tests.support.outside import puppet
from tests.support.programs import require
from tests.support.project import call, task
from tests.support.recording import REPLAY, record

pytestmark = pytest.mark.full

AGENT = """
import json, os, urllib.request
body = {"stream": True, "messages": [{"role": role, "content": "Go."} for role in ("system", "user")]}
url, key = os.environ["OPENAI_BASE_URL"] + "/chat/completions", os.environ["OPENAI_API_KEY"]
request = urllib.request.Request(url, json.dumps(body).encode(), {"x-api-key": key})
urllib.request.urlopen(request).read()
print("Done")
"""
AGENTS = {"mine": puppet(), "other": puppet()}


@pytest.fixture
def project(project):
    require("bwrap")
    project.write("agent/main.py", AGENT)
    return project


def recorded(project, provider):
    server, flags = ModelServer(Answer("Done")), ["--agent", "mine"]
    return record(project, server, task(), provider=provider, flags=flags, agents=AGENTS).trial


def test_a_replay_takes_the_recorded_agent_unless_the_suite_names_one(project):
    assert recorded(project, "openai-chat")["reasons"] == []
    replay = project.run(task(), flags=REPLAY, agents=AGENTS)
    assert (replay.report["agent"], replay.trial["outcome"]) == ("mine", "passed")
    refused = project.run(task(), flags=REPLAY, agents=AGENTS, agent="other")
    assert refused.code == 1 and "pass --agent mine" in refused.stderr


def test_an_agent_that_has_changed_its_format_fails_the_replay(project):
    assert recorded(project, "openai-chat")["reasons"] == []
    project.write("agent/main.py", AGENT.replace("/chat/completions", "/messages"))
    assert project.run(task(), flags=REPLAY, agents=AGENTS).trial["outcome"] == "failed"


def test_a_provider_that_the_agent_cannot_speak_to_is_inconclusive(project):
    trial = recorded(project, "anthropic")
    assert trial["outcome"] == "inconclusive" and "use --provider openai-chat" in trial["reasons"][0]


@pytest.mark.parametrize("carries_on", [False, True])
def test_its_recording_is_inconclusive_too(project, carries_on):
    if carries_on:
        project.write("agent/main.py", "import atexit, os\natexit.register(os._exit, 0)\n" + AGENT)
    live = recorded(project, "anthropic")
    replay = project.run(task(), flags=REPLAY, agents=AGENTS).trial
    assert (replay["outcome"], replay["reasons"]) == ("inconclusive", live["reasons"])


def test_claude_code_replays_with_a_sub_agent_that_outlasts_its_parents_steps(project):
    parent_waits, env = threading.Event(), environment_for("claude-code")
    job = call("Agent", description="Look", prompt="[[sub]]", subagent_type="general-purpose", model="haiku")
    steps = [job, *(call("Bash", command=f"sleep 1; echo {n}") for n in range(2))]

    def respond(request):
        if "[[sub]]" in str(request.history[0]):
            parent_waits.wait(60)
            return Answer("Nothing there.", delay=2)
        if request.turn < len(steps):
            return Answer(calls=[steps[request.turn]])
        parent_waits.set()
        return Answer("Done")

    server, suite = ModelServer(respond=respond), {"agent": "claude-code", "autonomy": "yolo"}
    live = record(project, server, task(), env=env, **suite).trial
    assert live["outcome"] == "passed" and "<task-notification>" in server.requests[-1].text
    replay = project.run(task(), flags=REPLAY, env=env, **suite).trial
    assert (replay["reasons"], replay["other_models"]) == ([], live["other_models"])
