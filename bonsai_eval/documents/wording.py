"""pydantic's errors, said in TOML's terms."""

import ast
import json
from typing import Any

from pydantic_core import ErrorDetails

from bonsai_eval.core.text import suggest

_EXPECTED = {
    "string_type": "a string",
    "int_type": "a whole number",
    "float_type": "a number",
    "bool_type": "true or false",
    "list_type": "an array",
    "dict_type": "a table",
    "model_type": "a table",
    "model_attributes_type": "a table",
}
_BOUNDS = {
    "greater_than": "more than {gt:,}",
    "greater_than_equal": "at least {ge:,}",
    "less_than": "less than {lt:,}",
    "less_than_equal": "at most {le:,}",
}


def explain(error: ErrorDetails) -> tuple[str, str]:
    """The cause and the fix."""
    kind, value, context = error["type"], error["input"], error.get("ctx", {})
    # A variable's value may be a secret.
    hidden = "env" in error["loc"] and not isinstance(value, dict | list | bool)
    if kind in _EXPECTED and hidden:
        return f"must be {_EXPECTED[kind]}", _conversion(error)
    if kind in _EXPECTED:
        return f"must be {_EXPECTED[kind]}, not {shown(value)}", _conversion(error)
    if kind in _BOUNDS:
        return f"must be {_BOUNDS[kind].format(**context)}, not {shown(value)}", ""
    if kind == "literal_error":
        valid = ast.literal_eval(f"[{context['expected'].replace(' or ', ', ')}]")
        return f"{shown(value)} is not a valid value", suggest(str(value).lower(), map(str, valid))
    if kind == "value_error":
        quotable = isinstance(value, str) and value.strip() and not hidden
        return str(context["error"]), f"found {shown(value)}" if quotable else ""
    if kind in ("too_short", "string_too_short") and context["min_length"] == 1:
        return "must not be empty", ""
    if kind in ("too_long", "string_too_long"):
        return f"has length {len(value):,}, over the limit of {context['max_length']:,}", ""
    return error["msg"].replace("Input should", "must"), ""


def shown(value: Any) -> str:
    if isinstance(value, dict | list):
        return "a table" if isinstance(value, dict) else "an array"
    if isinstance(value, int) and value.bit_length() > 128:
        return "a number that large"
    text = json.dumps(value, ensure_ascii=False) if isinstance(value, str | bool) else str(value)
    return text if len(text) <= 80 else f"{text[:77]}..."


def _conversion(error: ErrorDetails) -> str:
    expected, value = _EXPECTED[error["type"]], error["input"]
    if expected == "an array":
        return "write its header as [[name]]" if isinstance(value, dict) else "put it in square brackets"
    if expected == "a table":
        if not isinstance(value, list):
            return ""
        in_an_array = error["loc"] and isinstance(error["loc"][-1], int)
        return "write it in braces, as { key = value }" if in_an_array else "write its header as [name]"
    if expected == "a string":
        return "put it in quotes"
    return "write it without quotes" if isinstance(value, str) else ""
