"""Several suites as one command: all are checked first, and they share the filters, cost cap and pace."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from bonsai_eval.analysis.baseline import Baseline
from bonsai_eval.core.cancel import CancelToken
from bonsai_eval.core.errors import BonsaiError, InputError, Problem
from bonsai_eval.providers.purse import Purse
from bonsai_eval.run.planning.options import RunOptions
from bonsai_eval.run.planning.plan import Plan, make_plan
from bonsai_eval.run.session import FinishedRun, Watcher, baseline_for
from bonsai_eval.run.start import start_run
from bonsai_eval.suite.load import load_suite
from bonsai_eval.suite.model import Suite
from bonsai_eval.suite.select import select_across
from bonsai_eval.workspace.user_code import NO_CONSENT, Consent


def load_suites(paths: Sequence[Path], consent: Consent = NO_CONSENT) -> list[Suite]:
    suites: list[Suite] = []
    problems: list[Problem] = []
    for path in paths:
        try:
            suites.append(load_suite(path, consent))
        except InputError as error:
            problems += error.problems
    if problems:
        raise InputError(problems)
    return suites


def plan_suites(paths: Sequence[Path], options: RunOptions) -> list[tuple[Plan, Baseline | None]]:
    suites = load_suites(paths, options.consent)
    if len(suites) == 1:
        plans = [make_plan(suites[0], options)]
    else:
        plans = [make_plan(suite, own) for suite, own in _with_own_filters(suites, options)]
    return [(plan, baseline_for(plan)) for plan in plans]


def _with_own_filters(suites: Sequence[Suite], options: RunOptions) -> Iterator[tuple[Suite, RunOptions]]:
    """A filter must match somewhere in the folder. A suite in which it matches nothing is passed over."""
    for suite, tasks in select_across(suites, options.task, options.tag):
        ids = tuple(name for name in options.task if any(task.id == name for task in tasks))
        tags = tuple(name for name in options.tag if any(name in task.tags for task in tasks))
        yield suite, replace(options, task=ids, tag=tags)


def run_plans(
    plans: Sequence[tuple[Plan, Baseline | None]], new_watcher: Callable[[], Watcher], shutdown: CancelToken
) -> Iterator[FinishedRun]:
    purse = Purse(plans[0][0].options.max_cost_micros)
    for plan, baseline in plans:
        if shutdown.cancelled:
            return
        if reason := purse.closed_because:
            raise BonsaiError(f"suite `{plan.suite.id}` was not started: {reason}")
        yield start_run(plan, baseline, new_watcher(), shutdown, purse)
