"""A project's commits, each read as a fix and the tests that came with it."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from bonsai_eval.core.errors import BonsaiError
from bonsai_eval.core.text import well_formed
from bonsai_eval.graders.testing.rust import inline_tests, with_tests_of
from bonsai_eval.prove.languages import RUST, is_test, language_of
from bonsai_eval.workspace.git import GitError, Repository, local_folder

# Beside what `is_test` knows: tests' data, and the settings that only a runner reads.
_TEST_SUPPORT = re.compile(
    r"(^|/)(test[-_]?data|__snapshots__|__mocks__|__fixtures__)/|\.(snap|golden|ambr)$"
    r"|(^|/)(\.?pytest\.(ini|toml)|(jest|vitest)\.(config|setup)\.\w+|test-[^/]*\.[cm]?[jt]s)$|_tests\.(py|rs)$"
)
# Prose, and the settings of tools and CI.
_NOT_BEHAVIOUR = re.compile(r"^\.|^docs?/|^requirements|\.(md|rst|lock)$|^(tox\.ini|CHANGE\w*|LICENSE\w*)$")
_CHANGELOG = re.compile(
    r"(?i)^(docs?/)?((change(s|log)|history|news|release[-_]?notes)(\.(md|rst|txt))?"
    r"|(changelog(\.d)?|\.changeset|newsfragments)/[^/]+\.(md|rst|txt))$"
)


class Dropped(Exception):
    """Why a commit makes no task."""


class Broken(Dropped):
    """Its tests could not be run. That may be the machine's fault, so a later run tries it again."""


@dataclass(frozen=True)
class Project:
    """A repository, or one folder of it."""

    repository: Repository
    location: str  # A URL, or an absolute path.
    path: str = ""

    @classmethod
    def open(cls, location: str) -> "Project":
        if (folder := local_folder(location, Path.cwd())) is None:
            return cls(Repository.open(location, Path.cwd()), location)
        if not folder.is_dir():
            raise BonsaiError(f"there is no folder `{location}`; name a git repository")
        tops = (top for top in (folder, *folder.parents) if (top / ".git").exists())
        if (top := folder if (folder / "HEAD").is_file() else next(tops, None)) is None:
            raise BonsaiError(f"`{location}` is not in a git repository; name a clone, or a folder in one")
        return cls(Repository.open(str(top), top), str(top), "/".join(folder.relative_to(top).parts))

    def fixture(self, commit: str, suite_folder: Path) -> dict[str, str]:
        """A task's `fixture` for this commit."""
        location = self.location
        if os.path.isabs(location):
            location = os.path.relpath(location, suite_folder)
            location = f"./{location}" if ":" in location else location  # Or it would be read as a host.
        return {"git": location, "rev": commit} | ({"path": self.path} if self.path else {})

    def last_commits(self, number: int) -> list[str]:
        if not self.repository.commits(["HEAD"]):
            raise BonsaiError(f"{self.repository.name} has no commits, so there is nothing to mine")
        listing = self.repository.git("rev-list", "--first-parent", f"--max-count={number}", "HEAD", "--")
        return listing.decode().split()


class Version:
    """A project's files at one commit."""

    def __init__(self, project: Project, commit: str) -> None:
        self.commit, self._git, self.tree = commit, project.repository.git, f"{commit}:{project.path}"
        self._texts: dict[str, str] = {}

    @cached_property
    def blobs(self) -> dict[str, str]:
        """Each file's object, by its path."""
        entries = os.fsdecode(self._git("ls-tree", "-r", "-z", self.tree)).split("\0")[:-1]
        return {path: about for about, _, path in (entry.partition("\t") for entry in entries)}

    def read(self, path: str) -> str | None:
        if not (about := self.blobs.get(path, "")).startswith("100"):
            return None
        if path not in self._texts:
            content = self._git("cat-file", "blob", about.split()[-1])
            self._texts[path] = content.decode("utf-8-sig", errors="replace").replace("\r\n", "\n")
        return self._texts[path]


class Edit(NamedTuple):
    path: str
    before: str
    after: str


def belongs_to_tests(path: str) -> bool:
    if path.endswith(".go") and "testdata/" not in path:  # A package may well be named `spec`.
        return path.endswith("_test.go") or re.search(r"(^|/)tests?/", path) is not None
    if _NOT_BEHAVIOUR.search(path) and not re.search(r"(^|/)tests?/|testdata/", path):
        return _TEST_SUPPORT.search(path) is not None  # `requirements/tests.txt` is no test.
    return is_test(path) or _TEST_SUPPORT.search(path) is not None


@dataclass(frozen=True)
class Fix:
    """A commit, against its first parent."""

    before: Version
    after: Version
    message: str  # For a merge, with those of the commits that it brings in.
    source_paths: list[str]  # Every changed file that is not the tests'.
    test_paths: list[str]
    inline_paths: list[str]  # Source files in which Rust's tests changed.

    @classmethod
    def read(cls, project: Project, commit: str) -> "Fix":
        """Raises Dropped unless the commit changes both source and tests."""
        git = project.repository.git
        parents = git("rev-list", "--parents", "-1", commit, "--").decode().split()[1:]
        if not parents:
            if (project.repository.git_dir / "shallow").exists():
                raise Broken("the shallow clone lacks its parent; run `git fetch --unshallow`")
            raise Dropped("it is the first commit")
        before, after = Version(project, parents[0]), Version(project, commit)
        try:
            listing = git("diff-tree", "-r", "-z", "--name-only", "--no-renames", before.tree, after.tree)
        except GitError:
            if not project.path:
                raise
            raise Dropped(f"it or its parent has no folder `{project.path}`") from None
        paths = os.fsdecode(listing).split("\0")[:-1]
        if any(well_formed(path) != path for path in paths):
            raise Dropped("it changes a file whose name is not UTF-8")
        tests = list(filter(belongs_to_tests, paths))
        source = [path for path in paths if not belongs_to_tests(path)]
        inline, only_tests = [], set()
        for path in (path for path in source if language_of(path) is RUST):
            old, new = before.read(path) or "", after.read(path) or ""
            if new and inline_tests(old) != inline_tests(new):
                inline.append(path)
                only_tests |= {path} if _code(old).split() == _code(new).split() else set()
        if not tests and not inline:
            raise Dropped("it changes no tests")
        if all(path in only_tests or _NOT_BEHAVIOUR.search(path) for path in source):
            raise Dropped("it changes no source")
        shown = [f"{parents[0]}..{commit}", "--no-merges", "--reverse"] if parents[1:] else []
        texts = [
            git("rev-list", "--format=%B", "--encoding=UTF-8", *words, "--").decode(errors="replace")
            for words in filter(None, (["-1", commit], shown))
        ]
        message = re.sub(r"(?m)^commit [0-9a-f]{40,64}$", "", "\n".join(texts))
        return cls(before, after, message, source, tests, inline)

    @cached_property
    def changelog(self) -> list[str]:
        """The lines that the commit adds to a changelog, which say what a user will notice."""
        lines = []
        for path in filter(_CHANGELOG.search, self.source_paths):
            old = set((self.before.read(path) or "").splitlines())
            lines += [line for line in (self.after.read(path) or "").splitlines() if line not in old]
        return lines

    def _edits(self, paths: Sequence[str]) -> list[Edit]:
        return [Edit(p, self.before.read(p) or "", self.after.read(p) or "") for p in paths if language_of(p)]

    @cached_property
    def source(self) -> list[Edit]:
        """The changed code, less any tests inside it."""
        return [
            Edit(path, _code(old), _code(new)) if language_of(path) is RUST else Edit(path, old, new)
            for path, old, new in self._edits(self.source_paths)
        ]

    @cached_property
    def tests(self) -> list[Edit]:
        inline = [
            Edit(path, with_tests_of(old, ""), with_tests_of(new, ""))
            for path, old, new in self._edits(self.inline_paths)
        ]
        return self._edits(self.test_paths) + inline


def _code(rust: str) -> str:
    return with_tests_of("", rust)
