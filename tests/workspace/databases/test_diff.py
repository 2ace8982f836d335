import sqlite3
import tempfile
from collections import Counter
from contextlib import closing
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bonsai_eval.core.cancel import Cancelled, CancelToken
from bonsai_eval.workspace.databases.diff import diff_databases


def diff(*scripts, **options):
    with tempfile.TemporaryDirectory() as temp:
        paths = Path(temp, "expected.db"), Path(temp, "actual.db")
        for path, script in zip(paths, scripts, strict=True):
            with closing(sqlite3.connect(path)) as connection:
                connection.create_collation("ours", lambda a, b: 0)
                connection.executescript(f"PRAGMA synchronous = OFF; {script}")
        return diff_databases(*paths, **options)


def table(rows, columns="a"):
    return f"CREATE TABLE t ({columns});" + "".join(f"INSERT INTO t VALUES ({row});" for row in rows)


VALUES = [
    "NULL",
    "1",
    "1.0",
    "'1'",
    "x'31'",
    "''",
    "'a'",
    "'A'",
    "'a '",
    "CAST(x'610062' AS TEXT)",
    "CAST(x'ff' AS TEXT)",
    "1e999",
]
ROWS = st.lists(st.sampled_from(VALUES), max_size=8)


@settings(max_examples=60)
@given(ROWS, ROWS, st.sampled_from(["NOCASE", "RTRIM", "ours"]))
def test_rows_are_compared_as_exact_multisets(expected, actual, collation):
    tables = diff(*(table(rows, f"a COLLATE {collation}") for rows in (expected, actual))).tables
    added, removed = (
        (Counter(actual) - Counter(expected)).total(),
        (Counter(expected) - Counter(actual)).total(),
    )
    assert [(t.added, t.removed, t.changed) for t in tables] == (
        [(added, removed, 0)] if added or removed else []
    )


def test_rows_with_one_key_are_shown_as_changed():
    columns = "id TEXT PRIMARY KEY, total"
    found = diff(
        table(["'a', 1", "'b', 2", "'c', 3"], columns), table(["'d', NULL", "'b', 2.0", "'a', 1"], columns)
    )
    assert list(found.lines()) == [
        "table t: 1 row added, 1 row removed, 1 row changed",
        "  added (not expected): id='d', total=NULL",
        "  removed (expected): id='c', total=3",
        "  changed id='b': total expected 2, actual 2.0",
    ]


SEARCH = "CREATE VIRTUAL TABLE s USING fts5(a); INSERT INTO s VALUES ('x');"


@pytest.mark.parametrize(
    ("expected", "actual", "summary"),
    [
        (table("123"), table("312"), ""),
        (table(["'é'"]), "PRAGMA encoding = 'UTF-16';" + table(["'é'"]) + "ANALYZE", ""),
        (
            "CREATE TABLE t (a, b INT, UNIQUE (a))",
            'create table u("a", /* c */ unique(a)); ALTER TABLE u ADD B int; ALTER TABLE u RENAME TO t',
            "",
        ),
        (table([], "a DEFAULT 'x'"), table([], "a DEFAULT 'X'"), "table t changed"),
        (table([], "a CHECK (a > 0)"), table([]), "table t changed"),
        (table("1"), table(["2, 0"], "a, b"), "table t changed; t: 1 row added, 1 row removed"),
        (
            table([]) + "CREATE INDEX i ON t (a)",
            table([]) + "CREATE VIEW v AS SELECT 1",
            "index i removed; view v added",
        ),
        (table([]), table([]) + "CREATE TRIGGER t AFTER INSERT ON t BEGIN SELECT 1; END", "trigger t added"),
        (SEARCH, SEARCH + "INSERT INTO s VALUES ('y'); DELETE FROM s WHERE a = 'y'", ""),
        (SEARCH, SEARCH + "UPDATE s SET a = 'y'", "s: 1 row added, 1 row removed"),
    ],
)
def test_summary(expected, actual, summary):
    assert diff(expected, actual).summary() == summary


@pytest.mark.parametrize(
    ("options", "differs"),
    [
        ({"ignore_columns": ["at"]}, False),
        ({"ignore_columns": ["T.At"]}, False),
        ({"ignore_columns": ["id", "at"]}, False),
        ({"ignore_tables": ["T"]}, False),
        ({"ignore_columns": ["other.at"]}, True),
        ({"ignore_columns": ["id"]}, True),
    ],
)
def test_ignoring(options, differs):
    assert bool(diff(*(table([row], "id PRIMARY KEY, at") for row in ("1, 5", "1, 6")), **options)) == differs


def test_rows_still_count_when_every_column_is_ignored():
    assert diff(table("1"), table("12"), ignore_columns=["a"]).summary() == "t: 1 row added"


def test_a_comparison_can_be_stopped():
    endless = (
        "CREATE VIEW v AS WITH RECURSIVE n(a) AS (SELECT 1 UNION ALL SELECT a + 1 FROM n) SELECT a FROM n;"
        "CREATE VIRTUAL TABLE s USING fts5(a, content=v, content_rowid=a)"
    )
    with pytest.raises(TimeoutError):
        diff(endless, endless, timeout=0.05)
    cancel = CancelToken()
    cancel.cancel("shutdown")
    with pytest.raises(Cancelled):
        diff(endless, endless, cancel=cancel)
