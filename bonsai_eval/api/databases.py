"""Comparing two SQLite databases."""

from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

from bonsai_eval.run.options import StrPath
from bonsai_eval.workspace.databases import diff


@dataclass(frozen=True, slots=True)
class DatabaseDiff:
    equal: bool
    text: str  # The schema changes, and each table's rows added, removed and changed.


def diff_databases(
    expected: StrPath,
    actual: StrPath,
    *,
    ignore_tables: Collection[str] = (),
    ignore_columns: Collection[str] = (),
) -> DatabaseDiff:
    """Compare schemas and rows, whatever their order. Neither file is modified."""
    difference = diff.diff_databases(
        Path(expected),
        Path(actual),
        ignore_tables=_names(ignore_tables),
        ignore_columns=_names(ignore_columns),
    )
    return DatabaseDiff(not difference, "\n".join(difference.lines()))


def _names(given: Collection[str]) -> Collection[str]:
    """Take a single string as one name, not as a collection of letters."""
    return (given,) if isinstance(given, str) else given
