"""A query's rows, as a table or as JSON, in bounded memory however many there are."""

import math
from collections.abc import Iterator, Sequence
from itertools import chain, islice
from typing import Any

from bonsai_eval.report.plain import inert
from bonsai_eval.store.codec import public_json

_ROWS_THAT_SET_WIDTHS = 200
_MAX_PADDED_WIDTH = 60


def table_lines(columns: Sequence[str], rows: Iterator[tuple[Any, ...]]) -> Iterator[str]:
    cells = ([_cell(value) for value in row] for row in chain([columns], rows))
    header, *first = islice(cells, _ROWS_THAT_SET_WIDTHS)
    widths = [min(max(map(len, column)), _MAX_PADDED_WIDTH) for column in zip(header, *first, strict=True)]
    for row in chain([header, ["-" * width for width in widths]], first, cells):
        yield "  ".join(map(str.ljust, row, widths)).rstrip()


def json_lines(columns: Sequence[str], rows: Iterator[tuple[Any, ...]]) -> Iterator[str]:
    """An array with one object per row."""
    keys: list[str] = []
    for column in columns:
        # A join can give two columns one name, and neither may be lost.
        while column in keys:
            column += "_"
        keys.append(column)
    line = "["
    for index, row in enumerate(rows):
        yield line + ("," if index else "")
        line = "  " + public_json(dict(zip(keys, map(_plain, row), strict=True)))
    yield line
    yield "]"


def _plain(value: Any) -> Any:
    if isinstance(value, bytes):
        return value.hex()
    return str(value) if isinstance(value, float) and math.isinf(value) else value


def _cell(value: Any) -> str:
    if value is None:
        return "NULL"
    return inert(str(_plain(value))).replace("\n", "\\n").replace("\t", "\\t")
