"""A fixture: where its files come from, how they are listed and checked, and their digest."""

import os
from collections import Counter
from collections.abc import Collection, Hashable
from pathlib import Path
from typing import Protocol, runtime_checkable

from bonsai_eval.core.changes import EntryKind
from bonsai_eval.core.errors import BonsaiError
from bonsai_eval.core.text import printable
from bonsai_eval.tree import join, kind_of, split
from bonsai_eval.workspace.digests import tree_digest
from bonsai_eval.workspace.files import OutsideWorktree, resolve_within
from bonsai_eval.workspace.ignore import is_disposable

MAX_ENTRIES = 500_000
MAX_BYTES = 8 * 2**30
MAX_LEVELS = 100
_MAX_CAUSES = 20

# Relative paths, sorted, so that a folder comes before what it holds. The root, "", is first.
Listing = dict[str, os.stat_result]


@runtime_checkable
class BuiltFixture(Hashable, Protocol):
    """A fixture whose files must first be produced, such as a Harbor task's, from its image.

    Tasks with equal ones share a starting state.
    """

    @property
    def path(self) -> Path:
        """What the task's `fixture` names, by which messages and the run's isolation know it."""

    def fill(self, folder: Path) -> None:
        """Write the files into an empty folder. Raises Unusable or OSError."""


class Unusable(BonsaiError):
    """A folder cannot be listed or copied. The message gives the cause, and the caller names the folder."""


def survey(folder: Path, exclude: Collection[Path] = ()) -> Listing:
    """List a folder, without caches, repositories or the paths in `exclude`, which may be symlinks."""
    root = folder.resolve()
    places = (path.parent.resolve() / path.name for path in exclude)
    left_out = {str(place.relative_to(root)) for place in places if place.is_relative_to(root)}
    pending, size, current = [""], 0, ""
    try:
        found = {"": root.stat()}
        while pending:
            current = pending.pop()
            with os.scandir(root / current) as entries:
                for entry in entries:
                    path = join(current, entry.name)
                    if is_disposable(entry.name) or path in left_out:
                        continue
                    found[path] = entry.stat(follow_symlinks=False)
                    if entry.is_dir(follow_symlinks=False):
                        pending.append(path)
                    else:
                        size += found[path].st_size
                    check_limits(path, len(found) - 1, size)
    except OSError as error:
        raise Unusable(f"`{printable(current or '.')}` cannot be listed: {error.strerror}") from error
    if left_out:
        _drop_empty_parents(found, left_out)
    return dict(sorted(found.items()))


def check_limits(path: str, entries: int, size: int) -> None:
    if entries > MAX_ENTRIES:
        raise Unusable(f"it holds more than {MAX_ENTRIES:,} files and folders, which is the limit")
    if size > MAX_BYTES:
        raise Unusable(f"it holds more than {MAX_BYTES // 2**30} GiB, which is the limit")
    if path.count("/") >= MAX_LEVELS:
        raise Unusable(f"it is more than {MAX_LEVELS} levels deep, which is the limit")


def _drop_empty_parents(found: Listing, left_out: Collection[str]) -> None:
    """Drop folders that held only excluded paths, so that a run's output does not change the digest."""
    children = Counter(split(path)[0] for path in found)
    for path in left_out:
        while (path := split(path)[0]) and not children[path]:
            if found.pop(path, None):
                children[split(path)[0]] -= 1


def check_fixture(fixture: Path, exclude: Collection[Path] = (), *, called: str = "fixture") -> list[str]:
    """The reasons why this folder cannot be a fixture, if any."""
    try:
        return flaws(fixture, survey(fixture, exclude), called)
    except Unusable as error:
        return [str(error)]


def flaws(fixture: Path, listing: Listing, called: str = "fixture") -> list[str]:
    causes = [
        f"`{printable(path)}` {flaw}"
        for path, status in listing.items()
        if (flaw := _flaw(fixture, path, kind_of(status), called))
    ]
    if len(causes) > _MAX_CAUSES:
        causes[_MAX_CAUSES:] = [f"{len(causes) - _MAX_CAUSES:,} more paths cannot be copied either"]
    return causes


def _flaw(fixture: Path, path: str, kind: EntryKind, called: str) -> str | None:
    if kind == "special":
        return "is a pipe, socket or device, which cannot be copied"
    if kind == "file" and not os.access(f"{fixture}/{path}", os.R_OK):
        return "cannot be read"
    if kind == "symlink":
        try:
            resolve_within(fixture, path)
        except OutsideWorktree:
            return f"is a symlink that is absolute or leads out of the {called}"
        except OSError:
            pass  # A symlink loop cannot lead outside.
    return None


def fixture_digest(fixture: Path, exclude: Collection[Path] = ()) -> str:
    """The digest that a starting state of this fixture has."""
    try:
        return tree_digest(fixture.resolve(), survey(fixture, exclude))
    except (Unusable, OSError) as error:
        raise BonsaiError(f"fixture {fixture}: {error}") from error
