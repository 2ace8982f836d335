from bonsai_eval.core.events import Attempt, MessageAdded, ToolDispatched
from bonsai_eval.core.messages import Message, ToolCall, Usage, human
from bonsai_eval.core.steps import steps


def reply(*names):
    return MessageAdded(Message("assistant", calls=tuple(ToolCall("same", name, "{}") for name in names)))


def result(text):
    return MessageAdded(Message("tool", text, call_id="same"))


def test_results_find_their_calls_though_ids_repeat():
    found = steps([reply("lost"), reply("read", "grep"), ToolDispatched(1), result("text"), result("match")])
    assert [step.turn for step in found] == [1, 2, 2, 2]
    assert found[0].results == {}
    assert {index: message.text for index, message in found[1].results.items()} == {0: "text", 1: "match"}
    assert [step.call.name for step in found[2:]] == ["read", "grep"]


def test_a_reply_has_only_the_request_that_produced_it():
    answered, failed = Attempt("main", 1, "completed", Usage(1, 1)), Attempt("main", 1, "failed", None)
    found = steps([MessageAdded(human("go")), failed, answered, reply(), reply(), result("unasked")])
    assert [step.attempt for step in found] == [None, None, None, answered, None, None]
    assert (found[0].turn, found[-1].call) == (0, None)
