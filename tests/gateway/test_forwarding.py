import json
import sys
import threading
from dataclasses import replace

import pytest

from bonsai_eval.agents.base import AgentFailed
from bonsai_eval.core.events import ToolAttempted
from bonsai_eval.core.messages import ToolCall, Usage
from bonsai_eval.core.metrics import effects_of
from bonsai_eval.gateway.handler import MOST_FAILURES_IN_A_ROW, AgentProfile
from bonsai_eval.models.live import http
from bonsai_eval.models.meter import RunBudget
from tests.support.model_clients import PATH_OF, body, gist
from tests.support.model_server import KEY, MODELS, Answer

RICH = Answer("Looking.", [{"name": "read", "arguments": '{"path": "é"}', "id": "c1"}], thinking="Hmm, so.")


class Taped:
    """Keeps a provider's first reply as JSON would, and gives it again without passing anything on."""

    def __init__(self, provider):
        self.provider, self.reply = provider, None

    def complete(self, request, cancel):
        self.reply = self.reply or self.provider.complete(request, cancel)
        return replace(self.reply, response=json.loads(json.dumps(self.reply.response)))


def events_in(text):
    return [json.loads(line[5:]) for line in text.splitlines() if line.startswith("data: {")]


def test_a_request_goes_out_untouched_but_for_key_and_model(live, wire):
    server, trial = live(wire, RICH)
    sent = body(wire, unheard_of={"kept": [1, None]})
    headers = {
        "anthropic-beta": "new",
        "user-agent": "mine ",
        "x-api-key": trial.endpoint.token,
        "openai-project": "p",
    }
    status, text = trial.run(lambda _: trial.send(f"{PATH_OF[wire]}?beta=true", sent, headers)).output
    (got,) = server.requests
    assert (got.body, got.query) == (sent | {"model": MODELS[wire]}, "beta=true")
    assert (got.headers["anthropic-beta"], got.headers["user-agent"]) == ("new", "mine")
    assert KEY in str(got.headers) and trial.endpoint.token not in str(got.headers)
    assert "openai-project" not in got.headers
    assert (status, events_in(text)) == (200, server.answer(got)[1])
    assert [(a.usage.prompt_tokens, a.usage.completion_tokens) for a in trial.attempts] == [(100, 10)]
    assert trial.attempts[0].cost_micros > 0
    assert [(e.call_id, e.name) for e in trial.events if isinstance(e, ToolAttempted)] == [("c1", "read")]


@pytest.mark.parametrize("stream", [True, False])
def test_a_recorded_response_is_served_again_whole(live, wire, stream):
    server, trial = live(wire, RICH, wrap=Taped)
    again = trial.run(lambda _: [trial.ask(wire), trial.ask_sdk(wire, stream)]).output[1]
    assert len(server.requests) == 1
    assert gist(wire, again) == ("Looking.", [("c1", "read", {"path": "é"})], (100, 10))
    assert "Hmm, so." in str(again)


def test_a_custom_tool_call_survives_forwarding_and_serving_again(live):
    item = {
        "type": "custom_tool_call",
        "call_id": "c",
        "name": "exec",
        "input": "await tools.x({})",
        "id": "i",
    }
    response = {"status": "completed", "output": [], "usage": {"input_tokens": 5, "output_tokens": 2}}
    events = [
        {"type": "response.output_item.done", "item": item},
        {"type": "response.completed", "response": response},
    ]
    _, trial = live("openai", Answer(events=events), wrap=Taped)
    for _, text in trial.run(lambda _: [trial.ask("openai"), trial.ask("openai")]).output:
        assert [event["item"] for event in events_in(text) if event["type"].endswith("item.done")] == [item]
    assert trial.events[3].message.calls == (ToolCall("c", "exec", "await tools.x({})"),)


def test_an_unstreamed_answer_is_passed_on_and_its_hosted_tools_count_as_effects(live):
    search = {"type": "web_search_call", "id": "w", "action": {"query": "the answer"}}
    answer = {"status": "completed", "output": [search], "usage": {"input_tokens": 7, "output_tokens": 3}}
    _, trial = live("openai", Answer(raw=json.dumps(answer).encode()))
    assert json.loads(trial.run(lambda _: trial.ask("openai", stream=False)).output[1]) == answer
    assert trial.attempts[0].usage == Usage(7, 3)
    assert effects_of(trial.events).ran == {"external-access"}


@pytest.mark.parametrize("wire", ["anthropic", "openai"])
def test_the_providers_web_searches_are_in_the_cost(live, wire):
    def cost(searches):
        usage = {"input_tokens": 7, "output_tokens": 3, "server_tool_use": {"web_search_requests": searches}}
        calls = [{"type": "web_search_call", "id": f"w{n}"} for n in range(searches)]
        answer = {
            "anthropic": {"type": "message", "content": [], "stop_reason": "end_turn"},
            "openai": {"status": "completed", "output": calls},
        }[wire]
        _, trial = live(wire, Answer(raw=json.dumps(answer | {"usage": usage}).encode()))
        trial.run(lambda _: trial.ask(wire, stream=False))
        return trial.attempts[0].cost_micros

    assert cost(2) - cost(0) == 20_000


def test_stream_usage_is_metered_though_the_agent_did_not_ask_for_it(live):
    _, trial = live("openai-chat", Answer("Hi"))
    _, text = trial.run(lambda _: trial.ask("openai-chat", stream_options={"include_usage": False})).output
    assert all(event["choices"] for event in events_in(text)) and text.endswith("[DONE]\n\n")
    assert trial.attempts[0].usage == Usage(100, 10)


def test_events_arrive_as_they_come_and_hanging_up_does_not_dodge_the_meter(live, wire):
    gate = threading.Event()
    _, trial = live(wire, Answer("Some words", gate=gate))

    def agent(stop):
        connection = trial.connect()
        response = trial.begin(PATH_OF[wire], body(wire), connection=connection)
        first = response.read1()
        response.close()
        connection.close()
        threading.Timer(0.05, gate.set).start()
        return first

    assert len(events_in(trial.run(agent).output.decode())) == 1
    assert [(a.status, a.usage.completion_tokens) for a in trial.attempts] == [("completed", 10)]


def test_cancelling_a_trial_ends_its_request(live):
    server, trial = live("anthropic", Answer("Never", cut=1, ending="hang"))

    def agent(stop):
        trial.begin("/v1/messages", body("anthropic")).read1()
        trial.cancel.cancel("scripted")
        stop.check()

    assert trial.run(agent).status == "interrupted"
    assert server.requests[0].hung_up.wait(5) and trial.attempts[0].status == "interrupted"


LEAKS = {
    "reply": Answer(
        raw=json.dumps({"content": [{"type": "text", "text": KEY}], "stop_reason": "end_turn"}).encode()
    ),
    "stream": Answer(KEY + " " * len(KEY)),
    "error": Answer(status=400, error={"message": f"bad header {KEY}"}, headers={"x-seen": KEY}),
    "escaped error": Answer(status=500, raw=b'{"error": "%b"}' % KEY.replace("m", "\\u006d").encode()),
    "part of a bad key": Answer(status=401, error={"message": f"wrong key ***{KEY[-8:]}"}),
    "error in a stream": Answer("Hi", cut=1, ending={"type": "api_error", "message": KEY}),
}


@pytest.mark.parametrize("case", LEAKS)
def test_the_key_never_reaches_the_agent(live, case):
    server, trial = live("anthropic", LEAKS[case])
    seen = []

    def agent(stop):
        response = trial.begin("/v1/messages", body("anthropic"))
        seen.append(f"{response.headers}{response.read()}")

    ending = trial.run(agent)
    assert server.requests and KEY[-8:] not in seen[0]
    assert KEY not in f"{ending}{trial.events}"


def refused(status, message, **error):
    return Answer(status=status, error={"type": "invalid_request_error", "message": message, **error})


BLAME = {
    "malformed": (refused(400, "messages: bad"), 400, False),
    "quoting an outage": (refused(400, "bad field 'Your credit balance is too low'"), 400, False),
    "too long": (refused(400, "prompt is too long"), 400, False),
    "a made-up id": (refused(404, "Item with id 'rs_1' not found."), 404, False),
    "malformed in a stream": (Answer(cut=0, ending={"code": "invalid_prompt", "message": "no"}), 200, False),
    "overloaded": (Answer(status=529, headers={"retry-after": "1"}), 529, True),
    "not for this model": (refused(400, "No 'top_p' here.", code="unsupported_parameter"), 400, True),
    "a garbled call": (refused(400, "Failed to call a function.", code="tool_use_failed"), 400, False),
    "throttled": (Answer(status=429), 429, True),
    "broken stream": (Answer("Hi", cut=2, ending="break"), 200, True),
    "no credit": (refused(400, "Your credit balance is too low"), 403, True),
    "no such model": (refused(404, "The model does not exist", code="model_not_found"), 403, True),
}


@pytest.mark.parametrize("case", BLAME)
def test_only_the_providers_failures_are_faults(live, case):
    answer, status, fault = BLAME[case]
    _, trial = live("openai", answer)
    seen = []
    assert trial.run(lambda _: seen.extend(trial.ask("openai"))).fault == fault
    assert seen[0] == status and '"error"' in seen[1]
    assert (trial.attempts[0].status == "malformed") != fault


def test_no_depth_of_nesting_is_a_fault(live):
    _, trial = live("openai", Answer("Hi"))
    sent = json.dumps(body("openai", deep=None))

    def agent(stop):
        for depth in range(sys.getrecursionlimit(), 0, -1):
            nested = sent.replace('"deep": null', f'"deep": {"[" * depth}{"]" * depth}')
            if trial.send("/v1/responses", nested)[0] != 400 or depth < 900:
                return

    assert not trial.run(agent).fault


def test_an_outage_that_passes_is_no_fault(live):
    _, trial = live("openai", Answer(status=500), Answer("Hi"))
    assert trial.run(lambda _: [trial.ask("openai")[0] for _ in range(2)]).output == [500, 200]


@pytest.mark.parametrize(
    ("status", "requests", "fault"), [(400, 3, False), (500, MOST_FAILURES_IN_A_ROW, True)]
)
def test_retrying_for_ever_is_stopped(live, status, requests, fault):
    server, trial = live("openai", Answer(status=status, headers={"retry-after": "0"}), max_logical_turns=3)

    def agent(stop):
        while not stop.cancelled:
            trial.ask("openai")

    assert (trial.run(agent).fault, len(server.requests)) == (fault, requests)


@pytest.mark.parametrize(
    ("asked", "answer", "unchecked", "statuses", "fault"),
    [
        (["openai-chat"], 200, True, [400], True),
        (["openai-chat"], 200, False, [400], False),
        (["openai-chat", "openai"], 200, True, [400, 200], False),
        (["openai", "openai-chat", "openai"], 200, True, [200, 400, 200], False),
        (["openai", "openai-chat"], 400, True, [400, 400], False),
    ],
)
def test_another_format_is_a_fault_only_if_the_agent_has_no_other(
    live, asked, answer, unchecked, statuses, fault
):
    profile = AgentProfile(wire="openai", wire_unchecked=unchecked)
    server, trial = live("openai", Answer("Hi", status=answer), profile=profile)
    seen = []
    ending = trial.run(lambda _: seen.extend(trial.ask(wire)[0] for wire in asked))
    assert (seen, ending.fault, len(server.requests)) == (statuses, fault, asked.count("openai"))
    assert not fault or "use --provider openai-chat" in ending.error


def test_retrying_for_ever_in_another_format_is_stopped(live):
    _, trial = live("openai", Answer("Hi"), profile=AgentProfile(wire="openai", wire_unchecked=True))
    seen = []
    ending = trial.run(
        lambda _: seen.extend(trial.ask("anthropic")[0] for _ in range(MOST_FAILURES_IN_A_ROW))
    )
    assert ending.fault and seen[-2:] == [400, 403]


def test_the_runs_cost_cap_stops_the_agent_as_a_fault(live):
    server, trial = live("openai", Answer("Hi"), run_budget=RunBudget(1))
    ending = trial.run(lambda _: [trial.ask("openai") for _ in range(2)])
    assert ending.fault and "--max-cost" in ending.error and len(server.requests) == 1


def test_an_answer_past_the_size_limit_is_cut_off(live, monkeypatch):
    monkeypatch.setattr(http, "MAX_ANSWER_BYTES", 2**20)
    _, trial = live("anthropic", Answer("x" * 2**21))
    assert "larger than 1 MiB" in trial.run(lambda _: trial.ask("anthropic")).error


@pytest.mark.parametrize(("status", "gives_up", "fault"), [(529, 1, True), (529, 0, False), (400, 1, False)])
def test_a_side_requests_outage_is_a_fault_if_the_agent_fails_of_it(live, status, gives_up, fault):
    _, trial = live("openai", Answer("Hi"), Answer(status=status, headers={"retry-after": "0"}))

    def agent(stop):
        trial.ask("openai"), trial.ask("openai", tools=())
        if gives_up:
            raise AgentFailed("no summary")

    assert trial.run(agent).fault == fault


FAR = "https://example.invalid/a.png"


def attaching(key, **block):
    turn = {"type": "message"} if key == "input" else {}
    return {key: [{**turn, "role": "user", "content": [block]}]}


@pytest.mark.parametrize(
    ("wire", "extra", "web"),
    [
        ("anthropic", {"tools": [{"type": "web_search_20250305", "name": "web_search"}]}, True),
        ("anthropic", {"tools": [{"type": "web_fetch_20250910", "name": "web_fetch"}]}, True),
        ("anthropic", {"mcp_servers": [{"type": "url", "name": "far"}]}, True),
        ("anthropic", {"mcp_servers": [], "tools": [{"name": "web_search", "input_schema": {}}]}, False),
        ("openai", {"tools": [{"type": "web_search_preview"}]}, True),
        ("openai", {"tools": [{"type": "mcp", "server_label": "far"}]}, True),
        ("openai-chat", {"web_search_options": {}}, True),
        ("anthropic", attaching("messages", type="image", source={"type": "url", "url": FAR}), True),
        ("anthropic", attaching("messages", type="text", text=FAR), False),
        ("openai", attaching("input", type="input_file", file_url=FAR), True),
        ("openai-chat", attaching("messages", type="image_url", image_url={"url": FAR}), True),
        ("openai-chat", attaching("messages", type="image_url", image_url={"url": "data:image/png,"}), False),
    ],
)
@pytest.mark.parametrize("offline", [True, False])
def test_the_provider_is_no_way_round_a_denied_network(live, wire, extra, web, offline):
    server, trial = live(wire, Answer("Hi"), profile=AgentProfile(offline=offline))
    ending = trial.run(lambda _: trial.send(PATH_OF[wire], body(wire) | extra))
    assert not ending.fault
    assert ("reaches the web" in ending.output[1]) == (not server.requests) == (web and offline)


def test_a_short_overload_is_waited_out_at_no_cost_of_attempts(live, monkeypatch):
    monkeypatch.setattr("bonsai_eval.models.retry.FIRST_WAIT_SECONDS", 0.001)
    _, trial = live("openai", *[Answer(status=503)] * 6, Answer("Hi"), max_provider_attempts=1)
    assert trial.run(lambda _: trial.ask("openai")[0]).output == 200
    assert [attempt.throttled for attempt in trial.attempts] == [True] * 6 + [False]
