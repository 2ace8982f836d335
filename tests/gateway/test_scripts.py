import json
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

from bonsai_eval.core.budgets import Violation
from bonsai_eval.core.events import MessageAdded, ToolReturned
from bonsai_eval.core.messages import Message, ToolCall, human
from bonsai_eval.core.metrics import effects_of, measure
from bonsai_eval.gateway.handler import AgentProfile
from tests.support.model_clients import OPENING, gist, scripted

CALL = ToolCall("mock-read-0", "read", '{"path":"notes é.txt"}')
ANSWERED = (*OPENING, Message("assistant", calls=(CALL,)), Message("tool", "milk", call_id=CALL.id))
READING = AgentProfile(effect=lambda call: "inspection")
CODE_MODE = {
    "model": "any",
    "stream": True,
    "input": [
        {
            "type": "additional_tools",
            "role": "developer",
            "tools": [
                {"type": "namespace", "name": "functions", "tools": [{"type": "custom", "name": "exec"}]},
                {"type": "namespace", "name": "shop", "tools": [{"type": "function", "name": "refund"}]},
            ],
        },
        {"role": "user", "content": "Go."},
    ],
}


def said(visit):
    return [(e.message.role, e.message.text) for e in visit.events if isinstance(e, MessageAdded)]


@pytest.mark.parametrize("stream", [True, False])
def test_the_sdks_play_a_script_and_leave_ordinary_events(visit, wire, stream):
    script = scripted(read=["notes é.txt"], final_response="Milk ☕", expected_user_message_count=1)
    trial = visit(script, profile=READING)
    trial.endpoint.expect(human("the notes"))
    ending = trial.run(lambda _: [gist(wire, trial.ask_sdk(wire, stream, m)) for m in (OPENING, ANSWERED)])
    assert ending.output == [
        ("", [(CALL.id, "read", {"path": "notes é.txt"})], (103, 11)),
        ("Milk ☕", [], (111, 24)),
    ]
    assert [(a.turn, a.usage.prompt_tokens, a.usage.completion_tokens) for a in trial.attempts] == [
        (1, 103, 11),
        (2, 111, 24),
    ]
    assert said(trial) == [
        ("system", "Be brief."),
        ("user", "Read the notes."),
        ("assistant", ""),
        ("tool", "milk"),
        ("assistant", "Milk ☕"),
    ]
    assert effects_of(trial.events).succeeded == {"inspection"}
    assert trial.endpoint.final_text == "Milk ☕"


@pytest.mark.parametrize(("status", "ran"), [("failed", {"inspection"}), ("refused", set())])
def test_the_profile_says_how_a_call_went(visit, status, ran):
    trial = visit(scripted(read=["a"]), profile=replace(READING, status=lambda call, result: status))
    trial.run(lambda _: [trial.ask("openai", messages) for messages in (OPENING, ANSWERED)])
    effects = effects_of(trial.events)
    assert (effects.attempted, effects.ran, effects.succeeded) == ({"inspection"}, ran, set())


def test_a_call_without_a_result_counts_as_run_but_not_as_successful(visit, stack):
    trial = visit(scripted(read=["a"]), profile=READING)
    trial.run(lambda _: trial.ask("anthropic"))
    stack.close()
    effects = effects_of(trial.events)
    assert (effects.ran, effects.succeeded) == ({"inspection"}, set())


def test_a_rewritten_history_adds_only_what_is_new(visit):
    shortened = (
        *ANSWERED[:3],
        replace(ANSWERED[3], text="[cleared]"),
        Message("assistant", "Done."),
        OPENING[1],
    )
    trial = visit(scripted(read=["a"]))
    trial.run(lambda _: [trial.ask("openai", messages) for messages in (OPENING, ANSWERED, shortened)])
    assert said(trial)[4:] == [("assistant", "Done."), ("user", "Read the notes."), ("assistant", "Done.")]
    assert sum(isinstance(event, ToolReturned) for event in trial.events) == 1


@pytest.mark.parametrize(("works_with_tools", "lanes"), [(True, "side main side"), (False, "main main side")])
def test_side_requests_have_their_own_lane_and_do_not_move_the_script(visit, works_with_tools, lanes):
    trial = visit(scripted(read=["a"]), profile=AgentProfile(works_with_tools=works_with_tools))
    ask = trial.ask
    answers = trial.run(
        lambda _: [ask("openai-chat", tools=()), ask("openai-chat"), ask("openai-chat", tools=())]
    )
    assert [attempt.lane for attempt in trial.attempts] == lanes.split()
    assert ["mock-read-0" in text for _, text in answers.output].index(True) == lanes.split().index("main")


def test_a_programs_retries_are_attempts_of_one_turn_but_its_repeats_are_not(visit, wire):
    trial = visit(scripted(transient_errors=2))
    ending = trial.run(lambda _: [trial.ask_sdk(wire, True), trial.ask_sdk(wire, True)])
    assert ending.status == "completed"
    assert [attempt.turn for attempt in trial.attempts] == [1, 1, 1, 2]


@pytest.mark.parametrize(
    "spent",
    [
        Violation("max_logical_turns", 2, 3),
        Violation("max_prompt_tokens", 150, 200),
        Violation("max_provider_attempts", 2, 3),
    ],
    ids=str,
)
def test_a_spent_budget_refuses_the_next_request_and_stops_the_agent(visit, spent):
    trial = visit(scripted(), **{spent.budget: spent.limit})
    seen = []
    ending = trial.run(
        lambda stop: seen.extend((trial.ask("anthropic")[0], stop.cancelled) for _ in range(4))
    )
    assert seen == [(200, False), (200, False), (403, True), (403, True)]
    assert (ending.spent, ending.fault) == (spent, False)


def test_requests_at_once_cannot_pass_a_turn_budget(visit):
    trial = visit(scripted(), max_logical_turns=10)
    with ThreadPoolExecutor(30) as pool:
        trial.run(lambda _: list(pool.map(trial.ask, ["openai"] * 30)))
    assert sorted(attempt.turn for attempt in trial.attempts) == list(range(1, 11))
    assert measure(trial.events, 0).logical_turns == 10


def test_a_failed_request_check_stops_the_agent_and_fails_it(visit):
    trial = visit(scripted(forbidden_request_substrings=["brief"]))
    ending = trial.run(lambda _: trial.ask("anthropic"))
    assert "forbidden_request_substrings" in ending.error and not ending.fault


def test_custom_and_namespaced_tools_are_called_in_their_own_forms(visit):
    code = 'await tools.exec_command({cmd: "ls"})'
    calls = [{"name": "exec", "arguments": code, "id": "a"}, {"name": "shop.refund", "arguments": "{}"}]
    trial = visit(scripted(tool_turns=[{"calls": calls}]))

    def agent(stop):
        items = json.loads(trial.send("/v1/responses", CODE_MODE | {"stream": False})[1])["output"]
        result = {
            "type": "custom_tool_call_output",
            "call_id": "a",
            "output": [{"type": "input_text", "text": "ok"}],
        }
        trial.send("/v1/responses", CODE_MODE | {"input": [*CODE_MODE["input"], *items, result]})
        return items

    custom, function = trial.run(agent).output
    assert (custom["type"], custom["name"], custom["input"]) == ("custom_tool_call", "exec", code)
    assert (function["type"], function["namespace"], function["name"]) == ("function_call", "shop", "refund")
    assert ("tool", "ok") in said(trial)
