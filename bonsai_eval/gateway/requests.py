"""A request's conversation and tools, read out of each wire format.

Every block of text becomes a message of its own, and reasoning is left out. JSON of another shape
raises one of `MISSHAPEN`.
"""

import hashlib
import json
from collections.abc import Iterator
from typing import Any

from bonsai_eval.core.messages import Message, Role, ToolSpec
from bonsai_eval.core.text import Json, well_formed
from bonsai_eval.models.formats.reader import tool_call
from bonsai_eval.models.formats.responses_reply import CALLS, call_in, qualified

_ROLES: dict[str, Role] = {"system": "system", "developer": "system", "user": "user"}
_WEB_TOOLS = ("web_search", "web_fetch", "mcp")  # How their types, and keys of a body, begin.
_LINKS = ("source", "image_url", "file_url")  # Where an image or a file may be given by its address.
_RESULTS = tuple(f"{kind}_output" for kind in CALLS)


def anthropic_messages(body: Json) -> Iterator[Message]:
    yield from _spoken("system", body.get("system"))
    for turn in body["messages"]:
        blocks = _blocks(turn["content"])
        if turn["role"] == "assistant":
            uses = [block for block in blocks if block.get("type") == "tool_use"]
            calls = tuple(tool_call(use.get("id"), use.get("name"), use.get("input")) for use in uses)
            yield Message("assistant", _said(blocks), calls)
            continue
        for block in blocks:
            if block.get("type") == "tool_result":
                yield _result(block["tool_use_id"], block.get("content"), bool(block.get("is_error")))
            else:
                yield from _spoken(turn["role"], [block])


def responses_messages(body: Json) -> Iterator[Message]:
    yield from _spoken("system", body.get("instructions"))
    items = body.get("input") or []
    for item in [{"role": "user", "content": items}] if isinstance(items, str) else items:
        kind = item.get("type") or "message"
        if kind in CALLS:
            yield Message("assistant", calls=(call_in(item),))
        elif kind in _RESULTS:
            yield _result(
                item.get("call_id") or item["id"], item.get("output"), item.get("status") == "failed"
            )
        elif kind == "message" and item.get("role") == "assistant":
            yield Message("assistant", _said(_blocks(item["content"])))
        elif kind == "message" and "role" in item:
            yield from _spoken(item["role"], item["content"])


def chat_messages(body: Json) -> Iterator[Message]:
    for turn in body["messages"]:
        if turn["role"] == "assistant":
            uses = ((use.get("id"), use.get("function") or {}) for use in turn.get("tool_calls") or ())
            calls = tuple(tool_call(id, use.get("name"), use.get("arguments")) for id, use in uses)
            yield Message("assistant", _said(_blocks(turn.get("content"))), calls)
        elif turn["role"] == "tool":
            yield _result(turn.get("tool_call_id") or "", turn.get("content"), False)
        else:
            yield from _spoken(turn["role"], turn.get("content"))


def tools_in(body: Json) -> list[ToolSpec]:
    return [
        ToolSpec(
            well_formed(name),
            well_formed(tool.get("description") or ""),
            dict(tool.get("input_schema") or tool.get("parameters") or {}),
        )
        for name, tool in declared_tools(body).items()
    ]


def declared_tools(body: Json) -> dict[str, Json]:
    """Each tool's declaration by its name, in any format. A namespace's tools gain a `namespace`."""
    found: dict[str, Json] = {}
    for entry in _tool_entries(body):
        if entry.get("type") == "namespace":
            for tool in entry["tools"]:
                found[qualified(entry["name"], tool["name"])] = tool | {"namespace": entry["name"]}
        else:
            tool = entry.get("function") or entry.get("custom") or entry
            found[tool.get("name") or tool["type"]] = tool
    return found


def web_tool_in(body: Json) -> str | None:
    """A tool, or an attachment's address, with which the provider itself would reach the web."""
    keys = (key for key, value in body.items() if value not in (None, []))
    kinds = (entry.get("type") or "" for entry in _tool_entries(body))
    tool = next((name for name in (*keys, *kinds) if name.startswith(_WEB_TOOLS)), None)
    return tool or _linked_attachment([body.get("messages"), body.get("input")])


def _linked_attachment(pending: list[Any]) -> str | None:
    while pending:
        block = pending.pop()
        if isinstance(block, list):
            pending += block
        elif isinstance(block, dict):
            for key in _LINKS:
                link = block.get(key)
                url = link.get("url") if isinstance(link, dict) else link
                cited = key == "source" and isinstance(link, str)  # A search result's page is not fetched.
                if not cited and str(url).lstrip().lower().startswith(("http:", "https:")):
                    return key
            pending += (block[key] for key in ("content", "output", "source") if key in block)
    return None


def _tool_entries(body: Json) -> Iterator[Json]:
    items = body.get("input")
    holders = [body, *(item for item in items if "tools" in item)] if isinstance(items, list) else [body]
    return (entry for holder in holders for entry in holder.get("tools") or ())


def _spoken(role: str, content: Any) -> Iterator[Message]:
    own = _ROLES.get(role, "user")
    for block in _blocks(content):
        yield Message(own, _text(block), origin="runner" if own == "user" else None)


def _result(call_id: str, content: Any, is_error: bool) -> Message:
    text = "\n".join(map(_text, _blocks(content)))
    return Message("tool", text, call_id=well_formed(call_id), is_error=is_error)


def _blocks(content: Any) -> list[Json]:
    if isinstance(content, list):
        return [{"text": block} if isinstance(block, str) else block for block in content]
    if content is None:
        return []
    return [{"text": content} if isinstance(content, str) else content]


def _said(blocks: list[Json]) -> str:
    return "".join(_text(block) for block in blocks if "text" in block)


def _text(block: Json) -> str:
    """What is not text, such as an image, is told apart by a digest."""
    if isinstance(text := block.get("text"), str):
        return well_formed(text)
    content = json.dumps({name: block[name] for name in block if name != "cache_control"}, sort_keys=True)
    return well_formed(f"[{block.get('type', 'data')} {hashlib.sha256(content.encode()).hexdigest()[:12]}]")
