"""OpenAI's Chat Completions: writing requests, reading answers, and serving it to an agent.

Many other servers speak it, so requests keep to a common subset and answers are read leniently.
"""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from bonsai_eval.core.messages import Message, ToolCall, Usage
from bonsai_eval.core.provider import Finish, Reply, Request, Wire
from bonsai_eval.core.text import Json
from bonsai_eval.models.choice import Effort, LiveModel
from bonsai_eval.models.formats.base import (
    content_blocks,
    joined_text,
    sse_event,
    text_messages,
    tool_result,
)
from bonsai_eval.models.formats.openai_common import (
    OpenAIFormat,
    cache_key,
    openai_effort,
    read_usage,
    render_usage,
    strict_format,
)
from bonsai_eval.models.formats.reader import Reader, price_context, tool_call
from bonsai_eval.models.formats.writer import Writer, encode, with_list
from bonsai_eval.models.prices import Terms

_FINISHES: dict[str, Finish] = {
    "stop": "stop",
    "tool_calls": "tool_calls",
    "length": "length",
    "content_filter": "refusal",
}
_GAVE_UP = ("insufficient_system_resource", "error")


class ChatWriter(Writer):
    call_id_pattern = "[!-~]{1,40}"

    def __init__(self, model: LiveModel, has_echoed: bool = False) -> None:
        super().__init__(model, has_echoed)
        self._messages: list[bytes] = []
        self._last_user_text: str | None = None

    def _add_user(self, text: str) -> None:
        if self._last_user_text is not None:  # Many chat templates refuse two user messages in a row.
            self._messages.pop()
            text = f"{self._last_user_text}\n\n{text}"
        self._append({"role": "user", "content": text})

    def _add_result(self, call_id: str, text: str, is_error: bool) -> None:
        self._append({"role": "tool", "tool_call_id": call_id, "content": text})

    def _add_assistant(self, text: str, calls: Sequence[ToolCall], native: Any) -> None:
        message: Json = {"role": "assistant", "content": text or None}
        self._has_echoed |= native is not None
        if calls:
            message["tool_calls"] = [
                {
                    "id": call.id,
                    "type": "function",
                    "function": {"name": call.name, "arguments": call.arguments},
                }
                for call in calls
            ]
            if self._has_echoed:  # DeepSeek wants the field on every tool turn, even empty.
                message |= native or {"reasoning_content": ""}
        self._append(message)

    def _append(self, message: Json) -> None:
        self._messages.append(encode(message))
        self._last_user_text = message["content"] if message["role"] == "user" else None

    def _body(self, request: Request, effort: Effort) -> bytes:
        model = self._model
        head: Json = {"model": model.model, "stream": True, "stream_options": {"include_usage": True}}
        if model.own_address:
            head["prompt_cache_key"] = cache_key(request)
        if model.max_output_tokens:
            head["max_completion_tokens" if model.own_address else "max_tokens"] = model.max_output_tokens
        if effort != "default":
            head["reasoning_effort"] = openai_effort(effort)
        if request.schema:
            head["response_format"] = {"type": "json_schema", "json_schema": strict_format(request.schema)}
            if model.own_address:  # Compatible servers keep nothing, and some refuse the field.
                head["store"] = False
        if request.tools:
            head["tools"] = [
                {
                    "type": "function",
                    "function": {
                        "name": tool.name,
                        "description": tool.description,
                        "parameters": tool.parameters,
                    },
                }
                for tool in request.tools
            ]
        system = encode({"role": "system", "content": request.messages[0].text})
        return with_list(head, "messages", [system, *self._messages])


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
        return read_usage(self._counts, "prompt_tokens", "completion_tokens")

    def _reply(self) -> Reply:
        text, refusal, reasoning = ("".join(pieces) for pieces in self._texts.values())
        return self._assemble(
            "refusal" if refusal else _FINISHES.get(self._finish_reason or "", "invalid"),
            text or refusal,
            [tool_call(call.id, call.name, "".join(call.arguments)) for call in self._calls],
            {"reasoning_content": reasoning} if self._texts["reasoning_content"] else None,
            ends_in_call=True,
        )


class ChatFormat(OpenAIFormat):
    title = "Chat Completions"
    key_optional = True
    path = "/chat/completions"
    route = "/v1/chat/completions"
    writer = ChatWriter
    reader = ChatReader

    def forwarded(self, wire: Wire, model: str) -> tuple[str, Json]:
        """A stream reports its usage only on request, so that is always requested."""
        path, body = super().forwarded(wire, model)
        if _streams_without_usage(body):
            body["stream_options"] = (body.get("stream_options") or {}) | {"include_usage": True}
        return path, body

    def is_unrequested(self, wire: Wire, event: Any) -> bool:
        """A client that did not ask for usage does not expect the chunk that holds it and no choices."""
        is_usage = isinstance(event, dict) and event.get("usage") and not event.get("choices")
        return bool(is_usage) and _streams_without_usage(wire.body)

    def messages(self, body: Json) -> Iterator[Message]:
        for turn in body["messages"]:
            if turn["role"] == "assistant":
                uses = ((use.get("id"), use.get("function") or {}) for use in turn.get("tool_calls") or ())
                calls = tuple(tool_call(id, use.get("name"), use.get("arguments")) for id, use in uses)
                yield Message("assistant", joined_text(content_blocks(turn.get("content"))), calls)
            elif turn["role"] == "tool":
                yield tool_result(turn.get("tool_call_id") or "", turn.get("content"), False)
            else:
                yield from text_messages(turn["role"], turn.get("content"))

    def render_response(self, reply: Reply, asked: Json, number: int) -> Json:
        calls = reply.message.calls
        message: Json = {"role": "assistant", "content": reply.message.text or (None if calls else "")}
        if calls:
            message["tool_calls"] = [
                {
                    "id": call.id,
                    "type": "function",
                    "function": {"name": call.name, "arguments": call.arguments},
                }
                for call in calls
            ]
        finish = "length" if reply.finish == "length" else "tool_calls" if calls else "stop"
        return {
            "id": f"chatcmpl-{number}",
            "object": "chat.completion",
            "created": 0,
            "model": asked.get("model"),
            "choices": [{"index": 0, "message": message, "finish_reason": finish}],
            "usage": render_usage(reply.usage, "prompt_tokens", "completion_tokens"),
        }

    def render_stream(self, response: Json, asked: Json) -> Iterator[bytes]:
        head = response | {"object": "chat.completion.chunk", "usage": None}
        for index, choice in enumerate(response["choices"]):
            delta = dict(choice["message"])
            if calls := delta.get("tool_calls"):
                delta["tool_calls"] = [call | {"index": at} for at, call in enumerate(calls)]
            for piece, finish in ((delta, None), ({}, choice["finish_reason"])):
                yield sse_event(
                    head | {"choices": [{"index": index, "delta": piece, "finish_reason": finish}]}
                )
        if response.get("usage") and (asked.get("stream_options") or {}).get("include_usage"):
            yield sse_event(head | {"choices": [], "usage": response["usage"]})
        yield b"data: [DONE]\n\n"

    def render_error_event(self, status: int, message: str) -> bytes:
        return sse_event({"error": self.render_error(status, message)["error"]})


def _streams_without_usage(body: Json) -> bool:
    return bool(body.get("stream")) and (body.get("stream_options") or {}).get("include_usage") is not True


FORMAT = ChatFormat()
