import tomllib

import pytest
import tomlkit
from hypothesis import given
from hypothesis import strategies as st

from bonsai_eval.documents.positions import Positions

TRICKY = '''\
text = """
[[tasks]]
id = "inside a string" \\"""
""""
literal = \'\'\'
[tasks.mock] \\\'\'\'
# [[tasks]]
when = 1979-05-27 07:32:00Z # id = 1
[[tasks]]
"i\\u0064" = "a # b"
budgets . 'max.turns' = 3
graders = [
    # { type = "commented out" },
    { type = "]}", contains = [
        "x",
        "y"], deep.key = {} },
    { type = "" },
]
[[tasks.mock.turns]]
[[ tasks ]]
[[tasks.mock.turns]]
[[tasks.mock.turns]]
calls = []
[tasks.mock]
reply = 1
'''


@pytest.mark.parametrize(
    ("key", "line"),
    [
        (("literal",), 5),
        (("when",), 8),
        (("tasks", 0), 9),
        (("tasks", 0, "id"), 10),
        (("tasks", 0, "budgets", "max.turns"), 11),
        (("tasks", 0, "graders", 0, "type"), 14),
        (("tasks", 0, "graders", 0, "contains", 1), 16),
        (("tasks", 0, "graders", 0, "deep", "key"), 16),
        (("tasks", 0, "graders", 1), 17),
        (("tasks", 0, "mock", "turns", 0), 19),
        (("tasks", 1, "absent"), 20),
        (("tasks", 1, "mock", "turns", 1, "calls"), 23),
        (("tasks", 1, "mock"), 24),
        (("tasks", 1, "mock", "reply"), 25),
        (("absent",), 1),
    ],
)
def test_lookalikes_in_strings_and_comments_do_not_move_a_key(key, line):
    assert len(tomllib.loads(TRICKY)["tasks"]) == 2
    assert Positions(TRICKY).line(key) == line


awkward = st.text("ab\"'\\[]{}#=., \né", max_size=6)
values = st.recursive(
    awkward | st.just(123456789),
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(st.text("ab\"'.# é", max_size=3), inner, max_size=3)
    ),
    max_leaves=12,
)


def numbered(value, key, found):
    """The value with each integer replaced by one that occurs nowhere else."""
    if isinstance(value, dict):
        return {name: numbered(item, (*key, name), found) for name, item in value.items()}
    if isinstance(value, list):
        return [numbered(item, (*key, index), found) for index, item in enumerate(value)]
    return found.setdefault(key, 10_000 + len(found)) if isinstance(value, int) else value


@given(st.lists(values, max_size=4))
def test_every_number_is_found_on_its_line(items):
    found = {}
    text = tomlkit.dumps(numbered({f"k{index}": item for index, item in enumerate(items)}, (), found))
    tomllib.loads(text)
    positions = Positions(text)
    for key, number in found.items():
        assert str(number) in text.split("\n")[positions.line(key) - 1]
