"""The commits that a run's tasks name. Each `rev` is pinned to a hash, which the run's provenance keeps."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from bonsai_eval.core.spec import Mistake, Revision
from bonsai_eval.documents.positions import Key
from bonsai_eval.suite.load import error_in
from bonsai_eval.suite.model import Suite
from bonsai_eval.suite.task import GitFixture, Task, with_value
from bonsai_eval.workspace.git import Blob, GitError, GitTree, Repository, local_folder

# By `fixture`, `hidden` or `patch`, and then by `REPOSITORY@REV` as the suite has them.
Pins = Mapping[str, Mapping[str, str]]


class Overlay(NamedTuple):
    """What hidden tests or a patch do to a worktree."""

    files: dict[str, Blob]
    removed: list[str]


@dataclass(frozen=True, slots=True)
class Commits:
    pins: Pins
    tasks: list[Task]  # As pinned. A prepared run's own have overlays in place of commits.
    repositories: dict[str, Repository]  # By a fixture's `git`, as are the checkouts.
    checkouts: dict[str, set[Path]]
    private: list[Path]  # Where later commits could be read.

    def tree(self, fixture: GitFixture) -> GitTree:
        return GitTree(self.repositories[fixture.git], fixture.rev, fixture.path, tuple(fixture.without))

    def overlay(self, fixture: GitFixture, revision: Revision, *, only_changes: bool) -> Overlay:
        repository = self.repositories[fixture.git]
        before, after = (
            repository.files(commit, fixture.path, revision.paths, fixture.without)
            for commit in (fixture.rev, revision.rev)
        )
        names = [*before, *after]
        for path in revision.paths:
            if path != "." and path not in names and not any(n.startswith(f"{path}/") for n in names):
                top = "the top of the repository" if fixture.path == "." else f"`{fixture.path}`"
                raise GitError(f"neither commit has `{path}`; give a file or folder, from {top}")
        if only_changes:
            files = {path: blob for path, blob in after.items() if blob[:2] != before.get(path, ())[:2]}
        elif not (files := after):
            raise GitError(f"commit {revision.rev[:12]} has none of the `paths`; name the tests' commit")
        return Overlay(files, sorted(before.keys() - after.keys()))

    def overlays(self, suite: Suite, task: Task) -> Iterator[tuple[Key, Overlay]]:
        """The task's hidden tests and patches that come from commits, each with its key."""
        for key, revision in task.revisions():
            assert isinstance(task.fixture, GitFixture)
            with blamed_on(suite, task, key):
                overlay = self.overlay(task.fixture, revision, only_changes=key[-1] == "patch")
            yield key, overlay

    def copied_to(self, folder: Path, suite: Suite) -> "Commits":
        """The same, read from new repositories that have only what the tasks need."""
        commits: dict[str, set[str]] = defaultdict(set)
        blobs: dict[str, set[Blob]] = defaultdict(set)
        for task in self.tasks:
            if isinstance(fixture := task.fixture, GitFixture):
                commits[fixture.git] |= {fixture.rev, *(revision.rev for _, revision in task.revisions())}
                blobs[fixture.git].update(self.tree(fixture).files().values())
                for _, overlay in self.overlays(suite, task):
                    blobs[fixture.git].update(overlay.files.values())
        copies = {
            git: repository.copy_to(folder / str(number), commits[git], blobs[git])
            for number, (git, repository) in enumerate(self.repositories.items())
        }
        return replace(self, repositories=copies)

    def moved(self, to: Callable[[Path], Path]) -> "Commits":
        """The same on a cluster's worker, where `to` finds what was sent."""
        sent = {
            git: replace(r, folder=to(r.folder), git_dir=to(r.git_dir))
            for git, r in self.repositories.items()
        }
        checkouts = {git: set(map(to, folders)) for git, folders in self.checkouts.items()}
        return Commits(
            self.pins,
            self.tasks,
            sent,
            checkouts,
            [*self.private, *map(to, self.private), *(r.folder for r in sent.values())],
        )


@contextmanager
def blamed_on(suite: Suite, task: Task, key: Key) -> Iterator[None]:
    try:
        yield
    except GitError as error:
        raise error_in(suite, [(task, Mistake(key, str(error)))]) from error


def pin_commits(
    suite: Suite, tasks: Sequence[Task], earlier: Pins | None = None, known: Commits | None = None
) -> tuple[list[Task], Commits]:
    """The tasks with a full hash for each rev. `earlier` pins are kept, though their branches have moved."""
    uses: dict[str, list[tuple[int, Key, str, str]]] = defaultdict(list)
    for index, task in enumerate(tasks):
        if isinstance(fixture := task.fixture, GitFixture):
            for key, given in [(("fixture",), fixture.rev), *((k, each.rev) for k, each in task.revisions())]:
                name = f"{fixture.repository_name}@{given}"
                rev = (earlier or {}).get(str(key[-1]), {}).get(name, given)
                uses[fixture.git].append((index, key, name, rev))
    pinned, repositories, mistakes = list(tasks), {}, []
    pins: dict[str, dict[str, str]] = defaultdict(dict)
    for git, named in uses.items():
        revs = {rev for *_, rev in named}
        with blamed_on(suite, tasks[named[0][0]], ("fixture", "git")):
            repository = known.repositories[git] if known else Repository.open(git, suite.folder, revs)
        repositories[git], hashes = repository, repository.commits(revs)
        for index, key, name, rev in named:
            if rev in hashes:
                pins[str(key[-1])][name] = hashes[rev]
                pinned[index] = with_value(pinned[index], (*key, "rev"), hashes[rev])
            else:
                mistakes.append((tasks[index], Mistake((*key, "rev"), *repository.why_not(rev))))
    if mistakes:
        raise error_in(suite, mistakes)
    if known:
        return pinned, known
    # Another task's clone may be of the same project.
    others = {t.fixture.git for t in suite.tasks if isinstance(t.fixture, GitFixture)} - repositories.keys()
    private = [folder for git in others if (folder := local_folder(git, suite.folder))]
    private += [path for repository in repositories.values() for path in repository.private_paths()]
    checkouts = {git: repository.checkouts() for git, repository in repositories.items()}
    return pinned, Commits(dict(pins), pinned, repositories, checkouts, private)


def check_commits(suite: Suite) -> None:
    """Raise if a commit, folder or file that a task names is not there."""
    tasks, commits = pin_commits(suite, suite.tasks)
    for task in tasks:
        if isinstance(task.fixture, GitFixture):
            with blamed_on(suite, task, ("fixture",)):
                commits.tree(task.fixture).files()
            list(commits.overlays(suite, task))
