"""Whole bodies, and each format's own oddities, with no SDK."""

import json

import pytest

from bonsai_eval.core.messages import Message, ToolCall, Usage, human
from bonsai_eval.core.provider import ProviderError
from bonsai_eval.models.formats import FORMATS
from bonsai_eval.models.prices import Terms
from tests.support.model_server import body_for

COUNTS = {"input_tokens": 9, "output_tokens": 2}
USE = {"type": "tool_use", "id": "a", "name": "read", "input": {"path": "x"}}
FUNCTION = {"type": "function_call", "id": "fc_1", "call_id": "a", "name": "read", "arguments": "{}"}


def reader_of(provider, *events, body=None):
    reader = FORMATS[provider].reader()
    for event in events:
        reader.read_event(event)
    if body is not None:
        reader.read_body(body)
    return reader


def failure(reader):
    with pytest.raises(ProviderError) as caught:
        reader.reply()
    return caught.value.kind, caught.value.usage


def echoed(provider, reply):
    result = Message("tool", "ok", call_id="a")
    return body_for(provider, [Message("system", "s"), human("Go."), reply.message, result])


def chunk(finish=None, **delta):
    return {"choices": [{"delta": delta, "finish_reason": finish}]}


@pytest.mark.parametrize(
    ("reason", "finish", "text", "calls"),
    [
        ("tool_use", "tool_calls", "So", 1),
        ("stop_sequence", "tool_calls", "So", 1),
        ("max_tokens", "length", "So", 0),
        ("model_context_window_exceeded", "context_full", "So", 0),
        ("schema_enforcement_failed", "invalid", "", 0),
    ],
)
def test_anthropic_bodies(reason, finish, text, calls):
    body = {"content": [{"type": "text", "text": "So"}, USE], "stop_reason": reason, "usage": COUNTS}
    reply = reader_of("anthropic", body=body).reply()
    assert (reply.finish, reply.message.text, len(reply.message.calls)) == (finish, text, calls)
    assert reply.usage == Usage(9, 2)


@pytest.mark.parametrize(("reason", "finish"), [("pause_turn", "pause"), ("tool_use", "invalid")])
def test_anthropic_without_calls(reason, finish):
    assert reader_of("anthropic", body={"content": [], "stop_reason": reason}).reply().finish == finish


def test_anthropic_thinking_goes_back_unchanged_and_in_order():
    blocks = [
        {"type": "thinking", "thinking": "", "signature": "s1"},
        {"type": "text", "text": "So"},
        {"type": "redacted_thinking", "data": "opaque"},
        USE,
    ]
    reply = reader_of("anthropic", body={"content": blocks, "stop_reason": "tool_use"}).reply()
    assert echoed("anthropic", reply)["messages"][1]["content"] == blocks


def test_anthropic_counts_are_known_once_totals_arrive():
    lifetimes = {"cache_creation_input_tokens": 5, "cache_creation": {"ephemeral_1h_input_tokens": 3}}
    start = {"type": "message_start", "message": {"usage": COUNTS | lifetimes | {"speed": "fast"}}}
    totals = {"type": "message_delta", "delta": {}, "usage": {"input_tokens": 20, "output_tokens": 7}}
    overloaded = {"type": "error", "error": {"type": "overloaded_error"}}
    assert failure(reader_of("anthropic", start)) == ("transient", None)
    assert failure(reader_of("anthropic", start, overloaded)) == ("transient", Usage(14, 2, None, 5))
    assert failure(reader_of("anthropic", start, totals)) == ("transient", Usage(25, 7, None, 5))
    assert reader_of("anthropic", start).terms() == Terms(3, {"speed": "fast"})


def test_responses_items_go_back_with_their_phase():
    text = [{"type": "output_text", "text": "So"}]
    items = [
        {"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": "opaque"},
        {"type": "message", "id": "m", "role": "assistant", "phase": "commentary", "content": text},
        FUNCTION,
    ]
    reply = reader_of("openai", body={"status": "completed", "error": None, "output": items}).reply()
    assert echoed("openai", reply)["input"][1:-1] == items


def test_responses_reasoning_that_cannot_be_replayed_is_left_out_with_the_ids():
    items = [{"type": "reasoning", "id": "rs_1", "summary": []}, FUNCTION]
    reply = reader_of("openai", body={"status": "completed", "output": items}).reply()
    assert '"id"' not in json.dumps(echoed("openai", reply))


@pytest.mark.parametrize(
    ("response", "finish"),
    [
        ({"status": "cancelled"}, "invalid"),
        ({"status": "incomplete", "incomplete_details": {"reason": "steered"}}, "invalid"),
        ({"output": [FUNCTION | {"status": "incomplete"}]}, "length"),
        ({"output": [{"type": "message", "content": [{"type": "refusal", "refusal": "No"}]}]}, "refusal"),
    ],
)
def test_responses_endings(response, finish):
    reply = reader_of("openai", body={"status": "completed", "output": [FUNCTION], **response}).reply()
    assert (reply.finish, reply.message.calls) == (finish, ())


@pytest.mark.parametrize(("cap", "finish", "calls"), [(2, "length", 0), (3, "tool_calls", 1)])
def test_an_answer_that_fills_its_cap_is_cut_whatever_the_server_says(cap, finish, calls):
    reader = FORMATS["openai"].reader(cap)
    reader.read_body({"status": "completed", "output": [FUNCTION], "usage": COUNTS})
    assert (reader.reply().finish, len(reader.reply().message.calls)) == (finish, calls)


def test_a_failed_response_keeps_its_usage():
    failed = {"type": "response.failed", "response": {"error": {"code": "server_error"}, "usage": COUNTS}}
    assert failure(reader_of("openai", failed)) == ("transient", Usage(9, 2))


@pytest.mark.parametrize("marks", [({}, {}), ({"index": 0, "id": "a"}, {"index": 0, "id": "b"})])
def test_chat_calls_without_ids_or_indexes(marks):
    first = marks[0] | {"function": {"name": "read", "arguments": {"path": "x"}}}
    second = marks[1] | {"function": {"name": "glob", "arguments": ""}}
    reply = reader_of("openai-chat", chunk(tool_calls=[first]), chunk("stop", tool_calls=[second])).reply()
    calls = [(call.name, call.arguments) for call in reply.message.calls]
    assert (reply.finish, calls) == ("tool_calls", [("read", '{"path": "x"}'), ("glob", "{}")])


def test_chat_calls_in_interleaved_pieces():
    pieces = [(0, "a", "{"), (1, "b", '{"cut'), (0, "a", "}")]
    chunks = [
        chunk(tool_calls=[{"index": index, "id": id, "function": {"name": "read", "arguments": text}}])
        for index, id, text in pieces
    ]
    reply = reader_of("openai-chat", *chunks, chunk("tool_calls")).reply()
    assert reply.message.calls == (ToolCall("a", "read", "{}"), ToolCall("b", "read", '{"cut'))


def test_deepseek():
    usage = {"prompt_tokens": 9, "completion_tokens": 2, "prompt_cache_hit_tokens": 4}
    message = {"reasoning_content": "", "tool_calls": [{"id": "a", "function": {"name": "read"}}]}
    body = {"choices": [{"message": message, "finish_reason": "tool_calls"}], "usage": usage}
    reply = reader_of("openai-chat", body=body).reply()
    assert reply.usage == Usage(9, 2, 4)
    assert echoed("openai-chat", reply)["messages"][2]["reasoning_content"] == ""
    starved = chunk("insufficient_system_resource") | {"usage": usage}
    assert failure(reader_of("openai-chat", starved)) == ("transient", Usage(9, 2, 4))


def test_chat_refusal_and_running_counts():
    running = chunk(refusal="No.") | {"usage": {"prompt_tokens": 9, "completion_tokens": 1}}
    reply = reader_of("openai-chat", running, chunk("stop")).reply()
    assert (reply.finish, reply.message.text, reply.usage) == ("refusal", "No.", None)


@pytest.mark.parametrize("event", [None, "text", {"choices": 3}, chunk(content=5)])
def test_a_misshapen_event_spoils_the_answer(event):
    assert failure(reader_of("openai-chat", event, chunk("stop"))) == ("transient", None)
