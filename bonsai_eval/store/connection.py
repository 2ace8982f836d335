"""Opening a store's SQLite file, and saying what is wrong when that fails."""

import sqlite3
from pathlib import Path

from bonsai_eval.core.errors import BonsaiError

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
    try:
        # Unlike `mode=ro`, this removes the log and index files that it creates.
        return _connect(path, "mode=rw", "query_only = ON")
    except sqlite3.OperationalError as error:
        if _code(error) == sqlite3.SQLITE_BUSY:
            raise
    # The shared index cannot be created, as in a read-only folder. A writer would have made one.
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


def _code(error: BaseException) -> int:
    return getattr(error, "sqlite_errorcode", 0) & 0xFF


def store_error(path: Path, error: BaseException) -> BonsaiError:
    fix = _FIXES.get(_code(error))
    return BonsaiError(f"cannot use the store {path}: {error}" + (f"; {fix}" if fix else ""))
