"""Rewording a request that a server has refused, in a way that such servers are known to take.

An address does not say which server or version is behind it, so the refusal itself picks the workaround.
Each format lists its own.
"""

import json
import logging
import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

from bonsai_eval.core.provider import ProviderError
from bonsai_eval.core.text import Json
from bonsai_eval.models.formats.reader import SHAPE_ERRORS

_REFUSAL = (
    "unsupported|not support|unrecognized|unknown|unavailable|not available|not permitted|not allowed"
    "|extra_forbidden|must be"
)

_log = logging.getLogger(__name__)


class Workaround(NamedTuple):
    words: str  # A pattern that is found in the refusal.
    rewrite: Callable[[Json], Json]  # It leaves its argument as it is.
    # The model is still asked the same thing, so an outside agent's request may be reworded too.
    for_agents: bool = False
    warning: str | None = None  # For a user who does not get quite what was asked for.


class Workarounds:
    """Those that one model at one server has turned out to need. Safe for several threads."""

    def __init__(self, known: Sequence[Workaround]) -> None:
        self._known = known
        self._needed: set[Workaround] = set()

    def send(self, body: bytes, post: Callable[[bytes], None], *, forwarded: bool) -> None:
        """Post the body, and again after each refusal that has a workaround. A refusal costs nothing."""
        usable = [each for each in self._known if each.for_agents or not forwarded]
        applied = [each for each in usable if each in self._needed]
        for each in applied:
            body = _rewritten(body, each) or body
        while True:
            try:
                post(body)
                break
            except ProviderError as error:
                if error.kind == "context_full" or error.status not in (400, 422, 500):
                    raise
                for each in usable:
                    fits = each not in applied and re.search(each.words, str(error), re.I | re.S)
                    if fits and (reworded := _rewritten(body, each)):
                        body = reworded
                        applied.append(each)
                        break
                else:
                    raise
        for each in set(applied) - self._needed:
            self._needed.add(each)
            if each.warning:
                _log.warning("%s", each.warning)


def _rewritten(body: bytes, workaround: Workaround) -> bytes | None:
    """None if nothing in the body is of the kind that the workaround changes."""
    try:
        after = workaround.rewrite(before := json.loads(body))
        return None if after == before else json.dumps(after, separators=(",", ":")).encode()
    except SHAPE_ERRORS:  # An outside agent's body can hold anything.
        return None


def refuses(field: str) -> str:
    """A pattern for an error that names this field as one that the server does not take."""
    return rf"\A(?=.*\b(?:{field})\b)(?=.*(?:{_REFUSAL}))"


def without(table: Json, *names: str) -> Json:
    return {name: value for name, value in table.items() if name not in names}


def schema_in_words(schema: Json) -> str:
    """For the system prompt, where a server cannot enforce a reply's schema."""
    return f"\n\nReply with one JSON object that follows this JSON Schema:\n{json.dumps(schema)}"


LOWEST_EFFORT = "this model cannot reason as little as was asked, so it runs at effort `low`"
