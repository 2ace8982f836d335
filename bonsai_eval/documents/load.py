"""Reading a user's TOML file into a model, or saying everything that is wrong with it."""

import codecs
import re
import stat
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import Any, TypeVar

import rtoml  # Ten times as fast as tomllib.
from pydantic import ValidationError

from bonsai_eval.core.errors import InputError, Problem
from bonsai_eval.core.spec import Mistake, Spec
from bonsai_eval.core.text import printable
from bonsai_eval.documents.positions import Positions, line_nested_past
from bonsai_eval.documents.rules import broken_rules

MAX_BYTES = 128 * 2**20
MAX_NESTING = 32
_UTF16_MARKS = (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)

S = TypeVar("S", bound=Spec)


def load_toml(path: Path, model: type[S]) -> S:
    return load_text(read_text(path), path, model)


def load_text(text: str, path: Path, model: type[S]) -> S:
    document, mistakes = validated(parse(text, path), path.parent.resolve(), model)
    if document is None:
        raise InputError(located(mistakes, text, path))
    return document


def validated(
    data: dict[str, Any], folder: Path, model: type[S], unsupported: Collection[str] = ()
) -> tuple[S | None, list[Mistake]]:
    """The document, or else everything that is wrong with it."""
    try:
        document = model.model_validate(data)
    except ValidationError:
        from bonsai_eval.documents.diagnose import diagnose  # A valid file never needs it.

        return None, diagnose(model, data, folder, unsupported)
    mistakes = broken_rules(document, folder)
    return None if mistakes else document, mistakes


def read_text(path: Path) -> str:
    """The file's text, without a byte order mark and with plain newlines."""
    try:
        status = path.stat()
        if not stat.S_ISREG(status.st_mode):
            raise _unreadable(path, None, "is not a regular file", "name a TOML file")
        if status.st_size > MAX_BYTES:
            raise _unreadable(path, None, f"is larger than the limit of {MAX_BYTES >> 20} MiB", "split it")
        return path.read_bytes().decode("utf-8-sig").replace("\r\n", "\n")
    except OSError as error:
        raise _unreadable(path, None, f"cannot be read: {error.strerror}", "check the path") from None
    except UnicodeDecodeError as error:
        raise _unreadable(path, *not_utf8(error), "save the file as UTF-8, which TOML requires") from None


def not_utf8(error: UnicodeDecodeError) -> tuple[int, str]:
    """The line at which a file stops being UTF-8, and the cause."""
    wide = error.object.startswith(_UTF16_MARKS)
    cause = "is UTF-16, not UTF-8" if wide else f"byte 0x{error.object[error.start]:02X} is not UTF-8"
    return error.object.count(b"\n", 0, error.start) + 1, cause


def decoded(content: bytes, encoding: str = "utf-8") -> str:
    """A file's text, in the encoding that its byte order mark names, or else in this one."""
    if content.startswith(_UTF16_MARKS):
        return content.decode("utf-16")
    return content.decode("utf-8-sig" if content.startswith(codecs.BOM_UTF8) else encoding)


def parse(text: str, path: Path) -> dict[str, Any]:
    if line := line_nested_past(MAX_NESTING, text):
        raise _unreadable(path, line, f"is nested deeper than the limit of {MAX_NESTING}", "flatten it")
    try:
        return rtoml.loads(text)
    except rtoml.TomlParsingError as error:
        place = re.search(r"at line (\d+) column \d+$", str(error))
        last = text.rstrip("\n").count("\n") + 1
        line = min(int(place[1]), last) if place else last
        raise _unreadable(path, line, f"is not valid TOML: {error}", _syntax_fix(text, line)) from None


def _syntax_fix(text: str, line: int) -> str:
    source = text.split("\n", line)[line - 1]
    if "\0" in source:
        return "it holds NUL bytes, as UTF-16 does: save the file as UTF-8"
    if "\r" in source:
        return "save the file with LF or CRLF line endings"
    if re.search("[\u2018\u2019\u201c\u201d\u00a0]", source):
        return "outside strings, use straight quotes and plain spaces"
    if "\\" in source:
        return "in double quotes a backslash starts an escape: double it, or use single quotes"
    return ""


def _unreadable(path: Path, line: int | None, cause: str, fix: str) -> InputError:
    return InputError([Problem(printable(str(path)), line, "", printable(cause), fix)])


def located(mistakes: Iterable[Mistake], text: str, path: Path) -> list[Problem]:
    positions = Positions(text)
    problems = [problem_at(str(path), positions.line(m.key), m) for m in dict.fromkeys(mistakes)]
    return sorted(problems, key=lambda problem: problem.line or 0)


def problem_at(file: str, line: int | None, mistake: Mistake) -> Problem:
    key, cause, fix = mistake
    return Problem(printable(file), line, _one_line(_dotted(key)), _one_line(cause), _one_line(fix))


def _dotted(key: tuple[str | int, ...]) -> str:
    return "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in key).removeprefix(".")


def _one_line(text: str) -> str:
    return printable(text).replace("\n", "\\n")
