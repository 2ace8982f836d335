"""Several suites in one command: resuming them, and gating a folder."""

import os
import shutil
import signal
import tomllib
from xml.etree import ElementTree

import pytest

from bonsai_eval.core.messages import Usage
from tests.run.test_durability import processes_naming, until
from tests.support.model_server import Answer, ModelServer, live_flags
from tests.support.project import Project, task

RESUME = ("eval", "--resume", "latest", "--json")
FAILS = {"mock": {"final_response": "No."}}


def suites(project, folder="evals", **tasks):
    project.write(f"{folder}/fixture/notes.txt", "")
    for name, keys in tasks.items():
        project.suite(task(**keys), file=f"{folder}/{name}.toml", id=name)


def passes(result):
    return {each["suite"]["id"]: each.get("score", {}).get("passed") for each in result.report}


def runs(project):
    return sorted((project.root / "target/eval").iterdir())


@pytest.mark.parametrize(
    ("stuck", "number"),
    [("b", signal.SIGINT), pytest.param("a", signal.SIGKILL, marks=pytest.mark.full), ("b", signal.SIGKILL)],
)
@pytest.mark.full
def test_a_folder_stopped_in_a_suites_setup_is_finished(project, stuck, number):
    nap = f"sleep 62.{os.getpid()}"
    tasks = {"a": FAILS, "b": {}, "c": {}}
    suites(project, **tasks | {stuck: tasks[stuck] | {"setup": f"test -e go || {nap}"}})
    flags = ["--junit", "junit.xml", "--fail-on-task-failure", "--json"]
    process = project.start("eval", "--suite", "evals", *flags)
    until(lambda: processes_naming(nap))
    assert "in use by another runner" in project.bonsai(*RESUME).stderr
    process.send_signal(number)
    stopped = project.finish(process)
    if number == signal.SIGINT:
        assert (stopped.code, passes(stopped)) == (130, {"a": 0, "b": None, "c": None})
    until(lambda: not processes_naming(nap))

    suites(project, **{stuck: tasks[stuck]})
    resumed = project.bonsai(*RESUME)
    assert (resumed.code, passes(resumed)) == (1, {"a": 0, "b": 1, "c": 1})
    junit = ElementTree.parse(project.root / "junit.xml").getroot()
    assert [junit.get(key) for key in ("tests", "failures", "errors")] == ["3", "1", "0"]
    assert len(runs(project)) == 3


@pytest.mark.full
def test_the_cost_cap_covers_every_suite_and_invocation(project):
    project.write("bonsai.toml", "[models.mine]\ninput_mtok = 500\noutput_mtok = 500\n")
    suites(project, a={}, b={}, c={})
    named = [word for name in "cab" for word in ("--suite", f"evals/{name}.toml")]
    flags = [*live_flags("openai-chat", "mine"), "--sandbox", "none", "--json"]
    with ModelServer(Answer("Done", usage=Usage(1000, 1000))) as server:  # A dollar a trial.
        first = project.bonsai("eval", *named, *flags, "--max-cost", 1, env=server.env)
        assert (first.code, passes(first)) == (1, {"c": 1, "a": None, "b": None})
        assert "--max-cost $1.00 was reached" in first.report[1]["stopped"]
        for more, code, requests in (["--max-cost", 2], 1, 2), ([], 1, 2), (["--max-cost", 3], 0, 3):
            resumed = project.bonsai(*RESUME, *more, env=server.env)
            assert (resumed.code, len(server.requests)) == (code, requests)
    assert passes(resumed) == {"c": 1, "a": 1, "b": 1}


@pytest.fixture
def halted(project):
    """A folder's run, filtered, that ended because its second suite could not be set up."""
    tagged = {"tags": ["x"]}
    suites(project, a=tagged, b=tagged | {"setup": "false"}, c={})
    assert project.bonsai("eval", "--suite", "evals", "--tag", "x", "--junit", "junit.xml").code == 1
    suites(project, b=tagged)
    return project


def test_a_moved_project_is_finished_where_it_is_now(halted, tmp_path_factory):
    moved = Project(shutil.move(halted.root, tmp_path_factory.mktemp("moved") / "there"))
    resumed = moved.bonsai(*RESUME)
    assert (resumed.code, passes(resumed)) == (0, {"a": 1, "b": 1})
    assert ElementTree.parse(moved.root / "junit.xml").getroot().get("errors") == "0"
    assert not halted.root.exists()


@pytest.mark.full
def test_a_moved_folder_is_named_again(halted):
    assert "--tag differs" in halted.bonsai(*RESUME, "--tag", "y").stderr
    (halted.root / "evals").rename(halted.root / "checks")
    assert passes(halted.bonsai(*RESUME, "--suite", "checks", "--tag", "x")) == {"a": 1, "b": 1}
    assert passes(halted.bonsai(*RESUME)) == {"a": 1, "b": 1}


@pytest.mark.full
def test_a_finished_suite_that_changed_stops_the_rest(halted):
    suites(halted, a={"tags": ["x"], "prompt": "Something else."})
    refused = halted.bonsai(*RESUME)
    assert (refused.code, "a.toml changed" in refused.stderr, len(runs(halted))) == (1, True, 1)


@pytest.mark.full
def test_a_store_that_a_kill_left_empty_starts_again_and_a_removed_run_does_not(halted):
    halted.bonsai(*RESUME)
    first, second = runs(halted)
    (second / "storage/bonsai.db").write_bytes(b"")
    assert passes(halted.bonsai("eval", "--resume", first.name, "--json")) == {"a": 1, "b": 1}
    assert halted.bonsai("eval", "clean", "--keep-latest", 1).code == 0
    assert runs(halted) == [second]
    assert "no longer beside it" in halted.bonsai(*RESUME).stderr
    assert halted.bonsai(*RESUME, "--suite", "evals/b.toml").outcomes == {"t": "passed"}


def record(project, *names):
    for report in project.bonsai("eval", *(f"--suite={name}" for name in names), "--json").report:
        assert project.bonsai("eval", "baseline", report["run_id"], "--write", "ci/baseline.toml").code == 0


def gate(project, name, *flags, baseline="ci/baseline.toml"):
    return project.bonsai("eval", "--suite", name, "--baseline", baseline, *flags)


@pytest.mark.full
def test_a_suite_gone_from_a_folder_fails_its_gate_until_it_is_recorded_again(project):
    suites(project, a={"tags": ["x"]}, b={}, c={})
    suites(project, "other", d={})
    record(project, "evals", "other")
    (project.root / "evals/c.toml").rename(project.root / "evals/renamed.toml")
    assert gate(project, "evals", "--tag", "x").code == 0

    (project.root / "evals/b.toml").rename(project.root / "evals/b.toml.off")
    failed = gate(project, "evals")
    assert (failed.code, "suite `b`" in failed.stderr, "suite `d`" in failed.stderr) == (1, True, False)
    assert gate(project, "evals/a.toml", "--suite", "other").code == 0
    shutil.copy(project.root / "ci/baseline.toml", project.root / "copy.toml")
    assert "suite `b`" in gate(project, "evals", baseline="copy.toml").stderr

    record(project, "other", "evals/a.toml")
    profiles = tomllib.loads((project.root / "ci/baseline.toml").read_text())["profiles"]
    assert {each["suite"]: each["path"] for each in profiles} == {
        "a": "../evals/a.toml",
        "c": "../evals/c.toml",
        "d": "../other/d.toml",
    }
    assert gate(project, "evals").code == 0


@pytest.mark.full
def test_a_profile_is_missed_only_if_it_says_where_it_was_and_is_this_models(project):
    suites(project, a={})
    record(project, "evals")
    recorded = (project.root / "ci/baseline.toml").read_text()
    profile = '[[profiles]]\nsuite = "old"\nprovider = "{}"\nmodel = "m"\neffort = "default"\n'
    figures = "score_percent = 100.0\ntotal_tokens = 1\nduration_ms = 1\nrepair_turns = 0\n"
    mock, here = tomllib.loads(recorded)["profiles"][0]["provider"], 'path = "../evals/old.toml"\n'
    for provider, path, code in (mock, here, 1), ("anthropic", here, 0), (mock, "", 0):
        project.write("ci/baseline.toml", f"{recorded}\n{profile.format(provider)}{path}{figures}")
        result = gate(project, "evals")
        assert (result.code, "suite `old`" in result.stderr) == (code, bool(code))


@pytest.mark.full
def test_latest_records_every_suite_of_its_command_or_none(halted):
    write = ("eval", "baseline", "latest", "--write", "baseline.toml", "--json")
    refused = halted.bonsai(*write)
    assert (refused.code, "suite `b`" in refused.stderr) == (1, True)
    assert not (halted.root / "baseline.toml").exists()
    halted.bonsai("eval", "--suite", "evals")
    assert [each["profile"]["suite"] for each in halted.bonsai(*write).report] == ["a", "b", "c"]
    assert gate(halted, "evals", baseline="baseline.toml").code == 0


@pytest.mark.full
def test_an_interrupted_resume_tells_suites_that_ran_from_those_that_never_started(project):
    nap = f"sleep 63.{os.getpid()}"
    slow = project.root / "slow"
    suites(project, a={}, b={"setup": f"test ! -e '{slow}' || {nap}"}, c={}, d={"setup": "false"})
    project.bonsai("eval", "--suite", "evals", "--sandbox", "none")
    slow.touch()
    process = project.start("eval", "--resume", "latest")
    until(lambda: processes_naming(nap))
    process.send_signal(signal.SIGINT)
    assert project.finish(process).stdout.splitlines()[-4:-1] == [
        "b: not resumed",
        "c: not resumed",
        "d: never started",
    ]
