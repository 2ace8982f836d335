"""Flags, streams and exit codes of `bonsai eval`."""

import json
import os
import pty
import shlex
import subprocess
import sys
from contextlib import suppress
from types import SimpleNamespace
from xml.etree import ElementTree

import pytest

from bonsai_eval.cli.progress import Lines
from bonsai_eval.core.messages import Usage
from tests.store.samples import run_info
from tests.support.model_server import Answer, ModelServer, live_flags
from tests.support.project import BONSAI, task

FAILS = task("fails", mock={"final_response": "No."}, tags=["slow"])


def test_a_failed_trial_is_exit_0_unless_asked(project):
    result = project.run(task(), FAILS)
    assert (result.code, result.outcomes) == (0, {"t": "passed", "fails": "failed"})
    assert [path.name for path in (result.folder / "worktrees").iterdir()] == ["fails"]
    assert "[2/2]" in result.stderr
    strict = project.run(task(), FAILS, flags=["--fail-on-task-failure", "--keep", "none"])
    assert (strict.code, strict.trials["fails"]["worktree_path"]) == (1, None)


@pytest.mark.parametrize(
    ("flags", "code", "message"),
    [
        (["--model", "m"], 2, "--model is for live runs"),
        (["--jobs", "0"], 2, "--jobs"),
        (["--max-cost", "nan"], 2, "positive number"),
        (["--stop-early"], 2, "needs --baseline"),
        (["--max-cost", "1"], 1, "has no price"),
        (["--task", "fail"], 1, "did you mean `fails`"),
        (["--task", "unscripted"], 1, "no [tasks.mock] script"),
        (["--out", "suite.toml/runs", "--task", "fails"], 1, "choose another --out"),
    ],
)
def test_a_run_that_cannot_work_is_refused_before_it_starts(project, flags, code, message):
    result = project.run(FAILS, task("unscripted", mock=None), flags=flags)
    assert (result.code, result.stdout) == (code, "")
    assert message in result.stderr
    assert not (project.root / "target").exists()


def test_a_folder_runs_each_suite_that_the_filter_matches(project):
    project.suite(task(), FAILS, file="a.toml", id="a")
    project.suite(task(), file="b.toml", id="b")
    everything = project.bonsai("eval", "--suite", ".", "--json")
    assert [report["suite"]["id"] for report in json.loads(everything.stdout)] == ["a", "b"]
    assert everything.stderr.endswith("\na: 1 trial failed\n1 of 2 suites passed\n")
    (tagged,) = json.loads(project.bonsai("eval", "--suite", ".", "--tag", "slow", "--json").stdout)
    assert [trial["id"] for trial in tagged["tasks"]] == ["fails"]


def test_a_suite_that_never_started_is_in_every_output(project):
    project.write("bonsai.toml", "[models.mine]\ninput_mtok = 500\noutput_mtok = 500\n")
    for name in "ab":
        project.suite(task(), file=f"suites/{name}.toml", id=name)
    project.write("suites/fixture/notes.txt", "")
    flags = [*live_flags("openai-chat", "mine"), "--sandbox", "none", "--max-cost", 1, "--junit", "junit.xml"]
    with ModelServer(Answer("Done", usage=Usage(1000, 1000))) as server:
        env = server.env | {"GITHUB_STEP_SUMMARY": "step.md"}
        result = project.bonsai("eval", "--suite", "suites", *flags, env=env)
    assert (result.code, result.stdout.splitlines()[-2:]) == (1, ["b: never started", "1 of 2 suites passed"])
    cause = "suite `b` was not started: --max-cost $1.00 was reached: $1.00 spent"
    assert (project.root / "step.md").read_text().endswith(f"# `b`: never started\n\n```text\n{cause}\n```\n")
    junit = ElementTree.parse(project.root / "junit.xml").getroot()
    assert (junit.get("tests"), junit.get("errors")) == ("2", "1")
    assert junit.find("testsuite[@name='b']/testcase/error").get("type") == "missing"


@pytest.mark.full
def test_a_gate_that_fails_on_passing_trials_has_the_last_word_and_a_way_out(project):
    project.run(task())
    project.bonsai("eval", "baseline", "latest", "--write", "my baseline.toml")
    gated = ["--baseline", "my baseline.toml"]
    lines = project.run(task(), task("new"), flags=gated).stderr.splitlines()
    assert lines[-1] == "s: 2 of 2 passed (100%); gate FAILED"
    (advice,) = (line for line in lines if "If you meant" in line)
    project.bonsai(*shlex.split(advice.partition(": ")[2])[1:])
    assert project.run(task(), task("new"), flags=gated).code == 0
    assert "If you meant" not in project.run(task(), {**FAILS, "id": "new"}, flags=gated).stderr


def test_a_fixture_that_holds_the_suite_shows_neither_it_nor_the_runs(project):
    project.run(task(fixture="."))
    result = project.run(task(fixture="."), flags=["--keep", "all"])
    kept = result.folder / "worktrees/t"
    assert [str(p.relative_to(kept)) for p in kept.glob("[!.]*/**/*") if p.is_file()] == ["fixture/notes.txt"]
    assert not (kept / "suite.toml").exists()


def test_a_long_run_lists_its_first_failures_and_then_only_totals(capsys, monkeypatch):
    lines = Lines()
    lines.begin([(info := run_info(), 5001)])
    for number in range(1, 5002):
        if number == 5000:
            monkeypatch.setattr("bonsai_eval.cli.progress._QUIET_SECONDS", 0)
        outcome = "passed" if number % 7 else "failed"
        lines.trial_finished(info, SimpleNamespace(id=f"t{number}", outcome=outcome))
    lines.end()
    log = capsys.readouterr().err.splitlines()
    assert (log[1], log[-1]) == ("[7/5001] failed t7", "[5001/5001] 4287 passed, 714 failed")
    assert [int(line[1:].partition("/")[0]) for line in log[1:]] == [7, 14, 21, 1251, 2501, 3751, 5000, 5001]


def test_a_terminal_gets_a_bar(project):
    project.suite(task(), FAILS)
    ours, theirs = pty.openpty()
    env = {key: value for key, value in os.environ.items() if key != "CI"} | {"TERM": "xterm"}
    command = [*BONSAI, "eval", "--suite", "suite.toml"]
    with subprocess.Popen(command, cwd=project.root, env=env, stdout=subprocess.DEVNULL, stderr=theirs):
        os.close(theirs)
        screen = b""
        with suppress(OSError):
            while data := os.read(ours, 4096):
                screen += data
    os.close(ours)
    assert "━".encode() in screen
    assert b"failed fails" in screen


@pytest.mark.parametrize(
    ("arguments", "unwanted"),
    [
        (["--help"], {"pydantic", "sqlite3", "rich"}),
        (
            ["eval", "--task", "t01_readme_agentic"],
            {"anthropic", "openai", "genai_prices", "rich", "tomlkit"},
        ),
    ],
)
def test_a_command_imports_only_what_it_needs(project, arguments, unwanted):
    command = [sys.executable, "-X", "importtime", "-m", "bonsai_eval", *arguments]
    log = subprocess.run(command, cwd=project.root, capture_output=True, text=True, check=True).stderr
    imported = {line.rpartition("|")[2].strip() for line in log.splitlines()}
    assert "typer" in imported
    assert not imported & unwanted


def test_falling_back_on_no_sandbox_is_said_aloud(project):
    broken = project.write("bin/bwrap", "#!/bin/sh\necho no namespaces here >&2; exit 1\n")
    broken.chmod(0o755)
    result = project.run(task(), env={"PATH": f"{broken.parent}{os.pathsep}{os.environ['PATH']}"})
    assert (result.code, result.report["isolation"]["kind"]) == (0, "none")
    assert "warning: commands run without a sandbox" in result.stderr
