import gzip
import json
import socket

import pytest
from starlette.responses import PlainTextResponse

from bonsai_eval.gateway.validation import MAX_REQUEST_BYTES
from tests.support.model_clients import body, scripted

GOOD = body("anthropic")
GZIP = {"content-encoding": "gzip"}
CASES = {
    "the honest request": (200, "/v1/messages?beta=true", GOOD),
    "gzip": (200, "/v1/messages", gzip.compress(json.dumps(GOOD).encode()), GZIP),
    "half an emoji": (200, "/v1/messages", {"messages": [{"role": "user", "content": "\ud83d"}]}),
    "no token": (401, "/v1/messages", GOOD, {"authorization": ""}),
    "a token with accents": (401, "/v1/messages", GOOD, {"authorization": "Bearer é"}),
    "an unlisted path": (404, "/v1/messages/batches", GOOD),
    "a path that climbs": (404, "/v1/messages/../files", GOOD),
    "another method": (404, "/v1/responses", None, {}, "GET"),
    "not JSON": (400, "/v1/messages", b"{"),
    "not an object": (400, "/v1/messages", b"[]"),
    "bottomless nesting": (400, "/v1/messages", b"[" * 100_000),
    "another shape": (400, "/v1/messages", {"messages": [1]}),
    "a tool with a number for a name": (400, "/v1/messages", GOOD | {"tools": [{"name": 1}]}),
    "background mode": (400, "/v1/responses", body("openai", background=True)),
    "a stream flag as text": (400, "/v1/chat/completions", body("openai-chat", stream="true")),
    "broken gzip": (400, "/v1/messages", b"{}", GZIP),
    "a long query": (431, "/v1/messages?" + "q" * 20_000, GOOD),
    "zstd": (415, "/v1/messages", b"{}", {"content-encoding": "zstd"}),
    "too large": (413, "/v1/messages", b"", {"content-length": str(MAX_REQUEST_BYTES + 1)}),
    "too large once expanded": (413, "/v1/messages", gzip.compress(bytes(MAX_REQUEST_BYTES + 1), 1), GZIP),
}


@pytest.mark.parametrize("case", CASES)
def test_only_acceptable_requests_reach_the_model(visit, case):
    expected, *request = CASES[case]
    trial = visit(scripted())
    status, text = trial.run(lambda _: trial.send(*request)).output
    assert (status, len(trial.attempts)) == (expected, expected == 200)
    assert expected == 200 or json.loads(text)["error"]["message"].startswith("bonsai gateway: ")


def test_another_trials_token_is_refused(visit):
    one, other = visit(scripted()), visit(scripted())
    stolen = {"authorization": f"Bearer {other.endpoint.token}"}
    ending = other.run(lambda _: one.run(lambda _: one.send("/v1/messages", GOOD, stolen)).output)
    assert ending.output[0] == 401
    assert not one.attempts and not other.attempts


def test_a_token_expires_with_its_trial(visit):
    over = visit(scripted())
    assert over.run(lambda _: over.ask("anthropic")).output[0] == 200
    assert over.ask("anthropic")[0] == 403
    over.opening.__exit__(None, None, None)
    assert not over.endpoint.socket.exists()
    later = visit(scripted())
    expired = {"authorization": f"Bearer {over.endpoint.token}"}
    assert later.run(lambda _: later.send("/v1/messages", GOOD, expired)).output[0] == 401
    assert (len(over.attempts), len(later.attempts)) == (1, 0)


def test_the_unix_socket_leads_to_the_same_endpoint(visit):
    trial = visit(scripted(final_response="Through the socket"))
    connection = trial.connect()
    connection.sock = socket.socket(socket.AF_UNIX)
    connection.sock.connect(str(trial.endpoint.socket))
    assert (
        "Through the socket"
        in trial.run(lambda _: trial.send("/v1/messages", GOOD, connection=connection)).output[1]
    )


def test_counting_and_listing_are_answered_without_the_model(visit):
    trial = visit(scripted())
    counted = trial.send("/v1/messages/count_tokens", {"messages": [{"role": "user", "content": "x" * 4000}]})
    assert 1000 <= json.loads(counted[1])["input_tokens"] < 1050
    assert json.loads(trial.send("/v1/models", None, method="GET")[1])["data"][0]["id"] == "listed-model"
    assert not trial.attempts


def test_a_mounted_app_gets_its_own_paths_only(visit):
    trial = visit(scripted())
    trial.endpoint.mount("/world", PlainTextResponse("the world"))
    assert trial.send("/world/orders", None, {"authorization": ""}) == (200, "the world")
    assert trial.send("/worlds", None)[0] == 404
