"""Running trials in threads, which suits trials that mostly wait. Worker processes use the same loop.

Workers are given an experiment's runs, of which a single run is the case of one. A *job* numbers a trial
among them all: it is `position * len(runs) + variant`, so jobs in order take the variants in turn.
"""

import threading
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from queue import Empty, SimpleQueue
from typing import NamedTuple

from bonsai_eval.core.cancel import Cancelled, CancelToken
from bonsai_eval.core.errors import BonsaiError
from bonsai_eval.run.staging.prepare import PreparedRun
from bonsai_eval.run.trials.resources import Resources
from bonsai_eval.run.trials.trial import run_trial
from bonsai_eval.store.rows import PackedTrial

TICK_SECONDS = 0.1


class TrialDone(NamedTuple):
    job: int
    trial: PackedTrial
    seconds: float  # How long it kept a worker busy.


@dataclass(frozen=True, slots=True)
class RunError:
    """A problem outside any trial's verdict, which leaves the run incomplete."""

    cause: str
    at_cost_cap: bool = False  # If so, the sum in `cause` omits requests that were still in flight.


# What workers send to the scheduler. None means that nothing finished within `TICK_SECONDS`.
Update = TrialDone | RunError | None


def run_trials(
    runs: Sequence[PreparedRun],
    resources: Sequence[Resources],
    next_job: Callable[[], int | None],
    send: Callable[[Update], None],
    shutdown: CancelToken,
) -> None:
    """One thread's loop: run trials until none is left, the run stops or the cost cap is reached."""
    while not shutdown.cancelled and not resources[0].run_budget.closed_because:
        if (job := next_job()) is None:
            return
        position, variant = divmod(job, len(runs))
        plan, started = runs[variant].plan, time.monotonic()
        try:
            if plan.in_place:
                trial = plan.in_place.run_trial(plan.trial_spec(position), shutdown)
            else:
                trial = run_trial(runs[variant], position, resources[variant], shutdown)
            send(TrialDone(job, trial, time.monotonic() - started))
        except Cancelled:
            return
        except Exception as error:
            whose = f" of `{plan.options.variant}`" if plan.options.variant else ""
            send(RunError(f"trial `{plan.trial_spec(position).id}`{whose} could not be run: {_cause(error)}"))
            return


def _cause(error: Exception) -> str:
    if isinstance(error, BonsaiError | OSError):
        return str(error)
    import traceback

    place = traceback.extract_tb(error.__traceback__)[-1]
    return f"a bug in bonsai-eval: {error!r} at {place.filename}:{place.lineno}"


def start_threads(count: int, target: Callable[[], None]) -> list[threading.Thread]:
    threads = [threading.Thread(target=target, daemon=True) for _ in range(count)]
    for thread in threads:
        thread.start()
    return threads


def run_in_threads(
    runs: Sequence[PreparedRun], resources: Sequence[Resources], jobs: Sequence[int], shutdown: CancelToken
) -> Iterator[Update]:
    pending = iter(jobs)
    updates: SimpleQueue[Update | threading.Thread] = SimpleQueue()

    def take_trials() -> None:
        try:
            run_trials(runs, resources, lambda: next(pending, None), updates.put, shutdown)
        finally:
            updates.put(threading.current_thread())

    working = set(start_threads(min(runs[0].plan.jobs, len(jobs)), take_trials))
    while working:
        try:
            item = updates.get(timeout=TICK_SECONDS)
        except Empty:
            item = None
        if isinstance(item, threading.Thread):
            working.remove(item)
        else:
            yield item
