"""A database as files: itself, and the journals beside it that hold part of its content."""

import os
import shutil
import sqlite3
from pathlib import Path

from bonsai_eval.core.errors import BonsaiError
from bonsai_eval.workspace.files import SQLITE_COMPANIONS, Files, OutsideWorktree

MAX_DATABASE_BYTES = 4 * 2**30
MAX_VALUE_BYTES = 64 * 2**20
_JOURNALS = ("-wal", "-journal")
_JOURNAL_MAGIC = bytes.fromhex("d9d505f920a163d7")


class UnusableDatabase(BonsaiError):
    def __init__(self, path: Path, cause: str) -> None:
        super().__init__(path, cause)
        self.path = path
        self.cause = cause  # Completes "The database ...".

    def __str__(self) -> str:
        return f"{self.path} {self.cause}"


def is_database(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(16) == b"SQLite format 3\0"


def cause_of(error: Exception) -> str:
    """SQLite's message, or our own if the error comes from one of bonsai's limits."""
    if getattr(error, "sqlite_errorcode", None) == sqlite3.SQLITE_TOOBIG:
        return f"a value or row is over the limit of {MAX_VALUE_BYTES >> 20} MiB"
    return str(error)


def with_journals(path: Path) -> list[Path]:
    journals = (Path(os.path.realpath(path) + suffix) for suffix in _JOURNALS)
    return [path, *(journal for journal in journals if journal.is_file())]


def locate(files: Files, path: str) -> Path:
    """The host path of a worktree's database, once it is sure that SQLite will open nothing else."""
    try:
        if files.resolve(path) != path:
            raise OutsideWorktree(path)
        kinds = {suffix: files.kind(path + suffix) for suffix in ("", *SQLITE_COMPANIONS)}
        if kinds[""] is None:
            raise UnusableDatabase(Path(path), "does not exist")
        for suffix, kind in kinds.items():
            if kind not in ("file", None):
                raise UnusableDatabase(
                    Path(path), f"cannot be opened: {path}{suffix} is not a regular file ({kind})"
                )
        host = files.touch(path)
        root = host.parents[path.count("/")]
        host = root.resolve() / path  # The worktree itself may lie behind a link, as /tmp does on macOS.
        _refuse_super_journal(host)
    except OutsideWorktree:
        raise UnusableDatabase(Path(path), "is reached through a link") from None
    except OSError as error:
        raise UnusableDatabase(Path(path), f"cannot be read: {error.strerror}") from None
    return host


def snapshot(source: Path, target: Path) -> None:
    """Copy a database with its journals. Even opening it read-only could create files beside it."""
    before = _state(source)
    if sum(size for _, size, _ in before) > MAX_DATABASE_BYTES:
        raise UnusableDatabase(source, f"is over the limit of {MAX_DATABASE_BYTES >> 30} GiB")
    for path, _, _ in before:
        suffix = "" if path == source else "-" + path.name.rpartition("-")[2]
        try:
            original = path.open("rb")
        except OSError as error:
            raise UnusableDatabase(source, f"cannot be read: {error.strerror}") from None
        with original, open(f"{target}{suffix}", "wb") as copy:
            shutil.copyfileobj(original, copy)
    if _state(source) != before:
        raise UnusableDatabase(source, "changed while it was being read; stop the program that writes to it")
    _refuse_super_journal(source)


def _state(source: Path) -> list[tuple[Path, int, int]]:
    try:
        return [(path, (status := path.stat()).st_size, status.st_mtime_ns) for path in with_journals(source)]
    except OSError as error:
        raise UnusableDatabase(source, f"cannot be read: {error.strerror}") from None


def _refuse_super_journal(database: Path) -> None:
    """Refuse a rollback journal that names another file, since SQLite would read and delete that file."""
    try:
        journal = os.open(os.path.realpath(database) + "-journal", os.O_RDONLY | os.O_NONBLOCK)
    except FileNotFoundError:
        return
    try:
        ending = os.pread(journal, 8, max(0, os.fstat(journal).st_size - 8))
    finally:
        os.close(journal)
    if ending == _JOURNAL_MAGIC:
        raise UnusableDatabase(database, "has a journal that refers to other files")
