"""`balanced` with and without a sandbox, and recordings made under either rule.

tests/released/recordings holds what release 0.1 recorded of `TASKS` against the scripted server.
"""

import shutil

import pytest

from tests.support.model_server import Answer
from tests.support.outside import LIVE_PUPPET, puppet
from tests.support.programs import require
from tests.support.project import REPOSITORY, call, script, task
from tests.support.recording import REPLAY, by_prompt, record, tape

# The puppet, asking before each command as a preset's hook does.
ASKING = LIVE_PUPPET.replace(
    "output = subprocess.getoutput(command)",
    """hook = HTTPConnection(os.environ["OPENAI_BASE_URL"].split("/")[2])
        question = {"tool_name": "bash", "tool_input": {"command": command}}
        hook.request("POST", "/permit/call", json.dumps(question))
        output = hook.getresponse().read().decode() or subprocess.getoutput(command)""",
)
SUITE = {
    "agents": {"asking": puppet(env={"CI_TOKEN": "ghp_" + "b2" * 18, "DB_PASSWORD": "made-up-password"})}
}
LINES = ["python3 tools/report.py", "rm notes.txt", "echo $CI_TOKEN $DB_PASSWORD"]
CALLS = [call("bash", command=line) for line in LINES]
AGENTS = ("builtin", "asking")
SCRIPTS = dict.fromkeys(AGENTS, (*(Answer("", [each]) for each in CALLS), Answer("Done")))
TASKS = [task(name, agent=name, prompt=f"Do [[{name}]].", mock=script(*CALLS)) for name in AGENTS]
UNSANDBOXED = ["--sandbox", "none"]


def furnish(project):
    project.write("agent/main.py", ASKING)
    project.write("fixture/tools/report.py", "open('report.txt', 'w').write('ran')\n")


@pytest.fixture(autouse=True)
def furnished(project):
    require("bwrap")
    furnish(project)


def changed(result):
    assert result.outcomes == dict.fromkeys(AGENTS, "passed"), [t["reasons"] for t in result.trials.values()]
    (files,) = {tuple(trial["changed_files"]) for trial in result.trials.values()}
    return files


@pytest.mark.full
def test_a_script_runs_in_a_sandbox_and_in_every_replay_of_that_run(project):
    live = record(project, by_prompt(SCRIPTS), *TASKS, provider="openai-chat", **SUITE)
    assert changed(live) == ("report.txt",)
    assert "and the project's own programs." in tape(project, "builtin").read_text()
    assert changed(project.run(*TASKS, flags=[*REPLAY, *UNSANDBOXED], **SUITE)) == ("report.txt",)


@pytest.mark.full
def test_without_a_sandbox_the_script_is_refused(project):
    result = project.run(*TASKS, flags=UNSANDBOXED, **SUITE)
    assert changed(result) == ()
    assert not result.query("SELECT 1 FROM messages WHERE text LIKE '%own programs%'")


def test_released_recordings_replay_under_the_rule_that_refused_the_script(project):
    shutil.copytree(REPOSITORY / "tests/released/recordings", project.root / "tapes")
    assert changed(project.run(*TASKS, flags=REPLAY, **SUITE)) == ()
