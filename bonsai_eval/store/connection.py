"""A store's SQLite file: opening it, creating its tables, checking its version, and explaining errors."""

import sqlite3
from contextlib import closing
from pathlib import Path

from bonsai_eval.core.errors import BonsaiError
from bonsai_eval.store.compiled import CREATE

SCHEMA_VERSION = 3
_APPLICATION_ID = int.from_bytes(b"bnsi")

_OLD_SCORE = """CASE WHEN grader_results.outcome = 'passed' THEN 1.0
WHEN grader_results.outcome = 'failed' AND type NOT IN ('test-pass', 'python', 'harbor-verifier') THEN 0.0
END"""
# Imported trials had 0 for a figure that only their entry gave as unknown.
_UNLESS_UNKNOWN = """CASE WHEN logical_turns > 0 OR NOT EXISTS (SELECT 1 FROM main.trial_records
WHERE trial_records.position = trials.position AND json_type(entry, '$.{0}{1}') = 'null') THEN {1} END"""
# What the columns that version 3 adds or corrects hold for older rows, as SQL. Other added ones are NULL.
DERIVED = {
    ("grader_results", "score"): _OLD_SCORE,
    ("grader_results", "weight"): "1.0",
    ("trials", "mean_score"): f"""CASE WHEN tampered IS NOT NULL THEN 0.0 WHEN outcome != 'inconclusive' THEN
(SELECT CASE count(*) WHEN 0 THEN 1.0 * (trials.outcome = 'passed')
WHEN count({_OLD_SCORE}) THEN avg({_OLD_SCORE}) END
FROM main.grader_results WHERE grader_results.trial_id = trials.trial_id) END""",
    ("trials", "tags"): """coalesce((SELECT json_extract(entry, '$.tags') FROM main.trial_records
WHERE trial_records.position = trials.position), '[]')""",
    ("trials", "logical_turns"): _UNLESS_UNKNOWN.format("budget.metrics.", "logical_turns"),
    ("trials", "repair_turns"): _UNLESS_UNKNOWN.format("", "repair_turns"),
    ("trials", "duration_ms"): _UNLESS_UNKNOWN.format("", "duration_ms"),
}

_BUSY_SECONDS = 30
_FIXES = {
    sqlite3.SQLITE_FULL: "free some disk space, then use --resume; trials already stored are safe",
    sqlite3.SQLITE_IOERR: "check the disk and its free space, then use --resume",
    sqlite3.SQLITE_BUSY: "another program is writing to it",
    sqlite3.SQLITE_READONLY: "make the run's folder writable, or copy it somewhere that is",
    sqlite3.SQLITE_CANTOPEN: "check the permissions of the run's folder",
    sqlite3.SQLITE_CORRUPT: "restore it from a copy, or run the suite again",
    sqlite3.SQLITE_NOTADB: "restore it from a copy, or run the suite again",
}


def connect_to_write(path: Path) -> sqlite3.Connection:
    # FULL syncs each commit, so a finished trial survives a power cut as well as a killed process.
    return _connect(path, "mode=rwc", "synchronous = FULL", "cache_size = -16000")


def connect_to_read(path: Path) -> sqlite3.Connection:
    """A connection that cannot change the store, and that works in a read-only folder."""
    try:
        # Unlike `mode=ro`, this removes the log and index files that it creates.
        return _connect(path, "mode=rw", "query_only = ON")
    except sqlite3.OperationalError as error:
        if _code(error) == sqlite3.SQLITE_BUSY:
            raise
    # SQLite cannot create its WAL index, as in a read-only folder. A live writer would have made one,
    # so there is none, and it is safe to read without locks.
    if Path(f"{path}-wal").exists():
        return _connect(path, "mode=ro&vfs=unix-none", "locking_mode = EXCLUSIVE")
    return _connect(path, "immutable=1")


def _connect(path: Path, options: str, *pragmas: str) -> sqlite3.Connection:
    uri = f"{path.absolute().as_uri()}?{options}"
    connection = sqlite3.connect(
        uri, timeout=_BUSY_SECONDS, uri=True, isolation_level=None, check_same_thread=False
    )
    try:
        for pragma in (*pragmas, "schema_version"):  # The last one makes SQLite read the file.
            connection.execute(f"PRAGMA {pragma}").fetchall()
    except sqlite3.Error:
        connection.close()
        raise
    return connection


def create_tables(connection: sqlite3.Connection) -> None:
    """Begins a transaction, which the caller commits together with the run's first rows."""
    connection.execute("PRAGMA journal_mode = WAL").fetchall()
    connection.execute("BEGIN IMMEDIATE")
    for statement in CREATE.values():
        connection.execute(statement)
    connection.execute(f"PRAGMA application_id = {_APPLICATION_ID}")
    connection.execute(f"PRAGMA user_version = {SCHEMA_VERSION}")


def has_tables(path: Path) -> bool:
    """A kill can leave a store missing or empty. A damaged one counts, so that opening it says so."""
    if not path.is_file():
        return False
    try:
        with closing(connect_to_read(path)) as connection:
            return bool(_pragma(connection, "schema_version"))
    except sqlite3.Error:
        return True


def version_of(connection: sqlite3.Connection) -> int:
    return _pragma(connection, "user_version")


def check_readable(connection: sqlite3.Connection, path: Path) -> None:
    """Refuse a file that this release cannot read, and make an older store look like a current one."""
    if not _pragma(connection, "schema_version"):
        raise BonsaiError(f"{path} is empty: its run stopped before it began; run the suite again")
    if _pragma(connection, "application_id") != _APPLICATION_ID:
        raise BonsaiError(f"{path} is not a bonsai-eval store; run the suite again to get one")
    version = version_of(connection)
    if not 1 <= version <= SCHEMA_VERSION:
        raise BonsaiError(
            f"{path} has schema version {version}, and this bonsai-eval reads up to {SCHEMA_VERSION}; "
            "upgrade bonsai-eval"
        )
    if version < SCHEMA_VERSION:
        _add_temporary_tables(connection)


def _add_temporary_tables(connection: sqlite3.Connection) -> None:
    """Give this connection the tables and columns that an older store lacks. The file does not change.

    That is enough while migrations only add, or set values from DERIVED.
    tests/store/test_released.py fails once one does more.
    """
    present = {name for (name,) in connection.execute("SELECT name FROM sqlite_master")}
    query_only = _pragma(connection, "query_only")
    connection.execute("PRAGMA query_only = OFF")
    with closing(sqlite3.connect(":memory:")) as current:
        for name, statement in CREATE.items():
            current.execute(statement)
            if name not in present:
                connection.execute(statement.replace("CREATE", "CREATE TEMP", 1))
            elif (stored := _columns(connection, name)) != (wanted := _columns(current, name)):
                values = (DERIVED.get((name, each), each if each in stored else "NULL") for each in wanted)
                columns = ", ".join(map("{} AS {}".format, values, wanted))
                connection.execute(f"CREATE TEMP VIEW {name} AS SELECT {columns} FROM main.{name}")
    connection.execute(f"PRAGMA query_only = {query_only}")


def _columns(connection: sqlite3.Connection, table: str) -> list[str]:
    return [row[1] for row in connection.execute(f"PRAGMA main.table_info({table})")]


def drop_temporary_tables(connection: sqlite3.Connection) -> None:
    """For an upgrade: they would hide the real tables that it creates."""
    for kind, name in connection.execute("SELECT type, name FROM sqlite_temp_master").fetchall():
        connection.execute(f"DROP {kind} temp.{name}")


def _pragma(connection: sqlite3.Connection, name: str) -> int:
    return int(connection.execute(f"PRAGMA {name}").fetchone()[0])


def _code(error: BaseException) -> int:
    return getattr(error, "sqlite_errorcode", 0) & 0xFF


def is_disk_full(error: BaseException | None) -> bool:
    return error is not None and _code(error) == sqlite3.SQLITE_FULL


def store_error(path: Path, error: BaseException) -> BonsaiError:
    fix = _FIXES.get(_code(error))
    return BonsaiError(f"cannot use the store {path}: {error}" + (f"; {fix}" if fix else ""))
