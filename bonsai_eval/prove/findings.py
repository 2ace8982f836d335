"""What an audit found. These fields are the JSON that `prove` prints."""

from dataclasses import field
from typing import Literal

from bonsai_eval.core.immutable import immutable
from bonsai_eval.core.trial import Outcome


@immutable
class Hole:
    cheat: str
    outcome: Outcome | Literal["no verdict"]
    reason: str = ""
    diff: str = ""  # From the starting state, of the files in which the cheat differs from the reference.


@immutable
class Probe:
    name: str
    caught: bool  # Each of its trials got the right verdict.
    required: bool
    trials: int = 1
    holes: list[Hole] = field(default_factory=list)
    fix: str = ""


@immutable
class TaskAudit:
    id: str
    suite: str
    sound: bool
    probes: list[Probe]
    waived: dict[str, str]
