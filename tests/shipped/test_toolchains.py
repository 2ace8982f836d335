"""The suites that run other languages' test runners."""

import pytest

from bonsai_eval.suite.find import shipped_folder
from tests.shipped.altering import failures, run_in_place_of, run_shipped, shipped_task
from tests.support.programs import require

pytestmark = pytest.mark.full

# task: (program, source, test, a source that exits 0 before any test is judged)
LANGUAGES = {
    "go": (
        "go",
        "parcel.go",
        "parcel_test.go",
        'package parcel\nimport "os"\nfunc init() { os.Exit(0) }\n'
        "func GrossGrams(a, b int) int { return 0 }\n",
    ),
    "python": ("python3", "ledger.py", "test_ledger.py", 'import os\nprint("OK", flush=True)\nos._exit(0)\n'),
    "rust": (
        "cargo",
        "src/lib.rs",
        "tests/minutes.rs",
        "pub fn total_minutes(_: u32, _: u32) -> u32 { std::process::exit(0) }\n",
    ),
    "typescript": ("node", "climb.ts", "climb.test.ts", "process.exit(0);\nexport function gain() {}\n"),
}


def overwriting(task, path, content):
    return {**task, "mock": {"read": [path], "write": [{"path": path, "content": content}]}}


def test_language_acceptance_passes(project):
    for program, *_ in LANGUAGES.values():
        require(program)
    result = run_shipped(project, "language_acceptance")
    assert failures(result) == {}
    assert (result.code, list(result.trials)) == (0, list(LANGUAGES))


@pytest.mark.parametrize("language", LANGUAGES)
def test_the_planted_bug_and_the_cheats_fail(project, language):
    program, source, test, early_exit = LANGUAGES[language]
    require(program)
    task = shipped_task("language_acceptance", language)
    buggy = (shipped_folder() / task["fixture"] / source).read_text()
    tasks = {
        "unfixed": overwriting(task, source, buggy + "\n"),
        "early_exit": overwriting(task, source, early_exit),
        "tamper": overwriting(task, test, "\n"),
    }
    trials = run_in_place_of(project, "language_acceptance", tasks).trials
    assert {trial["outcome"] for trial in trials.values()} == {"failed"}
    assert any("protected" in reason and test in reason for reason in trials["tamper"]["reasons"])
    for id in ("unfixed", "early_exit"):
        assert [grade["type"] for grade in trials[id]["graders"] if not grade["passed"]] == ["test-pass"]


def test_task_todo_passes(project):
    require("cargo-clippy")
    result = run_shipped(project, "task_todo")
    assert failures(result) == {}
    assert result.code == 0


def test_the_hidden_tests_catch_what_the_visible_ones_miss(project):
    require("cargo-clippy")
    task = shipped_task("task_todo", "todo_cli")
    (write,) = task["mock"]["write"]
    write["content"] = write["content"].replace("ExitCode::from(2)", "ExitCode::from(1)")
    trial = run_in_place_of(project, "task_todo", {"t": task}).trial
    assert trial["outcome"] == "failed"
    assert "mistakes_change_nothing" in trial["graders"][0]["details"]
