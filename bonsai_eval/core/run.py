"""What a run is, apart from its trials."""

from pathlib import Path
from typing import Any, Literal

from bonsai_eval.core.immutable import immutable

DEFAULT_OUT = Path("target/eval")

Mode = Literal["mock", "live", "replay"]


@immutable
class Identity:
    """What was measured. A baseline applies only to an exact match."""

    suite: str
    provider: str
    model: str
    effort: str
    agent: str = "builtin"


@immutable
class RunInfo:
    run_id: str
    identity: Identity
    mode: Mode
    suite_path: str
    seed: int
    repetitions: int
    task_ids: tuple[str, ...]  # The planned tasks, in suite order.
    filtered: bool  # Some of the suite's tasks were left out.
    isolation: dict[str, Any]
    provenance: dict[str, Any]
    options: dict[str, Any]  # The flags, kept for `--resume`.

    @property
    def planned(self) -> int:
        return len(self.task_ids) * self.repetitions
