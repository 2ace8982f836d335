"""Instructions, skills and MCP servers on the real programs, by what reaches the model."""

import shutil

import pytest

from tests.support.agent_programs import TOOLS, environment_for
from tests.support.programs import unavailable
from tests.support.project import task
from tests.support.setups import DEFINE, server, tuned, using_everything

pytestmark = pytest.mark.full


def run(project, table, *tasks):
    for name in ("AGENTS.md", "CLAUDE.md", "GEMINI.md"):
        project.write(f"fixture/{name}", "The fixture has its own rule about badgers.\n")
    env = environment_for(table["preset"])
    if table["preset"] == "opencode":
        env["PATH"] += f":{TOOLS}/ripgrep/bin"
        assert shutil.which("rg", path=env["PATH"]) or unavailable("ripgrep")
    return project.run(*tasks, agent="a", agents={"a": table}, env=env)


@pytest.mark.parametrize(
    ("preset", "keys"),
    [
        ("claude-code", {}),
        ("codex", {}),
        ("gemini-cli", {}),
        ("opencode", {"protocol": "acp"}),
        ("opencode", {}),
        ("openhands", {"mcp": {"my-words": server(), "second": server()}}),
    ],
)
def test_all_three_reach_the_model(project, preset, keys):
    trial = run(project, tuned(project, preset, **keys), using_everything("rule about badgers")).trial
    assert trial["outcome"] == "passed", trial["reasons"]
    assert (trial["skills_used"], trial["changed_files"]) == (["release-notes"], [])
    assert trial["setup"]["mcp_tools"][DEFINE] == 1
    assert all(trial["setup"]["prompt_tokens"].values())


def test_aider_reads_instructions(project):
    table = tuned(project, "aider", skills=None, mcp=None)
    trial = run(project, table, task(mock={"final_request_contains": ["limerick about otters"]})).trial
    assert (trial["outcome"], trial["changed_files"]) == ("passed", []), trial["reasons"]


def test_a_flag_that_drops_the_set_up_is_caught(project):
    table = tuned(project, "claude-code", args=["--bare"], mcp=None)
    trial = run(project, table, task()).trial
    assert trial["outcome"] == "inconclusive"
    assert "instructions never reached" in trial["reasons"][0]
    assert "`release-notes` was never offered" in trial["reasons"][0]
