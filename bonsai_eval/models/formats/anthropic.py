"""Anthropic's Messages API: writing requests, reading answers, and serving it to an agent."""

import json
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

from bonsai_eval.core.messages import Message, ToolCall, Usage
from bonsai_eval.core.provider import Finish, Reply, Request
from bonsai_eval.core.text import Json
from bonsai_eval.models.choice import Effort, LiveModel
from bonsai_eval.models.formats.base import (
    Send,
    WireFormat,
    content_blocks,
    joined_text,
    sender_for,
    sse_event,
    text_messages,
    tool_result,
)
from bonsai_eval.models.formats.reader import Reader, price_context, tokens, tokens_in, tool_call
from bonsai_eval.models.formats.workarounds import (
    LOWEST_EFFORT,
    Workaround,
    refuses,
    schema_in_words,
    without,
)
from bonsai_eval.models.formats.writer import CACHED, Writer, as_object, encode, parse_arguments, with_list
from bonsai_eval.models.prices import Terms

if TYPE_CHECKING:
    import httpx2

_CACHE_LOOKBACK_BLOCKS = 20
_DEFAULT_MAX_TOKENS = 32_000
# Models before Claude 4.6 think within a budget of tokens, and know no adaptive thinking.
_THINKS_BY_BUDGET = re.compile(r"claude-(3-|4-|(haiku|sonnet|opus)-4(?![-.][6-9]\b))")
# These refuse `disabled`, and have another name for it.
_OFF_IS_BETWEEN_TOOLS = re.compile(r"claude-sonnet-5[-.][5-9]\b")
_PROMPT_COUNTS = ("input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens")
# The kinds of `usage.iterations` that are billed, but left out of the other counts.
_BILLED_APART = ("compaction", "advisor_message")
_LEAST_BUDGET = 1024
_BUDGETS = {"minimal": _LEAST_BUDGET, "low": 2048, "on": 8192, "medium": 8192, "high": 16_000}
_FINISHES: dict[str, Finish] = {
    "end_turn": "stop",
    "stop_sequence": "stop",
    "tool_use": "tool_calls",
    "max_tokens": "length",
    "pause_turn": "pause",
    "refusal": "refusal",
    "model_context_window_exceeded": "context_full",
}


@dataclass(slots=True)
class _Turn:
    role: str
    blocks: list[Json] = field(default_factory=list)

    def encoded(self, **change_to_last_block: Any) -> bytes:
        blocks = [*self.blocks[:-1], {**self.blocks[-1], **change_to_last_block}]
        return encode({"role": self.role, "content": blocks})


class AnthropicWriter(Writer):
    call_id_pattern = "[A-Za-z0-9_-]{1,64}"

    def __init__(self, model: LiveModel, has_echoed: bool = False) -> None:
        super().__init__(model, has_echoed)
        self._settled: list[bytes] = []
        self._recent: list[_Turn] = []  # The last three, which may still grow or take a cache mark.

    def _add_user(self, text: str) -> None:
        self._extend("user", [{"type": "text", "text": text}])

    def _add_result(self, call_id: str, text: str, is_error: bool) -> None:
        result = {"type": "tool_result", "tool_use_id": call_id, "content": text, "is_error": is_error}
        self._extend("user", [result])

    def _add_assistant(self, text: str, calls: Sequence[ToolCall], native: Any) -> None:
        uses = (
            {"type": "tool_use", "id": call.id, "name": call.name, "input": parse_arguments(call.arguments)}
            for call in calls
        )
        blocks: list[Json] = []
        for block in native or [{"type": "text", "text": text}]:
            if block["type"] == "tool_use":
                if use := next(uses, None):
                    blocks.append(use)
            elif block["type"] != "text" or block["text"].strip():
                blocks.append(block)
        blocks.extend(uses)
        while blocks and blocks[-1]["type"].endswith("thinking"):  # The API refuses a turn that ends so.
            blocks.pop()
        self._extend("assistant", blocks or [{"type": "text", "text": text}])

    def _extend(self, role: str, blocks: list[Json]) -> None:
        if not self._recent or self._recent[-1].role != role:
            self._recent.append(_Turn(role))
            if len(self._recent) > 3:
                self._settled.append(self._recent.pop(0).encoded())
        self._recent[-1].blocks.extend(blocks)

    def _body(self, request: Request, effort: Effort) -> bytes:
        model = self._model
        max_tokens = model.max_output_tokens or max(min(_DEFAULT_MAX_TOKENS, model.context_window // 3), 1)
        head: Json = {"model": model.model, "max_tokens": max_tokens, "stream": True}
        head |= _thinking(model.model, effort, max_tokens)
        if request.schema:
            head.setdefault("output_config", {})["format"] = {"type": "json_schema", "schema": request.schema}
        if request.tools:
            head["tools"] = [
                {"name": tool.name, "description": tool.description, "input_schema": tool.parameters}
                for tool in request.tools
            ]
        if (system := request.messages[0].text).strip():
            head["system"] = [{"type": "text", "text": system, **CACHED}]  # Shared between trials.
        if request.lane == "main":  # Cache writes cost extra, and only this lane is sent again.
            head |= CACHED
        return with_list(head, "messages", [*self._settled, *self._recent_encoded()])

    def _recent_encoded(self) -> list[bytes]:
        turns = self._recent
        encoded = [turn.encoded() for turn in turns]
        if turns and turns[-1].role == "assistant":
            if text := turns[-1].blocks[-1].get("text"):  # A turn to be continued may not end in a space.
                encoded[-1] = turns[-1].encoded(text=text.rstrip())
        elif len(turns) == 3 and sum(len(turn.blocks) for turn in turns[1:]) >= _CACHE_LOOKBACK_BLOCKS:
            # The cache looks back only 20 blocks, so after a large batch mark the last request's end.
            encoded[0] = turns[0].encoded(**CACHED)
        return encoded


def _thinking(model: str, effort: Effort, max_tokens: int) -> Json:
    if effort == "default":
        return {}
    if effort == "none":
        return {"thinking": {"type": "between_tools" if _OFF_IS_BETWEEN_TOOLS.search(model) else "disabled"}}
    if _THINKS_BY_BUDGET.search(model):
        budget = max(min(_BUDGETS.get(effort, max_tokens), max_tokens * 3 // 4), _LEAST_BUDGET)
        return {"thinking": {"type": "enabled", "budget_tokens": budget}}
    if effort == "on":
        return {"thinking": {"type": "adaptive"}}
    level = {"minimal": "low", "ultra": "max"}.get(effort, effort)
    return {"thinking": {"type": "adaptive"}, "output_config": {"effort": level}}


class AnthropicReader(Reader):
    def __init__(self, output_cap: int | None = None) -> None:
        super().__init__(output_cap)
        self._blocks: dict[int, Json] = {}
        self._deltas: defaultdict[tuple[int, str], list[str]] = defaultdict(list)
        self._head: Json = {}
        self._counts: Json = {}
        self._output_counted = False
        self._stop_reason: str | None = None

    @property
    def finished(self) -> bool:
        return self._stop_reason is not None

    def terms(self) -> Terms:
        counts, *apart = self._billed()
        advice = [each for each in apart if each["type"] == "advisor_message"]
        own = [counts, *(each for each in apart if each not in advice)]
        shares = tuple((str(each.get("model")), _usage_of([each]), _terms_of([each])) for each in advice)
        return replace(_terms_of(own), shares=shares)

    def _billed(self) -> list[Json]:
        rounds = self._counts.get("iterations")
        tables = [each for each in rounds if isinstance(each, dict)] if isinstance(rounds, list) else []
        return [self._counts, *(each for each in tables if each.get("type") in _BILLED_APART)]

    def whole(self) -> Json:
        blocks = self._whole_blocks()
        for block in blocks:
            if text := block.pop("partial_json", None):
                block["input"] = parse_arguments(text) or {}
        return self._head | {"content": blocks, "stop_reason": self._stop_reason, "usage": self._counts}

    def _event(self, event: Json) -> None:
        match event["type"]:
            case "message_start":
                self._head = event["message"]
                self._count(event["message"].get("usage"))
            case "content_block_start":
                self._blocks[event["index"]] = event["content_block"]
            case "content_block_delta":
                if citation := event["delta"].get("citation"):
                    block = self._blocks[event["index"]]
                    block["citations"] = [*(block.get("citations") or ()), citation]
                for part in ("text", "thinking", "signature", "partial_json", "content"):
                    if piece := event["delta"].get(part):
                        self._deltas[event["index"], part].append(piece)
            case "message_delta":
                self._head |= event["delta"]
                self._end(event["delta"].get("stop_reason"), event.get("usage"))

    def _body(self, body: Json) -> None:
        self._head = body
        self._end(body["stop_reason"], body.get("usage"))
        self._blocks = dict(enumerate(body["content"]))

    def _count(self, usage: Json | None) -> None:
        """Later counts are totals, and replace earlier ones; null leaves the earlier one.

        Proxies write 0 for null, which shows when the prompt would shrink.
        """
        later = {name: value for name, value in (usage or {}).items() if value is not None}
        if _prompt_total(self._counts | later) < _prompt_total(self._counts):
            later = {name: value for name, value in later.items() if value or name not in _PROMPT_COUNTS}
        self._counts |= later

    def _end(self, stop_reason: str | None, usage: Json | None) -> None:
        self._count(usage)
        self._output_counted |= (usage or {}).get("output_tokens") is not None
        self._stop_reason = stop_reason or self._stop_reason

    def _usage(self) -> Usage | None:
        # The opening event's output count is a placeholder, true only if the provider gave up at once.
        if not self._output_counted and (self._blocks or not self._errors):
            return None
        return _usage_of(self._billed())

    def _reply(self) -> Reply:
        if self._stop_reason == "schema_enforcement_failed":
            return self._assemble("invalid", "", (), None, ends_in_call=False)
        blocks = self._whole_blocks()
        calls = [
            tool_call(block.get("id"), block.get("name"), block.get("partial_json") or block.get("input"))
            for block in blocks
            if block["type"] == "tool_use"
        ]
        return self._assemble(
            _FINISHES.get(self._stop_reason or "", "invalid"),
            "".join(block["text"] for block in blocks if block["type"] == "text"),
            calls,
            _to_echo(blocks),
            ends_in_call=bool(blocks) and blocks[-1]["type"] == "tool_use",
        )

    def _whole_blocks(self) -> list[Json]:
        blocks = {index: dict(block) for index, block in self._blocks.items()}
        for (index, part), pieces in self._deltas.items():
            blocks[index][part] = (blocks[index].get(part) or "") + "".join(pieces)
        return list(blocks.values())


def _usage_of(billed: list[Json]) -> Usage:
    read, written = (
        sum(found) if (found := [tokens(c[name]) for c in billed if c.get(name) is not None]) else None
        for name in _PROMPT_COUNTS[1:]
    )
    prompt = sum(tokens(counts["input_tokens"]) for counts in billed) + (read or 0) + (written or 0)
    output = sum(tokens(counts["output_tokens"]) for counts in billed)
    thinking = tokens_in(billed[0].get("output_tokens_details"), "thinking_tokens")
    return Usage(prompt, output, read, written, thinking)


def _terms_of(billed: list[Json]) -> Terms:
    def count_in(group: str, name: str) -> int:
        tables = (counts.get(group) for counts in billed)
        found = (table.get(name) for table in tables if isinstance(table, dict))
        return sum(max(count, 0) for count in found if isinstance(count, int))

    hour = count_in("cache_creation", "ephemeral_1h_input_tokens")
    return Terms(hour, price_context(billed[0]), count_in("server_tool_use", "web_search_requests"))


def _prompt_total(counts: Json) -> int:
    return sum(count for name in _PROMPT_COUNTS if isinstance(count := counts.get(name), int))


def _to_echo(blocks: list[Json]) -> list[Json] | None:
    """The blocks to send back next turn, if any is signed thinking. A call is only a placeholder."""
    kept: list[Json] = []
    for block in blocks:
        if block["type"] == "text":
            kept.append({"type": "text", "text": block["text"]})
        elif block["type"] == "tool_use":
            kept.append({"type": "tool_use"})
        elif block["type"] == "redacted_thinking" or (block["type"] == "thinking" and block.get("signature")):
            kept.append(block)
    return kept if any(block["type"].endswith("thinking") for block in kept) else None


def _between_tools(body: Json) -> Json:
    is_off = body.get("thinking") == {"type": "disabled"}
    return body | {"thinking": {"type": "between_tools"}} if is_off else body


def _at_low_effort(body: Json) -> Json:
    if body.get("thinking", {}).get("type") not in ("disabled", "between_tools"):
        return body
    config = body.get("output_config", {}) | {"effort": "low"}
    return body | {"thinking": {"type": "adaptive"}, "output_config": config}


def _with_schema_in_words(body: Json) -> Json:
    if "format" not in (config := body.get("output_config", {})):
        return body
    words = {"type": "text", "text": schema_in_words(config["format"]["schema"])}
    rest = {"output_config": without(config, "format")} if len(config) > 1 else {}
    return without(body, "output_config") | rest | {"system": [*body.get("system", ()), words]}


_WORKAROUNDS = (
    Workaround("to turn thinking off.*between_tools", _between_tools),
    Workaround(refuses(r"thinking\.type\.(disabled|between_tools)"), _at_low_effort, warning=LOWEST_EFFORT),
    Workaround(refuses("output_config|output format|json_schema"), _with_schema_in_words),
    Workaround(refuses("cache_control"), lambda body: without(body, "cache_control")),
)


class AnthropicFormat(WireFormat):
    title = "Anthropic Messages"
    maker = "anthropic"
    default_url = "https://api.anthropic.com"
    key_variables = ("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN")
    path = route = "/v1/messages"
    counting_route = "/v1/messages/count_tokens"
    key_header = "x-api-key"
    writer = AnthropicWriter
    reader = AnthropicReader
    workarounds = _WORKAROUNDS

    def sdk_sender(self, url: str, model: str, key_variable: str, key: str, http: "httpx2.Client") -> Send:
        import anthropic

        secret: Json = {"api_key" if key_variable == "ANTHROPIC_API_KEY" else "auth_token": key}
        client = anthropic.Anthropic(**secret, base_url=url, max_retries=0, http_client=http)
        return sender_for(anthropic, client, self.path, {})

    def auth_headers(self, key_variable: str, key: str) -> dict[str, str]:
        if key_variable == "ANTHROPIC_API_KEY":
            return {"x-api-key": key}
        return {"authorization": f"Bearer {key}"}

    def declared_tools(self, body: Json) -> dict[str, Json]:
        return {tool.get("name") or tool["type"]: tool for tool in self.tool_entries(body)}

    def messages(self, body: Json) -> Iterator[Message]:
        yield from text_messages("system", body.get("system"))
        for turn in body["messages"]:
            blocks = content_blocks(turn["content"])
            if turn["role"] == "assistant":
                uses = [block for block in blocks if block.get("type") == "tool_use"]
                calls = tuple(tool_call(use.get("id"), use.get("name"), use.get("input")) for use in uses)
                yield Message("assistant", joined_text(blocks), calls)
                continue
            for block in blocks:
                if block.get("type") == "tool_result":
                    yield tool_result(block["tool_use_id"], block.get("content"), bool(block.get("is_error")))
                else:
                    yield from text_messages(turn["role"], [block])

    def render_response(self, reply: Reply, asked: Json, number: int) -> Json:
        message = reply.message
        content: list[Json] = [{"type": "text", "text": message.text}] if message.text else []
        for call in message.calls:
            content.append(
                {"type": "tool_use", "id": call.id, "name": call.name, "input": as_object(call.arguments)}
            )
        usage = reply.usage or Usage(0, 0)  # Clients cannot do without it.
        finish = "max_tokens" if reply.finish == "length" else "tool_use" if message.calls else "end_turn"
        read, written = usage.cache_read_tokens or 0, usage.cache_write_tokens or 0
        return {
            "id": f"msg_{number}",
            "type": "message",
            "role": "assistant",
            "model": asked.get("model"),
            "content": content,
            "stop_reason": finish,
            "stop_sequence": None,
            "usage": {
                "input_tokens": usage.prompt_tokens - read - written,
                "cache_read_input_tokens": read,
                "cache_creation_input_tokens": written,
                "output_tokens": usage.completion_tokens,
            },
        }

    def render_stream(self, response: Json, asked: Json) -> Iterator[bytes]:
        return map(sse_event, _stream_events(response))

    def hosted_calls(self, response: Json) -> Iterator[ToolCall]:
        for block in response.get("content") or ():
            if block["type"] in ("server_tool_use", "mcp_tool_use"):
                yield tool_call(block.get("id"), block.get("name") or block["type"], block.get("input"))


def _stream_events(response: Json) -> Iterator[Json]:
    usage = response.get("usage") or {}
    ending = {name: value for name, value in response.items() if name.startswith("stop_")}
    opening: Json = response | dict.fromkeys(ending) | {"content": [], "usage": usage | {"output_tokens": 0}}
    yield {"type": "message_start", "message": opening}
    for index, block in enumerate(response["content"]):
        empty, deltas = _emptied(block)
        yield {"type": "content_block_start", "index": index, "content_block": empty}
        yield from ({"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas)
        yield {"type": "content_block_stop", "index": index}
    yield {"type": "message_delta", "delta": ending, "usage": usage}
    yield {"type": "message_stop"}


def _emptied(block: Json) -> tuple[Json, list[Json]]:
    """A block as it starts, and the deltas that fill it."""
    if "input" in block:
        return block | {"input": {}}, [
            {"type": "input_json_delta", "partial_json": json.dumps(block["input"])}
        ]
    parts = [part for part in ("text", "thinking", "signature") if part in block]
    return block | dict.fromkeys(parts, ""), [{"type": f"{part}_delta", part: block[part]} for part in parts]


FORMAT = AnthropicFormat()
