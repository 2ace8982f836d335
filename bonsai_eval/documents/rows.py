"""Reading the rows of a CSV or JSON Lines file, as spreadsheets and scripts save them."""

import csv
import io
import json
import os
import re
import unicodedata
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from bonsai_eval.core.text import suggest, well_formed
from bonsai_eval.documents.load import MAX_BYTES, decoded

MAX_TITLE_ROWS = 100
_DELIMITERS = ",;\t|"
# A number by its decimal mark. Spaces, apostrophes or the other mark may separate its thousands.
_NUMBERS = {
    mark: re.compile(
        rf"[-+]?((\d{{1,30}}|[1-9]\d{{0,2}}([{other} '\u2019\xa0\u202f]\d{{3}}){{1,9}})([{mark}]\d{{0,30}})?"
        rf"|[{mark}]\d{{1,30}})([eE][-+]?\d{{1,2}})?"
    )
    for mark, other in (".,", ",.")
}


class RowError(Exception):
    """Why a data file cannot be read. `row` is None if it is about the whole file."""

    def __init__(self, row: int | None, cause: str, fix: str) -> None:
        self.row, self.cause, self.fix = row, cause, fix


class Row(NamedTuple):
    number: int  # As a spreadsheet or an editor shows it, counting titles and empty rows.
    cells: dict[str, Any]  # By the names that were asked for.


class Number(float):
    """A JSON number that keeps its spelling, so that 1.50 is not quoted as 1.5."""

    def __init__(self, text: str) -> None:
        self.text = text


def read_rows(
    path: Path,
    columns: Collection[str],
    optional: Collection[str] = (),
    uneven: bool = False,
    encoding: str | None = None,
) -> Iterator[Row]:
    """These columns of each row that is not empty, and the optional ones that the file has.

    In JSON Lines those are the first row's, or if `uneven` each row's own.
    `encoding` is for a file with no byte order mark. It is None where the user cannot choose one.
    """
    if holds_json(path):
        return _json_rows(_text_of(path, encoding), columns, optional, uneven)
    if path.suffix.lower() in (".csv", ".tsv", ".txt"):
        return _csv_rows(_text_of(path, encoding), columns, optional)
    raise RowError(None, "is neither .csv nor .jsonl", "save it as CSV, or with a JSON object on each line")


def holds_json(path: Path) -> bool:
    return path.suffix.lower() in (".jsonl", ".ndjson")


def readings(text: str) -> dict[str, int | float]:
    """The number that a cell is, by each decimal mark under which it is one. 1,234 has two."""
    text, found = text.replace("\u2212", "-"), {}
    for mark, pattern in _NUMBERS.items():
        if pattern.fullmatch(text):
            digits = re.sub(rf"[^-+\deE{mark}]", "", text).replace(",", ".")
            found[mark] = int(digits) if digits.lstrip("-+").isdigit() else float(digits)
    return found


def _text_of(path: Path, encoding: str | None) -> str:
    if not os.path.isfile(path):
        raise RowError(None, "is not a file", "check its path")
    try:
        if path.stat().st_size > MAX_BYTES:
            raise RowError(None, f"is larger than the limit of {MAX_BYTES >> 20} MiB", "split it")
        text = decoded(path.read_bytes(), encoding or "utf-8")
    except OSError as error:
        raise RowError(None, f"cannot be read: {error.strerror}", "check the file") from None
    except UnicodeDecodeError as error:
        before = error.object[: error.start]
        row = (before if holds_json(path) else re.sub(rb'"[^"]*"?', b"", before)).count(b"\n") + 1
        cause = f"byte 0x{error.object[error.start]:02X} is not {encoding or 'UTF-8'}"
        fix = 'save it as UTF-8, which Excel calls "CSV UTF-8"'
        other = """, or name its code page in the data set, as in `encoding = "windows-1252"`"""
        raise RowError(row, cause, fix + other * (encoding is not None)) from None
    except (LookupError, ValueError):
        raise RowError(None, f"`{encoding}` is not an encoding", 'name one such as "windows-1252"') from None
    if "\0" in text:
        raise RowError(None, "holds NUL bytes, as UTF-16 does", "save it as UTF-8")
    return re.sub(r"\r\r\n|\r\n?", "\n", text)


def _plain(name: str) -> str:
    """A column's name without what people vary: case, and what is around and between its words."""
    return re.sub(r"[\s_-]+", "", unicodedata.normalize("NFKC", name)).casefold()


def _among(columns: Iterable[str], names: Iterable[str]) -> list[str]:
    known = set(map(_plain, names))
    return [column for column in columns if _plain(column) in known]


def _places(columns: Iterable[str], names: Sequence[str], row: int) -> dict[str, int]:
    """Where each column is among a header's names."""
    places, plain = {}, list(map(_plain, names))
    for column in columns:
        found = [at for at, name in enumerate(names) if name.strip() == column]
        found = found or [at for at, name in enumerate(plain) if name == _plain(column)]
        if not found:
            fix = suggest(column, filter(None, map(str.strip, names)))
            if not re.fullmatch(r"[^\W\d][\w -]*", column) or column.isupper():
                fix = f"for the braces themselves write `{{{{` and `}}}}`, or else {fix}"
            raise RowError(row, f"has no column `{column}`", fix)
        if len(found) > 1:
            raise RowError(
                row, f"columns {found[0] + 1} and {found[1] + 1} are both `{column}`", "rename one"
            )
        places[column] = found[0]
    return places


def _json_rows(
    text: str, required: Collection[str], optional: Collection[str], uneven: bool
) -> Iterator[Row]:
    decode, columns = json.JSONDecoder(parse_float=Number).decode, required
    for number, line in enumerate(text.split("\n"), 1):
        if not (line := line.strip().removeprefix("\ufeff")):
            continue
        try:
            record = decode(line)
            if (
                re.search(r"\\u[dD]", line)
                and well_formed(whole := json.dumps(record, ensure_ascii=False)) != whole
            ):
                raise RowError(number, "holds a lone surrogate, which UTF-8 cannot carry", "remove it")
        except (ValueError, RecursionError) as error:
            cause = f"is not valid JSON: {getattr(error, 'msg', 'too large or too deep')}"
            raise RowError(number, cause, "write one whole object on each line") from None
        if not isinstance(record, dict):
            raise RowError(number, "is not a JSON object", "write one whole object on each line")
        if optional:
            columns, optional = [*required, *_among(optional, record)], optional if uneven else ()
        if all(column in record for column in columns):
            yield Row(number, {column: record[column] for column in columns})
        else:
            values, places = list(record.values()), _places(columns, list(record), number)
            yield Row(number, {column: values[at] for column, at in places.items()})


def _records(lines: io.StringIO, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    """The rows that are not empty, with their numbers."""
    lines.seek(0)
    number = 0
    try:
        for number, cells in enumerate(
            csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True), 1
        ):
            if any(map(str.strip, cells)):
                yield number, cells
    except csv.Error:
        fix = 'put the whole cell in quotes, and write each quote inside it as ""'
        raise RowError(number + 1, "a quoted cell is not closed where it ends", fix) from None


def _header(lines: io.StringIO, columns: Collection[str]) -> tuple[str, int, list[str]]:
    """The delimiter, and the header's number and names.

    The header is the first row that names the most columns, so neither it nor the delimiter is a guess.
    """
    wanted = set(map(_plain, columns))
    candidates = []
    for delimiter in _DELIMITERS:
        with suppress(RowError):  # Under another delimiter than its own, a file's quotes are misplaced.
            for number, names in islice(_records(lines, delimiter), MAX_TITLE_ROWS + 1):
                named = len(wanted.intersection(map(_plain, names)))
                candidates.append(((named, -number, len(names)), delimiter, number, names))
    if not candidates:
        next(_records(lines, ","), None)  # Raises, if bad quotes are the cause.
        raise RowError(None, "is empty", "add a header, and rows below it")
    _, delimiter, number, names = max(candidates, key=lambda candidate: candidate[0])
    if len(names) == 1:  # A spreadsheet does not quote the commas of one column if its delimiter is another.
        delimiter = next((each for each in _DELIMITERS if _is_one_column(lines, each, number)), delimiter)
    return delimiter, number, names


def _is_one_column(lines: io.StringIO, delimiter: str, header: int) -> bool:
    with suppress(RowError):
        return all(len(cells) == 1 for number, cells in _records(lines, delimiter) if number > header)
    return False


def _csv_rows(text: str, columns: Collection[str], optional: Collection[str]) -> Iterator[Row]:
    csv.field_size_limit(max(MAX_BYTES, csv.field_size_limit()))
    lines = io.StringIO(text.replace("\n\ufeff", "\n"))  # Each of several joined files may have a mark.
    delimiter, start, names = _header(lines, [*columns, *optional])
    places, width = _places([*columns, *_among(optional, names)], names, start), len(names)
    for number, cells in _records(lines, delimiter):
        if number <= start or cells == names:  # Files that were joined repeat their header.
            continue
        if any(map(str.strip, cells[width:])):
            cause = f"has {len(cells)} cells, and the header has {width}"
            raise RowError(number, cause, f"put quotes around a cell that holds {delimiter!r}")
        cells += [""] * (width - len(cells))
        # The space around a cell is padding, unless it has several lines, whose indents may matter.
        row = {
            name: cells[at] if "\n" in cells[at].strip() else cells[at].strip() for name, at in places.items()
        }
        yield Row(number, row)
