"""The patch that takes a base commit to the bytes that the agent left."""

import os
from dataclasses import dataclass, field

from bonsai_eval.adapters.requests.checkout import Checkout, folders_above, is_cache
from bonsai_eval.adapters.requests.objects import SYMLINK, Entry, NoPatch, reading
from bonsai_eval.models.formats import FORMATS
from bonsai_eval.models.live.clouds import CLOUDS

_BINARY_PROBE_BYTES = 8000  # As in git, a NUL among these makes a file binary.
_MAX_FILE_BYTES = 2**28
_KEYS = (
    *(name for format in FORMATS.values() for name in format.key_variables),
    *(name for cloud in CLOUDS.values() for name in cloud.key_variables),
    *("AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN"),  # Bedrock's SDK reads these itself.
)
_SHORTEST_KEY = 16  # Local servers are given words such as `placeholder`, which also occur in code.


@dataclass(frozen=True, slots=True)
class Patch:
    text: str
    omitted: tuple[str, ...]  # Binary files and caches.


@dataclass(slots=True)
class _Sides:
    old: dict[str, Entry] = field(default_factory=dict)
    new: dict[str, Entry] = field(default_factory=dict)


def patch_of(checkout: Checkout, max_bytes: int) -> Patch:
    """Raises NoPatch."""
    with reading():
        plain, encoded, omitted = _sort_changes(checkout, max_bytes)
        diff = checkout.objects.diff
        data = diff(plain.old, plain.new, encoded=False) + diff(encoded.old, encoded.new, encoded=True)
    if len(data) > max_bytes:
        raise _too_large(max_bytes)
    if not _is_text(data):
        raise NoPatch("the patch is not UTF-8, because a symlink's target is not")
    for name in _KEYS:
        if len(key := os.environ.get(name, "").strip()) >= _SHORTEST_KEY and os.fsencode(key) in data:
            raise NoPatch(f"the patch holds the value of {name}")
    return Patch(data.decode(), tuple(omitted))


def _sort_changes(checkout: Checkout, max_bytes: int) -> tuple[_Sides, _Sides, list[str]]:
    """Sort changes into UTF-8 text, other text (which JSON can hold only encoded), and omitted paths."""
    plain, encoded, omitted, added = _Sides(), _Sides(), [], 0
    objects, changes = checkout.objects, checkout.changes()
    for path, mode in changes.items():
        base = checkout.base.get(path)
        new = _content(checkout, path, mode) if mode else b""
        old = objects.read(base.id) if base else b""
        if _is_binary(new) or _is_binary(old) or (not base and is_cache(path)):
            omitted.append(path)
            continue
        sides = plain if _is_text(old) and _is_text(new) else encoded
        added += len(new) if sides is plain and not base else 0
        if added > max_bytes:
            raise _too_large(max_bytes)
        if base:
            sides.old[path] = base
        if mode:
            sides.new[path] = Entry(mode, objects.write(new))
    # Include a deleted binary if the patch puts something in its place, or it would not apply.
    written = {*plain.new, *encoded.new}
    folders = {folder for path in written for folder in folders_above(path)}
    for path in omitted:
        if changes[path] is None and (path in folders or not written.isdisjoint(folders_above(path))):
            encoded.old[path] = checkout.base[path]
    return plain, encoded, [path for path in omitted if path not in encoded.old]


def _content(checkout: Checkout, path: str, mode: str) -> bytes:
    """All of a text file, or the start of a binary one."""
    if mode == SYMLINK:
        return os.fsencode(os.readlink(checkout.root / path))
    with open(checkout.root / path, "rb") as file:
        if _is_binary(head := file.read(_BINARY_PROBE_BYTES)):
            return head
        if os.fstat(file.fileno()).st_size > _MAX_FILE_BYTES:
            raise NoPatch(f"the changed text file {path} is larger than {_MAX_FILE_BYTES >> 20} MiB")
        return head + file.read()


def _is_binary(content: bytes) -> bool:
    return b"\0" in content[:_BINARY_PROBE_BYTES]


def _is_text(content: bytes) -> bool:
    try:
        return "\0" not in content.decode()
    except UnicodeDecodeError:
        return False


def _too_large(max_bytes: int) -> NoPatch:
    return NoPatch(f"the patch is larger than max_patch_bytes = {max_bytes}")
