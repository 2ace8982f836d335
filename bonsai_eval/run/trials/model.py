"""The model for one trial: a script, a live model or a recording."""

import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from typing import TYPE_CHECKING

from bonsai_eval.core.cancel import CancelToken, Reason
from bonsai_eval.core.provider import Provider
from bonsai_eval.core.trial import AgentResult, Trial
from bonsai_eval.models.meter import TrialClock
from bonsai_eval.models.mock import MockProvider
from bonsai_eval.run.planning.plan import Plan, TrialSpec
from bonsai_eval.run.trials.resources import Resources
from bonsai_eval.workspace.workspace import Workspace

if TYPE_CHECKING:
    from bonsai_eval.run.trials.recordings import TrialRecording

_SHORTEST_WAIT_SECONDS = 0.01  # Avoids a busy loop while the clock is paused just before the deadline.


class TrialModel:
    """Holds a trial's provider, clock and timers, so that the rest of the trial is alike in every mode."""

    def __init__(self, plan: Plan, trial_spec: TrialSpec, workspace: Workspace, resources: Resources) -> None:
        self._task, self._replaying = trial_spec.task, plan.options.mode == "replay"
        self.places: dict[str, str] = {}  # This trial's paths, addresses and tokens, which recordings mask.
        self.clock = TrialClock()
        self.pause: CancelToken | None = None  # Fires when a script reaches its pause point.
        self.window = plan.live.context_window if plan.live else trial_spec.task.mock_context_window_tokens
        self.own_programs = plan.isolation.kind != "none"  # Whether `balanced` runs the project's programs.
        self.stand_ins: Mapping[
            str, str
        ] = {}  # Made-up values for the recorded agent's secrets that are unset.
        self._recording: TrialRecording | None = None
        if plan.options.record or self._replaying:
            from bonsai_eval.run.trials.recordings import recording_for

            self._recording = recording_for(
                plan, trial_spec, workspace, resources, self.places, self.own_programs
            )
            self.window, self.own_programs = self._recording.window, self._recording.own_programs
            self.stand_ins = self._recording.stand_ins
        live = resources.connection.provider() if resources.connection else None
        if live and resources.other_models:
            live = resources.other_models.beside(live)
        self.prompt_lost = False
        self.provider = (
            self._recording.provider(live, {})
            if self._recording
            else live or self._scripted(plan, trial_spec)
        )

    @property
    def wire_proven(self) -> bool:
        """Whether a recording shows that the agent speaks its provider's wire format."""
        return bool(self._recording and self._recording.wire_proven)

    @property
    def recorded_models(self) -> list[str] | None:
        """In a replay, the models that served the agent beside the run's, if the recording says."""
        return self._recording.other_models if self._recording else None

    def _scripted(self, plan: Plan, trial_spec: TrialSpec) -> Provider:
        task, script = trial_spec.task, trial_spec.task.script(trial_spec.repetition)
        assert script, "the plan refuses a mock run of a task without a script"
        timed = task.cancel_after_ms is not None or task.budgets.max_duration_ms is not None
        mock = MockProvider(script, plan.suite.seed + trial_spec.repetition - 1, on_a_timer=timed)
        self.pause = None if script.pause_step is None else mock.paused
        return mock

    def for_judge(self, live: Provider, choice: Mapping[str, str]) -> Provider:
        return self._recording.provider(live, choice) if self._recording else live

    @contextmanager
    def timer(self, ms: int | None, token: CancelToken, reason: Reason) -> Iterator[None]:
        """Cancel `token` after a time. A replay runs at another speed, so there the recording says when."""
        scripted = reason == "scripted"
        limit = self._task.cancel_after_ms if scripted else self._task.budgets.max_duration_ms
        with ExitStack() as stack:
            if self._recording and limit is not None:
                stack.enter_context(self._recording.timing(reason, limit, token))
            if not (scripted and self._replaying):
                pause = self.pause if scripted else None
                stack.enter_context(cancel_after(ms, token, reason, pause, self.clock.now))
            yield

    def close(self, agent_result: AgentResult) -> AgentResult:
        """Check a trial against its script or its recording. Call it once the judges are done."""
        if self.prompt_lost:
            return replace(agent_result, prompt_lost=True)
        return self._recording.close(agent_result) if self._recording else agent_result

    def save(self, trial: Trial, fault: str | None) -> None:
        """Write the recording, if one is being made. `fault` is what kept the agent from finishing."""
        if self._recording:
            self._recording.save(trial, fault)


@contextmanager
def cancel_after(
    milliseconds: int | None,
    token: CancelToken,
    reason: Reason,
    not_before: CancelToken | None = None,
    now: Callable[[], float] = time.monotonic,
) -> Iterator[None]:
    """Cancel `token` if the block lasts longer than `milliseconds`.

    The cancellation also waits for `not_before`, so a script reaches its pause even on a busy machine.
    """
    if milliseconds is None:
        yield
        return
    over, end = CancelToken(), now() + milliseconds / 1000

    def watch() -> None:
        wait = max(milliseconds, 0) / 1000
        while not over.wait(min(wait, threading.TIMEOUT_MAX)) and (left := end - now()) > 0:
            wait = max(left, _SHORTEST_WAIT_SECONDS)
        if over.cancelled:
            return
        if not_before is None:
            token.cancel(reason)
            return
        with not_before.on_cancel(lambda: token.cancel(reason)):
            over.wait()

    threading.Thread(target=watch, daemon=True).start()
    try:
        yield
    finally:
        over.cancel("shutdown")
