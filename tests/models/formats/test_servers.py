"""How servers differ, as their docs, source and bug reports tell it. A stand-in plays each row.

Every row is tried with the built-in agent's request, and with one that is forwarded for an outside agent.
"""

import json
from collections.abc import Callable
from dataclasses import dataclass, field, replace

import pytest

from bonsai_eval.core.cancel import CancelToken
from bonsai_eval.core.messages import NO_TOKENS, Message, ToolCall, Usage, human, note
from bonsai_eval.core.provider import ProviderError, Request, Wire
from bonsai_eval.models.choice import LiveModel
from bonsai_eval.models.formats import FORMATS
from bonsai_eval.models.live.connect import connect
from bonsai_eval.models.prices import OwnPrices
from tests.support.model_server import SOME_USAGE, Answer, ModelServer, body_for

CHAT = "openai-chat"
OPENING = [Message("system", "Be brief."), human("Go.")]
COUNTS = {"prompt_tokens": 70, "completion_tokens": 8}
PATH = '{"path": "a.txt"}'
READ = [("read", PATH)]
SCHEMA = {"type": "object", "properties": {"mood": {"type": "string"}}}
SIGNED = {"google": {"thought_signature": "c2ln"}}


@dataclass
class Client:
    """Asks the stand-in in one of the two ways."""

    server: ModelServer
    forwarded: bool

    def connect(self, provider, respond, **facts):
        self.server.respond, self.model = respond, LiveModel(provider, facts.pop("model", "m"), **facts)
        self.server.requests.clear()
        self.connection = connect(self.model)

    def ask(self, messages=OPENING, schema=None):
        request = Request(messages, schema=schema)
        if self.forwarded:
            body = FORMATS[self.model.provider].writer(self.model).body(request, self.model.effort)
            request.wire = Wire(self.model.provider, json.loads(body))
        return self.connection.provider().complete(request, CancelToken())


@dataclass
class Sends:
    """An answer, as events or as one body, and what it means. `back` must return with its calls."""

    answer: list | dict
    text: str = ""
    calls: list = field(default_factory=list)
    usage: Usage | None = None
    finish: str | None = None
    back: dict = field(default_factory=dict)
    repeats: bool = False  # Then a recording keeps the repetition, as the agent saw it.
    provider: str = CHAT

    def check(self, client):
        streamed = isinstance(self.answer, list)
        answer = Answer(events=self.answer) if streamed else Answer(raw=json.dumps(self.answer).encode())
        client.connect(self.provider, lambda _: answer)
        replies = [client.ask()]
        if client.forwarded and not self.repeats:  # What a recording keeps must mean the same.
            reader = FORMATS[self.provider].reader()
            reader.read_body(replies[0].response)
            replies += [reader.reply()]
        for reply in replies:
            calls = [(call.name, call.arguments) for call in reply.message.calls]
            assert (reply.message.text, calls, reply.usage) == (self.text, self.calls, self.usage)
            assert reply.finish == (self.finish or ("tool_calls" if calls else "stop"))
        if self.back:
            said = replies[-1].message
            turn = body_for(CHAT, [*OPENING, said])["messages"][-1]
            assert {key: (turn | turn["tool_calls"][0])[key] for key in self.back} == self.back


@dataclass
class Fails:
    """An error, and its kind for the built-in agent and an outside one. A status of 200 is a stream's."""

    status: int
    body: dict | list
    kind: str
    outside: str | None = None
    usage: Usage | None = NO_TOKENS

    def check(self, client):
        raw = Answer(status=self.status, raw=json.dumps(self.body).encode())
        client.connect(CHAT, lambda _: Answer(events=[self.body]) if self.status == 200 else raw)
        with pytest.raises(ProviderError) as caught:
            client.ask()
        error, kind = caught.value, self.outside if client.forwarded and self.outside else self.kind
        assert ("set-up" if error.of_set_up and error.kind == "fatal" else error.kind) == kind
        assert (error.usage, len(client.server.requests)) == (self.usage, 1)


@dataclass
class Refuses:
    """A server that refuses any body that is `bad`, and what the request that it takes must be like."""

    bad: Callable[[dict], object]
    message: object
    then: Callable[[dict], object] = lambda body: True
    for_agents: bool = True
    status: int = 400
    provider: str = CHAT
    facts: dict = field(default_factory=dict)
    schema: dict | None = None
    native: dict | None = None
    usage: Usage | None = SOME_USAGE

    def check(self, client):
        refusal, reply = Answer(status=self.status, error={"message": self.message}), '{"mood": "calm"}'
        taken = Answer(f"```json\n{reply}\n```" if self.schema else reply)
        client.connect(self.provider, lambda seen: refusal if self.bad(seen.body) else taken, **self.facts)
        said = Message("assistant", calls=(ToolCall("call_7", "read", PATH),))
        said = replace(said, native=json.dumps(self.native)) if self.native else said
        history = [*OPENING, said, Message("tool", "ok", call_id="call_7"), note("Go on.")]
        requests = client.server.requests
        if client.forwarded and not self.for_agents:
            with pytest.raises(ProviderError) as caught:
                client.ask(history, self.schema)
            assert (caught.value.kind, caught.value.status, len(requests)) == ("transient", self.status, 1)
            return
        assert client.ask(history, self.schema).message.text == reply
        sent = len(requests)
        assert sent > 1 and self.then(requests[-1].body)
        assert client.ask(history, self.schema).usage == self.usage
        assert [each.body for each in requests[sent:]] == [requests[sent - 1].body]


def chunk(finish=None, choice=(), **delta):
    return {"choices": [{"index": 0, "delta": delta, "finish_reason": finish, **dict(choice)}]}


def says(*texts, finish="stop"):
    return [*(chunk(content=text) for text in texts), chunk(finish)]


def counts(**usage):
    return [*says("Hi"), {"choices": [], "usage": COUNTS | usage}]


def piece(arguments, name=None, id=None, index=0, **more):
    function = {"name": name, "arguments": arguments}
    return chunk(tool_calls=[{"index": index, "id": id, "function": function, **more}])


def calls(*chunks):
    return [*chunks, chunk("tool_calls")]


def whole(finish="stop", **message):
    return {"choices": [{"message": message, "finish_reason": finish}]}


def messages_stream(opening, closing):
    return [
        {"type": "message_start", "message": {"usage": opening}},
        {
            "type": "message_delta",
            "delta": {"stop_reason": "end_turn"},
            "usage": {"output_tokens": 8} | closing,
        },
    ]


def error(message, **more):
    return {"error": {"message": message, **more}}


def thought(text):
    return {"type": "thinking", "thinking": [{"type": "text", "text": text}]}


def roles(body):
    return " ".join(turn["role"] for turn in body["messages"])


def holds(text):
    return lambda body: text in json.dumps(body)


CALL = piece(PATH, "read", "a")
WARM = {"input_tokens": 60, "cache_read_input_tokens": 10}
COMPACTION = {"type": "compaction", "input_tokens": 900, "cache_read_input_tokens": 50, "output_tokens": 30}
NO_EFFORT = {"effort": "none"}
ALWAYS_REASONS = "Unsupported value: 'none' is not supported with the 'm' model. Supported values are: 'low'."

ROWS = {
    # Where usage is.
    "xAI: reasoning beside the completion": Sends(
        counts(total_tokens=378, completion_tokens_details={"reasoning_tokens": 300}),
        "Hi",
        usage=Usage(70, 308, reasoning_tokens=300),
    ),
    "OpenAI: reasoning within it": Sends(
        counts(total_tokens=78, completion_tokens_details={"reasoning_tokens": 5}),
        "Hi",
        usage=Usage(70, 8, reasoning_tokens=5),
    ),
    "Gemini: reasoning in the total alone": Sends(
        whole(content="Hi") | {"usage": COUNTS | {"total_tokens": 98}},
        "Hi",
        usage=Usage(70, 28, reasoning_tokens=20),
    ),
    "Groq: usage under x_groq": Sends([chunk("stop") | {"x_groq": {"usage": COUNTS}}], usage=Usage(70, 8)),
    "Moonshot: usage in the choice": Sends(
        [chunk("stop", {"usage": COUNTS | {"cached_tokens": 64}})], usage=Usage(70, 8, 64)
    ),
    "DeepSeek: its name for cache reads": Sends(
        counts(prompt_cache_hit_tokens=6), "Hi", usage=Usage(70, 8, 6)
    ),
    "Mistral: its name for cache reads": Sends(counts(num_cached_tokens=6), "Hi", usage=Usage(70, 8, 6)),
    "LiteLLM: Anthropic's names": Sends(
        counts(cache_read_input_tokens=6, cache_creation_input_tokens=9), "Hi", usage=Usage(70, 8, 6, 9)
    ),
    "a proxy: cached input in the total alone": Sends(
        counts(total_tokens=578, prompt_tokens_details={"cached_tokens": 500}), "Hi", usage=Usage(570, 8, 500)
    ),
    "a proxy: zeros after the counts": Sends(
        [*counts(), {"choices": [], "usage": dict.fromkeys(COUNTS, 0)}], "Hi", usage=Usage(70, 8)
    ),
    "LocalAI: zeros alone": Sends(counts(prompt_tokens=0, completion_tokens=0), "Hi"),
    "Azure: a first chunk without choices": Sends(
        [{"choices": [], "prompt_filter_results": []}, *counts()], "Hi", usage=Usage(70, 8)
    ),
    "a proxy: a closing zero": Sends(
        messages_stream(WARM, WARM | {"input_tokens": 0}), usage=Usage(70, 8, 10), provider="anthropic"
    ),
    "a proxy: all input turns out to be cached": Sends(
        messages_stream(WARM, {"input_tokens": 0, "cache_read_input_tokens": 70}),
        usage=Usage(70, 8, 70),
        provider="anthropic",
    ),
    "Anthropic: compaction billed apart": Sends(
        messages_stream(WARM, {"iterations": [COMPACTION, WARM | {"type": "message", "output_tokens": 8}]}),
        usage=Usage(1020, 38, 60),
        provider="anthropic",
    ),
    # Where reasoning is, and what goes back.
    "Ollama: think tags in pieces": Sends(says("\n<th", "ink>9?</th", "ink>\nIt is 7."), "It is 7."),
    "llama.cpp: cut while thinking": Sends(says("<think>It is 9", finish="length"), finish="length"),
    "vLLM: a tag that the template opened": Sends(whole(content="9?\n</think>\n\nIt is 7."), "It is 7."),
    "LM Studio: Mistral's tags": Sends(says("[THINK]9?[/THINK]It is 7."), "It is 7."),
    "any: a quoted tag": Sends(says("Strip:\n```\n</think>\n\n```"), "Strip:\n```\n</think>\n\n```"),
    "any: a tag in a sentence": Sends(says("It ends at </think> now."), "It ends at </think> now."),
    "llama.cpp: think tags in Messages": Sends(
        {"content": [{"type": "text", "text": "<think>9?</think>7"}], "stop_reason": "end_turn"},
        "7",
        provider="anthropic",
    ),
    "vLLM: think tags before a call": Sends(
        calls(chunk(content="<think>Plan.</think>"), CALL),
        calls=READ,
        back={"content": "<think>Plan.</think>"},
    ),
    "vLLM: reasoning": Sends(
        calls(chunk(reasoning="Pl"), chunk(reasoning="an."), CALL), calls=READ, back={"reasoning": "Plan."}
    ),
    "Mistral: content in parts": Sends(
        calls(
            chunk(content=""),
            chunk(content=[thought("Pl")]),
            chunk(content=[thought("an.")]),
            chunk(content="So"),
            CALL,
        ),
        "So",
        READ,
        back={"content": [thought("Plan."), {"type": "text", "text": "So"}]},
    ),
    "OpenRouter: reasoning_details": Sends(
        calls(
            *(
                chunk(reasoning_details=[{"type": "reasoning.text", "index": 0, **part}])
                for part in ({"text": "Pl"}, {"text": "an."}, {"signature": "s"})
            ),
            chunk(reasoning_details=[{"type": "reasoning.encrypted", "data": "x"}] * 2),
            CALL,
        ),
        calls=READ,
        back={
            "reasoning_details": [
                {"type": "reasoning.text", "index": 0, "text": "Plan.", "signature": "s"},
                *[{"type": "reasoning.encrypted", "data": "x"}] * 2,
            ]
        },
    ),
    "LiteLLM: thinking_blocks": Sends(
        calls(
            chunk(thinking_blocks=[{"type": "thinking", "thinking": "Plan.", "signature": ""}]),
            chunk(thinking_blocks=[{"type": "thinking", "thinking": "", "signature": "s"}]),
            CALL,
        ),
        calls=READ,
        back={"thinking_blocks": [{"type": "thinking", "thinking": "Plan.", "signature": "s"}]},
    ),
    "Gemini: a signed call": Sends(
        calls(piece(PATH, "read", "a", extra_content=SIGNED)), calls=READ, back={"extra_content": SIGNED}
    ),
    "LiteLLM: a signature in the id": Sends(
        calls(piece(PATH, "read", "a__thought__" + "s" * 90)),
        calls=READ,
        back={"id": "a__thought__" + "s" * 90},
    ),
    # How a reply ends, and how a call is split or repeated.
    "Together: eos": Sends(whole("eos", content="Hi"), "Hi"),
    "Mistral: a full window": Sends(says("Hi", finish="model_length"), "Hi", finish="context_full"),
    "Gemini: a garbled call": Sends(
        says(finish="function_call_filter: MALFORMED_FUNCTION_CALL"), finish="invalid"
    ),
    "Gemini: calls without ids, all at index 0, ending in stop": Sends(
        [piece(PATH, "read", ""), piece('{"path": "b"}', "read", ""), chunk("stop")],
        calls=[*READ, ("read", '{"path": "b"}')],
    ),
    "Ollama: equal calls with ids of their own": Sends(calls(CALL, piece(PATH, "read", "b")), calls=READ * 2),
    "LocalAI: a call again under another index": Sends(
        calls(piece("", "read", "a"), piece(PATH, "read", "a", 1), piece(PATH, "read", "a", 2)), calls=READ
    ),
    "LiteLLM: the id in every piece, and all again at the end": Sends(
        calls(piece('{"path":', "read", "a"), piece('"a.txt"}', id="a"), CALL), calls=READ, repeats=True
    ),
    "a proxy: all the text so far in every piece": Sends(
        calls(piece(PATH[:4], "read", "a"), piece(PATH[:9]), piece(PATH)), calls=READ, repeats=True
    ),
    "a proxy: an empty object first": Sends(
        calls(piece("{}", "read", "a"), piece(PATH[:9]), piece(PATH[9:])), calls=READ, repeats=True
    ),
    "a proxy: the name in every piece": Sends(
        calls(piece(PATH[:9], "read", "a"), piece(PATH[9:], "read")), calls=READ
    ),
    "a proxy: a new id for every piece": Sends(
        calls(piece(PATH[:9], "read", "a"), piece(PATH[9:], id="b")), calls=READ
    ),
    "vLLM: a cut call that is said to be whole": Sends(
        calls(piece('{"env": ', "run", "a"), piece("{}")), calls=[("run", '{"env": {}')]
    ),
    # Whose doing an error is.
    "Groq: a garbled call": Fails(
        400, error("Failed to call a function.", code="tool_use_failed"), "malformed", usage=None
    ),
    "Groq: a garbled call in a stream": Fails(
        200, error("No.", type="invalid_request_error", code="tool_use_failed"), "malformed", usage=None
    ),
    "Ollama: a garbled call": Fails(500, error("error parsing tool call: raw='{]'"), "malformed", usage=None),
    "llama.cpp: a garbled call": Fails(
        200,
        error("The model produced output that does not match the expected peg-native format", code=500),
        "malformed",
        usage=None,
    ),
    "LM Studio: a full window": Fails(
        200, {"error": "The number of tokens to keep is greater than the context length."}, "context_full"
    ),
    "Ollama: a full window": Fails(
        400, error("prompt too long; exceeded max context length"), "context_full"
    ),
    "Groq: a full window": Fails(400, error("Please reduce the length of the messages."), "context_full"),
    "Moonshot: a full window": Fails(
        400, error("Your request exceeded model token limit: 9"), "context_full"
    ),
    "Gemini: a full window": Fails(
        400, [error("The input token count exceeds the maximum number of tokens allowed 9.")], "context_full"
    ),
    "OpenRouter: a full window behind it": Fails(
        400, error("Provider returned error", metadata={"raw": "prompt is too long: 9 > 8"}), "context_full"
    ),
    "Gemini: a wrong key": Fails(400, [error("API key not valid. Please pass a valid API key.")], "set-up"),
    "xAI: a wrong key": Fails(
        400, {"code": "Invalid", "error": "Incorrect API key provided: x***y."}, "set-up"
    ),
    "Mistral: a wrong model": Fails(400, {"message": "Invalid model: m", "type": "invalid_model"}, "set-up"),
    "DeepSeek: a wrong model": Fails(400, error("Model Not Exist", type="invalid_request_error"), "set-up"),
    "LiteLLM: a wrong model": Fails(
        400, error("/chat/completions: Invalid model name passed in model=m."), "set-up"
    ),
    "Azure: a wrong deployment": Fails(404, error("It does not exist.", code="DeploymentNotFound"), "set-up"),
    "LM Studio: no model": Fails(400, error("No models loaded. Please load a model."), "set-up"),
    "Moonshot: no funds": Fails(429, error("Suspended.", type="exceeded_current_quota_error"), "set-up"),
    "OpenRouter: no funds, in a stream": Fails(200, error("Insufficient credits", code=402), "set-up"),
    "vLLM: tools not turned on": Fails(
        400, error('"auto" tool choice requires --enable-auto-tool-choice to be set'), "set-up"
    ),
    "llama.cpp: tools not turned on": Fails(500, error("tools param requires --jinja flag"), "set-up"),
    "Ollama: a model without tools": Fails(400, error("library/m:2b does not support tools"), "set-up"),
    "Azure: a filtered prompt": Fails(
        400, error("The response was filtered.", code="content_filter"), "fatal"
    ),
    "OpenRouter: a flagged prompt": Fails(403, error("Your input was flagged.", code=403), "fatal"),
    "OpenAI: a policy block": Fails(200, error("Flagged.", code="bio_policy"), "fatal"),
    "Groq: too large for the account": Fails(413, error("Request too large for model m (TPM)"), "fatal"),
    "OpenRouter: the server behind it fails": Fails(
        200, error("Provider disconnected", code=502), "transient"
    ),
    "Moonshot: a fixed temperature": Fails(
        400, error("invalid temperature: only 1 is allowed for this model"), "fatal", "transient"
    ),
    "xAI: a parameter that the model lacks": Fails(
        400, {"error": "Argument not supported on this model: stop"}, "fatal", "transient"
    ),
    "vLLM: a broken request": Fails(200, error("Unknown role: robot", code=400), "fatal", "malformed"),
    "any: an error that quotes the request": Fails(
        400, error("Bad role: 'Model not found, or no models loaded'"), "fatal", "malformed"
    ),
    # What is refused, and taken in other words.
    "Azure: the old name for the cap": Refuses(
        holds('"max_tokens"'),
        "Unsupported parameter: 'max_tokens'. Use 'max_completion_tokens' instead.",
        lambda body: body["max_completion_tokens"] == 77,
        facts={"max_output_tokens": 77},
    ),
    "Mistral: the new name for the cap": Refuses(
        holds("max_completion"),
        {"detail": [{"type": "extra_forbidden", "loc": ["max_completion_tokens"]}]},
        lambda body: body["max_tokens"] == 77,
        status=422,
        facts={"max_output_tokens": 77, "own_address": True},
    ),
    "Azure: stream_options in an old version": Refuses(
        holds("stream_options"), "Unrecognized request argument supplied: stream_options", usage=None
    ),
    "Mistral: the form of a call's id": Refuses(
        holds("call_7"),
        "Tool call id was call_7 but must be a-z, A-Z, 0-9, with a length of 9.",
        lambda body: len(id := body["messages"][3]["tool_call_id"]) == 9 and id.isalnum(),
    ),
    "Mistral: a user after a result": Refuses(
        lambda body: "tool user" in roles(body),
        "Unexpected role 'user' after role 'tool'",
        holds("Go on."),
        for_agents=False,
    ),
    "llama.cpp: a template's order": Refuses(
        lambda body: "tool user" in roles(body),
        "Conversation roles must alternate user/assistant",
        for_agents=False,
        status=500,
    ),
    "LM Studio: null content": Refuses(
        holds('"content": null'), "'content' field must be a string or an array"
    ),
    "Groq: reasoning sent back": Refuses(
        holds('"reasoning"'), "'messages.2': property 'reasoning' is unsupported", native={"reasoning": "Hm."}
    ),
    "Moonshot: a call without reasoning": Refuses(
        lambda body: not body["messages"][2].get("reasoning_content"),
        "thinking is enabled but reasoning_content is missing in assistant tool call message",
        for_agents=False,
    ),
    "Gemini: an unsigned call": Refuses(
        lambda body: not holds("thought_signature")(body),
        "Function call is missing a thought_signature",
        for_agents=False,
    ),
    "DeepSeek: no schemas": Refuses(
        holds("json_schema"),
        "This response_format type is unavailable now",
        lambda body: (
            body["response_format"] == {"type": "json_object"} and "mood" in body["messages"][0]["content"]
        ),
        for_agents=False,
        schema=SCHEMA,
    ),
    "Groq: no JSON mode at all": Refuses(
        holds("response_format"),
        "This model does not support response format `json_schema`",
        holds("mood"),
        for_agents=False,
        schema=SCHEMA,
    ),
    "OpenAI: no schemas for an old model": Refuses(
        holds("json_schema"),
        "'text.format' of type 'json_schema' is not supported with this model.",
        holds("mood"),
        for_agents=False,
        provider="openai",
        schema=SCHEMA,
    ),
    "Anthropic: no schemas for an old model": Refuses(
        holds("output_config"),
        "This model does not support output format.",
        holds("mood"),
        for_agents=False,
        provider="anthropic",
        schema=SCHEMA,
    ),
    "Anthropic: another name for no thinking": Refuses(
        holds("disabled"),
        'To turn thinking off on this model, send "thinking": {"type": "between_tools"}',
        holds("between_tools"),
        for_agents=False,
        provider="anthropic",
        facts=NO_EFFORT,
    ),
    "Anthropic: a model that always thinks": Refuses(
        holds("disabled"),
        '"thinking.type.disabled" is not supported for this model.',
        holds('"effort": "low"'),
        for_agents=False,
        provider="anthropic",
        facts=NO_EFFORT,
    ),
    "OpenAI: a model that always reasons": Refuses(
        holds('"none"'), ALWAYS_REASONS, holds('"low"'), for_agents=False, provider="openai", facts=NO_EFFORT
    ),
    "Azure: a model that always reasons": Refuses(
        holds('"none"'), ALWAYS_REASONS, holds('"low"'), for_agents=False, facts=NO_EFFORT
    ),
    "Groq: a model that never reasons": Refuses(
        holds("reasoning_effort"),
        "`reasoning_effort` is not supported with this model",
        for_agents=False,
        facts=NO_EFFORT,
    ),
    "Groq: cache marks": Refuses(
        holds("cache_control"),
        "property 'cache_control' is unsupported",
        holds("Be brief."),
        for_agents=False,
        facts={"model": "claude-distilled"},
    ),
}


@pytest.fixture(scope="module")
def server():
    with ModelServer() as server:
        yield server


@pytest.fixture(params=["built in", "forwarded"])
def client(request, server, monkeypatch):
    for name, value in server.env.items():
        monkeypatch.setenv(name, value)
    client = Client(server, request.param == "forwarded")
    yield client
    client.connection.close()


@pytest.mark.parametrize("row", ROWS)
def test_a_servers_way(client, row):
    ROWS[row].check(client)


def test_a_workaround_that_does_not_help_is_tried_once_and_forgotten(client):
    refusal = Answer(status=400, error={"message": "Unsupported: max_tokens, max_completion_tokens"})
    client.connect(CHAT, lambda _: refusal, max_output_tokens=77)
    for _ in range(2):
        with pytest.raises(ProviderError, match="Unsupported"):
            client.ask()
    assert ["max_tokens" in each.body for each in client.server.requests] == [True, False, True] * 2


@pytest.mark.parametrize(
    ("advisor", "cost"), [("large", 60 + 8 * 2 + 1000 * 10 + 100 * 20), ("unlisted", None)]
)
def test_an_advisor_is_priced_as_its_own_model(client, advisor, cost):
    advice = {"type": "advisor_message", "model": advisor, "input_tokens": 1000, "output_tokens": 100}
    events = messages_stream({"input_tokens": 60}, {"iterations": [advice]})
    prices = {"prices": OwnPrices(1, 2, 1, 1), "own_prices": {"large": OwnPrices(10, 20, 10, 10)}}
    client.connect("anthropic", lambda _: Answer(events=events), **prices)
    reply = client.ask()
    assert (reply.usage, reply.cost_micros) == (Usage(1060, 108), cost)
