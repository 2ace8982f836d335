"""Blanking secrets out of a worktree that is kept."""

import errno
import os
from pathlib import Path

from bonsai_eval.core.secrets import Secrets
from bonsai_eval.tree import OwnedTree, join, kind_of

_CHUNK = 2**22
_STAR = ord("*")


def scrub(root: Path, secrets: Secrets) -> None:
    """Overwrite secrets in a tree's contents, names and links. Its .git has none, and is skipped."""
    with OwnedTree(root) as tree:
        folders = [""]
        while folders:
            folder = folders.pop()
            for listed in os.listdir(tree.enter(folder)):
                name = os.fsdecode(secrets.blank(os.fsencode(listed)))
                path = join(folder, name)
                if name != listed:
                    tree.remove(path)
                    os.rename(listed, name, src_dir_fd=tree.enter(folder), dst_dir_fd=tree.enter(folder))
                status = tree.status(path)
                kind = status and kind_of(status)
                if kind == "folder" and path != ".git":
                    folders.append(path)
                elif kind == "file":
                    _scrub_file(tree, path, secrets)
                elif kind == "symlink":
                    target = os.readlink(os.fsencode(name), dir_fd=tree.enter(folder))
                    if (blanked := secrets.blank(target)) != target:
                        tree.make_link(path, blanked)


def _scrub_file(tree: OwnedTree, path: str, secrets: Secrets) -> None:
    descriptor, size = tree.open_with_size(path, os.O_RDWR)
    try:
        at, before = 0, b""  # The end of the last chunk as it was, for a secret that crosses into this one.
        while at < size:
            start = os.lseek(descriptor, at, os.SEEK_DATA)  # A sparse file may be huge.
            before, chunk = before if start == at else b"", os.pread(descriptor, _CHUNK, start)
            if (blanked := secrets.blank(before + chunk)) != before + chunk:
                # Nothing that the last chunk blanked may be put back.
                written = os.pread(descriptor, len(before), start - len(before))
                joined = bytes(
                    new if new == _STAR else old for old, new in zip(written, blanked, strict=False)
                )
                os.pwrite(descriptor, joined + blanked[len(before) :], start - len(before))
            at, before = start + _CHUNK, chunk[-secrets.longest :]
    except OSError as error:
        if error.errno != errno.ENXIO:  # Only a hole is left.
            raise
    finally:
        os.close(descriptor)
