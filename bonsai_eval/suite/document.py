"""A suite file as it is written, and the rules that span its tasks."""

from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

from pydantic import Field

from bonsai_eval.agents.outside.spec import AgentSpec, definition_mistakes
from bonsai_eval.core.budgets import Budgets
from bonsai_eval.core.policy import Autonomy, Network
from bonsai_eval.core.spec import Count, Mistake, NonBlank, Spec
from bonsai_eval.documents.rules import if_readable, independently
from bonsai_eval.graders.protected import PathPattern
from bonsai_eval.suite.fixtures import fixture_mistakes
from bonsai_eval.suite.pauses import endless_pauses
from bonsai_eval.suite.replay import ReplayPatterns
from bonsai_eval.suite.task import Task
from bonsai_eval.workspace.sandbox.limits import Limits

MAX_TASKS = 200_000
MAX_REPETITIONS = 10_000
MAX_TRIALS = 2_000_000

# A run needs a task's own schema too. Built first, it is reused by the suite's.
Task.model_rebuild()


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
