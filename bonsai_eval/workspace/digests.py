"""SHA-256 digests of files and of whole folders."""

import hashlib
import os
from collections.abc import Iterable
from pathlib import Path

from bonsai_eval.core.changes import EntryKind
from bonsai_eval.tree import kind_of


def content_digest(path: Path) -> str:
    """The digest of a file's bytes or a symlink's target. Anything else has none."""
    kind = kind_of(path.lstat())
    if kind == "file":
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    return hashlib.sha256(os.readlink(bytes(path))).hexdigest() if kind == "symlink" else ""


def tree_digest(root: Path, paths: Iterable[str]) -> str:
    statuses = ((path, (root / path).lstat()) for path in paths)
    return digest_of((path, kind_of(s), s.st_mode, content_digest(root / path)) for path, s in statuses)


def digest_of(entries: Iterable[tuple[str, EntryKind, int, str]]) -> str:
    """The digest of a listing. Only a mode's executable bit counts, since the rest varies with umask."""
    whole = hashlib.sha256()
    for path, kind, mode, digest in entries:
        whole.update(os.fsencode(f"{path}\0{kind} {kind == 'file' and bool(mode & 0o100):d} {digest}\0"))
    return whole.hexdigest()
