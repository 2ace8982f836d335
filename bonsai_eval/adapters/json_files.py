"""Reading and writing the JSON files of benchmarks. A bad file is refused with all of its mistakes."""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, ConfigDict, ValidationError

from bonsai_eval.core.errors import InputError, Problem
from bonsai_eval.core.spec import Mistake, Spec
from bonsai_eval.core.text import clip
from bonsai_eval.documents.diagnose import diagnose, explain
from bonsai_eval.documents.json_text import loads
from bonsai_eval.documents.load import not_utf8, problem_at
from bonsai_eval.documents.write import write_atomically
from bonsai_eval.store.codec import public_json

MAX_BYTES = 2**30
_MAX_PROBLEMS = 50

M = TypeVar("M", bound=BaseModel)


class Foreign(BaseModel):
    """A model of another program's record. Unlike a `Spec`, it ignores keys that it does not know."""

    model_config = ConfigDict(frozen=True, strict=True, allow_inf_nan=False, defer_build=True)


def read_text(path: Path) -> str:
    with path.open("rb") as file:
        data = b"" if path.stat().st_size > MAX_BYTES else file.read(MAX_BYTES + 1)
    if max(len(data), path.stat().st_size) > MAX_BYTES:
        raise refusal(path, [Mistake((), f"is larger than the limit of {MAX_BYTES >> 30} GiB", "split it")])
    try:
        return data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line, cause = not_utf8(error)
        raise refusal(path, [Mistake((), cause, "save the file as UTF-8")], line) from None


def parse(text: str, path: Path, line: int | None = None) -> Any:
    try:
        return loads(text)
    except json.JSONDecodeError as error:
        cause = f"is not valid JSON: {error.msg.removesuffix(' at')} at column {error.colno}"
        fix = "it holds NUL bytes, as UTF-16 does: save the file as UTF-8" if "\0" in text else ""
        raise refusal(path, [Mistake((), cause, fix)], line or error.lineno) from None
    except ValueError as error:
        raise refusal(path, [Mistake((), f"is not valid JSON: {error}")], line) from None


def load(path: Path, model: type[M]) -> M:
    return checked(parse(read_text(path), path), model, path)


def checked(data: object, model: type[M], path: Path, line: int | None = None) -> M:
    if mistakes := mistakes_in(data, model, path.parent):
        raise refusal(path, mistakes, line)
    return model.model_validate(data)


def mistakes_in(data: object, model: type[BaseModel], folder: Path) -> list[Mistake]:
    if not isinstance(data, dict):
        return [Mistake((), "must be an object")]
    if issubclass(model, Spec):
        return diagnose(model, data, folder)
    try:
        model.model_validate(data)
    except ValidationError as failure:
        return [
            Mistake(error["loc"], *(("is required", "") if error["type"] == "missing" else explain(error)))
            for error in failure.errors(include_url=False)
        ]
    return []


def refusal(path: Path, mistakes: Iterable[Mistake], line: int | None = None) -> InputError:
    problems = [problem_at(str(path), line, _reworded(mistake)) for mistake in mistakes]
    if (more := len(problems) - _MAX_PROBLEMS) > 0:
        problems[_MAX_PROBLEMS:] = [Problem(str(path), None, "", f"and {more:,} more")]
    return InputError(problems)


def write_json(path: Path, value: object) -> None:
    write_atomically(path, [public_json(value, indent=2), "\n"])


def _reworded(mistake: Mistake) -> Mistake:
    """Put a mistake, which `diagnose` words for TOML, in JSON's terms."""
    key = tuple(part if isinstance(part, int) else clip(part, 100) for part in mistake.key)
    cause = mistake.cause.replace("a table", "an object")
    if cause.endswith(", not None"):
        return Mistake(key, f"{cause.removesuffix('None')}null")
    return Mistake(key, cause, "" if "header" in mistake.fix else mistake.fix)
