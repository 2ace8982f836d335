"""Checking that the user's messages reach the model. A script would answer the same without them."""

import html
import re
from collections.abc import Sequence

from bonsai_eval.core.messages import Message

_ESCAPE = re.compile(r"\\+(?:u([0-9a-fA-F]{4})|[nrt])")
_WORD = re.compile(r"[^\W\U00010000-\U0010ffff]+")  # JSON escapes the others as pairs.
_SLASH_COMMAND = re.compile(r"\A\s*/[\w:-]+(?!\S)")  # A program puts the command's own text in its place.
_JSON_TEXT = re.compile(r'"((?:[^"\\]|\\.)+)"\s*[,\]}]')


class PromptCheck:
    """Not thread-safe: its owner takes a lock."""

    def __init__(self) -> None:
        self._told: set[str] = set()
        # For each prompt that the work has yet to see: it, and the replies to side requests that held it.
        self._waiting: list[list[str]] = []
        self._worked = False

    def expect(self, prompt: str) -> None:
        self._told.add(prompt.strip())
        self._waiting.append([_SLASH_COMMAND.sub("", prompt)])
        self._worked = False

    def is_one_of(self, messages: Sequence[Message]) -> bool:
        """Whether one of these messages is a prompt, unchanged."""
        return any(message.role == "user" and message.text.strip() in self._told for message in messages)

    def read(self, messages: Sequence[Message]) -> None:
        """Note a main request."""
        self._worked = True
        held = self._held_by(messages)
        self._waiting = [forms for forms in self._waiting if forms not in held]

    def read_side(self, messages: Sequence[Message], reply: Message) -> None:
        """Note a side request. Its reply, such as a plan, may be what the work is then given."""
        said = "".join((reply.text, *(call.arguments for call in reply.calls)))
        for forms in self._held_by(messages):
            forms += [said, *_JSON_TEXT.findall(said)]

    @property
    def lost(self) -> bool:
        """A side request is enough if no work followed it, as when a guardrail turns the prompt away."""
        return any(self._worked or len(forms) == 1 for forms in self._waiting)

    def _held_by(self, messages: Sequence[Message]) -> list[list[str]]:
        if not self._waiting:
            return []
        text = "\n".join(message.text for message in messages)
        words = _words(text)
        return [forms for forms in self._waiting if any(f in text or _has_lines(words, f) for f in forms)]


def _has_lines(words: str, prompt: str) -> bool:
    """Whether every line of the prompt is there, in order, however it was quoted, escaped or wrapped."""
    at = 0
    for line in filter(str.strip, map(_words, prompt.splitlines())):
        if (at := words.find(line, at)) < 0:
            return False
        at += len(line) - 1
    return at > 0


def _words(text: str) -> str:
    plain = _ESCAPE.sub(lambda found: chr(int(found[1], 16)) if found[1] else " ", html.unescape(text))
    return f" {' '.join(_WORD.findall(plain.casefold()))} "
