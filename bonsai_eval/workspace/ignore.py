"""Which paths do not count: those that .gitignore files match, and caches that are never kept."""

import os
import re
from collections.abc import Callable, Iterable
from functools import lru_cache, partial
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from bonsai_eval.tree import join, split

if TYPE_CHECKING:
    from pathspec.patterns.gitignore.spec import GitIgnoreSpecPattern

CACHE_NAMES = ("__pycache__", ".pytest_cache", ".mypy_cache", ".ruff_cache", ".hypothesis")
CACHE_SUFFIXES = (".pyc", ".pyo")
# In pathspec's regex: a `*`, then whatever of the same name comes before the next `*`.
_BETWEEN_STARS = re.compile(r"\[\^/\]\*((?:\\[^/]|\[\^/\](?!\*)|\[[\w-]+\]|[^\\/\[(])*+)(?=\[\^/\]\*)")


def is_disposable(name: str) -> bool:
    """Whether this names a cache or a repository, which is discarded whole before grading."""
    return name in CACHE_NAMES or name.endswith(CACHE_SUFFIXES) or name.lower() == ".git"


def is_installed(path: Path) -> bool:
    """A folder of libraries that a package manager made."""
    return path.name == "node_modules" or os.path.exists(path / "pyvenv.cfg")


class Rule(NamedTuple):
    regex: re.Pattern[str]
    ignores: bool
    folders_only: bool


class IgnoreRules:
    """The .gitignore files of a folder that never changes, read when first needed."""

    def __init__(self, read: Callable[[str], bytes], files: Iterable[str]) -> None:
        self._read = read
        self._files = {split(path)[0]: path for path in files}
        self._rules: dict[str, list[Rule]] = {}
        self._ignores_folder = lru_cache(2**16)(partial(self.ignores, is_folder=True))

    def ignores(self, path: str, is_folder: bool) -> bool:
        if not self._files or not path:
            return False
        return self._ignores_folder(split(path)[0]) or self.matches(path, is_folder)

    def matches(self, path: str, is_folder: bool) -> bool:
        """Whether the path is ignored in its own right, rather than for the folder that it is in."""
        folder, below = split(path)
        while True:
            for rule in self._rules_in(folder):
                found = (is_folder or not rule.folders_only) and rule.regex.search(below)
                # pathspec marks with this group a match that is really one of a parent folder.
                if found and not found.groupdict().get("ps_d"):
                    return rule.ignores
            if not folder:
                return False
            folder, name = split(folder)
            below = join(name, below)

    def _rules_in(self, folder: str) -> list[Rule]:
        """A folder's rules in reverse order, since the last one wins."""
        if folder not in self._files:
            return []
        if folder not in self._rules:
            text = os.fsdecode(self._read(self._files[folder])).removeprefix("\ufeff")
            self._rules[folder] = [rule for line in text.split("\n")[::-1] if (rule := _parse(line))]
        return self._rules[folder]


def gitignore_pattern(line: str) -> "GitIgnoreSpecPattern":
    """Compile a pattern that cannot backtrack: text between two stars matches where it first can."""
    from pathspec.patterns.gitignore.spec import GitIgnoreSpecPattern

    pattern = GitIgnoreSpecPattern(line)
    if pattern.regex and _BETWEEN_STARS.search(pattern.regex.pattern):
        pattern.regex = re.compile(_BETWEEN_STARS.sub(r"(?>[^/]*?\1)", pattern.regex.pattern))
    return pattern


def _parse(line: str) -> Rule | None:
    line = line.removesuffix("\r")
    folders_only = line.rstrip(" ").endswith("/")
    try:
        pattern = gitignore_pattern(line.rstrip(" ")[:-1] if folders_only else line)
    except (ValueError, re.error):
        return None  # As in git, a malformed pattern matches nothing.
    return None if pattern.regex is None else Rule(pattern.regex, bool(pattern.include), folders_only)


class DiscoveredRules(IgnoreRules):
    """The ignore rules of a folder that was not scanned. Each .gitignore is read when first needed."""

    def __init__(self, root: Path) -> None:
        super().__init__(lambda path: (root / path).read_bytes(), [".gitignore"])
        self._root = root
        self._frozen = False

    def freeze(self) -> None:
        """Stop reading .gitignore files. A folder that was not asked about by now has no rules."""
        self._frozen = True

    def _rules_in(self, folder: str) -> list[Rule]:
        if folder not in self._rules:
            name = join(folder, ".gitignore")
            file = self._root / name
            if (
                self._frozen
                or os.path.islink(file)
                or not (os.path.isfile(file) and os.access(file, os.R_OK))
            ):
                self._rules[folder] = []
            self._files[folder] = name
        return super()._rules_in(folder)
