"""OpenAI's Chat Completions: writing requests, reading answers, and serving it to an agent.

Many other servers speak it, so requests keep to a common subset and answers are read leniently.
"""

import hashlib
import json
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from bonsai_eval.core.messages import Message, ToolCall, Usage
from bonsai_eval.core.provider import Finish, Reply, Request, Wire
from bonsai_eval.core.text import Json, well_formed
from bonsai_eval.models.choice import Effort, LiveModel
from bonsai_eval.models.formats.base import (
    content_blocks,
    joined_text,
    sse_event,
    text_messages,
    tool_result,
)
from bonsai_eval.models.formats.openai_common import (
    TOO_LITTLE_EFFORT,
    UNSUPPORTED_EFFORT,
    OpenAIFormat,
    cache_key,
    needs_cache_marks,
    openai_effort,
    read_usage,
    render_usage,
    strict_format,
)
from bonsai_eval.models.formats.reader import Reader, price_context, tool_call, without_thinking
from bonsai_eval.models.formats.workarounds import (
    LOWEST_EFFORT,
    Workaround,
    refuses,
    schema_in_words,
    without,
)
from bonsai_eval.models.formats.writer import CACHED, Writer, encode, parse_arguments, with_list
from bonsai_eval.models.prices import Terms

_FINISHES: dict[str, Finish] = {
    "stop": "stop",
    "tool_calls": "tool_calls",
    "length": "length",
    "content_filter": "refusal",
    "function_call": "tool_calls",  # LocalAI
    "eos": "stop",  # Together
    "eos_token": "stop",  # Text Generation Inference
    "stop_sequence": "stop",
    "end_turn": "stop",  # This and the next two come from proxies that leave Anthropic's names as they are.
    "tool_use": "tool_calls",
    "max_tokens": "length",
    "model_length": "context_full",  # Mistral
}
_GAVE_UP = ("error", "insufficient_system_resource", "abort")  # OpenRouter, DeepSeek and vLLM.
# Fields that go back to the model with its calls: DeepSeek's, vLLM's, OpenRouter's and LiteLLM's.
_REASONING = ("reasoning_content", "reasoning", "reasoning_details", "thinking_blocks")
_CALL_EXTRAS = ("extra_content", "provider_specific_fields")  # Gemini's signature, and LiteLLM's copy of it.


class ChatWriter(Writer):
    call_id_pattern = "[!-~]+"  # However long, since LiteLLM keeps a signature in the id.

    def __init__(self, model: LiveModel, has_echoed: bool = False) -> None:
        super().__init__(model, has_echoed)
        self._messages: list[bytes] = []
        self._last_user_text: str | None = None
        self._last_reply_at = 0

    def _add_user(self, text: str) -> None:
        if self._last_user_text is not None:  # Many chat templates refuse two user messages in a row.
            self._messages.pop()
            text = f"{self._last_user_text}\n\n{text}"
        self._append({"role": "user", "content": text})

    def _add_result(self, call_id: str, text: str, is_error: bool) -> None:
        self._append({"role": "tool", "tool_call_id": call_id, "content": text})

    def _add_assistant(self, text: str, calls: Sequence[ToolCall], native: Any) -> None:
        message: Json = {"role": "assistant", "content": text or None}
        self._has_echoed |= "reasoning_content" in (native or ())
        if calls:
            # DeepSeek wants the field on every tool turn, even empty.
            message |= native or ({"reasoning_content": ""} if self._has_echoed else {})
            extras = iter(message.get("tool_calls", ()))
            message["tool_calls"] = [
                _call_entry(call.id, call.name, call.arguments) | next(extras, {}) for call in calls
            ]
        self._last_reply_at = len(self._messages)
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
        messages = [encode({"role": "system", "content": request.messages[0].text}), *self._messages]
        if needs_cache_marks(model.model):
            # The system prompt, and in the lane that is sent again, the ends of the last request and this.
            for at in {0, self._last_reply_at, len(self._messages)} if request.lane == "main" else {0}:
                messages[at] = _marked(messages[at])
        return with_list(head, "messages", messages)


def _marked(message: bytes) -> bytes:
    """The message with a cache mark, which only a part of its content can carry."""
    turn = json.loads(message)
    if not isinstance(text := turn["content"], str) or not text.strip():
        return message
    return encode(turn | {"content": [{"type": "text", "text": text, **CACHED}]})


@dataclass(slots=True)
class _Call:
    id: str | None = None
    name: str | None = None
    pieces: list[str] = field(default_factory=list)  # Of its arguments. None is empty.
    extras: Json = field(default_factory=dict)

    def is_continued_by(self, id: str | None, name: str | None, piece: str) -> bool:
        """Servers omit the index or leave it at 0, repeat the name, and make up an id for every piece."""
        if id and self.id:
            return id == self.id or (not name and bool(piece))
        if not (name and self.name):
            return True
        is_closed = bool(self.pieces) and self.pieces[-1].rstrip().endswith("}") and piece[:1] in ("", "{")
        return name == self.name and not (is_closed and _parsed(self.pieces) is not None)

    def arguments(self) -> str:
        """Servers open with `{}`, send all the text so far in every piece, or repeat it all at the end."""
        pieces = self.pieces[1:] if self.pieces[1:] and self.pieces[0] == "{}" else self.pieces
        whole = "".join(pieces)
        if len(pieces) < 2 or _parsed(pieces) is not None:
            return whole
        last, before = _parsed(pieces[-1:]), _parsed(pieces[:-1])
        repeats = last is not None and (last == before or pieces[-1].startswith(pieces[-2]))
        return pieces[-1] if repeats else whole


def _parsed(pieces: list[str]) -> Json | None:
    return parse_arguments(well_formed("".join(pieces)))


class ChatReader(Reader):
    def __init__(self, output_cap: int | None = None) -> None:
        super().__init__(output_cap)
        self._pieces: defaultdict[str, list[Any]] = defaultdict(list)  # By field of the message.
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
        """It keeps the server's oddities, so that in a replay an agent meets what it met live."""
        if self._unstreamed:
            return self._unstreamed
        message: Json = {"role": "assistant", "content": None, **self._fields()}
        if self._calls:
            message["tool_calls"] = [
                _call_entry(call.id, call.name, "".join(call.pieces)) | call.extras for call in self._calls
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
        first = [choice for choice in choices if not choice.get("index")][:1]
        for choice in first:
            piece = choice.get(holder) or {}
            for name in ("content", "refusal", *_REASONING):
                if piece.get(name) is not None:
                    self._pieces[name].append(piece[name])
            for at, call in enumerate(piece.get("tool_calls") or ()):
                self._add_to_call(call, at if self._unstreamed else call.get("index"))
            self._finish_reason = choice.get("finish_reason") or self._finish_reason
            if choice.get("finish_reason") in _GAVE_UP:
                self.read_error(choice.get("error") or choice["finish_reason"])
        # Running counts are not the request's. Moonshot has the last in the choice, and Groq in `x_groq`.
        for place in (*first, chunk.get("x_groq") or {}, chunk) if self.finished or not choices else ():
            if (counts := place.get("usage")) and (counts.get("prompt_tokens") or not self._counts):
                self._counts = counts
        self._context |= price_context(chunk)

    def _add_to_call(self, piece: Json, index: int | None) -> None:
        function = piece.get("function") or {}
        id, name, arguments = piece.get("id"), function.get("name"), function.get("arguments")
        text = "" if arguments is None else arguments if isinstance(arguments, str) else json.dumps(arguments)
        call = self._open_calls.get(index)
        if call is None or not call.is_continued_by(id, name, text):
            call = self._open_calls[index] = _Call()
            self._calls.append(call)
        call.id, call.name = call.id or id, call.name or name
        call.extras |= {key: piece[key] for key in _CALL_EXTRAS if piece.get(key)}
        if text:
            call.pieces.append(text)

    def _fields(self) -> Json:
        return {name: _joined(pieces) for name, pieces in self._pieces.items()}

    def _distinct_calls(self) -> list[tuple[ToolCall, Json]]:
        """Each call with its extras. LocalAI streams one again, whole or in part, under another index."""
        kept: list[tuple[_Call, str]] = []
        places: dict[tuple[str | None, str | None], int] = {}
        for call in self._calls:
            text, at = call.arguments(), places.get((call.id, call.name)) if call.id else None
            if at is not None and (text.startswith(kept[at][1]) or kept[at][1].startswith(text)):
                kept[at] = kept[at][0], max(text, kept[at][1], key=len)
            else:
                places[call.id, call.name] = len(kept)
                kept.append((call, text))
        return [(tool_call(call.id, call.name, text), call.extras) for call, text in kept]

    def _usage(self) -> Usage | None:
        return read_usage(self._counts, "prompt_tokens", "completion_tokens")

    def _reply(self) -> Reply:
        fields, calls = self._fields(), self._distinct_calls()
        content, refusal = fields.get("content") or "", fields.get("refusal")
        text = content if isinstance(content, str) else "".join(part.get("text", "") for part in content)
        native = {name: fields[name] for name in _REASONING if name in fields}
        if content != without_thinking(text):  # The reasoning is in the content.
            native["content"] = content
        if any(extras for _, extras in calls):
            native["tool_calls"] = [extras for _, extras in calls]
        return self._assemble(
            "refusal" if refusal else _FINISHES.get((self._finish_reason or "").lower(), "invalid"),
            text or refusal or "",
            [call for call, _ in calls],
            native,
            ends_in_call=True,
        )


def _call_entry(id: str | None, name: str | None, arguments: str) -> Json:
    return {"id": id, "type": "function", "function": {"name": name, "arguments": arguments}}


def _joined(pieces: list[Any]) -> Any:
    """A field's deltas as its value: a text, or a list of parts if any delta is one."""
    if len(pieces) == 1 and isinstance(pieces[0], str | list):
        return pieces[0]
    if not any(isinstance(piece, list) for piece in pieces):
        return "".join(pieces)
    runs: list[list[Json]] = []  # The fragments of each part. A signature ends one.
    for piece in filter(None, pieces):
        for part in piece if isinstance(piece, list) else [{"type": "text", "text": piece}]:
            last = runs[-1][-1] if runs else {"signature": True}
            is_same = all(part.get(key) == last.get(key) for key in ("type", "index"))
            if is_same and not last.get("signature") and "data" not in part:
                runs[-1].append(part)
            else:
                runs.append([part])
    return [_part(run) for run in runs]


def _part(fragments: list[Json]) -> Json:
    part = fragments[0] | {key: value for each in fragments for key, value in each.items() if value}
    for key in part.keys() & {"text", "summary", "thinking"}:
        part[key] = _joined([each[key] for each in fragments if each.get(key)])
    return part


def _renamed(old: str, new: str) -> Callable[[Json], Json]:
    return lambda body: without(body, old) | {new: body[old]} if old in body else body


def _in_each(role: str, edit: Callable[[Json], Json]) -> Callable[[Json], Json]:
    """A rewrite that edits every message of this role."""
    return lambda body: body | {"messages": [edit(m) if m["role"] == role else m for m in body["messages"]]}


def _without_field(name: str) -> Workaround:
    return Workaround(refuses(name), _in_each("assistant", lambda turn: without(turn, name)), for_agents=True)


def _with_short_ids(body: Json) -> Json:
    def short(table: Json, key: str) -> Json:
        if not isinstance(id := table.get(key), str) or re.fullmatch("[A-Za-z0-9]{9}", id):
            return table
        return table | {key: hashlib.sha256(ascii(id).encode()).hexdigest()[:9]}

    def edit(turn: Json) -> Json:
        calls = [short(call, "id") for call in turn.get("tool_calls") or ()]
        return short(turn, "tool_call_id") | ({"tool_calls": calls} if calls else {})

    return body | {"messages": [edit(turn) for turn in body["messages"]]}


def _with_replies_to_results(body: Json) -> Json:
    messages: list[Json] = []
    for turn in body["messages"]:
        if turn["role"] == "user" and messages and messages[-1]["role"] == "tool":
            messages.append({"role": "assistant", "content": "(no reply)"})
        messages.append(turn)
    return body | {"messages": messages}


def _with_unchecked_signature(turn: Json) -> Json:
    """Google's stand-in for a call that it did not sign, or whose signature compaction has dropped."""
    if not (calls := turn.get("tool_calls")):
        return turn
    stand_in = {"extra_content": {"google": {"thought_signature": "skip_thought_signature_validator"}}}
    return turn | {"tool_calls": [stand_in | calls[0], *calls[1:]]}


def _without_cache_marks(body: Json) -> Json:
    def plain(turn: Json) -> Json:
        part = turn["content"][0] if isinstance(turn["content"], list) else {}
        return turn | {"content": part["text"]} if "cache_control" in part else turn

    return body | {"messages": [plain(turn) for turn in body["messages"]]}


def _with_schema_in_words(body: Json) -> Json:
    if not (described := body.get("response_format", {}).get("json_schema")):
        return body
    system, *others = _without_cache_marks(body)["messages"]
    system = system | {"content": system["content"] + schema_in_words(described["schema"])}
    return body | {"response_format": {"type": "json_object"}, "messages": [system, *others]}


def _at_low_effort(body: Json) -> Json:
    return body | {"reasoning_effort": "low"} if body.get("reasoning_effort") in TOO_LITTLE_EFFORT else body


def _without_no_effort(body: Json) -> Json:
    return without(body, "reasoning_effort") if body.get("reasoning_effort") == "none" else body


_NO_SCHEMAS = refuses("response.format|json_schema|json_object|structured outputs?")
_WORKAROUNDS = (
    # Azure's and OpenAI's reasoning models take only the new name; Mistral and older servers only the old.
    Workaround(refuses("max_tokens"), _renamed("max_tokens", "max_completion_tokens"), for_agents=True),
    Workaround(
        refuses("max_completion_tokens"), _renamed("max_completion_tokens", "max_tokens"), for_agents=True
    ),
    # Mistral, which reports usage unasked, and older versions of Azure's API.
    Workaround(refuses("stream_options"), lambda body: without(body, "stream_options"), for_agents=True),
    *map(_without_field, _REASONING),  # Groq and Mistral.
    Workaround(  # Mistral, and its models' templates on any server.
        "tool call id.{0,200} length (of )?9", _with_short_ids, for_agents=True
    ),
    Workaround(  # DeepSeek and others that predate the role.
        refuses("developer"), _in_each("developer", lambda turn: turn | {"role": "system"}), for_agents=True
    ),
    Workaround(  # Ollama and LM Studio.
        "invalid message content type: <nil>|'content' field must be a string",
        _in_each("assistant", lambda turn: turn | {"content": turn.get("content") or ""}),
        for_agents=True,
    ),
    Workaround("unexpected role 'user' after role 'tool'|roles must alternate", _with_replies_to_results),
    Workaround(  # Moonshot and DeepSeek.
        "reasoning_content.{0,40}(is missing|must be passed back)",
        _in_each(
            "assistant", lambda turn: turn | {"reasoning_content": turn.get("reasoning_content") or " "}
        ),
    ),
    Workaround("missing a thought_signature", _in_each("assistant", _with_unchecked_signature)),
    Workaround(refuses("cache_control"), _without_cache_marks),
    Workaround(_NO_SCHEMAS, _with_schema_in_words),  # DeepSeek, and most models at Groq.
    Workaround(_NO_SCHEMAS, lambda body: without(body, "response_format")),
    Workaround(UNSUPPORTED_EFFORT, _at_low_effort, warning=LOWEST_EFFORT),
    Workaround(refuses("reasoning_?effort"), _without_no_effort),  # The model has no levels.
)


class ChatFormat(OpenAIFormat):
    title = "Chat Completions"
    key_optional = True
    path = "/chat/completions"
    route = "/v1/chat/completions"
    writer = ChatWriter
    reader = ChatReader
    workarounds = _WORKAROUNDS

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
            message["tool_calls"] = [_call_entry(call.id, call.name, call.arguments) for call in calls]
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
