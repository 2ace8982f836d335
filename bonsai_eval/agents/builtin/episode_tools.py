"""The tools by which the model closes a topic and gets it back."""

import re
from typing import Literal

from pydantic import Field

from bonsai_eval.agents.builtin.episodes import Episodes
from bonsai_eval.agents.builtin.history import chars
from bonsai_eval.agents.builtin.summaries import as_text
from bonsai_eval.agents.tools.base import Arguments, Failed, Invocation, Output, Refused, Tool
from bonsai_eval.core.text import count

CHARS_AROUND_A_MATCH = 600
MOST_MATCHES = 20
MOST_WORDS = 12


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
