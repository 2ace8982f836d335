"""A loaded suite, and selecting its tasks by `--task`, `--tag` and `--sample`."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from bonsai_eval.agents.outside.spec import AgentSpec
from bonsai_eval.core.errors import BonsaiError
from bonsai_eval.core.text import printable, suggest
from bonsai_eval.sandbox.base import Limits
from bonsai_eval.suite.document import ReplayPatterns
from bonsai_eval.suite.task import Task

if TYPE_CHECKING:
    from bonsai_eval.suite.package_environment import Environment


@dataclass(frozen=True, slots=True)
class Suite:
    """A valid suite. Its budgets, autonomy, network and protected patterns are merged into each task."""

    id: str
    seed: int
    repetitions: int
    tasks: Sequence[Task]
    image: str | None
    mounts: list[str]  # As written: absolute, under `~`, or relative to `folder`.
    limits: Limits
    path: Path
    digest: str  # SHA-256 of the file's text, prompt files and rows, however they were saved.
    tier: str | None = None
    replay: ReplayPatterns = field(default_factory=ReplayPatterns)
    agents: dict[str, AgentSpec] = field(default_factory=dict)
    data_files: tuple[str, ...] = ()  # Of `[[datasets]]`, relative to `folder`. They hold the answers.
    environment: "Environment | None" = None  # Only for a package, whose `digest` is that of its `PLAN`.

    @property
    def folder(self) -> Path:
        return self.path.parent


def select_tasks(
    suite: Suite, ids: Sequence[str], tags: Sequence[str], sample: int | None = None
) -> Sequence[Task]:
    ((_, tasks),) = select_across([suite], ids, tags)
    if sample is None:
        return tasks
    # Drawn by id, so that reordering the tasks changes nothing, and a larger sample holds a smaller one.
    drawn = sorted(tasks, key=lambda task: hashlib.sha256(f"{suite.seed} {task.id}".encode()).digest())
    chosen = {task.id for task in drawn[:sample]}
    return [task for task in tasks if task.id in chosen]


def select_across(
    suites: Sequence[Suite], ids: Sequence[str], tags: Sequence[str]
) -> Sequence[tuple[Suite, Sequence[Task]]]:
    """Each suite's tasks that have one of the ids and one of the tags. An empty filter lets all through.

    A suite with no such task is left out.
    """
    if not (ids or tags):
        return [(suite, suite.tasks) for suite in suites]
    _refuse_unknown(suites, ids, tags)
    wanted_ids, wanted_tags = set(ids), set(tags)

    def is_wanted(task: Task) -> bool:
        return (not ids or task.id in wanted_ids) and not (tags and wanted_tags.isdisjoint(task.tags))

    selected = [(suite, tasks) for suite in suites if (tasks := list(filter(is_wanted, suite.tasks)))]
    if not selected:
        raise BonsaiError("no task named by --task has a tag named by --tag; drop one of the filters")
    return selected


def _refuse_unknown(suites: Sequence[Suite], ids: Sequence[str], tags: Sequence[str]) -> None:
    """Raise for any id or tag that matches nothing, since a typo would silently shrink the run."""
    known_ids: dict[str, None] = {}
    known_tags: dict[str, None] = {}
    for suite in suites:
        for task in suite.tasks:
            known_ids[task.id] = None
            known_tags |= dict.fromkeys(task.tags)
    where = f"suite `{suites[0].id}`" if len(suites) == 1 else f"the set of {len(suites):,} suites"
    unknown = [
        f"{where} has no {kind} `{name}`; {suggest(name, known)}"
        for kind, names, known in (("task", ids, known_ids), ("tag", tags, known_tags))
        for name in names
        if name not in known
    ]
    if unknown:
        raise BonsaiError(printable("\n".join(unknown)))
