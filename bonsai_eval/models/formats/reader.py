"""The base class that reads a provider's answer into a Reply, and the helpers that formats share."""

import json
import re
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

from bonsai_eval.core.messages import NO_TOKENS, Message, ToolCall, Usage
from bonsai_eval.core.provider import Finish, ProviderError, Reply
from bonsai_eval.core.text import Json, well_formed, with_strings_edited
from bonsai_eval.models.formats.errors import error_in_answer
from bonsai_eval.models.formats.writer import parse_arguments
from bonsai_eval.models.prices import Terms

# The exceptions that reading JSON of an unexpected shape can raise.
SHAPE_ERRORS = (AttributeError, LookupError, RecursionError, TypeError, ValueError)
_MOST_TOKENS = 2**32
# A server with no parser for a model's reasoning leaves it at the start of the text, between these.
_THINKING_TAGS = {
    "<think>": "</think>",
    "<thought>": "</thought>",  # Gemini and Gemma
    "[THINK]": "[/THINK]",  # Mistral
    "◁think▷": "◁/think▷",  # Kimi
}


class Reader(ABC):
    """Gathers one answer, from its events or from its whole body. Only `reply` raises."""

    def __init__(self, output_cap: int | None = None) -> None:
        self._output_cap = output_cap
        self._begun = False
        self._wrong_shape = False
        self._errors: list[Any] = []

    def read_event(self, event: Any) -> None:
        try:
            if event.get("type") == "error" or event.get("error"):
                self.read_error(event)
            else:
                self._begun = True
                self._event(event)
        except SHAPE_ERRORS:
            self._wrong_shape = True

    def read_body(self, body: Any) -> None:
        try:
            if body.get("error") and "usage" not in body:
                self.read_error(body)
            else:
                self._begun = True
                self._body(body)
        except SHAPE_ERRORS:
            self._wrong_shape = True

    def read_error(self, body: Any) -> None:
        self._errors.append(body)

    @property
    def failed(self) -> bool:
        return bool(self._errors)

    def reply(self, *, forwarded: bool = False) -> Reply:
        if self._errors:
            usage = self.usage() if self._begun else NO_TOKENS
            raise error_in_answer(self._errors[0], usage, forwarded=forwarded)
        cause = "the answer was not in the provider's format"
        if not self._wrong_shape:
            if not self.finished:
                cause = "the answer ended before it was finished"
            else:
                try:
                    return self._reply()
                except SHAPE_ERRORS:
                    pass
        raise ProviderError(cause, "transient", usage=self.usage())

    def usage(self) -> Usage | None:
        """The request's final counts. None if they are missing, partial or impossible."""
        try:
            usage = self._usage()
        except SHAPE_ERRORS:
            return None
        cached = (usage.cache_read_tokens or 0) + (usage.cache_write_tokens or 0) if usage else 0
        # No prompt is empty, so a server that reports zero is not counting tokens.
        return usage if usage and usage.prompt_tokens >= max(cached, 1) else None

    @property
    @abstractmethod
    def finished(self) -> bool:
        """Whether the provider has said how the answer ends. A stream can close cleanly before that."""

    @abstractmethod
    def terms(self) -> Terms: ...

    @abstractmethod
    def whole(self) -> Json:
        """The answer as it would have come unstreamed. Only once `reply` has returned."""

    @abstractmethod
    def _event(self, event: Json) -> None: ...

    @abstractmethod
    def _body(self, body: Json) -> None: ...

    @abstractmethod
    def _usage(self) -> Usage | None: ...

    @abstractmethod
    def _reply(self) -> Reply: ...

    def _assemble(
        self, finish: Finish, text: str, calls: Sequence[ToolCall], native: object, *, ends_in_call: bool
    ) -> Reply:
        """Build the reply, keeping only the calls that may run. Servers mislabel `finish`, so correct it."""
        usage = self.usage()
        if finish in ("stop", "tool_calls") and usage and usage.completion_tokens == self._output_cap:
            finish = "length"  # llama.cpp and vLLM can call a cut answer complete.
        if finish in ("length", "context_full"):
            # The last call may look whole, and yet lack the arguments that were still to come.
            before_cut = calls[:-1] if ends_in_call else calls
            calls = [call for call in before_cut if parse_arguments(call.arguments) is not None]
        elif finish in ("refusal", "invalid"):
            calls, native = (), None
        elif calls:
            finish = "tool_calls"
        elif finish == "tool_calls":
            finish = "invalid"
        echo = (
            json.dumps(with_strings_edited(native, _fix_surrogates), ensure_ascii=False) if native else None
        )
        text = _fix_surrogates(without_thinking(text))
        return Reply(Message("assistant", text, tuple(calls), native=echo), finish, usage)


def without_thinking(text: str) -> str:
    start = text.lstrip()
    for opening, closing in _THINKING_TAGS.items():
        if start.startswith(opening):
            return start.partition(closing)[2].lstrip()
    # Some chat templates open the tag in the prompt. A reply that only speaks of it quotes it, or both tags.
    before, closing, after = text.partition("</think>")
    if closing and re.match(r"\n\n|\n?\Z", after) and "<think>" not in before and before.count("`") % 2 == 0:
        return after.lstrip() if before.endswith("\n") or after.strip() else text
    return text


def tool_call(id: Any, name: Any, arguments: Any) -> ToolCall:
    """Compatible servers omit ids, and send arguments as an object or as nothing."""
    if arguments is not None and not isinstance(arguments, str):
        arguments = json.dumps(arguments, ensure_ascii=False)
    text = arguments if arguments and arguments.strip() else "{}"
    return ToolCall(_fix_surrogates(str(id or "")), _fix_surrogates(str(name or "")), _fix_surrogates(text))


def custom_call(id: Any, name: Any, text: Any) -> ToolCall:
    """A call to one of OpenAI's custom tools, whose input is plain text."""
    return ToolCall(
        _fix_surrogates(str(id or "")), _fix_surrogates(str(name or "")), _fix_surrogates(str(text or ""))
    )


def tokens(value: Any) -> int:
    if type(value) is not int or not 0 <= value < _MOST_TOKENS:
        raise ValueError("not a count of tokens")
    return value


def tokens_in(table: Json | None, name: str) -> int | None:
    value = (table or {}).get(name)
    return None if value is None else tokens(value)


def price_context(table: Json) -> dict[str, str]:
    return {name: table[name] for name in ("service_tier", "speed") if isinstance(table.get(name), str)}


def _fix_surrogates(text: str) -> str:
    """Join surrogate pairs that arrived in two deltas, and escape any lone halves."""
    if text.isascii():
        return text
    return well_formed(text.encode("utf-16", "surrogatepass").decode("utf-16", "surrogatepass"))
