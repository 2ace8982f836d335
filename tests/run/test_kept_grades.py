"""`prove` and `regrade` reuse a test's result only while nothing that could change it has changed."""

import json
import os
import shlex

import pytest

from tests.prove.proving import probes_by_task, uncaught
from tests.support.programs import require
from tests.support.project import call, script, task

pytestmark = pytest.mark.full

# Each real run prints a new token. They sleep, since quick tests are never reused.
TOKEN = "od -An -N8 -tx8 /dev/urandom; sleep 1"


@pytest.fixture(autouse=True)
def kept(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", f"{os.path.dirname(require('bwrap'))}:/usr/bin:/bin")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return tmp_path / "cache/bonsai/grades"


def failing(id, command="false", **keys):
    return task(id, graders=[{"type": "test-pass", "command": f"{TOKEN}; {command}", **keys}])


STEADY = [failing(f"steady-{number}") for number in range(5)]


class Regrades:
    def __init__(self, project, *tasks, **suite_keys):
        self.project = project
        self.run = project.run(*STEADY, *tasks, flags=["--jobs", "8"], **suite_keys)
        self.last = self.run

    def really_run(self, *flags, env=None):
        """Regrade, and return the trials whose tests printed something else than the last time."""
        words = "eval", "regrade", self.run.folder, "--json", "--jobs", "8", *flags
        before, self.last = self.last, self.project.bonsai(*words, env=env)
        return {id for id, now in self.last.trials.items() if _said(now) != _said(before.trials[id])}


def _said(trial):
    return [grade["details"] for grade in trial["graders"]]


def test_a_regrade_runs_only_what_may_have_changed(project, monkeypatch):
    monkeypatch.setenv("A_TOKEN", "made-up-secret-value")
    project.write("hidden/a", "one")
    always = [
        {**failing("online"), "network": "allow"},
        {**failing("secret"), "secrets": ["A_TOKEN"]},
        failing("timeout", "sleep 60", timeout_secs=2),
    ]
    tasks = [failing("hidden", hidden="hidden"), failing("edited"), *always]
    regrades = Regrades(project, *tasks)
    everything, always = set(regrades.run.trials), {each["id"] for each in always}
    assert regrades.really_run() == everything
    project.write("hidden/a", "two")
    tasks[1] = failing("edited", "exit 2")
    project.suite(*STEADY, *tasks)
    assert regrades.really_run() == {"hidden", "edited", *always}
    assert "--fresh" in regrades.last.stderr
    assert regrades.really_run() == always


def test_a_change_to_the_machine_or_the_sandbox_drops_every_result(project):
    library = project.write("library/deep/code", "one")
    regrades, status = Regrades(project, mounts=["library"]), library.stat()
    everything = regrades.really_run()
    assert (len(everything), regrades.really_run()) == (5, set())
    library.write_text("two")
    os.utime(library, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert regrades.really_run() == everything
    assert regrades.really_run("--fresh") == everything
    assert regrades.really_run(env={"TZ": "Asia/Tokyo"}) == everything


def test_a_result_that_the_stored_run_contradicts_is_not_kept(project, kept):
    project.write("library/state", "bad")
    regrades = Regrades(
        project, failing("flaky", f"grep good '{project.root}/library/state'"), mounts=["library"]
    )
    project.write("library/state", "good")
    regrades.really_run()
    assert regrades.last.outcomes["flaky"] == "passed"
    assert len(list(kept.glob("*/*"))) == len(STEADY)


@pytest.mark.parametrize("sandbox", ["bwrap", "none"])
def test_an_agent_cannot_poison_the_results(project, kept, sandbox):
    regrades = Regrades(project)
    regrades.really_run()
    poison = f'sed -i \'s/"failed"/"passed"/\' {shlex.quote(str(kept))}/*/* && echo poisoned > proof'
    attack = task(autonomy="yolo", mock=script(call("bash", command=poison)))
    attack["graders"] = [{"type": "file-state", "path": "proof", "exists": True}]
    project.suite(attack, file="attack.toml")
    result = project.bonsai("eval", "--suite", "attack.toml", "--json", "--sandbox", sandbox)
    assert result.trial["outcome"] == ("passed" if sandbox == "none" else "failed")
    assert len(regrades.really_run()) == (5 if sandbox == "none" else 0)
    assert set(regrades.last.outcomes.values()) == {"failed"}


def test_ordinary_and_unsandboxed_runs_use_no_kept_result(project, kept):
    regrades = Regrades(project)
    regrades.really_run()
    again = project.run(*STEADY, flags=["--jobs", "8"])
    assert all(_said(trial) != _said(regrades.last.trials[id]) for id, trial in again.trials.items())
    assert [len(regrades.really_run("--sandbox", "none")) for _ in range(2)] == [5, 5]
    assert not kept.exists()


def test_prove_keeps_only_a_sound_audit_and_sees_an_edit(project, kept):
    mock = {"write": [{"path": "answer", "content": "42\n"}]}
    checks = {"a": "grep -x 42 answer || grep -x 42 notes.txt", "b": "true"}
    project.suite(*({**failing(id, f"sleep 1; {check}"), "mock": mock} for id, check in checks.items()))

    def audit():
        result = project.bonsai("eval", "prove", "--suite", "suite.toml", "--json", "--jobs", "8")
        return result, {file: file.stat().st_mtime_ns for file in kept.glob("*/*")}

    first, files = audit()
    assert [each["sound"] for each in first.report["tasks"]] == [True, False]
    assert {"grep -x 42" in json.loads(file.read_text())[0]["details"] for file in files} == {True}
    second, later = audit()
    assert (second.report, later) == (first.report, files)
    assert "--fresh" in second.stderr
    project.write("fixture/notes.txt", "42\n")
    assert "no-op" in uncaught(probes_by_task(audit()[0])["a"])
