"""An answer from OpenAI's Responses API."""

from bonsai_eval.core.messages import ToolCall, Usage
from bonsai_eval.core.provider import Finish, Reply
from bonsai_eval.core.text import Json
from bonsai_eval.models.formats.reader import Reader, custom_call, openai_usage, price_context, tool_call
from bonsai_eval.models.live.prices import Terms

CALLS = ("function_call", "custom_tool_call", "local_shell_call", "shell_call", "apply_patch_call")
_ENDINGS = ("response.completed", "response.incomplete", "response.failed", "response.cancelled")
_INCOMPLETE: dict[str, Finish] = {"max_output_tokens": "length", "content_filter": "refusal"}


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
        return openai_usage(self._response["usage"], "input_tokens", "output_tokens")

    def _items(self) -> list[Json]:
        # Only the items that were streamed are sure to hold the encrypted reasoning.
        return [*self._done, *(self._response.get("output") or [])[len(self._done) :]]

    def _reply(self) -> Reply:
        items = self._items()
        parts = [part for item in items if item["type"] == "message" for part in item["content"]]
        calls = [item for item in items if item["type"] in CALLS]
        refused = any(part["type"] == "refusal" for part in parts)
        return self._assemble(
            "refusal" if refused else self._finish(calls),
            "".join(part.get("text") or part.get("refusal") or "" for part in parts),
            [call_in(call) for call in calls],
            _to_echo(items),
            ends_in_call=bool(items) and items[-1]["type"] in CALLS,
        )

    def _finish(self, calls: list[Json]) -> Finish:
        status = self._response["status"]
        if status == "completed":
            return "length" if any(call.get("status") == "incomplete" for call in calls) else "stop"
        reason = (self._response.get("incomplete_details") or {}).get("reason", "")
        return _INCOMPLETE.get(reason, "invalid") if status == "incomplete" else "invalid"


def call_in(item: Json) -> ToolCall:
    """Tools of the API's own kinds, which the client runs, are named after the kind."""
    id, kind = item.get("call_id"), item["type"]
    name = qualified(item.get("namespace"), item.get("name") or "")
    if kind == "function_call":
        return tool_call(id, name, item.get("arguments"))
    if kind == "custom_tool_call":
        return custom_call(id, name, item.get("input"))
    return tool_call(id, kind.removesuffix("_call"), item.get("action") or item.get("operation"))


def qualified(namespace: str | None, name: str) -> str:
    return name if namespace in (None, "", "functions") else f"{namespace}.{name}"


def _to_echo(items: list[Json]) -> list[Json] | None:
    """Every item, if some hold more than the message does. The arguments are in the message."""
    reasoning = [item for item in items if item["type"] == "reasoning"]
    if not all(item.get("encrypted_content") or item.get("content") for item in reasoning):
        return None  # A bare id points at what the provider was asked not to keep.
    if not reasoning and not any(item.get("phase") for item in items):
        return None
    return [{key: value for key, value in item.items() if key != "arguments"} for item in items]
