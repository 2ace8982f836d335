"""Writing TOML that reads well in a diff, and that editors and checkouts cannot damage."""

import re
from collections.abc import Mapping
from typing import Any

import tomlkit

# Beside what TOML forbids: what a terminal or a CI runner would act on, and spaces that an editor would trim.
_UNSAFE = re.compile(
    r"[\x00-\x09\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ufeff]| $|#(?=#\w*\[)|(?<!\S):(?=:)",
    re.MULTILINE,
)
_SHORT_ESCAPES = {"\t": "\\t", "\r": "\\r"}


def to_toml(document: Mapping[str, Any]) -> str:
    """Keys whose value is None are left out. Every string must be well formed."""
    return tomlkit.dumps(_item(document))


def _item(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: _item(item) for key, item in value.items() if item is not None}
    if isinstance(value, list | tuple):
        return [_item(item) for item in value]
    return _string(value) if isinstance(value, str) else value


def _string(text: str) -> Any:
    if "\n" in text:
        spelled = re.sub(r'"(?="|\Z)', r'\\"', text.replace("\\", "\\\\"))
        return tomlkit.string(f"\n{_UNSAFE.sub(_escape, spelled)}", multiline=True, escape=False)
    if '"' in text and "'''" not in f"{text}'" and not _UNSAFE.search(text):
        return tomlkit.string(text, literal=True, multiline="'" in text)
    spelled = text.replace("\\", "\\\\").replace('"', "\\u0022")
    return tomlkit.string(_UNSAFE.sub(_escape, spelled), escape=False)


def _escape(found: re.Match[str]) -> str:
    return _SHORT_ESCAPES.get(found[0]) or f"\\u{ord(found[0]):04x}"
