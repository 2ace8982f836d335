"""A suite file as it is written, and the rules that span its tasks.

MERGED: Scripts that would wait for a cancellation that never comes.

MERGED: A suite's `[replay]` table.

MERGED: A JSON Schema for suite files. It has their keys and types; the other rules are the loader's alone.

MERGED: Checking tasks against the folders that they start from.
"""

import json
import os
from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path, PurePosixPath
from typing import Annotated, Any

from pydantic import Field
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue
from pydantic_core import core_schema

from bonsai_eval.agents.outside.spec import AgentSpec, definition_mistakes
from bonsai_eval.core.budgets import Budgets
from bonsai_eval.core.spec import Autonomy, Count, Mistake, Network, NonBlank, Spec
from bonsai_eval.core.text import suggest
from bonsai_eval.documents.positions import Key
from bonsai_eval.documents.rules import if_readable, independently
from bonsai_eval.graders.assertion import Pattern
from bonsai_eval.graders.protected import PathPattern
from bonsai_eval.models.mock.script import MockScript
from bonsai_eval.sandbox.base import Limits
from bonsai_eval.suite.task import Task
from bonsai_eval.workspace.dotenv import ignored_among, is_dotenv
from bonsai_eval.workspace.fixture import check_fixture

MAX_TASKS = 200_000
MAX_REPETITIONS = 10_000
MAX_TRIALS = 2_000_000

# A run needs a task's own schema too. Built first, it is reused by the suite's.
Task.model_rebuild()


def endless_pauses(task: Task, task_key: Key) -> Iterator[Mistake]:
    """For a task with no duration budget to end the wait."""
    for key, script in task.scripts():
        if script.pause_step is None or task.cancel_after_ms:
            continue
        pause = (
            "wait_for_cancellation"
            if script.wait_for_cancellation
            else "wait_for_cancellation_after_tool_turns"
        )
        attempt = script.transient_errors + script.truncated_responses + script.pause_step + 1
        cancel = task.cancel_after_provider_attempts
        if cancel is None:
            cause = "nothing ends this pause"
        elif cancel < attempt and task.resume_after_interruption:
            cause = f"the only cancellation comes at attempt {cancel}, before this pause"
        elif cancel > attempt and not _may_summarise(task):
            cause = f"attempt {cancel}, which cancels, cannot begin during this pause"
        else:
            continue
        fix = f"set `cancel_after_provider_attempts = {attempt}`, or the budget `max_duration_ms`"
        yield Mistake((*task_key, *key, pause), f"{cause}, so the trial would hang", fix)


def _may_summarise(task: Task) -> bool:
    """Compactions and evictions are attempts too, so they put off the pause by an unknown number."""
    context_keys = {
        "mock_context_window_tokens",
        "min_compactions",
        "min_episode_evictions",
        "queued_messages",
    }
    return bool(context_keys & task.model_fields_set)


class ReplayPatterns(Spec):
    ignore: list[Pattern] = Field(default_factory=list)  # In requests, may differ from run to run.
    redact: list[Pattern] = Field(default_factory=list)  # Anywhere, must not be written down.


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


class SuiteDocument(Spec):
    id: NonBlank
    seed: Count
    repetitions: Annotated[int, Field(gt=0, le=MAX_REPETITIONS)] = 1
    tier: NonBlank | None = None
    agent: NonBlank | None = None
    agents: dict[NonBlank, AgentSpec] = Field(default_factory=dict)
    autonomy: Autonomy = "balanced"
    network: Network = "deny"
    protected: list[PathPattern] = Field(default_factory=list)
    budgets: Budgets = Field(default_factory=Budgets)
    image: NonBlank | None = None
    mounts: list[NonBlank] = Field(default_factory=list)
    replay: ReplayPatterns = Field(default_factory=ReplayPatterns)
    limits: Limits = Field(default_factory=Limits)
    tasks: Annotated[list[Task], Field(min_length=1, max_length=MAX_TASKS)]

    def mistakes(self, folder: Path) -> Iterator[Mistake]:
        return independently(
            self._too_many_trials(),
            self._clashing_ids(),
            self._undefined_agents(),
            self._endless_pauses(),
            fixture_mistakes(self.tasks, folder),
        )

    def _too_many_trials(self) -> Iterator[Mistake]:
        if (trials := len(self.tasks) * self.repetitions) > MAX_TRIALS:
            cause = f"makes {trials:,} trials, over the limit of {MAX_TRIALS:,}"
            yield Mistake(("repetitions",), cause, "lower it, or split the suite")

    def _undefined_agents(self) -> Iterator[Mistake]:
        yield from definition_mistakes(self.agents)

    def _clashing_ids(self) -> Iterator[Mistake]:
        """All trials of a run get the suffix `-run-N` or none do, so only task ids can clash."""
        first: dict[str, tuple[int, str]] = {}
        for index, task in enumerate(self.tasks):
            with if_readable:
                earlier, spelling = first.setdefault(task.id.lower(), (index, task.id))
                if earlier != index:
                    cause = f"`{task.id}` is already the id of tasks[{earlier}]"
                    if spelling != task.id:
                        cause += f" (`{spelling}`) on a disk that ignores case"
                    yield Mistake(("tasks", index, "id"), cause, "ids must be unique")

    def _endless_pauses(self) -> Iterator[Mistake]:
        for index, task in enumerate(self.tasks):
            with if_readable:
                if task.budgets.max_duration_ms is None and self.budgets.max_duration_ms is None:
                    yield from endless_pauses(task, ("tasks", index))


class _ForToml(GenerateJsonSchema):
    """TOML has no null, so an editor must not offer one."""

    def nullable_schema(self, schema: core_schema.NullableSchema) -> JsonSchemaValue:
        return self.generate_inner(schema["schema"])

    def default_schema(self, schema: core_schema.WithDefaultSchema) -> JsonSchemaValue:
        if not isinstance(schema.get("default"), str | int | float):  # A default table may hold nulls.
            return self.generate_inner(schema["schema"])
        return super().default_schema(schema)

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


def schema_text() -> str:
    schema = SuiteDocument.model_json_schema(schema_generator=_ForToml)
    heading = {"$schema": "http://json-schema.org/draft-07/schema#", "title": "A suite for bonsai eval"}
    return json.dumps(heading | schema | heading, indent=2) + "\n"
