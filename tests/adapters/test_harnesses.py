"""The shipped pass_k suite gives the same verdicts through pytest, Inspect and promptfoo."""

import json
import os
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest

from tests.support.programs import require
from tests.support.project import REPOSITORY, Project, call, script, task

PASS_K = REPOSITORY / "eval/suites/pass_k.toml"
SECOND = [{"type": "file-state", "path": "notes.txt", "contains": ["second"]}]
QUIET = ("DO_NOT_TRACK", *(f"PROMPTFOO_DISABLE_{what}" for what in ("TELEMETRY", "UPDATE", "SHARING")))


@pytest.fixture(scope="module")
def verdicts(tmp_path_factory):
    outcomes = Project(tmp_path_factory.mktemp("own")).bonsai("eval", "--suite", PASS_K, "--json").outcomes
    assert sorted(outcomes.values()) == ["failed"] + ["passed"] * 19
    return {id: outcome == "passed" for id, outcome in outcomes.items()}


def harness(project, *command, offline=True):
    """Run it with an empty home and no network, and see that it leaves no fork behind."""
    home, temp = (project.write(f"{name}/.keep", "").parent for name in ("home", "tmp"))
    env = {"PATH": os.environ["PATH"], "HOME": home, "TMPDIR": temp, "PROMPTFOO_PYTHON": sys.executable}
    wall = [require("bwrap"), "--dev-bind", "/", "/", "--unshare-net"] if offline else []
    done = subprocess.run(
        [*wall, *command],
        cwd=project.root,
        env=env | dict.fromkeys(QUIET, "1"),
        capture_output=True,
        text=True,
    )
    assert list(temp.glob("bonsai-*")) == []
    return done


def run_pytest(project, *arguments):
    project.write("pytest.ini", "[pytest]\nbonsai_suites = pass_k.toml *.bonsai.toml evaluations.py\n")
    command = [
        sys.executable,
        "-m",
        "pytest",
        "-c",
        "pytest.ini",
        "-p",
        "no:cacheprovider",
        "--junit-xml=out.xml",
    ]
    done = harness(project, *command, *arguments, offline=False)
    cases = ElementTree.parse(project.root / "out.xml").iter("testcase")
    return done, {case.get("name"): not [part for part in case if part.tag != "properties"] for case in cases}


def test_pytest(project, verdicts):
    tasks = [task("right"), task("wrong", graders=SECOND)]
    project.write("evaluations.py", f"PLAN = dict(id='s', seed=1, tasks={tasks})")
    done, results = run_pytest(project, PASS_K, "evaluations.py", "--bonsai", "trust_evaluation_code=true")
    assert results == verdicts | {"right": True, "wrong": False}
    assert "sqlite-diff" in done.stdout


def test_pytest_reports_a_broken_suite_and_imports_no_package_unasked(project):
    project.suite(task(promt="Typo."), file="my.bonsai.toml")
    project.write("evaluations.py", "open('imported', 'w')")
    done, _ = run_pytest(project, "my.bonsai.toml", "evaluations.py")
    assert (done.returncode, (project.root / "imported").exists()) == (2, False)
    assert "did you mean `prompt`" in done.stdout
    assert "pass --bonsai trust_evaluation_code=true" in done.stdout


def test_the_pytest_fixture_costs_nothing_until_it_is_used(project):
    project.suite(task(graders=SECOND))
    project.write(
        "test_mine.py",
        """
import sys

def test_nothing_is_loaded():
    loaded = {name for name in sys.modules if name.startswith("bonsai_eval.")}
    assert loaded == {"bonsai_eval.adapters", "bonsai_eval.adapters.pytest_plugin"}

def test_my_own_work(bonsai_fork):
    fork = bonsai_fork("suite.toml", "t")
    (fork.path / "notes.txt").write_text("second")
    assert fork.grade().passed
""",
    )
    assert run_pytest(project)[1] == {"test_nothing_is_loaded": True, "test_my_own_work": True}


INSPECT_TASKS = """
from pathlib import Path
from inspect_ai import task
from inspect_ai.solver import solver
from bonsai_eval.adapters.inspect_ai import bonsai_task

@solver
def mine():
    async def solve(state, generate):
        if state.epoch == 3:
            raise RuntimeError("my solver broke")
        if state.epoch == 1:
            Path(state.metadata["bonsai_workspace"], "notes.txt").write_text("second")
        return state
    return solve

@task
def shipped():
    return bonsai_task("pass_k")

@task
def own_solver():
    return bonsai_task("../suite.toml", work=mine(), repetitions=3, task="t")

@task
def too_slow():
    slow = bonsai_task("../suite.toml", task="slow")
    slow.time_limit = 2
    return slow
"""


@pytest.mark.full
def test_inspect(project, verdicts):
    project.suite(
        task(graders=SECOND), task("slow", mock=script(call("bash", command="sleep 600", timeout=900)))
    )
    project.write("evals/tasks.py", INSPECT_TASKS)
    flags = ["--model", "none", "--display", "none", "--log-format", "json", "--no-fail-on-error"]
    done = harness(project, require("inspect"), "eval", "evals/tasks.py", *flags)
    assert done.returncode == 0, done.stderr
    logs = [json.loads(path.read_text()) for path in project.root.glob("logs/*_*.json")]
    scores = {
        f"{sample['id']}-run-{sample['epoch']}": sample.get("scores", {})
        .get("bonsai_scorer", {})
        .get("value")
        for log in logs
        for sample in log["samples"]
    }
    assert [scores.pop(f"t-run-{epoch}") for epoch in (1, 2, 3)] == ["C", "I", None]
    assert scores.pop("slow-run-1") == "I"
    assert scores == {id: "C" if passed else "I" for id, passed in verdicts.items()}


def run_promptfoo(project, suite, **config):
    project.write(
        "bonsai.py", "from bonsai_eval.adapters.promptfoo import call_api, create_tests, get_assert, hook\n"
    )
    config = {
        "prompts": ["{{bonsai_trial}}"],
        "tests": {"path": "file://bonsai.py:create_tests", "config": suite},
        "defaultTest": {"assert": [{"type": "python", "value": "file://bonsai.py"}]},
        **config,
    }
    project.write("promptfooconfig.json", json.dumps(config))
    done = harness(
        project, require("promptfoo"), "eval", "--no-cache", "--no-write", "-j", "2", "-o", "out.json"
    )
    assert (project.root / "out.json").exists(), done.stdout + done.stderr
    return json.loads((project.root / "out.json").read_text())["results"]["results"]


@pytest.mark.full
def test_promptfoo(project, verdicts):
    results = run_promptfoo(project, {"suite": "pass_k"}, providers=["file://bonsai.py"])
    assert {result["testCase"]["description"]: result["success"] for result in results} == verdicts


@pytest.mark.full
def test_promptfoo_with_a_provider_of_ones_own(project):
    unmeasured = [{"type": "test-pass", "command": "true", "requires": ["no-such-program"]}]
    project.suite(
        task("does", prompt="Use {{ braces }}.", graders=SECOND),
        task("idles", graders=SECOND),
        task("unknown", graders=unmeasured),
    )
    project.write(
        "mine.py",
        """
from pathlib import Path

def call_api(prompt, options, context):
    if context["test"]["metadata"]["bonsai"]["prompt"] == "Use {{ braces }}.":
        Path(context["vars"]["bonsai_workspace"], "notes.txt").write_text("second")
    return {"output": "Done"}
""",
    )
    suite = {"suite": "suite.toml"}
    results = run_promptfoo(
        project, suite, providers=["file://mine.py"], extensions=["file://bonsai.py:hook"]
    )
    by_task = {result["testCase"]["description"]: result for result in results}
    endings = {id: (result["success"], result["failureReason"]) for id, result in by_task.items()}
    assert endings == {"does": (True, 0), "idles": (False, 1), "unknown": (False, 2)}  # 2 is an error.
    assert "file-state" in by_task["idles"]["error"] and "inconclusive" in by_task["unknown"]["error"]
    assert not any(Path(result["vars"]["bonsai_workspace"]).parent.exists() for result in results)

    transformed = {
        "options": {"transform": "output + '!'"},
        "assert": [{"type": "python", "value": "file://bonsai.py"}],
    }
    results = run_promptfoo(
        project,
        suite | {"task": ["does"]},
        providers=["file://mine.py"],
        extensions=["file://bonsai.py:hook"],
        defaultTest=transformed,
    )
    assert [(result["success"], result["response"]["output"]) for result in results] == [(True, "Done!")]


def test_a_graders_pytest_starts_in_a_sandbox_that_shows_this_environment(project):
    require("bwrap")
    project.write("fixture/test_it.py", "def test_it():\n    assert 1 + 1 == 2\n")
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    graders = [{"type": "test-pass", "command": "python -m pytest -q", "timeout_secs": 120}]
    result = project.run(task(graders=graders), flags=["--sandbox", "bwrap"], env={"PATH": path})
    assert result.trial["reasons"] == []
