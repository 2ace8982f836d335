"""Checking that the user's messages reach the model. A script would answer the same without them."""

import html
import re
from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum

from bonsai_eval.core.messages import Message
from bonsai_eval.core.provider import Request

_ESCAPE = re.compile(r"\\+(?:u([0-9a-fA-F]{4})|[nrt])")
_WORD = re.compile(r"[^\W\U00010000-\U0010ffff]+")  # JSON escapes the others as pairs.
_SLASH_COMMAND = re.compile(r"\A\s*/[\w:-]+(?!\S)")  # A program puts the command's own text in its place.
_JSON_TEXT = re.compile(r'"((?:[^"\\]|\\.)+)"\s*[,\]}]')


class _Kind(IntEnum):
    """The kinds of request, by how surely they are the agent's work."""

    NOTHING = 0
    SIDE = 1
    PLAIN = 2  # A main request without tools. If one with tools follows, it may have been for a title.
    WITH_TOOLS = 3


@dataclass
class _Prompt:
    forms: list[str]  # Its text, and the replies to requests that held it.
    reached: _Kind = _Kind.NOTHING
    needed: _Kind = _Kind.SIDE  # Enough if no work follows, as when a guardrail turns the prompt away.


class PromptCheck:
    """Not thread-safe: its owner takes a lock."""

    def __init__(self) -> None:
        self._told: set[str] = set()
        self._prompts: list[_Prompt] = []

    def expect(self, prompt: str) -> None:
        self._told.add(prompt.strip())
        self._prompts.append(_Prompt([_SLASH_COMMAND.sub("", prompt)]))

    def is_one_of(self, messages: Sequence[Message]) -> bool:
        """Whether one of these messages is a prompt, unchanged."""
        return any(message.role == "user" and message.text.strip() in self._told for message in messages)

    def read(self, request: Request) -> None:
        kind = _Kind.SIDE if request.lane != "main" else _Kind.WITH_TOOLS if request.tools else _Kind.PLAIN
        for each in self._prompts[-1:]:
            each.needed = max(each.needed, kind)
        for each in self._held_by(request.messages):
            each.reached = max(each.reached, kind)

    def read_reply(self, request: Request, reply: Message) -> None:
        """A reply, such as a plan, may be what the work is then given."""
        said = "".join((reply.text, *(call.arguments for call in reply.calls)))
        for each in self._held_by(request.messages):
            each.forms += filter(str.strip, (said, *_JSON_TEXT.findall(said)))

    @property
    def lost(self) -> bool:
        return any(each.reached < each.needed for each in self._prompts)

    def _held_by(self, messages: Sequence[Message]) -> list[_Prompt]:
        if not (waiting := [each for each in self._prompts if each.reached < _Kind.WITH_TOOLS]):
            return []
        text = "\n".join(message.text for message in messages)
        words = words_of(text)
        return [each for each in waiting if any(f in text or has_lines(words, f) for f in each.forms)]


def has_lines(words: str, prompt: str) -> bool:
    """Whether every line of the prompt is there, in order, however it was quoted, escaped or wrapped."""
    at = 0
    for line in filter(str.strip, map(words_of, prompt.splitlines())):
        if (at := words.find(line, at)) < 0:
            return False
        at += len(line) - 1
    return at > 0


def words_of(text: str) -> str:
    plain = _ESCAPE.sub(lambda found: chr(int(found[1], 16)) if found[1] else " ", html.unescape(text))
    return f" {' '.join(_WORD.findall(plain.casefold()))} "
