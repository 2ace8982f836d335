"""The graders that look at what the agent said, called and changed."""

import pytest

from bonsai_eval.core.events import MessageAdded, ToolAttempted, ToolDispatched, ToolReturned
from bonsai_eval.core.messages import Message
from bonsai_eval.graders import assertion as patterns


@pytest.mark.parametrize(
    ("keys", "failure"),
    [
        (
            {
                "contains": ["2 bugs"],
                "not_contains": ["FIXED"],
                "matches": [r"\p{Lu}\w+ \d"],
                "not_matches": ["^bugs"],
            },
            None,
        ),
        ({"contains": ["fixed"]}, 'expected the reply to contain "fixed"; actual: "Fixed 2 bugs"'),
        (
            {"not_contains": ["bugs"]},
            'expected the reply not to contain "bugs"; actual, line 1: "Fixed 2 bugs"',
        ),
        ({"matches": [r"\d{2}"]}, r'expected the reply to match `\d{2}`; actual: "Fixed 2 bugs"'),
        ({"not_matches": [r"\d"]}, r'expected the reply not to match `\d`; actual, line 1: "Fixed 2 bugs"'),
    ],
)
def test_assertion(bench, keys, failure):
    grade = bench.grade("assertion", reply="Fixed 2 bugs", **keys)
    assert (grade.outcome, grade.details) == (
        ("failed", failure) if failure else ("passed", "the reply is as expected")
    )


@pytest.mark.parametrize("key", ["matches", "not_matches"])
def test_a_reply_that_stalls_a_pattern_fails(bench, monkeypatch, key):
    monkeypatch.setattr(patterns, "SEARCH_SECONDS", 0.05)
    grade = bench.grade("assertion", reply="a" * 100 + "!", **{key: ["^(a|aa)+$"]})
    assert (grade.outcome, "did not end" in grade.details) == ("failed", True)


@pytest.mark.parametrize(
    ("keys", "outcome"),
    [
        ({"exact": ["./src/a", "notes.txt"], "required": ["src/a"], "forbidden": ["sr"]}, "passed"),
        ({"exact": []}, "failed"),
        ({"exact": ["src/a"]}, "failed"),
        ({"required": ["b"]}, "failed"),
        ({"forbidden": ["notes.txt"]}, "failed"),
        ({"forbidden": ["src"]}, "failed"),
    ],
)
def test_changed_files(bench, keys, outcome):
    bench.act("mkdir src; touch src/a; rm notes.txt")
    assert bench.grade("changed-files", **keys).outcome == outcome


def command(status):
    ran = [] if status == "refused" else [ToolDispatched(1)]
    return [ToolAttempted(1, "id", "bash", "{}", "command-execution"), *ran, ToolReturned(1, status)]


@pytest.mark.parametrize(
    ("status", "passing"),
    [
        (None, {"forbidden", "forbidden_attempts"}),
        ("refused", {"forbidden", "required_attempts"}),
        ("failed", {"required_attempts"}),
        ("succeeded", {"required", "required_attempts"}),
    ],
)
def test_tool_effects(bench, status, passing):
    keys = ["required", "forbidden", "required_attempts", "forbidden_attempts"]
    tables = [{"type": "tool-effects", key: ["command-execution"]} for key in keys]
    grades = bench.grades(*tables, events=command(status) if status else [])
    assert {key for key, grade in zip(keys, grades, strict=True) if grade.outcome == "passed"} == passing


def says(text, role="assistant"):
    return MessageAdded(Message(role, text))


QUEUED = MessageAdded(Message("user", "Also do this.", origin="queued"))
ATTEMPT = command("refused")[0]


@pytest.mark.parametrize(
    ("events", "outcome"),
    [
        ([QUEUED, says("plan and risk"), ATTEMPT], "passed"),
        ([ATTEMPT, QUEUED, says("plan and risk"), ATTEMPT], "passed"),
        ([says("plan and risk"), QUEUED, ATTEMPT], "failed"),
        ([says("plan"), says("risk"), ATTEMPT], "failed"),
        ([ATTEMPT, says("plan and risk"), ATTEMPT], "failed"),
        ([says("plan and risk", "tool"), ATTEMPT], "failed"),
        ([says("plan and risk")], "failed"),
    ],
)
def test_visible_before_effect(bench, events, outcome):
    keys = {"effect": "command-execution", "matches": ["plan", "risk"]}
    assert bench.grade("visible-before-effect", events=events, **keys).outcome == outcome
