"""A flag given twice is never silently its last value."""

import json
from xml.etree import ElementTree

import pytest
import typer

from bonsai_eval.cli.main import app
from tests.support.project import task


def options_with_one_value(command, words=()):
    for param in command.params:
        if param.param_type_name == "option" and not (param.multiple or param.is_flag):
            yield words, param.opts
    for name, below in getattr(command, "commands", {}).items():
        yield from options_with_one_value(below, (*words, name))


def test_every_option_of_every_command_refuses_a_second_value(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    root = typer.main.get_command(app)
    options = list(options_with_one_value(root))
    assert {(), ("eval",), ("eval", "regrade"), ("eval", "adapter", "run")} <= dict(options).keys()
    for words, names in options:
        with pytest.raises(typer.TyperException, match="takes one value, but got '1' and '2'"):
            root.main([*words, names[0], "1", f"{max(names, key=len)}=2"], standalone_mode=False)


def test_saying_the_same_twice_is_no_conflict(project):
    result = project.run(
        task(), flags=["--json", "--repetitions", 2, "--repetitions=2", "--suite", "suite.toml"]
    )
    assert [len(report["tasks"]) for report in json.loads(result.stdout)] == [2]


def test_a_budget_cannot_be_given_twice(project):
    flags = ["--instances", "i", "--workspaces", "w", "--out", "r", "--provider", "openai", "--model", "m"]
    budgets = ["--budget", "max_turns=1", "--budget", "max_turns=2"]
    result = project.bonsai("eval", "adapter", "swe-bench-requests", *flags, *budgets)
    assert (result.code, "--budget max_turns takes one value" in result.stderr) == (2, True)


def test_each_suite_named_is_run_validated_and_proved(project):
    project.suite(task("wrong", mock={"final_response": "No."}), file="a.toml", id="a")
    project.suite(task("right"), file="b.toml", id="b")
    both = ["--suite", "a.toml", "--suite", "b.toml", "--json"]
    ran = project.bonsai("eval", *both, "--fail-on-task-failure")
    assert (ran.code, [report["suite"]["id"] for report in ran.report]) == (1, ["a", "b"])
    assert [suite["id"] for suite in project.bonsai("eval", "validate", *both).report["suites"]] == ["a", "b"]
    proved = project.bonsai("eval", "prove", *both)
    assert (proved.code, len(proved.report["tasks"])) == (1, 2)


@pytest.mark.parametrize(
    ("mistake", "cause"),
    [(["--typo"], "--typo"), (["--jobs=1", "--jobs=2"], "one value"), (["regrade", "--jobs", "x"], "--jobs")],
)
def test_a_command_line_that_cannot_be_read_replaces_an_earlier_junit_file(project, mistake, cause):
    junit = project.write("junit.xml", '<testsuites tests="1" errors="0"/>')
    assert project.bonsai("eval", *mistake, "--junit=junit.xml").code == 2
    assert cause in ElementTree.parse(junit).find("testsuite/testcase/error").text


def test_such_a_command_line_overwrites_no_other_file(project):
    assert project.bonsai("eval", "--typo", "--junit", "fixture/notes.txt").code == 2
    assert (project.root / "fixture/notes.txt").read_text() == "first\n"
