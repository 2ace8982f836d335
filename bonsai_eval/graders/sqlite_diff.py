"""Comparing a database in the worktree with a golden one."""

import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Literal

from pydantic import Field

from bonsai_eval.core.errors import Fault
from bonsai_eval.core.spec import Mistake, NonBlank, Positive, SafePath
from bonsai_eval.graders.base import Evidence, Grader, Verdict
from bonsai_eval.workspace.databases.build import build_database
from bonsai_eval.workspace.databases.diff import diff_databases
from bonsai_eval.workspace.databases.spec import DatabaseSpec, file_mistakes
from bonsai_eval.workspace.databases.storage import UnusableDatabase, is_database, locate, with_journals


class SqliteDiff(Grader):
    type: Literal["sqlite-diff"]
    path: SafePath
    expected: SafePath
    ignore_tables: list[NonBlank] = Field(default_factory=list)
    ignore_columns: list[NonBlank] = Field(default_factory=list)
    timeout_secs: Positive = 300

    def mistakes(self, folder: Path) -> Iterator[Mistake]:
        return file_mistakes("expected", folder, self.expected)

    def files(self, folder: Path) -> list[Path]:
        return with_journals(folder / self.expected)

    def grade(self, evidence: Evidence) -> Verdict:
        with tempfile.TemporaryDirectory(prefix="bonsai-diff-") as temp:
            expected = evidence.folder / self.expected
            if not is_database(expected):
                expected = Path(temp, "expected.db")
                spec = DatabaseSpec(path=self.path, file=self.expected)
                build_database(spec, evidence.folder, expected, trust_code=False)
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
                return Verdict("failed", f"expected a database at {self.path}; actual: it {error.cause}")
        if not difference:
            return Verdict("passed", f"{self.path} matches {self.expected}")
        heading = f"{self.path} differs from {self.expected}: {difference.summary()}"
        return Verdict("failed", "\n".join([heading, *difference.lines()]))
