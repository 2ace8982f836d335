"""The acting phase of a trial: the task's messages, interruptions and time limit, put to its agent.

MERGED: What the user says after each of the agent's final replies.

MERGED: Giving a trial its world.
"""

import re
from collections import deque
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from typing import TYPE_CHECKING

from bonsai_eval.agents.base import Agent, ending_of
from bonsai_eval.agents.builtin.loop import BuiltinAgent, LoopSettings
from bonsai_eval.agents.outside.spec import BUILTIN
from bonsai_eval.core.budgets import Violation
from bonsai_eval.core.cancel import Cancelled, CancelToken
from bonsai_eval.core.errors import DiskFilled, Fault
from bonsai_eval.core.events import Event, Interrupted
from bonsai_eval.core.messages import Message, human
from bonsai_eval.core.trial import AgentResult, Ending
from bonsai_eval.models.meter import Meter
from bonsai_eval.models.mock.provider import MockProvider
from bonsai_eval.run.planning.plan import Plan, TrialSpec
from bonsai_eval.run.trials.model import TrialModel
from bonsai_eval.run.trials.peer import SharedWorkspace
from bonsai_eval.run.trials.resources import Resources
from bonsai_eval.suite.task import Task
from bonsai_eval.workspace.workspace import Workspace

if TYPE_CHECKING:
    from bonsai_eval.worlds.live import LiveWorld

# A question mark that ends a sentence, perhaps inside quotes, brackets or emphasis.
_QUESTION = re.compile("[?\uff1f][\"'\u201d)*_]*(?:\\s|$)")
_CODE = re.compile(r"```.*?```|`[^`\n]*`", re.DOTALL)
_CHOICE = re.compile(r"\s*(?:[-*]|\w[.)])\s")
_TAIL_CHARS = 4000


class FollowUps:
    def __init__(self, task: Task) -> None:
        self._turns = deque(task.turns)
        self._auto_reply = task.auto_reply
        self._auto_replies_left = task.max_auto_replies

    def after(self, reply: str) -> str | None:
        """A question is answered before the next turn is sent. None ends the conversation."""
        if self._auto_reply and self._auto_replies_left and asks(reply):
            self._auto_replies_left -= 1
            return self._auto_reply
        return self._turns.popleft() if self._turns else None


def asks(reply: str) -> bool:
    """Whether the last paragraph, or the one before a closing list of choices, holds a question."""
    paragraphs = re.split(r"\n\s*\n", _CODE.sub("code", reply[-_TAIL_CHARS:]).strip())
    while len(paragraphs) > 1 and _CHOICE.match(paragraphs[-1]) and not _QUESTION.search(paragraphs[-1]):
        paragraphs.pop()
    return bool(_QUESTION.search(paragraphs[-1]))


def fresh_world(plan: Plan, trial_spec: TrialSpec) -> "LiveWorld | None":
    task, suite = trial_spec.task, plan.suite
    if task.world is None:
        return None
    from bonsai_eval.worlds.live import LiveWorld

    # A confirmation trial gets one of the worlds that the baseline saw.
    seed = suite.seed + (trial_spec.repetition - 1) % plan.repetitions
    return LiveWorld(task.world, suite.folder, seed, read_only=task.autonomy == "ask")


class Acting:
    def __init__(self, plan: Plan, trial_spec: TrialSpec, workspace: Workspace, resources: Resources) -> None:
        task = self._task = trial_spec.task
        self._workspace = workspace
        self._events: list[Event] = []
        self._follow_ups = FollowUps(task)
        self._world = fresh_world(plan, trial_spec)
        self.model = TrialModel(plan, trial_spec, workspace, resources)
        self._meter = Meter(
            self.model.provider,
            task.budgets,
            self._events.append,
            resources.run_budget,
            clock=self.model.clock,
        )
        settings = LoopSettings(
            task.profile, task.autonomy, self.model.window, not task.disable_episodes, self.model.own_programs
        )
        self._agent: AbstractContextManager[Agent]
        self._builtin = plan.agents.name_for(task) == BUILTIN
        if self._builtin:
            self._agent = nullcontext(
                BuiltinAgent(settings, workspace, self._meter, self._events, self._world)
            )
        else:
            from bonsai_eval.run.trials.outside import outside_agent

            self._agent = outside_agent(
                plan, trial_spec, workspace, resources.gateway, self._meter, self._world, self.model
            )
        peer, seed = task.shared_workspace_peer, plan.suite.seed + trial_spec.repetition
        self._shared = SharedWorkspace(peer, seed, settings, workspace) if peer else None

    def run(self, started: float, shutdown: CancelToken) -> AgentResult:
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
        return AgentResult(
            ending, tuple(self._events), changes, duration_ms, peer, world=world, held_ms=held_ms
        )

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
