"""The isolation of a run whose tasks each bring their own layout, and perhaps their own image."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from bonsai_eval.core.immutable import immutable
from bonsai_eval.workspace.sandbox.isolation import Isolation
from bonsai_eval.workspace.sandbox.layout import Place
from bonsai_eval.workspace.sandbox.session import Backend


@immutable
class TaskIsolation:
    isolation: Isolation
    fill: Callable[[Path], None]  # Puts the task's starting files in an empty folder. Picklable.


class PerTask(Isolation):
    """Where no task is named, it stands for the first."""

    def __init__(
        self, tasks: Mapping[Path, TaskIsolation], facts: dict[str, Any], one_at_a_time: bool
    ) -> None:
        self._tasks, self._facts = tasks, facts
        self._first = next(iter(tasks.values())).isolation
        self.kind, self.layout = self._first.kind, self._first.layout
        self.one_at_a_time = one_at_a_time

    def describe(self) -> dict[str, Any]:
        return self._first.describe() | self._facts

    def has_program(self, name: str) -> bool:
        return all(task.isolation.has_program(name) for task in self._tasks.values())

    def start(self, place: Place) -> Backend:
        return self._first.start(place)

    def for_fixture(self, fixture: Path) -> Isolation:
        return self._tasks[fixture].isolation

    def starting_folder(self, fixture: Path, empty: Callable[[], Path]) -> Path:
        folder = empty()
        folder.chmod(0o755)
        self._tasks[fixture].fill(folder)
        return folder
