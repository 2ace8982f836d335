"""Checking tasks against the folders that they start from."""

import os
from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path, PurePosixPath

from bonsai_eval.core.spec import Mistake
from bonsai_eval.core.text import suggest
from bonsai_eval.documents.positions import Key
from bonsai_eval.documents.rules import if_readable
from bonsai_eval.providers.mock.script import MockScript
from bonsai_eval.suite.task import Task
from bonsai_eval.workspace.dotenv import ignored_among, is_dotenv
from bonsai_eval.workspace.fixture import check_fixture


def fixture_mistakes(tasks: Sequence[Task], folder: Path) -> Iterator[Mistake]:
    """Thousands of tasks may share a fixture, so each path is looked at once."""
    checked: set[str] = set()

    @cache
    def is_folder(fixture: str) -> bool:
        return os.path.isdir(folder / fixture)

    @cache
    def exists(fixture: str, path: str) -> bool:
        return os.path.exists(folder / fixture / path)

    @cache
    def nearest(fixture: str, path: str) -> str:
        return _nearest_path(folder / fixture, path)

    for index, task in enumerate(tasks):
        with if_readable:
            key = ("tasks", index, "fixture")
            if not is_folder(task.fixture):
                found = "is not a folder" if exists(".", task.fixture) else "does not exist"
                yield Mistake(
                    key, f"`{task.fixture}` {found} beside the suite file", nearest(".", task.fixture)
                )
                continue
            if task.fixture not in checked:
                checked.add(task.fixture)
                yield from (Mistake(key, cause) for cause in _flaws(folder / task.fixture))
            for place, path in _scripted_reads(task):
                if not exists(task.fixture, path) and not _made_later(task, path):
                    cause = f"`{path}` is not in the fixture"
                    yield Mistake(("tasks", index, *place), cause, nearest(task.fixture, path))


def _flaws(fixture: Path) -> list[str]:
    """Earlier runs and ignored `.env` files are not copied, so they may be or hold any kind of link."""
    if not check_fixture(fixture):
        return []
    left_out = []
    for name, folders, files in os.walk(fixture.resolve()):
        if "storage" in folders and os.path.isfile(f"{name}/storage/bonsai.db"):
            left_out.append(Path(name))
            folders.clear()
        elif dotenvs := list(filter(is_dotenv, files)):
            left_out += [Path(name, each) for each in ignored_among(Path(name), dotenvs)]
    return check_fixture(fixture, left_out)


def _scripted_reads(task: Task) -> Iterator[tuple[Key, str]]:
    scripts: list[tuple[Key, MockScript]] = []
    with if_readable:
        scripts += task.scripts()
    with if_readable:
        if task.shared_workspace_peer:
            scripts.append((("shared_workspace_peer", "mock"), task.shared_workspace_peer.mock))
    for key, script in scripts:
        with if_readable:
            yield from (((*key, "read", index), path) for index, path in enumerate(script.read))


def _made_later(task: Task, path: str) -> bool:
    return task.setup is not None or any(database.path == path for database in task.databases)


def _nearest_path(root: Path, path: str) -> str:
    """A fix for the first part of the path that does not exist."""
    if "\\" in path:
        return "separate folders with `/`"
    parent = PurePosixPath()
    for name in PurePosixPath(path).parts:
        try:
            names = sorted(os.listdir(root / parent))
        except OSError:
            break
        if name not in names:
            if not names:
                break
            fix = suggest(name, names)
            return f"in `{parent}`, {fix}" if parent.parts else fix
        parent /= name
    return "correct the path"
