"""The agent loop: ask the model, run its calls, and go round until it replies without any."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from bonsai_eval.agents.base import AgentFailed
from bonsai_eval.agents.builtin.compaction import Compactor, Summariser
from bonsai_eval.agents.builtin.episodes import Episodes, Recall, SetSessionTitle
from bonsai_eval.agents.builtin.history import History
from bonsai_eval.agents.builtin.prompt import system_prompt
from bonsai_eval.agents.tools.base import Output, Tool
from bonsai_eval.agents.tools.read import ReadTracker
from bonsai_eval.agents.tools.standard import operation_tools, standard_tools
from bonsai_eval.agents.tools.toolbox import Toolbox
from bonsai_eval.core.cancel import CancelToken
from bonsai_eval.core.events import Event, Mutated, RepairRequested, ToolAttempted
from bonsai_eval.core.messages import Message, ToolCall, note
from bonsai_eval.core.policy import Autonomy, Profile
from bonsai_eval.core.provider import ProviderError, Reply
from bonsai_eval.models.meter import Meter
from bonsai_eval.models.retry import ask
from bonsai_eval.workspace.workspace import Workplace

if TYPE_CHECKING:
    from bonsai_eval.worlds.live import LiveWorld

MAX_REPAIRS = 2
NUDGES = 2
_NUDGE = "Your last reply was cut off or lost. Go on from there, in smaller steps."


@dataclass(slots=True)
class LoopSettings:
    profile: Profile
    autonomy: Autonomy
    window: int
    episodes: bool
    own_programs: bool = False  # Wherever builds may run, so may the project's own programs.


class BuiltinAgent:
    def __init__(
        self,
        settings: LoopSettings,
        workspace: Workplace,
        meter: Meter,
        events: list[Event],
        world: "LiveWorld | None" = None,
    ) -> None:
        record = events.append
        summariser = Summariser(meter, settings.window)
        self._meter, self._events = meter, events
        self._reads = ReadTracker()
        self._history = History(record)
        self._compactor = Compactor(self._history, summariser, settings.window, record)
        self._episodes = Episodes(self._history, summariser, record, enabled=settings.episodes)
        self._repairs = Repairs(record)
        tools: list[Tool[Any]] = standard_tools(
            workspace, self._reads, settings.autonomy, settings.profile, settings.own_programs
        )
        if settings.profile == "full":
            tools += [SetSessionTitle(self._episodes), Recall(self._episodes, settings.window)]
        self._toolbox = Toolbox([*tools, *operation_tools(world)], workspace, record)
        prompt = system_prompt(settings.profile, settings.autonomy, settings.own_programs)
        self._history.begin(prompt, self._toolbox.specs)

    def tell(self, message: Message) -> None:
        self._history.add(message)

    def work(self, cancel: CancelToken) -> str:
        while True:
            cancel.check()
            self._make_room(cancel)
            reply = self._next_reply(cancel)
            self._history.add(reply.message)
            if reply.message.calls:
                self._meter.check()
                self._run_calls(reply.message.calls, cancel)
            elif reply.finish != "pause":
                return reply.message.text

    def _make_room(self, cancel: CancelToken) -> None:
        if self._episodes.evict_if_worthwhile(cancel):
            self._reads.forget_shown()
        if self._compactor.compact_if_due(cancel):
            self._reads.forget_shown()

    def _next_reply(self, cancel: CancelToken) -> Reply:
        """A reply that is cut off or dropped is asked for again at lower effort, and then with nudges."""
        for failures in range(2 + NUDGES):
            if failures > 1:
                self._history.add(note(_NUDGE))
            reply = self._ask_within_window(cancel, lower_effort=failures > 0)
            if reply.finish == "refusal":
                raise AgentFailed(f"the model refused: {reply.message.text}".rstrip(": "))
            if reply.message.calls or reply.finish in ("stop", "pause"):
                return reply
        raise AgentFailed(f"the model's reply was empty or truncated {2 + NUDGES} times in a row")

    def _ask_within_window(self, cancel: CancelToken, *, lower_effort: bool) -> Reply:
        while True:
            try:
                reply = ask(self._meter, self._history.request(lower_effort=lower_effort), cancel)
                if reply.finish != "context_full" or reply.message.calls:
                    return reply
            except ProviderError as error:
                if error.kind != "context_full":
                    raise
            if not self._compactor.compact_now(cancel):
                raise AgentFailed("the model's context window is full, and nothing more can be compacted")
            self._reads.forget_shown()

    def _run_calls(self, calls: tuple[ToolCall, ...], cancel: CancelToken) -> None:
        mark = len(self._events)
        outputs = self._toolbox.execute(calls, cancel)
        for call, output in zip(calls, outputs, strict=True):
            self._history.add(Message("tool", output.text, call_id=call.id, is_error=not output.ok))
        cancel.check()
        if reason := next((output.stop for output in outputs if output.stop), None):
            raise AgentFailed(reason)
        if repair := self._repairs.request_after(outputs, self._events[mark:]):
            self._history.add(repair)


class Repairs:
    """Asks for a fix when a check fails after an edit, at most MAX_REPAIRS times until a check passes."""

    def __init__(self, record: Callable[[Event], None]) -> None:
        self._record = record
        self._edited = False
        self._requested = 0

    def request_after(self, outputs: list[Output], events: list[Event]) -> Message | None:
        """Given one turn's results and events, the note that asks for a repair, if one is due."""
        calls = [event.call for event in events if isinstance(event, ToolAttempted)]
        edits = {event.call for event in events if isinstance(event, Mutated)}
        failed = None
        for call, output in zip(calls, outputs, strict=True):
            self._edited |= call in edits
            if output.check and output.ok and failed is None:
                self._edited, self._requested = False, 0
            elif output.check and not output.ok and self._edited:
                failed = output.check
        if failed is None or self._requested == MAX_REPAIRS:
            return None
        self._requested += 1
        self._record(RepairRequested(failed))
        return note("A check failed after your change. Find the cause, mend it, and run the check again.")
