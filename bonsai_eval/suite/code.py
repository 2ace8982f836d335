"""Importing the worlds and verifiers that tasks name, and checking them before any trial starts."""

import hashlib
import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from bonsai_eval.core.errors import BonsaiError
from bonsai_eval.graders.verifier import VerifyingGrader
from bonsai_eval.suite.model import Suite
from bonsai_eval.suite.task import Task
from bonsai_eval.workspace.user_code import load_object, modules_in


def entries_of(task: Task) -> Iterator[str]:
    """The Python that a task names, as `module:name`."""
    if task.world:
        yield task.world.entry
    for database in task.databases:
        if database.factory:
            yield database.factory
    for grader in task.graders:
        yield from grader.entries()


def check_code(suite: Suite, tasks: Sequence[Task], *, trust_code: bool) -> dict[str, str]:
    """Returns, by task, a digest of its world's first state and operations."""
    folder, digests = suite.folder, {}
    seeded: dict[str, str] = {}
    if suite.environment:  # Another suite's code may have been imported since this one was loaded.
        load_object(f"{suite.path.stem}:PLAN", folder, trust_code=trust_code)
    for task in tasks:
        try:
            world = task.world.load(folder, trust_code=trust_code) if task.world else None
            if task.world and world:
                if (key := repr(task.world)) not in seeded:
                    operations = [operation.summary() for operation in world.operations.values()]
                    facts = _in_one_order([task.world.first_state(world, folder, suite.seed), operations])
                    seeded[key] = hashlib.sha256(facts.encode()).hexdigest()
                digests[task.id] = seeded[key]
            for grader in task.graders:
                if isinstance(grader, VerifyingGrader):
                    grader.claims(folder, world, trust_code=trust_code)
        except BonsaiError as error:
            raise BonsaiError(f"{suite.path}: task `{task.id}`: {error}") from None
    return digests


def code_files(suite: Suite) -> list[Path]:
    """The suite's modules that have been imported, and what fixes their libraries."""
    files = list(modules_in(suite.folder).values())
    if suite.environment:
        from bonsai_eval.suite.package_environment import MANIFESTS

        files += filter(Path.is_file, (suite.folder / name for name in MANIFESTS))
    return files


def _in_one_order(value: Any) -> str:
    """A set turns into a list whose order differs from one process to the next."""
    if isinstance(value, dict):
        return f"{{{','.join(sorted(json.dumps(key) + _in_one_order(item) for key, item in value.items()))}}}"
    if isinstance(value, list):
        return f"[{','.join(sorted(map(_in_one_order, value)))}]"
    return json.dumps(value)
