"""Replacing the oldest steps by a summary when the window fills."""

from collections.abc import Callable

from bonsai_eval.agents.builtin.history import History, tokens
from bonsai_eval.agents.builtin.summaries import Summariser
from bonsai_eval.core.cancel import CancelToken
from bonsai_eval.core.events import Compacted, Event
from bonsai_eval.core.messages import note

REPLY_RESERVE = 16_000
KEPT_GROUPS = 3
KEPT_HUMAN_MESSAGES = 2


class Compactor:
    def __init__(
        self, history: History, summariser: Summariser, window: int, record: Callable[[Event], None]
    ) -> None:
        self._history = history
        self._summariser = summariser
        self._record = record
        self._threshold = 95 * (window - min(REPLY_RESERVE, window // 3)) // 100
        self._target = window // 2
        self._summary: int | None = None

    def compact_if_due(self, cancel: CancelToken) -> bool:
        due = self._history.tokens >= self._threshold
        return due and self._compact(self._oldest(self._target, KEPT_GROUPS), cancel)

    def compact_now(self, cancel: CancelToken) -> bool:
        """The provider says that the window is full, so our estimate is low: halve it, at any price."""
        target = min(self._target, self._history.tokens // 2)
        return self._compact(self._oldest(target, 1), cancel) or self._compact(self._oldest(0, 0), cancel)

    def _compact(self, serials: list[int], cancel: CancelToken) -> bool:
        if serials in ([], [self._summary]):
            return False
        history, before = self._history, self._history.tokens
        summary = self._summariser.summarise(history.messages(serials), "compaction", cancel)
        self._summary = history.swap(serials, note(f"[Earlier steps, summarised]\n{summary}"))
        self._record(Compacted(before, history.tokens))
        return True

    def _oldest(self, target: int, kept_groups: int) -> list[int]:
        """The serials to drop to get down to `target`. The task, which is the first human message, stays."""
        history = self._history
        humans = [serial for serial in history.serials if history.transcript[serial].from_human]
        kept = {history.serials[0], *humans[:1], *humans[-KEPT_HUMAN_MESSAGES:]}
        groups = self._groups()
        dropped: list[int] = []
        excess = history.tokens - target
        for group in groups[: max(0, len(groups) - kept_groups)]:
            if excess > 0 and group[0] not in kept:
                dropped += group
                excess -= tokens(history.messages(group))
        return dropped

    def _groups(self) -> list[list[int]]:
        """A turn and the results of its calls stay or go together."""
        groups: list[list[int]] = []
        for serial in self._history.serials:
            if self._history.transcript[serial].role != "tool":
                groups.append([])
            groups[-1].append(serial)
        return groups
