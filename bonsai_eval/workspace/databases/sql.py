"""Splitting, classifying and running a suite's SQL, whether written by hand or by `.dump`."""

import re
import sqlite3
import time
from collections.abc import Iterator
from contextlib import closing
from functools import cache, lru_cache
from itertools import pairwise
from pathlib import Path

from bonsai_eval.workspace.databases.storage import MAX_DATABASE_BYTES, MAX_VALUE_BYTES, cause_of

_COMMENT = r"--[^\n]*|/\*.*?(?:\*/|\Z)"
_QUOTED = r"""(?:'[^']*+'?)++|(?:"[^"]*+"?)++|(?:`[^`]*+`?)++|\[[^\]]*+\]?"""
_TOKEN = rf"{_COMMENT}|({_QUOTED}|[\w$]+|\S)"
_GAP = rf"(?:\s+|{_COMMENT})*+"
_TO_SEMICOLON = rf"""(?:[^;'"`\[/-]++|{_COMMENT}|{_QUOTED}|[/-])*+;?"""
_TRIGGER = rf"(?i)create{_GAP}(?:temp(?:orary)?{_GAP})?trigger\b"
_END = rf"(?i){_GAP}end\b"

MAX_SCRIPT_BYTES = 2**30
BUILD_SECONDS = 600
DRY_RUN_SECONDS = 1
DRY_RUN_BYTES = 64 * 2**20


@cache
def _compiled(pattern: str) -> re.Pattern[str]:
    """Compile on first use, since every run imports this module and few have a database."""
    return re.compile(pattern, re.DOTALL)


def fold(name: str) -> str:
    """Lower a name's case as SQLite does, for ASCII letters only."""
    return name.encode(errors="surrogateescape").lower().decode(errors="surrogateescape")


def identifier(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def tokens(sql: str) -> list[str]:
    """The tokens, without comments, layout, the quotes around names, or case outside strings."""
    return [
        token if token[0] == "'" else fold(token[1:-1] if token[0] in '"`[' else token)
        for token in _compiled(_TOKEN).findall(sql)
        if token
    ]


def statements(script: str) -> Iterator[tuple[int, str]]:
    """Each statement with its offset."""
    end = 0
    while (start := _after(_GAP, script, end)) < len(script):
        end = _after(_TO_SEMICOLON, script, start)
        if _compiled(_TRIGGER).match(script, start):
            end = _end_of_trigger(script, end)
        yield start, script[start:end]


def _end_of_trigger(script: str, position: int) -> int:
    """Where a trigger ends. Its body has semicolons of its own, and is closed by `; END`."""
    while position < len(script):
        closing = _compiled(_END).match(script, position)
        position = _after(_TO_SEMICOLON, script, position)
        if closing:
            break
    return position


def _after(pattern: str, text: str, position: int) -> int:
    found = _compiled(pattern).match(text, position)
    return found.end() if found else position


def only_reads(statement: str) -> bool:
    """Guess from its words whether a statement only reads. To be sure, also run it read-only."""
    first, *rest = tokens(statement) or [""]
    if first == "with":
        pairs = pairwise(rest)
        return not any(
            word in ("insert", "update", "delete") or (word, after) == ("replace", "into")
            for word, after in pairs
        )
    if first == "pragma":
        return "=" not in rest and not ("(" in rest and {"user_version", "application_id"} & set(rest))
    return first in ("select", "values", "explain")


class ScriptError(Exception):
    """A script cannot be run. The message gives the line and the cause."""


class ScriptStopped(ScriptError):
    """A script ran out of time or space, so it may still be correct."""


def read_script(path: Path) -> str:
    if path.stat().st_size > MAX_SCRIPT_BYTES:
        raise ScriptError(
            f"it is over the limit of {MAX_SCRIPT_BYTES >> 30} GiB; give a database file instead"
        )
    try:
        return path.read_text(encoding="utf-8-sig")  # Any line ending; `.dump` spells out a CR that is data.
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise ScriptError(
            f"line {line}: neither UTF-8 text nor an SQLite database; save it as UTF-8"
        ) from None


def run_script(
    connection: sqlite3.Connection,
    script: str,
    seconds: float = BUILD_SECONDS,
    max_bytes: int = MAX_DATABASE_BYTES,
) -> None:
    """Run a script. `connection` must be in autocommit mode, since a script may have its own transactions."""
    if "\0" in script:
        raise ScriptError("it holds NUL characters, as UTF-16 does; save it as UTF-8")
    if not any(statements(script)):
        raise ScriptError("it holds no SQL statement")
    deadline = time.monotonic() + seconds
    connection.set_progress_handler(lambda: time.monotonic() > deadline, 1000)
    connection.set_authorizer(_keep_to_one_file)
    connection.setlimit(sqlite3.SQLITE_LIMIT_LENGTH, MAX_VALUE_BYTES)
    connection.create_function("unistr", 1, _unistr, deterministic=True)
    _limit_size(connection, max_bytes)
    for offset, statement in statements(script):
        try:
            _execute(connection, statement, max_bytes)
        except sqlite3.Error as error:
            if getattr(error, "sqlite_errorcode", None) == sqlite3.SQLITE_FULL:
                cause = f"the database passes the limit of {max_bytes >> 30} GiB, or the disk is full"
                raise ScriptStopped(cause) from None
            if time.monotonic() <= deadline:
                line = script.count("\n", 0, offset) + 1
                raise ScriptError(f"line {line}: {_cause(statement, error)}") from None
        if time.monotonic() > deadline:
            raise ScriptStopped(f"it did not end within {seconds} s")
    if connection.in_transaction:
        raise ScriptError(
            "it ends inside a transaction, as a file that was cut short does; end it with COMMIT"
        )
    if script.rstrip().endswith("ROLLBACK; -- due to errors"):
        raise ScriptError("it is the dump of a damaged database, and rolls itself back; try `.recover`")


@lru_cache(maxsize=32)
def dry_run(script: str) -> str | None:
    """What is wrong with a script, if a brief run in memory shows anything."""
    with closing(sqlite3.connect(":memory:", isolation_level=None)) as connection:
        try:
            run_script(connection, script, DRY_RUN_SECONDS, DRY_RUN_BYTES)
        except ScriptStopped:
            return None
        except ScriptError as error:
            return str(error)
    return None


def _execute(connection: sqlite3.Connection, statement: str, max_bytes: int) -> None:
    try:
        for _ in connection.execute(statement):
            pass
    except sqlite3.OperationalError as error:
        # Planner statistics may have been dumped by a build of SQLite that keeps more of them.
        if not re.fullmatch(r"no such table: sqlite_stat\d", str(error)):
            raise
    if statement[:6].lower() in ("pragma", "vacuum"):  # Either may change the size of a page.
        _limit_size(connection, max_bytes)


def _limit_size(connection: sqlite3.Connection, max_bytes: int) -> None:
    ((page_size,),) = connection.execute("PRAGMA page_size")
    connection.execute(f"PRAGMA max_page_count = {max_bytes // page_size}").fetchall()


def _cause(statement: str, error: sqlite3.Error) -> str:
    if statement.startswith("."):
        return f"`{statement.split()[0][:40]}` is a command of the sqlite3 program, not SQL; remove it"
    if getattr(error, "sqlite_errorcode", None) == sqlite3.SQLITE_AUTH:
        return "a database's SQL may not reach other files"
    return cause_of(error)


def _keep_to_one_file(action: int, first: str | None, *_: str | None) -> int:
    # A plain VACUUM attaches a nameless temporary database.
    attaches = action == sqlite3.SQLITE_ATTACH and first != ""
    moves_files = action == sqlite3.SQLITE_PRAGMA and (first or "").lower().endswith("_directory")
    return sqlite3.SQLITE_DENY if attaches or moves_files else sqlite3.SQLITE_OK


def _unistr(text: str) -> str:
    """Newer sqlite3 programs dump control characters through this function, which older libraries lack."""
    return re.sub(r"\\(?:\\|u([0-9a-fA-F]{4}))", lambda found: chr(int(found[1] or "5c", 16)), text)
