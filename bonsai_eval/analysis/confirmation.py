"""Confirming a suspect: running a task again when it always passed in the baseline and now never does.

docs/reference/statistics.md derives the test.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import count, islice
from math import exp, lgamma, log
from typing import Literal

from bonsai_eval.analysis.baseline import Profile
from bonsai_eval.analysis.significance import SMALLEST_P, CheckpointLevels
from bonsai_eval.core.trial import TrialSummary

# The limit on one task's extra trials. It grows with the baseline's tasks that did not always pass, since
# those make it likelier that a recorded pass was luck.
_TRIALS_PER_UNSTEADY_TASK = 4
_LEAST_BOUND = 30
_GREATEST_BOUND = 1000

Status = Literal["cleared", "established", "exhausted", "unfinished"]


@dataclass(frozen=True, slots=True)
class Suspect:
    id: str
    passed: bool = False
    scored: frozenset[int] = frozenset()  # The repetitions of its extra trials that have a verdict.


@dataclass(frozen=True)
class Confirmation:
    """The gate's suspects, and what their extra trials have shown so far."""

    repetitions: int
    level: float
    watched: int  # The tasks that would be suspects if they never passed.
    unsteady: int  # The baseline's tasks that did not always pass.
    any_steady: bool  # Whether any of the baseline's tasks always passed.
    suspects: tuple[Suspect, ...]

    @classmethod
    def of(cls, profile: Profile, levels: CheckpointLevels, passes: Mapping[str, int]) -> "Confirmation":
        """The state before any extra trial. `passes` counts each task's passes in its planned trials."""
        repetitions = profile.repetitions or 1
        steady = [id for id, task in profile.tasks.items() if task.passed == repetitions]
        watched = steady
        if not steady and profile.least_p > levels.final:
            # The score test could not fail even if every trial did, so watch each task that ever passed.
            watched = [id for id, task in profile.tasks.items() if task.passed]
        suspects = tuple(Suspect(id) for id in watched if passes[id] == 0)
        unsteady = len(profile.tasks) - len(steady)
        return cls(repetitions, levels.confirmation, len(watched), unsteady, bool(steady), suspects)

    def after(self, extra: Iterable[TrialSummary]) -> "Confirmation":
        """The state after `extra`, which holds every confirmation trial so far."""
        scored: dict[str, set[int]] = defaultdict(set)
        cleared = set()
        for trial in extra:
            if trial.outcome != "inconclusive":
                scored[trial.task_id].add(trial.repetition)
            if trial.outcome == "passed":
                cleared.add(trial.task_id)
        ids = (suspect.id for suspect in self.suspects)
        return replace(self, suspects=tuple(Suspect(id, id in cleared, frozenset(scored[id])) for id in ids))

    @property
    def bound(self) -> int:
        return min(max(_TRIALS_PER_UNSTEADY_TASK * (self.unsteady + 1), _LEAST_BOUND), _GREATEST_BOUND)

    @cached_property
    def failing(self) -> list[Suspect]:
        """The suspects that have not passed, the longest run of failures first."""
        return sorted((each for each in self.suspects if not each.passed), key=lambda each: -len(each.scored))

    @cached_property
    def p_value(self) -> float:
        ranked = enumerate(self.failing, 1)
        return min((self._p_value(tasks, len(last.scored)) for tasks, last in ranked), default=1.0)

    @property
    def status(self) -> Status:
        if not self.failing:
            return "cleared"
        if self.p_value <= self.level:
            return "established"
        return "exhausted" if len(self.failing[0].scored) >= self.bound else "unfinished"

    def due(self, jobs: int) -> list[tuple[str, int]]:
        """The task and repetition of each trial to run next.

        A first pass clears a task, so its batches start at one trial and double, up to its share of jobs.
        """
        if self.status != "unfinished":
            return []
        due, tasks = [], len(self.failing)
        for suspect in self.failing:
            done = len(suspect.scored)
            most = max(1, min(done, jobs // tasks, self.bound - done))
            size = next((n for n in range(1, most) if self._p_value(tasks, done + n) <= self.level), most)
            open_repetitions = (n for n in count(self.repetitions + 1) if n not in suspect.scored)
            due += [(suspect.id, repetition) for repetition in islice(open_repetitions, size)]
        return due

    def _p_value(self, tasks: int, extra_failures: int) -> float:
        """A bound on the chance that so many tasks fail this long by luck, whatever their pass rates."""
        if not extra_failures or not self.any_steady:
            return 1.0
        passes, failures = self.repetitions, self.repetitions + extra_failures - 1
        rate = passes / (passes + failures)  # The pass rate that makes these passes and failures likeliest.
        one_task = passes * log(rate) + failures * log(1 - rate)
        choices = lgamma(self.unsteady + tasks + 1) - lgamma(self.unsteady + 1) - lgamma(tasks + 1)
        # Each number of tasks gets 1 / (tasks * (tasks + 1)) of the level, and those shares add up to one.
        p = exp(min(0.0, choices + tasks * one_task + log(tasks * (tasks + 1))))
        return max(SMALLEST_P, p)
