"""Finished topics: closed by a new title, swapped for a card if they are large, and recalled on request.

MERGED: The tools by which the model closes a topic and gets it back.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from pydantic import Field

from bonsai_eval.agents.builtin.compaction import Summariser, as_text
from bonsai_eval.agents.builtin.history import History, chars, tokens
from bonsai_eval.agents.tools.base import Arguments, Failed, Invocation, Output, Refused, Tool
from bonsai_eval.core.cancel import CancelToken
from bonsai_eval.core.events import EpisodeEvicted, Event
from bonsai_eval.core.messages import Message, note
from bonsai_eval.core.text import count

# An eviction rewrites the cached prefix, which a smaller saving would not pay for.
WORTHWHILE_TOKENS = 8000
WORTHWHILE_PERCENT = 8
CARD_TOKENS = 200

CHARS_AROUND_A_MATCH = 600
MOST_MATCHES = 20
MOST_WORDS = 12


@dataclass(frozen=True, slots=True)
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


class TitleArguments(Arguments):
    title: str = Field(min_length=1, max_length=80)
    episode_action: Literal["new_topic", "same_topic"]


class SetSessionTitle(Tool[TitleArguments]):
    name = "set_session_title"
    description = (
        "Name the current topic. Use `new_topic` only when the user's latest message starts unrelated work: "
        "what came before it may then be archived."
    )
    effect = "local-state"
    arguments = TitleArguments

    def __init__(self, episodes: Episodes) -> None:
        self._episodes = episodes

    def run(self, arguments: TitleArguments, invocation: Invocation) -> Output:
        self._episodes.retitle(arguments.title, new_topic=arguments.episode_action == "new_topic")
        return Output("Title set.")


class RecallArguments(Arguments):
    episode: int | None = Field(None, ge=1)
    query: str | None = Field(None, min_length=1)


class Recall(Tool[RecallArguments]):
    name = "recall"
    description = (
        "Get back messages that were archived or summarised: a whole `episode` by its number, "
        "or the passages that hold the text `query`."
    )
    effect = "inspection"
    arguments = RecallArguments

    def __init__(self, episodes: Episodes, limit: int) -> None:
        self._episodes = episodes
        self._limit = limit

    def run(self, arguments: RecallArguments, invocation: Invocation) -> Output:
        if arguments.episode:
            return Output(self._episode(arguments.episode))
        if arguments.query:
            return Output(self._search(arguments.query))
        raise Refused("give `episode` or `query`")

    def _episode(self, number: int) -> str:
        closed = self._episodes.closed
        if number > len(closed):
            raise Failed(f"there is no episode {number}: {count(len(closed), 'episode')} closed so far")
        episode = closed[number - 1]
        originals = self._episodes.originals(episode)
        text = f"Episode {number}: {episode.title}\n{as_text(originals, self._limit)}"
        if chars(originals) > self._limit:
            text += "\n[Long messages were cut. A `query` searches the whole text.]"
        return text

    def _search(self, query: str) -> str:
        """The phrase, or else its rarest word: models write queries as for a search engine."""
        passages = self._passages(query)
        if not passages:
            words = list(dict.fromkeys(re.findall(r"\w{3,}", query)))[:MOST_WORDS]
            passages = min(filter(None, map(self._passages, words)), key=len, default=[])
        if not passages:
            return "Nothing that was archived holds that text."
        if len(passages) > MOST_MATCHES:
            passages = [f"[The last {MOST_MATCHES} of {len(passages)} passages.]", *passages[-MOST_MATCHES:]]
        return "\n...\n".join(passages)

    def _passages(self, needle: str) -> list[str]:
        pattern = re.compile(re.escape(needle), re.IGNORECASE)
        passages = []
        for message in self._episodes.out_of_view():
            text, shown = "\n".join((message.text, *(call.arguments for call in message.calls))), 0
            for match in pattern.finditer(text):
                if match.end() + CHARS_AROUND_A_MATCH // 2 > shown and shown < len(text):
                    start = max(0, match.start() - CHARS_AROUND_A_MATCH)
                    shown = match.end() + CHARS_AROUND_A_MATCH
                    passages.append(f"[{message.role}] {text[start:shown]}")
        return passages
