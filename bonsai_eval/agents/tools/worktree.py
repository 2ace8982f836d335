"""The worktree as tools see it: its errors in words that a model can act on."""

import difflib
import posixpath
from itertools import islice

from bonsai_eval.agents.tools.base import Access, Failed, Refused
from bonsai_eval.core.text import clip
from bonsai_eval.workspace.files import Files, OutsideWorktree, TooLarge

MAX_FILE_BYTES = 20_000_000
MAX_PATH_CHARS = 4096
_MAX_NAMES_COMPARED = 200


def locate(files: Files, path: str) -> str:
    """The one relative name of a path, whatever symlinks lead to it."""
    if "\0" in path or len(path) > MAX_PATH_CHARS:
        raise Refused(f"a path cannot hold a NUL character, or more than {MAX_PATH_CHARS} characters.")
    try:
        return files.resolve(path or ".")
    except OutsideWorktree:
        raise Refused(f"{clip(path, 200)} is outside the worktree. Use a path inside the project.") from None


def is_inside(files: Files, path: str) -> bool:
    try:
        locate(files, path)
    except (Refused, OSError):
        return False
    return True


def exists(files: Files, path: str) -> bool:
    try:
        return files.kind(locate(files, path)) is not None
    except (Refused, OSError):
        return False


def reading(files: Files, path: str, *, ordered: bool = False) -> Access:
    path = locate(files, path)
    # The error for a missing path names its neighbours, so it depends on its whole folder.
    return Access("read", path if files.kind(path) else parent(path), ordered)


def writing(files: Files, path: str) -> Access:
    path = locate(files, path)
    # Ignore rules decide what a search anywhere in their folder finds.
    return Access("write", parent(path) if posixpath.basename(path) == ".gitignore" else path)


def parent(path: str) -> str:
    return posixpath.dirname(path) or "."


def below(folder: str, path: str) -> str:
    return path if folder == "." else path[len(folder) + 1 :]


def load(files: Files, path: str) -> bytes | None:
    """A file's bytes, or None if nothing is there."""
    try:
        return files.read(path, MAX_FILE_BYTES)
    except TooLarge:
        raise Failed(
            f"{path} is over {MAX_FILE_BYTES // 10**6} MB. Use `bash` with head, tail or grep."
        ) from None
    except OSError:
        kind = files.kind(path)
        if kind is None:
            return None
        if kind == "file":
            raise
        raise Failed(f"{path} is {'a folder' if kind == 'folder' else 'not a regular file'}.") from None


def not_found(files: Files, path: str) -> Failed:
    folder, nearest = parent(path), []
    if files.kind(folder) == "folder":
        entries = islice(files.walk(folder, skip_ignored=True), _MAX_NAMES_COMPARED)
        names = [below(folder, name) for name, _ in entries]
        nearest = difflib.get_close_matches(below(folder, path), names, n=1, cutoff=0.7)
    hint = f" Did you mean {posixpath.normpath(f'{folder}/{nearest[0]}')}?" if nearest else ""
    return Failed(f"{path} does not exist.{hint}")
