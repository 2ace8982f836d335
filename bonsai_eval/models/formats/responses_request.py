"""A conversation as a request to OpenAI's Responses API, which is asked to keep nothing."""

from collections.abc import Sequence
from typing import Any

from bonsai_eval.core.messages import ToolCall
from bonsai_eval.core.provider import Request
from bonsai_eval.core.text import Json
from bonsai_eval.models.formats.writer import Writer, cache_key, encode, strict_format, with_list
from bonsai_eval.models.live.model import Effort, LiveModel, openai_effort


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
        while items and items[-1]["type"] == "reasoning":  # What it led to was cut off.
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
