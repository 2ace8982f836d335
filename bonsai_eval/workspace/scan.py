"""Finding what may have changed in a folder, without reading any file."""

import os
import stat
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from operator import attrgetter

from bonsai_eval.workspace.ignore import is_disposable
from bonsai_eval.workspace.tree import GONE, MAX_DEPTH, OwnedTree, join

MAX_ADDITIONS = 200_000

# Inode, ctime, size and mode. No program can set a ctime, so an edit shows even with its mtime put back.
Stamp = tuple[int, int, int, int]
# By folder, then by name. None stands for a path that is known to have been touched.
Stamps = dict[str, dict[str, Stamp | None]]
stamp_of: Callable[[os.stat_result], Stamp] = attrgetter("st_ino", "st_ctime_ns", "st_size", "st_mode")


@dataclass
class Scan:
    """One pass over a tree. `suspects` gets each path that may differ, with its status or None if it is gone.

    Disposable paths, and additions past the limits, are left out. With `tidy` they are removed as well, so
    that nothing is in the tree that the scan did not account for.
    """

    tree: OwnedTree
    stamps: Stamps
    tidy: bool
    suspects: dict[str, os.stat_result | None] = field(default_factory=dict)
    additions: int = 0

    @property
    def overflowed(self) -> bool:
        return self.additions > MAX_ADDITIONS

    def everything(self, horizon_ns: int) -> None:
        """A stamp from `horizon_ns` on proves nothing: a change in the same clock tick leaves it equal."""
        pending = self._start()
        while pending:
            folder = pending.pop()
            known = self.stamps.get(folder, {})
            try:
                descriptor = self.tree.enter(folder)
                # Names come and go only in a folder whose own stamp has changed.
                names = {*os.listdir(descriptor), *known} if folder in self.suspects else known
            except OSError as error:
                if error.errno not in GONE:
                    raise
                self._lose_contents(folder)
                continue
            doubtful = []
            for name in names:
                try:
                    status = os.lstat(name, dir_fd=descriptor)
                except FileNotFoundError:
                    doubtful.append(name)
                    continue
                if known.get(name) != stamp_of(status) or status.st_ctime_ns >= horizon_ns:
                    doubtful.append(name)
                elif stat.S_ISDIR(status.st_mode):
                    pending.append(join(folder, name))
            if doubtful:
                pending += self._examine(folder, doubtful)

    def only(self, names: Mapping[str, Iterable[str]]) -> None:
        """Look at these names, given by folder, and at no others."""
        pending = self._start()
        while pending:
            folder = pending.pop()
            pending += self._examine(folder, names.get(folder, ()))

    def _start(self) -> list[str]:
        status = self.suspects[""] = self.tree.status("")
        if status is not None and stat.S_ISDIR(status.st_mode):
            return [""]
        self._lose_contents("")
        return []

    def _examine(self, folder: str, names: Iterable[str]) -> list[str]:
        """Record these entries of a folder, and return those that are folders themselves."""
        known, folders = self.stamps.get(folder, {}), []
        for name in sorted(names):
            path = join(folder, name)
            status = self.tree.status(path)
            if name not in known and (status is None or not self._admit(path, name)):
                continue
            self.suspects[path] = status
            if status is not None and stat.S_ISDIR(status.st_mode):
                folders.append(path)
            else:
                self._lose_contents(path)
        return folders

    def _admit(self, path: str, name: str) -> bool:
        if not is_disposable(name) and path.count("/") < MAX_DEPTH:
            self.additions += 1
            if not self.overflowed:
                return True
        if self.tidy:
            self.tree.remove(path)
        return False

    def _lose_contents(self, folder: str) -> None:
        for name in self.stamps.get(folder, ()):
            self.suspects[join(folder, name)] = None
            self._lose_contents(join(folder, name))
