"""A suite file as it is written, and the checks that need the whole suite or its fixtures."""

import os
from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path, PurePosixPath
from typing import Annotated, Any

from pydantic import Field

from bonsai_eval.agents.outside.spec import AgentSpec, definition_mistakes
from bonsai_eval.core.budgets import Budgets
from bonsai_eval.core.policy import Autonomy
from bonsai_eval.core.spec import Count, Mistake, NonBlank, Spec, no_items
from bonsai_eval.core.text import suggest
from bonsai_eval.documents.positions import Key
from bonsai_eval.documents.rules import if_readable, independently
from bonsai_eval.graders.assertion import Pattern
from bonsai_eval.graders.protected import PathPattern
from bonsai_eval.models.mock import MockScript
from bonsai_eval.sandbox.base import Limits
from bonsai_eval.suite.task import NetworkKey, Task
from bonsai_eval.workspace.dotenv import ignored_among, is_dotenv
from bonsai_eval.workspace.fixture import check_fixture

MAX_TASKS = 200_000
MAX_REPETITIONS = 10_000
MAX_TRIALS = 2_000_000

# A run needs Task's own validator too. Building it first lets the suite's reuse it, which saves time.
Task.model_rebuild()


class ReplayPatterns(Spec):
    """A suite's `[replay]` table."""

    ignore: list[Pattern] = Field(
        default_factory=no_items,
        description="Regular expressions for request text that may differ between runs.",
    )
    redact: list[Pattern] = Field(
        default_factory=no_items,
        description="Regular expressions for text that must never be written to a recording.",
    )


class SuiteDocument(Spec):
    """A suite: its tasks, and the defaults that they share."""

    id: NonBlank = Field(description="The suite's name in reports and baselines.")
    seed: Count = Field(description="Seeds worlds and `--sample`. Repetition N uses `seed` + N - 1.")
    repetitions: Annotated[int, Field(gt=0, le=MAX_REPETITIONS)] = Field(
        default=1, description="The number of trials of each task."
    )
    tier: NonBlank | None = Field(
        default=None,
        description="A tier from bonsai.toml. Outside a live run it chooses only the agent.",
    )
    agent: NonBlank | None = Field(
        default=None, description="The agent for every task that names none. The default is `builtin`."
    )
    agents: dict[NonBlank, AgentSpec] = Field(default_factory=dict, description="Agents, by name.")
    autonomy: Autonomy = Field(
        default="balanced", description="What the agent may do, unless a task says otherwise."
    )
    network: NetworkKey = Field(
        default="deny",
        description="`deny`, `allow`, or the only hosts that commands can reach, each as HOST or HOST:PORT. "
        "`localhost:PORT` is a service on this machine. A task can override it.",
    )
    protected: list[PathPattern] = Field(
        default_factory=no_items,
        description="Gitignore patterns for files that no task's agent may add, change or delete.",
    )
    budgets: Budgets = Field(
        default_factory=Budgets, description="Limits for every task. A task can override them key by key."
    )
    image: NonBlank | None = Field(default=None, description="The image for the container sandbox.")
    mounts: list[NonBlank] = Field(
        default_factory=no_items, description="Extra folders that the sandbox shows, read-only."
    )
    replay: ReplayPatterns = Field(
        default_factory=ReplayPatterns, description="What to ignore and redact when recording and replaying."
    )
    limits: Limits = Field(
        default_factory=Limits, description="Limits on the memory, processes and file sizes of commands."
    )
    task_defaults: dict[str, Any] = Field(
        default_factory=dict,
        description="Any task key but `id`. A task's own value wins; `graders` and `tags` add up.",
    )
    datasets: list[dict[str, Any]] = Field(
        default_factory=no_items,
        description="Templates that make a task of each row of a `file`, by filling in each `{column}`. "
        "`file` is CSV or JSON Lines, and the other keys are a task's. `{{` and `}}` are braces.",
    )
    tasks: Annotated[list[Task], Field(min_length=1, max_length=MAX_TASKS)] = Field(
        description="The tasks, in the order in which they start."
    )

    def mistakes(self, folder: Path) -> Iterator[Mistake]:
        return independently(
            self._too_many_trials(),
            self._clashing_ids(),
            self._agent_mistakes(),
            self._endless_pauses(),
            _fixture_mistakes(self.tasks, folder),
        )

    def _too_many_trials(self) -> Iterator[Mistake]:
        if (trials := len(self.tasks) * self.repetitions) > MAX_TRIALS:
            cause = f"makes {trials:,} trials, over the limit of {MAX_TRIALS:,}"
            yield Mistake(("repetitions",), cause, "lower it, or split the suite")

    def _agent_mistakes(self) -> Iterator[Mistake]:
        yield from definition_mistakes(self.agents)

    def _clashing_ids(self) -> Iterator[Mistake]:
        """Unique task ids give unique trial ids, since all trials get the suffix `-run-N` or none do."""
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
                    yield from _endless_pauses_in(task, ("tasks", index))


def _endless_pauses_in(task: Task, task_key: Key) -> Iterator[Mistake]:
    """Find scripts that wait for a cancellation that never comes, in a task with no time limit."""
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
    """Whether the task may compact or evict. Those are attempts too, so the pause's attempt is unknown."""
    context_keys = {
        "mock_context_window_tokens",
        "min_compactions",
        "min_episode_evictions",
        "queued_messages",
    }
    return bool(context_keys & task.model_fields_set)


def _fixture_mistakes(tasks: Sequence[Task], folder: Path) -> Iterator[Mistake]:
    """Check each task's fixture and scripted reads. Tasks often share a fixture, so lookups are cached."""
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
            if not isinstance(task.fixture, str):
                for place, path in () if task.fixture else _scripted_reads(task):
                    if not _made_later(task, path):
                        cause = f"`{path}` is not there, since the task starts from an empty folder"
                        yield Mistake(("tasks", index, *place), cause, "give it a `fixture`")
                continue
            if not is_folder(task.fixture):
                found = "is not a folder" if exists(".", task.fixture) else "does not exist"
                yield Mistake(
                    key, f"`{task.fixture}` {found} beside the suite file", nearest(".", task.fixture)
                )
                continue
            if task.fixture not in checked:
                checked.add(task.fixture)
                yield from (Mistake(key, cause) for cause in _fixture_problems(folder / task.fixture))
            for place, path in _scripted_reads(task):
                if not exists(task.fixture, path) and not _made_later(task, path):
                    cause = f"`{path}` is not in the fixture"
                    yield Mistake(("tasks", index, *place), cause, nearest(task.fixture, path))


def _fixture_problems(fixture: Path) -> list[str]:
    """Why the fixture cannot be copied. Earlier runs and ignored `.env` files are never copied."""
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
    if task.setup is not None or any(script.patch for _, script in task.scripts()):
        return True
    return any(database.path == path for database in task.databases)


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
