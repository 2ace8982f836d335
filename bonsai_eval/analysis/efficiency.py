"""A gate's five checks on what a run spent."""

from collections.abc import Callable, Iterator, Sequence

from bonsai_eval.analysis.baseline import Profile
from bonsai_eval.analysis.correctness import ON_RECORDED, recorded_among_new
from bonsai_eval.analysis.result import RunResult
from bonsai_eval.analysis.tally import Tally
from bonsai_eval.core.immutable import immutable
from bonsai_eval.core.metrics import Totals
from bonsai_eval.core.text import dollars, listed


@immutable
class Measure:
    key: str  # Its name in a profile, in a task's table and in the report.
    tolerance: str
    label: str
    read: Callable[[RunResult | Tally], int | None]
    limit: Callable[[int, int], int]  # The worst figure that passes, from the reference and the tolerance.
    show: Callable[[int], str] = "{:,}".format
    worse: int = 1  # The sign of a change for the worse.


def _grown(reference: int, percent: int) -> int:
    return reference + reference * percent // 100


CACHE_REUSE = Measure(
    "cache_reuse_percent",
    "allowed_cache_reuse_drop_points",
    "cache reuse",
    lambda spent: spent.totals.cache_reuse_percent,
    lambda reference, points: reference - points,
    "{}%".format,
    worse=-1,
)
MEASURES = (
    Measure(
        "total_tokens",
        "allowed_total_token_growth_percent",
        "total tokens",
        lambda spent: spent.totals.total_tokens,
        _grown,
    ),
    Measure(
        "cost_micros",
        "allowed_cost_growth_percent",
        "cost",
        lambda spent: spent.totals.cost_micros,
        _grown,
        dollars,
    ),
    Measure(
        "duration_ms",
        "allowed_duration_growth_percent",
        "duration",
        lambda spent: spent.duration_ms,
        _grown,
        "{:,} ms".format,
    ),
    CACHE_REUSE,
    Measure(
        "repair_turns",
        "allowed_repair_turn_increase",
        "repair turns",
        lambda spent: spent.repair_turns,
        lambda reference, more: reference + more,
    ),
)


def efficiency_violations(profile: Profile, result: RunResult) -> Iterator[str]:
    tasks = list(result.tasks.values())
    for measure in MEASURES:
        if getattr(profile, measure.tolerance) is None:
            continue
        violation = _violation(measure, profile, measure.read(result), tasks)
        # New tasks can only add to a sum, but they can lift a share.
        if not violation and measure is CACHE_REUSE and (recorded := recorded_among_new(profile, result)):
            reuse = Totals.of([task.totals for task in recorded]).cache_reuse_percent
            violation = _violation(measure, profile, reuse, recorded, ON_RECORDED)
        if violation:
            yield violation
        elif measure is CACHE_REUSE and (blind := _no_longer_measured(profile, tasks)):
            rule = f"{measure.tolerance} = {profile.allowed_cache_reuse_drop_points}"
            yield f"cache reuse could not be measured ({rule}): now unknown for {listed(blind)}"


def _no_longer_measured(profile: Profile, tasks: Sequence[Tally]) -> list[str]:
    """The share leaves out requests without cache data, so a cold task could lift it by reporting none."""
    recorded = {id for id, task in profile.tasks.items() if task.cache_reuse_percent is not None}
    return [task.id for task in tasks if task.id in recorded and CACHE_REUSE.read(task) is None]


def _violation(
    measure: Measure, profile: Profile, actual: int | None, tasks: Sequence[Tally], scope: str = ""
) -> str | None:
    reference, allowed = getattr(profile, measure.key), getattr(profile, measure.tolerance)
    rule = f"{measure.tolerance} = {allowed}"
    if actual is None:
        unknown = listed([task.id for task in tasks if measure.read(task) is None])
        return f"{measure.label}{scope} could not be measured ({rule}): unknown for {unknown}"
    limit = measure.limit(reference, allowed)
    if measure.worse * (actual - limit) <= 0:
        return None
    causes = _causes(measure, profile, tasks)
    return (
        f"{measure.label}{scope} {'rose' if measure.worse > 0 else 'fell'} from {measure.show(reference)} "
        f"to {measure.show(actual)}, past the limit of {measure.show(limit)} ({rule})"
        f"{': ' if causes else ''}{listed(causes)}"
    )


def _causes(measure: Measure, profile: Profile, tasks: Sequence[Tally]) -> list[str]:
    """The tasks that got worse, the worst first. One with no recorded figure is named with its own."""
    causes = []
    for task in tasks:
        now, before = measure.read(task), getattr(profile.tasks.get(task.id), measure.key, None)
        if now is None:
            continue
        if before is None:
            harm = now if measure.worse > 0 else getattr(profile, measure.key) - now
            new = " (new)" if profile.tasks and task.id not in profile.tasks else ""
            text = f"{task.id} {measure.show(now)}{new}"
        else:
            harm = measure.worse * (now - before)
            change = f"+{measure.show(harm)}" if measure.worse > 0 else f"-{harm} points"
            text = f"{task.id} {change} ({measure.show(before)} to {measure.show(now)})"
        if harm > 0:
            causes.append((harm, text))
    return [text for _, text in sorted(causes, key=lambda cause: -cause[0])]
