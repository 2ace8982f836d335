"""A store, report and baseline made by commit 6d0c210, whose stores had version 1."""

import json
import os
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest

from bonsai_eval.core.errors import BonsaiError
from bonsai_eval.store.query import run_query
from bonsai_eval.store.store import Store
from tests.store.samples import stored, trial
from tests.support.project import REPOSITORY, task

VIOLATION = "score 50% is below the floor of 100%: b passed 0/1 (was 1/1)"


@pytest.fixture
def run(project):
    shutil.copytree(REPOSITORY / "tests/released/gate", project.root, dirs_exist_ok=True)
    (folder,) = project.root.glob("runs/*")
    return folder


def python(code, *arguments):
    command = [sys.executable, "-c", code, *map(str, arguments)]
    return subprocess.run(command, cwd=REPOSITORY, capture_output=True, text=True)


def layout(run):
    """The version, then each table's kind, columns and keys, and each view's SQL."""
    queries = (
        "SELECT name, type, wr FROM pragma_table_list WHERE schema = 'main'",
        'SELECT t.name, cid, c.name, c.type, "notnull" OR pk, dflt_value, pk '
        "FROM sqlite_master AS t, pragma_table_info(t.name) AS c",
        'SELECT t.name, i."unique", c.seqno, c.name '
        "FROM sqlite_master AS t, pragma_index_list(t.name) AS i, pragma_index_info(i.name) AS c",
        "SELECT name, replace(replace(sql, char(10), ''), ' ', '') FROM sqlite_master WHERE type = 'view'",
    )
    with closing(sqlite3.connect(run / "storage/bonsai.db")) as store:
        return store.execute("PRAGMA user_version").fetchone()[0], [set(store.execute(q)) for q in queries]


def files(run):
    return {path: path.read_bytes() for path in run.rglob("*") if path.is_file()}


def contents(run, tables):
    found = {}
    for table in tables:
        with run_query(run, f"SELECT * FROM {table}") as (columns, rows):
            found[table] = columns, list(rows)
    return found


def test_it_is_read_unchanged_with_the_verdict_of_its_report(project, run):
    before = files(run)
    shown = project.bonsai("eval", "show", run, "--json")
    assert (shown.outcomes, shown.report["baseline"]["violations"]) == (
        {"a": "passed", "b": "failed"},
        [VIOLATION],
    )
    report = json.loads(before[run / "report.json"])
    for key in ("tasks", "score", "usage", "reliability", "provenance", "baseline"):
        assert shown.report[key] == report[key]
    assert files(run) == before


def test_a_reader_sees_the_tables_and_columns_of_a_new_store(run, tmp_path):
    stored(tmp_path / "new", [trial()]).close()
    with run_query(tmp_path / "new", "tables") as (_, rows):
        tables = [name for name, _, _ in rows]
    old, new = contents(run, tables), contents(tmp_path / "new", tables)
    assert {name: old[name][0] for name in tables} == {name: new[name][0] for name in tables}
    assert (len(old["trials"][1]), old["endings"][1]) == (2, [])


@pytest.mark.parametrize("upgraded", [False, True])
def test_the_zeros_that_an_import_stored_are_unknown(run, upgraded):
    with closing(sqlite3.connect(next(run.rglob("bonsai.db")))) as connection, connection:
        connection.execute("UPDATE trials SET logical_turns = 0, repair_turns = 0, duration_ms = 0")
        connection.execute(
            "UPDATE trial_records SET entry = json_set(entry, '$.budget.metrics.logical_turns', NULL, "
            "'$.repair_turns', NULL, '$.duration_ms', NULL) WHERE position = 0"
        )
    with Store.open(run, writable=upgraded) as store:
        figures = [(each.logical_turns, each.repair_turns, each.duration_ms) for each in store.summaries()]
    assert figures == [(None, None, None), (0, 0, 0)]


READ_WITHOUT_WRITE_ACCESS = """
import os, sys
from pathlib import Path
from bonsai_eval.store.query import run_query
from bonsai_eval.store.store import Store

def read(run):
    with Store.open(run) as store, run_query(run, "SELECT * FROM transcript LEFT JOIN endings") as (_, rows):
        return store.info, store.ending(), [(store.trial(id), store.entry(id)) for id in "ab"], list(rows)

writable, read_only = map(Path, sys.argv[1:])
expected = read(writable)  # This also loads every module, while their folders can still be read.
if os.getuid() == 0:
    os.setuid(65534)
assert not os.access(read_only / "storage", os.W_OK)
print(read(read_only) == expected, [trial.outcome for trial, _ in expected[2]], "alembic" in sys.modules)
"""


def test_it_opens_whole_in_a_read_only_folder(run):
    # pytest's own folders are closed to the unprivileged user that root must become.
    with TemporaryDirectory() as folder:
        os.chmod(folder, 0o755)
        copy = shutil.copytree(run, Path(folder, "run"))
        for path in (copy, *copy.rglob("*")):
            path.chmod(0o555)
        process = python(READ_WITHOUT_WRITE_ACCESS, run, copy)
    assert process.stdout == "True ['passed', 'failed'] False\n", process.stderr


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
    monkeypatch.setattr(Store, "_insert", full)
    with Store.open(run, writable=True) as store:
        with pytest.raises(BonsaiError, match="full"):
            store.set_ending(None, "stopped")
        assert layout(run) == before and before[0] == 1
        assert store.ending() is None
        monkeypatch.undo()
        store.set_ending(None, "stopped")
    with Store.open(run) as store:
        assert store.ending() == (None, "stopped")


KILLED_WHILE_UPGRADING = """
import os, sys
from pathlib import Path
from bonsai_eval.store import migrations
from bonsai_eval.store.store import Store
upgrade = migrations.upgrade
migrations.upgrade = lambda *arguments: (upgrade(*arguments), os.kill(os.getpid(), 9))
Store.open(Path(sys.argv[1]), writable=True).add_spend(1)
"""


def test_a_kill_during_the_upgrade_leaves_version_1_and_the_next_keeps_every_row(run):
    before = layout(run)
    rows = contents(run, [name for name, _, _ in before[1][0] if not name.startswith("sqlite_")])
    assert python(KILLED_WHILE_UPGRADING, run).returncode == -9
    assert layout(run) == before
    with Store.open(run, writable=True) as store:
        store.set_ending(None, None)
    assert layout(run)[0] == 3 and contents(run, rows) == rows
