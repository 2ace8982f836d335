"""How much more, or less, a trial of the same task spends in one run than in another."""

from collections.abc import Callable, Sequence
from math import exp, fsum, lgamma, log

from bonsai_eval.analysis.exact import SMALLEST_P
from bonsai_eval.analysis.tally import Tally
from bonsai_eval.core.immutable import immutable
from bonsai_eval.core.metrics import total
from bonsai_eval.core.trial import TrialSummary

Figure = Callable[[TrialSummary], int | None]

_MOST_MOVERS = 5


@immutable
class Mover:
    id: str
    a: float
    b: float


@immutable
class PairedChange:
    """`a` and `b` are means per trial, with every task weighing the same."""

    a: float
    b: float
    change: float
    change_percent: float | None
    rose: int
    fell: int
    p_value: float  # A two-sided sign test over the tasks.
    largest: list[Mover]


def paired_change(tasks: Sequence[tuple[Tally, Tally]], figure: Figure) -> PairedChange | None:
    """Over trials with a verdict, since an outage is no saving. None if any figure is unknown."""
    means = []
    for a, b in tasks:
        if a.scored and b.scored:
            before, after = _mean(a, figure), _mean(b, figure)
            if before is None or after is None:
                return None
            means.append(Mover(a.id, before, after))
    if not means:
        return None
    before, after = fsum(task.a for task in means) / len(means), fsum(task.b for task in means) / len(means)
    moved = sorted((task for task in means if task.a != task.b), key=lambda task: -abs(task.b - task.a))
    rose = sum(task.b > task.a for task in moved)
    return PairedChange(
        a=before,
        b=after,
        change=after - before,
        change_percent=100 * (after - before) / before if before else None,
        rose=rose,
        fell=len(moved) - rose,
        p_value=sign_test(rose, len(moved) - rose),
        largest=moved[:_MOST_MOVERS],
    )


def sign_test(rose: int, fell: int) -> float:
    n = rose + fell
    scale = lgamma(n + 1) - n * log(2)
    tail = fsum(exp(scale - lgamma(k + 1) - lgamma(n - k + 1)) for k in range(min(rose, fell) + 1))
    return min(1.0, max(SMALLEST_P, float(f"{2 * tail:.8g}")))


def _mean(task: Tally, figure: Figure) -> float | None:
    spent = total(figure(trial) for trial in task.finished if trial.outcome != "inconclusive")
    return None if spent is None else spent / task.scored
