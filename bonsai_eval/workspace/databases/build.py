"""Making a task's starting database."""

import shutil
import sqlite3
import tempfile
from contextlib import closing, suppress
from pathlib import Path

from bonsai_eval.core.errors import BonsaiError
from bonsai_eval.workspace.databases.spec import DatabaseSpec
from bonsai_eval.workspace.databases.sql import ScriptError, read_script, run_script
from bonsai_eval.workspace.databases.storage import UnusableDatabase, is_database, snapshot
from bonsai_eval.workspace.files import SQLITE_COMPANIONS
from bonsai_eval.workspace.user_code import call_user_code, describe, load_object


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
