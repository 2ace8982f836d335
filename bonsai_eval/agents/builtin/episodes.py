"""Finished topics: closed by a new title, swapped for a card if they are large, and recalled on request."""

from collections.abc import Callable

from bonsai_eval.agents.builtin.history import History, tokens
from bonsai_eval.agents.builtin.summaries import Summariser
from bonsai_eval.core.cancel import CancelToken
from bonsai_eval.core.events import EpisodeEvicted, Event
from bonsai_eval.core.immutable import immutable
from bonsai_eval.core.messages import Message, note

# An eviction rewrites the cached prefix, which a smaller saving would not pay for.
WORTHWHILE_TOKENS = 8000
WORTHWHILE_PERCENT = 8
CARD_TOKENS = 200


@immutable
class Episode:
    number: int
    title: str
    serials: range


class Episodes:
    def __init__(
        self, history: History, summariser: Summariser, record: Callable[[Event], None], *, enabled: bool
    ) -> None:
        self._enabled = enabled
        self.closed: list[Episode] = []
        self._history = history
        self._summariser = summariser
        self._record = record
        self._title = "untitled"
        self._weighed = 0
        self._cards: set[int] = set()

    def retitle(self, title: str, *, new_topic: bool) -> None:
        transcript = self._history.transcript
        start = self.closed[-1].serials.stop if self.closed else 1
        if new_topic and self._enabled:
            latest = next(s for s in reversed(range(len(transcript))) if transcript[s].from_human)
            if latest > start:
                self.closed.append(Episode(len(self.closed) + 1, self._title, range(start, latest)))
        self._title = title

    def originals(self, episode: Episode) -> list[Message]:
        return self._history.messages(serial for serial in episode.serials if serial not in self._cards)

    def out_of_view(self) -> list[Message]:
        """Whatever an eviction or a compaction has removed."""
        in_view = set(self._history.serials)
        return [m for serial, m in enumerate(self._history.transcript) if serial not in in_view]

    def evict_if_worthwhile(self, cancel: CancelToken) -> bool:
        evicted = False
        for episode in self.closed[self._weighed :]:
            evicted |= self._evict(episode, cancel)
            self._weighed += 1
        return evicted

    def _evict(self, episode: Episode, cancel: CancelToken) -> bool:
        history, before = self._history, self._history.tokens
        serials = [s for s in history.serials if s in episode.serials and s not in self._cards]
        messages = history.messages(serials)
        saving = tokens(messages) - CARD_TOKENS
        if saving < WORTHWHILE_TOKENS and 100 * saving < WORTHWHILE_PERCENT * before:
            return False
        summary = self._summariser.summarise(messages, "episode", cancel)
        card = (
            f"[Episode archived] {episode.number}: {episode.title}\n{summary}\n`recall` gives the originals."
        )
        self._cards.add(history.swap(serials, note(card)))
        self._record(EpisodeEvicted(episode.number, episode.title, before - history.tokens))
        return True
