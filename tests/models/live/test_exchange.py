"""One attempt, through each real SDK."""

import json
import socket
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from bonsai_eval.core.cancel import CancelToken
from bonsai_eval.core.errors import BonsaiError
from bonsai_eval.core.messages import NO_TOKENS, Message, ToolSpec, Usage, human, note
from bonsai_eval.core.provider import ProviderError, Request
from tests.support.model_server import KEY, Answer
from tests.support.project import call

TOOLS = (ToolSpec("read", "Read a file.", {"type": "object", "properties": {}}),)
READ = call("read", path="é.txt")


def opening(prompt="Go."):
    return [Message("system", "Be brief."), human(prompt)]


def ask(model, messages=None, cancel=None, **keys):
    return model.complete(Request(messages or opening(), TOOLS, **keys), cancel or CancelToken())


def failure(model, cancel=None):
    with pytest.raises(ProviderError) as caught:
        ask(model, cancel=cancel)
    return caught.value


def results(reply):
    return [reply.message, *(Message("tool", "ok", call_id=each.id) for each in reply.message.calls)]


def test_a_conversation_echoes_its_reasoning(serve, provider):
    first = Answer("Looking.", [READ, READ], thinking="Hmm.", usage=Usage(1000, 50, 800, 100, 20))
    server, connection = serve(provider, first, Answer("Done"))
    model, messages = connection.provider(), opening()
    reply = ask(model, messages)
    assert (reply.finish, reply.message.text, reply.usage) == ("tool_calls", "Looking.", first.usage)
    assert [(each.name, each.arguments) for each in reply.message.calls] == [tuple(READ.values())] * 2
    assert reply.cost_micros == (1665 if provider == "anthropic" else 200 + 160 + 250 + 500)
    messages += [*results(reply), note("Carry on.")]
    assert ask(model, messages).finish == "stop"
    assert "Hmm." in server.requests[1].text
    sent = server.requests[0].headers
    assert sent["authorization"] == f"Bearer {KEY}"
    assert "transfer-encoding" not in sent


def test_the_server_refuses_reasoning_that_is_not_echoed(serve, provider):
    _, connection = serve(provider, Answer(calls=[READ], thinking="Hmm."))
    said, result = results(ask(connection.provider()))
    with pytest.raises(ProviderError, match="not echoed"):
        ask(connection.provider(), [*opening(), Message("assistant", calls=said.calls), result])


def test_a_rewritten_history_is_written_afresh(serve, provider):
    server, connection = serve(provider, Answer(calls=[READ], thinking="Hmm."), Answer("Done"))
    model = connection.provider()
    said, result = results(ask(model))
    ask(model, opening("Summarise."), lane="compaction")
    ask(model, [*opening("Summary."), Message("assistant", calls=said.calls), result], revision=1)
    assert "Summarise." in server.requests[1].text
    assert "Summary." in server.requests[2].text
    assert "Go." not in server.requests[2].text
    if provider == "openai-chat":
        assert server.requests[2].history[2]["reasoning_content"] == ""


def test_a_signature_does_not_survive_an_edit(serve):
    _, connection = serve("anthropic", Answer(calls=[READ], thinking="Hmm."))
    model = connection.provider()
    with pytest.raises(ProviderError, match="invalid signature"):
        ask(model, [*opening("Edited."), *results(ask(model))], revision=1)


def test_finishes(serve, provider):
    cut = {"name": "write", "arguments": '{"path": "a", "content": "hal'}
    cases = [
        (Answer("So", [READ, cut], "Hmm.", finish="length"), "length", 1),
        (Answer("", [call("write", path="a")], "Hmm.", finish="length"), "length", 0),
        (Answer("No.", [READ], finish="refusal"), "refusal", 0),
        (Answer("", [READ], finish="brand_new_reason"), "invalid", 0),
        (Answer("", [READ], finish="stop"), "tool_calls", 1),
        (Answer(""), "stop", 0),
        (Answer("Done"), "stop", 0),
    ]
    _, connection = serve(provider, *(answer for answer, _, _ in cases))
    model, messages = connection.provider(), opening()
    for answer, finish, calls in cases:
        reply = ask(model, messages)
        assert (reply.finish, len(reply.message.calls), reply.usage) == (finish, calls, answer.usage)
        messages += [*results(reply), note("Go on.")]


def test_statuses(serve, provider):
    spent = {"type": "rate_limit_error", "details": {"error_code": "enforced_spend_limit_reached"}}
    cases = [
        (Answer(status=429, headers={"retry-after": "3600"}), "transient", 3600),
        (Answer(status=429, headers={"retry-after": "9", "retry-after-ms": "250"}), "transient", 0.25),
        (Answer(status=503, headers={"retry-after": "Wed, 21 Oct 2015 07:28:00 GMT"}), "transient", 0),
        (Answer(status=529, headers={"retry-after": "nan"}), "transient", None),
        (Answer(status=502, raw=b"<html>\xff</html>"), "transient", None),
        (Answer(status=500, headers={"x-should-retry": "false"}), "fatal", None),
        (Answer(status=429, error={"code": "insufficient_quota"}), "fatal", None),
        (Answer(status=429, error=spent, headers={"x-should-retry": "true"}), "fatal", None),
        (Answer(status=307, headers={"location": "/v1/messages"}), "fatal", None),
        *((Answer(status=status), "transient", None) for status in (408, 409)),
        *((Answer(status=status), "fatal", None) for status in (400, 401, 402, 403, 404)),
        (Answer(status=400, error={"message": "prompt is too long: 9 > 8"}), "context_full", None),
        (Answer(status=400, error={"code": "context_length_exceeded"}), "context_full", None),
        (Answer(status=400, error={"code": 400, "type": "exceed_context_size_error"}), "context_full", None),
    ]
    server, connection = serve(provider, *(answer for answer, _, _ in cases))
    for answer, kind, wait in cases:
        error = failure(connection.provider())
        assert (error.kind, error.retry_after, error.usage, error.cost_micros) == (kind, wait, NO_TOKENS, 0)
        assert f"HTTP {answer.status}" in str(error)
    assert len(server.requests) == len(cases)


def test_unfinished_answers(serve, provider):
    overloaded = {"type": "overloaded_error", "message": "Overloaded"}
    cases = [
        (Answer("Done", [READ], cut=4), "transient", None),
        (Answer("Done", [READ], cut=4, ending="break"), "transient", None),
        (Answer("Done", [READ], cut=4, ending=overloaded), "transient", None),
        (Answer(cut=0), "transient", None),
        (Answer(cut=0, ending=overloaded), "transient", NO_TOKENS),
        (Answer(cut=0, ending={"code": "insufficient_quota"}), "fatal", NO_TOKENS),
        (Answer(cut=0, ending={"code": "context_length_exceeded"}), "context_full", NO_TOKENS),
        (Answer(raw=b"<html>", headers={"content-type": "text/html"}), "fatal", None),
        (
            Answer(raw=b"event: x\ndata: {\n\n", headers={"content-type": "text/event-stream"}),
            "transient",
            None,
        ),
        *((Answer(raw=raw), "transient", None) for raw in (b"{", b"[]", b'{"choices": null, "usage": null}')),
    ]
    _, connection = serve(provider, *(answer for answer, _, _ in cases))
    for answer, kind, usage in cases:
        error = failure(connection.provider())
        assert (error.kind, error.usage, error.cost_micros) == (kind, usage, usage and 0), answer


def test_a_finished_answer_outlives_its_connection(serve, provider):
    _, connection = serve(provider, Answer("Done", cut=99, ending="break"))
    reply = ask(connection.provider())
    assert (reply.message.text, reply.usage) == ("Done", Usage(100, 10))


@pytest.mark.parametrize("usage", [None, Usage(0, 0), Usage(10, -1), Usage(10, 1, 20)])
def test_missing_or_impossible_usage_is_unknown(serve, provider, usage):
    _, connection = serve(provider, Answer("Done", usage=usage))
    reply = ask(connection.provider())
    assert (reply.finish, reply.usage, reply.cost_micros) == ("stop", None, None)


def test_no_connection_costs_nothing(serve, provider):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        url = f"http://me:hunter22@127.0.0.1:{deaf.getsockname()[1]}"
        _, connection = serve(provider, env={"ANTHROPIC_BASE_URL": url, "OPENAI_BASE_URL": url})
        error = failure(connection.provider())
    assert (error.kind, error.usage) == ("transient", NO_TOKENS)
    assert "could not connect to 127.0.0.1" in str(error)
    assert "hunter22" not in str(error)


@pytest.mark.parametrize("answer", [Answer(delay=120), Answer("Done", cut=2, ending="hang")])
def test_cancelling_hangs_up(serve, provider, answer):
    server, connection = serve(provider, answer, Answer("Done"))
    cancel = CancelToken()
    with ThreadPoolExecutor() as pool:
        attempt = pool.submit(failure, connection.provider(), cancel)
        assert server.arrived.acquire(timeout=30)
        cancel.wait(0.05)
        cancel.cancel("scripted")
        error = attempt.result(30)
    assert (error.kind, error.usage) == ("cancelled", None)
    assert server.requests[0].hung_up.wait(30)
    unsent = failure(connection.provider(), cancel)
    assert (unsent.kind, unsent.usage, len(server.requests)) == ("cancelled", NO_TOKENS, 1)
    assert ask(connection.provider()).message.text == "Done"


def test_surrogates(serve, provider):
    lone = {"name": "read", "arguments": '{"path": "\udc80"}'}
    _, connection = serve(provider, Answer("\ud800\ud83d\ude00!", [lone]))
    model = connection.provider()
    reply = ask(model)
    assert reply.message.text == "\\ud800😀!"
    assert ask(model, [*opening(), *results(reply)]).finish == "tool_calls"


def test_the_key_is_redacted(serve, provider):
    echo = Answer(status=401, error={"message": f"{'x' * 470} bad key {KEY} \x1b[2J{'x' * 5000}"})
    _, connection = serve(provider, echo, Answer(f"a {KEY}", [call("read", path=KEY)], thinking=KEY))
    error = failure(connection.provider())
    assert KEY[:8] not in str(error)
    assert "\x1b" not in str(error)
    assert str(error).endswith("_API_KEY")
    reply = ask(connection.provider())
    assert KEY not in repr(reply)
    assert (reply.message.text, connection.redact(KEY)) == ("a [redacted]", "[redacted]")


def test_a_placeholder_key_leaves_replies_alone(serve):
    answers = Answer("none left"), Answer(status=401, error={"message": "bad key: none"})
    _, connection = serve("openai-chat", *answers, env={"OPENAI_API_KEY": "none"})
    assert ask(connection.provider()).message.text == "none left"
    assert "bad key: [redacted]" in str(failure(connection.provider()))


@pytest.mark.parametrize("key", ["", "two words", "curly”quote"])
def test_a_missing_or_mangled_key_is_refused(serve, key):
    with pytest.raises(BonsaiError, match="ANTHROPIC_API_KEY") as caught:
        serve("anthropic", env={"ANTHROPIC_API_KEY": key})
    assert not key or key not in str(caught.value)


def test_other_ways_to_sign_in(serve):
    server, connection = serve(
        "anthropic", Answer(), env={"ANTHROPIC_API_KEY": "", "ANTHROPIC_AUTH_TOKEN": f"{KEY}\n"}
    )
    ask(connection.provider())
    assert server.requests[0].headers["authorization"] == f"Bearer {KEY}"
    _, connection = serve("openai-chat", Answer("Done"), env={"OPENAI_API_KEY": ""})
    assert ask(connection.provider()).message.text == "Done"


def test_repeated_and_missing_ids_are_replaced(serve, provider):
    calls = [call("read", path=f"{at}.txt") | {"id": id} for at, id in enumerate(("a", "a", ""))]
    _, connection = serve(provider, Answer(calls=calls))
    model = connection.provider()
    ids = [each.id for _ in range(2) for each in ask(model).message.calls]
    assert ids[0] == "a"
    assert len(set(ids) - {""}) == 6


@pytest.mark.parametrize(
    ("effort", "thinking", "lowered"), [("high", None, "medium"), (None, "Hmm.", "low"), (None, None, None)]
)
def test_lower_effort(serve, provider, effort, thinking, lowered):
    server, connection = serve(provider, Answer("So", thinking=thinking), effort=effort)
    model = connection.provider()
    ask(model)
    ask(model, lower_effort=True)
    bodies = [request.body for request in server.requests]
    sent = [
        b.get("output_config", b.get("reasoning", {})).get("effort", b.get("reasoning_effort"))
        for b in bodies
    ]
    assert sent == [effort, lowered]


def test_a_hundred_threads_share_a_connection(serve, provider):
    together = threading.Barrier(100, timeout=60)

    def respond(request):
        together.wait()
        return Answer(json.dumps(request.history[-1]))

    _, connection = serve(provider, respond=respond)
    with ThreadPoolExecutor(100) as pool:
        replies = list(pool.map(lambda n: ask(connection.provider(), opening(f"<{n}>")), range(100)))
    assert all(f"<{n}>" in reply.message.text for n, reply in enumerate(replies))
