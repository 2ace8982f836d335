"""Gitignore-style path patterns, for a task's `protected` and a grader's `editable_tests`."""

import posixpath
import re
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import TYPE_CHECKING, Annotated

from pydantic import AfterValidator

from bonsai_eval.core.changes import Change, ChangeSet
from bonsai_eval.workspace.ignore import gitignore_pattern

if TYPE_CHECKING:
    from pathspec import GitIgnoreSpec


@lru_cache(maxsize=1024)
def _pattern(text: str) -> str:
    from pathspec import GitIgnoreSpec

    try:
        patterns = GitIgnoreSpec.from_lines([text]).patterns
    except (ValueError, re.error):
        patterns = []
    if not any(pattern.include is not None for pattern in patterns) or text.startswith(("./", "../")):
        raise ValueError("must be a gitignore pattern that can match a file, such as `tests/` or `/setup.py`")
    return text


PathPattern = Annotated[str, AfterValidator(_pattern)]


def tampered(patterns: Sequence[str], changes: ChangeSet) -> tuple[str, ...]:
    """The changed paths that the gitignore-style patterns cover, whether or not git ignores them."""
    if not patterns or not changes:
        return ()
    parents = {posixpath.dirname(change.path) for change in changes}
    return tuple(
        change.name
        for change in changes
        # A folder that came or went with its files is judged by those files.
        if not (change.is_folder and change.action != "modified" and change.path in parents)
        and _covers(tuple(patterns), change)
    )


def _covers(patterns: tuple[str, ...], change: Change) -> bool:
    path = change.path.replace("\n", "?")  # The matcher's wildcards stop at a newline.
    kinds = {entry.kind for entry in (change.before, change.after) if entry}
    if kinds != {"folder"} and _compiled(patterns).match_file(path):
        return True
    if kinds & {"folder", "symlink"} and _compiled(patterns).match_file(f"{path}/"):
        return True
    # A link in place of a folder on the way to a protected file decides what is found there.
    return "symlink" in kinds and any(_names(folder, path) for folder in _folders_on_the_way(patterns))


def _folders_on_the_way(patterns: Sequence[str]) -> Iterator[str]:
    for pattern in patterns:
        if not pattern.startswith(("!", "#")):
            parts = pattern.strip("/").split("/")
            yield from ("/" + "/".join(parts[:n]) for n in range(1, len(parts)) if parts[n - 1] != "**")


def _names(pattern: str, path: str) -> bool:
    """Whether the pattern matches this very path, rather than a folder above it."""
    spec, parent = _compiled((pattern,)), posixpath.dirname(path)
    return spec.match_file(path) and not (parent and spec.match_file(parent))


@lru_cache(maxsize=256)
def _compiled(patterns: tuple[str, ...]) -> "GitIgnoreSpec":
    from pathspec import GitIgnoreSpec

    return GitIgnoreSpec([gitignore_pattern(pattern) for pattern in patterns])
