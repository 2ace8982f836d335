"""A conversation as a request to Anthropic's Messages API."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from bonsai_eval.core.messages import ToolCall
from bonsai_eval.core.provider import Request
from bonsai_eval.core.text import Json
from bonsai_eval.models.formats.writer import Writer, encode, parse_arguments, with_list
from bonsai_eval.models.live.model import Effort, LiveModel

_CACHED = {"cache_control": {"type": "ephemeral"}}
_CACHE_LOOKBACK_BLOCKS = 20
_DEFAULT_MAX_TOKENS = 32_000
# Models before Claude 4.6 think within a budget of tokens, and know no adaptive thinking.
_THINKS_BY_BUDGET = re.compile(r"claude-(3-|4-|(haiku|sonnet|opus)-4(?![-.][6-9]\b))")
_LEAST_BUDGET = 1024
_BUDGETS = {"minimal": _LEAST_BUDGET, "low": 2048, "on": 8192, "medium": 8192, "high": 16_000}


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
        while blocks and blocks[-1]["type"].endswith("thinking"):  # What it led to was cut off.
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
            head["system"] = [{"type": "text", "text": system, **_CACHED}]  # Shared between trials.
        if request.lane == "main":  # Writing to the cache costs extra, and nothing reads the other lanes'.
            head |= _CACHED
        return with_list(head, "messages", [*self._settled, *self._recent_encoded()])

    def _recent_encoded(self) -> list[bytes]:
        turns = self._recent
        encoded = [turn.encoded() for turn in turns]
        if turns and turns[-1].role == "assistant":
            if text := turns[-1].blocks[-1].get("text"):  # A turn to be continued may not end in a space.
                encoded[-1] = turns[-1].encoded(text=text.rstrip())
        elif len(turns) == 3 and sum(len(turn.blocks) for turn in turns[1:]) >= _CACHE_LOOKBACK_BLOCKS:
            # After a large batch, the end of the last request is too far back to be found unmarked.
            encoded[0] = turns[0].encoded(**_CACHED)
        return encoded


def _thinking(model: str, effort: Effort, max_tokens: int) -> Json:
    if effort == "default":
        return {}
    if effort == "none":
        return {"thinking": {"type": "disabled"}}
    if _THINKS_BY_BUDGET.search(model):
        budget = max(min(_BUDGETS.get(effort, max_tokens), max_tokens * 3 // 4), _LEAST_BUDGET)
        return {"thinking": {"type": "enabled", "budget_tokens": budget}}
    if effort == "on":
        return {"thinking": {"type": "adaptive"}}
    level = {"minimal": "low", "ultra": "max"}.get(effort, effort)
    return {"thinking": {"type": "adaptive"}, "output_config": {"effort": level}}
