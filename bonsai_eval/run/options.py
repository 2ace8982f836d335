"""What the user asked of a run."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Literal

from bonsai_eval.core.errors import BonsaiError, UsageError
from bonsai_eval.core.run import Mode
from bonsai_eval.workspace.user_code import Consent

Keep = Literal["failed", "all", "none"]
SandboxChoice = Literal["auto", "bwrap", "container", "none"]
PROJECT_PATHS = ("cwd", "baseline", "junit", "record", "replay_dir")  # Options that move with a project.


@dataclass(frozen=True, slots=True)
class RunOptions:
    """One field per flag, under the flag's name. Paths are absolute, so that a resume may start anywhere."""

    out: str
    task: tuple[str, ...] = ()
    tag: tuple[str, ...] = ()
    mode: Mode = "mock"
    provider: str | None = None
    model: str | None = None
    effort: str | None = None
    tier: str | None = None
    agent: str | None = None
    repetitions: int | None = None
    jobs: int | None = None
    baseline: str | None = None
    stop_early: bool = False
    fail_on_task_failure: bool = False
    junit: str | None = None
    max_cost: float | None = None
    requests_per_minute: int | None = None
    record: str | None = None
    replay_dir: str | None = None
    keep: Keep = "failed"
    sandbox: SandboxChoice = "auto"
    trust_evaluation_code: bool = False
    allow_unlocked_evaluation: bool = False
    cluster: str | None = None
    cwd: str = "."  # Where saved settings are looked for.

    def __post_init__(self) -> None:
        for flag in ("provider", "model", "effort", "tier"):
            if getattr(self, flag) is not None and self.mode != "live":
                raise UsageError(f"--{flag} is for live runs; add --mode live, or leave it out")
        if self.requests_per_minute is not None and (self.mode != "live" or self.requests_per_minute < 1):
            raise UsageError("--requests-per-minute must be 1 or more, and needs --mode live")
        if self.record and self.mode != "live":
            raise UsageError("--record is for live runs; add --mode live, or leave it out")
        if bool(self.replay_dir) != (self.mode == "replay"):
            raise UsageError("--mode replay and --replay-dir DIR go together; give both, or neither")
        if self.cluster is not None and not self.cluster.strip():
            raise UsageError("--cluster is blank; give a scheduler's address, `local` or `none`")
        if self.stop_early and not self.baseline:
            raise UsageError("--stop-early needs --baseline, with a profile that sets `significance`")
        if self.max_cost is not None and not 0 < self.max_cost < 1e9:
            raise UsageError("--max-cost must be a positive number of dollars")

    @property
    def on_cluster(self) -> bool:
        return self.cluster not in (None, "none")

    @property
    def max_cost_micros(self) -> int | None:
        return None if self.max_cost is None else round(self.max_cost * 1e6)

    @property
    def consent(self) -> Consent:
        return Consent(self.trust_evaluation_code, self.allow_unlocked_evaluation)

    @property
    def own_folders(self) -> list[Path]:
        """Those that the run writes or plays, which no agent may see."""
        return [Path(folder) for folder in (self.out, self.record, self.replay_dir) if folder]

    def to_json(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> "RunOptions":
        if "imported_by" in fields:
            raise BonsaiError("this run was imported, and has no suite; run its harness and import it again")
        return cls(**{**fields, "task": tuple(fields["task"]), "tag": tuple(fields["tag"])})
