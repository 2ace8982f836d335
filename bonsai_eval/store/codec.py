"""Dataclasses as JSON. No field is named here, so new events and fields are stored as they come."""

import dataclasses
import json
import re
from functools import cache
from typing import Any

from pydantic_core import PydanticSerializationError, to_json

_SURROGATE = re.compile("[\ud800-\udfff]")


@cache
def _field_names(kind: type) -> tuple[str, ...]:
    return tuple(field.name for field in dataclasses.fields(kind))


def fields_of(record: Any) -> dict[str, Any]:
    """One level of `dataclasses.asdict`, without its deep copy."""
    return {name: getattr(record, name) for name in _field_names(record.__class__)}


# JSON that decodes to exactly the value given, even a lone surrogate, which it writes as an escape.
exact_json = json.JSONEncoder(separators=(",", ":"), default=fields_of, check_circular=False).encode


def quick_json(value: object) -> str:
    """A faster `exact_json`, for a value with no infinity or NaN. It is used for every trial."""
    try:
        return to_json(value, inf_nan_mode="null").decode()
    except PydanticSerializationError:  # A lone surrogate, or very deep nesting.
        return exact_json(value)


def public_json(value: object, indent: int | None = None) -> str:
    """ASCII JSON that strict parsers accept, with CI runners' `##[` log commands escaped."""
    text = json.dumps(value, indent=indent, default=fields_of)
    if "\\ud" in text:
        raw = json.dumps(value, default=fields_of, ensure_ascii=False)
        spelled = _SURROGATE.sub(lambda found: f"\\\\u{ord(found.group()):x}", raw)
        text = json.dumps(json.loads(spelled), indent=indent)
    return text.replace("##[", "##\\u005b").replace("##vso[", "##vso\\u005b")


def quick_public_json(value: object) -> str:
    """A faster `public_json`, for a value with no infinity or NaN."""
    text = quick_json(value)
    needs_no_escapes = text.isascii() and "\\ud" not in text and "##" not in text and "\x7f" not in text
    return text if needs_no_escapes else public_json(value)
