"""A 95% interval for a pass rate, clustered by task."""

from collections.abc import Sequence
from math import fsum, sqrt
from statistics import NormalDist

_Z = NormalDist().inv_cdf(0.975)


def rate_interval(rates: Sequence[float]) -> tuple[float, float]:
    """Agresti and Coull's interval, extended from yes-or-no outcomes to each task's own rate.

    A task is one observation however often it is repeated. About two imaginary tasks that always
    fail, and as many that always pass, keep a small or unanimous suite from looking certain.
    """
    imagined = _Z**2 / 2
    tasks = len(rates) + 2 * imagined
    centre = (fsum(rates) + imagined) / tasks
    squares = fsum((rate - centre) ** 2 for rate in rates) + imagined * (centre**2 + (1 - centre) ** 2)
    students_t = _Z + (_Z**3 + _Z) / (4 * (tasks - 1))  # To first order.
    margin = students_t * sqrt(squares / (tasks - 1) / tasks)
    return max(0.0, centre - margin), min(1.0, centre + margin)
