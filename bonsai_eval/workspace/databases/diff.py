"""Comparing two SQLite databases, in memory that does not grow with their size."""

import marshal
import sqlite3
import tempfile
import time
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import closing
from itertools import zip_longest
from pathlib import Path

from bonsai_eval.core.cancel import CancelToken
from bonsai_eval.workspace.databases.difference import Difference, Row, SchemaChange, TableChange
from bonsai_eval.workspace.databases.reader import Definition, Reader, read_copy
from bonsai_eval.workspace.databases.sql_text import fold, tokens
from bonsai_eval.workspace.databases.storage import UnusableDatabase

SAMPLE_ROWS = 5
# From version 3 on, marshal's bytes depend on which values happen to be the same object.
_MARSHAL_VERSION = 2

_TALLY = """
CREATE TABLE net AS
    SELECT key, row, sum(side) AS surplus, min(rowid) AS position FROM unmatched GROUP BY row HAVING surplus;
CREATE INDEX by_key ON net (key, surplus) WHERE key NOT NULL;
CREATE VIEW changed AS
    SELECT old.row AS old, new.row AS new, old.position FROM net AS old JOIN net AS new USING (key)
    WHERE old.surplus < 0 AND new.surplus > 0;
CREATE VIEW unpaired AS
    SELECT * FROM net WHERE NOT EXISTS
        (SELECT 1 FROM net AS other WHERE other.key = net.key AND other.surplus * net.surplus < 0);
"""


def diff_databases(
    expected: Path,
    actual: Path,
    *,
    ignore_tables: Collection[str] = (),
    ignore_columns: Collection[str] = (),
    timeout: float = float("inf"),
    cancel: CancelToken | None = None,
) -> Difference:
    """Compare schemas, and each table's rows as a multiset. Neither database is modified.

    `ignore_columns` holds `column` or `table.column`. Raises UnusableDatabase, TimeoutError or Cancelled.
    """
    token = cancel or CancelToken()
    deadline = time.monotonic() + timeout

    def should_stop() -> bool:
        return token.cancelled or time.monotonic() > deadline

    try:
        with (
            tempfile.TemporaryDirectory(prefix="bonsai-diff-") as temp,
            read_copy(expected, Path(temp, "expected.db"), should_stop) as old,
            read_copy(actual, Path(temp, "actual.db"), should_stop) as new,
        ):
            return _compare(
                old, new, set(map(fold, ignore_tables)), set(map(fold, ignore_columns)), should_stop
            )
    except (UnusableDatabase, sqlite3.OperationalError):
        token.check()
        if should_stop():
            raise TimeoutError from None
        raise


def _compare(
    old: Reader,
    new: Reader,
    ignore_tables: set[str],
    ignore_columns: set[str],
    should_stop: Callable[[], bool],
) -> Difference:
    expected, actual = (
        {key: entry for key, entry in reader.definitions().items() if fold(entry.table) not in ignore_tables}
        for reader in (old, new)
    )
    pairs = [(expected.get(key), actual.get(key)) for key in sorted(expected.keys() | actual.keys())]
    schema = tuple(change for pair in pairs if (change := _schema_change(*pair)))
    tables = []
    for before, after in pairs:
        if not (before and after and before.kind == "table"):
            continue
        if schema and tokens(after.sql)[:2] == ["create", "virtual"]:
            continue  # Under another schema it may draw its rows from an endless view.
        is_key = old.columns(before.name)
        shared = set(map(fold, new.columns(after.name)))
        columns = tuple(
            column
            for column in is_key
            if fold(column) in shared and not {fold(column), fold(f"{before.name}.{column}")} & ignore_columns
        )
        key = tuple(column for column in is_key if is_key[column])
        rows = old.rows(before.name, columns), new.rows(after.name, columns)
        if table := _table_change(
            before.name, columns, key if set(key) <= set(columns) else (), *rows, should_stop
        ):
            tables.append(table)
    return Difference(schema, tuple(tables))


def _schema_change(before: Definition | None, after: Definition | None) -> SchemaChange | None:
    known = before or after
    if known is None or (before and after and tokens(before.sql) == tokens(after.sql)):
        return None
    return SchemaChange(known.kind, known.name, before.sql if before else None, after.sql if after else None)


def _table_change(
    name: str,
    columns: tuple[str, ...],
    key: tuple[str, ...],
    expected: Iterable[Row],
    actual: Iterable[Row],
    should_stop: Callable[[], bool],
) -> TableChange | None:
    # A nameless database is a temporary one, which spills to disk.
    with closing(sqlite3.connect("")) as scratch:
        scratch.set_progress_handler(should_stop, 10_000)
        scratch.executescript("PRAGMA journal_mode = OFF; CREATE TABLE unmatched (key, row, side)")
        unmatched = _unmatched(expected, actual, [columns.index(column) for column in key])
        if not scratch.executemany("INSERT INTO unmatched VALUES (?, ?, ?)", unmatched).rowcount:
            return None
        scratch.executescript(_TALLY)
        added, added_rows = _unpaired(scratch, 1)
        removed, removed_rows = _unpaired(scratch, -1)
        (changed,) = scratch.execute("SELECT count(*) FROM changed").fetchone()
        first = scratch.execute("SELECT old, new FROM changed ORDER BY position LIMIT ?", [SAMPLE_ROWS])
        changed_rows = tuple((marshal.loads(old), marshal.loads(new)) for old, new in first)
    if not (added or removed or changed):
        return None
    return TableChange(name, columns, key, added, removed, changed, added_rows, removed_rows, changed_rows)


def _unmatched(
    expected: Iterable[Row], actual: Iterable[Row], key: Sequence[int]
) -> Iterator[tuple[bytes | None, bytes, int]]:
    """Rows that lie side by side cancel at once. As bytes they have no collation, and 1 is not 1.0."""
    for old, new in zip_longest(expected, actual):
        old_bytes, new_bytes = marshal.dumps(old, _MARSHAL_VERSION), marshal.dumps(new, _MARSHAL_VERSION)
        if old_bytes != new_bytes:
            if old is not None:
                yield _identity(old, key), old_bytes, -1
            if new is not None:
                yield _identity(new, key), new_bytes, 1


def _identity(row: Row, key: Sequence[int]) -> bytes | None:
    values = [row[index] for index in key]
    return marshal.dumps(values, _MARSHAL_VERSION) if values and None not in values else None


def _unpaired(scratch: sqlite3.Connection, side: int) -> tuple[int, tuple[Row, ...]]:
    rows = f"FROM unpaired WHERE surplus * {side} > 0"
    (total,) = scratch.execute(f"SELECT coalesce(sum(abs(surplus)), 0) {rows}").fetchone()
    first = scratch.execute(f"SELECT row, abs(surplus) {rows} ORDER BY position LIMIT {SAMPLE_ROWS}")
    sample = [marshal.loads(row) for row, copies in first for _ in range(min(copies, SAMPLE_ROWS))]
    return total, tuple(sample[:SAMPLE_ROWS])
