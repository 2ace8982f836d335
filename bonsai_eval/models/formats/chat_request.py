"""A conversation as a Chat Completions request, in the subset that compatible servers take."""

from collections.abc import Sequence
from typing import Any

from bonsai_eval.core.messages import ToolCall
from bonsai_eval.core.provider import Request
from bonsai_eval.core.text import Json
from bonsai_eval.models.formats.writer import Writer, cache_key, encode, strict_format, with_list
from bonsai_eval.models.live.model import Effort, LiveModel, openai_effort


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
