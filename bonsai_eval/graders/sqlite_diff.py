"""The `sqlite-diff` grader, which compares a database in the worktree with an expected one."""

import re
import sqlite3
import tempfile
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import Literal

from pydantic import Field

from bonsai_eval.core.errors import Fault
from bonsai_eval.core.spec import Mistake, NonBlank, Positive, SafePath, no_items
from bonsai_eval.graders.base import Evidence, Grader, Verdict
from bonsai_eval.graders.details import mismatch
from bonsai_eval.workspace.databases.spec import (
    MAX_DRY_RUN_SCRIPT_BYTES,
    DatabaseSpec,
    build_database,
    file_mistakes,
)
from bonsai_eval.workspace.databases.sql import ScriptError, dry_run, read_script, run_script
from bonsai_eval.workspace.databases.storage import UnusableDatabase, is_database, locate, with_journals
from bonsai_eval.workspace.files import SQLITE_COMPANIONS


class SqliteDiff(Grader):
    reads = frozenset({"worktree"})
    checks = "a database against a golden one"

    type: Literal["sqlite-diff"] = Field(description="Compares a SQLite database with an expected one.")
    path: SafePath = Field(description="The database, relative to the worktree.")
    expected: SafePath = Field(
        description="The expected database, SQL file or dump, relative to the suite file."
    )
    expected_changes: NonBlank | None = Field(
        default=None, description="SQL to run on a copy of `expected` before comparing."
    )
    ignore_tables: list[NonBlank] = Field(
        default_factory=no_items, description="Tables or views to leave out, with their indexes and triggers."
    )
    ignore_columns: list[NonBlank] = Field(
        default_factory=no_items,
        description="Columns whose values are left out, as `column` or `table.column`.",
    )
    timeout_secs: Positive = Field(
        default=300, description="The time limit of the comparison. Running out fails the trial."
    )

    def mistakes(self, folder: Path) -> Iterator[Mistake]:
        found, source = list(file_mistakes("expected", folder, self.expected)), folder / self.expected
        yield from found
        if found or not self.expected_changes or is_database(source):
            return
        small = source.stat().st_size <= MAX_DRY_RUN_SCRIPT_BYTES
        if small and (flaw := dry_run(f"{read_script(source)}\n;\n{self.expected_changes}")):
            # The line number is dropped, since it counts the lines of `expected` too.
            yield Mistake(("expected_changes",), re.sub(r"^line \d+: ", "", flaw), "mend the SQL")

    def files(self, folder: Path) -> list[Path]:
        return with_journals(folder / self.expected)

    def private_paths(self, folder: Path) -> list[Path]:
        return [folder / (self.expected + suffix) for suffix in ("", *SQLITE_COMPANIONS)]

    def subjects(self) -> list[str]:
        return [self.path]

    def grade(self, evidence: Evidence) -> Verdict:
        from bonsai_eval.workspace.databases.diff import diff_databases

        with tempfile.TemporaryDirectory(prefix="bonsai-diff-") as temp:
            expected = self._golden(evidence.folder, Path(temp, "expected.db"))
            try:
                actual = locate(evidence.workspace.files, self.path)
                difference = diff_databases(
                    expected,
                    actual,
                    ignore_tables=self.ignore_tables,
                    ignore_columns=self.ignore_columns,
                    timeout=self.timeout_secs,
                    cancel=evidence.cancel,
                )
            except TimeoutError:
                return Verdict("failed", f"comparing {self.path} did not end within {self.timeout_secs} s")
            except UnusableDatabase as error:
                if error.path == expected:
                    raise Fault(f"the expected database {self.expected} {error.cause}") from None
                return Verdict.failed(mismatch(f"a database at {self.path}", f"it {error.cause}"))
        golden = f"{self.expected} with `expected_changes`" if self.expected_changes else self.expected
        if not difference:
            return Verdict("passed", f"{self.path} matches {golden}")
        return Verdict.failed(
            f"{self.path} differs from {golden}: {difference.summary()}", *difference.findings()
        )

    def _golden(self, folder: Path, spare: Path) -> Path:
        """The suite's own file if it can be compared as it is, and else one built at `spare`."""
        if is_database(folder / self.expected) and not self.expected_changes:
            return folder / self.expected
        build_database(DatabaseSpec(path=self.path, file=self.expected), folder, spare, trust_code=False)
        if self.expected_changes:
            try:
                with closing(sqlite3.connect(spare, isolation_level=None)) as connection:
                    connection.execute("PRAGMA synchronous = OFF")
                    run_script(connection, self.expected_changes)
            except ScriptError as error:
                raise Fault(f"`expected_changes` cannot be run on {self.expected}: {error}") from None
        return spare
