"""Preparing a run: copying what its graders read, installing its agents and making its starting states.

Graders read the run's own copy of hidden tests, expected files and Python, so that a later edit changes no
verdict.
"""

import os
import shutil
import tempfile
from collections import Counter
from collections.abc import Collection, Hashable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, cast

from bonsai_eval.core.cancel import CancelToken
from bonsai_eval.core.errors import BonsaiError
from bonsai_eval.core.secrets import read_secrets
from bonsai_eval.run.planning.plan import Plan
from bonsai_eval.run.staging.private import PrivateFiles
from bonsai_eval.sandbox.view import real
from bonsai_eval.suite.code import check_code, entries_of
from bonsai_eval.suite.task import GitFixture, Task
from bonsai_eval.tree import kind_of, remove_tree
from bonsai_eval.workspace.dotenv import is_dotenv
from bonsai_eval.workspace.fixture import Unusable, survey
from bonsai_eval.workspace.snapshot import Snapshot
from bonsai_eval.workspace.starting_state import FixtureSource, StartingState, StateSpec, prepare_state
from bonsai_eval.workspace.user_code import PinnedCode

if TYPE_CHECKING:
    from bonsai_eval.run.planning.harbor import HarborIsolation

TEMP_PREFIX = "tmp-"
BUILT_FROM_TRIALS = 3  # With fewer, compiling the tests beforehand costs more than it saves.
COMPILED_FROM_TRIALS = 10  # The same for the libraries of an agent in Python.


@dataclass(frozen=True, slots=True)
class PreparedRun:
    """A plan with its starting states and inputs ready. It is all that a worker is given."""

    plan: Plan
    folder: Path  # The run's.
    temp: Path
    starting_states: dict[str, StartingState]  # By task id.
    worlds: dict[str, str]  # Their digests, by task id.
    code: PinnedCode
    regrading: Path | None = None  # In a regrade, the folder of the run whose trials are graded again.
    patches: dict[str, str] = field(default_factory=dict)  # The digests of patch files, by path.

    @property
    def inputs(self) -> Path:
        """The copy of the suite's folder that graders read, made when the run started."""
        return self.code.copy


@contextmanager
def prepare_run(
    plan: Plan,
    folder: Path,
    cancel: CancelToken,
    regrading: Path | None = None,
    *,
    rebuilding: Mapping[str, str] | None = None,
    unsent: Collection[Path] | None = None,
) -> Iterator[PreparedRun]:
    """Prepare a run in a new temporary folder, which no process left by a killed run can be using.

    `rebuilding` has the fixtures' digests in a stored run whose worktrees are to be made again.
    `unsent` has the private files that a cluster's worker was not sent.
    """
    temp = Path(tempfile.mkdtemp(prefix=TEMP_PREFIX, dir=folder))
    try:
        code = copy_inputs(plan, temp)
        code.activate()
        worlds = check_code(plan.suite, plan.tasks, trust_code=plan.options.trust_evaluation_code)
        private = PrivateFiles(plan, unsent)
        if plan.agents.programs:
            plan = _with_agents_installed(plan, private, temp, cancel)
        states = {} if plan.in_place else _starting_states(plan, private, code.copy, temp, cancel, rebuilding)
        patches = {file: "" for task in plan.tasks for _, file in task.patch_files()}
        if plan.commits or patches:
            from bonsai_eval.run.staging.overlays import with_overlays

            plan = with_overlays(plan, states, code.copy, temp, patches)
        yield PreparedRun(plan, folder, temp, states, worlds, code, regrading, patches)
    finally:
        with suppress(OSError):
            remove_tree(temp)


def prepare_variants(
    control: PreparedRun,
    others: Iterable[tuple[Plan, Path]],
    cancel: CancelToken,
    unsent: Collection[Path] | None = None,
) -> list[PreparedRun]:
    """The control, then the experiment's other runs, each given as its plan and folder.

    They share the control's inputs and starting states, and an agent is installed only once.
    """
    runs = [control]
    for plan, folder in others:
        same = (run.plan.agents for run in runs if run.plan.identity.agent == plan.identity.agent)
        if agents := next(same, None):
            plan = replace(
                plan, agents=replace(agents, forced=plan.agents.forced, default=plan.agents.default)
            )
        elif plan.agents.programs:
            plan = _with_agents_installed(plan, PrivateFiles(plan, unsent), control.temp, cancel)
        plan = replace(plan, tasks=control.plan.tasks, commits=control.plan.commits)
        runs.append(replace(control, plan=plan, folder=folder))
    return runs


def _with_agents_installed(plan: Plan, private: PrivateFiles, temp: Path, cancel: CancelToken) -> Plan:
    from bonsai_eval.agents.outside.install import install

    programs = plan.agents.programs.items()
    if plan.isolation.kind == "bwrap" and len(plan) >= COMPILED_FROM_TRIALS:
        from bonsai_eval.agents.outside.bytecode import compile_libraries

        for _, program in programs:
            compile_libraries(program, cancel)
    installed = {name: install(each, private, plan.isolation, temp, cancel) for name, each in programs}
    return replace(plan, agents=replace(plan.agents, installed=installed))


def _starting_states(
    plan: Plan,
    private: PrivateFiles,
    inputs: Path,
    temp: Path,
    cancel: CancelToken,
    rebuilding: Mapping[str, str] | None,
) -> dict[str, StartingState]:
    ready: dict[Hashable, StartingState] = {}
    trust_code, is_harbor = plan.options.trust_evaluation_code, plan.suite.path.is_dir()

    @cache
    def located(fixture: str) -> Path:
        return plan.suite.folder / fixture

    in_commit = cache(private.in_commit)

    def source_of(task: Task) -> FixtureSource:
        if isinstance(task.fixture, GitFixture):
            assert plan.commits
            tree = plan.commits.tree(task.fixture)
            checkouts = sorted(plan.commits.checkouts[task.fixture.git])
            own = (name for folder in checkouts for name in in_commit(real(folder / tree.path)))
            return replace(tree, without=(*tree.without, *own))
        if task.fixture is None:
            return None
        if not is_harbor:
            return located(task.fixture)
        return cast("HarborIsolation", plan.isolation).fixtures[located(task.fixture)]

    @cache
    def left_out(name: str, replays_released: bool) -> list[Path]:
        fixture = real(located(name))
        if replays_released or rebuilding:
            from bonsai_eval.run.staging.released import is_released_digest, released_exclusions

            if not rebuilding or is_released_digest(rebuilding.get(name), private, fixture):
                return list(released_exclusions(private, fixture))
        return list(private.in_fixture(fixture))

    def state_of(task: Task) -> StartingState:
        commands = tuple(command for grader in task.graders for command in grader.commands())
        spec = StateSpec(
            source_of(task),
            task.setup,
            task.setup_timeout_secs,
            tuple(task.databases),
            inputs,
            commands,
            read_secrets(task.secrets, f"task `{task.id}`") if task.setup else {},
            task.cache_setup,
        )
        # The first release's recordings hold what the agent saw then, so they replay only from those files.
        replays_released = plan.recordings is not None and plan.recordings.is_released(plan.suite.id, task.id)
        exclude = left_out(task.fixture_folder, replays_released) if task.fixture_folder else []
        if (key := (spec.key, replays_released)) not in ready:
            ready[key] = prepare_state(
                spec, temp, plan.isolation, cancel, trust_code=trust_code, exclude=exclude
            )
        if not rebuilding:
            _require_dotenvs(task, ready[key], exclude)
        is_repeated = commands and plan.repetitions * alike()[_tested(task)] >= BUILT_FROM_TRIALS
        return replace(ready[key], is_repeated=True) if is_repeated else ready[key]

    @cache
    def alike() -> Counter[str]:
        return Counter(map(_tested, plan.tasks))

    if not plan.commits:
        return {task.id: state_of(task) for task in plan.tasks}
    from bonsai_eval.run.planning.commits import blamed_on

    states = {}
    for task in plan.tasks:
        with blamed_on(plan.suite, task, ("fixture",)):
            states[task.id] = state_of(task)
    return states


def _tested(task: Task) -> str:
    """The same for tasks whose graders compile the same code."""
    graders = [(g.commands(), g.private_paths(Path()), g.revisions()) for g in task.graders if g.commands()]
    return repr((task.fixture, task.setup, graders))


def _require_dotenvs(task: Task, state: StartingState, left_out: Collection[Path]) -> None:
    """Refuse a task that needs a `.env` file which was left out, since every agent would fail it."""
    paths = [path for grader in task.graders for path in grader.required_files()]
    paths += [path for _, script in task.scripts() for path in script.read]
    for path in paths:
        if (
            is_dotenv(os.path.basename(path))
            and real(state.fixture) / path in left_out
            and path not in Snapshot.load(state.folder).nodes
        ):
            raise BonsaiError(
                f"task `{task.id}` names `{path}`, which stays out of the worktree because git ignores it; "
                "track a version with made-up values (`git add -f`) or write one in `setup`, "
                "or move yours out of the fixture if the agent is to make it"
            )


def mirrored(mirror: Path, path: str | Path) -> Path:
    """Where a path is copied to. The whole path is kept, so that inputs stay relative to each other."""
    return mirror / "root" / os.path.abspath(path).lstrip("/")


def copy_inputs(plan: Plan, temp: Path) -> PinnedCode:
    """Copy the files and Python that graders, worlds and databases read."""
    folder, mirror = plan.suite.folder, temp.resolve() / "inputs"
    entries = {plan.suite.path.stem} if plan.suite.environment else set()
    declared: set[Path] = set()
    files: set[Path] = set()
    for task in plan.tasks:
        entries.update(entries_of(task))
        files.update(file for database in task.databases for file in database.source_files(folder))
        for grader in task.graders:
            if not declared.issuperset(paths := grader.private_paths(folder)):
                declared.update(paths)
                files.update(grader.files(folder))
    modules: dict[str, Path] = {}
    if entries:
        from bonsai_eval.workspace.user_code import modules_of

        modules = modules_of(entries, folder)
    _copy([*filter(os.path.isdir, declared), *files, *modules.values()], mirror)
    sources = {name: (file, mirrored(mirror, file).read_bytes()) for name, file in modules.items()}
    return PinnedCode(folder, mirrored(mirror, folder), sources)


def _copy(paths: Iterable[Path], mirror: Path) -> None:
    """Copy the paths into `mirror`. One that is reached through a link becomes a link to the copy."""
    targets = {path: real(path) for path in sorted(paths)}
    path = mirror
    try:
        for path in sorted(set(targets.values())):
            if os.path.isdir(path):
                for name, status in survey(path, [mirror]).items():
                    if kind_of(status) != "special":
                        _copy_entry(path / name, mirrored(mirror, path / name))
            elif os.path.isfile(path):
                _copy_entry(path, mirrored(mirror, path))
        for path, target in targets.items():
            if target != path and not os.path.lexists(link := mirrored(mirror, path)):
                link.parent.mkdir(parents=True, exist_ok=True)
                link.symlink_to(mirrored(mirror, target))
    except Unusable as error:
        raise BonsaiError(f"cannot read {path}: {error}") from error
    except OSError as error:
        raise BonsaiError(f"cannot copy {error.filename or path} for the run: {error.strerror}") from error


def _copy_entry(source: Path, target: Path) -> None:
    if os.path.lexists(target):
        return
    target.parent.mkdir(parents=True, exist_ok=True)
    if source.is_dir() and not source.is_symlink():
        target.mkdir()
        target.chmod(source.stat().st_mode & 0o777 | 0o700)
    else:
        shutil.copy(source, target, follow_symlinks=False)
