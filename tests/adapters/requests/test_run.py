"""`adapter run`, with a stand-in binary that can end in every way."""

import json
import re
import shlex
import signal
import time
from pathlib import Path

import pytest
from blake3 import blake3

from tests.support.benchmarks import git, is_alive, repository, request, run_adapter, shell_agent, sidecars
from tests.support.project import Project

SECRET = "made-up-secret-93b1"
ENDINGS = {
    "done": ("echo starting; say completed", "completed"),
    "claims": ("say completed; exit 1", "agent_failure"),
    "budget": ("say budget_exhausted; exit 1", "budget_exhausted"),
    "interrupted": ("say interrupted; exit 130", "cancelled"),
    "terminated": ("say terminated; exit 143", "terminated"),
    "timed": ("say timed_out", "timed_out"),
    "odd": ("say pondering", "agent_failure"),
    "silent": ("true", "agent_failure"),
    "exit3": ("exit 3", "auth_config_failure"),
    "exit124": ("say completed; exit 124", "timed_out"),
    "exit127": ("exit 127", "agent_failure"),
    "exit130": ("exit 130", "cancelled"),
    "exit143": ("exit 143", "terminated"),
    "signal": ("kill -9 $$", "terminated"),
    "flood": ("seq 300000; seq 300000 >&2", "agent_failure"),
    "hangs": ("trap 'say completed; exit' TERM; sleep 600 & wait", "timed_out"),
    "absent": ("true", "internal_error"),
    "leaves": ("sleep 600 & echo $! >pid; say completed", "completed"),
    "tells": ('printf "%s\\n" "$@" >argv; env >env; say completed', "completed"),
    "leaks": ('echo "$MY_API_KEY Bearer abcdefghijklmnop" >&2; say error "$MY_API_KEY"', "agent_failure"),
}
EXTRAS = {"hangs": {"budgets": {"timeout_seconds": 1}}, "absent": {"bonsai_binary": "no-such-bonsai"}}


@pytest.fixture(scope="module")
def batch(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("batch") / "my project")
    shell_agent(project)
    for id in ENDINGS:
        (project.root / id).mkdir()
    requests = [request(id, id, script, **EXTRAS.get(id, {})) for id, (script, _) in ENDINGS.items()]
    return project.root, run_adapter(project, requests, "--jobs", "4", env={"MY_API_KEY": SECRET})


def test_every_ending_has_its_state(batch):
    root, result = batch
    expected = [(id, state) for id, (_, state) in ENDINGS.items()]
    assert [(task["task_id"], task["terminal_state"]) for task in result.report["tasks"]] == expected
    assert [(id, sidecar["terminal_state"]) for id, sidecar in sidecars(result).items()] == expected
    assert [result.report[key] for key in ("total", "completed", "failed", "reused")] == [20, 3, 17, 0]
    assert result.code == 1 and not (root / "out/predictions.jsonl").exists()


def test_the_binary_is_called_as_agreed(batch):
    root, _ = batch
    assert " ".join((root / "tells/argv").read_text().split()) == (
        "-p - --output-format json --isolation off --autonomy yolo --model gpt-6-sol --effort default "
        "--max-turns 5 --max-generation-seconds 60 --max-output-chars 1000 --max-tool-seconds 50 "
        "--timeout 120"
    )
    env = dict(line.partition("=")[::2] for line in (root / "tells/env").read_text().splitlines())
    names = ("BONSAI_PROVIDER", "BONSAI_SANDBOX_NETWORK")
    assert [env[name] for name in names] == ["openai-chat", "allow"]
    assert "bonsai-home-" in env["BONSAI_HOME"] and not Path(env["BONSAI_HOME"]).exists()


def test_sidecars_are_redacted_and_bounded(batch):
    root, result = batch
    found = sidecars(result)
    assert found["leaks"]["process"]["stderr_excerpt"] == "[redacted] Bearer [redacted]\n"
    assert found["leaks"]["final_output"] == "[redacted]" and SECRET not in result.stdout + result.stderr
    flood = found["flood"]["process"]
    assert flood["stdout_truncated"] and flood["stderr_truncated"] and len(flood["stderr_excerpt"]) < 5000
    assert found["hangs"]["process"]["timed_out"] and found["hangs"]["usage"]["prompt_tokens"] == 7
    assert found["done"]["bonsai"]["binary_version"] == "stand-in 1" and "usage" not in found["silent"]
    assert (
        Path(found["done"]["artifacts"]["sidecar"]).parent.name == f"done-{found['done']['request_key'][:12]}"
    )
    assert not is_alive(int((root / "leaves/pid").read_text()))


def test_the_requests_are_stored_as_a_run_that_claims_no_verdict(batch):
    root, result = batch
    (folder,) = (root / "out").glob("*-live-0")
    report = json.loads((folder / "report.json").read_text())
    assert {task["id"]: task["outcome"] for task in report["tasks"]} == dict.fromkeys(ENDINGS, "inconclusive")
    for task in report["tasks"]:
        assert task["sidecar"].items() <= sidecars(result)[task["id"]].items()
    assert not any(SECRET.encode() in file.read_bytes() for file in folder.rglob("*") if file.is_file())


@pytest.mark.full
def test_the_stored_run_shows_what_is_known_and_says_how_to_continue(project):
    shell_agent(project)
    base = repository(project.root / "repo", {"a.py": b"x = 1\n"})
    edit = "echo 'x = 2' >a.py; say completed"
    run_adapter(project, [request("swe", "repo", edit, base), request("other", "fixture", edit)])
    (folder,) = (project.root / "out").glob("*-live-0")

    def show(*words):
        return project.bonsai("eval", "show", folder, *words).stdout

    whole = show()
    assert "agent agent on openai-chat/gpt-6-sol" in whole
    assert re.search("swe +inconclusive +unknown +10 ", whole)
    assert "    -x = 1\n    +x = 2\n" in show("swe").partition("== Changes ==")[2]
    assert "== Changes ==\n    unknown\n" in show("other")
    assert json.loads(show("other", "--json"))["changes"] is None
    refusal = project.bonsai("eval", "--resume", folder).stderr
    assert "imported" not in refusal
    again = project.bonsai(*shlex.split(refusal.partition("run: bonsai ")[2]), "--json")
    assert (again.code, again.report["reused"]) == (0, 2)


def test_requests_that_share_a_workspace_run_in_order(project):
    shell_agent(project)
    scripts = [f"echo {n} >>log; sleep 0.1; echo {n} >>log; say completed" for n in range(3)]
    result = run_adapter(project, [request("same", "fixture", text) for text in scripts], "--jobs", "3")
    assert result.code == 0 and (project.root / "fixture/log").read_text().split() == list("001122")


@pytest.mark.full
def test_only_what_was_not_the_agents_doing_runs_again(project):
    shell_agent(project)
    scripts = {
        "spent": "say budget_exhausted; exit 1",
        "crashed": "kill -9 $$",
        "keyless": "exit 3",
        "outage": """echo '{"status": "error", "fault": true}'; exit 1""",
    }
    for id in scripts:
        (project.root / id).mkdir()
    requests = [
        request(id, id, f"test -e tried && say completed && exit; touch tried; {script}")
        for id, script in scripts.items()
    ]
    run_adapter(project, requests)
    again = run_adapter(project, requests)
    assert [(task["terminal_state"], task["reused"]) for task in again.report["tasks"]] == [
        ("budget_exhausted", True),
        ("terminated", True),
        ("completed", False),
        ("completed", False),
    ]
    assert (again.code, run_adapter(project, requests, "--force").code) == (1, 0)


@pytest.mark.full
def test_reuse_comes_before_the_check_of_the_workspace(project):
    shell_agent(project)
    workspace = project.root / "work"
    base = repository(workspace, {"a": b"1\n"})
    one = request("t", "work", "echo 2 >a; echo run >>../runs; say completed", base)
    first = run_adapter(project, one)
    saved = (project.root / "out/predictions.jsonl").read_text()
    prediction = json.loads(saved)
    assert prediction["model_name_or_path"] == "bonsai/r1/openai-chat/gpt-6-sol/default"
    assert sidecars(first)["t"]["patch"]["digest"] == blake3(prediction["model_patch"].encode()).hexdigest()

    again = run_adapter(project, one)
    assert (again.code, again.report["reused"]) == (0, 1)

    forced = run_adapter(project, one, "--force")
    assert forced.code == 1 and "differs from its base commit: a" in forced.stderr
    assert sidecars(forced) == sidecars(first) and (project.root / "runs").read_text() == "run\n"

    git(workspace, "reset", "--hard")
    Path(first.report["tasks"][0]["prediction"]).write_text('{"model_patch": "damaged"}')
    assert run_adapter(project, one).report["reused"] == 0
    assert (project.root / "out/predictions.jsonl").read_text() == saved


def test_a_patch_that_cannot_be_given_is_rejected(project):
    shell_agent(project)
    scripts = {"huge": "seq 100000 >a", "wrecked": "echo 2 >a; rm -rf .git", "idle": "true"}
    requests = [
        request(id, id, f"{script}; say completed", repository(project.root / id, {"a": b"1\n"}))
        for id, script in scripts.items()
    ]
    found = sidecars(run_adapter(project, [*requests, request("lost", "idle", "touch ran", "1234567")]))
    assert [each["terminal_state"] for each in found.values()].count("patch_rejected") == 3
    assert found["idle"]["patch"]["empty"] and not (project.root / "idle/ran").exists()
    assert json.loads((project.root / "out/predictions.jsonl").read_text())["instance_id"] == "idle"


@pytest.mark.full
def test_ctrl_c_keeps_what_finished(project):
    shell_agent(project)
    scripts = {"a": "say completed", "b": "touch begun; sleep 600", "c": "touch late"}
    project.write("requests.json", json.dumps([request(id, "fixture", text) for id, text in scripts.items()]))
    process = project.start("eval", "adapter", "run", "--request", "requests.json", "--json")
    while not (project.root / "fixture/begun").exists() and process.poll() is None:
        time.sleep(0.02)
    process.send_signal(signal.SIGINT)
    result = project.finish(process)
    assert [task["terminal_state"] for task in result.report["tasks"]] == [
        "completed",
        "cancelled",
        "cancelled",
    ]
    assert result.code == 130 and not (project.root / "fixture/late").exists()
    assert json.loads(Path(result.report["tasks"][1]["sidecar"]).read_text())["process"]["fault"]
