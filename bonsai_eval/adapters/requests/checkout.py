"""A SWE-bench workspace: checking that it starts at its base commit, and finding what then changed."""

import os
import re
import stat
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath

from bonsai_eval.adapters.requests.objects import (
    EXECUTABLE,
    FILE,
    SUBMODULE,
    SYMLINK,
    Entry,
    NoPatch,
    Objects,
    reading,
)
from bonsai_eval.core.text import listed
from bonsai_eval.tree import join
from bonsai_eval.workspace.ignore import DiscoveredRules, is_disposable

_NOTE = "bonsai-start"  # In the workspace's .git folder.


class NotAtBase(Exception):
    """The workspace holds changes already, which the patch would pass off as the agent's."""


def is_cache(path: str) -> bool:
    return any(map(is_disposable, path.split("/")))


def folders_above(path: str) -> Iterator[str]:
    return map(str, PurePosixPath(path).parents)


class Checkout:
    """A record of a workspace's starting files. Raises NotAtBase, or NoPatch if they cannot be read."""

    def __init__(self, root: Path, commit: str) -> None:
        self.root = root
        self.objects = Objects(root)
        self._note: tuple[Path, str] | None = None
        try:
            with reading():
                start = self._start_commit(commit)
                self._begin(start)
                self._note_start(commit, start)
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        with suppress(OSError, NoPatch):
            if self._note and self.objects.head()[0].startswith(self._note[1]):
                self._note[0].unlink()
        self.objects.close()

    def changes(self) -> dict[str, str | None]:
        """Each path that has changed since, with its mode now, or None if it is gone."""
        now = dict(self._walk())
        changed: dict[str, str | None] = {path: mode for path, mode in now.items() if path not in self._first}
        for path, before in self._start.items():
            if (mode := now.get(path)) is None or self._entry(path, mode) != before:
                # If the agent left the mode alone, use the base's, even where the checkout's differs.
                changed[path] = self.base[path].mode if mode == before.mode else mode
        return dict(sorted(changed.items()))

    def _start_commit(self, base: str) -> str:
        """The commit that the patch starts from: the base, or the set-up commit that images add to it."""
        with suppress(FileNotFoundError):
            if found := re.fullmatch(
                rf"{base} ([0-9a-f]+)", self.objects.git_path(_NOTE).read_text("latin-1")
            ):
                return found[1]
        head, *parents = self.objects.head()
        return head if len(parents) == 1 and parents[0].startswith(base.lower()) else base

    def _note_start(self, base: str, start: str) -> None:
        """Record the start in .git, so that a later attempt cannot take this agent's commit for set-up."""
        note = self.objects.git_path(_NOTE)
        with suppress(OSError):  # If .git is read-only, the agent cannot commit either.
            note.write_text(f"{base} {start}")
            self._note = note, start

    def _begin(self, commit: str) -> None:
        tree = self.objects.tree_of(commit)
        self.base = {path: entry for path, entry in tree.items() if entry.mode != SUBMODULE}
        self._submodules = tree.keys() - self.base.keys()
        self._folders = {folder for path in self.base for folder in folders_above(path)}
        self._rules = DiscoveredRules(self.root)
        self._first = dict(self._walk())
        self._rules.freeze()  # The agent cannot hide a file by ignoring it.
        self._start = {
            path: self._entry(path, mode) for path, mode in self._first.items() if path in self.base
        }
        if differing := sorted(filter(self._differs, self.objects.dirty(commit))):
            raise NotAtBase(
                f"the workspace {self.root} differs from its base commit: {listed(differing)}; "
                f"restore it with `git reset --hard {commit} && git clean -fd`"
            )

    def _differs(self, path: str) -> bool:
        """Whether a dirty path counts. A file with the base's exact bytes and mode does not."""
        if path in self.base:
            return self._start.get(path) != self.base[path]
        return path not in self._submodules and not is_cache(path)

    def _entry(self, path: str, mode: str) -> Entry:
        if mode == SYMLINK:
            target = os.fsencode(os.readlink(self.root / path))
            return Entry(mode, self.objects.id_of(len(target), iter([target])))
        with open(self.root / path, "rb") as file:
            chunks = iter(lambda: file.read(2**18), b"")
            return Entry(mode, self.objects.id_of(os.fstat(file.fileno()).st_size, chunks))

    def _walk(self) -> Iterator[tuple[str, str]]:
        """Every file and symlink that is tracked or not ignored, with its mode. No link is followed."""
        pending = [("", False)]
        while pending:
            folder, within_ignored = pending.pop()
            with os.scandir(self.root / folder) as entries:
                found = [(entry.name, entry.stat(follow_symlinks=False).st_mode) for entry in entries]
            for name, mode in found:
                path = join(folder, name)
                if name.lower() == ".git" or path in self._submodules:
                    continue
                ignored = within_ignored or self._rules.matches(path, stat.S_ISDIR(mode))
                if stat.S_ISDIR(mode):
                    if path in self._folders or not ignored:
                        pending.append((path, ignored))
                elif ignored and path not in self.base:
                    continue
                elif stat.S_ISLNK(mode):
                    yield path, SYMLINK
                elif stat.S_ISREG(mode):
                    yield path, EXECUTABLE if mode & stat.S_IXUSR else FILE
