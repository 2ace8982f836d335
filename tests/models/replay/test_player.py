"""Conversations that the built-in loop does not have, through a recorder and a player."""

import json

import pytest

from bonsai_eval.core.budgets import Budgets
from bonsai_eval.core.cancel import CancelToken
from bonsai_eval.core.messages import Message, ToolCall, Usage, human
from bonsai_eval.core.provider import ProviderError, Reply, Request, Wire
from bonsai_eval.models.formats import FORMATS
from bonsai_eval.models.meter import Meter, RunBudget
from bonsai_eval.models.replay.player import Player
from bonsai_eval.models.replay.recorder import Recorder
from bonsai_eval.models.replay.recording import Model, load_recording
from bonsai_eval.models.replay.requests import Masks
from bonsai_eval.models.retry import wait_out_throttling

MODEL = Model(provider="openai", model="m", effort="default", context_window=1000)
SYSTEM = Message("system", "Be brief. " * 100)


class Counting:
    turn = 0

    def complete(self, request, cancel):
        self.turn += 1
        call = ToolCall(f"c{self.turn}", "read", json.dumps({"path": "/é/one/a.txt"}))
        response = {"instructions": SYSTEM.text, "output": [{"arguments": call.arguments}]}
        return Reply(
            Message("assistant", f"Turn {self.turn}", (call,)), "tool_calls", Usage(1, 1), 5, response
        )


def ask(provider, *messages, lane="main", **body):
    request = Request([SYSTEM, *messages], FORMATS["openai"].tools(body), lane, wire=Wire("openai", body))
    return provider.complete(request, CancelToken())


def player_of(converse, path):
    recorder = Recorder("mine", MODEL, Masks({"worktree": "/é/one"}))
    converse(recorder.around(Counting(), {}))
    path.write_text("".join(recorder.chunks(None)))
    return Player(load_recording(path), "tape", Masks({"worktree": "/two"}))


def conversation(turns, kept):
    def converse(provider):
        history = []
        for turn in range(turns):
            reply = ask(provider, human("Go."), *history[-3 * kept :])
            history += [
                reply.message,
                Message("tool", "ok " * 50, call_id=reply.message.calls[0].id),
                human("On."),
            ]
            ask(provider, human(f"Give turn {turn} a title."), lane="side")

    return converse


@pytest.mark.parametrize("kept", [1000, 20], ids=["growing", "sliding window"])
def test_size_is_linear_in_turns(tmp_path, kept):
    player = player_of(conversation(40, kept), tmp_path / "short")
    player_of(conversation(160, kept), tmp_path / "long")
    assert (tmp_path / "long").stat().st_size < 4.2 * (tmp_path / "short").stat().st_size
    conversation(40, kept)(player.provider({}))
    player.check_all_asked(None)
    assert player.difference is None


def test_requests_sent_together_may_come_in_any_order_but_only_once(tmp_path):
    player = player_of(
        lambda provider: [ask(provider, human(text), lane="side") for text in "abc"], tmp_path / "t"
    )
    provider = player.provider({})
    assert [ask(provider, human(text), lane="side").message.text for text in "cab"] == [
        "Turn 3",
        "Turn 1",
        "Turn 2",
    ]
    with pytest.raises(ProviderError, match="is extra"):
        ask(provider, human("a"), lane="side")


class Failing:
    """A provider and its limiter. `w` is a 429 to wait out, `t` one to pass on, and `5` a 500."""

    def __init__(self, errors):
        self.errors = iter(errors)

    def complete(self, request, cancel):
        self.last = next(self.errors, None)
        if self.last:
            raise ProviderError("busy", "transient", status=500 if self.last == "5" else 429)
        return Reply(Message("assistant", "Done"), "stop", Usage(1, 1))

    def is_serving(self, since):
        return self.last == "w"

    def enter(self, cancel):
        return 0.0

    def leave(self, sent_at, outcome):
        pass


@pytest.mark.parametrize("errors", ["t", "t55", "5w5w5", "w" * 50, "tt" + "w" * 20 + "5"])
def test_an_agent_meets_the_same_errors_however_many_were_waited_out(tmp_path, errors):
    def three_tries(provider, limiter=None):
        run_budget, events, met = RunBudget(), [], []
        run_budget.limiter = limiter
        meter = Meter(provider, Budgets(), events.append, run_budget)
        for _ in range(3):
            try:
                wait_out_throttling(meter, Request([SYSTEM], wire=Wire("openai", {})), CancelToken())
            except ProviderError as error:
                met.append((error.status, len(events)))
        return met

    live, recorder = Failing(errors), Recorder("mine", MODEL, Masks({}))
    met = three_tries(recorder.around(live, {}), live)
    (tmp_path / "t").write_text("".join(recorder.chunks(None)))
    assert met and three_tries(Player(load_recording(tmp_path / "t"), "t", Masks({})).provider({})) == met


def test_a_reply_gets_the_paths_of_the_trial_that_plays_it(tmp_path):
    reply = ask(player_of(ask, tmp_path / "t").provider({}))
    assert (
        reply.message.calls[0].arguments
        == reply.response["output"][0]["arguments"]
        == '{"path": "/two/a.txt"}'
    )


def test_settings_count_and_nothing_is_played_after_a_difference(tmp_path):
    provider = player_of(lambda p: ask(p, temperature=0, user="one"), tmp_path / "t").provider({})
    for temperature in (1, 0):
        with pytest.raises(ProviderError, match=r"its settings.*temperature"):
            ask(provider, temperature=temperature, user="two")


@pytest.mark.parametrize(
    ("role", "one", "other", "same"),
    [
        ("system", "Today is 2031-01-01.", "Today is 2031-02-03.", True),
        ("system", "Today's date: Fri Dec 25 2026", "Today's date: Sat Jan 02 2027", True),
        ("system", "Today is Friday, December 25, 2026.", "Today is Monday, 4 May 2027.", True),
        ("tool", "==== 1 passed in 9.12s ====", "=== 1 passed in 10.12s ====", True),
        ("tool", "Chunk ID: 1a2b3c\nWall time: 0 seconds", "Chunk ID: ffffff\nWall time: 0.2 seconds", True),
        ("tool", "ok  \tparcel\t0.003s", "ok  \tparcel\t0.010s", True),
        ("tool", "/tmp/tmpabcdefgh/x", "/tmp/tmp_1b2c3d4/x", True),
        ("tool", "1 passed in 0.12s", "2 passed in 0.12s", False),
        ("tool", "timeout = 30s", "timeout = 60s", False),
        ("tool", "version 1.2.3", "version 1.2.4", False),
        ("user", "Answer in 1.5 seconds.", "Answer in 2.5 seconds.", False),
        ("system", "Meet at 10:00:00.", "Meet at 11:00:00.", False),
    ],
)
def test_what_counts_as_a_difference(role, one, other, same):
    assert (Masks({}).normalize(one, role) == Masks({}).normalize(other, role)) is same


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ({"seed": 1}, {"seed": 2}),
        ({"previous_response_id": "resp_1"}, {}),
        ({"prompt": {"id": "p", "version": "1"}}, {"prompt": {"id": "p", "version": "2"}}),
        ({}, {"unheard_of": True}),
        ({"tools": [{"name": "a", "strict": True}]}, {"tools": [{"name": "a", "strict": False}]}),
        ({"tools": [{"name": "a", "format": {"definition": "x"}}]}, {"tools": [{"name": "a"}]}),
    ],
)
def test_any_part_of_a_body_that_bears_on_the_answer_counts(tmp_path, one, other):
    provider = player_of(lambda p: [ask(p, **one), ask(p, **one)], tmp_path / "t").provider({})
    ask(provider, **one, metadata={"session": "another"})
    with pytest.raises(ProviderError, match="request 2 differs"):
        ask(provider, **other)


def test_a_remote_servers_credentials_are_not_written_down(tmp_path):
    tool = {"type": "mcp", "authorization": 'hush"hush', "headers": {"X-Api-Key": "hush"}}
    player_of(lambda p: ask(p, tools=[tool], mcp_servers=[{"authorization_token": "hush"}]), tmp_path / "t")
    assert "hush" not in (tmp_path / "t").read_text()
