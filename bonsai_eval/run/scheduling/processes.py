"""Running trials in worker processes, one to a core: for trials that mostly compute."""

import fcntl
import gc
import multiprocessing
import os
import selectors
import signal
import struct
import sys
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess

from bonsai_eval.core.cancel import CancelToken
from bonsai_eval.models.meter import RunBudget
from bonsai_eval.run.planning.plan import usable_cores
from bonsai_eval.run.scheduling.threads import TICK_SECONDS, Halt, News, start_threads, work
from bonsai_eval.run.staging.prepare import PreparedRun
from bonsai_eval.run.trials.resources import resources_for

# All workers read positions from one pipe. A write of up to 512 bytes is atomic, so none is ever split.
_POSITION = struct.Struct("I")
_POSITIONS_PER_WRITE = 512 // _POSITION.size
_PIPE_BYTES = 2**20
_NAP_SECONDS = 0.01


def run_in_processes(
    prepared: PreparedRun, positions: Sequence[int], shutdown: CancelToken
) -> Iterator[News]:
    # Forking shares the loaded suite and the imports, but is not safe on macOS.
    forking = sys.platform == "linux"
    context = multiprocessing.get_context("fork") if forking else multiprocessing.get_context("spawn")
    queue, feeder = context.Pipe(duplex=False)
    lifeline, holder = context.Pipe(duplex=False)
    jobs = min(prepared.plan.jobs, len(positions))
    count = min(jobs, usable_cores())
    workers: dict[Connection, BaseProcess] = {}
    roomy = True
    for number in range(count):
        receiver, sender = context.Pipe(duplex=False)
        roomy &= _enlarge(sender)
        threads = len(range(number, jobs, count))
        not_theirs = [feeder, holder, receiver, *workers]
        workers[receiver] = context.Process(
            target=_serve, args=(prepared, threads, queue, lifeline, sender, not_theirs)
        )
        workers[receiver].start()
        sender.close()
    queue.close()
    lifeline.close()
    (feeding,) = start_threads(1, lambda: _feed(feeder, positions))
    with holder, shutdown.on_cancel(holder.close):
        yield from _listen(workers, _NAP_SECONDS if roomy else 0)
    feeding.join()


def _feed(feeder: Connection, positions: Sequence[int]) -> None:
    with feeder, suppress(BrokenPipeError):
        for start in range(0, len(positions), _POSITIONS_PER_WRITE):
            chunk = positions[start : start + _POSITIONS_PER_WRITE]
            os.write(feeder.fileno(), b"".join(map(_POSITION.pack, chunk)))


def _enlarge(pipe: Connection) -> bool:
    """So that a worker goes on with its next trials while the store waits for the disk."""
    if sys.platform == "linux":
        with suppress(OSError):
            return bool(fcntl.fcntl(pipe, fcntl.F_SETPIPE_SZ, _PIPE_BYTES))
    return False


def _listen(workers: dict[Connection, BaseProcess], nap: float) -> Iterator[News]:
    """Waking for each trial would take a core from a worker each time, so results gather during a nap."""
    with selectors.PollSelector() as selector:
        for receiver, worker in workers.items():
            selector.register(receiver, selectors.EVENT_READ, (receiver, worker))
        while selector.get_map():
            if not (ready := selector.select(0)):
                time.sleep(nap)
                if not (ready := selector.select(TICK_SECONDS)):
                    yield None
            for receiver, worker in (key.data for key, _ in ready):
                try:
                    yield receiver.recv()
                except (EOFError, OSError):
                    selector.unregister(receiver)
                    receiver.close()
                    yield _ending_of(worker)


def _ending_of(worker: BaseProcess) -> Halt | None:
    worker.join()
    if code := worker.exitcode:
        return Halt(f"a worker process died ({f'signal {-code}' if code < 0 else f'exit code {code}'})")
    return None


def _serve(
    prepared: PreparedRun,
    threads: int,
    queue: Connection,
    lifeline: Connection,
    sender: Connection,
    not_ours: list[Connection],
) -> None:
    """A worker stops when its lifeline closes, which happens however the runner ends."""
    gc.freeze()  # Or the collector would make a copy of every page that is shared with the runner.
    for connection in not_ours:
        connection.close()
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: None)  # Unlike SIG_IGN, commands do not inherit this.
    shutdown, sending = CancelToken(), threading.Lock()

    def await_the_end() -> None:
        wait([lifeline])
        shutdown.cancel("shutdown")

    def next_position() -> int | None:
        data = os.read(queue.fileno(), _POSITION.size)
        return _POSITION.unpack(data)[0] if data else None

    def tell(news: News) -> None:
        with sending, suppress(BrokenPipeError):
            sender.send(news)

    start_threads(1, await_the_end)
    with resources_for(prepared, RunBudget()) as resources:
        for thread in start_threads(
            threads, lambda: work(prepared, resources, next_position, tell, shutdown)
        ):
            thread.join()
