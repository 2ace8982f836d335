"""A run's causes: read from its store, and put in words for the terminal, the summary and the viewer.

A run in which every trial passes does not import this.
"""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from bonsai_eval.analysis.causes import Cause, cause_of, error_in, grouped
from bonsai_eval.core.text import Json, clip, count
from bonsai_eval.core.trial import Trial, TrialSummary
from bonsai_eval.report.signs import signs_of
from bonsai_eval.store.store import Store
from bonsai_eval.suite.task import Task

_MAX_LINE_CHARS = 300
_SIGNS = {
    "missing_tool": "had a script that calls a tool which the agent lacks",
    "loop": "looped on one call",
    "denied": "had a call denied",
    "no_edit": "stopped with no edit",
    "false_claim": "claimed success after failing tests",
    "refused_host": "asked for a host that `network` refused",
    "user": "may be the simulated user's fault",
}


def diagnosis(trial: Trial, task: Task | None = None) -> Json:
    """The `cause` and `signs` in the report entry of a trial that did not pass."""
    cells, graders = (task.cells, task.graders) if task else ({}, [])
    return {"cause": cause_of(trial, cells), "signs": signs_of(trial, graders)}


def causes_of(store: Store, trials: Iterable[TrialSummary]) -> tuple[Cause, ...]:
    """The causes of those of the trials that did not pass."""

    def diagnoses() -> Iterator[tuple[TrialSummary, str, dict[str, str]]]:
        for trial in (trial for trial in trials if trial.outcome != "passed"):
            entry = store.entry_at(trial.position)
            if "cause" not in entry:  # An earlier release stored it.
                entry = diagnosis(store.trial(trial.id))
            yield trial, entry["cause"], entry["signs"]

    return grouped(diagnoses())


def heading(causes: Sequence[Cause]) -> str:
    return f"{count(trials_in(causes), 'trial')} did not pass, with {count(len(causes), 'cause')}"


def trials_in(causes: Sequence[Cause]) -> int:
    return sum(len(cause.trials) for cause in causes)


def remainder(causes: Sequence[Cause]) -> str:
    return f"... and {count(len(causes), 'more cause')}, of {count(trials_in(causes), 'trial')}"


class Sign(NamedTuple):
    """One kind of sign among some trials, with the first that shows it."""

    words: str
    trial: str
    evidence: str


def signs_in(causes: Sequence[Cause]) -> list[Sign]:
    """What the transcripts of these causes show, the commonest first."""
    kinds: dict[str, dict[str, str]] = {}
    for cause in causes:
        for kind, trials in cause.signs.items():
            kinds.setdefault(kind, {}).update(trials)
    return [
        Sign(f"{len(trials):,} {_SIGNS.get(kind, kind)}", *next(iter(trials.items())))
        for kind, trials in sorted(kinds.items(), key=lambda item: -len(item[1]))
    ]


def example_lines(cause: Cause, most: int) -> list[str]:
    """The reasons of the cause's first trial, in at most `most` lines. Each keeps its first line."""
    first, *others = [
        [clip(line, _MAX_LINE_CHARS).replace("\n", " ") for line in reason.split("\n") if line.strip()]
        or [""]
        for reason in cause.example.reasons or [""]
    ]
    lines = [*first, *(line for reason in others for line in reason)]
    if len(lines) <= most:
        return lines
    later = [reason[0] for reason in others[: most // 2]]
    return [*_shortened(first, most - len(later)), *later]


def _shortened(lines: list[str], room: int) -> list[str]:
    """A reason's first line, the line that names its error, and as many of its last lines as fit."""
    if len(lines) <= room:
        return lines
    head, *rest = lines
    error = error_in([line.strip() for line in rest])
    tail = rest[2 - room :] if room > 3 else []
    if error and not any(error in line for line in tail):
        return [head, f"  {error}", *(tail and ["  [...]", *tail[1:]])][:room]
    return [head, *(tail and ["  [...]", *tail])]
