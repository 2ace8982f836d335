"""A task's starting state, prepared once for all of its trials."""

import logging
import tempfile
from collections.abc import Hashable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias

from bonsai_eval.core.cancel import CancelToken
from bonsai_eval.core.errors import BonsaiError
from bonsai_eval.core.text import printable
from bonsai_eval.sandbox.base import Command, Finished
from bonsai_eval.sandbox.isolation import Isolation
from bonsai_eval.sandbox.layout import Seed
from bonsai_eval.tree import OwnedTree
from bonsai_eval.workspace.caches.seeding import go_builds, prepare_seeds
from bonsai_eval.workspace.databases.spec import DatabaseSpec, build_database
from bonsai_eval.workspace.digests import digest_of
from bonsai_eval.workspace.files import SQLITE_COMPANIONS, resolve_within
from bonsai_eval.workspace.fixture import BuiltFixture, Unusable, flaws, survey
from bonsai_eval.workspace.fixture_identity import fixture_identities
from bonsai_eval.workspace.snapshot import Pack, Snapshot
from bonsai_eval.workspace.worktree import Worktree, write_empty_repository

if TYPE_CHECKING:
    from bonsai_eval.workspace.git import GitTree

# What a starting state is made from. A path is a folder that is used as it is, and None an empty one.
FixtureSource: TypeAlias = "Path | BuiltFixture | GitTree | None"


@dataclass(frozen=True, slots=True)
class StateSpec:
    """What a starting state is made from."""

    source: FixtureSource
    setup: str | None
    setup_timeout_secs: float
    databases: tuple[DatabaseSpec, ...]
    folder: Path  # The suite's, which databases' sources are relative to.
    commands: tuple[str, ...] = ()  # The graders', which show the build caches to prepare.
    secrets: Mapping[str, str] = field(default_factory=dict, repr=False)  # For `setup`.
    cache_setup: bool | None = None

    @property
    def fixture(self) -> Path:
        if self.source is None:
            return Path("an empty folder")
        if isinstance(self.source, Path):
            return self.source
        return self.source.path if isinstance(self.source, BuiltFixture) else Path(self.source.name)

    @property
    def key(self) -> Hashable:
        """Tasks with equal keys share a starting state."""
        setup = self.setup and (self.setup, self.setup_timeout_secs, tuple(self.secrets), self.cache_setup)
        return self.source, setup, self.folder, tuple(map(repr, self.databases)), go_builds(self.commands)


@dataclass(frozen=True, slots=True)
class StartingState:
    folder: Path
    digest: str  # Of the fixture, before databases and setup.
    databases: tuple[str, ...]
    fixture: Path
    identity: str = ""  # The fixture's digest for baselines, which is the same in every checkout.
    tests_identity: str = ""  # The same, of its tests alone.
    seeds: tuple[Seed, ...] = ()
    is_repeated: bool = False  # Its graders' commands run often enough to be worth compiling beforehand.


def prepare_state(
    spec: StateSpec,
    temp: Path,
    isolation: Isolation,
    cancel: CancelToken,
    *,
    trust_code: bool,
    exclude: Sequence[Path] = (),
) -> StartingState:
    cancel.check()
    try:
        state, pack, source = _fixture_snapshot(spec.source, temp, exclude)
        digest = digest_of((path, node.kind, node.mode, node.digest) for path, node in state.nodes.items())
        identity, tests_identity = fixture_identities(state, source, temp)
        isolation = isolation.for_fixture(spec.fixture)
        if spec.databases:
            state = _with_databases(state, pack, spec, cancel, trust_code)
        if spec.setup:
            state, seeds = _after_setup(state, pack, spec, temp, isolation, cancel)
        else:
            seeds = prepare_seeds(state, spec.commands, isolation, temp, cancel)
        if spec.databases or spec.setup:
            state.save()
    except (Unusable, OSError) as error:
        raise BonsaiError(f"could not prepare the fixture {spec.fixture}: {error}") from error
    databases = tuple(database.path for database in spec.databases)
    return StartingState(state.folder, digest, databases, spec.fixture, identity, tests_identity, seeds)


def _fixture_snapshot(
    source: FixtureSource, temp: Path, exclude: Sequence[Path]
) -> tuple[Snapshot, Pack, Path | None]:
    """The fixture's files, their pack, and the folder that they were in, if any."""
    if isinstance(source, Path):
        folder = source
    elif source is None or isinstance(source, BuiltFixture):
        (folder := _new_folder(temp)).chmod(0o755)
        if source:
            source.fill(folder)
    else:
        pack = _shared_pack(temp)
        state = Snapshot(_new_folder(temp), source.nodes(pack), b"")
        state.pack.symlink_to(pack.path)
        return state.save(), pack, None
    listing = survey(folder, (*exclude, temp))
    if causes := flaws(folder, listing):
        raise Unusable("; ".join(causes))
    state = Snapshot.take(folder, listing, _new_folder(temp))
    return state, Pack(state.pack, state.nodes.values()), folder if source else None


@lru_cache(16)
def _shared_pack(temp: Path) -> Pack:
    """The one pack of all the states that a run makes from commits."""
    return Pack(_new_folder(temp) / "pack")


def _new_folder(temp: Path) -> Path:
    states = temp.resolve() / "states"
    states.mkdir(parents=True, exist_ok=True)
    return Path(tempfile.mkdtemp(dir=states))


def _with_databases(
    bare: Snapshot, pack: Pack, spec: StateSpec, cancel: CancelToken, trust_code: bool
) -> Snapshot:
    worktree = Worktree(bare)
    try:
        for database in spec.databases:
            cancel.check()
            target = _make_room(worktree.root, database.path)
            build_database(database, spec.folder, target, trust_code=trust_code)
        return bare.retaken(worktree.root, survey(worktree.root), pack)
    finally:
        worktree.discard()


def _after_setup(
    before: Snapshot, pack: Pack, spec: StateSpec, temp: Path, isolation: Isolation, cancel: CancelToken
) -> tuple[Snapshot, tuple[Seed, ...]]:
    """Take what `setup` makes from the cache, or else run it in a worktree like those of the trials."""
    from bonsai_eval.workspace.caches.setups import SetupCache, only_installs_pinned
    from bonsai_eval.workspace.setup import mask_secrets, run_setup

    assert spec.setup
    command = Command(["/bin/sh", "-c", spec.setup], spec.setup_timeout_secs)
    if (is_cached := spec.cache_setup) is None:
        from_commit = not isinstance(spec.source, Path | BuiltFixture | None)
        # A commit's `setup` installs and builds. Another may make data from the clock, which is unseen.
        is_cached = (from_commit and isolation.kind != "container") or only_installs_pinned(
            spec.setup, before
        )
    forced = bool(spec.cache_setup)
    cache = SetupCache(command, spec.secrets, isolation, temp, forced=forced) if is_cached else None
    with ExitStack() as stack:
        if cache and (found := stack.enter_context(cache.lookup(before, pack, cancel))):
            state = Snapshot(before.folder, found.nodes, found.anchor)
            return state, prepare_seeds(state, spec.commands, isolation, temp, cancel, found.home)
        if cache:  # An install can take minutes, before the run has printed anything.
            logging.getLogger(__name__).warning("Running `setup`, which has no cached result")
        seeds = prepare_seeds(before, (*spec.commands, spec.setup), isolation, temp, cancel)
        for attempt in (cache.traced_command, command) if cache else (command,):
            worktree = Worktree(before)
            stack.callback(worktree.discard)
            root, home = worktree.root, worktree.folder / "home"
            write_empty_repository(root / ".git")
            finished = run_setup(
                attempt, spec.secrets, isolation, root, temp, cancel, seeds=seeds, keep_home_at=home
            )
            if attempt is command or not SetupCache.may_have_hindered(finished, home):
                break
        _check_setup(spec, finished)
        mask_secrets(root, before.nodes, spec.secrets)
        # Setup may write this worktree's path into files, as an editable install does. Forks rewrite it.
        anchor = bytes(root) if isolation.root_for(root) == str(root) else b""
        state = before.retaken(root, survey(root), pack, anchor)
        seeds = prepare_seeds(state, spec.commands, isolation, temp, cancel, home)
        if cache:
            cache.keep(before, state, isolation.root_for(root), home)
        return state, seeds


def _make_room(root: Path, path: str) -> Path:
    """Remove any database, with its journal, that the fixture has where a declared one goes."""
    path = resolve_within(root, path)
    with OwnedTree(root) as tree:
        tree.locate(path, create=True)
        for suffix in ("", *SQLITE_COMPANIONS):
            tree.remove(path + suffix)
    return root / path


def _check_setup(spec: StateSpec, finished: Finished) -> None:
    if finished.timed_out:
        problem = (
            f"did not end within {spec.setup_timeout_secs:g} s; raise setup_timeout_secs if it needs longer"
        )
    elif finished.exit_code != 0:
        problem = f"failed with exit code {finished.exit_code}"
    else:
        return
    raise BonsaiError(
        printable(f"setup `{spec.setup}` in {spec.fixture} {problem}\n{finished.output}".rstrip())
    )
