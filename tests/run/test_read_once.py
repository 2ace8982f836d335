"""Editing a run's inputs while it goes on changes no verdict. The first trial does the editing."""

import hashlib
import shlex
import sqlite3
from contextlib import closing

import pytest

from bonsai_eval import run_suite
from tests.support.project import Project, call, script, task

CHECKS = "def right(trial):\n    from lib.answers import WORD\n    return WORD in trial.reply\n"
FILES = {
    "hidden/check.sh": "grep -q first notes.txt\n",
    "store/want.txt": "first\n",
    "checks.py": CHECKS,
    "lib/answers.py": "WORD = 'Done'\n",
    "agent/main.sh": 'cd "$BONSAI_TARGET_ROOT"; cat dist/word node_modules/word shared/word ~/word\n',
    "agent/.gitignore": "dist\n",
    "agent/dist/word": "built ",
    "agent/node_modules/word": "installed ",
    "shared/word": "shared ",
    "home/word": "given",
}
EDITS = {
    "rewritten": "for f in hidden/* store/want.txt checks.py lib/*.py agent/main.sh agent/dist/* home/*"
    " gold.db*; do echo broken > $f; done; echo other > new; mv new agent/node_modules/word",
    "removed": "rm -r hidden store want.txt checks.py lib agent home gold.db*",
}
TABLE = "CREATE TABLE t(a); INSERT INTO t VALUES (1);"


@pytest.mark.parametrize("edit", EDITS)
def test_every_later_trial_gets_what_was_there_at_the_start(project, edit):
    for name, text in FILES.items():
        project.write(name, text)
    (project.root / "want.txt").symlink_to("store/want.txt")
    (project.root / "agent/shared").symlink_to("../shared")
    editing = call("bash", command=f"cd {shlex.quote(str(project.root))} && {EDITS[edit]} && touch edited")
    graders = {
        "hidden": {"type": "test-pass", "command": "sh check.sh", "hidden": "hidden"},
        "expected": {"type": "file-state", "path": "notes.txt", "exact_file": "want.txt"},
        "python": {"type": "python", "entry": "checks:right"},
    }
    database = {"type": "sqlite-diff", "path": "a.db", "expected": "gold.db"}
    says = {"type": "assertion", "contains": ["built installed shared given"]}
    with closing(sqlite3.connect(project.root / "gold.db")) as open_database:  # Its rows are in the WAL.
        open_database.executescript(f"PRAGMA journal_mode = WAL; {TABLE}")
        result = project.run(
            task("edits", autonomy="yolo", mock=script(editing)),
            *(task(id, graders=[grader]) for id, grader in graders.items()),
            task("database", databases=[{"path": "a.db", "sql": TABLE}], graders=[database]),
            task("agent", agent="mine", graders=[says], mock={"expects_prompt": False}),
            agents={"mine": {"root": "agent", "command": ["sh", "{root}/main.sh"], "files": {".": "home"}}},
            flags=["--sandbox", "none", "--jobs", "1", "--trust-evaluation-code"],
        )
    assert (project.root / "edited").exists()
    assert {id: trial["reasons"] for id, trial in result.trials.items() if trial["outcome"] != "passed"} == {}
    assert len(result.trials) == 6
    recorded = result.report["provenance"]["grader_files"] | result.report["provenance"]["evaluation_code"]
    for name in ("hidden/check.sh", "checks.py", "lib/answers.py"):
        assert recorded[name] == hashlib.sha256(FILES[name].encode()).hexdigest()


def test_a_run_does_not_resume_with_another_late_import(project):
    project.write("checks.py", CHECKS)
    project.write("lib/answers.py", "WORD = 'Done'\n")
    project.run(
        task(graders=[{"type": "python", "entry": "checks:right"}]), flags=["--trust-evaluation-code"]
    )
    project.write("lib/answers.py", "WORD = 'Other'\n")
    assert "`lib/answers.py` changed" in project.bonsai("eval", "--resume", "latest").stderr


def test_a_second_run_in_one_process_reads_the_code_again(tmp_path):
    project = Project(tmp_path / "p")
    suite = project.suite(task(graders=[{"type": "python", "entry": "twice:right"}]))
    outcomes = []
    for answer in (True, False):
        project.write("twice.py", f"def right(trial):\n    return {answer}\n")
        run = run_suite(suite, out=tmp_path / "out", trust_evaluation_code=True)
        outcomes += [trial.outcome for trial in run.trials]
    assert outcomes == ["passed", "failed"]
