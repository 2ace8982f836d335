"""What the trials in one process share: worktrees, the cost cap, the gateway and the model's connection."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from bonsai_eval.agents.outside.spec import BUILTIN
from bonsai_eval.core.errors import BonsaiError
from bonsai_eval.gateway.gateway import Gateway
from bonsai_eval.models.meter import RunBudget
from bonsai_eval.run.planning.agents import AgentSelection, select_agents
from bonsai_eval.run.staging.prepare import PreparedRun
from bonsai_eval.tree import remove_tree
from bonsai_eval.workspace.pool import WorktreePool

if TYPE_CHECKING:
    from bonsai_eval.models.live.connect import Connection
    from bonsai_eval.models.live.others import OtherModels
    from bonsai_eval.run.trials.kept_grades import KeptGrades
    from bonsai_eval.store.store import Store


@dataclass(frozen=True, slots=True)
class Resources:
    pool: WorktreePool
    run_budget: RunBudget
    gateway: Gateway
    folder: Path  # The run's folder.
    agents: AgentSelection
    connection: "Connection | None" = None
    other_models: "OtherModels | None" = None  # For the outside agents of a live run.
    regrading: "Store | None" = None
    kept_grades: "KeptGrades | None" = None


@contextmanager
def resources_for(prepared: PreparedRun, run_budget: RunBudget) -> Iterator[Resources]:
    with resources_for_all([prepared], [run_budget]) as (resources,):
        yield resources


@contextmanager
def resources_for_all(runs: Sequence[PreparedRun], budgets: Sequence[RunBudget]) -> Iterator[list[Resources]]:
    """The resources of each of an experiment's runs, which have one pool and one gateway."""
    runs[0].code.activate()  # A spawned worker, unlike a forked one, has not done this yet.
    with ExitStack() as stack:
        if runs[0].plan.isolation.kind == "none":
            stack.callback(_discard_kept_grades)
        pool = stack.enter_context(closing(WorktreePool(runs[0].temp)))
        gateway = stack.enter_context(closing(Gateway()))
        yield [
            _with_kept_grades(
                _with_model(Resources(pool, budget, gateway, run.folder, _agents_of(run)), run, stack), run
            )
            for run, budget in zip(runs, budgets, strict=True)
        ]


def _with_kept_grades(resources: Resources, prepared: PreparedRun) -> Resources:
    if (folder := prepared.plan.kept_grades) is None:
        return resources
    from bonsai_eval.run.trials.kept_grades import KeptGrades

    return replace(resources, kept_grades=KeptGrades(folder, prepared, resources.regrading))


def _discard_kept_grades() -> None:
    """A command without a sandbox may have written any of them."""
    from bonsai_eval.workspace.caches.store import store_folder

    with suppress(OSError):
        remove_tree(store_folder("grades"))


def _with_model(resources: Resources, prepared: PreparedRun, stack: ExitStack) -> Resources:
    """Add what answers the agent: a live model, or in a regrade the stored run."""
    if prepared.regrading:
        from bonsai_eval.store.store import Store

        return replace(resources, regrading=stack.enter_context(Store.open(prepared.regrading)))
    if live := prepared.plan.live:
        from bonsai_eval.models.formats import maker_of
        from bonsai_eval.models.live.connect import connect
        from bonsai_eval.models.live.others import OtherModels

        resources.run_budget.pace(maker_of(live.provider), live.requests_per_minute)
        return replace(
            resources,
            connection=stack.enter_context(closing(connect(live))),
            other_models=stack.enter_context(closing(OtherModels(live))),
        )
    return resources


def _agents_of(prepared: PreparedRun) -> AgentSelection:
    """The run's agents. A regrade runs none, but still redacts their secrets if they are defined."""
    plan = prepared.plan
    if prepared.regrading and plan.identity.agent != BUILTIN:
        with suppress(BonsaiError):
            return select_agents(plan.suite, plan.tasks, plan.options)
    return plan.agents
