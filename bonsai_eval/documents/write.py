"""Writing files for users: atomically, and as TOML that reads well in a diff and survives editors."""

import os
import re
import shutil
import sys
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from bonsai_eval.core.errors import BonsaiError

# Characters to escape: those that TOML forbids, that a terminal or CI runner acts on, or that editors trim.
_UNSAFE = re.compile(
    r"[\x00-\x09\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ufeff]| $|#(?=#\w*\[)|(?<!\S):(?=:)",
    re.MULTILINE,
)
_SHORT_ESCAPES = {"\t": "\\t", "\r": "\\r"}

_OWN_STREAMS = {"/dev/stdout": 1, "/dev/fd/1": 1, "/dev/stderr": 2, "/dev/fd/2": 2}


def write_atomically(path: Path, chunks: Iterable[str]) -> None:
    """Write a file so that no reader ever sees half of it."""
    try:
        if (descriptor := _OWN_STREAMS.get(str(path))) or (path.exists() and not path.is_file()):
            # Write to a pipe, a device or a redirected stdout in place, since it cannot be replaced.
            sys.stdout.flush()
            with open(os.dup(descriptor) if descriptor else path, "w", encoding="utf-8") as stream:
                stream.writelines(chunks)
        else:
            _replace(path.resolve(), chunks)
    except OSError as error:
        raise BonsaiError(f"cannot write {path}: {error.strerror}") from error


def _replace(path: Path, chunks: Iterable[str]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    # One fixed name, so that the next attempt clears away what a killed one left.
    partial = path.with_name(f".{path.name}.partial")
    try:
        with partial.open("w", encoding="utf-8") as file:
            file.writelines(chunks)
            file.flush()
            os.fsync(file.fileno())
        if path.exists():
            shutil.copymode(path, partial)
        partial.replace(path)
    except BaseException:
        with suppress(OSError):
            partial.unlink()
        raise


def to_toml(document: Mapping[str, Any]) -> str:
    """Keys whose value is None are left out. Every string must be well formed."""
    import tomlkit  # Slow to import, and most runs write no TOML.

    return tomlkit.dumps(_item(document))


def _item(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: _item(item) for key, item in value.items() if item is not None}
    if isinstance(value, list | tuple):
        return [_item(item) for item in value]
    return _string(value) if isinstance(value, str) else value


def _string(text: str) -> Any:
    import tomlkit

    if "\n" in text:
        spelled = re.sub(r'"(?="|\Z)', r'\\"', text.replace("\\", "\\\\"))
        return tomlkit.string(f"\n{_UNSAFE.sub(_escape, spelled)}", multiline=True, escape=False)
    if '"' in text and "'''" not in f"{text}'" and not _UNSAFE.search(text):
        return tomlkit.string(text, literal=True, multiline="'" in text)
    spelled = text.replace("\\", "\\\\").replace('"', "\\u0022")
    return tomlkit.string(_UNSAFE.sub(_escape, spelled), escape=False)


def _escape(found: re.Match[str]) -> str:
    return _SHORT_ESCAPES.get(found[0]) or f"\\u{ord(found[0]):04x}"
