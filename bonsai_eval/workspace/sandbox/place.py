"""One sandbox's folders, and what else it is given."""

import os
import shutil
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from bonsai_eval.core.policy import Network


@dataclass(frozen=True, slots=True)
class Mount:
    host: Path
    inside: str | None = None  # By default, the host's own path.
    writable: bool = False


@dataclass(frozen=True, slots=True)
class Folders:
    worktree: Path
    home: Path
    tmp: Path
    scratch: Path


# Not /workspace: many machines keep projects there, and their toolchains would land in the worktree.
FIXED = Folders(Path("/bonsai/workspace"), Path("/bonsai/home"), Path("/tmp"), Path("/bonsai/scratch"))


@dataclass(frozen=True, slots=True)
class Place:
    worktree: Path
    private: Path  # A folder of this sandbox's own, in the run's temp folder.
    network: Network
    extra_mounts: tuple[Mount, ...]

    @property
    def folders(self) -> Folders:
        return Folders(self.worktree, self.private / "home", self.private / "tmp", self.private / "scratch")

    def create(self) -> None:
        self.private.mkdir(mode=0o700, parents=True, exist_ok=True)
        folders = self.folders
        for folder in (folders.home, folders.tmp, folders.scratch):
            folder.mkdir(exist_ok=True)

    def fixed_mounts(self) -> list[Mount]:
        folders = self.folders
        return [
            Mount(folders.worktree, str(FIXED.worktree), writable=True),
            Mount(folders.home, str(FIXED.home), writable=True),
            Mount(folders.tmp, str(FIXED.tmp), writable=True),
            Mount(folders.scratch, str(FIXED.scratch), writable=True),
        ]


def remove_tree(root: Path) -> None:
    """Remove what commands left, however locked or deep. Nothing may be running in it."""
    try:
        shutil.rmtree(root)
    except (OSError, RecursionError):
        with suppress(OSError):
            _flatten(root)
        shutil.rmtree(root, ignore_errors=True)


def _flatten(root: Path) -> None:
    """Unlock every folder and move it to the top, where no path is too long."""
    if root.is_symlink():
        return
    root.chmod(0o700)
    pending = [root]
    while pending:
        with os.scandir(pending.pop()) as entries:
            folders = [Path(entry) for entry in entries if entry.is_dir(follow_symlinks=False)]
        for folder in folders:
            folder.chmod(0o700)
            pending.append(folder.rename(root / os.urandom(8).hex()))
