"""What the hosted APIs refuse in a request's history, written from their documentation.

Each `check_*` takes a parsed body and raises `Rejected`. Nothing here uses the code under test.
"""

import hashlib
import json
import re

NAME = re.compile("[A-Za-z0-9_-]{1,64}")


class Rejected(AssertionError):
    pass


def need(condition, cause):
    if not condition:
        raise Rejected(cause)


def signature(body, turns_before, thinking):
    """Binds thinking to all that came before it, as Anthropic's signatures do. Cache marks may move."""
    bound = [body.get("system"), body.get("tools"), body["messages"][:turns_before], thinking]
    plain = json.loads(json.dumps(bound), object_hook=lambda t: {k: t[k] for k in t if k != "cache_control"})
    return hashlib.sha256(json.dumps(plain, sort_keys=True).encode()).hexdigest()


def check_anthropic(body):
    _check_text(body)
    need(body.get("tools") != [], "tools must not be empty")
    turns = body["messages"]
    need(turns and turns[0]["role"] == "user", "the first message must be the user's")
    need(
        body.get("max_tokens", 0) > body.get("thinking", {}).get("budget_tokens", 0), "max_tokens is too low"
    )
    marks = "cache_control" in body
    seen, waiting = set(), []
    for at, turn in enumerate(turns):
        blocks = turn["content"]
        need(turn["role"] in ("user", "assistant") and blocks, f"messages.{at}: bad role or empty content")
        answered = [block["tool_use_id"] for block in blocks if block["type"] == "tool_result"]
        need(sorted(answered) == sorted(waiting), f"messages.{at}: results {answered} for calls {waiting}")
        need(all(b["type"] == "tool_result" for b in blocks[: len(answered)]), "results must come first")
        need(not answered or turn["role"] == "user", "results belong in a user message")
        need("thinking" not in blocks[-1]["type"], "the final block cannot be thinking")
        waiting = []
        for block in blocks:
            marks += "cache_control" in block
            if block["type"] == "text":
                need(block["text"].strip(), "text blocks must not be blank")
            elif block["type"] == "tool_result":
                need(block.get("content") or not block.get("is_error"), "an error result must not be empty")
            elif block["type"] == "thinking":
                need(block["signature"] == signature(body, at, block["thinking"]), "invalid signature")
            elif block["type"] == "tool_use":
                need(NAME.fullmatch(block["id"]) and block["id"] not in seen, "bad or repeated tool_use id")
                need(NAME.fullmatch(block["name"]) and isinstance(block["input"], dict), "bad name or input")
                seen.add(block["id"])
                waiting.append(block["id"])
    need(not waiting, f"calls without results: {waiting}")
    need(
        marks + sum("cache_control" in block for block in body.get("system", ())) <= 4, "too many cache marks"
    )
    if turns[-1]["role"] == "assistant":
        text = turns[-1]["content"][-1].get("text", "")
        need(text == text.rstrip(), "final assistant content cannot end with whitespace")


def check_responses(body):
    _check_text(body)
    items = body["input"]
    need(items, "input must not be empty")
    seen, waiting = set(), set()
    for item, following in zip(items, [*items[1:], {}], strict=True):
        kind = item.get("type", "message")
        if kind == "reasoning":
            need(body.get("store", True) or item.get("encrypted_content"), "reasoning item not found")
            led_to = (
                following.get("type") in ("function_call", "reasoning")
                or following.get("role") == "assistant"
            )
            need(led_to, "reasoning without its following item")
        elif kind == "function_call":
            _check_call(item["call_id"], 64, item, seen, waiting)
        elif kind in ("additional_tools", "custom_tool_call", "custom_tool_call_output"):
            continue
        elif kind == "function_call_output":
            need(item["call_id"] in waiting, f"no call for output {item['call_id']}")
            waiting.remove(item["call_id"])
        else:
            part, content = "output_text" if item["role"] == "assistant" else "input_text", item["content"]
            is_text = isinstance(content, str) or all(p["type"] == part for p in content)
            need(content and is_text, "bad message content")
            need(item["role"] == "assistant" or not waiting, f"calls without output: {waiting}")
    need(not waiting, f"calls without output: {waiting}")


def check_chat(body):
    _check_text(body)
    need(body.get("tools") != [], "tools must not be empty")
    need(len(body["messages"]) > 1, "there must be a user message")
    seen, waiting = set(), set()
    for at, message in enumerate(body["messages"]):
        need(message["role"] != "system" or at == 0, "the system message must be first")
        if message["role"] == "tool":
            need(message["tool_call_id"] in waiting, f"no call for result {message['tool_call_id']}")
            waiting.remove(message["tool_call_id"])
            continue
        need(not waiting, f"calls without results: {waiting}")
        need(message.get("content") or message.get("tool_calls"), "a message needs content or calls")
        need(message.get("tool_calls") != [], "tool_calls must not be empty")
        for call in message.get("tool_calls", ()):
            _check_call(call["id"], 40, call["function"], seen, waiting)
    need(not waiting, f"calls without results: {waiting}")


def _check_call(id, longest, function, seen, waiting):
    need(0 < len(id) <= longest and id not in seen, "bad or repeated call id")
    need(NAME.fullmatch(function["name"]), "bad function name")
    try:  # llama.cpp and vLLM parse the arguments for their templates.
        need(isinstance(json.loads(function["arguments"]), dict), "arguments must be an object")
    except ValueError:
        raise Rejected("arguments must be JSON") from None
    seen.add(id)
    waiting.add(id)


def _check_text(body):
    try:
        json.dumps(body, ensure_ascii=False, allow_nan=False).encode()
    except ValueError:
        raise Rejected("the body holds a lone surrogate or NaN") from None


CHECKS = {"anthropic": check_anthropic, "openai": check_responses, "openai-chat": check_chat}
