from dataclasses import dataclass
from pathlib import Path

from bonsai_eval.suite.task import Task
from bonsai_eval.workspace.sandbox.limits import Limits


@dataclass(frozen=True, slots=True)
class Suite:
    """A valid suite. Its budgets, autonomy, network and protected patterns are merged into each task."""

    id: str
    seed: int
    repetitions: int
    tasks: list[Task]
    image: str | None
    mounts: list[str]  # As written: absolute, under `~`, or relative to `folder`.
    limits: Limits
    path: Path
    digest: str  # SHA-256 of the file's text, whatever its line endings and byte order mark.

    @property
    def folder(self) -> Path:
        return self.path.parent
