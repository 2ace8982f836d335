"""Running the trials of a run, or of all an experiment's runs in turn, and committing them as they finish."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, suppress
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

from bonsai_eval.analysis.result import RunResult
from bonsai_eval.core.cancel import CancelToken
from bonsai_eval.core.errors import BonsaiError
from bonsai_eval.core.run import RunInfo
from bonsai_eval.core.trial import TrialSummary
from bonsai_eval.models.meter import RunBudget
from bonsai_eval.run.scheduling.processes import run_in_processes
from bonsai_eval.run.scheduling.threads import TICK_SECONDS, RunError, TrialDone, Update, run_in_threads
from bonsai_eval.run.staging.git_state import GitState
from bonsai_eval.run.staging.prepare import PreparedRun
from bonsai_eval.run.trials.resources import resources_for_all
from bonsai_eval.store.store import Store

if TYPE_CHECKING:
    from bonsai_eval.analysis.baseline import Baseline, Profile
    from bonsai_eval.analysis.confirmation import Confirmation
    from bonsai_eval.run.scheduling.cluster.client import Dispatcher

_Executor = Callable[[Sequence[int], CancelToken], Iterator[Update]]


class OpenRun(NamedTuple):
    """A run that is prepared, with its store open."""

    prepared: PreparedRun
    store: Store
    due: Sequence[int]  # The positions of the trials to run.
    baseline: "Baseline | None"
    git: GitState

    @property
    def profile(self) -> "Profile | None":
        return self.baseline.profile_for(self.store.info) if self.baseline else None

    def so_far(self) -> RunResult:
        return RunResult.of(self.store.info, self.store.summaries(), 0)


class ProgressListener:
    """Receives a run's progress. This base class shows nothing."""

    def begin(self, runs: Sequence[tuple[RunInfo, int]]) -> None:
        """Each run comes with the number of its trials that are due."""

    def confirming(self, confirmation: "Confirmation", to_run: int) -> None:
        """The gate is about to run `to_run` more trials, to confirm a regression."""

    def decided(self, info: RunInfo, skipped: int) -> None:
        """`--until-decided` has stopped this variant."""

    def trial_finished(self, info: RunInfo, trial: TrialSummary) -> None:
        pass

    def end(self) -> None:
        pass


class Scheduler:
    """Runs trials in threads, in processes or on a cluster. It alone writes them to the stores.

    `runs` are an experiment's variants, the control first, or else a single run. threads.py explains jobs.
    """

    def __init__(
        self,
        runs: Sequence[OpenRun],
        run_budget: RunBudget,
        listener: ProgressListener,
        shutdown: CancelToken,
    ) -> None:
        self._runs, self._listener, self._shutdown = runs, listener, shutdown
        self._plan = runs[0].prepared.plan  # For what all variants have in common.
        self._run_budget, self._budgets = run_budget, run_budget.shares(len(runs))
        self._started = time.monotonic()
        self._earlier_ms = [run.store.duration_ms for run in runs]
        self._busy_seconds = [0.0] * len(runs)
        self._stack = ExitStack()
        self._execute: _Executor  # Set only if there is a trial to run.
        self._dispatcher: Dispatcher | None = None
        self._store_failed = self._confirming = False
        self._stop_cause: str | None = None
        self._capped: str | None = None  # The cost cap's message, from a cluster's worker.

    def run(self, on_ready: Callable[[], None]) -> str | None:
        """Run the trials that are due, then any that a gate needs. Returns why it stopped short, if so."""
        options, jobs = self._plan.options, self._jobs()
        with self._stack:
            if active := [run for run in self._runs if run.due or self._unfinished_confirmation(run)]:
                self._execute = self._executor()
            on_ready()
            open_spends = [(run.store, run.store.open_spend()) for run in active if self._plan.live]
            if options.stop_early:
                self._run_until_regressed(jobs)
            elif options.until_decided:
                self._run_until_decided(jobs)
            else:
                self._run_all(jobs)
            for variant, run in enumerate(self._runs):
                if run in active and (confirmation := self._unfinished_confirmation(run)):
                    self._confirm(variant, confirmation)
        lost = self._store_failed or (self._dispatcher and not self._dispatcher.all_spend_known)
        for store, open_spend in () if lost else open_spends:
            with suppress(BonsaiError):  # The spend then stays unknown, and the reports are still written.
                store.close_spend(open_spend)
        return self._stop_cause or self._run_budget.closed_because or self._capped

    def _jobs(self) -> list[int]:
        """The trials that are due, task by task, with the variants in turn."""
        count = len(self._runs)
        jobs = sorted(at * count + variant for variant, run in enumerate(self._runs) for at in run.due)
        if count > 1 and self._plan.live:  # Round by round, so that what a cap leaves covers every task.
            jobs.sort(key=self._round_of)
        return jobs

    def _round_of(self, job: int) -> int:
        return job // len(self._runs) % self._plan.repetitions

    @property
    def _must_stop(self) -> bool:
        return bool(
            self._stop_cause or self._shutdown.cancelled or self._run_budget.closed_because or self._capped
        )

    def _unfinished_confirmation(self, run: OpenRun) -> "Confirmation | None":
        if not (self._plan.live and (profile := run.profile)) or self._store_failed:
            return None
        if run.prepared.regrading:  # Its live model is only a judge.
            return None
        from bonsai_eval.analysis.gate import confirmation_of

        confirmation = confirmation_of(profile, run.so_far())
        return confirmation if confirmation and confirmation.status == "unfinished" else None

    def _confirm(self, variant: int, confirmation: "Confirmation") -> None:
        """Run the gate's confirmation trials. One that is inconclusive is left for `--resume`."""
        plan, store, self._confirming = self._plan, self._runs[variant].store, True
        index = {id: number for number, id in enumerate(store.info.task_ids)}
        tried: set[tuple[str, int]] = set()
        while not self._must_stop and (due := confirmation.due(plan.jobs)) and tried.isdisjoint(due):
            tried.update(due)
            self._listener.confirming(confirmation, len(due))
            positions = (plan.confirmation_position(index[id], repetition) for id, repetition in due)
            self._run_all([position * len(self._runs) + variant for position in positions])
            if not self._store_failed:
                confirmation = confirmation.after(store.confirmations())

    def _rounds(self, jobs: Sequence[int]) -> Iterator[int]:
        """Run one repetition of every task at a time. After each but the last, yield how many are done."""
        repetitions, count = self._plan.repetitions, len(self._runs)
        rounds: list[list[int]] = [[] for _ in range(repetitions)]
        for job in jobs:
            rounds[self._round_of(job)].append(job)
        for number, members in enumerate(rounds, 1):
            last = [run.store.info.decided_after or repetitions for run in self._runs]
            self._run_all([job for job in members if number <= last[job % count]])
            if self._must_stop or number == repetitions:
                return
            yield number

    def _run_until_regressed(self, jobs: Sequence[int]) -> None:
        """For `--stop-early`."""
        from bonsai_eval.analysis.early_stop import EarlyStop

        (run,), repetitions = self._runs, self._plan.repetitions
        assert run.profile, "the options refuse --stop-early without a baseline"
        early_stop = EarlyStop(run.profile, run.store.info)
        for done in self._rounds(jobs):
            if early_stop.regression_established(run.store.summaries(), done):
                self._stop_cause = f"a regression was established after {done} of {repetitions} repetitions"
                return

    def _run_until_decided(self, jobs: Sequence[int]) -> None:
        """For `--until-decided`: stop each rival at its verdict, and the control with the last of them."""
        from bonsai_eval.analysis.experiment import is_decided

        control, *rivals = self._runs
        # A resume must not stop a variant at a round that stored trials have already gone past.
        reached = max((trial.repetition for run in self._runs for trial in run.store.summaries()), default=0)
        for done in self._rounds(jobs):
            if done < reached or control.store.info.decided_after:
                continue
            theirs = control.so_far()
            for rival in (run for run in rivals if not run.store.info.decided_after):
                if is_decided(theirs, rival.so_far(), done, len(self._runs)):
                    self._stop_variant(rival, done)
            if all(run.store.info.decided_after for run in rivals):
                self._stop_variant(control, done)

    def _stop_variant(self, run: OpenRun, rounds: int) -> None:
        run.store.stop_after(rounds)
        self._listener.decided(run.store.info, (self._plan.repetitions - rounds) * len(self._plan.tasks))

    def _run_all(self, jobs: Sequence[int]) -> None:
        """Run these trials. Those that finish together share a commit, and are announced after it."""
        if not jobs:
            return
        finished: list[TrialDone] = []
        committed = time.monotonic()
        with self._shutdown.child() as stop, ExitStack() as ending:
            # An exception here, such as a caller's KeyboardInterrupt, must not leave trials spending.
            ending.callback(stop.cancel, "shutdown")
            for update in self._execute(jobs, stop):
                if isinstance(update, RunError) and update.at_cost_cap:
                    self._capped = update.cause
                elif isinstance(update, RunError):
                    self._stop_cause = self._stop_cause or update.cause
                elif update:
                    finished.append(update)
                    self._busy_seconds[update.job % len(self._runs)] += update.seconds
                if time.monotonic() - committed >= TICK_SECONDS:
                    self._commit(finished, stop)
                    finished, committed = [], time.monotonic()
            self._commit(finished, stop)

    def _executor(self) -> _Executor:
        runs, plan = [run.prepared for run in self._runs], self._plan
        if plan.options.on_cluster:
            from bonsai_eval.run.scheduling.cluster.client import Dispatcher, connected

            client = self._stack.enter_context(connected(runs[0]))
            self._dispatcher = Dispatcher(client, runs, self._budgets)
            return self._stack.enter_context(closing(self._dispatcher)).run
        if not (plan.live or plan.recordings or plan.in_place) and min(plan.jobs, len(plan) * len(runs)) > 1:
            return partial(run_in_processes, runs)
        return partial(
            run_in_threads, runs, self._stack.enter_context(resources_for_all(runs, self._budgets))
        )

    def _commit(self, finished: list[TrialDone], stop: CancelToken) -> None:
        count = len(self._runs)
        try:
            for variant, run in enumerate(self._runs):
                self._save_spend(variant)
                run.git.save()
                if trials := [done.trial for done in finished if done.job % count == variant]:
                    run.store.add(trials, self._duration_ms(variant))
        except BonsaiError as error:
            self._stop_cause, self._store_failed = str(error), True
            stop.cancel("shutdown")
            return
        for done in finished:
            self._listener.trial_finished(self._runs[done.job % count].store.info, done.trial.summary)

    def _duration_ms(self, variant: int) -> int:
        """A run's wall time. Variants divide theirs by how long each kept the workers busy."""
        if self._confirming:  # The duration is one of the run's totals, which leave out confirmation trials.
            return self._runs[variant].store.duration_ms
        share = self._busy_seconds[variant] / sum(self._busy_seconds)
        return self._earlier_ms[variant] + round(1000 * share * (time.monotonic() - self._started))

    def _save_spend(self, variant: int) -> None:
        store, charges = self._runs[variant].store, self._budgets[variant].take_unsaved()
        if charges and (self._plan.live or self._plan.recordings):
            store.add_spend(sum(micros or 0 for micros in charges))
            if None in charges:
                store.add_spend(None)
