"""Writing many paths into a worktree at once: a stored change set, or a host folder."""

import os
import shutil
from pathlib import Path

from bonsai_eval.core.changes import Change, ChangeSet
from bonsai_eval.workspace.fixture import survey
from bonsai_eval.workspace.tree import OwnedTree, change_mode, kind_of


def apply_changes(tree: OwnedTree, changes: ChangeSet) -> tuple[Change, ...]:
    """Returns the changes whose content was not kept. Their paths are left empty, not stale."""
    return tuple(change for change in changes if not _apply(tree, change))


def _apply(tree: OwnedTree, change: Change) -> bool:
    path, before, after = change.path, change.before, change.after
    if after is None:
        tree.remove(path)
    elif after.kind == "folder":
        tree.make_folder(path)
        tree.set_folder_mode(path, after.mode)
    elif after.kind == "symlink" and after.content is not None:
        tree.make_link(path, after.content)
    elif after.kind == "file" and (after.content is not None or not after.size):
        with open(tree.make_file(path, after.mode), "wb") as file:
            file.write(after.content or b"")
    elif before and (before.kind, before.digest) == ("file", after.digest) and after.kind == "file":
        parent, name = tree.locate(path)
        change_mode(name, parent, after.mode)
    else:
        tree.remove(path)
        return False
    return True


def lay_over(tree: OwnedTree, folder: Path) -> None:
    """Folders merge, and all else is replaced. The files are new, so that build tools do not skip them."""
    for path, status in survey(folder).items():
        kind, mode = kind_of(status), status.st_mode & 0o777
        if kind == "folder" and path:
            tree.make_folder(path)
            tree.set_folder_mode(path, mode | 0o700)
        elif kind == "symlink":
            tree.make_link(path, os.readlink(bytes(folder / path)))
        elif kind == "file":
            with (folder / path).open("rb") as source, open(tree.make_file(path, mode | 0o600), "wb") as copy:
                shutil.copyfileobj(source, copy)
