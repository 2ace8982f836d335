"""Reaching the user's cluster, or starting one on this machine."""

import logging
import math
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import dask.config
import distributed

from bonsai_eval.core.errors import ClusterUnusable
from bonsai_eval.run.planning.plan import usable_cores
from bonsai_eval.run.scheduling.cluster import own_session
from bonsai_eval.run.staging.stage import Stage

_SETTINGS = {"distributed.admin.large-graph-warning-threshold": "2GB"}
_FIX = "check the address, such as tls://scheduler:8786, and the DASK_DISTRIBUTED__COMM__TLS__* settings"
_dask: Any = distributed  # It has few annotations.


@contextmanager
def connected(stage: Stage) -> Iterator[Any]:
    """TLS, and the time allowed for connecting, come from Dask's own settings."""
    address = stage.plan.options.cluster
    with ExitStack() as stack:
        stack.enter_context(_dask.utils.silence_logging_cmgr(logging.CRITICAL))
        stack.enter_context(dask.config.set(_SETTINGS))
        try:
            place = stack.enter_context(_local(stage)) if address == "local" else address
            client = _dask.Client(place, set_as_default=False)
        except (OSError, ValueError, TypeError, RuntimeError) as error:
            fix = "" if address == "local" else f"; {_FIX}"
            raise ClusterUnusable(f"cannot use the cluster at {address}: {error}{fix}") from error
        try:
            yield client
        finally:
            with suppress(OSError):
                client.close()


@own_session.interrupts_held()
def _local(stage: Stage) -> Any:
    jobs = stage.plan.jobs
    workers = min(jobs, usable_cores())
    return _dask.LocalCluster(
        n_workers=workers,
        threads_per_worker=math.ceil(jobs / workers),
        host="127.0.0.1",
        security=True,  # With a key made for this run, or any user of the machine could run code as us.
        dashboard_address=None,
        scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
        memory_limit=0,
        preload=[own_session.__name__, *dask.config.get("distributed.worker.preload")],
        local_directory=str(stage.temp),
        silence_logs=logging.CRITICAL,
    )
