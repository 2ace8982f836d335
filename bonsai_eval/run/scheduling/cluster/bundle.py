"""What the client sends to a cluster's workers: the run's options, identity and input files."""

import hashlib
import io
import os
import tarfile
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from bonsai_eval.agents.outside.spec import CHECKS_FILES
from bonsai_eval.core.errors import BonsaiError, InputError
from bonsai_eval.core.run import Identity
from bonsai_eval.core.version import VERSION
from bonsai_eval.models.choice import LiveModel
from bonsai_eval.models.live.endpoint import read_address
from bonsai_eval.run.options import PROJECT_PATHS, RunOptions
from bonsai_eval.run.planning.plan import ClientPlan, Plan, hidden_folders, make_plan
from bonsai_eval.run.staging.prepare import PreparedRun, mirrored
from bonsai_eval.run.staging.private import PrivateFiles, is_run
from bonsai_eval.run.staging.provenance import changed_paths, provenance_of
from bonsai_eval.sandbox.view import private_paths
from bonsai_eval.suite.load import load_suite
from bonsai_eval.suite.model import Suite
from bonsai_eval.workspace.ignore import is_installed
from bonsai_eval.workspace.user_code import stop_importing_from

MAX_BYTES = 2**30
_TOP = "bonsai-input"

_FILE_SECTIONS = ("fixtures", "database_sources", "grader_files", "patches", "worlds")
_PATH_ADVICE = "name inputs by relative paths, with no link that leads out of the folder sent"
_CONFINEMENT_KEYS = ("files_confined", "network_confined")


@dataclass(frozen=True)
class SentRun:
    """A run as the client planned and prepared it."""

    options: RunOptions
    identity: Identity
    isolation: dict[str, Any]
    live: LiveModel | None
    provenance: dict[str, Any]

    @classmethod
    def of(cls, prepared: PreparedRun) -> "SentRun":
        plan = prepared.plan
        options = replace(plan.options, cluster=None, keep="none", sandbox=plan.isolation.kind)
        return cls(options, plan.identity, plan.isolation.describe(), plan.live, provenance_of(prepared))

    def plan_in(self, folder: Path, suite: Suite, client_plan: ClientPlan) -> Plan:
        moved: dict[str, Any] = {
            name: str(mirrored(folder, path))
            for name in PROJECT_PATHS
            if (path := getattr(self.options, name))
        }
        options = replace(self.options, out=str(folder / "out"), **moved)
        if live := self.live:
            live = replace(live, own_address=read_address(live.provider).is_own)
        plan = make_plan(suite, options, replace(client_plan, live=live))
        for name, program in plan.agents.programs.items():
            for path in (*program.sources, program.root):
                if path and not os.path.exists(path):
                    raise BonsaiError(f"agent `{name}` has no {path} there; {_PATH_ADVICE}")
        return plan

    def check(self, prepared: PreparedRun) -> None:
        """Raise unless the worker's inputs, agent and sandbox match the client's, which the report names."""
        ours, plan = provenance_of(prepared), prepared.plan
        if changed := changed_paths(self.provenance, ours, *_FILE_SECTIONS):
            raise BonsaiError(f"`{changed[0]}` is not the same there; {_PATH_ADVICE}")
        if any(ours.get(name) != self.provenance.get(name) for name in ("suite", "recordings")):
            raise BonsaiError("the suite or its recordings changed while they were being sent; run it again")
        if plan.identity != self.identity:
            raise BonsaiError("its saved settings choose another agent; put the settings in bonsai.toml")
        for name, agent in ours["agents"].items():
            if keys := [
                key for key, value in agent.items() if value != self.provenance["agents"][name].get(key)
            ]:
                raise BonsaiError(f"agent `{name}` has another `{keys[0]}` there; install the same on both")
        obtained = plan.isolation.describe()
        if any(obtained.get(guard) != self.isolation.get(guard) for guard in _CONFINEMENT_KEYS):
            raise BonsaiError("it cannot confine trials as the client does; run `bonsai eval doctor` there")


@dataclass(frozen=True)
class Bundle:
    """Everything that a worker needs to make the same plans as the client."""

    suite_path: Path
    variants: list[SentRun]  # An experiment's runs, or the one run.
    client_plan: ClientPlan  # Without its model, which each variant has its own of.
    files: "InputFiles"

    @classmethod
    def of(cls, runs: Sequence[PreparedRun]) -> "Bundle":
        plan = runs[0].plan
        with tempfile.TemporaryDirectory(prefix="bonsai-") as temp:
            commits = plan.commits and plan.commits.copied_to(Path(temp).resolve(), plan.suite)
            files = pack_inputs([run.plan for run in runs], [Path(temp).resolve()] if commits else [])
        client_plan = ClientPlan(None, plan.suite.folder, hidden_folders(plan.suite, plan.options), commits)
        return cls(plan.suite.path, list(map(SentRun.of, runs)), client_plan, files)

    def plans_in(self, folder: Path) -> list[Plan]:
        """Unpack the inputs into `folder` and plan the runs there, hiding from agents what the client hid."""
        if (theirs := self.variants[0].provenance["versions"]["bonsai-eval"]) != VERSION:
            raise BonsaiError(f"it has bonsai-eval {VERSION}, and the client {theirs}; install the same")
        CHECKS_FILES.set(False)  # For this thread, which serves only this run.
        self.files.unpack(folder)
        (folder / "out").mkdir()
        if (consent := self.variants[0].options.consent).code:
            stop_importing_from(self.client_plan.folder)
        try:
            suite = load_suite(mirrored(folder, self.suite_path), consent)
        except InputError as error:
            found = str(error).replace(str(mirrored(folder, "/")), "")
            raise BonsaiError(f"{_PATH_ADVICE}, since there:\n{found}") from None
        commits = self.client_plan.commits and self.client_plan.commits.moved(partial(mirrored, folder))
        return [
            run.plan_in(folder, suite, replace(self.client_plan, commits=commits)) for run in self.variants
        ]


@dataclass(frozen=True, slots=True)
class InputFiles:
    """A run's input files and folders, as tar archives."""

    places: dict[str, str]  # The digest of each archive, by its absolute path on the client.
    archives: dict[str, bytes]  # By digest.
    unsent: set[Path]  # The private files that were left out of the archives, by their paths on the client.

    def unpack(self, mirror: Path) -> None:
        for place, digest in self.places.items():
            target = mirrored(mirror, place)
            target.parent.mkdir(parents=True, exist_ok=True)
            with tarfile.open(fileobj=io.BytesIO(self.archives[digest])) as archive:
                # The sender can already run any code on this worker, so a filter would protect nothing.
                archive.extractall(target.parent, filter="fully_trusted")
            (target.parent / _TOP).rename(target)


def pack_inputs(plans: Sequence[Plan], more: Iterable[Path] = ()) -> InputFiles:
    selection, files, room = _Selection(plans, more), InputFiles({}, {}, set()), MAX_BYTES
    for path in selection.inputs:
        if files.places.keys().isdisjoint(map(str, path.parents)):
            archive = _archive(path, selection, room, files.unsent)
            digest = files.places[str(path)] = hashlib.sha256(archive).hexdigest()
            room -= 0 if digest in files.archives else len(archive)
            files.archives[digest] = archive
    return files


class _Selection:
    """Which files are sent. Whatever the suite names goes whole; agents' roots and code are filtered."""

    def __init__(self, plans: Sequence[Plan], more: Iterable[Path]) -> None:
        plan, programs = plans[0], [program for each in plans for program in each.agents.programs.values()]
        named = {*(path for each in plans for path in _named_inputs(each)), *more}
        roots = {program.root for program in programs if program.root}
        # The user's code may import or open any file beside it, so its whole folder is sent.
        code = [plan.suite.folder] if plan.options.consent.code else []
        self.inputs = sorted({Path(os.path.abspath(path)) for path in (*named, *roots, *code)})
        self._named, self._roots = _real(named), _real(roots)
        self._needed = {place for path in _real(self.inputs) for place in (path, *path.parents)}
        self._keys = _real([*private_paths(), Path(plan.options.cwd, "target/eval")])
        self._written = _real(plan.options.own_folders)
        private = PrivateFiles(plan)
        self._answers = private.declared.answers
        searched = {*roots, *(path for each in programs for path in each.sources)}
        if not plan.suite.path.is_dir():
            searched |= {plan.suite.folder / t.fixture_folder for t in plan.suite.tasks if t.fixture_folder}
        self._dotenvs = {path for top in _real(searched) for path in private.ignored_dotenvs(top)}

    def is_private(self, path: Path) -> bool:
        """Whether this is a run's output or an ignored `.env` file. Worktrees never hold those."""
        if path in self._needed:
            return False
        if path in self._written or path in self._dotenvs:
            return True
        return _is_run_folder(path) and self._answers.isdisjoint(path.parents)

    def leaves_out(self, path: Path) -> bool:
        """Whether this is history, bytecode, a credential or an installed library that nothing names."""
        if path in self._needed:
            return False
        if path.name in (".git", "__pycache__"):
            return True
        if not self._named.isdisjoint(path.parents):
            return False
        if path in self._keys or path.name.startswith(".env"):
            return True
        return is_installed(path) and self._roots.isdisjoint(path.parents)


def _is_run_folder(path: Path) -> bool:
    return path.is_dir() and not path.is_symlink() and is_run(path, os.listdir(path))


def _real(paths: Iterable[Path]) -> set[Path]:
    return {Path(os.path.realpath(path)) for path in paths}


def _named_inputs(plan: Plan) -> Iterator[Path]:
    """The paths that the suite and options name. A worker loads every task, even those filtered out."""
    suite, options, folder = plan.suite, plan.options, plan.suite.folder
    yield suite.path
    yield from (folder / name for name in suite.data_files)
    for task in suite.tasks:
        yield from (folder / name for name in (task.fixture_folder, *task.own_files()) if name)
        for database in task.databases:
            yield from database.source_files(folder)
        for grader in task.graders:
            yield from grader.files(folder)
    if options.replay_dir:
        yield Path(options.replay_dir)
    for program in plan.agents.programs.values():
        yield from program.sources
    settings = (place / "bonsai.toml" for place in (Path(options.cwd), *Path(options.cwd).parents))
    yield from [path for path in settings if path.is_file()][:1]


def _archive(place: Path, selection: _Selection, room: int, unsent: set[Path]) -> bytes:
    path, packed = place.resolve(), io.BytesIO()

    def entry(member: tarfile.TarInfo) -> tarfile.TarInfo | None:
        source = Path(f"{path}{member.name.removeprefix(_TOP)}")
        if selection.is_private(source):
            unsent.add(place / source.relative_to(path))
            return None
        if selection.leaves_out(source):
            return None
        if packed.tell() + member.size > room:
            raise BonsaiError(
                f"the inputs pass the {MAX_BYTES >> 30} GiB that --cluster sends, at {source}; "
                "move what the run does not need"
            )
        return member.replace(uid=os.getuid(), gid=os.getgid(), uname="", gname="", deep=False)

    try:
        with tarfile.open(fileobj=packed, mode="w") as archive:
            archive.add(path, _TOP, filter=entry)
    except OSError as error:
        raise BonsaiError(f"cannot send {error.filename or path} to the cluster: {error.strerror}") from error
    return packed.getvalue()
