"""The client's side of a cluster run: connecting, submitting batches of trials and collecting results."""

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
from bonsai_eval.run.scheduling.cluster import signals
from bonsai_eval.run.scheduling.cluster.bundle import Bundle
from bonsai_eval.run.scheduling.cluster.ledger import LedgerLink, open_ledger
from bonsai_eval.run.scheduling.cluster.worker import BatchResult, close_run, run_batch
from bonsai_eval.run.scheduling.threads import TICK_SECONDS, RunError, TrialDone, Update
from bonsai_eval.run.staging.prepare import PreparedRun

_SETTINGS = {"distributed.admin.large-graph-warning-threshold": "2GB"}
_FIX = "check the address, such as tls://scheduler:8786, and the DASK_DISTRIBUTED__COMM__TLS__* settings"
_dask: Any = distributed  # It has few annotations.

# Long enough to hide Dask's cost for each task, and short enough that a lost batch is a small loss.
_BATCH_SECONDS = 0.25
_LARGEST_BATCH = 200
_NO_WORKER_TIMEOUT_SECONDS = 120
_ANSWER_SECONDS = 15
_REFRESH_SECONDS = 1


@contextmanager
def connected(prepared: PreparedRun) -> Iterator[Any]:
    """A Dask client for `--cluster`. TLS and the connection timeout come from Dask's own settings."""
    address = prepared.plan.options.cluster
    with ExitStack() as stack:
        stack.enter_context(_dask.utils.silence_logging_cmgr(logging.CRITICAL))
        stack.enter_context(dask.config.set(_SETTINGS))
        try:
            place = stack.enter_context(_local_cluster(prepared)) if address == "local" else address
            client = _dask.Client(place, set_as_default=False)
        except (OSError, ValueError, TypeError, RuntimeError) as error:
            fix = "" if address == "local" else f"; {_FIX}"
            raise ClusterUnusable(f"cannot use the cluster at {address}: {error}{fix}") from error
        try:
            yield client
        finally:
            with suppress(OSError):
                client.close()


@signals.interrupts_held()
def _local_cluster(prepared: PreparedRun) -> Any:
    jobs = prepared.plan.jobs
    workers = min(jobs, usable_cores())
    return _dask.LocalCluster(
        n_workers=workers,
        threads_per_worker=math.ceil(jobs / workers),
        host="127.0.0.1",
        security=True,  # TLS with a new key. Without it, any local user could run code as this one.
        dashboard_address=None,
        scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
        memory_limit=0,
        preload=[signals.__name__, *dask.config.get("distributed.worker.preload")],
        local_directory=str(prepared.temp),
        silence_logs=logging.CRITICAL,
    )


class _Batch(NamedTuple):
    worker: str
    jobs: list[int]
    submitted_at: float


class Dispatcher:
    """Sends trials to the workers in batches, whose size adapts to how long a trial takes."""

    def __init__(self, client: Any, runs: Sequence[PreparedRun], budgets: Sequence[RunBudget]) -> None:
        self._client, self._runs, self._budgets, self._plan = client, runs, budgets, runs[0].plan
        self._key = f"bonsai-{uuid.uuid4().hex}"
        self._ledger = LedgerLink(client, self._key)
        self._threads: dict[str, int] = {}  # By worker.
        self._has_bundle: set[str] = set()
        self._refreshed_at = self._charged_at = -math.inf
        self._had_workers_at = time.monotonic()
        self._pending: deque[int] = deque()
        self._running: dict[Any, _Batch] = {}  # By future.
        self._finished: SimpleQueue[Any] = SimpleQueue()
        self._size, self._fetch_seconds = 1, _ANSWER_SECONDS
        self._stopping = False
        self.all_spend_known = True  # False if a lost worker may have had requests in flight.
        bundle = Bundle.of(runs)
        try:
            client.run_on_scheduler(open_ledger, self._key, client.id, replace(budgets[0].spending))
        except Exception as error:
            raise ClusterUnusable(
                f"the cluster's scheduler cannot take the run ({error!r}); install this bonsai-eval there"
            ) from error
        # Dask can recompute a task's result if its workers die, which it cannot do for scattered data.
        self._bundle = client.submit(_identity, bundle, key=f"{self._key}-bundle")

    def run(self, jobs: Sequence[int], stop: CancelToken) -> Iterator[Update]:
        self._pending.extend(jobs)
        self.all_spend_known = False
        try:
            while (self._running or (self._pending and not self._stopping)) and not stop.cancelled:
                self._refresh_workers()
                self._submit_batches()
                yield from self._collect()
                if time.monotonic() - self._had_workers_at > _NO_WORKER_TIMEOUT_SECONDS:
                    yield RunError(f"the cluster has had no worker for {_NO_WORKER_TIMEOUT_SECONDS} s")
                    break
            if self._running and self._threads:
                self.close()
                deadline = time.monotonic() + _ANSWER_SECONDS
                while self._running and time.monotonic() < deadline:
                    yield from self._collect()
            unsettled = self._ledger.ask("has_unsettled")
            self._collect_spend()
            self.all_spend_known = not unsettled
        except BonsaiError as error:
            yield RunError(str(error))
        except Exception as error:  # Dask raises many kinds of error when its scheduler is lost.
            yield RunError(f"the cluster was lost: {error!r}")

    def close(self) -> None:
        with suppress(Exception):  # A worker that misses this cleans up once the client disconnects.
            self._client.run(close_run, self._key, on_error="ignore", callback_timeout=_ANSWER_SECONDS)

    def _refresh_workers(self) -> None:
        if time.monotonic() - self._refreshed_at > _REFRESH_SECONDS:
            self._threads, self._refreshed_at = self._client.nthreads(), time.monotonic()
        if self._threads:
            self._had_workers_at = time.monotonic()

    def _submit_batches(self) -> None:
        """Give batches to the least busy workers. Dask alone would favour those that hold the bundle."""
        if self._stopping or not self._threads:
            return
        load = Counter(batch.worker for batch in self._running.values())
        # Two batches for each thread, so that the next one is already waiting when one ends.
        places = 2 * sum(self._threads.values())
        at_once = self._plan.jobs if self._plan.isolation.one_at_a_time else self._plan.options.jobs or places
        while self._pending and len(self._running) < at_once:
            worker = min(self._threads, key=lambda name: load[name] / self._threads[name])
            size = min(self._size, math.ceil(len(self._pending) / places))
            jobs = [self._pending.popleft() for _ in range(size)]
            bundle = None if worker in self._has_bundle else self._bundle
            future = self._client.submit(
                run_batch,
                self._key,
                jobs,
                bundle,
                workers=[worker],
                allow_other_workers=True,
                pure=False,
            )
            self._running[future] = _Batch(worker, jobs, time.monotonic())
            future.add_done_callback(self._finished.put)
            load[worker] += 1

    def _collect(self) -> Iterator[Update]:
        """Yield one finished batch's updates, and queue again the trials that it did not run.

        Dask reruns a lost worker's batch elsewhere, and still gives its future only one result.
        """
        try:
            future = self._finished.get(timeout=TICK_SECONDS)
        except Empty:
            future = None
        if time.monotonic() - self._charged_at > TICK_SECONDS:
            self._collect_spend()
        if future is None:
            yield None
            return
        try:
            updates = self._updates_of(future)
        except TimeoutError:  # The link is slow, or the worker was lost before it handed the batch over.
            self._fetch_seconds *= 2
            future.add_done_callback(self._finished.put)
            return
        batch = self._running.pop(future)
        self._stopping |= any(isinstance(each, RunError) for each in updates)
        done = {each.job for each in updates if isinstance(each, TrialDone)}
        self._pending.extendleft(each for each in reversed(batch.jobs) if each not in done)
        if done:
            per_trial = (time.monotonic() - batch.submitted_at) / len(done)
            self._size = max(1, min(int(2 * _BATCH_SECONDS / per_trial), 2 * len(done), _LARGEST_BATCH))
        yield from updates

    def _updates_of(self, future: Any) -> list[Update]:
        if future.status == "error":
            return [RunError(_failure(future.exception()))]
        result: BatchResult = future.result(self._fetch_seconds)
        (self._has_bundle.add if result.has_bundle else self._has_bundle.discard)(result.worker)
        for (variant, name), recording in result.recordings.items():
            run = self._runs[variant]
            save_recording(Path(run.plan.options.record or ""), run.folder, name, recording)
        return result.updates

    def _collect_spend(self) -> None:
        if self._plan.live or self._plan.recordings:
            self._charged_at = time.monotonic()
            for variant, micros, status in self._ledger.ask("take_charges"):
                self._budgets[variant].charge(micros, status)


def _failure(error: BaseException) -> str:
    if isinstance(error, KilledWorker):
        return (
            f"{error.allowed_failures + 1} workers in turn died while running the same trials; "
            "check the workers' logs and memory"
        )
    return f"a batch of trials failed on the cluster: {error!r}"


def _identity(bundle: Bundle) -> Bundle:
    return bundle
