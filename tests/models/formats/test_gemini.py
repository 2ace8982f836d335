"""Gemini's format in both directions: as a stand-in's client, and as the gateway of Google's client."""

import json
import sys
from contextlib import ExitStack, closing

import pytest

from bonsai_eval.core.cancel import CancelToken
from bonsai_eval.core.events import ToolAttempted, ToolReturned
from bonsai_eval.core.messages import Message, ToolCall, Usage
from bonsai_eval.core.provider import ProviderError, Request, Wire
from bonsai_eval.gateway.gateway import Gateway
from bonsai_eval.gateway.handler import AgentProfile
from bonsai_eval.models.choice import LiveModel
from bonsai_eval.models.formats import FORMATS
from bonsai_eval.models.live.connect import connect
from bonsai_eval.settings import Settings, choose_model
from tests.support.model_clients import OPENING, READ, Visit, scripted
from tests.support.model_server import KEY, Answer
from tests.support.project import call, script, task
from tests.support.recording import REPLAY, record
from tests.support.stand_ins import StandIn

MODEL = "gemini-3.5-flash"
PATH = f"/v1beta/models/{MODEL}:generateContent"
USAGE = Usage(1000, 50, 800, None, 20)
HELLO = {"contents": [{"parts": [{"text": "Hello."}]}]}
READS = [call("read", path="a"), call("read", path="b")]


@pytest.fixture
def stack(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with ExitStack() as stack:
        yield stack


@pytest.fixture
def gemini(stack, tmp_path, monkeypatch):
    """Start a stand-in, and return it with a provider that asks it."""

    def start(*answers):
        server = stack.enter_context(StandIn(tmp_path, *answers))
        for name, value in server.env.items():
            monkeypatch.setenv(name, value)
        model = choose_model(Settings(), provider="gemini", model=MODEL)
        return server, stack.enter_context(closing(connect(model))).provider()

    return start


@pytest.fixture
def visit(stack):
    gateway = stack.enter_context(closing(Gateway()))
    return lambda provider, **options: Visit(gateway, stack, provider, **options)


def ask(provider, messages=OPENING, **keys):
    return provider.complete(Request(messages, [READ], **keys), CancelToken())


def written(model, messages=OPENING, effort="default"):
    writer = FORMATS["gemini"].writer(LiveModel("gemini", model))
    return json.loads(writer.body(Request(messages), effort))


def test_a_conversation_echoes_its_signatures_and_counts_its_thoughts(gemini):
    server, provider = gemini(Answer("Looking.", READS, "Hmm.", USAGE), Answer("Done"))
    messages = list(OPENING)
    first = ask(provider, messages)
    assert (first.message.text, first.finish, first.usage) == ("Looking.", "tool_calls", USAGE)
    assert first.cost_micros == 200 * 1.5 + 800 * 0.15 + 50 * 9
    one, two = first.message.calls
    messages += [first.message, Message("tool", "A", call_id=one.id)]
    messages += [Message("tool", "gone", call_id=two.id, is_error=True), Message("user", "Go on.")]
    assert (ask(provider, messages).message.text, server.rejections) == ("Done", [])
    _, said, results, _ = server.requests[1].body["contents"]
    assert [sorted(p) for p in said["parts"]] == [
        ["text"],
        ["functionCall", "thoughtSignature"],
        ["functionCall"],
    ]
    assert [p["functionResponse"]["response"] for p in results["parts"]] == [
        {"output": "A"},
        {"error": "gone"},
    ]
    assert server.paths == [f"/v1beta/models/{MODEL}:streamGenerateContent?alt=sse"] * 2


@pytest.mark.parametrize(
    ("model", "signature"), [(MODEL, "skip_thought_signature_validator"), ("gemini-2.5-pro", None)]
)
def test_a_call_whose_signature_is_lost(model, signature):
    turn = Message("assistant", calls=(ToolCall("1", "read", "{}"),))
    contents = written(model, [*OPENING, turn, Message("tool", "A", call_id="1")])["contents"]
    assert contents[1]["parts"][0].get("thoughtSignature") == signature


@pytest.mark.parametrize(
    ("model", "sent"),
    [
        ("gemini-2.5-flash", [0, -1, 2048, 24_576]),
        ("gemini-2.5-pro", [128, -1, 2048, 24_576]),
        ("gemini-3.5-flash", ["MINIMAL", "MEDIUM", "LOW", "HIGH"]),
        ("gemini-3.8-flash", ["LOW", "MEDIUM", "LOW", "HIGH"]),
        ("gemini-3.1-pro-preview", ["LOW", "MEDIUM", "LOW", "HIGH"]),
    ],
)
def test_effort(model, sent):
    configs = (written(model, effort=each)["generationConfig"] for each in ("none", "on", "low", "max"))
    assert [value for config in configs for value in config["thinkingConfig"].values()] == sent
    assert written(model)["generationConfig"] == {}


BLOCKED = {"promptFeedback": {"blockReason": "SAFETY"}, "usageMetadata": {"promptTokenCount": 9}}


@pytest.mark.parametrize(
    ("answer", "finish", "calls", "usage"),
    [
        (Answer(calls=READS, finish="MAX_TOKENS"), "length", 2, Usage(100, 10, 0, None, 0)),
        (Answer(calls=READS, finish="RECITATION"), "refusal", 0, Usage(100, 10, 0, None, 0)),
        (Answer(finish="MALFORMED_FUNCTION_CALL", usage=Usage(5, 0)), "invalid", 0, Usage(5, 0, 0, None, 0)),
        (Answer(events=[BLOCKED]), "refusal", 0, Usage(9, 0, 0, None, 0)),
        (Answer("The running counts are not the request's.", usage=None), "stop", 0, None),
    ],
)
def test_how_an_answer_ends(gemini, answer, finish, calls, usage):
    reply = ask(gemini(answer)[1])
    assert (reply.finish, len(reply.message.calls), reply.usage) == (finish, calls, usage)


def refusing(code, status, message, **detail):
    return Answer(
        status=code, error={"code": code, "status": status, "message": message, "details": [detail]}
    )


QUOTA = "You exceeded your current quota, please check your plan and billing details."
DAILY = [{"quotaId": "GenerateRequestsPerDayPerProjectPerModel"}]
LONG = "The input token count (1200000) exceeds the maximum number of tokens allowed (1048576)."


@pytest.mark.parametrize(
    ("answer", "own", "forwarded", "wait"),
    [
        (
            refusing(400, "INVALID_ARGUMENT", "API key not valid.", reason="API_KEY_INVALID"),
            "fatal",
            "fatal",
            None,
        ),
        (refusing(400, "FAILED_PRECONDITION", "User location is not supported."), "fatal", "fatal", None),
        (refusing(400, "INVALID_ARGUMENT", 'Unknown name "FAILED_PRECONDITION"'), "fatal", "malformed", None),
        (refusing(400, "INVALID_ARGUMENT", LONG), "context_full", "context_full", None),
        (refusing(404, "NOT_FOUND", "models/x is not found for API version v1beta"), "fatal", "fatal", None),
        (refusing(429, "RESOURCE_EXHAUSTED", QUOTA, retryDelay="34s"), "transient", "transient", 34),
        (refusing(429, "RESOURCE_EXHAUSTED", QUOTA, violations=DAILY), "fatal", "fatal", None),
        (refusing(503, "UNAVAILABLE", "The model is overloaded."), "transient", "transient", None),
        (Answer("It breaks off.", cut=1), "transient", "transient", None),
    ],
)
def test_errors(gemini, answer, own, forwarded, wait):
    _, provider = gemini(answer)
    streamed = Wire("gemini", HELLO, query="alt=sse", path=PATH.replace(":g", ":streamG"))
    for wire, kind in ((None, own), (streamed, forwarded)):
        with pytest.raises(ProviderError) as raised:
            ask(provider, wire=wire)
        assert (raised.value.kind, raised.value.retry_after) == (kind, wait)
        assert (raised.value.usage is None) == (answer.status == 200)


def test_plain_http_with_the_token_in_the_query(gemini, visit):
    server, provider = gemini(Answer("Hi."))
    here = visit(provider)
    path = f"/v1beta/models/its-own:streamGenerateContent?key={here.endpoint.token}"
    status, text = here.run(lambda stop: here.send(path, HELLO, {"authorization": ""})).output
    assert (status, [each["candidates"][0]["finishReason"] for each in json.loads(text)]) == (200, ["STOP"])
    assert (server.paths, server.requests[0].headers["x-goog-api-key"]) == ([PATH], KEY)
    assert here.endpoint.token not in repr(server.requests[0])


@pytest.mark.parametrize(
    "request_",
    [
        HELLO | {"tools": [{"google_search": {}}]},
        HELLO | {"tools": {"urlContext": {}}},
        {"contents": {"parts": {"file_data": {"file_uri": "https://example.invalid/a.pdf"}}}},
    ],
)
def test_an_offline_trial_cannot_reach_the_web_through_the_provider(visit, request_):
    here = visit(scripted(), profile=AgentProfile(offline=True))
    status, text = here.run(lambda stop: here.send(PATH, request_)).output
    assert (status, "reaches the web" in json.loads(text)["error"]["message"]) == (400, True)


def test_results_without_ids_find_their_calls_by_name_and_order(gemini, visit):
    here = visit(gemini(Answer(calls=[*READS, call("list")]), Answer("Done"))[1])

    def agent(stop):
        said = json.loads(here.send(PATH, HELLO)[1])["candidates"][0]["content"]
        outputs = (("list", {"output": "a b"}), ("read", {"error": "gone"}), ("read", {"output": "B"}))
        results = [{"function_response": {"name": name, "response": each}} for name, each in outputs]
        return here.send(PATH, {"contents": [*HELLO["contents"], said, {"role": "user", "parts": results}]})[
            0
        ]

    assert here.run(agent).output == 200
    attempts = [event.arguments for event in here.events if isinstance(event, ToolAttempted)]
    statuses = [event.status for event in here.events if isinstance(event, ToolReturned)]
    assert (attempts, statuses) == (
        ['{"path": "a"}', '{"path": "b"}', "{}"],
        ["succeeded", "failed", "succeeded"],
    )


def client_of(here):
    from google import genai

    return genai.Client(api_key=here.endpoint.token, http_options={"base_url": here.endpoint.url})


@pytest.mark.full
@pytest.mark.parametrize("streams", [False, True])
@pytest.mark.parametrize("mode", ["mock", "live"])
def test_googles_client_holds_a_conversation_with_tools(gemini, visit, mode, streams):
    server, live = gemini(Answer("", READS, "Hmm.", USAGE), Answer("Done", usage=USAGE))
    here = visit(live if mode == "live" else scripted(**script(READS, final_response="Done")))
    read_paths = []

    def read(path: str) -> str:
        """Read a file."""
        read_paths.append(path)
        return path.upper()

    def agent(stop):
        with client_of(here) as client:
            chat = client.chats.create(
                model="its-own", config={"tools": [read], "system_instruction": "Work."}
            )
            responses = list(chat.send_message_stream("Read.")) if streams else [chat.send_message("Read.")]
            parts = [part for each in responses for part in each.parts or () if not part.thought]
            counted = client.models.count_tokens(model="its-own", contents="word " * 100).total_tokens
            return "".join(part.text or "" for part in parts), responses[-1].usage_metadata, counted

    ending = here.run(agent)
    assert (ending.error, server.rejections) == (None, [])
    text, usage, counted = ending.output
    assert (text, read_paths, 100 < counted < 200) == ("Done", ["a", "b"], True)
    assert [e.status for e in here.events if isinstance(e, ToolReturned)] == ["succeeded"] * 2
    assert len([e for e in here.events if isinstance(e, ToolAttempted)]) == 2
    metered = here.attempts[-1].usage
    assert usage.total_token_count == metered.prompt_tokens + metered.completion_tokens
    assert len(server.requests) == (2 if mode == "live" else 0)


@pytest.mark.full
def test_googles_client_reads_the_gateways_errors(visit):
    from google.genai import errors

    here = visit(scripted(), profile=AgentProfile(wire="anthropic"))

    def agent(stop):
        with client_of(here) as client, pytest.raises(errors.ClientError) as raised:
            client.models.generate_content(model=MODEL, contents="Hello.")
        return raised.value.status, raised.value.message

    status, message = here.run(agent).output
    assert (status, "use --provider gemini" in message) == ("INVALID_ARGUMENT", True)


@pytest.mark.full
def test_googles_types_accept_what_is_written(gemini):
    """They refuse a key that they do not know."""
    from google.genai import types

    server, provider = gemini(Answer("Looking.", READS[:1]), Answer("Done"))
    turn = ask(provider).message
    ask(provider, [*OPENING, turn, Message("tool", "A", call_id=turn.calls[0].id)], schema={"type": "object"})
    sent = server.requests[1].body
    config = sent.pop("generationConfig") | written(MODEL, effort="high")["generationConfig"]
    contents = [types.Content.model_validate_json(json.dumps(each)) for each in sent.pop("contents")]
    parsed = types.GenerateContentConfig.model_validate(sent | config)
    assert contents[1].parts[1].thought_signature == b"signed 1"
    assert parsed.tools[0].function_declarations[0].parameters_json_schema == READ.parameters
    assert parsed.thinking_config.thinking_level is types.ThinkingLevel.HIGH


EMBEDDER = """\
import os, sys
from google import genai

client = genai.Client()
config = {"output_dimensionality": 2}
found = client.models.embed_content(model="gemini-embedding-001", contents=["cat", "dog"], config=config)
reply = client.models.generate_content(model=os.environ["BONSAI_MODEL"], contents=sys.stdin.read())
print(reply.text, [len(each.values) for each in found.embeddings])
"""


@pytest.mark.full
def test_an_agent_on_googles_client_embeds_in_all_three_modes(project, tmp_path):
    project.write("agent/main.py", EMBEDDER)
    agents = {"mine": {"root": "agent", "command": [sys.executable, "{root}/main.py"]}}
    suite = {"agent": "mine", "agents": agents}
    embeds = task(graders=[{"type": "assertion", "contains": ["Done", "[2, 2]"]}])
    vectors = {
        "embeddings": [{"values": [1, 0]}, {"values": [0, 1]}],
        "usageMetadata": {"promptTokenCount": 7},
    }
    server = StandIn(tmp_path, Answer(raw=json.dumps(vectors).encode()), Answer("Done"))
    mock = project.run(embeds, **suite)
    live = record(project, server, embeds, provider="gemini", model=MODEL, **suite)
    replayed = project.run(embeds, flags=REPLAY, **suite)
    assert [each.trial["reasons"] for each in (mock, live, replayed)] == [[], [], []]
    assert server.paths[0].endswith("/models/gemini-embedding-001:batchEmbedContents")
    assert (live.trial["usage"]["prompt_tokens"], live.trial["cost_micros"]) == (107, 241)
    assert replayed.trial["usage"] == live.trial["usage"]
