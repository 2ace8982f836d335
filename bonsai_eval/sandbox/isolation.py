"""Sandbox factories: what bubblewrap, containers and no sandbox have in common."""

import os
import tempfile
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

from bonsai_eval.core.cancel import CancelToken
from bonsai_eval.core.errors import Fault
from bonsai_eval.core.spec import Network
from bonsai_eval.sandbox.base import Command, Sandbox
from bonsai_eval.sandbox.layout import FIXED, Folders, Layout, Mount, Place, Seed
from bonsai_eval.sandbox.session import START_SECS, Backend, Session


class Isolation(ABC):
    """A way to make sandboxes, chosen once per run. Picklable."""

    kind: Literal["bwrap", "container", "none"]
    layout: Layout | None = None
    one_at_a_time = False  # True if concurrent trials could see each other.

    @abstractmethod
    def describe(self) -> dict[str, Any]:
        """The isolation that is really in force, for the report."""

    @abstractmethod
    def has_program(self, name: str) -> bool:
        """Whether commands find this program on their PATH, or at this absolute path."""

    @abstractmethod
    def start(self, place: Place) -> Backend: ...

    def for_fixture(self, fixture: Path) -> "Isolation":
        """The isolation for tasks with this fixture. It differs only where tasks bring their own."""
        return self

    def starting_folder(self, fixture: Path, empty: Callable[[], Path]) -> Path:
        """The folder whose content a task's worktree starts with. `empty` makes a temporary one."""
        return fixture

    def root_for(self, worktree: Path) -> str:
        return self.layout.workdir if self.layout else str(FIXED.worktree)

    def inside(self, place: Place) -> Folders:
        return replace(FIXED, worktree=place.workdir) if place.layout else FIXED

    def open(
        self,
        worktree: Path,
        temp: Path,
        network: Network,
        extra_mounts: Sequence[Mount] = (),
        seeds: Sequence[Seed] = (),
    ) -> Sandbox:
        """Return a sandbox. It is created lazily, by its first command."""
        private = temp.absolute() / f"box-{os.urandom(6).hex()}"
        mounts = (*extra_mounts, *(self.layout.mounts if self.layout else ()))
        place = Place(worktree.absolute(), private, network, mounts, self.layout, tuple(seeds))
        return Session(place, self.inside(place), self.start)

    def probe(self, script: str = ":") -> str:
        """Run a script in a throwaway sandbox. Raises Fault if that does not work."""
        with tempfile.TemporaryDirectory(prefix="bonsai-probe-") as temp:
            worktree = Path(temp, "worktree")
            worktree.mkdir()
            with closing(self.open(worktree, Path(temp), "deny")) as sandbox:
                command = Command(["/bin/sh", "-c", script], START_SECS, max_output=2**22)
                finished = sandbox.run(command, CancelToken())
        if finished.exit_code != 0:
            raise Fault(f"the sandbox cannot run /bin/sh: {finished.output.strip() or 'no answer'}")
        return finished.output


@dataclass(frozen=True, slots=True)
class TaskIsolation:
    isolation: Isolation
    fill: Callable[[Path], None]  # Puts the task's starting files in an empty folder. Picklable.


class PerTask(Isolation):
    """The isolation of a run whose tasks each have their own layout, and perhaps their own image.

    Calls that name no task go to the first task's.
    """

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
