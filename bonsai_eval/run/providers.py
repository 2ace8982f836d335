"""What answers one trial's agent: a script, a live model or a recording."""

from contextlib import AbstractContextManager

from bonsai_eval.core.cancel import CancelToken, Reason
from bonsai_eval.core.provider import Provider
from bonsai_eval.providers.mock.provider import MockProvider
from bonsai_eval.run.plan import Plan, Slot
from bonsai_eval.run.resources import Resources
from bonsai_eval.run.timers import cancel_after
from bonsai_eval.workspace.workspace import Workspace


class TrialModel:
    def __init__(self, plan: Plan, slot: Slot, workspace: Workspace, resources: Resources) -> None:
        task = slot.task
        self.places: dict[str, str] = {}  # By name: this trial's own paths, addresses and tokens.
        self.pause: CancelToken | None = None  # Fires when a script reaches its pause point.
        self.window = plan.live.context_window if plan.live else task.mock_context_window_tokens
        self.provider: Provider = (
            resources.connection.provider() if resources.connection else self._scripted(plan, slot)
        )

    def _scripted(self, plan: Plan, slot: Slot) -> Provider:
        task, script = slot.task, slot.task.script(slot.repetition)
        assert script, "the plan refuses a mock run of a task without a script"
        timed = task.cancel_after_ms is not None or task.budgets.max_duration_ms is not None
        mock = MockProvider(script, plan.suite.seed + slot.repetition - 1, on_a_timer=timed)
        self.pause = None if script.pause_step is None else mock.paused
        return mock

    def timer(self, ms: int | None, token: CancelToken, reason: Reason) -> AbstractContextManager[None]:
        """Cancel `token` after a time."""
        return cancel_after(ms, token, reason, self.pause if reason == "scripted" else None)
