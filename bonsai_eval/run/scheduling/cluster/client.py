"""Reaching the user's cluster, or starting one on this machine.

MERGED: The client's side: handing batches of trials to the cluster's workers, and taking in what they finish.
"""

import logging
import math
import time
import uuid
from collections import Counter, deque
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from queue import Empty, SimpleQueue
from typing import Any, NamedTuple

import dask.config
import distributed
from distributed import KilledWorker

from bonsai_eval.core.cancel import CancelToken
from bonsai_eval.core.errors import BonsaiError, ClusterUnusable
from bonsai_eval.models.meter import RunBudget
from bonsai_eval.models.replay.folder import save_recording
from bonsai_eval.run.planning.plan import usable_cores
from bonsai_eval.run.scheduling.cluster import own_session
from bonsai_eval.run.scheduling.cluster.bundle import Order
from bonsai_eval.run.scheduling.cluster.ledger import LedgerLink, open_ledger
from bonsai_eval.run.scheduling.cluster.worker import Delivery, close_station, run_batch
from bonsai_eval.run.scheduling.threads import TICK_SECONDS, Halt, News
from bonsai_eval.run.staging.prepare import PreparedRun
from bonsai_eval.store.rows import PackedTrial

_SETTINGS = {"distributed.admin.large-graph-warning-threshold": "2GB"}
_FIX = "check the address, such as tls://scheduler:8786, and the DASK_DISTRIBUTED__COMM__TLS__* settings"
_dask: Any = distributed  # It has few annotations.

# Long enough to hide Dask's cost for each task, and short enough that a lost batch is a small loss.
_BATCH_SECONDS = 0.25
_LARGEST_BATCH = 200
_WORKER_PATIENCE_SECONDS = 120
_ANSWER_SECONDS = 15
_ROLL_CALL_SECONDS = 1


@contextmanager
def connected(prepared: PreparedRun) -> Iterator[Any]:
    """TLS, and the time allowed for connecting, come from Dask's own settings."""
    address = prepared.plan.options.cluster
    with ExitStack() as stack:
        stack.enter_context(_dask.utils.silence_logging_cmgr(logging.CRITICAL))
        stack.enter_context(dask.config.set(_SETTINGS))
        try:
            place = stack.enter_context(_local(prepared)) if address == "local" else address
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
def _local(prepared: PreparedRun) -> Any:
    jobs = prepared.plan.jobs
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
        local_directory=str(prepared.temp),
        silence_logs=logging.CRITICAL,
    )


class _Batch(NamedTuple):
    worker: str
    positions: list[int]
    handed_out_at: float


class Dispatcher:
    def __init__(self, client: Any, prepared: PreparedRun, run_budget: RunBudget) -> None:
        self._client, self._plan, self._run_budget = client, prepared.plan, run_budget
        self._folder = prepared.folder
        self._key = f"bonsai-{uuid.uuid4().hex}"
        self._ledger = LedgerLink(client, self._key)
        self._threads: dict[str, int] = {}  # By worker.
        self._with_station: set[str] = set()
        self._called_at = self._charged_at = -math.inf
        self._manned_at = time.monotonic()
        self._pending: deque[int] = deque()
        self._running: dict[Any, _Batch] = {}  # By future.
        self._finished: SimpleQueue[Any] = SimpleQueue()
        self._size, self._fetch_seconds = 1, _ANSWER_SECONDS
        self._halted = False
        self.all_spend_known = True  # Not after a loss that may have taken requests with it.
        order = Order.of(prepared)
        try:
            client.run_on_scheduler(open_ledger, self._key, client.id, replace(run_budget.spending))
        except Exception as error:
            raise ClusterUnusable(
                f"the cluster's scheduler cannot take the run ({error!r}); install this bonsai-eval there"
            ) from error
        # As a task's result rather than scattered data, it outlives the workers that hold it.
        self._order = client.submit(_same, order, key=f"{self._key}-order")

    def run(self, positions: Sequence[int], stop: CancelToken) -> Iterator[News]:
        self._pending.extend(positions)
        self.all_spend_known = False
        try:
            while (self._running or (self._pending and not self._halted)) and not stop.cancelled:
                self._call_the_roll()
                self._hand_out()
                yield from self._take_in()
                if time.monotonic() - self._manned_at > _WORKER_PATIENCE_SECONDS:
                    yield Halt(f"the cluster has had no worker for {_WORKER_PATIENCE_SECONDS} s")
                    break
            if self._running and self._threads:
                self.close()
                deadline = time.monotonic() + _ANSWER_SECONDS
                while self._running and time.monotonic() < deadline:
                    yield from self._take_in()
            unsettled = self._ledger.ask("has_unsettled")
            self._note_spend()
            self.all_spend_known = not unsettled
        except BonsaiError as error:
            yield Halt(str(error))
        except Exception as error:  # Dask has many ways to say that its scheduler has gone.
            yield Halt(f"the cluster was lost: {error!r}")

    def close(self) -> None:
        with suppress(Exception):  # A station that does not hear this goes when its client has gone.
            self._client.run(close_station, self._key, on_error="ignore", callback_timeout=_ANSWER_SECONDS)

    def _call_the_roll(self) -> None:
        if time.monotonic() - self._called_at > _ROLL_CALL_SECONDS:
            self._threads, self._called_at = self._client.nthreads(), time.monotonic()
        if self._threads:
            self._manned_at = time.monotonic()

    def _hand_out(self) -> None:
        """Dask would keep the work where the order already is, so we say where each batch should go."""
        if self._halted or not self._threads:
            return
        load = Counter(batch.worker for batch in self._running.values())
        # Twice the threads keeps a batch waiting at each, so that none idles between two.
        places = 2 * sum(self._threads.values())
        at_once = self._plan.jobs if self._plan.isolation.one_at_a_time else self._plan.options.jobs or places
        while self._pending and len(self._running) < at_once:
            worker = min(self._threads, key=lambda name: load[name] / self._threads[name])
            size = min(self._size, math.ceil(len(self._pending) / places))
            positions = [self._pending.popleft() for _ in range(size)]
            order = None if worker in self._with_station else self._order
            future = self._client.submit(
                run_batch, self._key, positions, order, workers=[worker], allow_other_workers=True, pure=False
            )
            self._running[future] = _Batch(worker, positions, time.monotonic())
            future.add_done_callback(self._finished.put)
            load[worker] += 1

    def _take_in(self) -> Iterator[News]:
        """Dask runs a lost worker's batches again elsewhere, and gives each future one result."""
        try:
            future = self._finished.get(timeout=TICK_SECONDS)
        except Empty:
            future = None
        if time.monotonic() - self._charged_at > TICK_SECONDS:
            self._note_spend()
        if future is None:
            yield None
            return
        try:
            news = self._news_of(future)
        except TimeoutError:  # The link is slow, or the worker was lost before it handed the batch over.
            self._fetch_seconds *= 2
            future.add_done_callback(self._finished.put)
            return
        batch = self._running.pop(future)
        self._halted |= any(isinstance(each, Halt) for each in news)
        done = {each.summary.position for each in news if isinstance(each, PackedTrial)}
        self._pending.extendleft(each for each in reversed(batch.positions) if each not in done)
        if done:
            per_trial = (time.monotonic() - batch.handed_out_at) / len(done)
            self._size = max(1, min(int(2 * _BATCH_SECONDS / per_trial), 2 * len(done), _LARGEST_BATCH))
        yield from news

    def _news_of(self, future: Any) -> list[News]:
        if future.status == "error":
            return [Halt(_failure(future.exception()))]
        delivery: Delivery = future.result(self._fetch_seconds)
        (self._with_station.add if delivery.has_station else self._with_station.discard)(delivery.worker)
        for name, recording in delivery.recordings.items():
            save_recording(Path(self._plan.options.record or ""), self._folder, name, recording)
        return delivery.news

    def _note_spend(self) -> None:
        if self._plan.live or self._plan.recordings:
            self._charged_at = time.monotonic()
            for micros, status in self._ledger.ask("take_charges"):
                self._run_budget.charge(micros, status)


def _failure(error: BaseException) -> str:
    if isinstance(error, KilledWorker):
        return (
            f"{error.allowed_failures + 1} workers in turn died while running the same trials; "
            "check the workers' logs and memory"
        )
    return f"a batch of trials failed on the cluster: {error!r}"


def _same(order: Order) -> Order:
    return order
