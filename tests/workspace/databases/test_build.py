import sqlite3
import subprocess
from contextlib import closing

import pytest

from bonsai_eval.core.errors import BonsaiError
from bonsai_eval.workspace.databases.diff import diff_databases
from bonsai_eval.workspace.databases.spec import DatabaseSpec, build_database
from bonsai_eval.workspace.databases.sql import ScriptStopped, run_script
from tests.support.programs import require

RICH = """
CREATE TABLE notes (id INTEGER PRIMARY KEY AUTOINCREMENT, body TEXT, data BLOB, size REAL); -- a comment; more
CREATE TABLE "odd; name" (note REFERENCES notes);
CREATE VIRTUAL TABLE search USING fts5(body);
CREATE VIRTUAL TABLE older USING fts4(body);
CREATE VIEW short AS SELECT * FROM notes WHERE length(body) < 9;
CREATE TRIGGER indexed AFTER INSERT ON notes BEGIN
    INSERT INTO search VALUES (CASE WHEN 1 THEN new.body END);
    INSERT INTO "odd; name" VALUES (new.id);
END;
INSERT INTO notes VALUES (1, 'café; it''s' || char(13, 10) || 'open', x'00ff', 0.1), (7, 'gone', NULL, 1e999);
DELETE FROM notes WHERE id = 7;
ANALYZE;
"""


def build(folder, trust_code=False, **source):
    target = folder / "out" / "built.db"
    build_database(DatabaseSpec(path="built.db", **source), folder, target, trust_code=trust_code)
    return target


def query(database, sql):
    with closing(sqlite3.connect(database)) as connection:
        return connection.execute(sql).fetchall()


@pytest.mark.full
@pytest.mark.parametrize("windows", [False, True])
def test_a_real_dump_gives_the_database_back(tmp_path, windows):
    program, original = require("sqlite3"), tmp_path / "original.db"
    subprocess.run([program, "-bail", original], input=RICH.encode(), check=True)
    dump = subprocess.run([program, original, ".dump"], capture_output=True, check=True).stdout
    (tmp_path / "dump.sql").write_bytes(b"\xef\xbb\xbf" + dump.replace(b"\n", b"\r\n") if windows else dump)
    built = build(tmp_path, file="dump.sql")
    assert not diff_databases(original, built)
    assert query(built, "SELECT count(*) FROM search WHERE search MATCH 'open'") == [(1,)]
    assert query(built, "INSERT INTO notes (body) VALUES ('next') RETURNING id") == [(8,)]


def test_inline_sql_equals_what_sqlite_makes_of_it_and_builds_alike_twice(tmp_path):
    with closing(sqlite3.connect(tmp_path / "original.db")) as original:
        original.executescript(RICH)
    first = build(tmp_path, sql=RICH).read_bytes()
    assert not diff_databases(tmp_path / "original.db", build(tmp_path, sql=RICH))
    assert build(tmp_path, sql=RICH).read_bytes() == first


def test_a_newer_programs_escapes(tmp_path):
    built = build(tmp_path, sql=r"CREATE TABLE t AS SELECT unistr('a\u000d\u000a\\u000a')")
    assert query(built, "SELECT * FROM t") == [("a\r\n\\u000a",)]


def test_another_builds_statistics_are_passed_over(tmp_path):
    dump = "CREATE TABLE t AS SELECT 1; INSERT INTO sqlite_stat4 VALUES ('t', 'i', 1, 0, 0, x'00');"
    assert query(build(tmp_path, sql=dump), "SELECT * FROM t") == [(1,)]


def test_an_open_database_is_copied_with_its_wal_and_left_alone(tmp_path):
    def state():
        return {path.name: (path.stat().st_mtime_ns, path.read_bytes()) for path in tmp_path.glob("live*")}

    with closing(sqlite3.connect(tmp_path / "live.db")) as live:
        live.executescript("PRAGMA journal_mode = WAL; CREATE TABLE t AS SELECT 42")
        before = state()
        built = build(tmp_path, file="live.db")
        assert state() == before
        sources = DatabaseSpec(path="a", file="live.db").source_files(tmp_path)
    assert [path.name for path in sources] == ["live.db", "live.db-wal"]
    assert list(built.parent.iterdir()) == [built]
    assert query(built, "SELECT * FROM t") == [(42,)]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"CREATE TABLE t (a);\n\n-- next\nINSERT INTO u VALUES (1);", "line 4: no such table: u"),
        (b"-- old line endings\rSELECT 1;\rSELEKT;", "line 3"),
        (b"", "no SQL statement"),
        (b"BEGIN; CREATE TABLE t (a);", "cut short"),
        (b"BEGIN; CREATE TABLE t (a);\nROLLBACK; -- due to errors\n", "damaged database"),
        (b".mode csv\nSELECT 1;", "`.mode` is a command of the sqlite3 program"),
        (b"\nSELECT 'caf\xe9';", "line 2: neither UTF-8"),
        ("SELECT 1;".encode("utf-16-le"), "UTF-16"),
        (b"SELECT 1;\nSELECT zeroblob(7e7);", "line 2: a value or row is over the limit of 64 MiB"),
        (b"ATTACH 'other.db' AS other;", "may not reach other files"),
        (b"VACUUM INTO 'other' || '.db';", "may not reach other files"),
    ],
)
def test_bad_sql_is_explained_at_load_and_at_build(tmp_path, monkeypatch, content, cause):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "seed.sql").write_bytes(content)
    (mistake,) = DatabaseSpec(path="a.db", file="seed.sql").mistakes(tmp_path)
    with pytest.raises(BonsaiError) as raised:
        build(tmp_path, file="seed.sql")
    assert cause in mistake.cause and cause in str(raised.value)
    assert [path.name for path in tmp_path.iterdir()] == ["seed.sql"]


ENDLESS = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n)"


@pytest.mark.parametrize("page_size", [512, 4096, 65536])
def test_a_script_gets_the_same_room_whatever_its_page_size(tmp_path, page_size):
    start = f"PRAGMA page_size = {page_size}; PRAGMA encoding = 'UTF-16le'; CREATE TABLE t (a);"
    with closing(sqlite3.connect(tmp_path / "a.db", isolation_level=None)) as connection:
        run_script(connection, start + "INSERT INTO t VALUES (zeroblob(7e5))", max_bytes=2**20)
        with pytest.raises(ScriptStopped, match="passes the limit"):
            run_script(connection, "INSERT INTO t VALUES (zeroblob(7e5))", max_bytes=2**20)
    assert query(tmp_path / "a.db", "SELECT * FROM pragma_page_size, pragma_encoding") == [
        (page_size, "UTF-16le")
    ]


@pytest.mark.parametrize("sql", [f"{ENDLESS} SELECT count(*) FROM n", "SELECT 1; SELECT 2"])
def test_a_script_is_stopped_within_a_statement_and_between_two(sql):
    with (
        closing(sqlite3.connect(":memory:")) as connection,
        pytest.raises(ScriptStopped, match="did not end"),
    ):
        run_script(connection, sql, seconds=0)


def test_sql_too_large_to_try_at_load_is_no_mistake(tmp_path):
    spec = DatabaseSpec(path="a.db", sql=f"CREATE TABLE t AS {ENDLESS} SELECT zeroblob(1e6) FROM n")
    assert not list(spec.mistakes(tmp_path))


@pytest.mark.parametrize("sources", [{}, {"sql": "SELECT 1", "factory": "gone:f"}])
def test_a_database_has_one_source(tmp_path, sources):
    assert "one source" in next(DatabaseSpec(path="a.db", **sources).mistakes(tmp_path)).cause


@pytest.fixture
def own_imports(monkeypatch):
    monkeypatch.setattr("sys.dont_write_bytecode", False)


def test_a_factory_is_not_even_imported_without_trust(tmp_path):
    (tmp_path / "seeds.py").write_text("open(__file__ + '.ran', 'w')")
    with pytest.raises(BonsaiError, match="--trust-evaluation-code"):
        build(tmp_path, factory="seeds:make")
    assert [path.name for path in tmp_path.iterdir()] == ["seeds.py"]


def test_two_suites_each_get_their_own_factory(tmp_path, own_imports):
    for name in ("one", "two"):
        folder = tmp_path / name
        folder.mkdir()
        (folder / "figures.py").write_text(f"NAME = {name!r}")
        (folder / "seeds.py").write_text(
            "def make(db):\n import figures\n db.execute('CREATE TABLE t (a)')\n"
            " db.execute('INSERT INTO t VALUES (?)', [figures.NAME])"
        )
        assert query(build(folder, True, factory="seeds:make"), "SELECT * FROM t") == [(name,)]
        assert not (folder / "__pycache__").exists()


@pytest.mark.parametrize(
    ("reference", "code", "cause"),
    [
        ("seeds:make", "def make(db):\n 1 / 0", "seeds.py:2: ZeroDivisionError"),
        ("seeds:make", "raise SystemExit(0)", "importing `seeds` failed"),
        ("seeds:make", "def maker(db): pass", "did you mean `maker`"),
        ("seeds:make", "make = 1", "not a function"),
        ("json:make", "def make(db): pass", "rename yours"),
    ],
)
def test_a_broken_factory_is_explained(tmp_path, own_imports, reference, code, cause):
    (tmp_path / f"{reference.partition(':')[0]}.py").write_text(code)
    with pytest.raises(BonsaiError, match=cause):
        build(tmp_path, True, factory=reference)
