"""A worktree on disk, with its repository, as it passes from trial to trial."""

import errno
import os
import secrets
import shutil
from contextlib import suppress
from pathlib import Path

from bonsai_eval.tree import OwnedTree, change_mode, kind_of, remove_tree
from bonsai_eval.workspace.replica import Replica
from bonsai_eval.workspace.repository import doubt_index, repository_of
from bonsai_eval.workspace.snapshot import Snapshot


class Worktree:
    """`root` is all that a trial sees. Its .git waits beside it, and is moved in for commands."""

    def __init__(self, state: Snapshot) -> None:
        # Every root of a run has a path of one length, so that one can be written over another in any file.
        self.folder = state.folder.parent / "forks" / secrets.token_hex(8)
        self.root = self.folder / "work"
        self.folder.mkdir(parents=True)
        self._repository: Replica | None = None
        self._has_git = False
        try:
            self.replica = Replica(state, self.root)
        except BaseException:
            self.discard()
            raise

    def put_in_git(self) -> None:
        """Give it a pristine repository, unless it has one in place."""
        if self._has_git:
            return
        parked = self.folder / "git"
        if self._repository is None or not self._repository.reset():
            remove_tree(parked)
            self._repository = Replica(repository_of(self.replica.snapshot), parked)
        self._repository.expose()
        self.replica.expose()
        with OwnedTree(self.root) as tree:
            if self.replica.has_disguised_edit(tree):
                doubt_index(parked)
            root = tree.enter("")
            status = os.fstat(root)
            tree.remove(".git")
            os.rename(parked, ".git", dst_dir_fd=root)
            os.utime(root, ns=(status.st_atime_ns, status.st_mtime_ns))
        self._has_git = True

    def take_out_git(self) -> None:
        """What a command left of the repository is set aside, to be reset if it is needed again."""
        self.replica.ensure_root()
        if not self._has_git:
            return
        self._has_git = False
        with OwnedTree(self.root) as tree:
            status = tree.status(".git")
            remove_tree(self.folder / "git")
            if status is None or kind_of(status) != "folder":
                self._repository = None
                return
            change_mode(".git", tree.enter(""), 0o700)
            os.rename(".git", self.folder / "git", src_dir_fd=tree.enter(""))

    def reset(self) -> bool:
        try:
            self.take_out_git()
        except OSError:
            return False
        return self.replica.reset()

    def move_to(self, target: Path) -> None:
        """Hand it to the user, with a fresh .git: a used one's hooks and config would run on the host."""
        self.take_out_git()
        self.put_in_git()
        target.parent.mkdir(parents=True, exist_ok=True)
        if target.is_dir() and any(target.iterdir()):
            raise OSError(errno.ENOTEMPTY, os.strerror(errno.ENOTEMPTY))
        self.root.chmod(self.root.stat().st_mode | 0o700)
        # A folder that is there already may be someone's current one, so it is filled rather than replaced.
        if target.exists() or target.parent.stat().st_dev != self.root.stat().st_dev:
            shutil.copytree(self.root, target, symlinks=True, dirs_exist_ok=True)
        else:
            self.root.rename(target)

    def discard(self) -> None:
        # What cannot be removed costs only space, and goes with the run's temporary folder.
        with suppress(OSError):
            remove_tree(self.folder)
