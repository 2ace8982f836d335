"""What a run records of its repository, and its labels."""

import json
import os
import shutil

import pytest

import bonsai_eval
from tests.support.history import History
from tests.support.model_server import Answer, ModelServer, live_flags
from tests.support.project import task

UNKNOWN = dict.fromkeys(("commit", "dirty", "branch", "pull_request", "head_commit"))


@pytest.fixture
def repository(project, monkeypatch):
    monkeypatch.chdir(project.root)
    project.suite(task())
    repository = History(project.root)
    repository.git("add", ".")
    repository.commit({"agent.txt": "one"})
    return repository


def git_of(suite="suite.toml", **options):
    return bonsai_eval.run_suite(suite, **options).report()["provenance"]["git"]


def test_outside_git_nothing_is_known(project):
    report = project.run(task(), flags=["--label", "team=a=b", "--label", "empty="]).report
    assert (report["provenance"]["git"], report["labels"]) == (UNKNOWN, {"team": "a=b", "empty": ""})


@pytest.mark.parametrize("labels", [["team"], ["=a"], ["a=1", "a=2"]])
def test_a_bad_label_is_refused(project, labels):
    with pytest.raises(bonsai_eval.BonsaiError, match="--label"):
        bonsai_eval.run_suite(project.suite(task()), label=labels)


def test_only_the_users_changes_make_the_tree_dirty(project, repository):
    clean = UNKNOWN | {"commit": repository.git("rev-parse", "HEAD"), "dirty": False, "branch": "main"}
    assert git_of() == git_of(out="runs [1]") == clean
    shutil.rmtree("runs [1]")
    assert git_of(out=".") == git_of(out=".") == clean
    for name in ("new/skill.md", "agent.txt"):
        changed = project.write(name, "two")
        assert git_of(out=".") == clean | {"dirty": True}
        changed.unlink()


def test_from_outside_the_suites_repository_counts(project, repository, monkeypatch):
    monkeypatch.chdir(project.root.parent)
    assert git_of(project.root / "suite.toml")["commit"] == repository.git("rev-parse", "HEAD")


def test_the_repository_starts_no_program_and_stays_as_it_is(project, repository, tmp_path):
    files = {".gitattributes": "*.txt filter=mark\n", "agent.txt": "one"}
    History(tmp_path / "library").commit(files)
    repository.git("submodule", "add", tmp_path / "library", "library")
    repository.commit(files)
    program = project.write(".git/hooks/post-index-change", f"#!/bin/sh\ntouch {tmp_path}/ran\ncat\n")
    program.chmod(0o755)
    for folder in (".", "library"):
        for key in ("core.fsmonitor", "filter.mark.clean"):
            repository.git("-C", folder, "config", key, f"'{program}'")
        os.utime(f"{folder}/agent.txt", (1, 1))
    index = (project.root / ".git/index").read_bytes()
    assert git_of()["dirty"] is False
    project.write("library/agent.txt", "two")
    assert git_of()["dirty"] is True
    assert not (tmp_path / "ran").exists() and (project.root / ".git/index").read_bytes() == index


def test_github_actions_names_the_branch_and_the_pull_request(repository, tmp_path, monkeypatch):
    repository.git("checkout", "-q", "--detach")
    (tmp_path / "event").write_text(json.dumps({"pull_request": {"number": 7, "head": {"sha": "a" * 40}}}))
    pull = {"ACTIONS": "true", "REF": "refs/pull/7/merge", "REF_NAME": "7/merge", "HEAD_REF": "fix"}
    push = {"REF": "refs/heads/main", "REF_NAME": "main", "HEAD_REF": "", "EVENT_PATH": "missing"}
    found = []
    for variables in (pull | {"EVENT_PATH": str(tmp_path / "event")}, push):
        for name, value in variables.items():
            monkeypatch.setenv(f"GITHUB_{name}", value)
        found.append(git_of())
    merge = UNKNOWN | {"commit": repository.git("rev-parse", "HEAD"), "dirty": False}
    assert found == [
        merge | {"branch": "fix", "pull_request": 7, "head_commit": "a" * 40},
        merge | {"branch": "main"},
    ]


@pytest.mark.full
def test_trials_do_not_wait_for_git(project, repository, tmp_path):
    """This git answers only once a trial is stored."""
    stored = "sqlite3 target/eval/*/storage/bonsai.db 'SELECT * FROM trials' | grep -q passed"
    wait = f'case "$*" in *status*) until {stored}; do sleep 0.05; done; esac'
    (tmp_path / "git").write_text(f'#!/bin/sh\n{wait}\nexec {shutil.which("git")} "$@"\n')
    (tmp_path / "git").chmod(0o755)
    run = project.run(task(), env={"PATH": f"{tmp_path}:{os.environ['PATH']}"})
    assert run.report["provenance"]["git"]["dirty"] is False


@pytest.mark.full
def test_a_regrade_keeps_the_commit_and_labels_of_the_agents_work(project, repository):
    first = project.run(task(), flags=["--label", "a=1", "--label", "b=1"]).report
    repository.commit({"agent.txt": "two"})
    project.bonsai("eval", "regrade", "latest", "--label", "b=2")
    again = project.bonsai("eval", "regrade", "latest", "--json").report
    assert again["provenance"]["git"] == first["provenance"]["git"]
    assert (again["labels"], again["provenance"]["first_run"]) == ({"a": "1", "b": "2"}, first["run_id"])


@pytest.mark.full
def test_a_run_is_dirty_once_it_has_trials_of_another_commit(project, repository):
    refused = Answer(status=401)
    project.suite(task(), repetitions=2)
    repository.git("commit", "-qam", "Repeat")
    with ModelServer(Answer("Done"), refused) as server:
        flags = [*live_flags("anthropic"), "--label", "a=1", "--jobs", "1"]
        first = project.run(task(), repetitions=2, flags=flags, env=server.env).report

        def resumed():
            report = project.bonsai("eval", "--resume", "latest", "--json", env=server.env).report
            assert report["labels"] == {"a": "1"}
            return report["provenance"]["git"]

        assert resumed() == first["provenance"]["git"] | {"dirty": False}
        repository.commit({"agent.txt": "two"})
        assert resumed() == first["provenance"]["git"] | {"dirty": True}
