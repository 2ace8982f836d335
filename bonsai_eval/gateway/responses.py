"""A scripted reply as the whole response of each wire format."""

from bonsai_eval.core.messages import ToolCall, Usage
from bonsai_eval.core.provider import Reply
from bonsai_eval.core.text import Json
from bonsai_eval.gateway.requests import declared_tools
from bonsai_eval.models.formats.writer import as_object


def anthropic_response(reply: Reply, asked: Json, number: int) -> Json:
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


def responses_response(reply: Reply, asked: Json, number: int) -> Json:
    message, cut = reply.message, reply.finish == "length"
    output: list[Json] = []
    if message.text:
        content = [{"type": "output_text", "text": message.text, "annotations": []}]
        output.append({"type": "message", "id": f"msg_{number}", "role": "assistant", "content": content})
    tools = declared_tools(asked)
    output += [
        _call_item(call, tools.get(call.name, {}), f"{number}_{at}") for at, call in enumerate(message.calls)
    ]
    return {
        "id": f"resp_{number}",
        "object": "response",
        "created_at": 0,
        "model": asked.get("model"),
        "status": "incomplete" if cut else "completed",
        "error": None,
        "incomplete_details": {"reason": "max_output_tokens"} if cut else None,
        "output": [item | {"status": "completed"} for item in output],
        "usage": _openai_usage(reply.usage, "input_tokens", "output_tokens"),
    }


def chat_response(reply: Reply, asked: Json, number: int) -> Json:
    calls = reply.message.calls
    message: Json = {"role": "assistant", "content": reply.message.text or (None if calls else "")}
    if calls:
        message["tool_calls"] = [
            {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": call.arguments}}
            for call in calls
        ]
    finish = "length" if reply.finish == "length" else "tool_calls" if calls else "stop"
    return {
        "id": f"chatcmpl-{number}",
        "object": "chat.completion",
        "created": 0,
        "model": asked.get("model"),
        "choices": [{"index": 0, "message": message, "finish_reason": finish}],
        "usage": _openai_usage(reply.usage, "prompt_tokens", "completion_tokens"),
    }


def _call_item(call: ToolCall, tool: Json, serial: str) -> Json:
    item: Json = {"call_id": call.id, "name": tool.get("name", call.name)}
    if "namespace" in tool:
        item["namespace"] = tool["namespace"]
    if tool.get("type") == "custom":
        return {"type": "custom_tool_call", "id": f"ctc_{serial}", **item, "input": call.arguments}
    return {"type": "function_call", "id": f"fc_{serial}", **item, "arguments": call.arguments}


def _openai_usage(usage: Usage | None, prompt: str, completion: str) -> Json | None:
    if usage is None:
        return None
    return {
        prompt: usage.prompt_tokens,
        completion: usage.completion_tokens,
        "total_tokens": usage.prompt_tokens + usage.completion_tokens,
        f"{prompt}_details": {"cached_tokens": usage.cache_read_tokens or 0},
        f"{completion}_details": {"reasoning_tokens": usage.reasoning_tokens or 0},
    }
