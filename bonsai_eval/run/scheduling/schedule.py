"""Running a staged plan's trials, and committing them to the store as they finish."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, suppress
from functools import partial
from typing import TYPE_CHECKING

from bonsai_eval.analysis.baseline import Profile
from bonsai_eval.analysis.sequential import EarlyStop
from bonsai_eval.core.cancel import CancelToken
from bonsai_eval.core.errors import BonsaiError
from bonsai_eval.core.trial import TrialSummary
from bonsai_eval.providers.purse import Purse
from bonsai_eval.run.scheduling.processes import run_in_processes
from bonsai_eval.run.scheduling.threads import TICK_SECONDS, Halt, News, run_in_threads
from bonsai_eval.run.staging.stage import Stage
from bonsai_eval.run.trials.resources import resources_for
from bonsai_eval.store.rows import PackedTrial
from bonsai_eval.store.store import Store

if TYPE_CHECKING:
    from bonsai_eval.run.scheduling.cluster.dispatch import Dispatcher

OnTrial = Callable[[TrialSummary], None]
_WayToRun = Callable[[Sequence[int], CancelToken], Iterator[News]]


class Scheduler:
    def __init__(
        self, stage: Stage, store: Store, purse: Purse, on_trial: OnTrial, shutdown: CancelToken
    ) -> None:
        self._stage, self._store, self._on_trial, self._shutdown = stage, store, on_trial, shutdown
        self._purse = purse
        self._zero = time.monotonic() - store.duration_ms / 1000
        self._stack = ExitStack()
        self._news: _WayToRun  # Made ready only if a trial is due.
        self._dispatcher: Dispatcher | None = None
        self._store_failed = False
        self._halt: str | None = None
        self._capped: str | None = None  # As a cluster's worker saw it.

    def run(
        self, positions: Sequence[int], profile: Profile | None, on_ready: Callable[[], None]
    ) -> str | None:
        """Run these trials. Returns why the run stopped short, if it did."""
        with self._stack:
            if positions:
                self._news = self._way_to_run()
            on_ready()
            unsettled = self._store.open_spend() if positions and self._stage.plan.live else None
            if profile and self._stage.plan.options.stop_early:
                self._run_in_rounds(positions, EarlyStop(profile, self._store.info))
            else:
                self._run_all(positions)
        lost = self._store_failed or (self._dispatcher and not self._dispatcher.all_spend_known)
        if unsettled and not lost:
            with suppress(BonsaiError):  # The spend then stays unknown, and the reports are still written.
                self._store.close_spend(unsettled)
        return self._halt or self._purse.closed_because or self._capped

    def _run_in_rounds(self, positions: Sequence[int], early_stop: EarlyStop) -> None:
        repetitions = self._stage.plan.repetitions
        rounds: list[list[int]] = [[] for _ in range(repetitions)]
        for position in positions:
            rounds[position % repetitions].append(position)
        for done, members in enumerate(rounds, 1):
            self._run_all(members)
            if self._halt or self._shutdown.cancelled or self._purse.closed_because or self._capped:
                return
            if done < repetitions and early_stop.regression_established(self._store.summaries(), done):
                self._halt = f"a regression was established after {done} of {repetitions} repetitions"
                return

    def _run_all(self, positions: Sequence[int]) -> None:
        """Trials that finish within one tick share a commit. None is announced before it is durable."""
        if not positions:
            return
        batch: list[PackedTrial] = []
        committed = time.monotonic()
        with self._shutdown.child() as stop, ExitStack() as ending:
            # An exception here, such as a caller's KeyboardInterrupt, must not leave trials spending.
            ending.callback(stop.cancel, "shutdown")
            for news in self._news(positions, stop):
                if isinstance(news, Halt) and news.at_cost_cap:
                    self._capped = news.cause
                elif isinstance(news, Halt):
                    self._halt = self._halt or news.cause
                elif news:
                    batch.append(news)
                if time.monotonic() - committed >= TICK_SECONDS:
                    self._commit(batch, stop)
                    batch, committed = [], time.monotonic()
            self._commit(batch, stop)

    def _way_to_run(self) -> _WayToRun:
        stage, plan = self._stage, self._stage.plan
        if plan.options.on_cluster:
            from bonsai_eval.run.scheduling.cluster.client import connected
            from bonsai_eval.run.scheduling.cluster.dispatch import Dispatcher

            client = self._stack.enter_context(connected(stage))
            self._dispatcher = Dispatcher(client, stage, self._purse)
            return self._stack.enter_context(closing(self._dispatcher)).run
        if not (plan.live or plan.recordings) and min(plan.jobs, len(plan)) > 1:
            return partial(run_in_processes, stage)
        return partial(run_in_threads, stage, self._stack.enter_context(resources_for(stage, self._purse)))

    def _commit(self, batch: list[PackedTrial], stop: CancelToken) -> None:
        try:
            self._save_spend()
            if batch:
                self._store.add(batch, round(1000 * (time.monotonic() - self._zero)))
        except BonsaiError as error:
            self._halt, self._store_failed = str(error), True
            stop.cancel("shutdown")
            return
        for trial in batch:
            self._on_trial(trial.summary)

    def _save_spend(self) -> None:
        charges = self._purse.take_unsaved()
        if charges and (self._stage.plan.live or self._stage.plan.recordings):
            self._store.add_spend(sum(micros or 0 for micros in charges))
            if None in charges:
                self._store.add_spend(None)
