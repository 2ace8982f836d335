"""The digests by which a baseline and `compare` tell that a task has changed.

Baselines store them, so a release must not change what an unchanged task's digest is.
"""

import ast
import hashlib
import json
import os
import warnings
from collections.abc import Iterable
from functools import cache, reduce
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

from bonsai_eval.core.errors import BonsaiError
from bonsai_eval.graders.base import Grader
from bonsai_eval.run.staging.prepare import PreparedRun
from bonsai_eval.suite.task import Task
from bonsai_eval.tree import kind_of
from bonsai_eval.workspace.digests import content_digest
from bonsai_eval.workspace.fixture import survey
from bonsai_eval.workspace.fixture_identity import MOST_TEXT_BYTES, local_to_checkout, text_digest
from bonsai_eval.workspace.user_code import modules_of

if TYPE_CHECKING:
    from bonsai_eval.suite.harbor.task import HarborTask

# Keys that do not define the task: they describe the agent, its script or bookkeeping. The fixture's
# content is digested instead of its path.
_LEFT_OUT = {
    "agent",
    "cache_setup",
    "disable_episodes",
    "fixture",
    "id",
    "mock",
    "mock_by_repetition",
    "mock_context_window_tokens",
    "profile",
    "prompt_file",
    "prove",
    "secrets",
    "setup_timeout_secs",
    "tags",
}
_GRADING = (
    "budgets",
    "expected_error_contains",
    "expected_status",
    "max_compactions",
    "min_compactions",
    "min_episode_evictions",
    "protected",
)
_STARTING_STATE = ("databases", "setup", "world")
# Parsing is slow, so larger sets of files, and larger files, count by their bytes.
_MOST_PARSED_FILES = 200
_MOST_PARSED_BYTES = 2**20

_canonical = json.JSONEncoder(sort_keys=True, default=str, check_circular=False).encode


def task_digests(prepared: PreparedRun) -> dict[str, str]:
    """Each task's digest by its id, made of the parts that `core.run.TASK_PARTS` names.

    Defaults are left out, so that neither writing one out nor a key added by a later release is a change.
    """
    if prepared.plan.in_place:
        return {}  # It has no starting states.
    suite = prepared.plan.suite
    folder, is_harbor = prepared.inputs, suite.path.is_dir()
    file_digest = cache(_file_digest)
    bytes_digest = cache(lambda file: content_digest(file.resolve()))

    @cache
    def modules(*entries: str) -> list[Path]:
        return list(modules_of(entries, folder).values())

    def contents(files: Iterable[Path], root: Path = folder) -> list[tuple[str, str]]:
        named = {os.path.relpath(file, root): file for file in files}
        as_code = len(named) <= _MOST_PARSED_FILES
        return sorted((name, file_digest(file, as_code)) for name, file in named.items())

    def in_every_checkout(files: list[Path], private: Path) -> list[Path]:
        if not private.is_dir():
            return files
        is_local = local_to_checkout(suite.folder / os.path.relpath(private, folder), prepared.temp)
        return [f for f in files if not (f.is_relative_to(private) and is_local(str(f.relative_to(private))))]

    def grader_text(grader: Grader, keys: dict[str, Any]) -> str:
        if not (files := [*grader.files(folder), *modules(*grader.entries())]):
            return _canonical([keys, []])
        if shared := grader.shared_files(folder):
            keys, files = keys | {"shared": [*shared.values()]}, [f for f in files if f not in shared]
        if grader.compares_bytes:
            return _canonical([keys, [(os.path.relpath(f, folder), bytes_digest(f)) for f in files]])
        return _canonical([keys, contents(reduce(in_every_checkout, grader.private_paths(folder), files))])

    def harbor_inputs(task: "HarborTask", root: Path) -> str:
        """A Harbor task's build inputs. Its worktree comes from an image, which can differ by build."""
        is_local, environment = local_to_checkout(root, prepared.temp), task.environment
        listing = survey(root) if root.is_dir() else {}
        files = [root / p for p, status in listing.items() if kind_of(status) != "folder" and not is_local(p)]
        return _canonical([contents(files, root), environment.image, environment.workdir, environment.env])

    def starting_state(task: Task, keys: dict[str, Any]) -> str:
        state = prepared.starting_states[task.id]
        if is_harbor:
            fixture = harbor_inputs(cast("HarborTask", task), state.fixture)
        else:
            fixture = state.tests_identity if task.fixture == "." else state.identity
        if not keys:
            return fixture
        sources = [file for database in task.databases for file in database.source_files(folder)]
        sources += modules(*(database.factory for database in task.databases if database.factory))
        if task.world:
            sources += modules(task.world.entry)
        return _canonical([fixture, keys, contents(sources), suite.seed if task.world else None])

    def digest(task: Task) -> str:
        keys = task.model_dump(exclude=_LEFT_OUT, exclude_unset=True, exclude_defaults=True)
        keys.get("shared_workspace_peer", {}).pop("mock", None)
        keys.get("user", {}).pop("mock", None)
        graders = sorted(map(grader_text, task.graders, keys.pop("graders", ())))
        if limits := _take(keys, _GRADING):
            graders.append(_canonical(limits))
        state = starting_state(task, _take(keys, _STARTING_STATE))
        return "-".join(map(_short, ("\n".join(graders), _canonical(keys), state)))

    return {task.id: digest(task) for task in prepared.plan.tasks}


def _take(keys: dict[str, Any], names: Iterable[str]) -> dict[str, Any]:
    """Remove these keys and return them, except for tables that hold only defaults."""
    return {name: value for name in names if name in keys and (value := keys.pop(name)) != {}}


def _short(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:12]


def _file_digest(file: Path, as_code: bool) -> str:
    try:
        if not file.is_file():
            return content_digest(file)
        if as_code and file.suffix == ".py" and file.stat().st_size <= _MOST_PARSED_BYTES:
            try:
                with warnings.catch_warnings(action="ignore"):
                    return _short(_syntax(ast.parse(file.read_bytes())))
            except (SyntaxError, ValueError, RecursionError, MemoryError):
                pass
        if file.stat().st_size <= MOST_TEXT_BYTES:
            return text_digest(file.read_bytes())
        return content_digest(file.resolve())
    except OSError as error:
        raise BonsaiError(f"cannot read {file}: {error.strerror}") from error


def _syntax(node: object) -> str:
    """Python without its comments and layout. Unlike `ast.dump`, it is the same under every version."""
    if isinstance(node, ast.Constant):
        return ascii(node.value)
    if isinstance(node, ast.JoinedStr):  # Versions differ in how they cut an f-string's text into pieces.
        pieces = (part.value if isinstance(part, ast.Constant) else _syntax(part) for part in node.values)
        return f"f{''.join(map(str, pieces))!a}"
    if isinstance(node, ast.AST):
        fields = (f"{name}={_syntax(value)}" for name, value in ast.iter_fields(node) if value)
        return f"{type(node).__name__}({','.join(fields)})"
    if isinstance(node, list):
        return f"[{','.join(map(_syntax, node))}]"
    return ascii(node)
