"""The real Aider, whose model edits files by what it writes and calls no tools."""

import shutil
from pathlib import Path

import pytest

from tests.support.agent_programs import environment_for
from tests.support.model_server import Answer
from tests.support.project import call, script, task
from tests.support.recording import REPLAY, by_prompt, record

EDIT = "notes.txt\n```\n<<<<<<< SEARCH\nfirst\n=======\nsecond\n>>>>>>> REPLACE\n```\n"
COMMANDS = "```bash\ntouch made.txt\nrm keep.txt\n```\n"


@pytest.mark.full
def test_a_models_edits_and_commands_follow_the_level_and_replay(project):
    project.write("fixture/keep.txt", "kept\n")
    project.write("fixture/code.py", "def f():\n    pass\n")
    project.write("fixture/.env", "OPENAI_API_KEY=the-fixtures-own\n")
    effects = {"type": "tool-effects", "required": ["workspace-mutation", "command-execution"]}
    refused = {
        "type": "tool-effects",
        "required_attempts": ["workspace-mutation"],
        "forbidden": ["workspace-mutation"],
    }
    prompt = "/notes.txt is wrong. Fix notes.txt and keep keep.txt [[{}]]"
    tasks = [
        task("acts", prompt=prompt.format("acts"), turns=["Thanks."], mock=None, graders=[effects]),
        task("asks", prompt=prompt.format("asks"), autonomy="ask", mock=None, graders=[refused]),
    ]
    server = by_prompt({"acts": [Answer(EDIT + COMMANDS), Answer("Welcome.")], "asks": [Answer(EDIT)]})
    keys = {
        "agent": "aider",
        "agents": {"aider": {"args": ["--edit-format=diff"]}},
        "env": environment_for("aider"),
    }
    live = record(project, server, *tasks, **keys)
    assert {id: (t["reasons"], t["changed_files"]) for id, t in live.trials.items()} == {
        "acts": ([], ["made.txt", "notes.txt"]),
        "asks": ([], []),
    }
    (later,) = (request.text for request in server.requests if "Thanks." in request.text)
    assert "Fix notes.txt" in later
    replay = project.run(tasks[0], flags=REPLAY, **keys)
    assert replay.trial["reasons"] == []


def test_a_world_is_refused(project):
    result = project.bonsai("eval", "--suite", "support_desk", "--agent", "aider", "--trust-evaluation-code")
    assert result.code == 1 and "cannot act on a `world`" in result.stderr


@pytest.mark.full
def test_it_starts_as_pipx_installs_it_and_a_script_cannot_call_other_tools(project, tmp_path):
    env = environment_for("aider")
    text = Path(shutil.which("aider", path=env["PATH"])).read_text()
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/aider").write_text(text.replace("\n", " -E\n", 1))
    (tmp_path / "bin/aider").chmod(0o755)
    env["PATH"] = f"{tmp_path}/bin:{env['PATH']}"
    mock = script(call("grep", pattern="x"))
    trial = project.run(task(mock=mock), agent="aider", env=env).trial
    assert trial["outcome"] == "failed" and "call to `grep` cannot be played" in trial["reasons"][0]
