"""A `[[tasks.databases]]` table."""

import os
from collections.abc import Iterator
from pathlib import Path

from pydantic import Field

from bonsai_eval.core.spec import Mistake, NonBlank, SafePath, Spec
from bonsai_eval.workspace.databases.sql import ScriptError, dry_run, read_script
from bonsai_eval.workspace.databases.storage import is_database, with_journals
from bonsai_eval.workspace.user_code import Reference, missing_module, source_of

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
