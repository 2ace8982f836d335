"""Recording again, over recordings that are good."""

import json
import shutil
import signal

import pytest

from tests.support.model_server import Answer, live_flags
from tests.support.project import Project, call, task
from tests.support.recording import REPLAY, by_prompt, record, tape

OUTAGE = Answer(status=529, headers={"retry-after-ms": "1"})
DONE, AGAIN = Answer("Done"), Answer("Done again")
VERDICT = Answer(json.dumps({"reason": "Fine.", "verdict": "pass"}))
READ = Answer("", [call("read", path="notes.txt")])
NAMES = ("outage", "judge", "budget", "wrong", "good")
KEYS = {
    "judge": {
        "graders": [{"type": "assertion", "contains": ["Done"]}, {"type": "judge", "rubric": "Be nice."}]
    },
    "budget": {"budgets": {"max_provider_attempts": 2}},
}


def tasks(*names):
    return [task(name, prompt=f"Do [[{name}]].", mock=None, **KEYS.get(name, {})) for name in names]


def files(project):
    return {name: tape(project, name).read_text() for name in NAMES}


def record_with_another_model(project, scripts, *flags):
    project.suite(*tasks(*scripts))
    with by_prompt(scripts) as server:
        flags = [*live_flags("anthropic", "claude-opus-4-5"), "--record", "tapes", *flags]
        return project.bonsai("eval", "--suite", "suite.toml", "--json", *flags, env=server.env)


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("recorded"))
    scripts = {name: [DONE, VERDICT] for name in NAMES}
    assert record(project, by_prompt(scripts), *tasks(*NAMES)).code == 0
    return project


@pytest.fixture
def project(original, tmp_path):
    shutil.copytree(original.root / "tapes", tmp_path / "tapes")
    return Project(tmp_path)


@pytest.mark.parametrize("flags", [[], pytest.param(["--cluster", "local"], marks=pytest.mark.full)])
def test_only_trials_that_ran_to_their_end_replace_a_recording(original, project, flags):
    scripts = {
        "outage": [READ, OUTAGE],
        "judge": [AGAIN, OUTAGE],
        "budget": [OUTAGE],
        "wrong": [Answer("No")],
        "good": [AGAIN],
    }
    result = record(project, by_prompt(scripts), *tasks(*NAMES), flags=flags)
    assert [name for name, text in files(project).items() if text != files(original)[name]] == [
        "wrong",
        "good",
    ]
    assert "Kept 3 earlier recordings, because recording failed for budget-run-1, " in result.stderr


@pytest.mark.full
def test_a_run_that_passes_but_kept_a_recording_is_not_green(original, project):
    result = record(project, by_prompt({"judge": [AGAIN, OUTAGE]}), *tasks("judge"))
    assert (result.trial["outcome"], result.code) == ("passed", 1)
    assert files(project) == files(original)


@pytest.mark.full
def test_the_cost_cap_keeps_the_recording_of_the_trial_that_it_stops(original, project):
    flags = ["--max-cost", "0.0001", "--jobs", "1"]
    result = record(project, by_prompt({"good": [READ, AGAIN]}), *tasks("good"), flags=flags)
    assert result.trial["outcome"] == "inconclusive"
    assert files(project) == files(original)


@pytest.mark.full
def test_an_agent_that_crashes_before_any_answer_keeps_the_recording(original, project):
    agents = {"broken": {"command": ["sh", "-c", "exit 3"]}}
    result = record(project, by_prompt({}), *tasks("good"), agent="broken", agents=agents)
    assert result.trial["outcome"] == "failed"
    assert files(project) == files(original)


@pytest.mark.full
def test_another_model_replaces_the_recordings_only_once_its_run_is_whole(original, project):
    broken = record_with_another_model(project, {"good": [AGAIN], "outage": [OUTAGE]})
    assert broken.outcomes == {"good": "passed", "outage": "inconclusive"}
    assert files(project) == files(original)
    with by_prompt({"outage": [AGAIN]}) as server:
        assert project.bonsai("eval", "--resume", "latest", env=server.env).code == 0
    replayed = project.run(*tasks("good", "outage"), flags=REPLAY)
    assert replayed.report["model"] == "claude-opus-4-5"
    assert [trial["output"] for trial in replayed.trials.values()] == ["Done again"] * 2


@pytest.mark.full
@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL])
def test_a_run_of_another_model_that_is_stopped_leaves_the_recordings(original, project, stop):
    project.suite(*tasks("good", "outage"))
    with by_prompt({"good": [AGAIN], "outage": [Answer("Done", delay=100)]}) as server:
        flags = [*live_flags("anthropic", "claude-opus-4-5"), "--record", "tapes", "--jobs", "1"]
        process = project.start("eval", "--suite", "suite.toml", *flags, env=server.env)
        assert server.arrived.acquire(timeout=120) and server.arrived.acquire(timeout=120)
        process.send_signal(stop)
        assert project.finish(process).code != 0
    assert files(project) == files(original)
