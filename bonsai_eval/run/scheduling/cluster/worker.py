"""A cluster's worker: it prepares the run once, then runs batches of trials as a local process does."""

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
from bonsai_eval.run.scheduling.cluster.bundle import Bundle
from bonsai_eval.run.scheduling.cluster.ledger import LedgerLink, WorkerBudget
from bonsai_eval.run.scheduling.threads import RunError, TrialDone, Update, run_trials
from bonsai_eval.run.staging.prepare import PreparedRun, mirrored, prepare_run, prepare_variants
from bonsai_eval.run.trials.resources import Resources, resources_for_all
from bonsai_eval.tree import remove_tree

_WATCH_SECONDS = 2
_IMPORT_WAIT_SECONDS = 15  # Long enough for a killed client's run to notice that, and end.
_importing = threading.Lock()

_Ready = tuple[list[PreparedRun], list[Resources]]  # Both by variant.


@dataclass
class BatchResult:
    """What a worker returns for a batch. A trial that is missing from it was not run."""

    worker: str
    has_bundle: bool
    updates: list[Update] = field(default_factory=list)
    recordings: dict[tuple[int, str], str] = field(default_factory=dict)  # By variant and file name.


class _WorkerRun:
    """One run on this worker. Its thread prepares the run, and removes it when the run or client ends."""

    def __init__(self, ledger: LedgerLink, bundle: Bundle) -> None:
        self.shutdown = CancelToken()
        self._ledger = ledger
        self._prepared: Future[_Ready] = Future()
        self._batches_running, self._batch_ended = 0, threading.Condition()
        self.thread = threading.Thread(target=self._main, args=(bundle,), daemon=True)

    def run(self, jobs: Sequence[int], result: BatchResult) -> None:
        with self._counted():
            self.shutdown.check()
            runs, resources = self._prepared.result()
            pending = iter(jobs)
            run_trials(runs, resources, lambda: next(pending, None), result.updates.append, self.shutdown)
            for done in (each for each in result.updates if isinstance(each, TrialDone)):
                variant, trial = done.job % len(runs), done.trial.summary
                if folder := runs[variant].plan.options.record:
                    name = recording_name(runs[variant].plan.suite.id, trial.task_id, trial.repetition)
                    result.recordings[variant, name] = Path(folder, name).read_bytes().decode()
                    Path(folder, name).unlink()
            if reason := resources[0].run_budget.closed_because:
                result.updates.append(RunError(reason, at_cost_cap=True))

    @contextmanager
    def _counted(self) -> Iterator[None]:
        """Count a running batch, so that the run's files are not removed under it."""
        with self._batch_ended:
            self._batches_running += 1
        try:
            yield
        finally:
            with self._batch_ended:
                self._batches_running -= 1
                self._batch_ended.notify()

    def _main(self, bundle: Bundle) -> None:
        try:
            with _sole_importer(bundle), self._set_up(bundle) as ready:
                self._prepared.set_result(ready)
                with suppress(Exception):
                    while not self.shutdown.wait(_WATCH_SECONDS):
                        self._ledger.ask("closed_because")
                self.shutdown.cancel("shutdown")
                with self._batch_ended:
                    self._batch_ended.wait_for(lambda: not self._batches_running)
        except Exception as error:
            if not self._prepared.done():
                self._prepared.set_exception(error)
        finally:
            del _runs[self._ledger.key]

    @contextmanager
    def _set_up(self, bundle: Bundle) -> Iterator[_Ready]:
        self._ledger.ask("closed_because")  # Raises if this batch has outlived its run.
        folder = Path(tempfile.mkdtemp(prefix="bonsai-", dir=self._ledger.node.local_directory)).resolve()
        try:
            plan, *others = bundle.plans_in(folder)
            out, unsent = Path(plan.options.out), {mirrored(folder, path) for path in bundle.files.unsent}
            with prepare_run(plan, out, self.shutdown, unsent=unsent) as control:
                runs = prepare_variants(control, ((each, out) for each in others), self.shutdown, unsent)
                for sent, run in zip(bundle.variants, runs, strict=True):
                    sent.check(run)
                paying = plan.live or plan.recordings
                budget = WorkerBudget(self._ledger, plan.options.max_cost_micros) if paying else RunBudget()
                with resources_for_all(runs, budget.shares(len(runs))) as resources:
                    yield runs, resources
        finally:
            remove_tree(folder)


@contextmanager
def _sole_importer(bundle: Bundle) -> Iterator[None]:
    """Let one run at a time import users' code here, since runs would share `sys.path` and its modules."""
    if not bundle.variants[0].options.consent.code:
        yield
        return
    if not _importing.acquire(timeout=_IMPORT_WAIT_SECONDS):
        raise BonsaiError("another run's Python is loaded there; wait for that run, or use other workers")
    try:
        yield
    finally:
        _importing.release()


_runs: dict[str, _WorkerRun] = {}  # By the run's key. This lives in each worker's process.
_stopped: set[str] = set()
_runs_lock = threading.Lock()


def run_batch(key: str, jobs: Sequence[int], bundle: Bundle | None) -> BatchResult:
    """The Dask task for one batch. `bundle` is sent only until this worker is known to have it."""
    worker: Any = get_worker()
    with _runs_lock:
        run = _runs.get(key)
        if run is None and bundle and key not in _stopped:
            run = _runs[key] = _WorkerRun(LedgerLink(worker, key), bundle)
            run.thread.start()
    result = BatchResult(worker.address, run is not None)
    try:
        if run:
            run.run(jobs, result)
    except Cancelled:
        pass
    except (BonsaiError, OSError) as error:
        result.updates.append(
            RunError(f"the cluster's worker {worker.address} cannot run the suite: {error}")
        )
    return result


async def close_run(key: str) -> None:
    """Stop the run's trials on this worker, and wait until nothing of it is left."""
    with _runs_lock:
        _stopped.add(key)
        run = _runs.get(key)
    if run:  # In threads, because trials need the worker's event loop to reach the ledger.
        await asyncio.to_thread(run.shutdown.cancel, "shutdown")
        await asyncio.to_thread(run.thread.join)
