"""Comparing two SQLite databases, in memory that does not grow with their size.

Each is read from a private copy, since the agent's may be damaged or hostile. Rows that differ are collected
in a temporary database, where `_TALLY` cancels equal ones and pairs the rest by primary key.
"""

import marshal
import sqlite3
import tempfile
import time
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import pairwise, zip_longest
from operator import eq
from pathlib import Path
from typing import Any, NamedTuple

from bonsai_eval.core.cancel import CancelToken
from bonsai_eval.core.text import abridged, contrasted, count, in_full, joined
from bonsai_eval.core.trial import Mismatch
from bonsai_eval.workspace.databases.sql import fold, identifier, tokens
from bonsai_eval.workspace.databases.storage import MAX_VALUE_BYTES, UnusableDatabase, cause_of, snapshot

Value = None | int | float | str | bytes
Row = tuple[Value, ...]

_MAX_SHOWN = 20
_MAX_VALUE = 60
_MAX_SQL = 1000
_ROWS_SHOWN = 5

# Rows past those shown are kept for a reader who asks, while they are few and small.
SAMPLE_ROWS = 200
_SAMPLE_BYTES = 2**20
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


@dataclass(frozen=True, slots=True)
class SchemaChange:
    kind: str  # table, index, view or trigger.
    name: str
    expected: str | None  # Its SQL, if it is there.
    actual: str | None

    @property
    def action(self) -> str:
        return "added" if self.expected is None else "removed" if self.actual is None else "changed"

    def findings(self) -> Iterator[Mismatch | str]:
        heading = f"{self.kind} {self.name} {self.action}"
        old, new = (" ".join((sql or "").split()) for sql in (self.expected, self.actual))
        wanted, found = contrasted(old, new, _MAX_SQL)
        sides = [f"  {side}: {sql}" for side, sql in (("expected", wanted), ("actual", found)) if sql]
        absent = f"no such {self.kind}"
        yield Mismatch(wanted or absent, found or absent, "\n".join([heading, *sides]), heading)


@dataclass(frozen=True, slots=True)
class TableChange:
    """The counts are exact; the rows are the first few. An added row is in the actual database alone."""

    name: str
    columns: tuple[str, ...]
    key: tuple[str, ...]
    added: int
    removed: int
    changed: int
    added_rows: tuple[Row, ...]
    removed_rows: tuple[Row, ...]
    changed_rows: tuple[tuple[Row, Row], ...]  # Expected, then actual.

    def summary(self) -> str:
        counts = {"added": self.added, "removed": self.removed, "changed": self.changed}
        return f"{self.name}: " + ", ".join(f"{count(n, 'row')} {verb}" for verb, n in counts.items() if n)

    def findings(self) -> Iterator[Mismatch | str]:
        yield f"table {self.summary()}"
        kinds = [
            [self._added(row) for row in self.added_rows],
            [self._removed(row) for row in self.removed_rows],
            [self._changed(*rows) for rows in self.changed_rows],
        ]
        shown = [row for rows in kinds for row in rows[:_ROWS_SHOWN]]
        yield from shown
        if rest := self.added + self.removed + self.changed - len(shown):
            others = [str(row) for rows in kinds for row in rows[_ROWS_SHOWN:]]
            beyond = [f"  and {rest - len(others):,} more"] if rest > len(others) else []
            yield abridged(f"  and {rest:,} more", "\n".join([*others, *beyond]))

    def _added(self, row: Row) -> Mismatch:
        """In a table without a key a changed row is added and removed, so it is set beside the nearest."""
        sentence = f"  added (not expected): {self._cells(row, self.columns)}"
        if self.key or not self.removed_rows:
            return Mismatch(f"no such row in {self.name}", self._cells(row, self.columns), sentence)
        nearest = max(self.removed_rows, key=lambda other: sum(map(eq, other, row)))
        pairs = zip(self.columns, map(_literals, nearest, row), strict=True)
        wanted, found = zip(*((f"{column}={a}", f"{column}={b}") for column, (a, b) in pairs), strict=True)
        subject = f"an added row of {self.name}, beside the nearest that was removed"
        return Mismatch(", ".join(wanted), ", ".join(found), sentence, subject)

    def _removed(self, row: Row) -> Mismatch:
        cells = self._cells(row, self.columns)
        return Mismatch(cells, f"no such row in {self.name}", f"  removed (expected): {cells}")

    def _changed(self, expected: Row, actual: Row) -> Mismatch:
        cells = [
            (column, *_literals(wanted, found))
            for column, wanted, found in zip(self.columns, expected, actual, strict=True)
            if repr(wanted) != repr(found)
        ]
        key = self._cells(expected, self.key)
        said = "; ".join(f"{column} expected {wanted}, actual {found}" for column, wanted, found in cells)
        wanted, found = (", ".join(f"{cell[0]}={cell[side]}" for cell in cells) for side in (1, 2))
        return Mismatch(wanted, found, f"  changed {key}: {said}", f"the row of {self.name} with {key}")

    def _cells(self, row: Row, columns: tuple[str, ...]) -> str:
        pairs = zip(self.columns, row, strict=True)
        return ", ".join(f"{column}={_literal(value)}" for column, value in pairs if column in columns)


@dataclass(frozen=True, slots=True)
class Difference:
    """How one database differs from another. It is false if they are equal."""

    schema: tuple[SchemaChange, ...]
    tables: tuple[TableChange, ...]

    def __bool__(self) -> bool:
        return bool(self.schema or self.tables)

    def summary(self) -> str:
        parts = [f"{change.kind} {change.name} {change.action}" for change in self.schema]
        parts += [table.summary() for table in self.tables]
        return "; ".join(parts[:3]) + (f"; and {len(parts) - 3:,} more" if len(parts) > 3 else "")

    def findings(self) -> Iterator[Mismatch | str]:
        changes: list[SchemaChange | TableChange] = [*self.schema, *self.tables]
        for change in changes[:_MAX_SHOWN]:
            yield from change.findings()
        if rest := changes[_MAX_SHOWN:]:
            others = joined([finding for change in rest for finding in change.findings()])
            yield abridged(f"and {len(rest):,} more differences", in_full(others))

    def lines(self) -> Iterator[str]:
        return map(str, self.findings())


def _literal(value: Value) -> str:
    if value is None:
        return "NULL"
    if isinstance(value, int | float):
        return repr(value)
    shown = repr(value[:_MAX_VALUE]) if isinstance(value, str) else _blob(value[:_MAX_VALUE])
    return shown if len(value) <= _MAX_VALUE else f"{shown}... (length {len(value):,})"


def _literals(expected: Value, actual: Value) -> tuple[str, str]:
    if isinstance(expected, str) and isinstance(actual, str):
        return contrasted(expected, actual, _MAX_VALUE, repr)
    if isinstance(expected, bytes) and isinstance(actual, bytes):
        return contrasted(expected, actual, _MAX_VALUE, _blob)
    return _literal(expected), _literal(actual)


def _blob(value: bytes) -> str:
    return f"x'{value.hex()}'"


class Definition(NamedTuple):
    kind: str
    name: str
    table: str
    sql: str


class Reader:
    """Reads one database, and reports every error as UnusableDatabase."""

    def __init__(self, source: Path, connection: sqlite3.Connection) -> None:
        self._source = source
        self._connection = connection

    def check_pages(self) -> None:
        self._stand_in_for_collations()
        ((finding,),) = self._query("PRAGMA quick_check(1)")
        if finding != "ok":
            raise UnusableDatabase(self._source, f"is corrupt: {finding.splitlines()[-1]}")

    def definitions(self) -> dict[tuple[str, str], Definition]:
        """The schema by kind and folded name, without SQLite's own tables and those behind virtual ones."""
        shadows = {row[1] for row in self._query("PRAGMA table_list") if row[2] == "shadow"}
        return {
            (entry.kind, fold(entry.name)): entry
            for entry in self._schema()
            if not (
                entry.kind == "table" and (fold(entry.name).startswith("sqlite_") or entry.name in shadows)
            )
        }

    def columns(self, table: str) -> dict[str, bool]:
        """Each visible column, and whether it is part of the primary key."""
        described = self._query(f"PRAGMA table_xinfo({identifier(table)})")
        return {name: bool(key) for _, name, _, _, _, key, hidden in described if hidden != 1}

    def rows(self, table: str, columns: Sequence[str]) -> Iterator[Row]:
        """Read rows from the table itself, since an index could have been made to disagree with it."""
        selected = ", ".join(map(identifier, columns)) or "NULL"
        rows = self._query(f"SELECT {selected} FROM {identifier(table)} NOT INDEXED")
        return rows if columns else (() for _ in rows)

    def _schema(self) -> Iterator[Definition]:
        columns = ", ".join(
            f"coalesce(CAST({name} AS TEXT), '')" for name in ("type", "name", "tbl_name", "sql")
        )
        return map(Definition._make, self._query(f"SELECT {columns} FROM sqlite_master WHERE sql NOT NULL"))

    def _stand_in_for_collations(self) -> None:
        """Define the application's own collations, without which SQLite refuses to read its tables."""
        named = {
            b for entry in list(self._schema()) for a, b in pairwise(tokens(entry.sql)) if a == "collate"
        }
        for name in named - {"binary", "nocase", "rtrim"}:
            if name.isascii():
                self._connection.create_collation(name, lambda a, b: (a > b) - (a < b))

    def _query(self, sql: str) -> Iterator[Any]:
        try:
            for row in self._connection.execute(sql):  # noqa: UP028 (`yield from` would close the cursor late)
                yield row
        except (sqlite3.Error, UnicodeError) as error:
            raise UnusableDatabase(self._source, f"cannot be read: {cause_of(error)}") from None


@contextmanager
def read_copy(source: Path, copy: Path, should_stop: Callable[[], bool]) -> Iterator[Reader]:
    snapshot(source, copy)
    with closing(sqlite3.connect(copy, isolation_level=None)) as connection:
        connection.text_factory = partial(str, encoding="utf-8", errors="surrogateescape")
        connection.setlimit(sqlite3.SQLITE_LIMIT_LENGTH, MAX_VALUE_BYTES)
        connection.set_progress_handler(should_stop, 10_000)
        connection.execute("PRAGMA ignore_check_constraints = ON")
        reader = Reader(source, connection)
        reader.check_pages()
        yield reader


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
        changed_rows = tuple((marshal.loads(old), marshal.loads(new)) for old, new in _small(first))
    if not (added or removed or changed):
        return None
    return TableChange(name, columns, key, added, removed, changed, added_rows, removed_rows, changed_rows)


def _unmatched(
    expected: Iterable[Row], actual: Iterable[Row], key: Sequence[int]
) -> Iterator[tuple[bytes | None, bytes, int]]:
    """The rows that differ from the one at the same position, each with its key and side.

    Rows are compared as bytes, so that no collation applies and 1 differs from 1.0.
    """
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
    sample = [
        each for row, copies in _small(first) for each in [marshal.loads(row)] * min(copies, SAMPLE_ROWS)
    ]
    return total, tuple(sample[:SAMPLE_ROWS])


def _small(records: Iterable[Any]) -> Iterator[Any]:
    """The first records: those that are shown, and more until their rows fill `_SAMPLE_BYTES`."""
    size = 0
    for number, record in enumerate(records):
        size += sum(len(field) for field in record if isinstance(field, bytes))
        if number >= _ROWS_SHOWN and size > _SAMPLE_BYTES:
            return
        yield record
