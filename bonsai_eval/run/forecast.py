"""The notice before a live experiment: its size, its likely cost and the least that it can detect."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from statistics import fmean

from bonsai_eval.analysis.experiment import smallest_difference
from bonsai_eval.analysis.result import RunResult
from bonsai_eval.analysis.significance import POWER
from bonsai_eval.core.errors import BonsaiError
from bonsai_eval.core.messages import Usage
from bonsai_eval.core.text import count, dollars, listed, printable
from bonsai_eval.core.trial import TrialSummary
from bonsai_eval.models.prices import Terms
from bonsai_eval.run.planning.agents import WITHOUT
from bonsai_eval.run.planning.plan import Plan
from bonsai_eval.store.locate import list_runs
from bonsai_eval.store.store import Store

_MOST_SEARCHED = 200  # Runs, from the newest back.


def forecast_lines(plans: Sequence[Plan]) -> list[str]:
    """`plans` are one suite's variants, the control first."""
    control, options = plans[0], plans[0].options
    runs = list(_earlier_runs(control))
    earlier = [_nearest(plan, runs) for plan in plans]
    at_most = "at most " if options.until_decided else ""
    sizes = {"variant": len(plans), "task": len(control.tasks), "repetition": control.repetitions}
    size = ", ".join(count(number, noun) for noun, number in sizes.items())
    own = earlier[0] if earlier[0] and earlier[0].info.identity == control.identity else None
    points = smallest_difference(
        len(control.tasks), control.repetitions, len(plans), options.until_decided, own
    )
    detectable = (
        "none; add tasks or repetitions"
        if points is None
        else f"about {points:.0f} points, found {POWER:.0%} of the time"
    )
    lines = [
        f"Experiment on {control.suite.id}: {at_most}{count(len(control) * len(plans), 'trial')} ({size})",
        f"Estimated cost: {_cost_text(plans, earlier)}",
        f"Smallest difference that it can detect: {detectable}",
    ]
    return list(map(printable, lines))


def _earlier_runs(plan: Plan) -> Iterator[RunResult]:
    """The live runs of some of these tasks, newest first."""
    ids = {task.id for task in plan.tasks}
    for folder in list_runs(Path(plan.options.out))[: -_MOST_SEARCHED - 1 : -1]:
        with suppress(BonsaiError), Store.open(folder) as store:
            info = store.info
            if (
                info.mode == "live"
                and info.identity.suite == plan.suite.id
                and ids.intersection(info.task_ids)
            ):
                yield RunResult.of(info, store.summaries(), 0, store.judge_totals())


def _nearest(plan: Plan, runs: Sequence[RunResult]) -> RunResult | None:
    """The newest of the runs that are most like this variant. Another agent's says too little about it."""

    def likeness(run: RunResult) -> tuple[bool, bool, int]:
        theirs, ours = run.info.identity, plan.identity
        return theirs == ours, theirs.model == ours.model, sum(task.scored > 0 for task in run.tasks.values())

    agent = plan.identity.agent.partition(WITHOUT)[0]
    alike = (run for run in runs if run.info.identity.agent.partition(WITHOUT)[0] == agent)
    return max((run for run in alike if run.passed + run.failed), key=likeness, default=None)


def _cost_text(plans: Sequence[Plan], earlier: Sequence[RunResult | None]) -> str:
    costs = {plan.options.variant: run and _cost(plan, run) for plan, run in zip(plans, earlier, strict=True)}
    total = sum(cost or 0 for cost in costs.values())
    unknown = [f"`{name}`" for name, cost in costs.items() if cost is None]
    if len(unknown) == len(plans):
        return "unknown, since no earlier run of these tasks gives one"
    two_digits = dollars(round(total, 2 - len(str(total))))
    text = f"{'up to ' if plans[0].options.until_decided else ''}about {two_digits}"
    text += (
        f", without {listed(unknown)}, for which no earlier run gives one"
        if unknown
        else ", from earlier runs"
    )
    cap = plans[0].options.max_cost_micros
    return f"{text}; --max-cost would stop it at {dollars(cap)}" if cap is not None and cap < total else text


def _cost(plan: Plan, run: RunResult) -> int | None:
    """What the plan would cost if its trials were like this run's. A task that the run lacks is average."""
    by_task = []
    for task in (run.tasks[task.id] for task in plan.tasks if task.id in run.tasks):
        costs = [_repriced(plan, run, t) for t in task.finished if t.outcome != "inconclusive"]
        if known := [cost for cost in costs if cost is not None]:
            by_task.append(fmean(known))
    judges = run.judges.cost_micros if run.judges else 0
    users = run.users.cost_micros if run.users else 0
    if not by_task or judges is None or users is None:
        return None
    return round((fmean(by_task) + (judges + users) / len(run.trials)) * len(plan))


def _repriced(plan: Plan, run: RunResult, trial: TrialSummary) -> int | None:
    """A trial's cost, or if its model was another, that of its tokens at this model's prices."""
    totals, turns = trial.totals, trial.logical_turns or 1
    if run.info.identity.model == plan.identity.model:
        return totals.cost_micros
    if not (plan.live and plan.live.prices) or totals.total_tokens is None:
        return None
    tokens = (
        totals.prompt_tokens,
        totals.completion_tokens,
        totals.cache_read_tokens,
        totals.cache_write_tokens,
    )
    # An average request is priced, since some prices rise with a request's size.
    return turns * plan.live.prices.cost_micros(Usage(*((each or 0) // turns for each in tokens)), Terms())
