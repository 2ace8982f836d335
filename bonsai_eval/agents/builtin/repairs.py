"""Asking for a fix when a check fails after an edit."""

from collections.abc import Callable

from bonsai_eval.agents.tools.base import Output
from bonsai_eval.core.events import Event, Mutated, RepairRequested, ToolAttempted
from bonsai_eval.core.messages import Message, note

REPAIRS_PER_WORKFLOW = 2


class Repairs:
    """A workflow runs from an edit to the next check that passes."""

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
        if failed is None or self._requested == REPAIRS_PER_WORKFLOW:
            return None
        self._requested += 1
        self._record(RepairRequested(failed))
        return note("A check failed after your change. Find the cause, mend it, and run the check again.")
