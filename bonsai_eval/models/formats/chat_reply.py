"""A Chat Completions answer, with the liberties that compatible servers take."""

import json
from dataclasses import dataclass, field

from bonsai_eval.core.messages import Usage
from bonsai_eval.core.provider import Finish, Reply
from bonsai_eval.core.text import Json
from bonsai_eval.models.formats.reader import Reader, openai_usage, price_context, tool_call
from bonsai_eval.models.live.prices import Terms

_FINISHES: dict[str, Finish] = {
    "stop": "stop",
    "tool_calls": "tool_calls",
    "length": "length",
    "content_filter": "refusal",
}
_GAVE_UP = ("insufficient_system_resource", "error")


@dataclass(slots=True)
class _Call:
    id: str | None = None
    name: str | None = None
    arguments: list[str] = field(default_factory=list)


class ChatReader(Reader):
    def __init__(self, output_cap: int | None = None) -> None:
        super().__init__(output_cap)
        self._texts: dict[str, list[str]] = {"content": [], "refusal": [], "reasoning_content": []}
        self._calls: list[_Call] = []
        self._open_calls: dict[int | None, _Call] = {}
        self._finish_reason: str | None = None
        self._counts: Json = {}
        self._context: dict[str, str] = {}
        self._head: Json = {}
        self._unstreamed: Json | None = None

    @property
    def finished(self) -> bool:
        return self._finish_reason is not None

    def terms(self) -> Terms:
        return Terms(context=self._context)

    def whole(self) -> Json:
        if self._unstreamed:
            return self._unstreamed
        message: Json = {"role": "assistant", "content": None}
        message |= {name: "".join(pieces) for name, pieces in self._texts.items() if pieces}
        if self._calls:
            message["tool_calls"] = [
                {
                    "id": c.id,
                    "type": "function",
                    "function": {"name": c.name, "arguments": "".join(c.arguments)},
                }
                for c in self._calls
            ]
        choice = {"index": 0, "message": message, "finish_reason": self._finish_reason}
        return self._head | {"object": "chat.completion", "choices": [choice], "usage": self._counts or None}

    def _event(self, event: Json) -> None:
        self._head |= {name: event[name] for name in ("id", "created", "model") if event.get(name)}
        self._read(event, "delta")

    def _body(self, body: Json) -> None:
        self._unstreamed = body
        self._read(body, "message")

    def _read(self, chunk: Json, holder: str) -> None:
        choices = chunk.get("choices") or []
        for choice in [choice for choice in choices if not choice.get("index")][:1]:
            piece = choice.get(holder) or {}
            for name, pieces in self._texts.items():
                if piece.get(name) is not None:
                    pieces.append(piece[name])
            for call in piece.get("tool_calls") or ():
                self._add_to_call(call)
            self._finish_reason = choice.get("finish_reason") or self._finish_reason
            if choice.get("finish_reason") in _GAVE_UP:
                self.read_error(choice.get("error") or choice["finish_reason"])
        # Some servers also send running counts, which are not the request's.
        if chunk.get("usage") and (self.finished or not choices):
            self._counts = chunk["usage"]
        self._context |= price_context(chunk)

    def _add_to_call(self, piece: Json) -> None:
        function = piece.get("function") or {}
        index, id, name = piece.get("index"), piece.get("id"), function.get("name")
        call = self._open_calls.get(index)
        # Servers omit the index or leave it at 0. Then a new id, or a second name, starts the next call.
        if call is None or (id != call.id if id and call.id else name and call.name):
            call = self._open_calls[index] = _Call()
            self._calls.append(call)
        call.id, call.name = call.id or id, call.name or name
        if (arguments := function.get("arguments")) is not None:
            call.arguments.append(arguments if isinstance(arguments, str) else json.dumps(arguments))

    def _usage(self) -> Usage | None:
        return openai_usage(self._counts, "prompt_tokens", "completion_tokens")

    def _reply(self) -> Reply:
        text, refusal, reasoning = ("".join(pieces) for pieces in self._texts.values())
        return self._assemble(
            "refusal" if refusal else _FINISHES.get(self._finish_reason or "", "invalid"),
            text or refusal,
            [tool_call(call.id, call.name, "".join(call.arguments)) for call in self._calls],
            {"reasoning_content": reasoning} if self._texts["reasoning_content"] else None,
            ends_in_call=True,
        )
