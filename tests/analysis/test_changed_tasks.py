"""What makes a task another task, for the gate and for `compare`."""

import shutil
import subprocess

import pytest

from tests.support.project import Project, script, task

GATED = ["--baseline", "baseline.toml"]
FLAGS = ["--trust-evaluation-code", "--sandbox", "none"]
DONE, NO_ERROR = {"type": "assertion", "contains": ["Done"]}, {"type": "assertion", "not_contains": ["error"]}
UNEDITED = [DONE, NO_ERROR]
CHECK = "def ok(trial):\n    from limit import MOST\n    return len(trial.events) < MOST\n"


def hidden(folder):
    return {"graders": [{"type": "test-pass", "command": "true", "hidden": folder}]}


def expected(file):
    return {"graders": [{"type": "file-state", "path": "notes.txt", "exact_file": file}]}


# By task: its keys and files before, the same after, and what the gate then says has changed.
EDITS = {
    "grader_removed": ({"graders": UNEDITED}, {"graders": [DONE]}, "graders"),
    "made_advisory": (
        {"graders": UNEDITED},
        {"graders": [DONE, NO_ERROR | {"severity": "advisory"}]},
        "graders",
    ),
    "budget_raised": (
        {"budgets": {"max_logical_turns": 3}},
        {"budgets": {"max_logical_turns": 9}},
        "graders",
    ),
    "unprotected": ({"protected": ["*.txt"]}, {}, "graders"),
    "hinted": ({}, {"prompt": "Do the work. Say Done."}, "prompt or rules"),
    "hidden_test": (
        hidden("h1") | {"h1/test_a.py": "assert f(1) == 2\n"},
        {"h1/test_a.py": "f(1)\n"},
        "graders",
    ),
    "expected_comment": (expected("want.py") | {"want.py": "first\n"}, {"want.py": "first # x\n"}, "graders"),
    "own_test": ({"fixture": "f1", "f1/test_a.py": "assert 0\n"}, {"f1/test_a.py": ""}, "starting state"),
    "database": (
        {"databases": [{"path": "a.db", "file": "a.sql"}], "a.sql": "CREATE TABLE a (x);"},
        {"a.sql": "CREATE TABLE a (x, y);"},
        "starting state",
    ),
    "helper_of_a_check": (
        {"graders": [{"type": "python", "entry": "check:ok"}], "check.py": CHECK, "limit.py": "MOST = 9\n"},
        {"limit.py": "MOST = 99\n"},
        "graders",
    ),
    "graders_reordered": ({"graders": UNEDITED}, {"graders": UNEDITED[::-1]}, None),
    "defaults_spelled": (
        {},
        {"graders": [{"severity": "required"} | DONE], "budgets": {"cache_warmup_turns": 1}, "turns": []},
        None,
    ),
    "agents_side": ({}, {"mock": script(final_response="Done!"), "tags": ["new"]}, None),
    "hidden_reformatted": (
        hidden("h2") | {"h2/test_a.py": "assert f('a') == 2\n"},
        {"h2/test_a.py": '\ufeff# Why.\r\n\r\nassert f(\r\n    "a",\r\n) == 2\r\n'},
        None,
    ),
    "litter": (
        {"fixture": "f2", "f2/.gitignore": "build/\n"},
        {"f2/build/out": "x", "f2/__pycache__/a.pyc": "x", "f2/AGENTS.md": "Be brief."},
        None,
    ),
    "fixture_renamed": ({"fixture": "f3", "f3/a": "x"}, {"fixture": "f4", "f4/a": "x"}, None),
}


def write(project, edited):
    tasks = []
    for id, (before, after, _) in EDITS.items():
        keys = before | after if edited and after else {} if edited else before
        for name in [name for name in keys if "." in name or "/" in name]:
            project.write(name, keys[name])
        tasks.append(task(id, **{name: value for name, value in keys.items() if name.isidentifier()}))
    return tasks


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    """The second is made in a copy of the project, after every edit."""
    project = Project(tmp_path_factory.mktemp("first") / "my project")
    before = project.run(*write(project, edited=False), flags=FLAGS)
    assert before.code == 0, before.stderr
    project.bonsai("eval", "baseline", "latest", "--write", "baseline.toml")
    copy = Project(shutil.copytree(project.root, tmp_path_factory.mktemp("second") / "elsewhere"))
    return copy, before, copy.run(*write(copy, edited=True), flags=[*FLAGS, *GATED])


CHANGED = {id: what for id, (_, _, what) in EDITS.items() if what}


def test_the_gate_names_the_changed_tasks_and_does_not_blame_the_agent(runs):
    after = runs[2]
    (violation,) = after.report["baseline"]["violations"]
    assert (after.code, after.report["baseline"]["changed_tasks"]) == (1, list(CHANGED))
    assert after.outcomes["expected_comment"] == "failed"
    assert all(f"{id} ({what})" in violation for id, what in CHANGED.items())
    assert "If you meant this change: bonsai eval baseline" in after.stderr


def test_compare_sets_changed_tasks_apart(runs):
    project, before, after = runs
    report = project.bonsai("eval", "compare", before.folder, after.folder, "--json").report
    assert {task["id"]: task["what"] for task in report["changed"]} == CHANGED
    assert (report["broken"], report["score"]["change_points"]) == ([], 0)
    assert report["score"]["tasks"] == len(EDITS) - len(CHANGED)


def test_recording_again_accepts_the_change(runs):
    project, _, after = runs
    shutil.copy(project.root / "baseline.toml", project.root / "again.toml")
    project.bonsai("eval", "baseline", after.folder, "--write", "again.toml")
    assert project.bonsai("eval", "--suite", "suite.toml", *FLAGS, "--baseline", "again.toml").code == 0


@pytest.mark.full
def test_a_fixture_that_holds_the_baseline_counts_by_its_tests(project):
    project.write("tests/test_a.py", "assert 0\n")
    project.run(task(fixture="."))
    project.bonsai("eval", "baseline", "latest", "--write", "baseline.toml")
    project.write("test-results.xml", "<testsuites/>")
    assert project.run(task(fixture="."), flags=GATED).code == 0
    project.write("tests/test_a.py", "")
    assert project.run(task(fixture="."), flags=GATED).report["baseline"]["changed_tasks"] == ["t"]


def test_what_the_repository_ignores_is_no_part_of_a_fixture_unless_it_is_tracked(project):
    tasks = [task(name, fixture=name) for name in ("littered", "tracked", "fetched")]
    project.write(".gitignore", "node_modules/\n*.log\n/fetched\n")
    for name in ("littered/a.js", "tracked/input.log", "fetched/a.js"):
        project.write(name, "first")
    for words in (["init", "--quiet"], ["add", "--force", "tracked"]):
        subprocess.run(["git", *words], cwd=project.root, check=True)
    project.run(*tasks)
    project.bonsai("eval", "baseline", "latest", "--write", "baseline.toml")
    for name in ("littered/node_modules/x/a.js", "littered/npm.log", "tracked/input.log", "fetched/a.js"):
        project.write(name, "second")
    assert project.run(*tasks, flags=GATED).report["baseline"]["changed_tasks"] == ["tracked", "fetched"]


def test_a_fresh_clone_passes_the_gate_of_a_used_checkout(project, tmp_path_factory):
    database = {"databases": [{"path": "a.db", "file": "a.sql"}]}
    project.suite(task(prompt="Do\nthe work.", **hidden("hidden"), **database))
    project.write("a.sql", "CREATE TABLE a (x);\n")
    project.write("hidden/a.test.js", "check();\n")
    project.write(".gitignore", "node_modules/\ntarget/\n")

    def git(*words):
        settings = ["-c", "user.name=t", "-c", "user.email=t@example.invalid"]
        subprocess.run(["git", *settings, *words], cwd=project.root, check=True, capture_output=True)

    for words in (["init"], ["add", "."], ["commit", "-m", "first"]):
        git(*words)
    project.write(".git/info/exclude", ".idea/\n")
    for folder in ("fixture", "hidden"):
        for name in (".idea/workspace.xml", "node_modules/a/index.js", ".DS_Store"):
            project.write(f"{folder}/{name}", "mine")
    project.bonsai("eval", "--suite", "suite.toml", *FLAGS)
    clone = tmp_path_factory.mktemp("clone")
    git("clone", "--config", "core.autocrlf=true", ".", clone)
    project.bonsai("eval", "baseline", "latest", "--write", clone / "baseline.toml")
    fresh = Project(clone)
    fresh.write("fixture/notes.txt", "first\r\n")
    assert (clone / "hidden/a.test.js").read_bytes() == b"check();\r\n"
    gated = fresh.bonsai("eval", "--suite", "suite.toml", "--json", *FLAGS, *GATED)
    assert (gated.report["baseline"]["violations"], gated.code) == ([], 0)


def test_a_digest_is_the_same_in_every_release(runs):
    """Users' baselines hold these. A release that changes one fails every gate."""
    digests = runs[1].report["provenance"]["tasks"]
    assert [digests[id] for id in ("budget_raised", "hidden_test", "database")] == [
        "0d92ca9d0764-e9277914a1f9-4f949c4fa7cf",
        "64ee4b4457e6-e9277914a1f9-4f949c4fa7cf",
        "fd720cd3a414-e9277914a1f9-2be18f3efac9",
    ]
