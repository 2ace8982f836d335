"""A `[[tasks.databases]]` table, and building the database that it describes."""

import os
import shutil
import sqlite3
import tempfile
from collections.abc import Iterator
from contextlib import closing, suppress
from pathlib import Path

from pydantic import Field

from bonsai_eval.core.errors import BonsaiError
from bonsai_eval.core.spec import Mistake, NonBlank, SafePath, Spec
from bonsai_eval.workspace.databases.sql import ScriptError, dry_run, read_script, run_script
from bonsai_eval.workspace.databases.storage import UnusableDatabase, is_database, snapshot, with_journals
from bonsai_eval.workspace.files import SQLITE_COMPANIONS
from bonsai_eval.workspace.user_code import (
    Reference,
    call_user_code,
    describe,
    load_object,
    missing_module,
    source_of,
)

MAX_DRY_RUN_SCRIPT_BYTES = 2**20


class DatabaseSpec(Spec):
    path: SafePath = Field(description="Where the database goes, relative to the worktree.")
    sql: NonBlank | None = Field(default=None, description="SQL statements that build it.")
    file: SafePath | None = Field(
        default=None, description="A database, SQL file or dump to build it from, relative to the suite file."
    )
    factory: Reference | None = Field(
        default=None,
        description="A function, as `module:function`, that fills it through the sqlite3 connection that it"
        " is given.",
    )

    def mistakes(self, folder: Path) -> Iterator[Mistake]:
        if self.path == "." or Path(self.path).parts[0] == ".git":
            yield Mistake(("path",), f"a database cannot be at `{self.path}`", "name a file in the worktree")
        if (given := sum(source is not None for source in (self.sql, self.file, self.factory))) != 1:
            cause = f"a database has one source, but {given} are given"
            yield Mistake((), cause, "give exactly one of `sql`, `file` and `factory`")
        if self.sql and (flaw := dry_run(self.sql)):
            yield Mistake(("sql",), flaw)
        if self.file:
            yield from file_mistakes("file", folder, self.file)
        if self.factory:
            yield from missing_module("factory", self.factory, folder)

    def source_files(self, folder: Path) -> list[Path]:
        if self.file:
            return with_journals(folder / self.file)
        source = source_of(self.factory, folder) if self.factory else None
        return [source] if source else []


def file_mistakes(key: str, folder: Path, name: str) -> Iterator[Mistake]:
    """Check a suite's `.sql` file, dump or database, as far as can be done quickly."""
    path = folder / name
    if not os.path.isfile(path):
        yield Mistake((key,), f"there is no file `{name}`", "give its path from the suite file's folder")
        return
    try:
        if is_database(path) or path.stat().st_size > MAX_DRY_RUN_SCRIPT_BYTES:
            return
        cause = dry_run(read_script(path))
    except ScriptError as error:
        cause = str(error)
    except OSError as error:
        cause = error.strerror
    if cause:
        yield Mistake((key,), f"{name}: {cause}")


def build_database(spec: DatabaseSpec, folder: Path, target: Path, *, trust_code: bool) -> None:
    """Leave one self-contained file at `target`, in place of any database that is there."""
    source = spec.file or spec.factory or "its `sql`"
    try:
        with tempfile.TemporaryDirectory(prefix="bonsai-database-") as temp:
            draft = Path(temp, "draft.db")
            _fill(draft, spec, folder, trust_code)
            _seal(draft)
            target.parent.mkdir(parents=True, exist_ok=True)
            for suffix in ("", *SQLITE_COMPANIONS):
                Path(f"{target}{suffix}").unlink(missing_ok=True)
            shutil.copyfile(draft, target)
    except UnusableDatabase as error:
        raise BonsaiError(f"cannot build {spec.path}: {source} {error.cause}") from None
    except (ScriptError, sqlite3.Error) as error:
        raise BonsaiError(f"cannot build {spec.path} from {source}: {error}") from None
    except OSError as error:
        raise BonsaiError(f"cannot build {spec.path} from {source}: {error.strerror}") from None


def _fill(draft: Path, spec: DatabaseSpec, folder: Path, trust_code: bool) -> None:
    if spec.file and is_database(folder / spec.file):
        snapshot(folder / spec.file, draft)
        return
    with closing(sqlite3.connect(draft)) as connection:
        connection.executescript("PRAGMA synchronous = OFF; PRAGMA journal_mode = MEMORY")
        if spec.factory:
            _call_factory(spec.factory, folder, connection, trust_code)
        else:
            connection.isolation_level = None
            run_script(connection, read_script(folder / spec.file) if spec.file else spec.sql or "")


def _call_factory(reference: str, folder: Path, connection: sqlite3.Connection, trust_code: bool) -> None:
    factory = load_object(reference, folder, trust_code=trust_code)
    if not callable(factory):
        raise ScriptError("it is not a function; it should take an sqlite3.Connection")
    try:
        call_user_code(lambda: factory(connection))
    except Exception as error:
        raise ScriptError(describe(error, folder)) from None
    with suppress(sqlite3.ProgrammingError):  # The factory closed the connection itself.
        connection.commit()


def _seal(draft: Path) -> None:
    """Fold any journal into the file, and leave WAL mode, in which even a reader creates files."""
    with closing(sqlite3.connect(draft, isolation_level=None)) as connection:
        connection.executescript("PRAGMA synchronous = OFF; PRAGMA journal_mode = DELETE")
        if not draft.stat().st_size:
            connection.execute("VACUUM")  # Gives an empty database its header.
        connection.execute("SELECT count(*) FROM sqlite_master").fetchall()
