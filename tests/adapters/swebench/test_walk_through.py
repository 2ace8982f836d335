"""From a JSONL file to a gate, with the real agent, a scripted model and the harness's own code."""

import json
import shutil
import subprocess

import pytest

from bonsai_eval.store.query import run_query
from tests.support.benchmarks import (
    BONSAI_BINARY,
    contents,
    git,
    repository,
    request,
    run_adapter,
    shell_agent,
    sidecars,
)
from tests.support.model_server import KEY, Answer, ModelServer
from tests.support.programs import require
from tests.support.project import Project, call

COMMIT = (
    "echo 'x = 2' >a.py && git -c user.name=a -c user.email=a@localhost commit -qam fix && echo n >new.txt"
)
STATEMENT = "Make x two.\u2028 $(touch pwned) `touch pwned`"
IDS = ["lib__a-1", "lib__b-2"]
# The harness's own loader and report writer, given the verdict that a container would have left.
HARNESS = """
import json, pathlib
from swebench.harness.constants import RUN_EVALUATION_LOG_DIR
from swebench.harness.reporting import make_run_report
from swebench.harness.utils import get_predictions_from_file
loaded = get_predictions_from_file("out/predictions.jsonl", "unused", "test")
pathlib.Path("loaded.json").write_text(json.dumps(loaded))
log = RUN_EVALUATION_LOG_DIR / "r" / loaded[0]["model_name_or_path"].replace("/", "__") / "lib__a-1"
log.mkdir(parents=True)
(log / "report.json").write_text(json.dumps({"lib__a-1": {"resolved": True}}))
make_run_report({each["instance_id"]: each for each in loaded}, loaded, "r").rename("real.json")
"""


def respond(asked):
    if "Make x two" not in asked.text:
        return Answer("I see nothing to do.")
    return Answer(calls=[call("bash", command=COMMIT) if asked.turn == 0 else call("glob", pattern="*")])


@pytest.fixture(scope="module")
def ran(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("swe") / "my project")
    files = {"a.py": b"x = 1\n", "bonsai.toml": b"not TOML"}
    rows = [
        {"instance_id": id, "base_commit": repository(project.root / "work" / id, files), "patch": "GOLD"}
        | {"problem_statement": statement}
        for id, statement in zip(IDS, (STATEMENT, "Look."), strict=True)
    ]
    shutil.copytree(project.root / "work" / IDS[0], project.root / "pristine")
    project.write(
        "data.jsonl", "\ufeff" + "".join(json.dumps(row, ensure_ascii=False) + "\r\n\r\n" for row in rows)
    )
    made = project.bonsai(
        *("eval", "adapter", "swe-bench-requests", "--instances", "data.jsonl", "--workspaces", "work"),
        *("--out", "asks/requests.json", "--provider", "openai-chat", "--model", "gpt-6-sol"),
        *("--autonomy", "yolo", "--network", "allow", "--budget", "max_turns=2", "--binary", BONSAI_BINARY),
    )
    assert made.code == 0, made.stderr
    (home := project.root / "home").mkdir()
    with ModelServer(respond=respond) as server:
        words = (
            "eval",
            "adapter",
            "run",
            "--request",
            "asks/requests.json",
            "--out",
            "out",
            "--jobs",
            "2",
            "--json",
        )
        return project, project.bonsai(*words, env={**server.env, "HOME": str(home)}), server.requests


def predictions(project):
    return [json.loads(line) for line in (project.root / "out/predictions.jsonl").read_text().splitlines()]


def imported(project, *flags, **lists):
    names = ("resolved", "unresolved", "empty_patch", "error", "incomplete")
    total = sum(len(lists.get(name, ())) for name in names)
    reasons = lists.pop("reasons", {})
    report = {f"{name}_ids": lists.get(name, []) for name in {*names, *lists}}
    project.write("result.json", json.dumps({**report, "total_instances": total, "failure_reasons": reasons}))
    return project.bonsai("eval", "adapter", "import-swe-bench", "--result", "result.json", "--json", *flags)


@pytest.mark.full
def test_a_commit_and_an_untracked_file_survive_running_out_of_turns(ran):
    project, result, _ = ran
    assert [each["terminal_state"] for each in sidecars(result).values()] == ["budget_exhausted", "completed"]
    git(project.root / "pristine", "apply", stdin=predictions(project)[0]["model_patch"].encode())
    assert contents(project.root / "pristine") == contents(project.root / "work" / IDS[0])
    assert contents(project.root / "pristine")["a.py"] == (b"x = 2\n", False)


@pytest.mark.full
def test_the_statement_is_a_user_message_and_nothing_else(ran):
    project, _, requests = ran
    assert {asked.history[1]["content"] for asked in requests} == {STATEMENT, "Look."}
    assert len({asked.history[0]["content"] for asked in requests}) == 1
    assert not any("GOLD" in asked.text for asked in requests) and not list(project.root.rglob("pwned"))
    assert not any(KEY in path.read_text() for path in (project.root / "out").rglob("*.json*"))


@pytest.mark.full
def test_the_harness_reads_our_predictions_and_we_read_its_report(ran):
    project, _, _ = ran
    env = {"HOME": str(project.root / "home"), "HF_HUB_OFFLINE": "1"}
    subprocess.run([require("swebench-python"), "-c", HARNESS], cwd=project.root, env=env, check=True)
    assert json.loads((project.root / "loaded.json").read_text()) == predictions(project)
    words = ("eval", "adapter", "import-swe-bench", "--result", "real.json", "--adapter-out", "out", "--json")
    assert project.bonsai(*words).outcomes == {IDS[0]: "passed", IDS[1]: "failed"}


@pytest.mark.full
def test_imported_runs_are_compared_and_gated(ran):
    project, _, _ = ran
    good = imported(project, "--adapter-out", "out", resolved=IDS[:1], empty_patch=IDS[1:])
    assert (good.code, good.report["model"], good.report["usage"]["total_tokens"]) == (0, "gpt-6-sol", 330)
    assert project.bonsai("eval", "baseline", good.folder, "--write", "base.toml").code == 0
    gated = ("--adapter-out", "out", "--baseline", "base.toml")
    assert imported(project, *gated, resolved=IDS[:1], empty_patch=IDS[1:]).report["baseline"]["passed"]
    bad = imported(project, *gated, unresolved=IDS[:1], empty_patch=IDS[1:])
    assert bad.code == 1 and IDS[0] in "".join(bad.report["baseline"]["violations"])
    assert IDS[0] in project.bonsai("eval", "compare", good.folder, bad.folder).stdout
    shown = project.bonsai("eval", "show", bad.folder, IDS[0]).stdout
    assert "unresolved" in shown and "== Changes ==\n    unknown\n" in shown
    assert "was imported" in project.bonsai("eval", "--resume", bad.folder).stderr


@pytest.mark.full
def test_sidecars_of_other_predictions_are_refused(ran):
    result = imported(ran[0], "--adapter-out", "out", resolved=IDS)
    assert result.code == 1 and "other predictions" in result.stderr


def test_errors_are_inconclusive_and_usage_is_unknown(project):
    result = imported(
        project,
        *("--provider", "openai", "--model", "m"),
        resolved=["a"],
        unresolved=["b", "c"],
        error=["d", "e"],
        incomplete=["f"],
        infra_failure=["c"],
        reasons={"c": "out_of_memory", "e": "tests_timed_out"},
    )
    doubts = dict.fromkeys("cdf", "inconclusive")
    assert result.outcomes == {"a": "passed", "b": "failed", "e": "failed", **doubts}
    assert (result.code, result.report["usage"]["total_tokens"], result.report["cost_micros"]) == (
        1,
        None,
        None,
    )


def test_turns_and_times_that_nothing_measured_are_unknown(project):
    run = imported(project, "--provider", "openai", "--model", "m", resolved=["a"])
    with run_query(run.folder, "SELECT logical_turns, repair_turns, duration_ms FROM trials") as (_, rows):
        assert list(rows) == [(None, None, None)]
    compared = json.loads(project.bonsai("eval", "compare", run.folder, run.folder, "--json").stdout)
    assert compared["changes"]["logical_turns"] is None and run.report["repair_turns"] is None
    assert run.report["duration_ms"] is None
    assert "time unknown" in project.bonsai("eval", "show", run.folder).stdout
    for command in (["history"], *[["publish", "latest", "--to", "sqlite:///shared.db"]] * 2):
        assert project.bonsai("eval", *command).code == 0


@pytest.mark.full
def test_repair_turns_that_an_agent_does_not_report_are_not_gated_as_zero(project):
    shell_agent(project)
    script = """echo '{"status": "completed", "usage": {"prompt_tokens": 5, "completion_tokens": 1}}'"""
    run_adapter(project, [request("a", "a", script, repository(project.root / "a", {"a": b""}))])
    flags = ("--adapter-out", "out")
    first = imported(project, *flags, empty_patch=["a"])
    assert project.bonsai("eval", "baseline", first.folder, "--write", "base.toml").code == 0
    text = (project.root / "base.toml").read_text()
    assert "repair" not in text
    gate = "repair_turns = 0\nallowed_repair_turn_increase = 2\nscore_percent"
    project.write("base.toml", text.replace("\nscore_percent", f"\n{gate}"))
    gated = imported(project, *flags, "--baseline", "base.toml", empty_patch=["a"])
    assert "repair turns could not be measured" in "".join(gated.report["baseline"]["violations"])


def test_a_result_that_contradicts_itself_is_refused(project):
    result = imported(project, "--provider", "openai", "--model", "m", resolved=["a"], error=["a"])
    assert result.code == 1 and "once" in result.stderr


@pytest.mark.full
def test_an_agent_that_never_had_its_chance_is_inconclusive(project):
    shell_agent(project)
    scripts = {"idle": "say completed", "key": "exit 3", "huge": "seq 100000 >a; say completed"}
    scripts["outage"] = """echo '{"status": "error", "fault": true}'"""
    scripts |= {"killed": "kill -9 $$", "stopped": "say interrupted; exit 130"}
    requests = [
        request(id, id, text, repository(project.root / id, {"a": b""})) for id, text in scripts.items()
    ]
    run_adapter(project, requests)
    empty = ["idle", "key", "outage", "killed", "stopped"]
    result = imported(project, "--adapter-out", "out", empty_patch=empty, incomplete=["huge"])
    assert result.outcomes == {
        "huge": "failed",
        "killed": "failed",
        "stopped": "failed",
        "idle": "failed",
        "key": "inconclusive",
        "outage": "inconclusive",
    }
