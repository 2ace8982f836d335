"""The suites that run other languages' test runners. test_sound.py runs each of them whole."""

import os

import pytest

from tests.shipped.altering import run_in_place_of, shipped_task
from tests.support.programs import require


def test_an_old_node_makes_the_typescript_task_inconclusive(project):
    node = project.write("old/bin/node", "#!/bin/sh\necho v20.11.0\n")
    node.chmod(0o755)
    flags = ["--suite", "language_acceptance", "--task", "typescript", "--json", "--sandbox", "none"]
    trial = project.bonsai("eval", *flags, env={"PATH": f"{node.parent}:{os.environ['PATH']}"}).trial
    assert trial["outcome"] == "inconclusive"
    assert "needs node>=22.18" in trial["reasons"][0]


@pytest.mark.full
def test_the_hidden_tests_catch_what_the_visible_ones_miss(project):
    require("cargo-clippy")
    task = shipped_task("task_todo", "todo_cli")
    (write,) = task["mock"]["write"]
    write["content"] = write["content"].replace("ExitCode::from(2)", "ExitCode::from(1)")
    trial = run_in_place_of(project, "task_todo", {"t": task}).trial
    assert trial["outcome"] == "failed"
    assert "mistakes_change_nothing" in trial["graders"][0]["details"]
