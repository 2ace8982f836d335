"""A program that runs one statement from an agent. It imports only the standard library, to start quickly.

SQLite's memory limit covers a whole process, and one call of a function such as `instr` cannot be
interrupted, so both limits need a process of their own.
"""

import marshal
import resource
import signal
import sqlite3
import sys

MAX_ROWS = 200
MAX_CHARS = 30_000
MAX_CELL_CHARS = 2_000
MAX_HEAP_BYTES = 256 * 2**20

# These take a table's name or a number, and change nothing but the database itself.
_PRAGMAS = {
    *("table_info", "table_xinfo", "table_list", "index_info", "index_xinfo", "index_list"),
    *("foreign_key_list", "foreign_key_check", "integrity_check", "quick_check"),
    *("user_version", "application_id"),
}
_READABLE_PRAGMAS = {
    *("collation_list", "compile_options", "data_version", "encoding", "foreign_keys", "freelist_count"),
    *("function_list", "journal_mode", "module_list", "page_count", "page_size", "schema_version"),
}


class _Guard:
    def __init__(self) -> None:
        self.refusal = ""

    def __call__(self, action: int, first: str | None, second: str | None, *_: str | None) -> int:
        name = (first or "").lower()
        # A plain VACUUM attaches a nameless temporary database.
        if action == sqlite3.SQLITE_ATTACH and first != "":
            self.refusal = "ATTACH and VACUUM INTO reach other files, and are not allowed"
        elif action == sqlite3.SQLITE_FUNCTION and second in ("load_extension", "fts3_tokenizer"):
            self.refusal = f"{second} is not allowed"
        elif action == sqlite3.SQLITE_PRAGMA and name not in _PRAGMAS:
            if name not in _READABLE_PRAGMAS:
                self.refusal = f"PRAGMA {name} is not allowed"
            elif second is not None:
                self.refusal = f"PRAGMA {name} can be read, but not set"
        return sqlite3.SQLITE_DENY if self.refusal else sqlite3.SQLITE_OK


def _answer(path: str, uri: str, statement: str, read_only: bool) -> tuple[str, str, bool]:
    """The status, the text for the model, and whether the database changed."""
    guard = _Guard()
    connection = sqlite3.connect(uri, uri=True, isolation_level=None)
    try:
        connection.text_factory = lambda raw: raw.decode(errors="surrogateescape")
        # SQLite has opened the file but not read it, and reports where any link led.
        if connection.execute("PRAGMA database_list").fetchone()[2] != path:
            return "refused", "the database is reached through a link", False
        connection.execute(f"PRAGMA hard_heap_limit = {MAX_HEAP_BYTES}")
        connection.execute(f"PRAGMA query_only = {int(read_only)}")
        connection.execute("PRAGMA synchronous = OFF")
        return _execute(connection, statement, guard)
    except MemoryError:
        return "failed", f"the statement needs more than {MAX_HEAP_BYTES >> 20} MiB of memory", False
    except (sqlite3.Error, ValueError) as error:
        if getattr(error, "sqlite_errorcode", None) == sqlite3.SQLITE_FULL:
            return "full", str(error), False
        return ("refused", guard.refusal, False) if guard.refusal else ("failed", str(error), False)
    finally:
        connection.close()


def _execute(connection: sqlite3.Connection, statement: str, guard: _Guard) -> tuple[str, str, bool]:
    before = _versions(connection)
    # In a transaction, even `INSERT OR FAIL` leaves nothing behind when it fails.
    if not statement.lower().startswith("vacuum"):
        connection.execute("BEGIN")
    connection.set_authorizer(guard)
    cursor = connection.execute(statement)
    table = _table(cursor) if cursor.description else ""
    cursor.close()
    connection.set_authorizer(None)
    (rows,) = connection.execute("SELECT changes()").fetchone()
    altered = _versions(connection) != before
    connection.commit()
    done = "Done." if altered else f"{rows} row{'' if rows == 1 else 's'} changed."
    return "succeeded", table or done, altered or connection.total_changes > 0


def _versions(connection: sqlite3.Connection) -> list[object]:
    names = ("schema_version", "user_version", "application_id")
    return [connection.execute(f"PRAGMA {name}").fetchall() for name in names]


def _table(cursor: sqlite3.Cursor) -> str:
    lines = [" | ".join(column[0] for column in cursor.description)[:MAX_CHARS]]
    size = len(lines[0])
    for row in cursor:
        if len(lines) > MAX_ROWS or size > MAX_CHARS:
            return "\n".join([*lines, f"(first {len(lines) - 1} rows; use WHERE or OFFSET for the rest)"])
        lines.append(" | ".join(map(_cell, row))[:MAX_CHARS])
        size += len(lines[-1])
    return "\n".join([*lines, f"({len(lines) - 1} row{'' if len(lines) == 2 else 's'})"])


def _cell(value: object) -> str:
    """As an SQL literal, so that 1, 1.0, '1' and NULL can be told apart."""
    if not isinstance(value, str | bytes):
        return "NULL" if value is None else repr(value)
    part = value[:MAX_CELL_CHARS]
    text = f"x'{part.hex()}'" if isinstance(part, bytes) else "'" + part.replace("'", "''") + "'"
    return text if len(value) <= MAX_CELL_CHARS else f"{text}... (length {len(value)})"


def main() -> None:
    seconds, max_bytes, *request = marshal.loads(sys.stdin.buffer.read())
    signal.alarm(seconds)  # Ends this process even if the runner has been killed.
    inherited = resource.getrlimit(resource.RLIMIT_FSIZE)[0]
    if inherited == resource.RLIM_INFINITY or inherited > max_bytes:
        resource.setrlimit(resource.RLIMIT_FSIZE, (max_bytes, max_bytes))
    try:
        answer = _answer(*request)
    except sqlite3.Error as error:
        answer = "failed", str(error), False
    sys.stdout.buffer.write(marshal.dumps(answer))


if __name__ == "__main__":
    main()
