"""Real agent programs, recorded against the scripted server and replayed from other folders."""

import shutil
import tomllib

import pytest

from bonsai_eval.core.messages import Usage
from tests.support.model_server import KEY, Answer, ModelServer
from tests.support.programs import require
from tests.support.project import Project, call, task
from tests.support.recording import REPLAY, record, tape

pytestmark = pytest.mark.full

INSTRUCTIONS = "# Rules\n\nAlways write tidy code.\n"
USAGE = Usage(1000, 50, 800, 100, 20)
LOOK = "pwd; date; ls -la . | cut -c 1-10; git log -1; cat notes.txt"
PROGRAMS = {
    "claude-code": (
        "claude",
        "anthropic",
        "CLAUDE.md",
        [call("Bash", command=LOOK), call("Bash", command="echo hello > made.txt")],
    ),
    "codex": (
        "codex",
        "openai",
        "AGENTS.md",
        [call("exec_command", cmd=LOOK), call("exec_command", cmd="echo hello > made.txt")],
    ),
}
GRADERS = [
    {"type": "file-state", "path": "made.txt", "contains": ["hello"]},
    {"type": "assertion", "contains": ["Done"]},
]
TASK = task(mock=None, graders=GRADERS)


class Recorded:
    def __init__(self, agent, folder):
        program, provider, self.instructions_file, calls = PROGRAMS[agent]
        require(program), require("bwrap")
        self.suite = {"agent": agent, "autonomy": "yolo"}
        self.project = self.project_in(folder)
        answers = [*(Answer("", [each], "Hmm.", USAGE) for each in calls), Answer("Done", usage=USAGE)]
        server = ModelServer(*answers)
        model = "gpt-5.5" if agent == "codex" else None
        self.live = record(self.project, server, TASK, provider=provider, model=model, **self.suite)
        assert self.live.trial["outcome"] == "passed", self.live.trial["reasons"]

    def project_in(self, folder, instructions=INSTRUCTIONS):
        project = Project(folder)
        project.write(f"fixture/{self.instructions_file}", instructions)
        return project

    def replay(self, folder, instructions=INSTRUCTIONS, env=None):
        project = self.project_in(folder, instructions)
        shutil.copytree(self.project.root / "tapes", project.root / "tapes")
        return project.run(TASK, flags=REPLAY, env=env, **self.suite).trial


@pytest.fixture(scope="module", params=PROGRAMS)
def recorded(request, tmp_path_factory):
    return Recorded(request.param, tmp_path_factory.mktemp("recorded"))


def test_ten_replays_out_of_ten_from_different_folders(recorded, tmp_path):
    assert KEY not in tape(recorded.project, "t").read_text()
    for number in range(10):
        trial = recorded.replay(tmp_path / f"copy {'é' * number}", env={"TZ": f"UTC{2 * number - 10:+}"})
        assert trial["outcome"] == "passed", trial["reasons"]
        assert trial["usage"] == recorded.live.trial["usage"]


def test_one_changed_word_in_the_instructions_is_the_difference(recorded, tmp_path):
    trial = recorded.replay(tmp_path, INSTRUCTIONS.replace("tidy", "messy"))
    assert trial["outcome"] == "failed"
    assert 'recorded "Always write tidy code.", now "Always write messy code."' in trial["reasons"][0]


def test_its_script_reproduces_the_trial(recorded, tmp_path):
    mock = tomllib.loads(recorded.project.bonsai("eval", "script", "latest", "t").stdout)["tasks"]["mock"]
    trial = recorded.project_in(tmp_path).run(TASK | {"mock": mock}, **recorded.suite).trial
    assert (trial["outcome"], trial["changed_files"]) == ("passed", ["made.txt"])
