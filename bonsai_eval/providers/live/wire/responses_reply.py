"""An answer from OpenAI's Responses API."""

from bonsai_eval.core.provider import Finish, Reply
from bonsai_eval.core.usage import Usage
from bonsai_eval.providers.live.prices import Terms
from bonsai_eval.providers.live.wire.reader import Reader, openai_usage, price_context, tool_call
from bonsai_eval.providers.live.wire.writer import Json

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
        return Terms(context=price_context(self._response))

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

    def _reply(self) -> Reply:
        # Only the items that were streamed are sure to hold the encrypted reasoning.
        items = [*self._done, *(self._response.get("output") or [])[len(self._done) :]]
        parts = [part for item in items if item["type"] == "message" for part in item["content"]]
        calls = [item for item in items if item["type"] == "function_call"]
        refused = any(part["type"] == "refusal" for part in parts)
        return self._assemble(
            "refusal" if refused else self._finish(calls),
            "".join(part.get("text") or part.get("refusal") or "" for part in parts),
            [tool_call(call.get("call_id"), call.get("name"), call.get("arguments")) for call in calls],
            _to_echo(items),
            ends_in_call=bool(items) and items[-1]["type"] == "function_call",
        )

    def _finish(self, calls: list[Json]) -> Finish:
        status = self._response["status"]
        if status == "completed":
            return "length" if any(call.get("status") == "incomplete" for call in calls) else "stop"
        reason = (self._response.get("incomplete_details") or {}).get("reason", "")
        return _INCOMPLETE.get(reason, "invalid") if status == "incomplete" else "invalid"


def _to_echo(items: list[Json]) -> list[Json] | None:
    """Every item, if some hold more than the message does. The arguments are in the message."""
    reasoning = [item for item in items if item["type"] == "reasoning"]
    if not all(item.get("encrypted_content") or item.get("content") for item in reasoning):
        return None  # A bare id points at what the provider was asked not to keep.
    if not reasoning and not any(item.get("phase") for item in items):
        return None
    return [{key: value for key, value in item.items() if key != "arguments"} for item in items]
