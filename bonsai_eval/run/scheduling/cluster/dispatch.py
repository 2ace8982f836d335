"""Our side: handing batches of trials to the cluster's workers, and taking in what they finish."""

import math
import time
import uuid
from collections import Counter, deque
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from queue import Empty, SimpleQueue
from typing import Any

from bonsai_eval.core.cancel import CancelToken
from bonsai_eval.providers.purse import Purse
from bonsai_eval.run.scheduling.cluster.parcels import pack_inputs
from bonsai_eval.run.scheduling.cluster.spending import Account, pooled
from bonsai_eval.run.scheduling.cluster.station import Order, close_station, run_batch, stop_station
from bonsai_eval.run.scheduling.threads import TICK_SECONDS, Halt, News
from bonsai_eval.run.staging.provenance import provenance_of
from bonsai_eval.run.staging.stage import Stage

# Long enough to hide Dask's cost for each task, and short enough that a lost batch is a small loss.
BATCH_SECONDS = 0.25
LARGEST_BATCH = 200
WORKER_PATIENCE_SECONDS = 120
_STOPPING_SECONDS = 15
_ROLL_CALL_SECONDS = 1


class Dispatcher:
    def __init__(self, client: Any, stage: Stage, purse: Purse, spent_before: int) -> None:
        self._client, self._plan, self._purse = client, stage.plan, purse
        self._key = f"bonsai-{uuid.uuid4().hex}"
        self._workers: dict[str, int] = client.nthreads()
        self._called_at = self._manned_at = time.monotonic()
        self._running: dict[Any, tuple[str, int, float]] = {}  # By future: worker, trials and start.
        self._finished: SimpleQueue[Any] = SimpleQueue()
        self._size = 1
        self._account = Account()
        # As a task's result rather than scattered data, it outlives the workers that hold it.
        order = self._order_for(stage, spent_before)
        self._order = client.submit(_same, order, key=f"{self._key}-order")

    def _order_for(self, stage: Stage, spent_before: int) -> Order:
        plan, live = stage.plan, stage.plan.live
        options = replace(plan.options, cluster=None, keep="none", sandbox=plan.isolation.kind)
        if live and live.requests_per_minute:
            live = replace(
                live, requests_per_minute=max(1, live.requests_per_minute // max(1, len(self._workers)))
            )
        provenance = provenance_of(stage)
        return Order(
            self._key,
            plan.suite.path,
            options,
            plan.identity,
            live,
            provenance,
            spent_before,
            pack_inputs(plan),
        )

    def run(self, positions: Sequence[int], stop: CancelToken) -> Iterator[News]:
        pending = deque(positions)
        try:
            while (pending or self._running) and not stop.cancelled:
                self._hand_out(pending)
                for news in self._take_in():
                    if isinstance(news, Halt):
                        pending.clear()
                    yield news
                if time.monotonic() - self._manned_at > WORKER_PATIENCE_SECONDS:
                    yield Halt(f"the cluster has had no worker for {WORKER_PATIENCE_SECONDS} s")
                    return
            if self._running:
                self._client.run(stop_station, self._key, on_error="ignore")
            deadline = time.monotonic() + _STOPPING_SECONDS
            while self._running and time.monotonic() < deadline:
                yield from self._take_in()
        except Exception as error:  # Dask has many ways to say that its scheduler has gone.
            yield Halt(f"the cluster was lost: {error!r}")

    def _hand_out(self, pending: deque[int]) -> None:
        """Dask would keep the work where the order already is, so we say where each batch should go."""
        if time.monotonic() - self._called_at > _ROLL_CALL_SECONDS:
            self._workers, self._called_at = self._client.nthreads(), time.monotonic()
        if not self._workers:
            return
        self._manned_at = time.monotonic()
        load = Counter(worker for worker, _, _ in self._running.values())
        threads = sum(self._workers.values())
        # Twice the threads keeps a batch waiting at each, so that none idles between two.
        while pending and len(self._running) < (self._plan.options.jobs or 2 * threads):
            worker = min(self._workers, key=lambda name: load[name] / self._workers[name])
            size = min(self._size, math.ceil(len(pending) / (2 * threads)))
            batch = [pending.popleft() for _ in range(size)]
            future = self._client.submit(
                run_batch, self._order, batch, workers=[worker], allow_other_workers=True, pure=False
            )
            self._running[future] = worker, size, time.monotonic()
            future.add_done_callback(self._finished.put)
            load[worker] += 1

    def _take_in(self) -> Iterator[News]:
        """Dask runs a lost worker's batches again elsewhere, and gives each future one result."""
        try:
            future = self._finished.get(timeout=TICK_SECONDS)
        except Empty:
            future = None
        self._note_spend()
        if future is None:
            yield None
            return
        _, size, started = self._running.pop(future)
        per_trial = (time.monotonic() - started) / size
        self._size = max(1, min(int(2 * BATCH_SECONDS / per_trial), 2 * size, LARGEST_BATCH))
        if future.status == "error":
            yield Halt(f"a batch of trials failed on the cluster: {future.exception()!r}")
        else:
            yield from future.result()

    def _note_spend(self) -> None:
        if not (self._plan.live or self._plan.recordings):
            return
        before, self._account = self._account, pooled(self._client, self._key)
        if more := self._account.known_micros - before.known_micros:
            self._purse.charge(more, answered=True)
        if self._account.unknown_requests > before.unknown_requests:
            self._purse.charge(None, answered=False)

    def close(self) -> None:
        with suppress(Exception):  # What is left goes when the workers drop the order.
            self._client.run(close_station, self._key, on_error="ignore")


def _same(order: Order) -> Order:
    return order
