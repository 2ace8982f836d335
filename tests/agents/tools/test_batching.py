import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bonsai_eval.agents.tools.base import Access
from bonsai_eval.agents.tools.toolbox import batches

MODES = {"r": "read", "w": "write", "p": "parallel-command", "a": "alone"}


@pytest.mark.parametrize(
    ("calls", "expected"),
    [
        ("r:a r:a w:b w:ab", [[0, 1, 2, 3]]),
        ("r:a w:a r:b r:a", [[0, 2], [1], [3]]),
        ("r:d w:d/x w:e/x r:.", [[0, 2], [1], [3]]),
        ("w:d/x w:d", [[0], [1]]),
        ("w:A w:a", [[0], [1]]),
        ("r:a a:. a:. r:b", [[0], [1], [2], [3]]),
        ("p:. p:. r:a p:.", [[0, 1], [2], [3]]),
    ],
)
def test_a_call_joins_the_batch_after_its_last_conflict(calls, expected):
    accesses = [Access(MODES[call[0]], call[2:]) for call in calls.split()]
    assert list(batches(range(len(accesses)), accesses.__getitem__)) == expected


FILES = {"a.txt": "one\n", "d/b.txt": "two\n"}
LINKS = {"alias.txt": "a.txt", "shortcut": "d"}
paths = st.sampled_from(
    [
        "a.txt",
        "alias.txt",
        "./d/../a.txt",
        "d/b.txt",
        "shortcut/b.txt",
        "d",
        "d/c.txt",
        "shortcut/c.txt",
        "n",
        "n/m",
    ]
)
words = st.sampled_from(["one", "two", "three"])
calls = st.one_of(
    st.tuples(st.just("read"), st.fixed_dictionaries({"path": paths})),
    st.tuples(st.just("write"), st.fixed_dictionaries({"path": paths, "content": words})),
    st.tuples(
        st.just("edit"), st.fixed_dictionaries({"path": paths, "old_string": words, "new_string": words})
    ),
    st.tuples(st.just("grep"), st.fixed_dictionaries({"pattern": words, "path": paths | st.just(".")})),
    st.just(("glob", {"pattern": "*"})),
    st.just(("read", "{")),
)


def state(desk):
    return {str(p.relative_to(desk.root)): p.is_file() and p.read_bytes() for p in desk.root.rglob("*")}


@settings(max_examples=50)
@given(st.lists(calls, min_size=4, max_size=16))
def test_batching_gives_the_same_files_and_results_as_running_in_order(open_desk, turn):
    batched, index = open_desk(FILES, links=LINKS), open_desk(FILES, links=LINKS)
    turn = [("read", {"path": name}) for name in FILES] + turn
    assert batched.turn(*turn) == [index.turn(call)[0] for call in turn]
    assert state(batched) == state(index)


def test_a_symlink_made_earlier_in_the_turn_is_seen(open_desk):
    desk = open_desk({"a": "0"}, autonomy="yolo")
    edits = [
        ("edit", {"path": "a" if n % 2 else "b", "old_string": str(n), "new_string": str(n + 1)})
        for n in range(20)
    ]
    desk.turn(("bash", {"command": "ln -s a b"}), ("read", {"path": "b"}), *edits)
    assert desk.content("a") == b"20"
