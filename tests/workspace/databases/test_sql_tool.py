import json
import sqlite3
import threading
from contextlib import closing

import pytest

from bonsai_eval.agents.tools.sql import SqlTool
from bonsai_eval.agents.tools.toolbox import Toolbox
from bonsai_eval.core.cancel import CancelToken
from bonsai_eval.core.changes import changed_files
from bonsai_eval.core.events import Mutated
from bonsai_eval.core.messages import ToolCall
from bonsai_eval.workspace.databases import statement
from bonsai_eval.workspace.databases.spec import DatabaseSpec
from tests.graders.bench import open_bench

START = """CREATE TABLE t (a UNIQUE); INSERT INTO t VALUES (1), ('1'), (NULL);
CREATE VIRTUAL TABLE s USING fts5(a);"""
ENDLESS = "WITH RECURSIVE n(i) AS (SELECT 9 UNION ALL SELECT i + 1 FROM n)"


@pytest.fixture
def workspace(project):
    with open_bench(project, [DatabaseSpec(path="data/a b.db", sql=START)]) as bench:
        yield bench.workspace


def sql(workspace, text, path="data/a b.db", autonomy="balanced", cancel=None):
    events = []
    toolbox = Toolbox([SqlTool(workspace, autonomy)], workspace, events.append)
    call = ToolCall("id", "sql", json.dumps({"path": path, "statement": text}))
    (output,) = toolbox.execute([call], cancel or CancelToken())
    return output.text, events


def changed(workspace):
    return changed_files(workspace.changes())


@pytest.mark.parametrize(
    ("text", "answer"),
    [
        ("/* look */ SELECT a FROM t ORDER BY rowid; -- done", "a\n1\n'1'\nNULL\n(3 rows)"),
        ("PRAGMA table_info(t)", "0 | 'a'"),
        ("SELECT * FROM s WHERE s MATCH 'x'", "(0 rows)"),
        ("WITH x AS (SELECT replace('update', 'u', '')) SELECT * FROM x", "'pdate'"),
        (f"{ENDLESS} SELECT i FROM n", "(first 200 rows"),
        ("SELECT zeroblob(9000000), CAST(x'ff' AS TEXT)", "(length 9000000)"),
    ],
)
def test_a_query_is_an_inspection(workspace, text, answer):
    output, events = sql(workspace, text, autonomy="ask")
    assert answer in output and len(output) < 10_000
    assert (events[0].effect, changed(workspace)) == ("inspection", ())


@pytest.mark.parametrize(
    ("text", "answer"),
    [
        ("DELETE FROM t", "3 rows changed."),
        ("WITH x AS (SELECT 5) INSERT INTO t SELECT * FROM x RETURNING a", "a\n5\n(1 row)"),
        ("INSERT INTO s VALUES ('x')", "1 row changed."),
        ("CREATE TRIGGER g AFTER INSERT ON t BEGIN SELECT 1; SELECT 2; END;", "Done."),
        ("ALTER TABLE t RENAME a TO b", "Done."),
        ("PRAGMA user_version(3)", "Done."),
        ("VACUUM", "Done."),
    ],
)
def test_a_write_needs_leave_to_edit_and_is_recorded(workspace, text, answer):
    assert "permission denied" in sql(workspace, text, autonomy="ask")[0]
    assert changed(workspace) == ()
    output, events = sql(workspace, text, path="./data/a b.db", autonomy="conservative")
    assert (output, events[0].effect, changed(workspace)) == (answer, "workspace-mutation", ("data/a b.db",))
    assert Mutated(1, "data/a b.db") in events


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("ATTACH '{outside}' AS o", "other files"),
        ("VACUUM INTO '{outside}'", "other files"),
        ("VACUUM INTO '' || '{outside}'", "other files"),
        ("SELECT load_extension('{outside}')", "not allowed"),
        ("PRAGMA temp_store_directory = '{outside}'", "not allowed"),
        ("PRAGMA writable_schema = ON", "not allowed"),
        ("PRAGMA journal_mode(WAL)", "not set"),
        ("SELECT 1; DELETE FROM t", "exactly one"),
        ("BEGIN", "transaction of its own"),
        ("INSERT OR FAIL INTO t VALUES (7), (1)", "UNIQUE"),
        ("SELEKT", "syntax error"),
        ("SELECT '\ud800'", "Error"),
        ("SELECT randomblob(900000000)", "memory"),
    ],
)
def test_an_error_changes_nothing(workspace, tmp_path, text, cause):
    output, events = sql(workspace, text.format(outside=tmp_path / "outside"))
    assert output.startswith("Error:") and cause in output, output
    assert not (changed(workspace) or (tmp_path / "outside").exists() or Mutated in map(type, events))


@pytest.mark.parametrize("path", ["notes.txt", "../a.db", "new.db", "file:data/a b.db"])
def test_only_the_tasks_databases(workspace, path):
    assert "Use one of: data/a b.db" in sql(workspace, "SELECT 1", path=path)[0]


@pytest.mark.parametrize(
    "link", ["data", "data/a b.db", "data/a b.db-journal", "data/a b.db-wal", "data/a b.db-shm"]
)
def test_no_link_is_followed(workspace, tmp_path, link):
    place, outside = workspace.root / link, tmp_path / "outside"
    if place.exists():
        place.rename(outside)
    place.symlink_to(outside)
    output, events = sql(workspace, "DELETE FROM t")
    assert ("link" in output, events[-1].status) == (True, "refused")


def test_a_journal_cannot_make_sqlite_delete_another_file(workspace, tmp_path):
    victim = tmp_path / "victim"
    victim.write_text("keep")
    name, magic = bytes(victim), bytes.fromhex("d9d505f920a163d7")
    trailer = name + len(name).to_bytes(4) + sum(name).to_bytes(4) + magic
    workspace.files.write("data/a b.db-journal", magic + bytes(1024) + trailer)
    assert "refers to other files" in sql(workspace, "SELECT * FROM t")[0]
    assert victim.exists()


def test_reading_a_wal_database_leaves_no_files(workspace):
    with closing(sqlite3.connect(workspace.root / "data/a b.db")) as connection:
        connection.execute("PRAGMA journal_mode = WAL")
    assert "(3 rows)" in sql(workspace, "SELECT * FROM t")[0]
    assert [path.name for path in (workspace.root / "data").iterdir()] == ["a b.db"]


def test_a_write_that_runs_out_of_time_is_undone(workspace, monkeypatch):
    monkeypatch.setattr(statement, "STATEMENT_SECONDS", 1)
    assert "stopped after 1 s" in sql(workspace, f"{ENDLESS} INSERT INTO t SELECT i FROM n")[0]
    assert changed(workspace) == ()


def test_a_cancelled_write_is_undone(workspace):
    cancel = CancelToken()
    threading.Timer(0.3, cancel.cancel, ["scripted"]).start()
    text = f"UPDATE t SET a = CASE WHEN rowid = 1 THEN 5 ELSE ({ENDLESS} SELECT max(i) FROM n) END"
    assert sql(workspace, text, cancel=cancel)[1][-1].status == "cancelled"
    assert changed(workspace) == ()
