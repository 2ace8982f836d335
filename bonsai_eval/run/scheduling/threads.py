"""Running trials in threads of this process: for trials that mostly wait, and inside each worker."""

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

TICK_SECONDS = 0.05


@dataclass(frozen=True, slots=True)
class Halt:
    """Something went wrong outside any trial's verdict, so the run cannot be complete."""

    cause: str
    at_cost_cap: bool = False  # Then `cause` leaves out the requests that were still in flight.


# None is a tick: nothing has finished lately.
News = PackedTrial | Halt | None


def work(
    prepared: PreparedRun,
    resources: Resources,
    next_position: Callable[[], int | None],
    tell: Callable[[News], None],
    shutdown: CancelToken,
) -> None:
    while not shutdown.cancelled and not resources.run_budget.closed_because:
        if (position := next_position()) is None:
            return
        try:
            if in_place := prepared.plan.in_place:
                tell(in_place.run_trial(prepared.plan.trial_spec(position), shutdown))
            else:
                tell(run_trial(prepared, position, resources, shutdown))
        except Cancelled:
            return
        except Exception as error:
            tell(Halt(f"trial `{prepared.plan.trial_spec(position).id}` could not be run: {_cause(error)}"))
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
) -> Iterator[News]:
    pending = iter(positions)
    news: SimpleQueue[News | threading.Thread] = SimpleQueue()

    def take_trials() -> None:
        try:
            work(prepared, resources, lambda: next(pending, None), news.put, shutdown)
        finally:
            news.put(threading.current_thread())

    working = set(start_threads(min(prepared.plan.jobs, len(positions)), take_trials))
    while working:
        try:
            item = news.get(timeout=TICK_SECONDS)
        except Empty:
            item = None
        if isinstance(item, threading.Thread):
            working.remove(item)
        else:
            yield item
