"""checkout, regrade and clean."""

import os

import pytest

from tests.support.project import call, script, task

CHANGES = "rm notes.txt; mkdir -p a/empty; printf '\\377' > a/bytes; chmod +x a/bytes; ln -s a/bytes link"
WORK = {"autonomy": "yolo", "mock": script(call("bash", command=CHANGES))}


def test_checkout_rebuilds_a_worktree_that_was_not_kept(project):
    result = project.run(task(**WORK))
    assert result.trial["worktree_path"] is None
    assert project.bonsai("eval", "checkout", "latest", "t", "copy").code == 0
    copy = project.root / "copy"
    assert (copy / "link").read_bytes() == b"\xff"
    assert os.access(copy / "a/bytes", os.X_OK)
    assert (copy / "a/empty").is_dir()
    assert not (copy / "notes.txt").exists()

    assert "in the way" in project.bonsai("eval", "checkout", "latest", "t", "copy").stderr
    project.write("fixture/notes.txt", "edited since\n")
    assert "`fixture` changed" in project.bonsai("eval", "checkout", "latest", "t", "other").stderr
    assert not (project.root / "other").exists()


def test_regrade_is_a_new_run_of_the_same_conduct(project):
    first = project.run(task(**WORK, graders=[{"type": "test-pass", "command": "test -e notes.txt"}]))
    before = (first.folder / "report.json").read_bytes()
    project.suite(task(**WORK, graders=[{"type": "test-pass", "command": "test -x link"}]))
    second = project.bonsai("eval", "regrade", "latest", "--json")
    assert (first.trial["outcome"], second.trial["outcome"]) == ("failed", "passed")
    assert second.report["provenance"]["regraded_from"] == first.report["run_id"] != second.report["run_id"]
    assert second.trial["usage_turns"] == first.trial["usage_turns"]
    assert (first.folder / "report.json").read_bytes() == before

    project.suite(task(**WORK, protected=["notes.txt"]))
    assert project.bonsai("eval", "regrade", "latest", "--json").trial["tampered"] == ["notes.txt"]


@pytest.mark.full
def test_a_worktree_that_cannot_be_rebuilt_leaves_only_its_own_graders_in_doubt(project):
    pipe = {"autonomy": "yolo", "mock": script(call("bash", command="mkfifo pipe"))}
    project.run(
        task("reply", **pipe, graders=[{"type": "assertion", "contains": ["never"]}]),
        task("file", **pipe, graders=[{"type": "file-state", "path": "pipe", "exists": False}]),
    )
    again = project.bonsai("eval", "regrade", "latest", "--json")
    assert again.outcomes == {"reply": "failed", "file": "inconclusive"}
    assert "--resume" not in again.stderr


def test_regrade_refuses_a_task_that_the_agent_was_not_given(project):
    project.run(task())
    project.suite(task(prompt="Something else."))
    refused = project.bonsai("eval", "regrade", "latest")
    assert (refused.code, "what the agent is given has changed" in refused.stderr) == (1, True)
    assert len(list((project.root / "target/eval").iterdir())) == 1


def test_a_run_writes_only_its_own_folder_and_clean_removes_only_that(project, tmp_path):
    elsewhere = {name: tmp_path / name for name in ("HOME", "TMPDIR")}
    for folder in elsewhere.values():
        folder.mkdir()
    env = {name: str(folder) for name, folder in elsewhere.items()}
    old = project.run(task(**WORK), flags=["--keep", "all"], env=env)
    new = project.run(task(**WORK), flags=["--keep", "all"], env=env)
    assert [list(folder.iterdir()) for folder in elsewhere.values()] == [[], []]
    assert sorted(path.name for path in project.root.iterdir()) == ["fixture", "suite.toml", "target"]

    mine = [
        project.write("target/eval/1-mock-1/report.json", "mine"),
        project.write(old.folder / "notes.md", "mine"),
    ]
    project.bonsai("eval", "clean", "--keep-latest", 1)
    assert (list(old.folder.iterdir()), (new.folder / "worktrees/t").is_dir()) == ([mine[1]], True)
    project.bonsai("eval", "clean")
    assert (new.folder.exists(), mine[0].read_text()) == (False, "mine")
