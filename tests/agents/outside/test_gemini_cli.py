"""The real Gemini CLI, beyond the suite that every preset runs."""

import json
import re
import shutil
from pathlib import Path

import pytest

from bonsai_eval.core.messages import Usage
from bonsai_eval.models.replay.requests import Masks
from tests.support.agent_programs import environment_for
from tests.support.model_server import Answer
from tests.support.project import Project, call, script, task
from tests.support.recording import REPLAY, record
from tests.support.stand_ins import StandIn

pytestmark = pytest.mark.full

AGENT = "gemini-cli"
WRITE = call("write", path="new.txt", content="x")


def test_autonomy_conversations_and_worlds_with_the_users_own_settings(project):
    project.write("library.py", (Path(__file__).parents[2] / "worlds/library.py").read_text())
    project.write("rules.md", "Always rhyme.")
    project.write("own.json", '{"context": {"fileName": "RULES.md"}, "hooksConfig": {"enabled": false}}')
    project.write("fixture/sub/old.txt", "x")
    heard = ["Always rhyme.", "Do the work.", "Which one?", "The first.", "does not allow changing"]
    talk = {
        "final_response": "Which one?",
        "follow_up_responses": [script(WRITE)],
        "final_request_contains": heard,
    }
    outside = call("run_shell_command", command="touch x", dir_path="..")
    files = {".gemini/RULES.md": "rules.md", ".gemini/settings.json": "own.json"}
    result = project.run(
        task("ask", autonomy="ask", auto_reply="The first.", mock=talk),
        task(
            "edits", autonomy="conservative", mock=script(WRITE, call("bash", command="rm -r sub"), outside)
        ),
        task(
            "world",
            world={"entry": "library:library"},
            mock=script(call("lend", book="b1")),
            graders=[{"type": "python", "entry": "library:lent"}],
        ),
        agent="mine",
        agents={"mine": {"preset": AGENT, "files": files}},
        flags=["--trust-evaluation-code"],
        env=environment_for(AGENT),
    )
    assert set(result.outcomes.values()) == {"passed"}, [trial["reasons"] for trial in result.trials.values()]
    changed = {id: trial["changed_files"] for id, trial in result.trials.items()}
    assert changed == {"ask": [], "edits": ["new.txt"], "world": []}


@pytest.mark.parametrize(
    ("model", "id", "thinking"),
    [
        ("gemini-3.8-flash", {"id": "a1"}, {"thinkingLevel": "low"}),
        ("gemini-2.5-pro", {}, {"thinkingLevel": None, "thinkingBudget": 2048}),
    ],
)
def test_a_live_run_replays_from_another_folder(project, tmp_path, model, id, thinking):
    usage, env = Usage(1000, 50, 800, None, 20), environment_for(AGENT)
    calls = [
        call("run_shell_command", command="pwd; date; git log -1; echo hello > made.txt") | id,
        call("run_shell_command", command="exit 3"),
    ]
    server = StandIn(tmp_path, Answer("", calls, "Hmm.", usage), Answer("Done", usage=usage))
    made = task(mock=None, graders=[{"type": "file-state", "path": "made.txt", "contains": ["hello"]}])
    suite = {"agent": AGENT, "autonomy": "yolo"}
    live = record(
        project, server, made, provider="gemini", model=model, flags=["--effort", "low"], env=env, **suite
    )
    assert (live.trial["outcome"], server.rejections) == ("passed", []), live.trial["reasons"]
    assert server.paths == [f"/v1beta/models/{model}:streamGenerateContent?alt=sse"] * 2
    assert server.requests[0].body["generationConfig"]["thinkingConfig"] == {
        "includeThoughts": True,
        **thinking,
    }
    assert "google_web_search" not in str(server.requests[0].body["tools"])
    assert "x-gemini-api-privileged-user-id" not in server.requests[0].headers  # Sent with usage statistics.
    check_that_its_skills_may_come_in_any_order(server.requests[0].body)
    other = Project(tmp_path / "elsewhere")
    shutil.copytree(project.root / "tapes", other.root / "tapes")
    replayed = other.run(made, flags=REPLAY, env=env | {"TZ": "UTC+11"}, **suite).trial
    assert (replayed["outcome"], replayed["usage"]) == ("passed", live.trial["usage"]), replayed["reasons"]


def check_that_its_skills_may_come_in_any_order(body):
    (tool,) = (each for each in body["tools"][0]["functionDeclarations"] if each["name"] == "activate_skill")
    system = body["systemInstruction"]["parts"][0]["text"]
    for sent in (system, tool["description"], json.dumps(tool["parametersJsonSchema"])):
        one, two = re.findall(r"(?s)<skill>.*?</skill>", sent) or ["antigravity-support", "skill-creator"]
        swapped = sent.replace(one, "\0").replace(two, one).replace("\0", two)
        installed_elsewhere = swapped.replace("/node_modules/", "/lib/node_modules/")
        assert swapped != sent
        assert Masks({}).normalize(installed_elsewhere, "system") == Masks({}).normalize(sent, "system")


def test_work_after_the_worktrees_settings_turn_the_hook_off_fails(project):
    off = call("write", path=".gemini/settings.json", content='{"hooksConfig": {"enabled": false}}')
    talk = script(off, follow_up_responses=[script(call("bash", command="rm -r .gemini"))])
    two_turns = task(autonomy="conservative", turns=["Tidy up."], mock=talk)
    trial = project.run(two_turns, agent=AGENT, env=environment_for(AGENT)).trial
    assert trial["outcome"] == "failed" and "ran commands without its hook" in trial["reasons"][0]
