"""Rust's inline tests, which share a file with the code that the agent is meant to change."""

import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

_TOKEN = re.compile(
    r"""//[^\n]*|/\*|\b[bc]?r(\#*)"|"(?:[^"\\]|\\[\s\S])*+"?|'(?:[^'\\\n]|\\[^\n][^'\n]{0,8})'|[{}\[\]();]"""
)
_TEST_FUNCTION = re.compile(r"#\[\s*(?:\w+::)*(?:test|rstest|test_case)\b")
_TEST_MODULE = re.compile(r"#\[\s*cfg\s*\(\s*(?:test\s*\)|all\s*\([^\]]{0,200}?(?<!not\()\btest\b)")
_NAME = re.compile(r"\b(mod|fn)\s+(\w+)")


class Item(NamedTuple):
    path: tuple[str, ...]  # The modules around it, then such as `mod tests` or `fn adds`.
    start: int
    end: int
    is_test: bool


@dataclass
class _Level:
    path: tuple[str, ...]
    start: int  # Of the item that is being read.
    head: list[str] = field(default_factory=list)


def _tokens(text: str) -> Iterator[tuple[str, int, int]]:
    """Brackets and semicolons. A comment is `//`, and a literal is `"`."""
    position = 0
    while found := _TOKEN.search(text, position):
        token, position = found[0], found.end()
        if token == "/*":
            depth = 1
            for mark in re.compile(r"/\*|\*/|\Z").finditer(text, position):
                depth += 1 if mark[0] == "/*" else -1
                position = mark.end()
                if not depth:
                    break
        elif found[1] is not None:
            close = text.find(f'"{found[1]}', position)
            position = len(text) if close < 0 else close + 1 + len(found[1])
        yield "//" if token[0] == "/" else token if len(token) == 1 else '"', found.start(), position


def _items(text: str) -> Iterator[Item]:
    """The modules and functions, down through every module that is not a test module."""
    levels, depth, last = [_Level((), 0)], 0, 0
    for token, start, end in _tokens(text):
        level = levels[-1]
        level.head += text[last:start], " " if token in ("//", '"') else token
        last = end
        if token == "//" and len(level.head) == 2 and not level.head[0].strip():
            if not text.startswith(("///", "/**"), start):  # These belong to the item that follows.
                level.start = end
            level.head = []
        elif token in "[(" or (token == "{" and depth):
            depth += 1
        elif token == "{":
            name, is_test = _described(level.head)
            if name.startswith("mod ") and not is_test:
                levels.append(_Level((*level.path, name), end))
            else:
                depth = 1
        elif token in "])}" or (token == ";" and not depth):
            if token == "}" and not depth and len(levels) > 1:
                levels.pop()
                level = levels[-1]
            depth = max(depth - 1, 0)
            if (
                depth
                or token == ")"
                or (token == "]" and not "".join(level.head[:3]).lstrip().startswith("#!"))
            ):
                continue
            name, is_test = _described(level.head)
            if name:
                yield Item((*level.path, name), level.start, end, is_test)
            level.start, level.head = end, []


def _described(pieces: list[str]) -> tuple[str, bool]:
    head = "".join(pieces).partition("{")[0]
    if not (found := _NAME.search(head)):
        return "", False
    sign = _TEST_MODULE if found[1] == "mod" else _TEST_FUNCTION
    return f"{found[1]} {found[2]}", sign.search(head, 0, found.start()) is not None


def inline_tests(text: str) -> list[str]:
    """The text of each test module and function, without its layout."""
    return [_squeezed(text[item.start : item.end]) for item in _items(text) if item.is_test]


def _squeezed(text: str) -> str:
    return " ".join(text.split())


def with_tests_of(old: str, new: str, moved: Collection[str] = ()) -> str:
    """The new code, with the old file's tests for its own. `moved` tests stay where they now are."""
    tests = [i for i in _items(old) if i.is_test and _squeezed(old[i.start : i.end]) not in moved]
    paths = {test.path for test in tests}
    items = list(_items(new))
    edits = []
    for item in items:
        text = new[item.start : item.end]
        if (item.is_test or item.path in paths) and _squeezed(text) not in moved:
            original = ""
            # In the same place, so that a check of the layout still passes.
            if test := next((test for test in tests if test.path == item.path), None):
                tests.remove(test)
                original = text.removesuffix(text.lstrip()) + old[test.start : test.end].lstrip()
            edits.append((item.start, item.end, original))
    ends = {item.path: item.end - 1 for item in items if new[item.end - 1] == "}"}
    for test in tests:
        place = ends.get(test.path[:-1], len(new))
        edits.append((place, place, f"\n{old[test.start : test.end]}\n"))
    pieces, position = list[str](), 0
    for start, end, text in sorted(edits, key=lambda edit: edit[:2]):
        pieces += new[position:start], text
        position = max(position, end)
    return "".join([*pieces, new[position:]])
