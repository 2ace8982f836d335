"""Episodes are finished topics. A new title closes one, and a large one is replaced by its summary.

The model closes an episode with the `set_session_title` tool, and gets its messages back with `recall`.
"""

import re
from collections.abc import Callable
from typing import Literal, NamedTuple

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
SUMMARY_TOKENS = 200

CHARS_AROUND_A_MATCH = 600
MOST_MATCHES = 20
MOST_WORDS = 12


class Episode(NamedTuple):
    number: int
    title: str
    indexes: range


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
        self._considered = 0
        self._summaries: set[int] = set()

    def retitle(self, title: str, *, new_topic: bool) -> None:
        transcript = self._history.transcript
        start = self.closed[-1].indexes.stop if self.closed else 1
        if new_topic and self._enabled:
            latest = next(s for s in reversed(range(len(transcript))) if transcript[s].from_human)
            if latest > start:
                self.closed.append(Episode(len(self.closed) + 1, self._title, range(start, latest)))
        self._title = title

    def originals(self, episode: Episode) -> list[Message]:
        return self._history.messages(index for index in episode.indexes if index not in self._summaries)

    def out_of_view(self) -> list[Message]:
        """Whatever an eviction or a compaction has removed."""
        in_view = set(self._history.indexes)
        return [m for index, m in enumerate(self._history.transcript) if index not in in_view]

    def evict_if_worthwhile(self, cancel: CancelToken) -> bool:
        evicted = False
        for episode in self.closed[self._considered :]:
            evicted |= self._evict(episode, cancel)
            self._considered += 1
        return evicted

    def _evict(self, episode: Episode, cancel: CancelToken) -> bool:
        history, before = self._history, self._history.tokens
        indexes = [s for s in history.indexes if s in episode.indexes and s not in self._summaries]
        messages = history.messages(indexes)
        saving = tokens(messages) - SUMMARY_TOKENS
        if saving < WORTHWHILE_TOKENS and 100 * saving < WORTHWHILE_PERCENT * before:
            return False
        summary = self._summariser.summarise(messages, "episode", cancel)
        text = (
            f"[Episode archived] {episode.number}: {episode.title}\n{summary}\n`recall` gives the originals."
        )
        self._summaries.add(history.swap(indexes, note(text)))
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
        """Passages with the phrase, or else its rarest word, since models often send loose keywords."""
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
