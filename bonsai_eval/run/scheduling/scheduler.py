"""Running a prepared run's trials, and committing them to the store as they finish."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, suppress
from functools import partial
from typing import TYPE_CHECKING

from bonsai_eval.analysis.result import RunResult
from bonsai_eval.core.cancel import CancelToken
from bonsai_eval.core.errors import BonsaiError
from bonsai_eval.core.run import RunInfo
from bonsai_eval.core.trial import TrialSummary
from bonsai_eval.models.meter import RunBudget
from bonsai_eval.run.scheduling.processes import run_in_processes
from bonsai_eval.run.scheduling.threads import TICK_SECONDS, RunError, Update, run_in_threads
from bonsai_eval.run.staging.prepare import PreparedRun
from bonsai_eval.run.trials.resources import resources_for
from bonsai_eval.store.rows import PackedTrial
from bonsai_eval.store.store import Store

if TYPE_CHECKING:
    from bonsai_eval.analysis.baseline import Profile
    from bonsai_eval.analysis.confirmation import Confirmation
    from bonsai_eval.run.scheduling.cluster.client import Dispatcher

_Executor = Callable[[Sequence[int], CancelToken], Iterator[Update]]


class ProgressListener:
    """Receives a run's progress. This base class shows nothing."""

    def begin(self, info: RunInfo, to_run: int) -> None:
        pass

    def confirming(self, confirmation: "Confirmation", to_run: int) -> None:
        """The gate is about to run `to_run` more trials, to confirm a regression."""

    def trial_finished(self, trial: TrialSummary) -> None:
        pass

    def end(self) -> None:
        pass


class Scheduler:
    """Runs trials in threads, in processes or on a cluster. It alone writes them to the store."""

    def __init__(
        self,
        prepared: PreparedRun,
        store: Store,
        run_budget: RunBudget,
        listener: ProgressListener,
        shutdown: CancelToken,
    ) -> None:
        self._prepared, self._store, self._listener, self._shutdown = prepared, store, listener, shutdown
        self._run_budget = run_budget
        self._started = time.monotonic() - store.duration_ms / 1000
        self._stack = ExitStack()
        self._execute: _Executor  # Set only if there is a trial to run.
        self._dispatcher: Dispatcher | None = None
        self._store_failed = self._confirming = False
        self._stop_cause: str | None = None
        self._capped: str | None = None  # The cost cap's message, from a cluster's worker.

    def run(
        self, positions: Sequence[int], profile: "Profile | None", on_ready: Callable[[], None]
    ) -> str | None:
        """Run these trials, then any that the gate needs. Returns why the run stopped short, if it did."""
        with self._stack:
            if any_due := bool(positions or self._unfinished_confirmation(profile)):
                self._execute = self._executor()
            on_ready()
            open_spend = self._store.open_spend() if any_due and self._prepared.plan.live else None
            if profile and self._prepared.plan.options.stop_early:
                self._run_in_rounds(positions, profile)
            else:
                self._run_all(positions)
            if any_due and (confirmation := self._unfinished_confirmation(profile)):
                self._confirm(confirmation)
        lost = self._store_failed or (self._dispatcher and not self._dispatcher.all_spend_known)
        if open_spend and not lost:
            with suppress(BonsaiError):  # The spend then stays unknown, and the reports are still written.
                self._store.close_spend(open_spend)
        return self._stop_cause or self._run_budget.closed_because or self._capped

    @property
    def _must_stop(self) -> bool:
        return bool(
            self._stop_cause or self._shutdown.cancelled or self._run_budget.closed_because or self._capped
        )

    def _unfinished_confirmation(self, profile: "Profile | None") -> "Confirmation | None":
        if not (profile and self._prepared.plan.live) or self._store_failed:
            return None
        from bonsai_eval.analysis.gate import confirmation_of

        confirmation = confirmation_of(profile, RunResult.of(self._store.info, self._store.summaries(), 0))
        return confirmation if confirmation and confirmation.status == "unfinished" else None

    def _confirm(self, confirmation: "Confirmation") -> None:
        """Run the gate's confirmation trials. One that is inconclusive is left for `--resume`."""
        plan, self._confirming = self._prepared.plan, True
        index = {id: number for number, id in enumerate(self._store.info.task_ids)}
        tried: set[tuple[str, int]] = set()
        while not self._must_stop and (due := confirmation.due(plan.jobs)) and tried.isdisjoint(due):
            tried.update(due)
            self._listener.confirming(confirmation, len(due))
            self._run_all([plan.confirmation_position(index[id], repetition) for id, repetition in due])
            if not self._store_failed:
                confirmation = confirmation.after(self._store.confirmations())

    def _run_in_rounds(self, positions: Sequence[int], profile: "Profile") -> None:
        """For `--stop-early`: run one repetition of every task at a time, and test after each."""
        from bonsai_eval.analysis.early_stop import EarlyStop

        early_stop, repetitions = EarlyStop(profile, self._store.info), self._prepared.plan.repetitions
        rounds: list[list[int]] = [[] for _ in range(repetitions)]
        for position in positions:
            rounds[position % repetitions].append(position)
        for done, members in enumerate(rounds, 1):
            self._run_all(members)
            if self._must_stop:
                return
            if done < repetitions and early_stop.regression_established(self._store.summaries(), done):
                self._stop_cause = f"a regression was established after {done} of {repetitions} repetitions"
                return

    def _run_all(self, positions: Sequence[int]) -> None:
        """Run these trials. Those that finish together share a commit, and are announced after it."""
        if not positions:
            return
        batch: list[PackedTrial] = []
        committed = time.monotonic()
        with self._shutdown.child() as stop, ExitStack() as ending:
            # An exception here, such as a caller's KeyboardInterrupt, must not leave trials spending.
            ending.callback(stop.cancel, "shutdown")
            for update in self._execute(positions, stop):
                if isinstance(update, RunError) and update.at_cost_cap:
                    self._capped = update.cause
                elif isinstance(update, RunError):
                    self._stop_cause = self._stop_cause or update.cause
                elif update:
                    batch.append(update)
                if time.monotonic() - committed >= TICK_SECONDS:
                    self._commit(batch, stop)
                    batch, committed = [], time.monotonic()
            self._commit(batch, stop)

    def _executor(self) -> _Executor:
        prepared, plan = self._prepared, self._prepared.plan
        if plan.options.on_cluster:
            from bonsai_eval.run.scheduling.cluster.client import Dispatcher, connected

            client = self._stack.enter_context(connected(prepared))
            self._dispatcher = Dispatcher(client, prepared, self._run_budget)
            return self._stack.enter_context(closing(self._dispatcher)).run
        if not (plan.live or plan.recordings or plan.in_place) and min(plan.jobs, len(plan)) > 1:
            return partial(run_in_processes, prepared)
        return partial(
            run_in_threads, prepared, self._stack.enter_context(resources_for(prepared, self._run_budget))
        )

    def _commit(self, batch: list[PackedTrial], stop: CancelToken) -> None:
        try:
            self._save_spend()
            if batch:
                elapsed_ms = round(1000 * (time.monotonic() - self._started))
                # The run's duration is one of its totals, which leave out confirmation trials.
                self._store.add(batch, self._store.duration_ms if self._confirming else elapsed_ms)
        except BonsaiError as error:
            self._stop_cause, self._store_failed = str(error), True
            stop.cancel("shutdown")
            return
        for trial in batch:
            self._listener.trial_finished(trial.summary)

    def _save_spend(self) -> None:
        charges = self._run_budget.take_unsaved()
        if charges and (self._prepared.plan.live or self._prepared.plan.recordings):
            self._store.add_spend(sum(micros or 0 for micros in charges))
            if None in charges:
                self._store.add_spend(None)
