"""A worker's side: it stages the run for itself once, and then runs trials as any process does."""

import asyncio
import tempfile
import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from distributed import get_worker

from bonsai_eval.core.cancel import Cancelled, CancelToken
from bonsai_eval.core.errors import BonsaiError
from bonsai_eval.models.meter import RunBudget
from bonsai_eval.models.replay.folder import recording_name
from bonsai_eval.run.scheduling.cluster.bundle import Order
from bonsai_eval.run.scheduling.cluster.ledger import LedgerLink, WorkerBudget
from bonsai_eval.run.scheduling.threads import Halt, News, work
from bonsai_eval.run.staging.prepare import PreparedRun, mirrored, prepare_run
from bonsai_eval.run.trials.resources import Resources, resources_for
from bonsai_eval.store.rows import PackedTrial
from bonsai_eval.tree import remove_tree

_WATCH_SECONDS = 2
_TURN_SECONDS = 15  # Long enough for the station of a client that was killed to go.
_importing = threading.Lock()


@dataclass
class Delivery:
    """What came of a batch. Trials that it lacks were not run."""

    worker: str
    has_station: bool
    news: list[News] = field(default_factory=list)
    recordings: dict[str, str] = field(default_factory=dict)  # By name in the folder of --record.


class _Station:
    """Its own thread prepares it, and clears it away when the run is over or its client has gone."""

    def __init__(self, ledger: LedgerLink, order: Order) -> None:
        self.shutdown = CancelToken()
        self._ledger = ledger
        self._prepared: Future[tuple[PreparedRun, Resources]] = Future()
        self._visitors, self._left = 0, threading.Condition()
        self.keeper = threading.Thread(target=self._keep, args=(order,), daemon=True)

    def run(self, positions: Sequence[int], delivery: Delivery) -> None:
        with self._visit():
            self.shutdown.check()
            prepared, resources = self._prepared.result()
            pending = iter(positions)
            work(prepared, resources, lambda: next(pending, None), delivery.news.append, self.shutdown)
            if folder := prepared.plan.options.record:
                for trial in (each.summary for each in delivery.news if isinstance(each, PackedTrial)):
                    name = recording_name(prepared.plan.suite.id, trial.task_id, trial.repetition)
                    delivery.recordings[name] = Path(folder, name).read_bytes().decode()
                    Path(folder, name).unlink()
            if reason := resources.run_budget.closed_because:
                delivery.news.append(Halt(reason, at_cost_cap=True))

    @contextmanager
    def _visit(self) -> Iterator[None]:
        with self._left:
            self._visitors += 1
        try:
            yield
        finally:
            with self._left:
                self._visitors -= 1
                self._left.notify()

    def _keep(self, order: Order) -> None:
        try:
            with _sole_importer(order), self._set_up(order) as ready:
                self._prepared.set_result(ready)
                with suppress(Exception):
                    while not self.shutdown.wait(_WATCH_SECONDS):
                        self._ledger.ask("closed_because")
                self.shutdown.cancel("shutdown")
                with self._left:
                    self._left.wait_for(lambda: not self._visitors)
        except Exception as error:
            if not self._prepared.done():
                self._prepared.set_exception(error)
        finally:
            del _stations[self._ledger.key]

    @contextmanager
    def _set_up(self, order: Order) -> Iterator[tuple[PreparedRun, Resources]]:
        self._ledger.ask("closed_because")  # Raises if this batch has outlived its run.
        folder = Path(tempfile.mkdtemp(prefix="bonsai-", dir=self._ledger.node.local_directory)).resolve()
        try:
            plan = order.plan_in(folder)
            unsent = {mirrored(folder, path) for path in order.parcels.unsent}
            with prepare_run(plan, Path(plan.options.out), self.shutdown, unsent=unsent) as prepared:
                order.check(prepared)
                paying = plan.live or plan.recordings
                run_budget = (
                    WorkerBudget(self._ledger, plan.options.max_cost_micros) if paying else RunBudget()
                )
                with resources_for(prepared, run_budget) as resources:
                    yield prepared, resources
        finally:
            remove_tree(folder)


@contextmanager
def _sole_importer(order: Order) -> Iterator[None]:
    """A process has one import path, so one run's checks could otherwise import another's modules."""
    if not order.options.consent.code:
        yield
        return
    if not _importing.acquire(timeout=_TURN_SECONDS):
        raise BonsaiError("another run's Python is loaded there; wait for that run, or use other workers")
    try:
        yield
    finally:
        _importing.release()


_stations: dict[str, _Station] = {}  # By run's key, in a worker's process.
_stopped: set[str] = set()
_guard = threading.Lock()


def run_batch(key: str, positions: Sequence[int], order: Order | None) -> Delivery:
    """The order comes only with batches for a worker that is not known to have a station."""
    worker: Any = get_worker()
    with _guard:
        station = _stations.get(key)
        if station is None and order and key not in _stopped:
            station = _stations[key] = _Station(LedgerLink(worker, key), order)
            station.keeper.start()
    delivery = Delivery(worker.address, station is not None)
    try:
        if station:
            station.run(positions, delivery)
    except Cancelled:
        pass
    except (BonsaiError, OSError) as error:
        delivery.news.append(Halt(f"the cluster's worker {worker.address} cannot run the suite: {error}"))
    return delivery


async def close_station(key: str) -> None:
    """Stop the run's trials on this worker, and wait until nothing of it is left."""
    with _guard:
        _stopped.add(key)
        station = _stations.get(key)
    if station:  # Neither may block the worker's event loop, through which trials reach the ledger.
        await asyncio.to_thread(station.shutdown.cancel, "shutdown")
        await asyncio.to_thread(station.keeper.join)
