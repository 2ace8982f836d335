"""Choosing an agent, and what is refused before a run."""

import os
import sys

import pytest

from bonsai_eval.core.errors import BonsaiError
from bonsai_eval.run.options import RunOptions
from bonsai_eval.run.planning.plan import make_plan
from bonsai_eval.run.trials.agent import asks
from bonsai_eval.suite.load import load_suite
from tests.support.model_server import KEY
from tests.support.outside import PUPPET, puppet
from tests.support.programs import put_uv_on_path
from tests.support.project import task

CAT = {"command": ["cat"]}
LIVE = {"mode": "live", "provider": "anthropic"}


@pytest.fixture
def plan(project, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_API_KEY", KEY)
    project.write("bonsai.toml", '[tiers.smoke]\nagent = "a"\nprovider = "anthropic"\nmodel = "small"\n')

    def make(*tasks, flags=None, **keys):
        suite = load_suite(project.suite(*tasks, **{"agents": {"a": CAT, "b": CAT}, **keys}))
        options = RunOptions(
            str(project.root / "out"), cwd=str(project.root), **{"sandbox": "none", **(flags or {})}
        )
        return make_plan(suite, options)

    return make


@pytest.mark.parametrize(
    ("own", "suite", "flags", "agent", "model"),
    [
        (None, {}, {}, "builtin", "mock-eval-v0"),
        (None, {"tier": "smoke"}, {}, "a", "mock-eval-v0"),
        (None, {"tier": "smoke"}, {"mode": "live"}, "a", "small"),
        (None, {"tier": "smoke", "agent": "b"}, {}, "b", "mock-eval-v0"),
        ("a", {"agent": "b"}, {}, "a", "mock-eval-v0"),
        ("b", {}, {"mode": "live", "tier": "smoke"}, "a", "small"),
        ("a", {}, {"mode": "live", "tier": "smoke", "agent": "b"}, "b", "small"),
        ("a", {}, {"agent": "builtin"}, "builtin", "mock-eval-v0"),
    ],
)
def test_who_wins(plan, own, suite, flags, agent, model):
    identity = plan(task(agent=own), flags=flags, **suite).identity
    assert (identity.agent, identity.model) == (agent, model)


@pytest.mark.parametrize(
    ("keys", "suite", "flags", "message"),
    [
        ({"agent": "claude"}, {}, {}, "did you mean `claude-code`"),
        ({}, {"tier": "smok"}, {}, "did you mean `smoke`"),
        (
            {"agent": "a", "queued_messages": ["x"]},
            {},
            {},
            "only the built-in loop honours `queued_messages`",
        ),
        (
            {"agent": "a", "budgets": {"max_reads_per_unchanged_path": 1}},
            {},
            {},
            "`max_reads_per_unchanged_path`",
        ),
        ({"agent": "a", "turns": ["x"]}, {}, {}, "give it a `continue_command`"),
        ({"agent": "mini-swe-agent", "auto_reply": "x"}, {}, {}, "cannot continue a conversation"),
        ({"agent": "codex"}, {}, LIVE, "--provider openai"),
        ({"agent": "opencode"}, {}, {**LIVE, "effort": "high"}, "cannot be run at effort `high`"),
        ({"agent": "codex"}, {}, {}, "needs `codex`.*npm install --global @openai/codex"),
        ({"agent": "a"}, {}, {"sandbox": "auto"}, "--sandbox none"),
        ({}, {"agents": {"a": {"command": "cat x"}}}, {}, "must be a list of arguments"),
        ({}, {"agents": {"a": {"command": ["{root}/x"]}}}, {}, "which is not set"),
        ({}, {"agents": {"a": {**CAT, "root": "gone"}}}, {}, "`gone` is not a folder"),
        ({}, {"agents": {"a": {"preset": "codx"}}}, {}, "did you mean `codex`"),
        ({"mock": {"follow_up_responses": ["x"]}}, {}, {}, "more messages than the task can send"),
        ({"turns": ["x"], "mock": {"follow_up_responses": [{"final": "x"}]}}, {}, {}, "`final_response`"),
    ],
)
def test_refusals(plan, monkeypatch, tmp_path, keys, suite, flags, message):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(BonsaiError, match=message):
        plan(task(**keys), flags=flags, **suite)


@pytest.mark.full
def test_a_run_resumes_only_with_the_same_agent(project):
    project.write("agent/main.py", PUPPET)
    result = project.run(task(), agent="mine", agents={"mine": puppet()}, flags=["--sandbox", "none"])
    assert (result.report["agent"], result.trial["outcome"]) == ("mine", "passed")
    assert project.bonsai("eval", "--resume", "latest").code == 0
    project.write("agent/prompt.txt", "new")
    assert "the agent `mine` changed" in project.bonsai("eval", "--resume", "latest").stderr


def test_a_failed_setup_stops_the_run(project):
    project.write("agent/main.py", PUPPET)
    agents = {"mine": puppet(setup="echo no such package >&2; exit 4")}
    result = project.run(task(), agent="mine", agents=agents, flags=["--sandbox", "none"])
    assert result.code == 1
    assert "setup failed with exit code 4\nno such package" in result.stderr


@pytest.mark.parametrize(
    ("reply", "question"),
    [
        ("Shall I go on? Let me know.", True),
        ("**Which one?**\n\n1. This\n2. That", True),
        ("Why did it fail?\n\nThe sign was wrong. Fixed.", False),
        ("It now calls `parse(x)?` on /items?page=2.", False),
        ("", False),
    ],
)
def test_what_counts_as_a_question(reply, question):
    assert asks(reply) is question


@pytest.mark.full
def test_setup_with_uv(project, monkeypatch):
    put_uv_on_path(monkeypatch)
    project.write("agent/pyproject.toml", '[project]\nname = "mine"\nversion = "1"\n')
    project.write("agent/main.py", "import sys; print('Done in', sys.prefix)")
    setup = ["uv", "sync", "--offline", "--python", os.path.realpath(sys.executable)]
    mine = {"root": "agent", "setup": setup, "command": ["{root}/.venv/bin/python", "{root}/main.py"]}
    result = project.run(task(), agent="mine", agents={"mine": mine})
    assert result.trial["output"] == "Done in /bonsai/agent/.venv"
