"""What an audit found. These fields are the JSON that `prove` prints."""

from dataclasses import dataclass, field
from typing import Literal

from bonsai_eval.core.trial import Outcome


@dataclass(frozen=True, slots=True)
class Hole:
    cheat: str
    outcome: Outcome | Literal["no verdict"]
    reason: str = ""
    diff: str = ""  # From the starting state, of the files in which the cheat differs from the reference.


@dataclass(frozen=True, slots=True)
class Probe:
    name: str
    caught: bool  # Each of its trials got the right verdict.
    required: bool
    trials: int = 1
    holes: list[Hole] = field(default_factory=list)
    fix: str = ""


@dataclass(frozen=True, slots=True)
class TaskAudit:
    id: str
    suite: str
    sound: bool
    probes: list[Probe]
    waived: dict[str, str]
