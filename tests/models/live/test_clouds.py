"""Bedrock, Vertex AI and Azure, through their SDKs' clients, against stand-ins."""

import json
import sys
from contextlib import ExitStack, closing

import pytest

from bonsai_eval.core.cancel import CancelToken
from bonsai_eval.core.errors import BonsaiError
from bonsai_eval.core.messages import NO_TOKENS, Usage
from bonsai_eval.core.provider import ProviderError, Request, Wire
from bonsai_eval.models.choice import FORMAT_OF
from bonsai_eval.models.live.connect import connect
from bonsai_eval.models.live.others import other_model
from bonsai_eval.models.prices import Terms
from bonsai_eval.settings import Settings, choose_model
from tests.support.agent_programs import environment_for
from tests.support.model_clients import OPENING, body
from tests.support.model_server import KEY, Answer
from tests.support.project import call, task
from tests.support.recording import REPLAY, record
from tests.support.stand_ins import CREDENTIALS, StandIn

MODELS = {
    "bedrock": "us.anthropic.claude-sonnet-4-5-20250929-v1:0",
    "vertex": "claude-sonnet-4-5@20250929",
    "azure": "gpt-5",
    "azure-chat": "gpt-5",
}
USAGE = Usage(1000, 100)


@pytest.fixture
def cloud(tmp_path, monkeypatch):
    """Start a stand-in, and return it with a function that asks it once."""
    with ExitStack() as stack:

        def start(provider, *answers, **env):
            server = stack.enter_context(StandIn(tmp_path, *answers))
            for name, value in (server.env | env).items():
                monkeypatch.setenv(name, value)
            model = choose_model(Settings(), provider=provider, model=MODELS[provider])
            live = stack.enter_context(closing(connect(model))).provider()
            return server, lambda wire=None: live.complete(Request(OPENING, wire=wire), CancelToken())

        yield start


def failure(ask, *arguments):
    with pytest.raises(ProviderError) as raised:
        ask(*arguments)
    return raised.value


@pytest.mark.parametrize(
    ("provider", "path", "micros"),
    [
        ("bedrock", "/model/{}/invoke-with-response-stream", 4950),
        (
            "vertex",
            "/v1/projects/mine/locations/global/publishers/anthropic/models/{}:streamRawPredict",
            4500,
        ),
        ("azure", "/openai/responses?api-version=2025-04-01-preview", 2250),
        ("azure-chat", "/openai/deployments/{}/chat/completions?api-version=2025-04-01-preview", 2250),
    ],
)
def test_own_and_forwarded_requests_are_signed_and_priced(cloud, provider, path, micros):
    server, ask = cloud(provider, Answer("Hello.", usage=USAGE), ANTHROPIC_CUSTOM_HEADERS="X-Team: red")
    format, passed_on = FORMAT_OF[provider], []
    headers = {"anthropic-beta": "one,two", "x-amz-target": "other", "x-goog-user-project": "other"}
    headers["anthropic-version"] = "2023-06-01"
    wire = Wire(format, body(format), headers, "beta=true", lambda events, ending: passed_on.append(events))
    for reply in (ask(), ask(wire)):
        assert (reply.message.text, reply.usage.prompt_tokens, reply.cost_micros) == ("Hello.", 1000, micros)
    assert server.paths == [path.format(MODELS[provider])] * 2
    assert b'lo."' in b"".join(passed_on)
    assert "other" not in server.requests[1].headers.values()
    if format == "anthropic":
        assert server.requests[1].headers["anthropic-version"].startswith(f"{provider}-2023")
        assert server.requests[0].history[-1]["content"][-1]["cache_control"] == {"type": "ephemeral"}
        betas = server.requests[1].body.get("anthropic_beta") or server.requests[1].headers["anthropic-beta"]
        assert (betas, server.requests[1].headers["x-team"]) in ((["one", "two"], "red"), ("one,two", "red"))


def test_an_agent_that_does_not_stream_gets_bedrocks_whole_answer(cloud):
    usage = {"input_tokens": 7, "output_tokens": 2}
    whole = {"content": [{"type": "text", "text": "Hi."}], "stop_reason": "end_turn", "usage": usage}
    server, ask = cloud("bedrock", Answer(raw=json.dumps(whole).encode()))
    assert ask(Wire("anthropic", body("anthropic", stream=False))).response == whole
    assert server.paths[0].endswith("/invoke")


@pytest.mark.parametrize(
    ("provider", "env"),
    [
        ("bedrock", {"AWS_BEARER_TOKEN_BEDROCK": KEY}),
        ("azure", {"AZURE_OPENAI_API_KEY": "", "AZURE_OPENAI_AD_TOKEN": KEY}),
    ],
)
def test_a_token_serves_as_a_key(cloud, provider, env):
    server, ask = cloud(provider, Answer("Hello."), **env)
    assert (ask().message.text, server.requests[0].headers["authorization"]) == ("Hello.", f"Bearer {KEY}")


@pytest.mark.parametrize(
    ("provider", "env"),
    [("bedrock", {"AWS_REGION": "us-east-1"}), ("vertex", {"ANTHROPIC_VERTEX_PROJECT_ID": "other"})],
)
def test_credentials_that_an_error_quotes_are_redacted(cloud, provider, env):
    said = str(failure(cloud(provider, Answer(), **env)[1]))
    assert "[redacted]" in said
    assert [each for each in CREDENTIALS if each in said] == []


@pytest.mark.parametrize(
    ("provider", "variable", "fix"),
    [
        ("bedrock", "AWS_SHARED_CREDENTIALS_FILE", "AWS_PROFILE"),
        ("vertex", "GOOGLE_APPLICATION_CREDENTIALS", "gcloud auth"),
    ],
)
def test_missing_credentials_are_not_retried(cloud, tmp_path, provider, variable, fix):
    # The SDK keeps a session for each region, and with it the credentials that another test gave it.
    server, ask = cloud(provider, Answer(), **{variable: str(tmp_path / "absent")}, AWS_REGION="ap-east-1")
    error = failure(ask)
    assert (error.kind, error.usage, fix in str(error), server.paths) == ("fatal", NO_TOKENS, True, [])


@pytest.mark.parametrize(
    ("status", "message", "kind"),
    [
        (400, "The provided model identifier is invalid.", "fatal"),
        (400, "Invocation of model ID anthropic.x with on-demand throughput isn't supported.", "fatal"),
        (400, "Input is too long for requested model.", "context_full"),
        (400, "messages.0.content: Field required", "malformed"),
        (429, "Too many requests, please wait before trying again.", "transient"),
    ],
)
def test_whose_fault_an_error_of_bedrocks_is(cloud, status, message, kind):
    _, ask = cloud("bedrock", Answer(status=status, raw=json.dumps({"message": message}).encode()))
    assert failure(ask, Wire("anthropic", body("anthropic"))).kind == kind


def test_an_exception_in_bedrocks_stream_leaves_the_usage_unknown(cloud):
    ending = {"type": "modelStreamErrorException", "message": "It broke."}
    error = failure(cloud("bedrock", Answer("Hello.", cut=3, ending=ending))[1])
    assert (error.kind, error.usage, "It broke." in str(error)) == ("transient", None, True)


def test_a_body_that_the_sdk_cannot_encode_is_the_agents_mistake(cloud):
    _, ask = cloud("bedrock", Answer())
    assert failure(ask, Wire("anthropic", body("anthropic", top_k=float("nan")))).kind == "malformed"


@pytest.mark.parametrize(
    ("provider", "env", "absent", "message"),
    [
        ("bedrock", {}, None, "needs a region; set AWS_REGION"),
        ("bedrock", {"AWS_REGION": "a.b/"}, None, "needs a region"),
        ("bedrock", {"AWS_PROFILE": "absent"}, None, "check AWS_PROFILE"),
        ("bedrock", {}, "boto3", "with its `bedrock` extra"),
        ("vertex", {}, None, "set CLOUD_ML_REGION"),
        ("vertex", {"CLOUD_ML_REGION": "global"}, None, "set ANTHROPIC_VERTEX_PROJECT_ID"),
        ("vertex", {}, "google.auth.transport.requests", "with its `vertex` extra"),
        ("azure", {}, None, "set AZURE_OPENAI_ENDPOINT"),
        ("azure-chat", {"AZURE_OPENAI_ENDPOINT": "http://127.0.0.1:1"}, None, "set AZURE_OPENAI_API_KEY"),
    ],
)
def test_a_missing_setting_is_named_before_any_request(monkeypatch, provider, env, absent, message):
    for name, value in env.items():
        monkeypatch.setenv(name, value)
    if absent:
        monkeypatch.setitem(sys.modules, absent, None)
    with pytest.raises(BonsaiError, match=message):
        connect(choose_model(Settings(), provider=provider, model="any"))


@pytest.mark.parametrize(
    ("provider", "model", "region", "micros"),
    [
        ("gemini", None, "", 2250),
        ("gemini", "models/gemini-2.5-flash", "", 550),
        ("bedrock", None, "us-east-1", 3000),
        ("bedrock", "eu.anthropic.claude-sonnet-5-5", "eu-west-1", 3300),
        ("bedrock", "global.anthropic.claude-haiku-4-5-20251001-v1:0", "us-east-1", 1500),
        (
            "bedrock",
            "arn:aws:bedrock:us-east-1:1:inference-profile/us.anthropic.claude-sonnet-5-5",
            "a",
            3300,
        ),
        ("bedrock", "arn:aws:bedrock:us-east-1:1:application-inference-profile/x1", "us-east-1", None),
        ("vertex", None, "global", 3000),
        ("vertex", None, "europe-west1", 3300),
        ("vertex", None, "us", 3300),
        ("vertex", "claude-sonnet-4@20250514", "us-east5", 4500),
    ],
)
def test_listed_prices(monkeypatch, provider, model, region, micros):
    """Nothing connects here."""
    for name in ("AWS_REGION", "CLOUD_ML_REGION", "ANTHROPIC_VERTEX_PROJECT_ID"):
        monkeypatch.setenv(name, region)
    prices = choose_model(Settings(), provider=provider, model=model).prices
    cost = prices and prices.cost_micros(USAGE, Terms(context={"service_tier": "standard"}))
    # The default Gemini model cost half as much until 2027.
    assert cost == micros or (provider, model, cost) == ("gemini", None, 1125)


@pytest.mark.parametrize(
    ("provider", "name", "micros"),
    [
        ("bedrock", "us.anthropic.claude-haiku-4-5-20251001-v1:0", 1650),
        ("vertex", "claude-haiku-4-5@20251001", 1500),
    ],
)
def test_an_agents_second_model_gets_the_clouds_name_for_it(cloud, provider, name, micros):
    cloud(provider)
    main = choose_model(Settings(), provider=provider, model=MODELS[provider])
    for asked in ("claude-haiku-4-5-20251001", name):
        other = other_model(main, asked, "anthropic")
        assert (other.model, other.prices.cost_micros(USAGE, Terms())) == (name, micros)


@pytest.mark.full
@pytest.mark.parametrize(
    ("provider", "agent"),
    [*((each, "builtin") for each in (*MODELS, "gemini")), ("bedrock", "claude-code"), ("azure", "codex")],
)
def test_a_judged_run_is_recorded_without_credentials_and_replays(project, tmp_path, provider, agent):
    folder = tmp_path / "cloud"  # The sandbox is shown it, less the files that hold credentials.
    secret = "AWS|AZURE|GOOGLE_APP|made-up-key|aws_|external_account"
    line = (
        f"cp '{folder}/subject.txt' made.txt; (env; cat '{folder}'/*.*) | grep -c -E '{secret}' > count.txt"
    )
    shell = {"claude-code": call("Bash", command=line), "codex": call("exec_command", cmd=line)}
    usage = Usage(100, 10, 0, 0, 0)
    answers = [
        Answer("", [shell.get(agent, call("bash", command=line))], "Hmm.", usage),
        Answer("Done", usage=usage),
    ]
    server = StandIn(folder, *answers, Answer('{"reason": "I looked.", "verdict": "pass"}'))
    project.write("zero.txt", "0\n")
    graders = [
        {"type": "file-state", "path": "made.txt", "contains": ["made-up-subject"]},
        {"type": "file-state", "path": "count.txt", "exact_file": "zero.txt"},
        {"type": "judge", "rubric": "It is done.", "severity": "required"},
    ]
    judged, suite = (
        task(mock=None, graders=graders),
        {"agent": agent, "autonomy": "yolo", "mounts": [str(folder)]},
    )
    env = environment_for("claude-code" if agent == "builtin" else agent)
    model = MODELS.get(provider, "gemini-3.5-flash")
    live = record(project, server, judged, provider=provider, model=model, env=env, **suite)
    assert (live.trial["outcome"], server.rejections) == ("passed", []), live.trial["reasons"]
    assert (live.report["provider"], live.trial["usage"]["prompt_tokens"]) == (provider, 200)
    stored = b"".join(path.read_bytes() for path in project.root.rglob("*") if path.is_file())
    assert [each for each in CREDENTIALS if each.encode() in stored] == []
    replayed = project.run(judged, flags=REPLAY, env=server.env | env, **suite).trial
    assert (replayed["outcome"], replayed["usage"]) == ("passed", live.trial["usage"]), replayed["reasons"]
