"""The acting phase of a trial: the task's messages, interruptions and time limit, put to its agent."""

from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace

from bonsai_eval.agents.base import Agent, ending_of
from bonsai_eval.agents.builtin.loop import BuiltinAgent, LoopSettings
from bonsai_eval.agents.outside.spec import BUILTIN
from bonsai_eval.core.budgets import Violation
from bonsai_eval.core.cancel import Cancelled, CancelToken
from bonsai_eval.core.errors import DiskFilled, Fault
from bonsai_eval.core.events import Event, Interrupted
from bonsai_eval.core.messages import Message, human
from bonsai_eval.core.trial import Conduct, Ending
from bonsai_eval.providers.meter import Meter
from bonsai_eval.providers.mock.provider import MockProvider
from bonsai_eval.run.planning.plan import Plan, Slot
from bonsai_eval.run.trials.conversation import FollowUps
from bonsai_eval.run.trials.peer import SharedWorkspace
from bonsai_eval.run.trials.providers import TrialModel
from bonsai_eval.run.trials.resources import Resources
from bonsai_eval.run.trials.world import fresh_world
from bonsai_eval.workspace.workspace import Workspace


class Acting:
    def __init__(self, plan: Plan, slot: Slot, workspace: Workspace, resources: Resources) -> None:
        task = self._task = slot.task
        self._workspace = workspace
        self._events: list[Event] = []
        self._follow_ups = FollowUps(task)
        self._world = fresh_world(plan, slot)
        self.model = TrialModel(plan, slot, workspace, resources)
        self._meter = Meter(
            self.model.provider, task.budgets, self._events.append, resources.purse, clock=self.model.clock
        )
        settings = LoopSettings(
            task.profile, task.autonomy, self.model.window, not task.disable_episodes, self.model.own_programs
        )
        self._agent: AbstractContextManager[Agent]
        self._builtin = plan.cast.name_for(task) == BUILTIN
        if self._builtin:
            self._agent = nullcontext(
                BuiltinAgent(settings, workspace, self._meter, self._events, self._world)
            )
        else:
            from bonsai_eval.run.trials.outside import outside_agent

            self._agent = outside_agent(
                plan, slot, workspace, resources.gateway, self._meter, self._world, self.model
            )
        peer, seed = task.shared_workspace_peer, plan.suite.seed + slot.repetition
        self._shared = SharedWorkspace(peer, seed, settings, workspace) if peer else None

    def run(self, started: float, shutdown: CancelToken) -> Conduct:
        """Let the agent work, stop every process of its, and record what it did."""
        limit = self._task.budgets.max_duration_ms
        remaining = None if limit is None else limit + 1 - self._milliseconds_since(started)
        with shutdown.child() as cancel, self.model.timer(remaining, cancel, "budget"):
            ending = ending_of(self._act, cancel)
        duration_ms = self._milliseconds_since(started)
        # Only the built-in agent is known to do nothing else while a request of its is held.
        held_ms = 0 if self._builtin else int(1000 * self.model.clock.lost_seconds)
        if limit is not None and cancel.reason == "budget" and ending.status == "interrupted":
            duration_ms = max(duration_ms, limit + 1)
            spent = Violation("max_duration_ms", limit, duration_ms)
            ending = Ending("error", error=str(spent), spent=spent)
        try:
            changes = self._workspace.freeze()
        except Fault as fault:
            machine = not isinstance(fault, DiskFilled)
            changes, ending = (), replace(ending, status="error", output="", error=str(fault), fault=machine)
        peer = self._shared.work(changes) if self._shared else None
        world = self._world.freeze() if self._world else None
        return Conduct(ending, tuple(self._events), changes, duration_ms, peer, world=world, held_ms=held_ms)

    def _act(self, cancel: CancelToken) -> str:
        with self._agent as agent:
            return self._converse(agent, cancel)

    def _converse(self, agent: Agent, cancel: CancelToken) -> str:
        task = self._task
        agent.tell(human(task.prompt))
        for text in task.queued_messages:
            agent.tell(Message("user", text, origin="queued"))
        if not task.has_cancel_key:
            return self._work(agent, cancel)
        reply, pause = self._work_until_interrupted(agent, cancel), self.model.pause
        if self._shared and (reply is not None or not (pause and pause.cancelled)):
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
        return self._work(agent, cancel)

    def _work(self, agent: Agent, cancel: CancelToken) -> str:
        """The reply to the last of the user's messages."""
        reply = agent.work(cancel)
        while (message := self._follow_ups.after(reply)) is not None:
            if isinstance(self.model.provider, MockProvider):
                self.model.provider.follow_up()
            agent.tell(human(message))
            reply = agent.work(cancel)
        return reply

    def _work_until_interrupted(self, agent: Agent, cancel: CancelToken) -> str | None:
        """The final reply, or None if the task's own cancel key fired first."""
        task = self._task
        with cancel.child() as token, self.model.timer(task.cancel_after_ms, token, "scripted"):

            def on_attempt(number: int) -> None:
                if number == task.cancel_after_provider_attempts:
                    token.cancel("scripted")

            self._meter.on_attempt = on_attempt
            try:
                return self._work(agent, token)
            except Cancelled:
                cancel.check()
                return None

    def _milliseconds_since(self, started: float) -> int:
        return max(0, int(1000 * (self.model.clock.now() - started)))  # 429s that overlap are all discounted.
