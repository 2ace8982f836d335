"""A run's figures, derived from its stored trials."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from bonsai_eval.analysis.reliability import Reliability, Scores
from bonsai_eval.analysis.tally import Tally, by_tag, percent_between
from bonsai_eval.core.metrics import Totals, total
from bonsai_eval.core.run import RunInfo
from bonsai_eval.core.text import Json, count, listed
from bonsai_eval.core.trial import SCORE_OF, TrialSummary

if TYPE_CHECKING:
    from bonsai_eval.analysis.causes import Cause


@dataclass(frozen=True)
class RunResult:
    info: RunInfo  # Its repetitions leave out those that `--until-decided` skipped.
    trials: tuple[TrialSummary, ...]  # Those that finished, in the plan's order.
    tasks: dict[str, Tally]  # Every planned task, in suite order.
    duration_ms: int
    judges: Totals | None = None  # What the judges spent, if any trial has one.
    folder: Path | None = None  # Where the run is now, which may not be where it was made.
    confirmations: tuple[TrialSummary, ...] = ()  # The gate's extra trials, left out of the score.
    models: Json = field(default_factory=dict)  # report.json's `other_models` and `replaced_models`.
    skipped: int = 0  # The trials that `--until-decided` did not need.
    causes: tuple["Cause", ...] = ()  # Of the trials that did not pass, the largest first.

    @property
    def known_duration_ms(self) -> int | None:
        """None for an import that lacks some trial's time, since its duration is the sum of theirs."""
        untimed = "imported_by" in self.info.options and any(t.duration_ms is None for t in self.trials)
        return None if untimed else self.duration_ms

    @classmethod
    def of(
        cls, info: RunInfo, summaries: Iterable[TrialSummary], duration_ms: int, judges: Totals | None = None
    ) -> "RunResult":
        stored = sorted(summaries, key=lambda trial: trial.position)
        trials = tuple(trial for trial in stored if trial.repetition <= info.repetitions)
        extra = tuple(trial for trial in stored if trial.repetition > info.repetitions)
        skipped = 0
        if rounds := info.decided_after:
            skipped, info = (
                (info.repetitions - rounds) * len(info.task_ids),
                replace(info, repetitions=rounds),
            )
        finished: dict[str, list[TrialSummary]] = {id: [] for id in info.task_ids}
        for trial in trials:
            finished[trial.task_id].append(trial)
        tasks = {id: Tally.of(id, info.repetitions, own) for id, own in finished.items()}
        return cls(info, trials, tasks, duration_ms, judges, confirmations=extra, skipped=skipped)

    @property
    def planned_repetitions(self) -> int:
        """The repetitions that the run was started with."""
        return self.info.repetitions + self.skipped // len(self.tasks)

    @property
    def whole_rounds(self) -> int:
        """How many repetitions, from the first on, every task has finished."""
        finished = Counter(trial.repetition for trial in self.trials)
        rounds = range(self.info.repetitions)
        return next((done for done in rounds if finished[done + 1] < len(self.tasks)), len(rounds))

    def first(self, rounds: int) -> "RunResult":
        """The run as if it had only these repetitions."""
        info = replace(
            self.info, repetitions=rounds, provenance=self.info.provenance | {"decided_after": None}
        )
        return RunResult.of(info, (t for t in self.trials if t.repetition <= rounds), self.duration_ms)

    @cached_property
    def passed(self) -> int:
        return sum(task.passed for task in self.tasks.values())

    @cached_property
    def failed(self) -> int:
        return sum(task.failed for task in self.tasks.values())

    @property
    def inconclusive(self) -> int:
        return len(self.trials) - self.passed - self.failed

    @property
    def missing(self) -> int:
        return self.info.planned - len(self.trials)

    @property
    def complete(self) -> bool:
        return not self.missing

    @property
    def percent(self) -> float:
        """The score: passes as a share of all planned trials."""
        return 100 * self.passed / self.info.planned

    @property
    def percent_at_best(self) -> float:
        """The score, counting each inconclusive and missing trial as a pass."""
        return 100 * (self.info.planned - self.failed) / self.info.planned

    @cached_property
    def totals(self) -> Totals:
        return Totals.of([trial.totals for trial in self.trials])

    @cached_property
    def users(self) -> Totals | None:
        """What the simulated users spent, if any trial has one."""
        spent = [trial.user.usage for trial in self.trials if trial.user]
        return Totals.of(spent) if spent else None

    @property
    def user_findings(self) -> list[TrialSummary]:
        """The failed trials that may be the simulated user's fault."""
        return [trial for trial in self.trials if trial.user and trial.user.fault]

    @property
    def confirmation_totals(self) -> Totals:
        return Totals.of([trial.totals for trial in self.confirmations])

    @property
    def repair_turns(self) -> int | None:
        return total(trial.repair_turns for trial in self.trials)

    @cached_property
    def reliability(self) -> Reliability:
        return Reliability.of(list(self.tasks.values()), self.info.repetitions)

    @cached_property
    def scores(self) -> Scores:
        return Scores.of(list(self.tasks.values()))

    @property
    def mean_score(self) -> float | None:
        return self.scores.mean_score

    @cached_property
    def by_tag(self) -> dict[str, Scores]:
        """A task with no finished trial may have any tag, so it leaves every tag's mean unknown."""
        found = {tag: Scores.of(tasks) for tag, tasks in by_tag(self.tasks.values()).items()}
        if all(task.finished for task in self.tasks.values()):
            return found
        return {tag: Scores(each.passed, each.total, None, (0.0, 1.0)) for tag, each in found.items()}

    @cached_property
    def has_partial_credit(self) -> bool:
        """Whether the scores say something that the outcomes do not."""
        return any(trial.mean_score not in (None, SCORE_OF[trial.outcome]) for trial in self.trials)

    @property
    def gaps(self) -> list[str]:
        """The reasons why this run does not measure its whole suite. Empty if it does."""
        found = []
        if self.info.filtered:
            found.append("the run is filtered: --task, --tag or --sample left out some of the suite's tasks")
        planned = count(self.info.planned, "trial")
        if self.skipped:
            found.append(f"--until-decided skipped {count(self.skipped, 'trial')}")
        if self.missing:
            found.append(f"the run is incomplete: {self.missing:,} of {planned} did not finish")
        if self.inconclusive:
            names = listed([task.id for task in self.tasks.values() if task.inconclusive])
            found.append(
                f"{self.inconclusive:,} of {planned} inconclusive, so the score lies "
                f"{percent_between(self.percent, self.percent_at_best)}: {names}"
            )
        return found
