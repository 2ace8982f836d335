"""`bonsai eval sql`: running a user's SQL, or a named query, on a store that it can only read."""

import re
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from bonsai_eval.core.errors import BonsaiError
from bonsai_eval.core.text import suggest, well_formed
from bonsai_eval.store.connection import check_readable, connect_to_read
from bonsai_eval.store.named_queries import NAMED_QUERIES
from bonsai_eval.store.store import Store

_READS = {sqlite3.SQLITE_SELECT, sqlite3.SQLITE_READ, sqlite3.SQLITE_FUNCTION, sqlite3.SQLITE_RECURSIVE}
_INSPECTIONS = {"table_info", "table_xinfo", "table_list", "index_list", "integrity_check", "quick_check"}
_SETTINGS = {"user_version", "application_id", "journal_mode", "page_count", "page_size"}
_MAX_VALUE_BYTES = 2**28
_REFUSAL = "query refused: the store is read-only here; give one SELECT statement, or a query's name"


@contextmanager
def run_query(run_folder: Path, query: str) -> Iterator[tuple[list[str], Iterator[tuple[Any, ...]]]]:
    """The column names and the rows, which are fetched as they are used. `query` is SQL or a name."""
    sql = _sql_of(query)
    with Store.open(run_folder) as store:
        path = store.path
    try:
        with closing(connect_to_read(path)) as connection:
            check_readable(connection, path)
            connection.set_authorizer(_authorize)
            connection.setlimit(sqlite3.SQLITE_LIMIT_LENGTH, _MAX_VALUE_BYTES)
            # Python sees a signal only while it runs, so without this Ctrl-C cannot stop an endless query.
            connection.set_progress_handler(lambda: 0, 100_000)
            connection.text_factory = lambda data: data.decode(errors="backslashreplace")
            cursor = connection.execute(sql)
            if cursor.description is None:
                raise BonsaiError(_REFUSAL)
            yield [column[0] for column in cursor.description], cursor
    except sqlite3.Error as error:
        code = getattr(error, "sqlite_errorcode", None)
        if code == sqlite3.SQLITE_INTERRUPT:
            raise KeyboardInterrupt from None
        if code in (sqlite3.SQLITE_AUTH, sqlite3.SQLITE_READONLY):
            raise BonsaiError(_REFUSAL) from error
        raise BonsaiError(f"query failed: {error}; the query `tables` lists tables and columns") from error


def _sql_of(query: str) -> str:
    name = query.strip()
    if name in NAMED_QUERIES:
        return NAMED_QUERIES[name]
    if re.fullmatch(r"[\w-]+", name):
        raise BonsaiError(f"no query is named `{name}`; {suggest(name, NAMED_QUERIES)}")
    return well_formed(query)


def _authorize(action: int, subject: str | None, argument: str | None, *_: str | None) -> int:
    if action == sqlite3.SQLITE_PRAGMA:
        pragma = (subject or "").lower()
        allowed = pragma in _INSPECTIONS or (pragma in _SETTINGS and argument is None)
    else:
        # SQLite asks about updating its catalogue when it sets up json_each, though it writes nothing.
        allowed = action in _READS or (action == sqlite3.SQLITE_UPDATE and subject == "sqlite_master")
    return sqlite3.SQLITE_OK if allowed else sqlite3.SQLITE_DENY
