"""A run and a baseline of the release whose stores had version 1."""

import shutil
import sqlite3
from contextlib import closing

import pytest

from bonsai_eval.core.errors import BonsaiError
from bonsai_eval.store.store import Store
from tests.support.project import REPOSITORY, task

VIOLATION = "score 50% is below the floor of 100%: b passed 0/1 (was 1/1)"


@pytest.fixture
def run(project):
    shutil.copytree(REPOSITORY / "tests/released/gate", project.root, dirs_exist_ok=True)
    (folder,) = project.root.glob("runs/*")
    return folder


def layout(run):
    with closing(sqlite3.connect(run / "storage/bonsai.db")) as store:
        tables = store.execute("SELECT type, name, sql FROM sqlite_master ORDER BY name").fetchall()
        return store.execute("PRAGMA user_version").fetchone()[0], tables


def test_it_is_read_unchanged_with_the_verdict_of_its_report(project, run):
    stored = (run / "storage/bonsai.db").read_bytes()
    for path in (*run.rglob("*"), run):
        path.chmod(0o555)
    try:
        shown = project.bonsai("eval", "show", run, "--json")
    finally:
        for path in (run, *run.rglob("*")):
            path.chmod(0o755)
    assert (shown.outcomes, shown.report["baseline"]["violations"]) == (
        {"a": "passed", "b": "failed"},
        [VIOLATION],
    )
    assert (run / "storage/bonsai.db").read_bytes() == stored


def test_its_baseline_gates_and_says_what_it_cannot_see(project, run):
    flags = ["--baseline", "baseline.toml"]
    broken = project.bonsai("eval", "--suite", "suite.toml", "--json", *flags)
    assert (broken.code, broken.report["baseline"]["violations"]) == (1, [VIOLATION])
    mended = project.run(task("a"), task("b"), flags=flags)
    assert mended.code == 0 and "lacks its tasks' digests" in mended.report["baseline"]["notes"][0]
    assert project.bonsai("eval", "compare", run, mended.folder, "--json").report["fixed"][0]["id"] == "b"


def test_resuming_it_upgrades_it_to_a_new_stores_layout(project, run):
    resumed = project.bonsai(
        "eval", "--resume", run, "--suite", "suite.toml", "--baseline", "baseline.toml", "--json"
    )
    assert resumed.query("SELECT gate_passed, json_extract(gate, '$.violations[0]') FROM endings") == [
        (0, VIOLATION)
    ]
    assert resumed.report["provenance"]["tasks"].keys() == {"a", "b"}
    assert layout(run) == layout(project.run(task()).folder)


def test_an_upgrade_that_fails_leaves_version_1(run, monkeypatch):
    def full(*_):
        raise sqlite3.OperationalError("database or disk is full")

    before = layout(run)
    monkeypatch.setattr("bonsai_eval.store.store.insert", full)
    with Store.open(run, writable=True) as store, pytest.raises(BonsaiError, match="full"):
        store.set_ending(None, "stopped")
    assert layout(run) == before and before[0] == 1
