"""What the trials of one process share."""

from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from typing import TYPE_CHECKING

from bonsai_eval.core.immutable import immutable
from bonsai_eval.providers.gateway.gateway import Gateway
from bonsai_eval.providers.live.model import maker_of
from bonsai_eval.providers.purse import Purse
from bonsai_eval.run.staging.stage import Stage
from bonsai_eval.workspace.pool import Forks

if TYPE_CHECKING:
    from bonsai_eval.providers.live.connect import Connection
    from bonsai_eval.store.store import Store


@immutable
class Resources:
    forks: Forks
    purse: Purse
    gateway: Gateway
    connection: "Connection | None" = None
    regrading: "Store | None" = None


@contextmanager
def resources_for(stage: Stage, purse: Purse) -> Iterator[Resources]:
    with ExitStack() as stack:
        forks = stack.enter_context(closing(Forks(stage.temp)))
        gateway = stack.enter_context(closing(Gateway()))
        if stage.regrading:
            from bonsai_eval.store.store import Store

            yield Resources(forks, purse, gateway, regrading=stack.enter_context(Store.open(stage.regrading)))
        elif live := stage.plan.live:
            from bonsai_eval.providers.live.connect import connect

            purse.pace(maker_of(live.provider), live.requests_per_minute)
            yield Resources(forks, purse, gateway, stack.enter_context(closing(connect(live))))
        else:
            yield Resources(forks, purse, gateway)
