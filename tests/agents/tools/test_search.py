import pytest

from bonsai_eval.agents.tools import search as matcher

FILES = {
    ".gitignore": "build\n",
    "build/out.py": "needle\n",
    "image.png": b"needle\0",
    "notes.md": "\ufeffNeedle\r\n",
    "src/a.py": "one\nneedle\nneedle two\nthree\nfour\nfive\nneedle\n",
    "src/deep/b.rs": "needle\n",
}
NONE = "No matches. Files that git ignores are not searched."
MORE = "[more matches are not shown; narrow the search or raise its limits]"


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ({}, ["src/a.py", "src/deep/b.rs"]),
        ({"mode": "count"}, ["src/a.py:3", "src/deep/b.rs:1"]),
        ({"type": "rust"}, ["src/deep/b.rs"]),
        ({"glob": "*.{py,md}"}, ["src/a.py"]),
        ({"glob": "!*.py"}, ["src/deep/b.rs"]),
        ({"path": "src", "glob": "deep/*"}, ["src/deep/b.rs"]),
        ({"path": "build"}, ["build/out.py"]),
        ({"limit": 1}, ["src/a.py", MORE]),
        ({"limit": 2}, ["src/a.py", "src/deep/b.rs"]),
        ({"max_chars": 10}, ["src/a.py", MORE]),
        ({"pattern": "(?i)^needle$", "path": "notes.md", "mode": "content"}, ["notes.md:1:Needle"]),
        ({"pattern": r"\Afour"}, ["src/a.py"]),
        ({"pattern": r"two\sthree"}, [NONE]),
        (
            {"pattern": "two.three", "multiline": True, "mode": "content"},
            ["src/a.py:3:needle two", "src/a.py:4:three"],
        ),
        (
            {"pattern": "one|^needle$", "type": "py", "mode": "content", "context_lines": 1},
            [
                *("src/a.py:1:one", "src/a.py:2:needle", "src/a.py-3-needle two", "--"),
                *("src/a.py-6-five", "src/a.py:7:needle"),
            ],
        ),
    ],
)
def test_grep(open_desk, arguments, expected):
    assert open_desk(FILES)("grep", **{"pattern": "needle", **arguments}).text.split("\n") == expected


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ({"pattern": "*.py"}, ["src/a.py"]),
        ({"pattern": "./*.{md,py}"}, ["notes.md"]),
        ({"pattern": "src/*"}, ["src/a.py"]),
        ({"pattern": "src/a.py"}, ["src/a.py"]),
        ({"pattern": "src/**/?.*"}, ["src/a.py", "src/deep/b.rs"]),
        ({"pattern": "**", "path": "src", "limit": 1}, ["src/a.py", MORE]),
        ({"pattern": "lib/*.py"}, ["No matches: there is no folder lib."]),
    ],
)
def test_glob(open_desk, arguments, expected):
    assert open_desk(FILES)("glob", **arguments).text.split("\n") == expected


@pytest.mark.parametrize("multiline", [False, True])
def test_a_runaway_regex_is_stopped(open_desk, monkeypatch, multiline):
    monkeypatch.setattr(matcher, "MAX_SECONDS_PER_FILE", 0.1)
    desk = open_desk({"a": "a" * 200 + "!"})
    assert "took too long" in desk("grep", pattern="(a|aa)+$", multiline=multiline).text
    assert desk.status == "failed"


def test_a_glob_does_not_backtrack(open_desk):
    desk = open_desk({"a/" * 30 + "a" * 200: ""})
    assert desk("glob", pattern="**/a/" * 15 + "*a" * 30 + "b").text == NONE
