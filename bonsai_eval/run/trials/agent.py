"""The acting phase of a trial: starting the task's agent and sending it the user's messages."""

import re
from collections import deque
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

from bonsai_eval.agents.base import Agent, ending_of
from bonsai_eval.agents.builtin.loop import BuiltinAgent, LoopSettings
from bonsai_eval.core.budgets import Violation
from bonsai_eval.core.cancel import Cancelled, CancelToken
from bonsai_eval.core.errors import DiskFilled, Fault
from bonsai_eval.core.events import Event, Interrupted
from bonsai_eval.core.messages import Message, human
from bonsai_eval.core.trial import AgentResult, Ending
from bonsai_eval.models.meter import Meter
from bonsai_eval.models.mock import MockProvider
from bonsai_eval.run.planning.plan import Plan, TrialSpec
from bonsai_eval.run.trials.model import TrialModel
from bonsai_eval.run.trials.resources import Resources
from bonsai_eval.suite.task import Task
from bonsai_eval.workspace.workspace import Workspace

if TYPE_CHECKING:
    from bonsai_eval.run.trials.peer import SharedWorkspace
    from bonsai_eval.run.trials.user import UserPlayer
    from bonsai_eval.worlds.live import LiveWorld

# A question mark that ends a sentence, perhaps inside quotes, brackets or emphasis.
_QUESTION = re.compile("[?\uff1f][\"'\u201d)*_]*(?:\\s|$)")
_CODE = re.compile(r"```.*?```|`[^`\n]*`", re.DOTALL)
_CHOICE = re.compile(r"\s*(?:[-*]|\w[.)])\s")
_TAIL_CHARS = 4000


def run_agent(
    plan: Plan,
    trial_spec: TrialSpec,
    workspace: Workspace,
    resources: Resources,
    model: TrialModel,
    started: float,
    shutdown: CancelToken,
) -> AgentResult:
    """Let the task's agent work, stop all its processes, and return what it did.

    `started` is the trial's start by `time.monotonic`, from which `max_duration_ms` counts.
    """
    task = trial_spec.task
    events: list[Event] = []
    world = fresh_world(plan, trial_spec)
    meter = Meter(model.provider, task.budgets, events.append, resources.run_budget, clock=model.clock)
    settings = LoopSettings(
        task.profile, task.autonomy, model.window, not task.disable_episodes, model.own_programs
    )
    start = partial(BuiltinAgent, settings, workspace, meter, events, world)
    setup = None
    if installed := plan.agents.installed.get(plan.agents.name_for(task)):
        from bonsai_eval.run.trials.setup import TrialSetup

        setup = TrialSetup(installed, workspace, model)
    builtin = installed is None or installed.program.builtin
    offered: dict[str, list[str]] = setup.offered if setup else {}
    shared = None
    if peer := task.shared_workspace_peer:
        from bonsai_eval.run.trials.peer import SharedWorkspace

        shared = SharedWorkspace(peer, plan.suite.seed + trial_spec.repetition, settings, workspace)
    user = None
    if task.user:
        from bonsai_eval.run.trials.user import UserPlayer

        user = UserPlayer(task.user, task.prompt, plan, resources, model)
    conversation = _Conversation(task, model, meter, events, shared, user)

    def converse(cancel: CancelToken) -> str:
        starting: AbstractContextManager[Agent]
        if setup is None:
            workspace.start(cancel)
            starting = nullcontext(start())
        elif builtin:
            read_only = task.autonomy == "ask" and plan.isolation.kind == "bwrap"
            starting = setup.builtin(start, cancel, world.operations if world else (), read_only=read_only)
        else:
            from bonsai_eval.run.trials.outside import outside_agent

            starting = outside_agent(
                plan, trial_spec, workspace, resources.gateway, meter, world, model, setup, cancel
            )
        with starting as agent:
            if isinstance(agent, BuiltinAgent) and (setup or any(g.type == "events" for g in task.graders)):
                offered.update(
                    (tool.name, list(tool.parameters.get("properties", ()))) for tool in agent.tools
                )
            return conversation.run(agent, cancel)

    ending, duration_ms = _within_time_limit(converse, task.budgets.max_duration_ms, model, started, shutdown)
    # An outside agent may have gone on working while the rate limiter held one of its requests.
    held_ms = 0 if builtin else int(1000 * (model.clock.lost_seconds - (user.seconds if user else 0)))
    try:
        changes = workspace.freeze()
    except Fault as fault:
        machine = not isinstance(fault, DiskFilled)
        changes, ending = (), replace(ending, status="error", output="", error=str(fault), fault=machine)
    peer_work = shared.work(changes) if shared else None
    final_world = world.freeze() if world else None
    result = AgentResult(
        ending, tuple(events), changes, duration_ms, peer_work, world=final_world, held_ms=held_ms
    )
    result.offered = offered or None
    result.refused_hosts = tuple(sorted(workspace.refused_hosts))
    if user or sum(message.role == "user" for message in conversation.said) > 1:
        result.conversation = tuple(conversation.said)
        result.user = user.record(conversation.said) if user else None
    return setup.noted(result) if setup else result


def _within_time_limit(
    work: Callable[[CancelToken], str],
    limit_ms: int | None,
    model: TrialModel,
    started: float,
    shutdown: CancelToken,
) -> tuple[Ending, int]:
    """Run `work` until it ends or `max_duration_ms` passes. Returns its ending and the trial's duration."""

    def elapsed_ms() -> int:
        # The clock subtracts each wait for a rate limit, so waits that overlap can make this negative.
        return max(0, int(1000 * (model.clock.now() - started)))

    remaining = None if limit_ms is None else limit_ms + 1 - elapsed_ms()
    with shutdown.child() as cancel, model.timer(remaining, cancel, "budget"):
        ending = ending_of(work, cancel)
    duration_ms = elapsed_ms()
    if limit_ms is not None and cancel.reason == "budget" and ending.status == "interrupted":
        duration_ms = max(duration_ms, limit_ms + 1)
        spent = Violation("max_duration_ms", limit_ms, duration_ms)
        ending = Ending("error", error=str(spent), spent=spent)
    return ending, duration_ms


class _Conversation:
    """Plays the user's side of a trial: the prompt, later messages, and any scripted interruption."""

    def __init__(
        self,
        task: Task,
        model: TrialModel,
        meter: Meter,
        events: list[Event],
        shared: "SharedWorkspace | None",
        user: "UserPlayer | None",
    ) -> None:
        self._task, self._model, self._meter, self._events = task, model, meter, events
        self._shared, self._user = shared, user
        self._follow_ups = FollowUps(task)
        self.said: list[Message] = []  # The user's messages and the agent's final replies.

    def run(self, agent: Agent, cancel: CancelToken) -> str:
        """Returns the agent's last reply."""
        task = self._task
        self._tell(agent, human(task.prompt))
        for text in task.queued_messages:
            self._tell(agent, Message("user", text, origin="queued"))
        if not task.has_cancel_key:
            return self._work(agent, cancel)
        reply, pause = self._work_until_interrupted(agent, cancel), self._model.pause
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
            self._tell(agent, human(task.resume_prompt))
        return self._work(agent, cancel)

    def _tell(self, agent: Agent, message: Message) -> None:
        self.said.append(message)
        agent.tell(message)

    def _work(self, agent: Agent, cancel: CancelToken, agents_own: CancelToken | None = None) -> str:
        """Let the agent work, sending each follow-up message in turn. Returns its last reply.

        `agents_own` interrupts the agent, and not a simulated user.
        """
        while True:
            reply = agent.work(agents_own or cancel)
            self.said.append(Message("assistant", reply))
            message = self._user.after(reply, cancel) if self._user else self._follow_ups.after(reply)
            if message is None:
                return reply
            if isinstance(self._model.provider, MockProvider):
                self._model.provider.follow_up()
            self._tell(agent, human(message))

    def _work_until_interrupted(self, agent: Agent, cancel: CancelToken) -> str | None:
        """The final reply, or None if the task's `cancel_after_*` setting interrupted the agent first."""
        task = self._task
        with cancel.child() as token, self._model.timer(task.cancel_after_ms, token, "scripted"):

            def on_attempt(number: int) -> None:
                if number == task.cancel_after_provider_attempts:
                    token.cancel("scripted")

            self._meter.on_attempt = on_attempt
            try:
                return self._work(agent, cancel, token)
            except Cancelled:
                cancel.check()
                return None


class FollowUps:
    """The user's messages after the prompt: the task's `turns`, and its `auto_reply` to questions."""

    def __init__(self, task: Task) -> None:
        self._turns = deque(task.turns)
        self._auto_reply = task.auto_reply
        self._auto_replies_left = task.max_auto_replies

    def after(self, reply: str) -> str | None:
        """The next message, or None if there is none. A question is answered before the next turn."""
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
    """A new instance of the task's world, if it has one."""
    task, suite = trial_spec.task, plan.suite
    if task.world is None:
        return None
    from bonsai_eval.worlds.live import LiveWorld

    # A confirmation trial reuses a planned trial's seed, so that its world is one that the baseline measured.
    seed = suite.seed + (trial_spec.repetition - 1) % plan.repetitions
    return LiveWorld(task.world, suite.folder, seed, read_only=task.autonomy == "ask")
