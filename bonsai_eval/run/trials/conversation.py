"""What the user says after each of the agent's final replies."""

import re
from collections import deque

from bonsai_eval.suite.task import Task

# A question mark that ends a sentence, perhaps inside quotes, brackets or emphasis.
_QUESTION = re.compile("[?\uff1f][\"'\u201d)*_]*(?:\\s|$)")
_CODE = re.compile(r"```.*?```|`[^`\n]*`", re.DOTALL)
_CHOICE = re.compile(r"\s*(?:[-*]|\w[.)])\s")
_TAIL_CHARS = 4000


class FollowUps:
    def __init__(self, task: Task) -> None:
        self._turns = deque(task.turns)
        self._auto_reply = task.auto_reply
        self._auto_replies_left = task.max_auto_replies

    def after(self, reply: str) -> str | None:
        """A question is answered before the next turn is sent. None ends the conversation."""
        if self._auto_reply and self._auto_replies_left and asks(reply):
            self._auto_replies_left -= 1
            return self._auto_reply
        return self._turns.popleft() if self._turns else None


def asks(reply: str) -> bool:
    """Whether the last paragraph, or the one before a closing list of choices, holds a question."""
    paragraphs = re.split(r"\n\s*\n", _CODE.sub("code", reply[-_TAIL_CHARS:]).strip())
    while len(paragraphs) > 1 and _CHOICE.match(paragraphs[-1]) and not _QUESTION.search(paragraphs[-1]):
        paragraphs.pop()
    return bool(_QUESTION.search(paragraphs[-1]))
