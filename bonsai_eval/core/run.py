"""What a run is, apart from its trials."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from bonsai_eval.core.errors import UsageError

DEFAULT_OUT = Path("target/eval")

Mode = Literal["mock", "live", "replay"]

# A task's digest has one part for each of these, joined by `-`.
TASK_PARTS = ("graders", "prompt or rules", "starting state")


def changed_parts(before: str, now: str) -> str:
    """What differs between two digests of a task, in words."""
    pairs = zip(TASK_PARTS, before.split("-"), now.split("-"), strict=False)
    return ", ".join(part for part, old, new in pairs if old != new) or "digest"


def parse_labels(given: Iterable[str]) -> dict[str, str]:
    """The values of `--label`, by key."""
    labels: dict[str, str] = {}
    for label in given:
        key, equals, value = label.partition("=")
        if not (key.strip() and equals):
            raise UsageError(f"--label {label!r} is not KEY=VALUE; write it like --label team=search")
        if labels.setdefault(key, value) != value:
            raise UsageError(f"--label gives {key!r} two values; give it once")
    return labels


@dataclass(frozen=True, slots=True)
class Identity:
    """What was measured. A baseline applies only to an exact match."""

    suite: str
    provider: str
    model: str
    effort: str
    agent: str = "builtin"


@dataclass(frozen=True, slots=True)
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
    nonce: str = ""  # Random, since runs that start together on two machines can have the same id.

    @property
    def planned(self) -> int:
        return len(self.task_ids) * self.repetitions

    @property
    def task_digests(self) -> dict[str, str]:
        """By task id. An imported run has none, and nor has one in a store of version 1."""
        digests: dict[str, str] = self.provenance.get("tasks", {})
        return digests

    @property
    def labels(self) -> dict[str, str]:
        return parse_labels(self.options.get("label", ()))

    @property
    def variant(self) -> str | None:
        """The run's name in its experiment, if it is part of one."""
        name: str | None = self.options.get("variant")
        return name

    @property
    def judged_by(self) -> str | None:
        """The control's model, if it judged this variant in place of the variant's own."""
        control = self.options.get("judged_by")
        return "{}/{} at effort {}".format(*control) if control else None

    def labelled(self, name: str) -> str:
        """The name of the suite or of a trial, with the variant's added in an experiment."""
        return f"{name} [{self.variant}]" if self.variant else name

    @property
    def decided_after(self) -> int | None:
        """The repetitions after which `--until-decided` stopped the run, if it did."""
        rounds: int | None = self.provenance.get("decided_after")
        return rounds

    @property
    def repeats_exactly(self) -> bool:
        return self.mode != "live"

    @property
    def can_confirm(self) -> bool:
        """Whether further trials of a task could be run, and would be new evidence."""
        return self.mode == "live" and "imported_by" not in self.options
