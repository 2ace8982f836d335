"""Running trials in one worker process per core, which suits trials that mostly compute."""

import fcntl
import gc
import multiprocessing
import os
import selectors
import signal
import struct
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import suppress
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess

from bonsai_eval.core.cancel import CancelToken
from bonsai_eval.models.meter import RunBudget
from bonsai_eval.run.planning.plan import usable_cores
from bonsai_eval.run.scheduling.threads import TICK_SECONDS, RunError, Update, run_trials, start_threads
from bonsai_eval.run.staging.prepare import PreparedRun
from bonsai_eval.run.trials.resources import resources_for_all

# All workers read jobs from one pipe. A write of up to 512 bytes is atomic, so none is ever split.
_JOB = struct.Struct("I")
_JOBS_PER_WRITE = 512 // _JOB.size
_PIPE_BYTES = 2**20
_GATHER_SECONDS = 0.03


def run_in_processes(
    runs: Sequence[PreparedRun], jobs: Sequence[int], shutdown: CancelToken
) -> Iterator[Update]:
    # Forking shares the loaded suite and the imports, but is not safe on macOS.
    forking = sys.platform == "linux"
    context = multiprocessing.get_context("fork") if forking else multiprocessing.get_context("spawn")
    queue, feeder = context.Pipe(duplex=False)
    lifeline, holder = context.Pipe(duplex=False)
    at_once = min(runs[0].plan.jobs, len(jobs))
    count = min(at_once, usable_cores())
    workers: dict[Connection, BaseProcess] = {}
    enlarged = True
    for number in range(count):
        receiver, sender = context.Pipe(duplex=False)
        enlarged &= _enlarge(sender)
        threads = len(range(number, at_once, count))
        to_close = [feeder, holder, receiver, *workers]
        workers[receiver] = context.Process(
            target=_worker_main, args=(runs, threads, queue, lifeline, sender, to_close)
        )
        workers[receiver].start()
        sender.close()
    queue.close()
    lifeline.close()
    (feeding,) = start_threads(1, lambda: _feed(feeder, jobs))
    with holder, shutdown.on_cancel(holder.close):
        yield from _listen(workers, _GATHER_SECONDS if enlarged else 0)
    feeding.join()


def _feed(feeder: Connection, jobs: Sequence[int]) -> None:
    with feeder, suppress(BrokenPipeError):
        for start in range(0, len(jobs), _JOBS_PER_WRITE):
            chunk = jobs[start : start + _JOBS_PER_WRITE]
            os.write(feeder.fileno(), b"".join(map(_JOB.pack, chunk)))


def _enlarge(pipe: Connection) -> bool:
    """Try to enlarge a pipe's buffer, so that its worker is not blocked while the store writes."""
    if sys.platform == "linux":
        with suppress(OSError):
            return bool(fcntl.fcntl(pipe, fcntl.F_SETPIPE_SZ, _PIPE_BYTES))
    return False


def _listen(workers: dict[Connection, BaseProcess], gather_seconds: float) -> Iterator[Update]:
    """Yield the workers' updates. It sleeps while they gather, since waking for each slows the workers."""
    with selectors.PollSelector() as selector:
        for receiver, worker in workers.items():
            selector.register(receiver, selectors.EVENT_READ, (receiver, worker))
        while selector.get_map():
            if not (ready := selector.select(0)):
                wait([key.data[1].sentinel for key in selector.get_map().values()], gather_seconds)
                if not (ready := selector.select(TICK_SECONDS)):
                    yield None
            for receiver, worker in (key.data for key, _ in ready):
                try:
                    yield receiver.recv()
                except (EOFError, OSError):
                    selector.unregister(receiver)
                    receiver.close()
                    yield _join(worker)


def _join(worker: BaseProcess) -> RunError | None:
    worker.join()
    if code := worker.exitcode:
        return RunError(f"a worker process died ({f'signal {-code}' if code < 0 else f'exit code {code}'})")
    return None


def _worker_main(
    runs: Sequence[PreparedRun],
    threads: int,
    queue: Connection,
    lifeline: Connection,
    sender: Connection,
    to_close: list[Connection],
) -> None:
    """Run trials until the queue is empty or `lifeline` closes, as it does however the parent ends."""
    gc.freeze()  # Otherwise a collection would copy every page shared with the parent.
    for connection in to_close:
        connection.close()
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: None)  # Unlike SIG_IGN, commands do not inherit this.
    shutdown, sending = CancelToken(), threading.Lock()

    def watch_lifeline() -> None:
        wait([lifeline])
        shutdown.cancel("shutdown")

    def next_job() -> int | None:
        data = os.read(queue.fileno(), _JOB.size)
        return _JOB.unpack(data)[0] if data else None

    def send(update: Update) -> None:
        with sending, suppress(BrokenPipeError):
            sender.send(update)

    start_threads(1, watch_lifeline)
    with resources_for_all(runs, RunBudget().shares(len(runs))) as resources:
        for thread in start_threads(threads, lambda: run_trials(runs, resources, next_job, send, shutdown)):
            thread.join()
