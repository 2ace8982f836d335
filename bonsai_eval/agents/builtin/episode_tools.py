"""The tools by which the model closes a topic and gets it back."""

from typing import Literal

from pydantic import Field

from bonsai_eval.agents.builtin.episodes import Episodes
from bonsai_eval.agents.builtin.summaries import as_text
from bonsai_eval.agents.tools.base import Arguments, Failed, Invocation, Output, Refused, Tool
from bonsai_eval.core.text import count

CHARS_AROUND_A_MATCH = 600
MOST_MATCHES = 20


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
        return f"Episode {number}: {episode.title}\n{as_text(self._episodes.originals(episode), self._limit)}"

    def _search(self, query: str) -> str:
        passages = []
        for message in self._episodes.out_of_view():
            text = "\n".join((message.text, *(call.arguments for call in message.calls)))
            if (at := text.lower().find(query.lower())) >= 0:
                passage = text[max(0, at - CHARS_AROUND_A_MATCH) : at + len(query) + CHARS_AROUND_A_MATCH]
                passages.append(f"[{message.role}] {passage}")
        return "\n...\n".join(passages[-MOST_MATCHES:]) or "Nothing that was archived holds that text."
