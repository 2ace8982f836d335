"""What the trials of one process share."""

from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING

from bonsai_eval.agents.outside.spec import BUILTIN
from bonsai_eval.core.errors import BonsaiError
from bonsai_eval.core.immutable import immutable
from bonsai_eval.core.secrets import Secrets
from bonsai_eval.providers.gateway.gateway import Gateway
from bonsai_eval.providers.live.model import maker_of
from bonsai_eval.providers.purse import Purse
from bonsai_eval.run.planning.cast import Cast, choose_cast
from bonsai_eval.run.staging.stage import Stage
from bonsai_eval.suite.task import Task
from bonsai_eval.workspace.pool import Forks

if TYPE_CHECKING:
    from bonsai_eval.providers.live.connect import Connection
    from bonsai_eval.store.store import Store


@immutable
class Resources:
    forks: Forks
    purse: Purse
    gateway: Gateway
    folder: Path  # The run's.
    cast: Cast
    connection: "Connection | None" = None
    regrading: "Store | None" = None

    def secrets_for(self, task: Task) -> Secrets:
        return self.cast.secrets_for(task)


@contextmanager
def resources_for(stage: Stage, purse: Purse) -> Iterator[Resources]:
    stage.code.activate()  # A worker that was spawned, not forked, has yet to.
    with ExitStack() as stack:
        forks = stack.enter_context(closing(Forks(stage.temp)))
        gateway = stack.enter_context(closing(Gateway()))
        shared = forks, purse, gateway, stage.folder, _cast_of(stage)
        if stage.regrading:
            from bonsai_eval.store.store import Store

            yield Resources(*shared, regrading=stack.enter_context(Store.open(stage.regrading)))
        elif live := stage.plan.live:
            from bonsai_eval.providers.live.connect import connect

            purse.pace(maker_of(live.provider), live.requests_per_minute)
            yield Resources(*shared, stack.enter_context(closing(connect(live))))
        else:
            yield Resources(*shared)


def _cast_of(stage: Stage) -> Cast:
    """A regrade runs no agent, but needs their secrets if the agents are still defined."""
    plan = stage.plan
    if stage.regrading and plan.identity.agent != BUILTIN:
        with suppress(BonsaiError):
            return choose_cast(plan.suite, plan.tasks, plan.options)
    return plan.cast
