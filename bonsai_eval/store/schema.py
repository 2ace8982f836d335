"""Laying out a new store, recognising one that this release can read, and upgrading an older one."""

import sqlite3
from collections.abc import Sequence
from pathlib import Path

from bonsai_eval.core.errors import BonsaiError
from bonsai_eval.store.derived import Row

SCHEMA_VERSION = 2
APPLICATION_ID = int.from_bytes(b"bnsi")

# All that version 2 added. A store of version 1 is read as it is, and upgraded when it gets an ending.
_ENDINGS = "CREATE TABLE endings (gate_passed BOOLEAN, gate TEXT, stopped TEXT)"

_BY_DIGEST = ("messages", "contents")
_BY_POSITION = ("trials", "trial_records")
_BY_TRIAL_ID = ("usage_turns", "tool_calls", "read_evidence", "changes", "grader_results")


def begin_layout(connection: sqlite3.Connection) -> None:
    """Create the tables, in a transaction that the caller commits with the run's own rows."""
    connection.execute("PRAGMA journal_mode = WAL").fetchall()
    connection.executescript(
        f"BEGIN IMMEDIATE; {Path(__file__).with_suffix('.sql').read_text('utf-8')}{_ENDINGS};"
        f"PRAGMA application_id = {APPLICATION_ID}; PRAGMA user_version = {SCHEMA_VERSION};"
    )


def check_version(connection: sqlite3.Connection, path: Path) -> None:
    application, version, laid_out = (
        connection.execute(f"PRAGMA {pragma}").fetchone()[0]
        for pragma in ("application_id", "user_version", "schema_version")
    )
    if not laid_out:
        raise BonsaiError(f"{path} is empty: its run stopped before it began; run the suite again")
    if application != APPLICATION_ID:
        raise BonsaiError(f"{path} is not a bonsai-eval store; run the suite again to get one")
    if not 1 <= version <= SCHEMA_VERSION:
        raise BonsaiError(
            f"{path} has schema version {version}, and this bonsai-eval reads up to {SCHEMA_VERSION}; "
            "upgrade bonsai-eval"
        )


def is_current(connection: sqlite3.Connection) -> bool:
    return bool(connection.execute("PRAGMA user_version").fetchone()[0] == SCHEMA_VERSION)


def upgrade(connection: sqlite3.Connection) -> None:
    """Within the caller's transaction, which covers the version too, so it is never half done."""
    if not is_current(connection):
        connection.execute(_ENDINGS)
        connection.execute(f"PRAGMA user_version = {SCHEMA_VERSION}")


def insert(connection: sqlite3.Connection, table: str, rows: Sequence[Row]) -> None:
    verb = "INSERT"
    if table in _BY_DIGEST:
        verb, rows = "INSERT OR IGNORE", list({row[0]: row for row in rows}.values())
    if rows:
        connection.executemany(f"{verb} INTO {table} VALUES ({', '.join('?' * len(rows[0]))})", rows)


def remove_trial(connection: sqlite3.Connection, position: int) -> None:
    found = connection.execute("SELECT trial_id FROM trials WHERE position = ?", (position,)).fetchone()
    if found:
        for table in _BY_TRIAL_ID:
            connection.execute(f"DELETE FROM {table} WHERE trial_id = ?", found)
        for table in _BY_POSITION:
            connection.execute(f"DELETE FROM {table} WHERE position = ?", (position,))
