"""Where things are in TOML text, which the parser does not say."""

import re
from collections import Counter

import rtoml

Key = tuple[str | int, ...]

# Closing quotes are optional so that an unfinished string is scanned once, not once per quote in it.
_STRING = "|".join(
    (
        r'"""(?:[^"\\]++|\\[\s\S]|"{1,2}+(?!"))*+"{0,5}',
        r"'''(?:[^']++|'{1,2}+(?!'))*+'{0,5}",
        r'"(?:[^"\\\n]++|\\.)*+"?',
        r"'[^'\n]*+'?",
    )
)
_PROSE = re.compile(rf"{_STRING}|#.*")
_NO_BRACKET = bytes(set(range(256)) - set(b"[]{}"))
_GAP = re.compile(r"(?:[\s,]++|#.*)*+")
_KEY_PART = re.compile(rf"[ \t]*({_STRING}|[\w-]+)[ \t]*(\.?)")
_SCALAR = re.compile(rf"{_STRING}|[^,\]}}#\n]+")


def line_nested_past(limit: int, text: str) -> int | None:
    """The first line that is nested deeper than `limit`, if any.

    Check it before parsing, since the parser recurses on brackets and is quadratic in a key's dots.
    """
    if _is_shallow(limit, _PROSE.sub("_", text)):
        return None
    bare = _PROSE.sub(lambda found: "_" + "\n" * found[0].count("\n"), text)
    depth = 0
    for found in re.finditer(rf"[\[\]{{}}]|(?:\.[\w \t-]++){{{limit}}}", bare):
        depth += 1 if found[0] in "[{" else -1
        if depth > limit or found[0][0] == ".":
            return bare.count("\n", 0, found.start()) + 1
    return None


def _is_shallow(limit: int, bare: str) -> bool:
    """A fast check for ordinary files: removing the innermost brackets a few times leaves none."""
    brackets = bare.encode().translate(None, _NO_BRACKET)
    for _ in range(limit // 4):
        brackets = brackets.replace(b"[]", b"").replace(b"{}", b"")
    return not brackets and not re.search(rf"\.(?:[\w \t-]++\.){{{limit - 1}}}", bare)


class Positions:
    """The line of every key, table and array item of valid TOML, which is read only as far as needed."""

    def __init__(self, text: str) -> None:
        self._text = text
        self._at = 0
        self._line = 1
        self._lines: dict[Key, int] = {(): 1}
        self._implied: dict[Key, int] = {}  # Parents in a header, which may have one of their own later.
        self._array_lengths: Counter[Key] = Counter()
        self._table: Key = ()

    def line(self, key: Key) -> int:
        """The key's line, or for an absent key that of the nearest table that should hold it."""
        while key not in self._lines and (next_character := self._skip_gap()):
            if next_character == "[":
                self._table = self._header()
            else:
                self._pair(self._table)
        return self._lines.get(key) or self._implied.get(key) or self.line(key[:-1])

    def _header(self) -> Key:
        brackets = 2 if self._text.startswith("[[", self._at) else 1
        self._at += brackets
        *parents, name = self._names()
        self._at += brackets
        key: Key = ()
        for parent in parents:
            key = (*key, parent)
            self._implied.setdefault(key, self._line)
            if key in self._array_lengths:
                key = (*key, self._array_lengths[key] - 1)
        key = self._note((*key, name))
        if brackets == 2:
            self._array_lengths[key] += 1
            key = (*key, self._array_lengths[key] - 1)
        return self._note(key)

    def _pair(self, key: Key) -> None:
        for name in self._names():
            key = self._note((*key, name))
        self._at += len("=")
        self._value(key)

    def _value(self, key: Key) -> None:
        opening = self._skip_gap()
        if opening not in "[{":
            self._take(_SCALAR)
            return
        self._at += 1
        index = 0
        while self._skip_gap() not in "]}":
            if opening == "{":
                self._pair(key)
            else:
                self._value(self._note((*key, index)))
                index += 1
        self._at += 1

    def _names(self) -> list[str]:
        names, dot = [], "."
        while dot:
            name, dot = self._take(_KEY_PART).groups()
            names.append(rtoml.loads(f"key = {name}")["key"] if name[0] in "\"'" else name)
        return names

    def _note(self, key: Key) -> Key:
        self._lines.setdefault(key, self._line)
        return key

    def _skip_gap(self) -> str:
        self._take(_GAP)
        return self._text[self._at : self._at + 1]

    def _take(self, pattern: re.Pattern[str]) -> re.Match[str]:
        found = pattern.match(self._text, self._at)
        assert found, "the parser has accepted this text"
        self._at = found.end()
        self._line += found[0].count("\n")
        return found
