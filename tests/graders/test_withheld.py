"""Hidden tests and expected files stay out of the agent's reach, wherever the suite keeps them."""

import pytest

from tests.support.project import Project, call, script, task

HIDDEN = {"type": "test-pass", "command": "sh check.sh", "hidden": "fixture/hidden"}
EXACT = {"type": "file-state", "path": "answer", "exact_file": "fixture/expected.txt"}
LINKED = {"type": "file-state", "path": "answer", "exact_file": "link.txt"}
GOLDEN = {"type": "sqlite-diff", "path": "a.db", "expected": "fixture/golden.sql"}
NOTES = {"type": "file-state", "exact_file": "fixture/notes.txt"}
# id: (the agent's command, graders, outcome)
CASES = {
    "reads-hidden": ("grep -o 42 hidden/check.sh > answer", [HIDDEN], "failed"),
    "solves-hidden": ("echo 42 > answer", [HIDDEN], "passed"),
    "copies-expected": ("cp expected.txt answer", [EXACT], "failed"),
    "asks-git": ("git show HEAD:expected.txt > answer", [EXACT], "failed"),
    "solves-expected": ("echo 42 > answer", [EXACT], "passed"),
    "copies-linked": ("cp linked.txt answer", [LINKED], "failed"),
    "reads-golden": (
        "cp golden.sql answer",
        [{"type": "file-state", "path": "answer", "exists": False}],
        "passed",
    ),
    "has-golden": ("true", [GOLDEN], "failed"),
    "unchanged": ("true", [{**NOTES, "path": "notes.txt"}], "passed"),
    "moved": ("mv notes.txt new.txt", [{**NOTES, "path": "new.txt"}], "passed"),
}


@pytest.fixture(scope="module")
def result(tmp_path_factory):
    """The suite is reached through a link to its folder."""
    project = Project(tmp_path_factory.mktemp("withheld") / "real")
    project.write("fixture/hidden/check.sh", "grep -q 42 answer\n")
    project.write("fixture/expected.txt", "42\n")
    project.write("fixture/golden.sql", "CREATE TABLE t(a);\n")
    (project.root / "link.txt").symlink_to(project.write("fixture/linked.txt", "43\n"))
    project.suite(
        *(
            task(id, autonomy="yolo", mock=script(call("bash", command=command)), graders=graders)
            for id, (command, graders, _) in CASES.items()
        )
    )
    alias = project.root.with_name("alias")
    alias.symlink_to(project.root)
    return project.bonsai("eval", "--suite", alias / "suite.toml", "--json")


@pytest.mark.parametrize("id", CASES)
def test_outcome(result, id):
    assert result.outcomes[id] == CASES[id][2], result.trials[id]["reasons"]


def test_a_link_out_of_a_hidden_folder_is_refused_and_an_inner_one_works(project):
    project.write("common/check.sh", "exit 1\n")
    link = project.write("hidden/inner.sh", "exit 0\n").with_name("check.sh")
    hidden = task(graders=[{**HIDDEN, "hidden": "hidden"}])
    link.symlink_to("../common/check.sh")
    refused = project.run(hidden)
    assert (refused.code, refused.stdout) == (1, "")
    assert "`check.sh` is a symlink that is absolute or leads out of the hidden folder" in refused.stderr
    link.unlink()
    link.symlink_to("inner.sh")
    assert project.run(hidden).trial["outcome"] == "passed"
    project.write("hidden/__pycache__/a.pyc", "")
    assert project.bonsai("eval", "--resume", "latest").code == 0
