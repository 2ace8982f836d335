from collections.abc import Sequence
from dataclasses import field
from pathlib import Path
from typing import TYPE_CHECKING

from bonsai_eval.agents.outside.spec import AgentSpec
from bonsai_eval.core.immutable import immutable
from bonsai_eval.suite.replay import ReplayPatterns
from bonsai_eval.suite.task import Task
from bonsai_eval.workspace.sandbox.limits import Limits

if TYPE_CHECKING:
    from bonsai_eval.suite.package_environment import Environment


@immutable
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
    digest: str  # SHA-256 of the file's text, whatever its line endings and byte order mark.
    tier: str | None = None
    replay: ReplayPatterns = field(default_factory=ReplayPatterns)
    agents: dict[str, AgentSpec] = field(default_factory=dict)
    environment: "Environment | None" = None  # An evaluation package's. Its digest is that of its plan.

    @property
    def folder(self) -> Path:
        return self.path.parent
