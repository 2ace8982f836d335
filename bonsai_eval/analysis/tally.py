"""One task's trials added up, and the one way to write a percentage or a score."""

from collections.abc import Iterable
from dataclasses import dataclass

from bonsai_eval.core.metrics import Totals, total
from bonsai_eval.core.trial import TrialSummary


@dataclass(slots=True)
class Tally:
    """`trials` counts every planned trial, so one that gave no verdict stays in the denominator."""

    id: str
    trials: int
    finished: tuple[TrialSummary, ...]
    passed: int
    failed: int

    @classmethod
    def of(cls, id: str, trials: int, finished: list[TrialSummary]) -> "Tally":
        outcomes = [trial.outcome for trial in finished]
        return cls(id, trials, tuple(finished), outcomes.count("passed"), outcomes.count("failed"))

    @property
    def scored(self) -> int:
        return self.passed + self.failed

    @property
    def inconclusive(self) -> int:
        return len(self.finished) - self.scored

    @property
    def missing(self) -> int:
        return self.trials - len(self.finished)

    @property
    def passed_at_best(self) -> int:
        """The passes, counting each trial without a verdict as one."""
        return self.trials - self.failed

    @property
    def flaky(self) -> bool:
        return self.passed > 0 and self.failed > 0

    @property
    def scores(self) -> list[float | None]:
        """Each planned trial's mean score. None is unknown, as that of a missing trial is."""
        return [*(trial.mean_score for trial in self.finished), *[None] * self.missing]

    @property
    def tags(self) -> tuple[str, ...]:
        """They are stored with its trials, so it has none until one has finished."""
        return self.finished[0].tags if self.finished else ()

    @property
    def totals(self) -> Totals:
        return Totals.of([trial.totals for trial in self.finished])

    @property
    def repair_turns(self) -> int | None:
        return total(trial.repair_turns for trial in self.finished)

    @property
    def duration_ms(self) -> int | None:
        return total(trial.duration_ms for trial in self.finished)


def by_tag(tasks: Iterable[Tally]) -> dict[str, list[Tally]]:
    tagged: dict[str, list[Tally]] = {}
    for task in tasks:
        for tag in set(task.tags):
            tagged.setdefault(tag, []).append(task)
    return dict(sorted(tagged.items()))


def percent(value: float) -> str:
    """Rounded to one decimal place, but never up to 100%."""
    return f"{round(value if value == 100 else min(value, 99.9), 1):g}%"


def score_text(score: float | None) -> str:
    """Rounded to three places, but never up to 1."""
    return "unknown" if score is None else f"{score if score == 1 else min(score, 0.999):.3f}"


def percent_between(least: float, most: float) -> str:
    return percent(least) if least == most else f"between {percent(least)} and {percent(most)}"
