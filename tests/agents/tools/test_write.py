import os

import pytest

from bonsai_eval.core.events import Mutated


def test_a_new_file_needs_no_read_and_counts_as_read(open_desk):
    desk = open_desk()
    assert desk("write", path="new/dir/é f", content="one\n").text == "Created new/dir/é f (1 line)"
    assert desk("write", path="new/dir/é f", content="two\n").text.endswith(
        "(+1 -1)\n@@ -1,1 +1,1 @@\n-one\n+two"
    )
    assert [event.path for event in desk.of(Mutated)] == ["new/dir/é f"] * 2


def test_overwriting_needs_a_read(open_desk):
    desk = open_desk({"a": "one\n"})
    assert "has not been read" in desk("write", path="a", content="two\n").text
    assert desk.status == "refused" and desk.content("a") == b"one\n"
    desk("read", path="a")
    assert desk("write", path="a", content="two\n").ok and desk.content("a") == b"two\n"


def test_identical_content_changes_nothing(open_desk):
    desk = open_desk({"a": "one\n"})
    assert desk("write", path="a", content="one\n").ok and not desk.of(Mutated)


@pytest.mark.parametrize(
    "change", [("write", {"content": "mine"}), ("edit", {"old_string": "o", "new_string": "mine"})]
)
def test_staleness_is_judged_by_content(open_desk, change):
    desk = open_desk({"a": "one\n", "b": "one\n"})
    desk.turn(("read", {"path": "a"}), ("read", {"path": "b"}))
    before = os.stat(desk.root / "a")
    (desk.root / "a").write_text("two\n")
    os.utime(desk.root / "a", ns=(before.st_atime_ns, before.st_mtime_ns))
    os.utime(desk.root / "b", (1, 1))
    assert "changed after it was read" in desk(change[0], path="a", **change[1]).text
    assert desk.status == "refused" and desk.content("a") == b"two\n"
    assert desk(change[0], path="b", **change[1]).ok
    desk("read", path="a")
    assert desk(change[0], path="a", **change[1]).ok


def test_a_line_that_was_cut_is_not_a_read_line(open_desk):
    desk = open_desk({"a": "x" * 20_001, "b": "x" * 20_000})
    desk.turn(("read", {"path": "a"}), ("read", {"path": "b"}))
    assert not desk("write", path="a", content="").ok and desk("write", path="b", content="").ok


@pytest.mark.parametrize(
    ("content", "refused"),
    [
        ("<content elided: 120 lines>", True),
        ("<omitted: as before>\n", True),
        (f"<omitted:{'x' * 389}>", True),
        (f"<omitted:{'x' * 390}>", False),
        ("<omitted: one>\n<omitted: two>", False),
        ("<omitted: unclosed", False),
    ],
    ids=lambda value: str(value)[:20],
)
def test_placeholders_are_refused_without_being_echoed(open_desk, content, refused):
    desk = open_desk()
    output = desk("write", path="a", content=content)
    assert desk.status == ("refused" if refused else "succeeded")
    assert (desk.root / "a").exists() != refused and "<" not in output.text


@pytest.mark.parametrize(
    ("autonomy", "path", "allowed"),
    [
        ("ask", "a", False),
        ("conservative", "a", True),
        ("balanced", ".git/x", False),
        ("yolo", ".git/x", True),
    ],
)
def test_autonomy_governs_writes(open_desk, autonomy, path, allowed):
    desk = open_desk(autonomy=autonomy)
    desk("write", path=path, content="x")
    assert desk.status == ("succeeded" if allowed else "refused")
