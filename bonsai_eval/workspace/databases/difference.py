"""How one database differs from another, as data and as text."""

from collections.abc import Iterator
from dataclasses import dataclass

from bonsai_eval.core.text import count

Value = None | int | float | str | bytes
Row = tuple[Value, ...]

_MAX_SHOWN = 20
_MAX_VALUE = 60


@dataclass(frozen=True, slots=True)
class SchemaChange:
    kind: str  # table, index, view or trigger.
    name: str
    expected: str | None  # Its SQL, if it is there.
    actual: str | None

    @property
    def action(self) -> str:
        return "added" if self.expected is None else "removed" if self.actual is None else "changed"

    def lines(self) -> Iterator[str]:
        yield f"{self.kind} {self.name} {self.action}"
        for side, sql in (("expected", self.expected), ("actual", self.actual)):
            if sql is not None:
                yield f"  {side}: {' '.join(sql.split())[:1000]}"


@dataclass(frozen=True, slots=True)
class TableChange:
    """The counts are exact; the rows are the first few. An added row is in the actual database alone."""

    name: str
    columns: tuple[str, ...]
    key: tuple[str, ...]
    added: int
    removed: int
    changed: int
    added_rows: tuple[Row, ...]
    removed_rows: tuple[Row, ...]
    changed_rows: tuple[tuple[Row, Row], ...]  # Expected, then actual.

    def summary(self) -> str:
        counts = {"added": self.added, "removed": self.removed, "changed": self.changed}
        return f"{self.name}: " + ", ".join(f"{count(n, 'row')} {verb}" for verb, n in counts.items() if n)

    def lines(self) -> Iterator[str]:
        yield f"table {self.summary()}"
        yield from (f"  added (not expected): {self._cells(row, self.columns)}" for row in self.added_rows)
        yield from (f"  removed (expected): {self._cells(row, self.columns)}" for row in self.removed_rows)
        for expected, actual in self.changed_rows:
            cells = "; ".join(
                f"{column} expected {_literal(wanted)}, actual {_literal(found)}"
                for column, wanted, found in zip(self.columns, expected, actual, strict=True)
                if repr(wanted) != repr(found)
            )
            yield f"  changed {self._cells(expected, self.key)}: {cells}"
        shown = len(self.added_rows) + len(self.removed_rows) + len(self.changed_rows)
        if rest := self.added + self.removed + self.changed - shown:
            yield f"  and {rest:,} more"

    def _cells(self, row: Row, columns: tuple[str, ...]) -> str:
        pairs = zip(self.columns, row, strict=True)
        return ", ".join(f"{column}={_literal(value)}" for column, value in pairs if column in columns)


@dataclass(frozen=True, slots=True)
class Difference:
    """False if there is none."""

    schema: tuple[SchemaChange, ...]
    tables: tuple[TableChange, ...]

    def __bool__(self) -> bool:
        return bool(self.schema or self.tables)

    def summary(self) -> str:
        parts = [f"{change.kind} {change.name} {change.action}" for change in self.schema]
        parts += [table.summary() for table in self.tables]
        return "; ".join(parts[:3]) + (f"; and {len(parts) - 3:,} more" if len(parts) > 3 else "")

    def lines(self) -> Iterator[str]:
        changes: list[SchemaChange | TableChange] = [*self.schema, *self.tables]
        for change in changes[:_MAX_SHOWN]:
            yield from change.lines()
        if len(changes) > _MAX_SHOWN:
            yield f"and {len(changes) - _MAX_SHOWN:,} more differences"


def _literal(value: Value) -> str:
    if value is None:
        return "NULL"
    if isinstance(value, int | float):
        return repr(value)
    shown = repr(value[:_MAX_VALUE]) if isinstance(value, str) else f"x'{value[:_MAX_VALUE].hex()}'"
    return shown if len(value) <= _MAX_VALUE else f"{shown}... (length {len(value):,})"
