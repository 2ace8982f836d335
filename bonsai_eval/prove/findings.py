"""What an audit found, and its text for a terminal. The fields are the JSON that `prove` prints."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Literal

from bonsai_eval.core.text import clip, count
from bonsai_eval.core.trial import Outcome
from bonsai_eval.report.plain import indented, one_line

_MAX_DIFF_CHARS = 1500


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


def task_lines(audit: TaskAudit) -> Iterator[str]:
    right = ", ".join(probe.name for probe in audit.probes if probe.caught) or "nothing"
    yield one_line(
        f"{audit.suite}/{audit.id}: {'sound' if audit.sound else 'NOT SOUND'}; right on {right}", 1000
    )
    for name, reason in audit.waived.items():
        yield f"  waived {name}: {one_line(reason, 1000)}"
    for probe in audit.probes:
        if not probe.caught:
            yield from _probe_lines(probe)


def _probe_lines(probe: Probe) -> Iterator[str]:
    label = f"{'hole' if probe.required else 'advisory'} {one_line(probe.name)}"
    for hole in probe.holes:
        yield f"  {label}: {hole.outcome} for an agent that {one_line(hole.cheat, 600)}"
        for text in filter(None, (hole.reason, clip(hole.diff, _MAX_DIFF_CHARS))):
            yield from indented(text, 6)
    if probe.fix:
        yield "    To close it, add to the task:"
        yield from indented(probe.fix, 6)


def closing_line(audits: Sequence[TaskAudit]) -> str:
    probes = [probe for audit in audits for probe in audit.probes]
    trials = sum(probe.trials for probe in probes)
    advisory = sum(not probe.caught and not probe.required for probe in probes)
    return (
        f"{sum(audit.sound for audit in audits):,} of {count(len(audits), 'task')} sound, "
        f"after {count(trials, 'trial')}; {count(advisory, 'advisory finding')}"
    )
