"""Reading a private copy of a database that may be damaged or hostile."""

import sqlite3
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

from bonsai_eval.workspace.databases.difference import Row
from bonsai_eval.workspace.databases.sql_text import fold, identifier, tokens
from bonsai_eval.workspace.databases.storage import MAX_VALUE_BYTES, UnusableDatabase, cause_of, snapshot


class Definition(NamedTuple):
    kind: str
    name: str
    table: str
    sql: str


class Reader:
    def __init__(self, source: Path, connection: sqlite3.Connection) -> None:
        self._source = source
        self._connection = connection

    def check_pages(self) -> None:
        self._stand_in_for_collations()
        ((finding,),) = self._query("PRAGMA quick_check(1)")
        if finding != "ok":
            raise UnusableDatabase(self._source, f"is corrupt: {finding.splitlines()[-1]}")

    def definitions(self) -> dict[tuple[str, str], Definition]:
        """By kind and folded name. SQLite's own tables, and those that back a virtual table, are left out."""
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
        """From the table itself: an index could have been made to disagree with it."""
        selected = ", ".join(map(identifier, columns)) or "NULL"
        rows = self._query(f"SELECT {selected} FROM {identifier(table)} NOT INDEXED")
        return rows if columns else (() for _ in rows)

    def _schema(self) -> Iterator[Definition]:
        columns = ", ".join(
            f"coalesce(CAST({name} AS TEXT), '')" for name in ("type", "name", "tbl_name", "sql")
        )
        return map(Definition._make, self._query(f"SELECT {columns} FROM sqlite_master WHERE sql NOT NULL"))

    def _stand_in_for_collations(self) -> None:
        """An application's own collations must exist for its tables to be read, though none is used."""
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
