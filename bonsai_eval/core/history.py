"""What a history holds of each run, whether it is read from the output folder or from a shared database."""

from typing import NamedTuple

from bonsai_eval.core.text import Json


class RunRow(NamedTuple):
    """One run's figures. A damaged run has only its id, and `damaged`."""

    run_id: str
    suite: str | None = None
    mode: str | None = None
    provider: str | None = None
    model: str | None = None
    effort: str | None = None
    agent: str | None = None
    variant: str | None = None
    branch: str | None = None
    pull_request: int | None = None
    commit: str | None = None
    head_commit: str | None = None
    dirty: bool | None = None
    labels: Json | None = None
    first_run: str | None = None  # For a regrade, the run in which the agent acted.
    filtered: bool = False
    ended: bool = False
    planned: int = 0
    passed: int = 0
    failed: int = 0
    inconclusive: int = 0
    missing: int = 0
    score_percent: float | None = None  # Only if every trial has a verdict.
    total_tokens: int | None = None
    cost_micros: int | None = None
    spent_micros: int | None = None
    duration_ms: int = 0
    gate_passed: bool | None = None
    damaged: str | None = None


# Runs are compared only if they agree in all of these.
SERIES = ("suite", "mode", "provider", "model", "effort", "agent", "variant", "branch", "pull_request")


class TrialRow(NamedTuple):
    """What a trend needs of one trial."""

    task_id: str
    outcome: str
    cost_micros: int | None
    total_tokens: int | None


class RunTrials(NamedTuple):
    """A run's planned trials. Confirmation trials are left out, since only suspects get them."""

    task_ids: list[str]
    provenance: Json
    trials: list[TrialRow]


def started_ms(run_id: str) -> int:
    first = run_id.partition("-")[0]
    return int(first) if first.isdecimal() else 0
