"""The commands that reports print must work where they are read."""

import shlex
import shutil

import pytest

from tests.support.model_server import Answer, ModelServer, live_flags
from tests.support.project import Project, task

FAILS = {"final_response": "No."}
UNDECIDED = [{"type": "judge", "rubric": "Is it good?", "severity": "required"}]


def printed(result, label):
    """The words after `bonsai` in the first command with this label."""
    line = next(line for line in result.stdout.splitlines() if label in line)
    return shlex.split(line.partition(label)[2])[1:]


def test_a_regrade_prints_the_rerun_command_of_the_run_it_graded(project):
    project.write("bonsai.toml", '[tiers.cheap]\nprovider = "anthropic"\n')
    project.suite(task())
    flags = [*live_flags("anthropic"), "--sandbox", "none", "--effort", "default"]
    flags += ["--agent", "builtin", "--tier", "cheap", "--max-cost", "2"]
    with ModelServer(Answer("No.")) as server:
        ran = project.bonsai("eval", "--suite", "suite.toml", *flags, env=server.env)
    command = printed(ran, "rerun:")
    assert {"--agent", "--tier", "--max-cost", "--effort"} <= set(command)
    assert printed(project.bonsai("eval", "regrade", "latest"), "rerun:") == command


@pytest.mark.parametrize("name", ["target/eval/red", "-red", "latest"])
def test_commands_find_a_renamed_run(project, name):
    project.run(task(mock=FAILS)).folder.rename(project.root / name)
    shown = project.bonsai("eval", "show", f"./{name}")
    assert "FAILED t" in project.bonsai(*printed(shown, "inspect:")).stdout


def test_commands_work_on_a_run_from_another_machines_checkout(tmp_path):
    runner = Project(tmp_path / "runner")
    runner.run(task("t"), task("u"))
    runner.bonsai("eval", "baseline", "latest", "--write", "baseline.toml")
    flags = ["--baseline", "baseline.toml", "--junit", "junit.xml"]
    ran = runner.run(task("t", mock=FAILS), task("u", graders=UNDECIDED), flags=flags)
    ran.folder.rename(runner.root / "artifact")
    mine = Project(runner.root.rename(tmp_path / "mine"))

    shown = mine.bonsai("eval", "show", "artifact")
    assert mine.bonsai(*printed(shown, "rerun:"), "--json").outcomes == {"t": "failed"}
    assert printed(mine.bonsai("eval", "show", "artifact", "t"), "rerun:") == printed(shown, "rerun:")
    (mine.root / "junit.xml").unlink()
    resumed = mine.bonsai(*printed(shown, "missing or inconclusive:"), "--json")
    assert (resumed.folder.name, resumed.report["baseline"]["passed"]) == ("artifact", False)
    assert ((mine.root / "junit.xml").exists(), runner.root.exists()) == (True, False)


def test_a_shipped_suite_is_rerun_by_its_name(project):
    ran = project.bonsai("eval", "--task", "t01_readme_agentic", "--json")
    shutil.move(ran.folder, project.root / "artifact")
    shown = project.bonsai("eval", "show", "artifact", "t01_readme_agentic")
    assert printed(shown, "rerun:") == ["eval", "--suite", "m2_10", "--task", "t01_readme_agentic"]
