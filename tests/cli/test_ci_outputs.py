"""What CI reads: an earlier run's results must not pass for a failed command's, nor may its cause be lost."""

import shlex
import subprocess
from xml.etree import ElementTree

import pytest

from tests.support.project import BONSAI, task

ON_GITHUB = {"GITHUB_STEP_SUMMARY": "step.md"}
REFUSED = [
    ["--suite", "absent.toml"],
    ["--suite", "bad.toml"],
    ["--suite", "suite.toml", "--mode", "replay", "--replay-dir", "fixture"],
    ["--suite", "suite.toml", "--stop-early"],
    ["--resume", "latest"],
    ["regrade", "latest"],
    ["adapter", "import-swe-bench", "--result", "absent.json"],
]


@pytest.mark.parametrize("command", REFUSED, ids=" ".join)
def test_a_refused_command_leaves_its_cause_in_place_of_old_results(project, command):
    project.suite(task())
    project.suite(task(prompt=None), file="bad.toml")
    junit = project.write("junit.xml", "<testsuites/>")
    refused = project.bonsai("eval", *command, "--junit", junit, env=ON_GITHUB)
    cause = refused.stderr.strip().removeprefix("error: ")
    root = ElementTree.parse(junit).getroot()
    assert refused.code == (2 if "--stop-early" in command else 1)
    assert (root.get("tests"), root.get("errors")) == ("1", "1")
    assert root.find("testsuite/testcase/error").text == cause
    assert cause in (project.root / "step.md").read_text()


@pytest.mark.parametrize(
    ("keys", "cause"),
    [({"prompt": None}, "prompt"), ({"mock": {"final_response": "No."}}, "reference")],
    ids=["refused", "unsound"],
)
def test_a_failed_proof_explains_itself_in_the_step_summary(project, keys, cause):
    project.suite(task(**keys))
    assert project.bonsai("eval", "prove", "--suite", "suite.toml", env=ON_GITHUB).code == 1
    assert cause in (project.root / "step.md").read_text()


@pytest.mark.parametrize("path", ["fixture", "suite.toml/junit.xml", "x" * 300, "-"], ids=lambda p: p[:20])
def test_a_junit_file_that_cannot_be_written_is_refused_before_the_run(project, path):
    refused = project.run(task(), flags=["--junit", path], env=ON_GITHUB)
    assert refused.code and "--junit" in refused.stderr
    assert not (project.root / "target").exists()


def test_a_resumed_run_checks_the_junit_file_that_it_was_started_with(project):
    report = project.run(task(), flags=["--junit", "junit.xml"]).folder / "report.json"
    written = report.stat().st_mtime_ns
    (project.root / "junit.xml").unlink()
    (project.root / "junit.xml").mkdir()
    assert "--junit" in project.bonsai("eval", "--resume", "latest").stderr
    assert report.stat().st_mtime_ns == written


def test_junit_can_go_to_a_pipe(project):
    project.suite(task())
    assert "</testsuites>" in project.bonsai("eval", "--suite", "suite.toml", "--junit", "/dev/stdout").stdout


def test_a_cases_time_includes_its_grading(project):
    project.run(task(graders=[{"type": "test-pass", "command": "sleep 0.5"}]), flags=["--junit", "junit.xml"])
    assert float(ElementTree.parse(project.root / "junit.xml").find(".//testcase").get("time")) >= 0.5


@pytest.mark.parametrize("suite", ["suite.toml", "missing.toml"])
def test_junit_on_stdout_joins_a_log_and_does_not_replace_it(project, suite):
    project.suite(task())
    command = shlex.join([*BONSAI, "eval", "--suite", suite, "--junit", "/dev/stdout"])
    subprocess.run(f"(echo before; {command}; echo after) > log", shell=True, cwd=project.root, check=True)
    log = (project.root / "log").read_text()
    assert log.startswith("before\n") and log.endswith("</testsuites>\nafter\n")
