"""OpenAI's Responses API: writing requests, reading answers, and serving it to an agent.

bonsai's own requests ask the provider to store nothing, so each carries the whole conversation.
"""

from collections.abc import Iterator, Sequence
from typing import Any

from bonsai_eval.core.messages import Message, ToolCall, Usage
from bonsai_eval.core.provider import Finish, Reply, Request
from bonsai_eval.core.text import Json
from bonsai_eval.models.choice import Effort, LiveModel
from bonsai_eval.models.formats.base import content_blocks, joined_text, sse_event, text_messages, tool_result
from bonsai_eval.models.formats.openai_common import (
    TOO_LITTLE_EFFORT,
    UNSUPPORTED_EFFORT,
    OpenAIFormat,
    cache_key,
    needs_cache_marks,
    openai_effort,
    qualified,
    read_usage,
    render_usage,
    strict_format,
)
from bonsai_eval.models.formats.reader import Reader, custom_call, price_context, tool_call
from bonsai_eval.models.formats.workarounds import (
    LOWEST_EFFORT,
    Workaround,
    refuses,
    schema_in_words,
    without,
)
from bonsai_eval.models.formats.writer import CACHED, Writer, encode, with_list
from bonsai_eval.models.prices import Terms

_CALLS = ("function_call", "custom_tool_call", "local_shell_call", "shell_call", "apply_patch_call")
_ENDINGS = ("response.completed", "response.incomplete", "response.failed", "response.cancelled")
_INCOMPLETE: dict[str, Finish] = {"max_output_tokens": "length", "content_filter": "refusal"}
_RESULTS = tuple(f"{kind}_output" for kind in _CALLS)
_HOSTED_CALLS = ("web_search_call", "file_search_call", "code_interpreter_call", "mcp_call")
# For each kind of Responses item with a streamed field: the field, and the name of its events.
_STREAMED_FIELDS = {
    "function_call": ("arguments", "response.function_call_arguments"),
    "custom_tool_call": ("input", "response.custom_tool_call_input"),
}


class ResponsesWriter(Writer):
    call_id_pattern = "[!-~]{1,64}"

    def __init__(self, model: LiveModel, has_echoed: bool = False) -> None:
        super().__init__(model, has_echoed)
        self._items: list[bytes] = []

    def _add_user(self, text: str) -> None:
        self._items.append(encode(_message("user", "input_text", text)))

    def _add_result(self, call_id: str, text: str, is_error: bool) -> None:
        self._items.append(encode({"type": "function_call_output", "call_id": call_id, "output": text}))

    def _add_assistant(self, text: str, calls: Sequence[ToolCall], native: Any) -> None:
        uses = (
            {"type": "function_call", "call_id": call.id, "name": call.name, "arguments": call.arguments}
            for call in calls
        )
        plain = [_message("assistant", "output_text", text)] if text else []
        items: list[Json] = []
        for item in native or plain:
            if item["type"] != "function_call":
                items.append(item)
            elif use := next(uses, None):
                items.append(item | use)
        items.extend(uses)
        while items and items[-1]["type"] == "reasoning":  # The API refuses reasoning with no item after.
            items.pop()
        self._items.extend(map(encode, items or plain))

    def _body(self, request: Request, effort: Effort) -> bytes:
        head: Json = {
            "model": self._model.model,
            "stream": True,
            "store": False,
            "prompt_cache_key": cache_key(request),
            "instructions": request.messages[0].text,
        }
        if request.lane == "main" and needs_cache_marks(self._model.model):
            head |= CACHED
        if effort != "default":
            head["reasoning"] = {"effort": openai_effort(effort)}
        if self._model.max_output_tokens:
            head["max_output_tokens"] = self._model.max_output_tokens
        if request.schema:
            head["text"] = {"format": {"type": "json_schema", **strict_format(request.schema)}}
        if request.tools:
            head["tools"] = [
                {
                    "type": "function",
                    "name": tool.name,
                    "description": tool.description,
                    "parameters": tool.parameters,
                    "strict": False,  # Strict schemas make every argument required.
                }
                for tool in request.tools
            ]
        return with_list(head, "input", self._items)


def _message(role: str, kind: str, text: str) -> Json:
    return {"type": "message", "role": role, "content": [{"type": kind, "text": text}]}


class ResponsesReader(Reader):
    def __init__(self, output_cap: int | None = None) -> None:
        super().__init__(output_cap)
        self._done: list[Json] = []
        self._response: Json = {}

    @property
    def finished(self) -> bool:
        return bool(self._response)

    def terms(self) -> Terms:
        output = self._response.get("output") or self._done
        items = output if isinstance(output, list) else []  # A broken answer is priced too.
        searches = sum(isinstance(item, dict) and item.get("type") == "web_search_call" for item in items)
        return Terms(context=price_context(self._response), web_searches=searches)

    def whole(self) -> Json:
        return self._response | {"output": self._items()}

    def _event(self, event: Json) -> None:
        if event["type"] == "response.output_item.done":
            self._done.append(event["item"])
        elif event["type"] in _ENDINGS:
            self._body({"status": event["type"].removeprefix("response."), **event["response"]})

    def _body(self, body: Json) -> None:
        if body["status"] == "failed":
            self.read_error(body.get("error"))
        self._response = body

    def _usage(self) -> Usage | None:
        return read_usage(self._response["usage"], "input_tokens", "output_tokens")

    def _items(self) -> list[Json]:
        # Only the items that were streamed are sure to hold the encrypted reasoning.
        return [*self._done, *(self._response.get("output") or [])[len(self._done) :]]

    def _reply(self) -> Reply:
        items = self._items()
        parts = [part for item in items if item["type"] == "message" for part in item["content"]]
        calls = [item for item in items if item["type"] in _CALLS]
        refused = any(part["type"] == "refusal" for part in parts)
        return self._assemble(
            "refusal" if refused else self._finish(calls),
            "".join(part.get("text") or part.get("refusal") or "" for part in parts),
            [_call_in(call) for call in calls],
            _to_echo(items),
            ends_in_call=bool(items) and items[-1]["type"] in _CALLS,
        )

    def _finish(self, calls: list[Json]) -> Finish:
        status = self._response["status"]
        if status == "completed":
            return "length" if any(call.get("status") == "incomplete" for call in calls) else "stop"
        reason = (self._response.get("incomplete_details") or {}).get("reason", "")
        return _INCOMPLETE.get(reason, "invalid") if status == "incomplete" else "invalid"


def _call_in(item: Json) -> ToolCall:
    """A call item as a ToolCall. A built-in tool such as `shell` is named after the item's type."""
    id, kind = item.get("call_id"), item["type"]
    name = qualified(item.get("namespace"), item.get("name") or "")
    if kind == "function_call":
        return tool_call(id, name, item.get("arguments"))
    if kind == "custom_tool_call":
        return custom_call(id, name, item.get("input"))
    return tool_call(id, kind.removesuffix("_call"), item.get("action") or item.get("operation"))


def _to_echo(items: list[Json]) -> list[Json] | None:
    """The items to send back next turn, if any has reasoning or a phase. Arguments are left out."""
    reasoning = [item for item in items if item["type"] == "reasoning"]
    if not all(item.get("encrypted_content") or item.get("content") for item in reasoning):
        return None  # An id alone refers to stored reasoning, and we ask for none to be stored.
    if not reasoning and not any(item.get("phase") for item in items):
        return None
    return [{key: value for key, value in item.items() if key != "arguments"} for item in items]


def _at_low_effort(body: Json) -> Json:
    too_little = body.get("reasoning", {}).get("effort") in TOO_LITTLE_EFFORT
    return body | {"reasoning": {"effort": "low"}} if too_little else body


def _with_schema_in_words(body: Json) -> Json:
    if "text" not in body:
        return body
    words = schema_in_words(body["text"]["format"]["schema"])
    return without(body, "text") | {"instructions": body["instructions"] + words}


def _without_no_effort(body: Json) -> Json:
    return without(body, "reasoning") if body.get("reasoning") == {"effort": "none"} else body


_WORKAROUNDS = (
    Workaround(UNSUPPORTED_EFFORT, _at_low_effort, warning=LOWEST_EFFORT),
    Workaround(refuses("reasoning"), _without_no_effort),  # The model never reasons.
    Workaround(refuses(r"text\.format|response_format|json_schema"), _with_schema_in_words),
    Workaround(refuses("cache_control"), lambda body: without(body, "cache_control")),
    Workaround(refuses("prompt_cache_key"), lambda body: without(body, "prompt_cache_key"), for_agents=True),
)


class ResponsesFormat(OpenAIFormat):
    title = "OpenAI Responses"
    path = "/responses"
    route = "/v1/responses"
    counting_route = "/v1/responses/input_tokens"
    conversation_key = "input"
    writer = ResponsesWriter
    reader = ResponsesReader
    workarounds = _WORKAROUNDS

    def tool_entries(self, body: Json) -> Iterator[Json]:
        items = body.get("input")
        holders = [body, *(item for item in items if "tools" in item)] if isinstance(items, list) else [body]
        return (entry for holder in holders for entry in holder.get("tools") or ())

    def messages(self, body: Json) -> Iterator[Message]:
        yield from text_messages("system", body.get("instructions"))
        items = body.get("input") or []
        for item in [{"role": "user", "content": items}] if isinstance(items, str) else items:
            kind = item.get("type") or "message"
            if kind in _CALLS:
                yield Message("assistant", calls=(_call_in(item),))
            elif kind in _RESULTS:
                yield tool_result(
                    item.get("call_id") or item["id"], item.get("output"), item.get("status") == "failed"
                )
            elif kind == "message" and item.get("role") == "assistant":
                yield Message("assistant", joined_text(content_blocks(item["content"])))
            elif kind == "message" and "role" in item:
                yield from text_messages(item["role"], item["content"])

    def render_response(self, reply: Reply, asked: Json, number: int) -> Json:
        message, cut = reply.message, reply.finish == "length"
        output: list[Json] = []
        if message.text:
            content = [{"type": "output_text", "text": message.text, "annotations": []}]
            output.append({"type": "message", "id": f"msg_{number}", "role": "assistant", "content": content})
        tools = self.declared_tools(asked)
        output += [
            _call_item(call, tools.get(call.name, {}), f"{number}_{at}")
            for at, call in enumerate(message.calls)
        ]
        return {
            "id": f"resp_{number}",
            "object": "response",
            "created_at": 0,
            "model": asked.get("model"),
            "status": "incomplete" if cut else "completed",
            "error": None,
            "incomplete_details": {"reason": "max_output_tokens"} if cut else None,
            "output": [item | {"status": "completed"} for item in output],
            "usage": render_usage(reply.usage, "input_tokens", "output_tokens"),
        }

    def render_stream(self, response: Json, asked: Json) -> Iterator[bytes]:
        return (
            sse_event(event | {"sequence_number": at}) for at, event in enumerate(_stream_events(response))
        )

    def render_error_event(self, status: int, message: str) -> bytes:
        return sse_event(self.render_error(status, message)["error"] | {"type": "error"})

    def hosted_calls(self, response: Json) -> Iterator[ToolCall]:
        for item in response.get("output") or ():
            if item["type"] in _HOSTED_CALLS:
                name = item.get("name") or item["type"].removesuffix("_call")
                yield tool_call(item.get("id"), name, item.get("action") or item.get("arguments"))


def _call_item(call: ToolCall, tool: Json, serial: str) -> Json:
    item: Json = {"call_id": call.id, "name": tool.get("name", call.name)}
    if "namespace" in tool:
        item["namespace"] = tool["namespace"]
    if tool.get("type") == "custom":
        return {"type": "custom_tool_call", "id": f"ctc_{serial}", **item, "input": call.arguments}
    return {"type": "function_call", "id": f"fc_{serial}", **item, "arguments": call.arguments}


def _stream_events(response: Json) -> Iterator[Json]:
    opening: Json = response | {
        "status": "in_progress",
        "incomplete_details": None,
        "output": [],
        "usage": None,
    }
    yield {"type": "response.created", "response": opening}
    for index, item in enumerate(response["output"]):
        yield from (event | {"output_index": index} for event in _item_events(item))
    yield {"type": f"response.{response['status']}", "response": response}


def _item_events(item: Json) -> Iterator[Json]:
    owner = {"item_id": item.get("id")}
    if item["type"] == "message":
        yield {"type": "response.output_item.added", "item": item | {"content": []}}
        for index, part in enumerate(item["content"]):
            yield from (event | owner | {"content_index": index} for event in _part_events(part))
    elif item["type"] in _STREAMED_FIELDS:
        field, name = _STREAMED_FIELDS[item["type"]]
        yield {"type": "response.output_item.added", "item": item | {field: ""}}
        yield {"type": f"{name}.delta", **owner, "delta": item[field]}
        yield {"type": f"{name}.done", **owner, field: item[field]}
    else:
        yield {"type": "response.output_item.added", "item": item}
    yield {"type": "response.output_item.done", "item": item}


def _part_events(part: Json) -> Iterator[Json]:
    field = "refusal" if part["type"] == "refusal" else "text"
    yield {"type": "response.content_part.added", "part": part | {field: ""}}
    yield {"type": f"response.{part['type']}.delta", "delta": part[field], "logprobs": []}
    yield {"type": f"response.{part['type']}.done", field: part[field], "logprobs": []}
    yield {"type": "response.content_part.done", "part": part}


FORMAT = ResponsesFormat()
