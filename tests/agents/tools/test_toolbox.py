import errno
import json
import threading
from dataclasses import asdict

import pytest

from bonsai_eval.agents.tools.base import Access, Arguments, Output, Tool
from bonsai_eval.core.errors import Fault
from bonsai_eval.core.events import ToolAttempted, ToolDispatched, ToolReturned


class Probe(Tool):
    name, description, effect, arguments = "probe", "Runs a function.", "inspection", Arguments

    def __init__(self, action):
        self.action = action

    def access(self, arguments):
        return Access("read")

    def run(self, arguments, invocation):
        return Output(str(self.action(invocation)))


@pytest.mark.parametrize(
    ("name", "arguments", "words"),
    [
        ("write", '{"path": "a", "content": "cut of', "not valid JSON"),
        ("read", "[" * 100_000, "too deeply nested"),
        ("read", '{"path": "a", "offset": ' + "9" * 5000 + "}", "too large"),
        ("read", "[]", "must be a JSON object"),
        ("read", "", "`path` is required"),
        ("read", {"file_path": "a"}, "did you mean `path`?"),
        ("read", {"path": "a", "depth": 7}, "`depth`"),
        ("read", {"path": "a", "start_line": 5, "end_line": 2}, "before the first line"),
        ("read", {"path": "a\0"}, "NUL"),
        ("edit", {"path": "a", "old_string": "x"}, "either"),
        ("edit", {"path": "a", "old_string": "", "new_string": "x"}, "is empty"),
        ("bash", {"command": "true", "timeout": 901}, "`timeout`"),
        ("bash", {"command": "echo \0"}, "NUL"),
        ("bash", {"command": "echo " + "x" * 200_000}, "100000 bytes"),
        ("bash", {"command": "true", "workdir": "nowhere"}, "not a folder"),
        ("grep", {"pattern": "("}, "not a valid regular expression"),
        ("grep", {"pattern": "((a{999}){999}){999}"}, "too large"),
        ("glob", {"pattern": "{a,b}" * 40}, "alternatives"),
        ("reed", {}, "did you mean `read`?"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_bad_call_is_refused_and_its_neighbour_runs(open_desk, name, arguments, words):
    desk = open_desk()
    bad, good = desk.turn((name, arguments), ("write", {"path": "b", "content": "b"}))
    assert not bad.ok and bad.text.startswith("Error:") and words in bad.text
    assert good.ok and desk.of(ToolDispatched) == [ToolDispatched(2)]


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("write", {"path": "n" * 300, "content": ""}),
        ("write", {"path": "a/below-a-file", "content": ""}),
        ("write", {"path": ".", "content": ""}),
        ("write", {"path": "new", "content": "\ud800"}),
        ("write", {"path": "\ud800", "content": ""}),
        ("read", {"path": "a", "offset": 10**30}),
        ("read", {"path": "d/" * 2000}),
        ("grep", {"pattern": "(" * 1500 + ")" * 1500}),
        ("bash", {"command": "echo \ud800"}),
    ],
    ids=lambda value: ascii(value)[:30],
)
def test_odd_input_is_an_error_result_that_names_no_host_path(open_desk, name, arguments):
    desk = open_desk({"a": "a\n"})
    for output in desk.turn((name, arguments), (name, arguments)):
        assert output.text.encode().startswith(b"Error:") and str(desk.root.parent) not in output.text


def test_null_arguments_are_left_out(open_desk):
    assert open_desk({"a": "a\n"})("read", path="a", offset=None, limit=None).text == "1\ta"


def test_a_missing_tool_keeps_its_effect(open_desk):
    effects = {
        "question": "interaction",
        "agent": "delegation",
        "web_fetch": "external-access",
        "mcp__db__query": "external-access",
        "todowrite": "local-state",
        "grep": "inspection",
        "teleport": "unknown",
    }
    desk = open_desk(profile="smol")
    desk.turn(*((name, {}) for name in effects))
    assert {event.name: event.effect for event in desk.of(ToolAttempted)} == effects
    assert not desk.of(ToolDispatched)


def test_a_batch_runs_at_once_and_is_recorded_in_call_order(open_desk):
    together = threading.Barrier(3, timeout=10)
    desk = open_desk(extra_tools=[Probe(lambda invocation: (together.wait(), invocation.number)[1])])
    assert [output.text for output in desk.turn(*[("probe", {})] * 3)] == ["1", "2", "3"]
    assert [event.call for event in desk.events] == [1, 2, 3, 1, 1, 2, 2, 3, 3]


def test_a_batch_of_one_starts_no_thread(open_desk):
    desk = open_desk(extra_tools=[Probe(lambda _: threading.get_ident())])
    assert desk("probe").text == str(threading.get_ident())


def test_every_call_is_answered_after_a_cancellation(open_desk):
    desk = open_desk(extra_tools=[Probe(lambda invocation: invocation.cancel.cancel("scripted"))])
    outputs = desk.turn(("probe", {}), ("write", {"path": "a", "content": ""}), ("bash", {"command": "ls"}))
    assert [output.ok for output in outputs] == [True, False, False]
    assert [event.status for event in desk.of(ToolReturned)] == ["succeeded", "cancelled", "cancelled"]
    assert len(desk.of(ToolDispatched)) == 1 and not (desk.root / "a").exists()


def test_a_full_disk_is_a_fault(open_desk):
    def fill(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    with pytest.raises(Fault, match="No space left"):
        open_desk(extra_tools=[Probe(fill)]).turn(("probe", {}), ("probe", {}))


def test_specs_are_compact_and_free_of_markers(open_desk):
    full, smol = (
        json.dumps([asdict(spec) for spec in open_desk(profile=profile).toolbox.specs], separators=(",", ":"))
        for profile in ("full", "smol")
    )
    assert len(smol) < 0.6 * len(full) and len(full) < 4400
    for marker in ("<content elided:", "<omitted:", "[reused previous read]", "$ref", "anyOf"):
        assert marker not in full
