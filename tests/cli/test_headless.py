"""`bonsai -p`, against the scripted server."""

import os
import signal
import subprocess
import sys
import time

import pytest

from tests.support.benchmarks import is_alive
from tests.support.model_server import KEY, MODELS, Answer, ModelServer
from tests.support.programs import require
from tests.support.project import BONSAI, call

FLAGS = ("-p", "-", "--output-format", "json", "--isolation", "off", "--model", MODELS["openai-chat"])
LOOK = Answer(calls=[call("glob", pattern="**/*.txt")])


def start(project, server, *flags, instruction="Do it.", **env):
    home = project.root.parent / "home"
    home.mkdir(exist_ok=True)
    own = {"HOME": str(home), "BONSAI_PROVIDER": "openai-chat", "BONSAI_SANDBOX_NETWORK": "allow"}
    stdin = home.with_name("instruction")
    stdin.write_text(instruction)
    with stdin.open() as file:
        return subprocess.Popen(
            [*BONSAI, *FLAGS, *flags],
            cwd=project.root,
            env={**os.environ, **server.env, **own, "TMPDIR": str(project.root.parent), **env},
            stdin=file,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )


def run(project, *answers, flags=(), **keys):
    with ModelServer(*answers) as server:
        return project.finish(start(project, server, *flags, **keys)), server.requests


def test_it_works_in_place_with_the_machines_environment_but_no_secret_and_no_settings(project):
    project.write("bonsai.toml", "not even TOML")
    project.write("deep/.gitignore", "hidden.txt\n")
    project.write("deep/hidden.txt", "")
    work = [
        call("write", path="new.txt", content="é\r\n"),
        call("bash", command="env >env; sleep 600 & echo $! >pid"),
        call("bash", command="echo begun; sleep 600", timeout=600),
    ]
    result, requests = run(
        project,
        LOOK,
        Answer(calls=work),
        Answer("Done"),
        flags=["--autonomy", "yolo", "--max-tool-seconds", "1"],
        instruction="Mend $(it) é",
        CONDA_PREFIX="/opt/testbed",
        MY_TOKEN="hush-hush-hush",
    )
    report = result.report
    assert (result.code, report["status"], report["output"]) == (0, "completed", "Done")
    assert (report["provider"], report["model"]) == ("openai-chat", MODELS["openai-chat"])
    assert (report["usage"]["total_tokens"], report["verification"]) == (330, {"repair_attempts": 0})
    assert report["session_id"]
    assert (project.root / "new.txt").read_bytes() == "é\r\n".encode()
    system, user = requests[0].history
    assert user["content"] == "Mend $(it) é" and "$(it)" not in system["content"]
    assert "notes.txt" in requests[1].text and "hidden.txt" not in requests[1].text
    assert "more than 1 s.]\\nbegun" in requests[2].text
    env = (project.root / "env").read_text()
    assert "CONDA_PREFIX=/opt/testbed" in env and KEY not in env and "hush" not in env
    assert not is_alive(int((project.root / "pid").read_text()))
    assert not list(project.root.parent.glob("bonsai-*"))


@pytest.mark.full
def test_a_kept_service_outlives_the_agent_and_can_still_print(project):
    service = "(until [ -e go ]; do sleep 0.05; done; seq 100000 && touch served) &"
    flags = ["--autonomy", "yolo", "--keep-services"]
    result, _ = run(project, Answer(calls=[call("bash", command=service)]), Answer("Done"), flags=flags)
    project.write("go", "")
    deadline = time.monotonic() + 30
    while not (project.root / "served").exists() and time.monotonic() < deadline:
        time.sleep(0.02)
    assert result.code == 0 and (project.root / "served").exists()


@pytest.mark.full
@pytest.mark.parametrize("network", ["deny", "allow"])
def test_the_network_policy_binds_commands_but_not_the_model(project, network):
    require("bwrap")
    with ModelServer() as server:
        connect = f"import socket; socket.create_connection(('127.0.0.1', {server.server_port}))"
        command = f'{sys.executable} -c "{connect}"; echo $? >code'
        server.answers = [Answer(calls=[call("bash", command=command)]), Answer("Done")]
        result = project.finish(start(project, server, "--autonomy", "yolo", BONSAI_SANDBOX_NETWORK=network))
    assert result.code == 0
    assert (project.root / "code").read_text() == ("1\n" if network == "deny" else "0\n")


@pytest.mark.full
@pytest.mark.parametrize(
    ("flag", "answer", "budget"),
    [
        ("--max-turns", LOOK, "max_turns"),
        ("--max-output-chars", Answer(calls=[call("write", path="late", content="x")]), "max_output_chars"),
        ("--max-generation-seconds", Answer("Done", delay=60), "max_generation_seconds"),
    ],
)
def test_a_spent_budget_is_named(project, flag, answer, budget):
    result, _ = run(project, answer, flags=[flag, "1"])
    assert (result.code, result.report["status"]) == (1, "budget_exhausted")
    assert result.report["budget_exhaustion"] == {"budget": budget, "limit": 1}
    assert not (project.root / "late").exists()


@pytest.mark.full
def test_a_timeout_exits_124(project):
    result, _ = run(project, Answer("Done", delay=60), flags=["--timeout", "1"])
    assert (result.code, result.report["status"]) == (124, "timed_out")


@pytest.mark.full
@pytest.mark.parametrize(
    ("number", "status"), [(signal.SIGINT, "interrupted"), (signal.SIGTERM, "terminated")]
)
def test_a_signal_still_gives_a_result(project, number, status):
    with ModelServer(Answer("Done", delay=60)) as server:
        process = start(project, server)
        assert server.arrived.acquire(timeout=60)
        process.send_signal(number)
        result = project.finish(process)
    assert (result.code, result.report["status"]) == (128 + number, status)


@pytest.mark.full
def test_a_refused_key_exits_3_and_an_outage_is_marked_a_fault(project):
    result, _ = run(project, Answer(status=401, error={"type": "authentication_error", "message": KEY}))
    assert (result.code, result.stdout) == (3, "") and KEY not in result.stderr
    result, _ = run(project, Answer(status=529, headers={"retry-after-ms": "1"}))
    assert (result.code, result.report["status"], result.report["fault"]) == (1, "error", True)


@pytest.mark.parametrize(
    ("keys", "code", "message"),
    [
        ({"BONSAI_SANDBOX_NETWORK": "deny", "PATH": "/nowhere"}, 3, "network `deny` cannot be enforced"),
        ({"BONSAI_PROVIDER": "anthropic", "ANTHROPIC_API_KEY": ""}, 3, "needs a key"),
        ({"BONSAI_SANDBOX_NETWORK": "maybe"}, 2, "maybe"),
        ({"instruction": " \n"}, 2, "blank"),
    ],
)
def test_what_cannot_begin_sends_nothing(project, keys, code, message):
    result, requests = run(project, Answer("Done"), **keys)
    assert (result.code, result.stdout, requests) == (code, "", [])
    assert message in result.stderr


def test_working_in_place_must_be_asked_for(project):
    result = project.bonsai("-p", "Do it.")
    assert result.code == 2 and "--isolation off" in result.stderr


def test_a_flag_of_the_agents_is_not_dropped_before_a_subcommand(project):
    result = project.bonsai("--model", "m", "eval", "validate")
    assert result.code == 2 and "--model before `eval`" in result.stderr


def test_a_closed_stdin_is_a_usage_error(project):
    argv = ["sh", "-c", 'exec "$@" <&-', "sh", *BONSAI, *FLAGS]
    done = subprocess.run(argv, cwd=project.root, capture_output=True, text=True)
    assert done.returncode == 2 and "stdin is closed" in done.stderr
