"""The acting phase of a trial: the task's messages, interruptions and time limit, put to its agent."""

import time
from dataclasses import replace

from bonsai_eval.agents.base import Agent, ending_of
from bonsai_eval.agents.builtin.loop import BuiltinAgent, LoopSettings
from bonsai_eval.core.budgets import Violation
from bonsai_eval.core.cancel import Cancelled, CancelToken
from bonsai_eval.core.errors import Fault
from bonsai_eval.core.events import Event, Interrupted
from bonsai_eval.core.messages import Message, human
from bonsai_eval.core.provider import Provider
from bonsai_eval.core.trial import Conduct, Ending
from bonsai_eval.providers.meter import Meter
from bonsai_eval.providers.mock.provider import MockProvider
from bonsai_eval.run.peer import SharedWorkspace
from bonsai_eval.run.plan import Plan, Slot
from bonsai_eval.run.resources import Resources
from bonsai_eval.run.timers import cancel_after
from bonsai_eval.workspace.workspace import Workspace


class Acting:
    def __init__(self, plan: Plan, slot: Slot, workspace: Workspace, resources: Resources) -> None:
        task = self._task = slot.task
        self._workspace = workspace
        self._events: list[Event] = []
        self._pause: CancelToken | None = None
        seed = plan.suite.seed + slot.repetition - 1
        self._meter = Meter(
            self._provider(slot, seed, resources), task.budgets, self._events.append, resources.purse
        )
        window = plan.live.context_window if plan.live else task.mock_context_window_tokens
        settings = LoopSettings(task.profile, task.autonomy, window, episodes=not task.disable_episodes)
        self._agent: Agent = BuiltinAgent(settings, workspace, self._meter, self._events)
        peer = task.shared_workspace_peer
        self._shared = SharedWorkspace(peer, seed + 1, settings, workspace) if peer else None

    def _provider(self, slot: Slot, seed: int, resources: Resources) -> Provider:
        if resources.connection:
            return resources.connection.provider()
        task, script = slot.task, slot.task.script(slot.repetition)
        assert script, "the plan refuses a mock run of a task without a script"
        timed = task.cancel_after_ms is not None or task.budgets.max_duration_ms is not None
        mock = MockProvider(script, seed, on_a_timer=timed)
        self._pause = None if script.pause_step is None else mock.paused
        return mock

    def run(self, started: float, shutdown: CancelToken) -> Conduct:
        """Let the agent work, stop every process of its, and record what it did."""
        limit = self._task.budgets.max_duration_ms
        remaining = None if limit is None else limit + 1 - _milliseconds_since(started)
        with shutdown.child() as cancel, cancel_after(remaining, cancel, "budget"):
            ending = ending_of(self._converse, cancel)
        duration_ms = _milliseconds_since(started)
        if limit is not None and cancel.reason == "budget" and ending.status == "interrupted":
            duration_ms = max(duration_ms, limit + 1)
            spent = Violation("max_duration_ms", limit, duration_ms)
            ending = Ending("error", error=str(spent), spent=spent)
        try:
            changes = self._workspace.freeze()
        except Fault as fault:
            changes, ending = (), replace(ending, status="error", output="", error=str(fault), fault=True)
        peer = self._shared.work(changes) if self._shared else None
        return Conduct(ending, tuple(self._events), changes, duration_ms, peer)

    def _converse(self, cancel: CancelToken) -> str:
        task, agent = self._task, self._agent
        agent.tell(human(task.prompt))
        for text in task.queued_messages:
            agent.tell(Message("user", text, origin="queued"))
        if not task.has_cancel_key:
            return agent.work(cancel)
        reply = self._work_until_interrupted(cancel)
        if self._shared and (reply is not None or not (self._pause and self._pause.cancelled)):
            raise Fault("the script was not at its pause when it was cancelled, so the peer could not run")
        if reply is not None:
            return reply
        self._events.append(Interrupted(resumed=task.resume_after_interruption))
        if not task.resume_after_interruption:
            raise Cancelled
        if self._shared:
            self._shared.let_peer_work(agent, cancel)
        if task.resume_prompt:
            agent.tell(human(task.resume_prompt))
        return agent.work(cancel)

    def _work_until_interrupted(self, cancel: CancelToken) -> str | None:
        """The final reply, or None if the task's own cancel key fired first."""
        task = self._task
        with cancel.child() as token, cancel_after(task.cancel_after_ms, token, "scripted", self._pause):

            def on_attempt(number: int) -> None:
                if number == task.cancel_after_provider_attempts:
                    token.cancel("scripted")

            self._meter.on_attempt = on_attempt
            try:
                return self._agent.work(token)
            except Cancelled:
                cancel.check()
                return None


def _milliseconds_since(started: float) -> int:
    return int(1000 * (time.monotonic() - started))
