import pytest

from bonsai_eval.core.changes import Change, Entry
from bonsai_eval.core.events import MessageAdded, ToolAttempted, ToolDispatched
from bonsai_eval.core.messages import Message
from bonsai_eval.core.trial import AgentResult, Ending
from bonsai_eval.report.diff import Origins, change_diff
from tests.store.samples import file


@pytest.mark.parametrize(
    ("before", "after", "expected"),
    [
        (file(b"a\n"), file(b"a\n", 0o755), "mode 644 became 755"),
        (file(b"a\n"), None, "(+0 -1)\n@@ -1,1 +0,0 @@\n-a"),
        (None, file(b"caf\xe9\n"), "(+1 -0)\n@@ -0,0 +1,1 @@\n+caf\\xe9"),
        (None, file(b"\0\1"), "not shown as text: absent before, 2 bytes after"),
        (
            Entry("file", 0o644, 5),
            Entry("file", 0o644, 6),
            "not shown as text: 5 bytes before, 6 bytes after",
        ),
        (file(b""), Entry("special", 0o644), "file became special"),
    ],
)
def test_each_kind_of_change_is_described(before, after, expected):
    assert change_diff(Change("x", before, after)) == expected


def origins(*steps):
    """Each step is a reply's text, or the effect and arguments of an outside agent's call."""
    events = []
    for number, step in enumerate(steps):
        events.append(MessageAdded(Message("assistant", step if isinstance(step, str) else "")))
        if not isinstance(step, str):
            events += [ToolAttempted(number, "id", "tool", step[1], step[0]), ToolDispatched(number)]
    return Origins(AgentResult(Ending("completed"), tuple(events), (), 0))


def test_an_outside_agents_change_is_traced_to_the_steps_that_name_it():
    found = origins(
        ("inspection", '{"file_path": "/work/a/x.py"}'),
        ("command-execution", '{"command": ["bash", "-lc", "cat a/x.py | head"]}'),
        ("workspace-mutation", '{"file_path": "/work/a/x.py"}'),
        ("workspace-mutation", "*** Update File: b/x.py"),
        ("command-execution", '{"cmd": "cd c && touch \'my notes.txt\'"}'),
    )
    assert [found.of(path) for path in ("a/x.py", "b/x.py", "c/my notes.txt", "other")] == [
        *([("probably in", [step])] for step in (3, 4, 5)),
        [("perhaps in", [3, 4, 5])],
    ]
    assert origins("Which file?", "a.py\n<<<<<<< SEARCH").of("a.py") == [("probably in", [2])]
