"""Planning Harbor tasks: each one's sandbox and starting files, or the reason why it cannot run here."""

import os
import posixpath
import shutil
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path, PurePosixPath
from typing import Any, TypeVar

from bonsai_eval.core.cancel import SHUTDOWN, CancelToken
from bonsai_eval.core.errors import BonsaiError, Fault, Problem
from bonsai_eval.core.text import count, listed, printable
from bonsai_eval.graders.harbor_verifier import REWARDS, SOLUTION, TESTS
from bonsai_eval.graders.programs import lacking
from bonsai_eval.run.options import RunOptions
from bonsai_eval.run.planning.images import obtain, task_engines
from bonsai_eval.sandbox.base import Command
from bonsai_eval.sandbox.bubblewrap import Bubblewrap
from bonsai_eval.sandbox.choose import Requested, choose_isolation
from bonsai_eval.sandbox.container import Container
from bonsai_eval.sandbox.engine import Engine
from bonsai_eval.sandbox.isolation import Isolation
from bonsai_eval.sandbox.layout import FIXED, Layout, Mount, Place
from bonsai_eval.sandbox.session import Backend
from bonsai_eval.suite.harbor.dockerfile import Recipe, copying_all
from bonsai_eval.suite.harbor.task import HarborTask, TaskEnvironment
from bonsai_eval.suite.model import Suite, select_tasks
from bonsai_eval.tree import OwnedTree
from bonsai_eval.workspace.changes import lay_over
from bonsai_eval.workspace.fixture import Unusable, check_fixture
from bonsai_eval.workspace.ignore import CACHE_NAMES, is_disposable

_COPY_SECS = 1800
_COPY = 'test ! -e "$1" || cp -a "$1/." .'
_LIST_TESTS = f"test ! -d {TESTS} || find {TESTS}/ ! -type d"
DEFAULT_WORKDIR = "/app"
_OURS = ("/bonsai", "/dev", "/logs", "/proc", "/sys", SOLUTION, TESTS)
_INSTALLERS = ("apk", "apt", "apt-get", "dnf", "yum")  # Under bubblewrap the system is read-only.
_MAX_LISTED = 30
_BUILDS_AT_ONCE = 4

_Choice = tuple[Isolation, Callable[[Path], None]]  # A task's sandbox, and what writes its starting files.
_Result = TypeVar("_Result")


@dataclass(frozen=True, slots=True)
class HarborFixture:
    """A task's `BuiltFixture`, with the isolation that was chosen for it. Picklable."""

    path: Path
    isolation: Isolation = field(compare=False)
    fill: Callable[[Path], None]


class HarborIsolation(Isolation):
    """The isolation of a run whose tasks each have their own layout, and perhaps their own image.

    Calls that name no task go to the first task's.
    """

    def __init__(self, fixtures: Mapping[str, HarborFixture], one_at_a_time: bool) -> None:
        """`fixtures` is by task id."""
        self.fixtures = {fixture.path: fixture for fixture in fixtures.values()}
        self._facts = {task_id: _facts(fixture.isolation) for task_id, fixture in fixtures.items()}
        self._first = next(iter(fixtures.values())).isolation
        self.kind, self.layout = self._first.kind, self._first.layout
        self.one_at_a_time = one_at_a_time

    def describe(self) -> dict[str, Any]:
        verifier = "runs in the agent's own sandbox, before its processes are stopped"
        return self._first.describe() | {"verifier": verifier, "tasks": self._facts}

    def has_program(self, name: str) -> bool:
        return all(fixture.isolation.has_program(name) for fixture in self.fixtures.values())

    def start(self, place: Place) -> Backend:
        return self._first.start(place)

    def for_fixture(self, fixture: Path) -> Isolation:
        return self.fixtures[fixture].isolation


def harbor_isolation(
    suite: Suite, options: RunOptions, requested: Requested, *, hidden: Sequence[Path], **others: Any
) -> Isolation:
    """Like `choose_isolation`, but chooses for each task. Raises with every task that cannot run."""
    if requested == "none":
        raise BonsaiError(
            "Harbor tasks need a sandbox, to have paths such as /app and /tests; drop `--sandbox none`"
        )
    tasks = [
        task
        for task in select_tasks(suite, options.task, options.tag, options.sample)
        if isinstance(task, HarborTask)
    ]
    elsewhere = [
        task.environment.folder for task in tasks if not task.environment.folder.is_relative_to(suite.folder)
    ]
    chooser = _Chooser(
        requested, options.mode == "mock", others | {"hidden": [*hidden, *elsewhere], "required": True}
    )
    _for_each(tasks, chooser.check, 1)  # Every refusal that needs no image comes before the first build.
    choices = _for_each(tasks, chooser.choose, min(options.jobs or os.cpu_count() or 1, _BUILDS_AT_ONCE))
    chosen = {task.id: HarborFixture(suite.folder / task.fixture_name, *choices[task.id]) for task in tasks}
    # On the host's network, one trial's verifier could be answered by another trial's server.
    shared = any(task.network == "allow" and chosen[task.id].isolation.kind == "bwrap" for task in tasks)
    return HarborIsolation(chosen, shared)


def _for_each(
    tasks: Sequence[HarborTask], work: Callable[[HarborTask, CancelToken], _Result], at_once: int
) -> dict[str, _Result]:
    """The results by task id. Raises with every task that cannot run."""
    results, obstacles = {}, []
    with SHUTDOWN.get(CancelToken()).child() as cancel, ThreadPoolExecutor(at_once) as threads:
        try:
            for task_id, future in [(task.id, threads.submit(work, task, cancel)) for task in tasks]:
                try:
                    results[task_id] = future.result()
                except BonsaiError as error:
                    obstacles.append(f"task `{task_id}` {error}")
        finally:  # After an exception, such as a caller's KeyboardInterrupt, no build goes on.
            cancel.cancel("shutdown")
    if obstacles:
        if len(obstacles) > _MAX_LISTED:
            obstacles[_MAX_LISTED:] = [f"... {count(len(obstacles), 'task')} in all"]
        raise BonsaiError(printable("\n".join([*obstacles, "Choose the other tasks with --task or --tag."])))
    return results


def unrunnable(suite: Suite) -> Iterator[Problem]:
    """The tasks that every run would refuse."""
    for task in suite.tasks:
        try:
            if isinstance(task, HarborTask):
                _check_runnable(task.environment)
        except BonsaiError as error:
            place = suite.folder / Path(task.fixture_name).parent
            yield Problem(printable(str(place)), None, "", printable(f"task `{task.id}` {error}"))


def _facts(isolation: Isolation) -> dict[str, Any]:
    return {
        "kind": isolation.kind,
        "image_id": isolation.image.id if isinstance(isolation, Container) else None,
        "workdir": isolation.layout and isolation.layout.workdir,
        "verifier_folders_reserved": isinstance(isolation, Bubblewrap) and isolation.nests,
    }


class _Chooser:
    """Chooses bubblewrap or a container for each task, and looks into each image only once."""

    def __init__(self, requested: Requested, scripted: bool, arguments: dict[str, Any]) -> None:
        self._requested, self._scripted, self._arguments = requested, scripted, arguments
        self._checked: dict[str, _Choice | str] = {}  # By task id. A string is why it needs an image.
        self._containers: dict[str, Container] = {}

    def check(self, task: HarborTask, cancel: CancelToken) -> None:
        """Raises if the task cannot run here, as far as that is known without its image."""
        cancel.check()
        environment = task.environment
        _check_runnable(environment)
        reason = self._checked[task.id] = self._in_bubblewrap(environment)
        if not isinstance(reason, str):
            return
        if not (environment.image or environment.recipe):
            raise BonsaiError(f"needs an image ({reason}); it has no Dockerfile")
        if self._requested == "bwrap":
            raise BonsaiError(f"needs an image ({reason}); drop `--sandbox bwrap`")
        if isinstance(self._engines, Fault):
            raise BonsaiError(f"needs an image ({reason}); {self._engines}")

    def choose(self, task: HarborTask, cancel: CancelToken) -> _Choice:
        """Build or pull the image of a checked task, if it needs one and that is missing."""
        cancel.check()
        environment, reason = task.environment, self._checked[task.id]
        if not isinstance(reason, str):
            return reason
        assert not isinstance(self._engines, Fault)
        try:
            engine, image = obtain(f"task `{task.id}`", environment, self._engines, cancel)
            if not (container := self._containers.get(image.name)):
                hidden, limits = self._arguments["hidden"], self._arguments["limits"]
                container = self._containers[image.name] = Container.of(engine, image, (), hidden, limits)
            if engine.root_is_foreign and not {"find", "chown"} <= container.programs:
                raise Fault("that lacks `find` or `chown`; use a rootless Podman or Docker")
        except (Fault, OSError) as fault:
            raise BonsaiError(f"needs an image ({reason}), and {fault}") from fault
        workdir, context = _workdir(environment.workdir or image.workdir), environment.folder / "environment"
        uploads = context if not environment.recipe and context.is_dir() else None
        return (
            replace(container, layout=self._layout(environment, workdir, {})),
            partial(_fill_from_image, container, workdir, uploads, environment.folder / "tests"),
        )

    def _in_bubblewrap(self, environment: TaskEnvironment) -> _Choice | str:
        """The task's choice without an image, or why it needs one."""
        if self._requested == "container":
            return "`--sandbox container` was asked for"
        recipe, workdir = _recipe(environment)
        if environment.image and (self._requested == "auto" or not environment.recipe):
            return "it has a `docker_image`"
        if why := _needs_image(environment, recipe, workdir):
            return why
        if isinstance(host := self._host, str):
            return host
        if lacks := _verifier_lacks(environment, host.has_program):
            return lacks
        if not host.can_hold(workdir):
            return f"the host's toolchains are in the way of {workdir}"
        _check_inputs(recipe.copies)
        layout = self._layout(environment, workdir, recipe.env)
        return replace(host, layout=layout), partial(_fill_from_copies, recipe, workdir)

    @cached_property
    def _host(self) -> Bubblewrap | str:
        """Bubblewrap, or why there is none."""
        try:
            found = choose_isolation("bwrap", **self._arguments)
        except BonsaiError as error:
            return str(error.__cause__ or error)
        assert isinstance(found, Bubblewrap)
        return replace(found, nests=found.can_nest())

    @cached_property
    def _engines(self) -> list[Engine] | Fault:
        try:
            return task_engines()
        except Fault as fault:
            return fault

    def _layout(self, environment: TaskEnvironment, workdir: str, env: dict[str, str]) -> Layout:
        solution = environment.folder / "solution"
        solves = self._scripted and solution.is_dir()
        return Layout(
            workdir,
            env | environment.env | (environment.solution_env if solves else {}),
            folders=(TESTS, REWARDS, "/logs/agent", "/logs/artifacts"),
            reserved=(TESTS, REWARDS),
            mounts=(Mount(solution, SOLUTION),) if solves else (),
        )


def _check_runnable(environment: TaskEnvironment) -> None:
    """Raises if every run would refuse the task, whatever the machine and the flags."""
    if environment.unsupported:
        raise BonsaiError(f"needs {' and '.join(environment.unsupported)}; run it with `harbor run`")
    _check_inputs(_contents(environment.folder / "tests", TESTS))
    if environment.image and environment.recipe:  # The image decides the rest.
        _workdir(environment.workdir)
        return
    recipe, workdir = _recipe(environment)
    if recipe.missing:
        raise BonsaiError(f"copies {listed(recipe.missing)} in its Dockerfile; add that to environment/")
    if environment.image:
        _check_inputs(_contents(environment.folder / "environment", workdir))
        if causes := _flaws(environment.folder / "environment"):
            raise BonsaiError(f"has an environment/ in which {causes[0]}; run it with `harbor run`")
    elif not recipe.needs_image:
        _check_inputs({path: file for path, file in recipe.copies.items() if path.startswith(f"{workdir}/")})
    if not (environment.image or environment.recipe) and (
        reason := _needs_image(environment, recipe, workdir)
    ):
        raise BonsaiError(f"needs an image ({reason}); it has no Dockerfile")


def _flaws(uploads: Path) -> list[str]:
    return check_fixture(uploads, called="folder") if uploads.is_dir() else []


def _check_inputs(files: Mapping[str, Path]) -> None:
    if lost := next(_dropped_inputs(files), None):
        raise BonsaiError(f"needs {lost}, which a trial cannot start with; run it with `harbor run`")


def _recipe(environment: TaskEnvironment) -> tuple[Recipe, str]:
    """How to make the task's files without an image, and its working folder."""
    workdir = _workdir(environment.workdir or (environment.recipe.workdir if environment.recipe else None))
    return environment.recipe or copying_all(environment.folder / "environment", workdir), workdir


def _needs_image(environment: TaskEnvironment, recipe: Recipe, workdir: str) -> str | None:
    """Why no machine could run the task under bubblewrap."""
    if recipe.needs_image:
        return recipe.needs_image
    for path, source in recipe.copies.items():
        if not Path(path).is_relative_to(workdir) or (path == workdir and not source.is_dir()):
            return f"its Dockerfile copies to {path}, outside {workdir}"
    for folder in sorted(recipe.folders - {"/root", "/tmp"}):
        if not (Path(folder).is_relative_to(workdir) or Path(workdir).is_relative_to(folder)):
            return f"its Dockerfile makes {folder}, outside {workdir}"
    return _verifier_lacks(environment, lambda name: True)


def _verifier_lacks(environment: TaskEnvironment, has_program: Callable[[str], bool]) -> str | None:
    """Name a missing program, for which the verifier would fail every agent.

    A program named by its path is not checked, since the agent may have to make it.
    """
    script = (environment.folder / "tests/test.sh").read_text(errors="replace")
    lacks = lacking(script, lambda name: "/" in name or (name not in _INSTALLERS and has_program(name)))
    return f"its verifier runs `{min(lacks)}`, which bubblewrap cannot give it" if lacks else None


def _workdir(given: str | None) -> str:
    workdir = posixpath.normpath(f"/{(given or '').lstrip('/')}")
    if "\0" in workdir or any(Path(workdir).is_relative_to(folder) for folder in _OURS):
        raise BonsaiError(f"works in {workdir}, where the worktree cannot go; run it with `harbor run`")
    return DEFAULT_WORKDIR if workdir == "/" else workdir


def _fill_from_copies(recipe: Recipe, workdir: str, target: Path) -> None:
    for folder in recipe.folders:
        if PurePosixPath(folder).is_relative_to(workdir):
            (target / os.path.relpath(folder, workdir)).mkdir(parents=True, exist_ok=True)
    for inside, source in recipe.copies.items():
        if not source.is_dir():
            shutil.copy(source, target / os.path.relpath(inside, workdir))


def _fill_from_image(
    container: Container, workdir: str, uploads: Path | None, tests: Path, target: Path
) -> None:
    """Copy the working folder out of the image. `container` has no layout, so no mount hides it."""
    if container.engine.root_is_foreign:  # Only root can read all of it, and a layout's commands are root.
        image = replace(container.image, entrypoint=())
        container = replace(container, image=image, layout=Layout(str(FIXED.worktree)))
    with (
        tempfile.TemporaryDirectory(dir=target.parent) as temp,
        closing(container.open(target, Path(temp), "deny")) as sandbox,
    ):
        finished = sandbox.run(Command(["/bin/sh", "-c", _COPY, "sh", workdir], _COPY_SECS), CancelToken())
        listed = sandbox.run(Command(["/bin/sh", "-c", _LIST_TESTS], _COPY_SECS), CancelToken())
    if finished.exit_code != 0:
        raise Unusable(f"{workdir} cannot be copied from the image: {finished.output.strip()}")
    for path in listed.output.splitlines():
        if path.startswith(f"{TESTS}/") and not os.path.lexists(tests / os.path.relpath(path, TESTS)):
            raise Unusable(f"its image has {path}, which the verifier's tests would hide; use `harbor run`")
    if uploads:
        with OwnedTree(target) as tree:
            lay_over(tree, uploads)
    if lost := next(_dropped_inputs(_contents(target, workdir)), None):
        raise Unusable(f"its image has {lost}, which a worktree cannot start with; use `harbor run`")


def _contents(folder: Path, inside: str) -> dict[str, Path]:
    """What a folder holds, by the paths that it would have at `inside`."""
    return {f"{inside}/{path.relative_to(folder)}": path for path in folder.rglob("*")}


def _dropped_inputs(files: Mapping[str, Path]) -> Iterator[str]:
    """The files that a worktree would drop and nothing would remake: repositories and lone bytecode."""
    for inside in sorted(files):
        path = PurePosixPath(inside)
        if path.parent.name == "__pycache__" and path.suffix == ".pyc":
            if str(path.parent.with_name(f"{path.name.partition('.')[0]}.py")) not in files:
                yield inside
        elif is_disposable(path.name) and path.name not in CACHE_NAMES:
            yield inside
