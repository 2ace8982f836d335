"""Running trials in threads, which suits trials that mostly wait. Worker processes use the same loop."""

import threading
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from queue import Empty, SimpleQueue

from bonsai_eval.core.cancel import Cancelled, CancelToken
from bonsai_eval.core.errors import BonsaiError
from bonsai_eval.run.staging.prepare import PreparedRun
from bonsai_eval.run.trials.resources import Resources
from bonsai_eval.run.trials.trial import run_trial
from bonsai_eval.store.rows import PackedTrial

TICK_SECONDS = 0.1


@dataclass(frozen=True, slots=True)
class RunError:
    """A problem outside any trial's verdict, which leaves the run incomplete."""

    cause: str
    at_cost_cap: bool = False  # If so, the sum in `cause` omits requests that were still in flight.


# What workers send to the scheduler. None means that nothing finished within `TICK_SECONDS`.
Update = PackedTrial | RunError | None


def run_trials(
    prepared: PreparedRun,
    resources: Resources,
    next_position: Callable[[], int | None],
    send: Callable[[Update], None],
    shutdown: CancelToken,
) -> None:
    """One thread's loop: run trials until none is left, the run stops or the cost cap is reached."""
    while not shutdown.cancelled and not resources.run_budget.closed_because:
        if (position := next_position()) is None:
            return
        try:
            if in_place := prepared.plan.in_place:
                send(in_place.run_trial(prepared.plan.trial_spec(position), shutdown))
            else:
                send(run_trial(prepared, position, resources, shutdown))
        except Cancelled:
            return
        except Exception as error:
            send(
                RunError(f"trial `{prepared.plan.trial_spec(position).id}` could not be run: {_cause(error)}")
            )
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
    prepared: PreparedRun, resources: Resources, positions: Sequence[int], shutdown: CancelToken
) -> Iterator[Update]:
    pending = iter(positions)
    updates: SimpleQueue[Update | threading.Thread] = SimpleQueue()

    def take_trials() -> None:
        try:
            run_trials(prepared, resources, lambda: next(pending, None), updates.put, shutdown)
        finally:
            updates.put(threading.current_thread())

    working = set(start_threads(min(prepared.plan.jobs, len(positions)), take_trials))
    while working:
        try:
            item = updates.get(timeout=TICK_SECONDS)
        except Empty:
            item = None
        if isinstance(item, threading.Thread):
            working.remove(item)
        else:
            yield item
