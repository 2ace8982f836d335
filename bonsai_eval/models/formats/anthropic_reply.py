"""An answer from Anthropic's Messages API."""

from collections import defaultdict

from bonsai_eval.core.messages import Usage
from bonsai_eval.core.provider import Finish, Reply
from bonsai_eval.core.text import Json
from bonsai_eval.models.formats.reader import Reader, price_context, tokens, tokens_in, tool_call
from bonsai_eval.models.formats.writer import parse_arguments
from bonsai_eval.models.live.prices import Terms

_FINISHES: dict[str, Finish] = {
    "end_turn": "stop",
    "stop_sequence": "stop",
    "tool_use": "tool_calls",
    "max_tokens": "length",
    "pause_turn": "pause",
    "refusal": "refusal",
    "model_context_window_exceeded": "context_full",
}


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
        hour = self._count_in("cache_creation", "ephemeral_1h_input_tokens")
        searches = self._count_in("server_tool_use", "web_search_requests")
        return Terms(hour, price_context(self._counts), searches)

    def _count_in(self, group: str, name: str) -> int:
        counts = self._counts.get(group)
        count = counts.get(name) if isinstance(counts, dict) else None
        return max(count, 0) if isinstance(count, int) else 0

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
        """Later counts are totals, and replace earlier ones; null leaves the earlier one."""
        self._counts |= {name: value for name, value in (usage or {}).items() if value is not None}

    def _end(self, stop_reason: str | None, usage: Json | None) -> None:
        self._count(usage)
        self._output_counted |= (usage or {}).get("output_tokens") is not None
        self._stop_reason = stop_reason or self._stop_reason

    def _usage(self) -> Usage | None:
        # The opening event's output count is a placeholder, true only if the provider gave up at once.
        if not self._output_counted and (self._blocks or not self._errors):
            return None
        counts = self._counts
        read = tokens_in(counts, "cache_read_input_tokens")
        written = tokens_in(counts, "cache_creation_input_tokens")
        prompt = tokens(counts["input_tokens"]) + (read or 0) + (written or 0)
        thinking = tokens_in(counts.get("output_tokens_details"), "thinking_tokens")
        return Usage(prompt, tokens(counts["output_tokens"]), read, written, thinking)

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


def _to_echo(blocks: list[Json]) -> list[Json] | None:
    """The signed thinking in its order among texts and calls. The calls themselves are in the message."""
    kept: list[Json] = []
    for block in blocks:
        if block["type"] == "text":
            kept.append({"type": "text", "text": block["text"]})
        elif block["type"] == "tool_use":
            kept.append({"type": "tool_use"})
        elif block["type"] == "redacted_thinking" or (block["type"] == "thinking" and block.get("signature")):
            kept.append(block)
    return kept if any(block["type"].endswith("thinking") for block in kept) else None
