"""A whole response, scripted or recorded, as the events that would have streamed it."""

import json
from collections.abc import Iterator

from bonsai_eval.core.text import Json

# For each kind of Responses item with a streamed field: the field, and the name of its events.
_STREAMED_FIELDS = {
    "function_call": ("arguments", "response.function_call_arguments"),
    "custom_tool_call": ("input", "response.custom_tool_call_input"),
}


def anthropic_stream(response: Json, asked: Json) -> Iterator[bytes]:
    return map(frame, _anthropic_events(response))


def responses_stream(response: Json, asked: Json) -> Iterator[bytes]:
    return (frame(event | {"sequence_number": at}) for at, event in enumerate(_responses_events(response)))


def chat_stream(response: Json, asked: Json) -> Iterator[bytes]:
    head = response | {"object": "chat.completion.chunk", "usage": None}
    for index, choice in enumerate(response["choices"]):
        delta = dict(choice["message"])
        if calls := delta.get("tool_calls"):
            delta["tool_calls"] = [call | {"index": at} for at, call in enumerate(calls)]
        for piece, finish in ((delta, None), ({}, choice["finish_reason"])):
            yield frame(head | {"choices": [{"index": index, "delta": piece, "finish_reason": finish}]})
    if response.get("usage") and (asked.get("stream_options") or {}).get("include_usage"):
        yield frame(head | {"choices": [], "usage": response["usage"]})
    yield b"data: [DONE]\n\n"


def frame(event: Json) -> bytes:
    name = f"event: {event['type']}\n" if "type" in event else ""
    return f"{name}data: {json.dumps(event)}\n\n".encode()


def _anthropic_events(response: Json) -> Iterator[Json]:
    usage = response.get("usage") or {}
    ending = {name: value for name, value in response.items() if name.startswith("stop_")}
    opening: Json = response | dict.fromkeys(ending) | {"content": [], "usage": usage | {"output_tokens": 0}}
    yield {"type": "message_start", "message": opening}
    for index, block in enumerate(response["content"]):
        empty, deltas = _emptied(block)
        yield {"type": "content_block_start", "index": index, "content_block": empty}
        yield from ({"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas)
        yield {"type": "content_block_stop", "index": index}
    yield {"type": "message_delta", "delta": ending, "usage": usage}
    yield {"type": "message_stop"}


def _emptied(block: Json) -> tuple[Json, list[Json]]:
    """A block as it starts, and the deltas that fill it."""
    if "input" in block:
        return block | {"input": {}}, [
            {"type": "input_json_delta", "partial_json": json.dumps(block["input"])}
        ]
    parts = [part for part in ("text", "thinking", "signature") if part in block]
    return block | dict.fromkeys(parts, ""), [{"type": f"{part}_delta", part: block[part]} for part in parts]


def _responses_events(response: Json) -> Iterator[Json]:
    opening: Json = response | {
        "status": "in_progress",
        "incomplete_details": None,
        "output": [],
        "usage": None,
    }
    yield {"type": "response.created", "response": opening}
    for index, item in enumerate(response["output"]):
        yield from (event | {"output_index": index} for event in _item_events(item))
    yield {"type": f"response.{response['status']}", "response": response}


def _item_events(item: Json) -> Iterator[Json]:
    owner = {"item_id": item.get("id")}
    if item["type"] == "message":
        yield {"type": "response.output_item.added", "item": item | {"content": []}}
        for index, part in enumerate(item["content"]):
            yield from (event | owner | {"content_index": index} for event in _part_events(part))
    elif item["type"] in _STREAMED_FIELDS:
        field, name = _STREAMED_FIELDS[item["type"]]
        yield {"type": "response.output_item.added", "item": item | {field: ""}}
        yield {"type": f"{name}.delta", **owner, "delta": item[field]}
        yield {"type": f"{name}.done", **owner, field: item[field]}
    else:
        yield {"type": "response.output_item.added", "item": item}
    yield {"type": "response.output_item.done", "item": item}


def _part_events(part: Json) -> Iterator[Json]:
    field = "refusal" if part["type"] == "refusal" else "text"
    yield {"type": "response.content_part.added", "part": part | {field: ""}}
    yield {"type": f"response.{part['type']}.delta", "delta": part[field], "logprobs": []}
    yield {"type": f"response.{part['type']}.done", field: part[field], "logprobs": []}
    yield {"type": "response.content_part.done", "part": part}
