"""`--stop-early`: judging a run between its rounds. A round is one repetition of every task."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from bonsai_eval.analysis.baseline import Profile
from bonsai_eval.analysis.significance import CheckpointLevels, p_of_drop
from bonsai_eval.core.errors import UsageError
from bonsai_eval.core.run import RunInfo
from bonsai_eval.core.trial import TrialSummary


@dataclass(frozen=True, slots=True)
class Checkpoint:
    """The result of the significance test after a number of rounds."""

    rounds: int
    p_value: float
    level: float

    @classmethod
    def take(cls, profile: Profile, passes: Mapping[str, int], rounds: int, level: float) -> "Checkpoint":
        return cls(rounds, p_of_drop(profile.pairs(passes, rounds)), level)

    @property
    def regressed(self) -> bool:
        return self.p_value <= self.level


class EarlyStop:
    """Tells the scheduler, after each round, whether the run may stop."""

    def __init__(self, profile: Profile, info: RunInfo) -> None:
        if profile.pass_level is None:
            raise UsageError("--stop-early needs `significance` in the baseline's profile, such as 0.05")
        self._profile = profile.without(profile.changed_tasks(info))
        self._levels = CheckpointLevels.of_run(profile.pass_level, info)

    def regression_established(self, trials: Iterable[TrialSummary], rounds_done: int) -> bool:
        """Always false after the last round, which the gate judges."""
        level = self._levels.early.get(rounds_done)
        if level is None:
            return False
        passes = passes_at_best(self._profile, trials, rounds_done)
        return Checkpoint.take(self._profile, passes, rounds_done, level).regressed


def passes_at_best(profile: Profile, trials: Iterable[TrialSummary], rounds: int) -> Mapping[str, int]:
    """Each recorded task's passes in the first `rounds`, counting a trial without a verdict as a pass."""
    failed = Counter(t.task_id for t in trials if t.outcome == "failed" and t.repetition <= rounds)
    return {id: rounds - failed[id] for id in profile.tasks}
