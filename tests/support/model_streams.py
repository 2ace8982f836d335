"""A scripted answer as the events of each wire format. Texts come in two pieces, as deltas do."""

from tests.support.model_rules import signature

STOPS = {
    "anthropic": {"stop": "end_turn", "tool_calls": "tool_use", "length": "max_tokens"},
    "openai": {"length": "max_output_tokens", "refusal": "content_filter"},
    "openai-chat": {"refusal": "content_filter"},
}


def halves(text):
    return [text[: len(text) // 2], text[len(text) // 2 :]]


def anthropic_events(answer, body, ids, stop):
    usage = answer.usage
    opening = usage and {
        "input_tokens": usage.prompt_tokens
        - (usage.cache_read_tokens or 0)
        - (usage.cache_write_tokens or 0),
        "cache_read_input_tokens": usage.cache_read_tokens,
        "cache_creation_input_tokens": usage.cache_write_tokens,
        "output_tokens": 1,
    }
    message = {"id": f"msg_{len(body['messages'])}", "role": "assistant", "content": [], "usage": opening}
    yield {"type": "message_start", "message": message}
    blocks = []
    if answer.thinking is not None:
        deltas = [{"type": "thinking_delta", "thinking": piece} for piece in halves(answer.thinking)]
        signed = signature(body, len(body["messages"]), answer.thinking)
        deltas.append({"type": "signature_delta", "signature": signed})
        blocks.append(({"type": "thinking", "thinking": "", "signature": ""}, deltas))
    if answer.text:
        blocks.append(
            ({"type": "text", "text": ""}, [{"type": "text_delta", "text": p} for p in halves(answer.text)])
        )
    for id, call in zip(ids, answer.calls, strict=True):
        deltas = [{"type": "input_json_delta", "partial_json": piece} for piece in halves(call["arguments"])]
        blocks.append(({"type": "tool_use", "id": id, "name": call["name"], "input": {}}, deltas))
    for index, (block, deltas) in enumerate(blocks):
        yield {"type": "content_block_start", "index": index, "content_block": block}
        yield from ({"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas)
        yield {"type": "content_block_stop", "index": index}
    closing = usage and {
        "input_tokens": None,
        "output_tokens": usage.completion_tokens,
        "output_tokens_details": {"thinking_tokens": usage.reasoning_tokens},
    }
    yield {"type": "message_delta", "delta": {"stop_reason": stop}, "usage": closing}
    yield {"type": "message_stop"}


def responses_events(answer, body, ids, stop):
    yield {"type": "response.created", "response": {"status": "in_progress", "error": None, "usage": None}}
    items = []
    if answer.thinking is not None:
        items.append({"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": answer.thinking})
    if answer.text:
        content = [{"type": "output_text", "text": answer.text, "annotations": []}]
        items.append({"type": "message", "id": "msg_1", "role": "assistant", "content": content})
    for id, call in zip(ids, answer.calls, strict=True):
        items.append({**call, "type": "function_call", "id": f"fc_{len(items)}", "call_id": id})
    for index, item in enumerate(items):
        yield {"type": "response.output_item.added", "output_index": index, "item": {"type": item["type"]}}
        yield {"type": "response.output_item.done", "output_index": index, "item": item}
    status = "completed" if stop in ("stop", "tool_calls") else "incomplete"
    usage = _openai_usage(answer.usage, "input_tokens", "output_tokens")
    response = {
        "id": f"resp_{len(body['input'])}",
        "status": status,
        "error": None,
        "incomplete_details": {"reason": stop} if status == "incomplete" else None,
        "output": [{key: item[key] for key in item if key != "encrypted_content"} for item in items],
        "usage": usage and {**usage, "total_tokens": usage["input_tokens"] + usage["output_tokens"]},
    }
    yield {"type": f"response.{status}", "response": response}


def chat_events(answer, body, ids, stop):
    deltas = [{"role": "assistant", "content": ""}]
    if answer.thinking is not None:
        deltas += [{"reasoning_content": piece} for piece in halves(answer.thinking)]
    deltas += [{"content": piece} for piece in halves(answer.text) if piece]
    for index, (id, call) in enumerate(zip(ids, answer.calls, strict=True)):
        deltas.append({"tool_calls": [{"index": index, "id": id, "function": {"name": call["name"]}}]})
        for piece in halves(call["arguments"]):
            deltas.append({"tool_calls": [{"index": index, "function": {"arguments": piece}}]})
    yield from ({"choices": [{"index": 0, "delta": delta, "finish_reason": None}]} for delta in deltas)
    yield {"choices": [{"index": 0, "delta": {}, "finish_reason": stop}]}
    if answer.usage and body.get("stream_options", {}).get("include_usage"):
        yield {"choices": [], "usage": _openai_usage(answer.usage, "prompt_tokens", "completion_tokens")}


def _openai_usage(usage, prompt, completion):
    return usage and {
        prompt: usage.prompt_tokens,
        completion: usage.completion_tokens,
        f"{prompt}_details": {
            "cached_tokens": usage.cache_read_tokens,
            "cache_write_tokens": usage.cache_write_tokens,
        },
        f"{completion}_details": {"reasoning_tokens": usage.reasoning_tokens},
    }


STREAMS = {"anthropic": anthropic_events, "openai": responses_events, "openai-chat": chat_events}
