"""The built-in agent on one instruction, outside any suite."""

import uuid
from dataclasses import dataclass
from typing import Any, Literal

from bonsai_eval.agents.base import ending_of
from bonsai_eval.agents.builtin.loop import BuiltinAgent, LoopSettings
from bonsai_eval.core.budgets import Budgets
from bonsai_eval.core.cancel import CancelToken
from bonsai_eval.core.events import Event, RepairRequested
from bonsai_eval.core.messages import human
from bonsai_eval.core.metrics import Totals, attempts_of, occurrences, totals_of
from bonsai_eval.core.policy import Autonomy
from bonsai_eval.core.provider import Provider, Reply, Request
from bonsai_eval.core.secrets import own_secrets, unnamed
from bonsai_eval.core.text import with_strings_edited
from bonsai_eval.core.trial import Ending
from bonsai_eval.models.choice import LiveModel
from bonsai_eval.models.meter import DEFAULT_TURN_CAP, Meter, RunBudget
from bonsai_eval.report.run_json import usage
from bonsai_eval.run.trials.model import cancel_after
from bonsai_eval.workspace.workspace import AgentWorkspace

Status = Literal["completed", "error", "budget_exhausted", "timed_out", "interrupted", "terminated"]


@dataclass(frozen=True, slots=True)
class HeadlessLimits:
    max_turns: int = DEFAULT_TURN_CAP
    max_generation_seconds: int | None = None  # For one reply.
    max_output_chars: int | None = None  # Of one reply, its calls included.
    timeout_seconds: float | None = None


@dataclass(frozen=True, slots=True)
class Exhaustion:
    budget: str
    limit: int


@dataclass(frozen=True, slots=True)
class HeadlessResult:
    status: Status
    ending: Ending
    model: LiveModel
    session_id: str
    events: tuple[Event, ...]
    exhaustion: Exhaustion | None = None

    @property
    def totals(self) -> Totals:
        return totals_of(attempts_of(self.events))

    @property
    def was_rejected(self) -> bool:
        """The provider turned down the one request outright, as for a bad key or an unknown model."""
        attempts = attempts_of(self.events)
        return self.ending.fault and len(attempts) == 1 and attempts[0].status == "rejected"

    @property
    def reason(self) -> str | None:
        if self.exhaustion:
            return f"budget {self.exhaustion.budget} = {self.exhaustion.limit} was exhausted"
        return None if self.status == "completed" else self.ending.error or self.status.replace("_", " ")

    def to_json(self) -> dict[str, Any]:
        optional = {"budget_exhaustion": self.exhaustion, "error": self.reason, "fault": self.ending.fault}
        return {
            "status": self.status,
            "output": self.ending.output,
            "provider": self.model.provider,
            "model": self.model.model,
            "session_id": self.session_id,
            "usage": usage(self.totals),
            "verification": {"repair_attempts": occurrences(self.events, RepairRequested)},
            **{key: value for key, value in optional.items() if value},
        }


class _Bounded:
    """A provider that stops the run when one reply takes too long or says too much."""

    def __init__(self, provider: Provider, limits: HeadlessLimits, run: CancelToken) -> None:
        self._provider, self._limits, self._run = provider, limits, run
        self.exhaustion: Exhaustion | None = None

    def complete(self, request: Request, cancel: CancelToken) -> Reply:
        seconds, chars = self._limits.max_generation_seconds, self._limits.max_output_chars
        slow = CancelToken()
        with (
            slow.on_cancel(lambda: self._stop("max_generation_seconds", seconds or 0)),
            cancel_after(seconds and 1000 * seconds, slow, "budget"),
        ):
            reply = self._provider.complete(request, cancel)
        said = len(reply.message.text) + sum(len(call.arguments) for call in reply.message.calls)
        if chars and said > chars:
            self._stop("max_output_chars", chars)
        return reply

    def _stop(self, budget: str, limit: int) -> None:
        if not self._run.cancelled:
            self.exhaustion = Exhaustion(budget, limit)
            self._run.cancel("budget")


def run_headless(
    instruction: str,
    workspace: AgentWorkspace,
    model: LiveModel,
    provider: Provider,
    autonomy: Autonomy,
    limits: HeadlessLimits,
    shutdown: CancelToken,
) -> HeadlessResult:
    """Run the agent. The result holds its usage however it ended. The caller closes the workspace."""
    events: list[Event] = []
    cancel, seconds = CancelToken(), limits.timeout_seconds
    bounded = _Bounded(provider, limits, cancel)
    meter = Meter(bounded, Budgets(max_logical_turns=limits.max_turns), events.append, RunBudget())
    settings = LoopSettings("full", autonomy, model.context_window, episodes=True)
    agent = BuiltinAgent(settings, workspace, meter, events)
    agent.tell(human(instruction))
    with (
        shutdown.on_cancel(lambda: cancel.cancel("scripted")),  # `ending_of` would raise on `shutdown`.
        cancel_after(None if seconds is None else round(1000 * seconds), cancel, "budget"),
    ):
        ending = ending_of(agent.work, cancel)
    exhaustion = bounded.exhaustion or (Exhaustion("max_turns", ending.spent.limit) if ending.spent else None)
    status: Status = ending.status
    if exhaustion:
        status, ending = "budget_exhausted", Ending("error")
    elif status == "interrupted" and cancel.reason == "budget":
        status = "timed_out"
    secrets = own_secrets()  # Commands inherit much of this environment, and can read the rest.
    ending, events = with_strings_edited((ending, events), lambda text: unnamed(secrets.redact(text)))
    return HeadlessResult(status, ending, model, str(uuid.uuid4()), tuple(events), exhaustion)
