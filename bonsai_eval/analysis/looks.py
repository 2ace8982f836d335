"""How a significance level is shared between the looks that a run takes at its results."""

from math import ceil

from bonsai_eval.core.immutable import immutable
from bonsai_eval.core.run import RunInfo

_CONFIRMATION_SHARE = 1 / 5
_EARLY_SHARE = 1 / 5  # Of what confirmation leaves.


@immutable
class Looks:
    """The level of each look, by the rounds done.

    With that of confirming suspects they add up to the profile's, so false alarms cannot exceed it.
    """

    early: dict[int, float]
    final: float
    confirmation: float = 0.0

    @classmethod
    def plan(
        cls, significance: float, repetitions: int, *, stop_early: bool, confirming: bool = False
    ) -> "Looks":
        confirmation = significance * _CONFIRMATION_SHARE if confirming else 0.0
        left = significance - confirmation
        rounds = _rounds_looked_at(repetitions) if stop_early else []
        if not rounds:
            return cls({}, left, confirmation)
        spent = left * _EARLY_SHARE
        return cls(dict.fromkeys(rounds, spent / len(rounds)), left - spent, confirmation)

    @classmethod
    def of_run(cls, significance: float, info: RunInfo) -> "Looks":
        stop_early = bool(info.options.get("stop_early"))
        return cls.plan(significance, info.repetitions, stop_early=stop_early, confirming=info.can_confirm)


def _rounds_looked_at(repetitions: int) -> list[int]:
    """1, 2, 3, 4, 5, 7, 9, 12, ...: a look that adds little evidence would only thin the others' levels."""
    rounds, done = [], 1
    while done < repetitions:
        rounds.append(done)
        done = ceil(done * 1.25)
    return rounds
