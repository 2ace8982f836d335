"""Histories as requests, with no SDK."""

import json
import subprocess
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bonsai_eval.core.messages import Message, ToolCall, human, note
from bonsai_eval.core.provider import Request
from bonsai_eval.models.choice import LiveModel
from bonsai_eval.models.formats import FORMATS
from tests.support.model_rules import CHECKS, Rejected
from tests.support.model_server import PROVIDERS, body_for

OPENING = [Message("system", "Be brief."), human("Go.")]
TEXTS = st.sampled_from(["", " \n", "é ", "word"])
CALLS = st.builds(
    ToolCall,
    st.sampled_from(["", "a", "call_1", "call_2", "functions.read:0", "é " * 50]),
    st.sampled_from(["read", "", "multi_tool_use.parallel", "n" * 200]),
    st.sampled_from(["{}", "", "[]", '{"a": ', '{"a": NaN}', '{"a": 1e999}', '{"a": "\\ud800"}', "[" * 5000]),
)


def turn(text, calls):
    results = (Message("tool", text, call_id=call.id, is_error=True) for call in calls)
    return [Message("assistant", text, tuple(calls)), *results]


STEPS = st.builds(turn, TEXTS, st.lists(CALLS, max_size=3)) | TEXTS.map(lambda text: [note(text)])


def written(provider, effort="default", model="m", messages=OPENING, lane="main", **facts):
    writer = FORMATS[provider].writer(LiveModel(provider, model, **facts))
    return json.loads(writer.body(Request(messages, lane=lane), effort))


@settings(max_examples=60)
@given(st.lists(STEPS, max_size=8))
def test_any_history_is_accepted_and_the_same_when_written_in_steps(steps):
    for provider in PROVIDERS:
        writer, messages = FORMATS[provider].writer(LiveModel(provider, "m")), list(OPENING)
        for step in steps:
            messages += step
            body = json.loads(writer.body(Request(messages), "default"))
            CHECKS[provider](body)
            assert body == written(provider, messages=messages)


@pytest.mark.parametrize("fault", ["no result", "no call", "note first", "twice"])
def test_the_rules_refuse_broken_pairs(provider, fault):
    body = body_for(provider, [*OPENING, *turn("", [ToolCall("a", "read", "{}")])])
    CHECKS[provider](body)
    history = body.get("input") or body["messages"]
    *before, call, result = history
    broken = {"no result": [call], "no call": [result], "note first": [call, before[-1], result]}
    history[-2:] = broken.get(fault, [call, result, call, result])
    with pytest.raises(Rejected):
        CHECKS[provider](body)


def test_earlier_messages_are_not_read_again(provider):
    writer = FORMATS[provider].writer(LiveModel(provider, "m"))
    writer.body(Request([*OPENING, Message("assistant", "Early."), note("More.")]), "default")
    assert b"Early." in writer.body(Request([*OPENING, None, None, note("Late.")]), "default")


def test_anthropic_cache_marks():
    def marked_turns(calls):
        body = written("anthropic", messages=[*OPENING, *turn("", [ToolCall("a", "read", "{}")] * calls)])
        assert body["cache_control"] == body["system"][0]["cache_control"] == {"type": "ephemeral"}
        return [at for at, each in enumerate(body["messages"]) if "cache_control" in each["content"][-1]]

    assert (marked_turns(9), marked_turns(10)) == ([], [0])
    assert "cache_control" not in written("anthropic", lane="compaction")


@pytest.mark.parametrize(
    ("model", "effort", "thinking", "level"),
    [
        ("claude-sonnet-5-5", "default", None, None),
        ("claude-sonnet-5-5", "none", {"type": "between_tools"}, None),
        ("claude-haiku-5-5", "none", {"type": "disabled"}, None),
        ("claude-sonnet-5-5", "on", {"type": "adaptive"}, None),
        ("claude-sonnet-4-6", "minimal", {"type": "adaptive"}, "low"),
        ("claude-opus-4-8", "ultra", {"type": "adaptive"}, "max"),
        ("claude-haiku-4-5-20251001", "low", {"type": "enabled", "budget_tokens": 2048}, None),
        ("claude-sonnet-4-20250514", "max", {"type": "enabled", "budget_tokens": 24000}, None),
    ],
)
def test_anthropic_effort(model, effort, thinking, level):
    body = written("anthropic", effort, model)
    assert (body.get("thinking"), body.get("output_config", {}).get("effort")) == (thinking, level)


@pytest.mark.parametrize(("effort", "sent"), [("on", "medium"), ("ultra", "max"), ("none", "none")])
def test_openai_effort(effort, sent):
    assert written("openai", effort)["reasoning"] == {"effort": sent}
    assert written("openai-chat", effort)["reasoning_effort"] == sent


def test_anthropics_models_get_cache_marks_in_openais_formats():
    def marked(model, lane="main"):
        history = [*OPENING, *turn("", [ToolCall("a", "read", "{}")]) * 3]
        messages = written("openai-chat", model=model, messages=history, lane=lane)["messages"]
        return [at for at, each in enumerate(messages) if "cache_control" in json.dumps(each)]

    model = "anthropic/claude-opus-4.8"
    assert (marked(model), marked(model, "compaction"), marked("openai/gpt-5")) == ([0, 5, 7], [0], [])
    system = written("openai-chat", model=model)["messages"][0]["content"]
    assert system == [{"type": "text", "text": "Be brief.", "cache_control": {"type": "ephemeral"}}]
    assert "cache_control" in written("openai", model=model).keys() - written("openai").keys()


def test_responses_keeps_nothing_and_keys_the_cache_by_task():
    first, later = written("openai"), written("openai", messages=[*OPENING, note("More.")])
    other = written("openai", messages=[OPENING[0], human("Stop.")])
    assert first["store"] is False
    assert first["prompt_cache_key"] == later["prompt_cache_key"] != other["prompt_cache_key"]


def test_compatible_servers_get_only_the_older_fields():
    own, other = (written("openai-chat", max_output_tokens=9, own_address=own) for own in (True, False))
    assert own.keys() - other.keys() == {"max_completion_tokens", "prompt_cache_key"}
    assert other["max_tokens"] == 9


def test_a_schema_asks_for_structured_output_with_no_tools_and_nothing_kept():
    schema = {"type": "object", "properties": {}, "additionalProperties": False}
    request = Request(OPENING, lane="judge", schema=schema)
    messages, responses, chat = bodies = [
        json.loads(FORMATS[name].writer(LiveModel(name, "new", own_address=True)).body(request, "high"))
        for name in PROVIDERS
    ]
    strict = {"name": "reply", "schema": schema, "strict": True}
    assert messages["output_config"] == {
        "effort": "high",
        "format": {"type": "json_schema", "schema": schema},
    }
    assert responses["text"] == {"format": {"type": "json_schema", **strict}}
    assert chat["response_format"] == {"type": "json_schema", "json_schema": strict}
    assert responses["store"] is chat["store"] is False
    assert not any("tools" in body for body in bodies)


def test_translating_and_choosing_import_no_sdk():
    code = (
        "import sys, bonsai_eval.models.formats, bonsai_eval.settings;"
        "print({'anthropic', 'openai', 'genai_prices'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
