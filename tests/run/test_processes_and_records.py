"""Stray processes, floods, odd bytes and other histories, through the command."""

import os
import subprocess
import sys

import pytest

from tests.run.test_durability import processes_naming
from tests.support.programs import require
from tests.support.project import BONSAI, Project, call, script, task

NAP = f"sleep 60.{os.getpid()}"
ANSWERED = {"type": "test-pass", "command": "touch grading; sleep 0.5; test -f answer"}
LATE = "setsid sh -c 'until test -f grading; do sleep 0.05; done; touch answer' >/dev/null 2>&1 &"


def running(id, command, *seen, unseen=(), timeout=45, **keys):
    """Passes only if the next request holds all of `seen`, which the command's own text must not."""
    assert not any(text in command for text in (*seen, *unseen))
    checks = {"final_request_contains": list(seen), "final_request_forbidden_substrings": list(unseen)}
    mock = script(call("bash", command=command, timeout=timeout), **checks)
    return task(id, autonomy="yolo", mock=mock, **keys)


TASKS = [
    running("waits", f"echo hi-$((6*7)); {NAP} & wait", "hi-42", timeout=1),
    running("waits-setsid", f"echo hi-$((6*7)); setsid {NAP} & wait", "hi-42", timeout=1),
    running("answers-late", LATE, graders=[ANSWERED]),
    running("answers-in-time", "touch answer", graders=[ANSWERED]),
    running("odd-bytes", r"printf 'a\377b-%s' 42; touch $(printf 'n\377')", "b-42"),
    running("shapes", "test -d empty && test -L link && ./link", "it ran"),
    running("history", "git log --all -p", "+first", unseen=["other branch", "enclosing"]),
    running("environment", "env", "PATH=", unseen=["made-up-key"]),
]


def commit(folder, file, text, branch):
    (folder / file).write_text(text)
    git = ["git", "-C", folder, "-c", "user.name=a", "-c", "user.email=a@example.invalid"]
    for words in (["init"], ["checkout", "-b", branch], ["add", file], ["commit", "-m", text]):
        subprocess.run([*git, *words], check=True, capture_output=True)
    (folder / file).unlink()


@pytest.fixture(scope="module", params=["bwrap", "none"])
def result(request, tmp_path_factory):
    if sys.platform != "linux":
        pytest.skip("only Linux ends `setsid` children, and allows names that are not UTF-8")
    if request.param == "bwrap":
        require("bwrap")
    project = Project(tmp_path_factory.mktemp("records"))
    fixture = project.root / "fixture"
    project.write("fixture/tool", "#!/bin/sh\necho it ran\n").chmod(0o755)
    (fixture / "link").symlink_to("tool")
    (fixture / "empty").mkdir()
    commit(project.root, "outer", "enclosing", "outer")
    commit(fixture, "solution", "other branch", "solved")
    flags = ["--sandbox", request.param, "--jobs", 4]
    return project.run(*TASKS, flags=flags, env={"OPENAI_API_KEY": "made-up-key"})


@pytest.mark.parametrize("id", [each["id"] for each in TASKS])
def test_outcome(result, id):
    wanted = "failed" if id == "answers-late" else "passed"
    assert result.outcomes[id] == wanted, result.trials[id]["reasons"]


def test_a_timeout_does_not_wait_for_children_and_leaves_none(result):
    assert all(result.trials[id]["duration_ms"] < 60_000 for id in ("waits", "waits-setsid"))
    assert processes_naming(NAP) == []


def test_a_name_that_is_not_utf_8_reaches_the_report_and_the_store(result):
    assert result.trials["odd-bytes"]["changed_files"] == ["n\\udcff"]
    assert result.query("SELECT count(*) FROM trials") == [(len(TASKS),)]


@pytest.mark.full
def test_500_mb_of_output_keeps_its_ends_in_bounded_memory(project):
    flood = "echo head-$((6*7)); yes | head -c 500000000; echo tail-$((6*7))"
    project.suite(running("flood", flood, "head-42", "tail-42", " cut ...]", timeout=300))
    command = [*BONSAI, "eval", "--suite", "suite.toml", "--fail-on-task-failure"]
    # A child's peak starts at its parent's size, so a small process stands between.
    measure = (
        "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True, stdout=sys.stderr);"
        "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
    )
    peak = int(subprocess.check_output([sys.executable, "-c", measure, *command], cwd=project.root))
    assert peak * (1 if sys.platform == "darwin" else 1024) < 250_000_000
