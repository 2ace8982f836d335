import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from bonsai_eval.agents.tools.diff import describe_change

SOURCE = "def area(width, height):\n    total = width + height\n    return total\n"


@pytest.fixture
def edit(open_desk):
    def edit(content, **arguments):
        desk = open_desk({"a": content})
        desk("read", path="a", limit=1)
        return desk("edit", path="a", **arguments), desk.content("a")

    return edit


@pytest.mark.parametrize(
    ("before", "old", "new", "after"),
    [
        (b"a\nb", "b", "c", b"a\nc"),
        (b"\xef\xbb\xbfa\r\nb\r\n", "a\nb", "x\ny\nz", b"\xef\xbb\xbfx\r\ny\r\nz\r\n"),
        (b"a\r\nb\r\nc", "\nb\n", "\n", b"a\r\nc"),
        (b"a\r\nb", "b", "b\nc", b"a\r\nb\r\nc"),
        (b"k\r\nk\nz\r\n", "k", "1\n2", b"1\r\n2\r\n1\n2\nz\r\n"),
        (b"a\r\nb\r\n", "\r\n", "\n", b"a\nb\n"),
        (b"caf\xe9 one\n", "one", "\\1", b"caf\xe9 \\1\n"),
    ],
)
def test_only_the_match_changes(edit, before, old, new, after):
    assert edit(before, old_string=old, new_string=new, replace_all=True)[1] == after


def test_an_edit_needs_some_read_and_does_not_complete_it(open_desk):
    desk = open_desk({"a": SOURCE})
    assert "has not been read" in desk("edit", path="a", old_string="+", new_string="*").text
    desk("read", path="a", limit=1)
    assert "+    total = width * height" in desk("edit", path="a", old_string="+", new_string="*").text
    assert desk("edit", path="a", old_string="*", new_string="-").ok
    assert not desk("write", path="a", content="").ok


def test_several_edits_apply_in_order_or_not_at_all(edit):
    steps = [{"old_string": "a", "new_string": "b"}, {"old_string": "b", "new_string": "c"}]
    assert edit("a", edits=steps)[1] == b"c"
    output, content = edit("a", edits=[*steps, steps[0]])
    assert "edit 3 of 3" in output.text and content == b"a"


@pytest.mark.parametrize(
    ("content", "old", "words"),
    [
        (SOURCE, "total", "2 times (see line 2, 3)"),
        ("aaa", "aa", "2 times"),
        (
            SOURCE,
            "total = width + height\n\treturn total",
            "only in whitespace:\n2\t    total = width + height\n3",
        ),
        (SOURCE, "total = width * height", "nearest text is:\n2\t    total = width + height"),
        (SOURCE, "import os", "Nothing in the file is like it"),
        (b"\0total", "total", "binary"),
    ],
)
def test_a_failed_edit_says_what_is_there(edit, content, old, words):
    output, _ = edit(content, old_string=old, new_string="x")
    assert not output.ok and words in output.text


def test_an_edit_cannot_blow_a_file_up(edit):
    output, content = edit("x" * 10_000, old_string="x", new_string="y" * 10**6, replace_all=True)
    assert "over 20 MB" in output.text and len(content) == 10_000


def test_an_edit_refuses_a_placeholder(edit):
    assert edit("a", old_string="a", new_string="<omitted: code>")[1] == b"a"


lines = st.lists(st.sampled_from("abcd"), max_size=30)


@given(lines, lines)
def test_a_diff_turns_the_old_lines_into_the_new(old, new):
    rebuilt, used = [], 0
    for line in describe_change("\n".join(old), "\n".join(new)).split("\n")[1:]:
        if header := re.match(r"@@ -(\d+),(\d+)", line):
            start = int(header[1]) - (header[2] != "0")
            rebuilt, used = rebuilt + old[used:start], start
            continue
        if line[0] != "+":
            assert old[used] == line[1:]
            used += 1
        if line[0] != "-":
            rebuilt.append(line[1:])
    assert rebuilt + old[used:] == new


def test_a_diff_of_huge_repetitive_files_ends_and_is_cut():
    old, new = ("".join(f"{number % period}\n" for number in range(50_000)) for period in (151, 149))
    diff = describe_change(old, new)
    assert len(diff) < 6200 and diff.endswith("is cut]")
