"""Planning Harbor tasks: each one's sandbox and starting files, or the reason why it cannot run here."""

import hashlib
import os
import posixpath
import shlex
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path, PurePosixPath
from typing import Any

from bonsai_eval.core.cancel import CancelToken
from bonsai_eval.core.errors import BonsaiError, Problem
from bonsai_eval.core.text import count, listed, printable
from bonsai_eval.graders.harbor_verifier import REWARDS, SOLUTION, TESTS
from bonsai_eval.graders.programs import lacking
from bonsai_eval.run.options import RunOptions
from bonsai_eval.sandbox.base import Command
from bonsai_eval.sandbox.bubblewrap import Bubblewrap
from bonsai_eval.sandbox.choose import Requested, choose_isolation
from bonsai_eval.sandbox.container import Container
from bonsai_eval.sandbox.isolation import Isolation
from bonsai_eval.sandbox.layout import Layout, Mount, Place
from bonsai_eval.sandbox.session import Backend
from bonsai_eval.suite.harbor.dockerfile import Recipe, copying_all
from bonsai_eval.suite.harbor.task import HarborTask, TaskEnvironment
from bonsai_eval.suite.model import Suite, select_tasks
from bonsai_eval.tree import OwnedTree
from bonsai_eval.workspace.changes import lay_over
from bonsai_eval.workspace.digests import content_digest
from bonsai_eval.workspace.fixture import Unusable, check_fixture, fixture_digest
from bonsai_eval.workspace.ignore import CACHE_NAMES, is_disposable

_COPY_SECS = 1800
_COPY = 'test ! -e "$1" || cp -a "$1/." .'
_LIST_TESTS = f"test ! -d {TESTS} || find {TESTS}/ ! -type d"
DEFAULT_WORKDIR = "/app"
_OURS = ("/bonsai", "/dev", "/logs", "/proc", "/sys", SOLUTION, TESTS)
_INSTALLERS = ("apk", "apt", "apt-get", "dnf", "yum")  # Under bubblewrap the system is read-only.
_MAX_LISTED = 30

_Choice = tuple[Isolation, Callable[[Path], None]]  # A task's sandbox, and what writes its starting files.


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
    tasks = [task for task in select_tasks(suite, options.task, options.tag) if isinstance(task, HarborTask)]
    elsewhere = [
        task.environment.folder for task in tasks if not task.environment.folder.is_relative_to(suite.folder)
    ]
    chooser = _Chooser(
        requested, options.mode == "mock", others | {"hidden": [*hidden, *elsewhere], "required": True}
    )
    chosen, obstacles = {}, []
    for task in tasks:
        try:
            chosen[task.id] = HarborFixture(suite.folder / task.fixture, *chooser.choose(task.environment))
        except BonsaiError as error:
            obstacles.append(f"task `{task.id}` {error}")
    if obstacles:
        if len(obstacles) > _MAX_LISTED:
            obstacles[_MAX_LISTED:] = [f"... {count(len(obstacles), 'task')} in all"]
        raise BonsaiError(printable("\n".join([*obstacles, "Choose the other tasks with --task or --tag."])))
    # On the host's network, one trial's verifier could be answered by another trial's server.
    shared = any(task.network == "allow" and chosen[task.id].isolation.kind == "bwrap" for task in tasks)
    return HarborIsolation(chosen, shared)


def unrunnable(suite: Suite) -> Iterator[Problem]:
    """The tasks that every run would refuse."""
    for task in suite.tasks:
        try:
            if isinstance(task, HarborTask):
                _check_runnable(task.environment)
        except BonsaiError as error:
            place = suite.folder / Path(task.fixture).parent
            yield Problem(printable(str(place)), None, "", printable(f"task `{task.id}` {error}"))


def _facts(isolation: Isolation) -> dict[str, Any]:
    return {
        "kind": isolation.kind,
        "image_id": isolation.image_id if isinstance(isolation, Container) else None,
        "workdir": isolation.layout and isolation.layout.workdir,
        "verifier_folders_reserved": isinstance(isolation, Bubblewrap) and isolation.nests,
    }


class _Chooser:
    """Chooses bubblewrap or a container for each task, and looks up each image only once."""

    def __init__(self, requested: Requested, scripted: bool, arguments: dict[str, Any]) -> None:
        self._requested, self._scripted, self._arguments = requested, scripted, arguments
        self._found: dict[str | None, Isolation | str] = {}

    def choose(self, environment: TaskEnvironment) -> _Choice:
        _check_runnable(environment)
        if self._requested == "container":
            return self._in_container(environment, "`--sandbox container` was asked for")
        recipe, workdir = _recipe(environment)
        if environment.image and (self._requested == "auto" or not environment.recipe):
            reason = "it has a `docker_image`"
        elif why := _needs_image(environment, recipe, workdir):
            reason = why
        elif isinstance(host := self._isolation(None), str):
            reason = host
        elif lacks := _verifier_lacks(environment, host.has_program):
            reason = lacks
        elif isinstance(host, Bubblewrap) and host.can_hold(workdir):
            _check_inputs(recipe.copies)
            layout = self._layout(environment, workdir, recipe.env)
            return replace(host, layout=layout), partial(_fill_from_copies, recipe, workdir)
        else:
            reason = f"the host's toolchains are in the way of {workdir}"
        return self._in_container(environment, reason)

    def _in_container(self, environment: TaskEnvironment, reason: str) -> _Choice:
        context = environment.folder / "environment"
        if self._requested == "bwrap" or not (environment.image or environment.recipe):
            fix = (
                "drop `--sandbox bwrap`"
                if environment.image or environment.recipe
                else "it has no Dockerfile"
            )
            raise BonsaiError(f"needs an image ({reason}); {fix}")
        image = environment.image or _image_tag(context)
        container = self._isolation(image)
        if not isinstance(container, Container):
            how = ["pull", "--", image] if environment.image else ["build", "-t", image, str(context)]
            raise BonsaiError(f"needs an image ({reason}); run `podman {shlex.join(how)}` ({container})")
        if sys.platform == "linux" and os.getuid() != 0 and not container.engine.rootless:
            raise BonsaiError("runs as root in its image, which needs a rootless Podman or Docker")
        workdir = _workdir(environment.workdir or container.engine.working_folder(container.image_id))
        uploads = context if not environment.recipe and context.is_dir() else None
        layout = self._layout(environment, workdir, {})
        return (
            replace(container, layout=layout),
            partial(_fill_from_image, container, workdir, uploads, environment.folder / "tests"),
        )

    def _isolation(self, image: str | None) -> Isolation | str:
        """A container from the image, or else bubblewrap; or why there is none."""
        if image not in self._found:
            try:
                arguments: dict[str, Any] = self._arguments | {"image": image}
                found = choose_isolation("container" if image else "bwrap", **arguments)
                self._found[image] = (
                    replace(found, nests=found.can_nest()) if isinstance(found, Bubblewrap) else found
                )
            except BonsaiError as error:
                self._found[image] = str(error.__cause__ or error)
        return self._found[image]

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
    container: Isolation, workdir: str, uploads: Path | None, tests: Path, target: Path
) -> None:
    """Copy the working folder out of the image. `container` has no layout, so no mount hides it."""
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


def _image_tag(context: Path) -> str:
    """A tag made from everything that the build reads, so that a stale image is never used."""
    digest, files = fixture_digest(context), _contents(context, "")
    for inside in _dropped_inputs(files):
        for file in filter(Path.is_file, (files[inside], *sorted(files[inside].rglob("*")))):
            facts = f"{digest} {file.relative_to(context)} {content_digest(file.resolve())}"
            digest = hashlib.sha256(os.fsencode(facts)).hexdigest()
    return f"localhost/bonsai-harbor:{digest[:16]}"
