"""`harbor run` with our agent, a scripted model and a bubblewrap environment."""

import json
import os
import subprocess
from pathlib import Path

import pytest

from tests.support.harbor_tasks import GREETED, OFFLINE, SERVE, SERVED, harbor_python, harbor_task, rewarding
from tests.support.model_server import KEY, MODELS, Answer, ModelServer
from tests.support.programs import require
from tests.support.project import Project, call, script, task

pytestmark = pytest.mark.full

BIG = "a line with 'quotes' and é\n" * 5000
SCRIPTS = {
    "right": [
        call("write", path="/app/greeting.txt", content="hullo\n"),
        call("edit", path="greeting.txt", old_string="hullo", new_string="hello"),
        call("bash", command=SERVE, run_in_background=True),
    ],
    "wrong": [call("write", path="greeting.txt", content="bye\n")],
    "tools": [
        call("write", path="-odd dir/it's.txt", content=BIG + "needle one\n"),
        call("write", path="/tmp/deep/far.txt", content="needle two\n"),
        call("grep", pattern="needle", mode="content"),
        call("grep", pattern="needle", mode="content", path="/tmp/deep"),
        call("glob", pattern="*.txt"),
        call("read", path="../tmp/deep/far.txt"),
        call("write", path="/usr/no.txt", content=""),
        call("bash", command="echo begun; sleep 300 & sleep 300", timeout=1),
        call("bash", command="pgrep -cx sleep; env; seq 50000; exit 3"),
        call("bash", command="kill -9 -1"),
        call("bash", command="pwd", workdir="-odd dir"),
        call("bash", command="sleep 1; pkill -x sleep; sleep 1; rm -f /tmp/bonsai-*; echo tidied"),
    ],
    "slow": [call("bash", command="echo hello > greeting.txt; sleep 300", timeout=900)],
    "refused": [],
}


def respond(request):
    name = next(name for name in SCRIPTS if f"Script: {name}." in request.text)
    if name == "refused":
        return Answer(status=401, error={"type": "invalid_api_key", "message": "no such key"})
    return Answer("Done", calls=SCRIPTS[name][request.turn :][:1])


def in_harbor(project, *arguments, **env):
    home = project.root / "home"
    home.mkdir(exist_ok=True)
    env |= {"PATH": "/usr/bin:/bin", "HOME": str(home), "PYTHONPATH": os.path.dirname(__file__)}
    env |= {"HARBOR_TELEMETRY": "0", "LITELLM_LOCAL_MODEL_COST_MAP": "True"}
    argv = [harbor_python(), *map(str, arguments)]
    done = subprocess.run(argv, cwd=project.root, env=env, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    require("bwrap")
    project = Project(tmp_path_factory.mktemp("job"))
    for name in SCRIPTS:
        test = rewarding(
            f"{GREETED} && {SERVED}" if name == "right" else f"{GREETED} && ! pgrep -x sleep >&2"
        )
        config = OFFLINE + ("[agent]\ntimeout_sec = 20\n" if name == "slow" else "")
        harbor_task(project, name, test=test, config=config, instruction=f"Script: {name}.")
    with ModelServer(respond=respond) as server:
        in_harbor(
            project,
            *(Path(harbor_python()).with_name("harbor"), "run", "-p", "tasks", "-o", "jobs", "-n", "2"),
            *("-a", "bonsai_eval.adapters.harbor.agent:BonsaiAgent", "-m", f"openai/{MODELS['openai']}"),
            *("--ak", "max_turns=20", "-e", "bwrap_environment:BwrapEnvironment"),
            **server.env,
        )
    assert not server.rejections
    return project


def stored(job, name, file="result.json"):
    (path,) = job.root.glob(f"jobs/*/{name}__*/{file}")
    return json.loads(path.read_text())


@pytest.mark.parametrize(
    ("name", "reward", "state", "exception"),
    [
        ("right", 1, "completed", None),
        ("wrong", 0, "completed", None),
        ("slow", 1, "cancelled", "AgentTimeoutError"),
        ("refused", None, "auth_config_failure", "Fault"),
    ],
)
def test_harbor_gets_the_reward_and_the_terminal_state(job, name, reward, state, exception):
    result = stored(job, name)
    assert (result["exception_info"] or {}).get("exception_type") == exception, result["exception_info"]
    assert result["verifier_result"] == (None if reward is None else {"rewards": {"reward": reward}})
    assert result["agent_result"]["metadata"]["bonsai_terminal_state"] == state


@pytest.mark.parametrize(("name", "requests"), [("right", 4), ("slow", 1)])
def test_harbor_gets_what_was_spent(job, name, requests):
    spent = stored(job, name)["agent_result"]
    assert (spent["n_input_tokens"], spent["n_output_tokens"]) == (100 * requests, 10 * requests)
    steps = stored(job, name, "agent/trajectory.json")["steps"]
    costs = [step["metrics"]["cost_usd"] for step in steps if step["source"] == "agent"]
    assert spent["cost_usd"] == pytest.approx(sum(costs)) and spent["cost_usd"] > 0


def test_the_tools_work_in_the_environment_and_the_key_is_not_there(job):
    steps = stored(job, "tools", "agent/trajectory.json")["steps"]
    said = [step["observation"]["results"][0]["content"] for step in steps if "observation" in step]
    near, far, names, read, unwritable, timed_out, long, killed, after, tidied = said[2:]
    assert near == "-odd dir/it's.txt:5001:needle one"
    assert far == "/tmp/deep/far.txt:1:needle two"
    assert names == "-odd dir/it's.txt"
    assert "needle two" in read and "Read-only file system" in unwritable
    assert "timed out after 1 s" in timed_out and "begun" in timed_out
    # The one `sleep` left is this command's own watcher, if it has started.
    assert long.startswith(("Error: exit code 3\n0\n", "Error: exit code 3\n1\n"))
    assert "PATH=" in long and "bytes cut" in long and long.endswith("50000") and KEY not in long
    assert "exit code 137" in killed and after == "/app/-odd dir"
    assert tidied == "tidied"


def test_harbors_validator_accepts_both_kinds_of_trajectory(job):
    calls = [call("read", path="notes.txt"), {"name": "read", "arguments": "{not json"}]
    ran = job.run(task(mock=script(calls, transient_errors=1), queued_messages=["And this."]))
    assert ran.trial["passed"]
    exported = job.write("exported.json", job.bonsai("eval", "export", "latest", "t").stdout)
    files = [exported, *job.root.glob("jobs/*/*/agent/trajectory.json")]
    assert len(files) == 1 + len(SCRIPTS)
    check = "import sys; from harbor.utils.trajectory_validator import validate_trajectory as valid"
    in_harbor(job, "-c", f"{check}; sys.exit(not all(map(valid, sys.argv[1:])) or valid({{}}))", *files)
