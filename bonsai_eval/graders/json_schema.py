"""Validating against a JSON Schema, with no network and in bounded time, since the agent chose the value."""

import re
import threading
import time
from collections.abc import Callable, Iterator
from datetime import datetime
from fractions import Fraction
from functools import lru_cache, partial
from itertools import islice
from pathlib import Path
from typing import Any

from jsonschema import Draft202012Validator, FormatChecker, SchemaError, ValidationError, validators
from jsonschema.exceptions import best_match
from referencing import Registry
from referencing.exceptions import Unresolvable
from referencing.jsonschema import specification_with

from bonsai_eval.core.text import clip
from bonsai_eval.core.trial import Mismatch
from bonsai_eval.documents.json_text import MAX_BYTES, comparable, parse, write
from bonsai_eval.graders.assertion import SearchTimeout, compiles, search
from bonsai_eval.graders.details import MAX_LISTED, MAX_QUOTED, mismatch

CPU_SECONDS = 30

_Errors = Iterator[ValidationError]
_current = threading.local()

# A fixed set, since the library's default depends on which packages are installed.
_FORMATS = FormatChecker(["date", "email", "ipv4", "ipv6", "uuid"])


def _is_date_time(value: object) -> bool:
    return not isinstance(value, str) or datetime.fromisoformat(value.upper()).tzinfo is not None


_FORMATS.checks("date-time", raises=ValueError)(_is_date_time)


def validator_in(file: Path) -> Any:
    """The validator for a schema file. Raises ValueError, with a cause and a fix."""
    try:
        if not file.is_file():
            raise ValueError("is not a file", "give its path from the suite file's folder")
        if file.stat().st_size > MAX_BYTES:
            raise ValueError(f"is over the limit of {MAX_BYTES >> 20} MiB", "shorten it")
        return _validator(file.read_bytes())
    except OSError as error:
        raise ValueError(f"cannot be read: {error.strerror}", "check the file") from None


@lru_cache(maxsize=64)
def _validator(content: bytes) -> Any:
    try:
        schema = parse(content)
    except ValueError as error:
        raise ValueError(f"is not JSON: {error}", "correct it") from None
    draft: Any = Draft202012Validator
    if isinstance(schema, dict) and "$schema" in schema:
        address = re.sub(r"^https(?=://json-schema.org/draft-)", "http", str(schema["$schema"]))
        draft = validators.validator_for({"$schema": address}, default=None)
        if draft is None:
            raise ValueError("has an unknown `$schema`", "name a draft of JSON Schema, or leave it out")
    try:
        draft.check_schema(schema, format_checker=None)
    except SchemaError as error:
        cause = f"is not a JSON Schema: at `{_pointer(error)}`, {clip(error.message, MAX_QUOTED)}"
        raise ValueError(cause, "correct it") from None
    if isinstance(schema, dict) and schema and schema.keys().isdisjoint(draft.VALIDATORS):
        cause = "has no keyword such as `type` or `$ref` at its top, so any JSON would pass"
        raise ValueError(cause, "give the schema itself, and not an example or a wrapper around it")
    _prepare(schema, draft)
    own: dict[str, Any] = {
        "pattern": _pattern,
        "patternProperties": _pattern_properties,
        "additionalProperties": partial(_additional_properties, draft.VALIDATORS["additionalProperties"]),
        "multipleOf": _multiple_of,
        "uniqueItems": _unique_items,
    }
    keywords = {name: partial(_in_time, own.get(name, check)) for name, check in draft.VALIDATORS.items()}
    extended = validators.extend(draft, keywords)
    return extended(schema, registry=Registry(), format_checker=_FORMATS)  # This registry fetches nothing.


def _prepare(schema: Any, draft: Any) -> None:
    """Check each part's references and patterns, and drop its `$schema`, which would undo our keywords."""
    dialect = specification_with(draft.ID_OF(draft.META_SCHEMA))
    due: list[tuple[Any, Any]] = [(schema, Registry().resolver_with_root(dialect.create_resource(schema)))]
    seen, keywords = set(), set[str]()
    while due:
        part, resolver = due.pop()
        if not isinstance(part, dict) or id(part) in seen:
            continue
        seen.add(id(part))
        part.pop("$schema", None)
        keywords.update(part)
        for each in dialect.subresources_of(part):
            if isinstance(each, dict):
                due.append((each, resolver.in_subresource(dialect.create_resource(each))))
        for reference in (part[key] for key in ("$ref", "$dynamicRef") if key in part):
            try:
                target = resolver.lookup(reference)
            except Unresolvable:
                cause = f"refers to `{reference}`, which is not in the file"
                raise ValueError(cause, "copy that schema into `$defs`") from None
            due.append((target.contents, target.resolver))
        for pattern in (part.get("pattern", ""), *part.get("patternProperties", ())):
            try:
                compiles(pattern)
            except ValueError as error:
                raise ValueError(f"has a pattern, `{pattern}`, that {error}", "correct it") from None
    if {"patternProperties", "unevaluatedProperties"} <= keywords:
        cause = "has `patternProperties` with `unevaluatedProperties`, whose time cannot be limited"
        raise ValueError(cause, "use `additionalProperties`")


def schema_failures(validator: Any, subject: str, value: Any) -> Iterator[Mismatch]:
    _current.deadline = time.thread_time() + CPU_SECONDS
    for found in islice(validator.iter_errors(value), MAX_LISTED):
        error = best_match([found])
        place = f"`{pointer}` of {subject}" if (pointer := _pointer(error)) else subject
        rule = f"`{error.validator}`: {_short(error.validator_value)}" if error.validator else "`false`"
        names_keys = error.validator in ("required", "additionalProperties", "unevaluatedProperties")
        actual = clip(error.message, MAX_QUOTED).replace("\n", " ") if names_keys else _short(error.instance)
        yield mismatch(f"{place} to meet the schema's {rule}", actual)


def _pointer(error: ValidationError | SchemaError) -> str:
    return "".join(f"/{str(step).replace('~', '~0').replace('/', '~1')}" for step in error.absolute_path)


def _short(value: Any) -> str:
    return clip(write(value), MAX_QUOTED).replace("\n", " ")


# The keywords that the library checks with no time limit, or with rounding errors.


def _in_time(check: Callable[..., Any], *arguments: Any) -> Any:
    if time.thread_time() > _current.deadline:
        raise SearchTimeout(f"the check against the schema did not end within {CPU_SECONDS} s")
    return check(*arguments)


def _matches(pattern: str, text: str) -> bool:
    """In a schema, unlike in Python, `$` does not match before a last newline."""
    strict = re.sub(r"(\\.|\[(?:\\.|[^]\\])*])|\$", lambda found: found[1] or r"\Z", pattern)
    return search(strict, text) is not None


def _pattern(validator: Any, pattern: str, value: Any, schema: Any) -> _Errors:
    if isinstance(value, str) and not _matches(pattern, value):
        yield ValidationError("does not match")


def _pattern_properties(validator: Any, patterns: dict[str, Any], value: Any, schema: Any) -> _Errors:
    for key in value if isinstance(value, dict) else ():
        for pattern, subschema in patterns.items():
            if _matches(pattern, key):
                yield from validator.descend(value[key], subschema, path=key)


def _additional_properties(check: Any, validator: Any, rule: Any, value: Any, schema: Any) -> _Errors:
    if isinstance(value, dict):
        patterns = schema.get("patternProperties", ())
        matched = {key: True for key in value if any(_matches(pattern, key) for pattern in patterns)}
        yield from check(validator, rule, value, {"properties": matched | schema.get("properties", {})})


def _multiple_of(validator: Any, step: float, value: Any, schema: Any) -> _Errors:
    if type(value) in (int, float) and Fraction(str(value)) % Fraction(str(step)):
        yield ValidationError("is not a multiple")


def _unique_items(validator: Any, wanted: bool, value: Any, schema: Any) -> _Errors:
    if wanted and isinstance(value, list) and len(set(map(comparable, value))) < len(value):
        yield ValidationError("repeats an item")
