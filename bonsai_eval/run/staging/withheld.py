"""What graders check against, where it lies inside a fixture. Trials start without it."""

import os
from collections import defaultdict
from collections.abc import Iterator
from functools import cache
from pathlib import Path

from bonsai_eval.graders.file_state import FileState
from bonsai_eval.graders.sqlite_diff import SqliteDiff
from bonsai_eval.graders.test_pass import TestPass
from bonsai_eval.suite.model import Suite
from bonsai_eval.suite.packed import compactly
from bonsai_eval.suite.task import Task
from bonsai_eval.workspace.files import SQLITE_COMPANIONS


def withheld_paths(suite: Suite) -> dict[str, list[Path]]:
    """By fixture. The whole suite counts, so that a filter does not change what a trial starts from."""

    @cache
    def real(path: str) -> Path:
        return Path(os.path.realpath(suite.folder / path))

    secrets = {real(path) for task in suite.tasks for path in _secrets(task)}
    if not secrets:
        return {}
    below: dict[Path, list[Path]] = defaultdict(list)
    for secret in sorted(secrets):
        for folder in secret.parents:
            below[folder].append(secret)
    at_risk = compactly(task for task in suite.tasks if real(task.fixture) in below)
    # "This file is unchanged" and "this file was moved" compare with a file that the task is about.
    subjects = {real(f"{task.fixture}/{path}") for task in at_risk for path in _subjects(task)}
    return {
        fixture: [path for path in below[real(fixture)] if path not in subjects]
        for fixture in {task.fixture for task in at_risk}
    }


def _secrets(task: Task) -> Iterator[str]:
    for grader in task.graders:
        if isinstance(grader, TestPass) and grader.hidden:
            yield grader.hidden
        elif isinstance(grader, FileState) and grader.exact_file:
            yield grader.exact_file
        elif isinstance(grader, SqliteDiff):
            yield from _with_companions(grader.expected)


def _subjects(task: Task) -> Iterator[str]:
    for grader in task.graders:
        if isinstance(grader, FileState | SqliteDiff):
            yield from _with_companions(grader.path)
    for _, script in task.scripts():
        yield from script.read


def _with_companions(path: str) -> Iterator[str]:
    return (path + suffix for suffix in ("", *SQLITE_COMPANIONS))
