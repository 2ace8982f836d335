"""Dataclasses as JSON. No field is named here, so new events and fields are stored as they come."""

import dataclasses
import json
import re
from functools import cache
from typing import Any

import orjson

_SURROGATE = re.compile("[\ud800-\udfff]")


@cache
def _field_names(kind: type) -> tuple[str, ...]:
    return tuple(field.name for field in dataclasses.fields(kind))


def fields_of(record: Any) -> dict[str, Any]:
    """One level of `dataclasses.asdict`, without its deep copy."""
    return {name: getattr(record, name) for name in _field_names(record.__class__)}


# Decodes to every value as it was: ASCII escapes carry lone surrogates.
exact_json = json.JSONEncoder(separators=(",", ":"), default=fields_of, check_circular=False).encode


def quick_json(value: object) -> str:
    """As `exact_json`, at a tenth of the cost, for a value that holds no infinity or NaN."""
    try:
        return orjson.dumps(value).decode()
    except orjson.JSONEncodeError:  # A lone surrogate, or an integer past 64 bits.
        return exact_json(value)


def public_json(value: object, indent: int | None = None) -> str:
    """ASCII JSON that strict parsers accept, and in which a CI runner finds no command to obey."""
    text = json.dumps(value, indent=indent, default=fields_of)
    if "\\ud" in text:
        raw = json.dumps(value, default=fields_of, ensure_ascii=False)
        spelled = _SURROGATE.sub(lambda found: f"\\\\u{ord(found.group()):x}", raw)
        text = json.dumps(json.loads(spelled), indent=indent)
    return text.replace("##[", "##\\u005b").replace("##vso[", "##vso\\u005b")


def quick_public_json(value: object) -> str:
    text = quick_json(value)
    needs_no_escapes = text.isascii() and "\\ud" not in text and "##" not in text and "\x7f" not in text
    return text if needs_no_escapes else public_json(value)
