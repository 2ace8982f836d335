"""Finding every simple command in a shell line. Only a plain subset of the syntax is supported."""

import re
from dataclasses import dataclass, field

MAX_NESTING = 20

_BLANKS = re.compile(r"(?:[ \t]|\\\n)*+(?:#[^\n]*)?")
_REDIRECTION = re.compile(r"&>>?|\d?(?:<<<|<<-?|<>|<&|>&|>>|>\||[<>](?!\())")
_SEPARATOR = re.compile(r"&&|\|[|&]?|[;&\n]")
_PLAIN = re.compile(r"""[^ \t\n;&|()<>'"\\$`]+""")
_SINGLE_QUOTED = re.compile(r"'([^']*)'")
_IN_DOUBLE_QUOTES = re.compile(r'([^"\\$`]+|\\(?![$`"\\\n]))|\\\n|\\(.)')
_VARIABLE = re.compile(r"\$(?:\w+|[?#@*!$-]|\{\w+(?:(?::?-|##?|%%?)[\w./*-]*)?\})")
_ESCAPE_QUOTED = re.compile(r"\$'(?:[^'\\]|\\.)*+'")
_BACKTICKS = re.compile(r"`([^`\\]*)`")


class UnsupportedSyntax(Exception):
    """What the line would run cannot be told from its text."""


@dataclass(frozen=True, slots=True)
class Word:
    text: str  # Without its quotes.
    expands: bool = False  # Part of it is decided only when it runs.
    opens_brace: bool = False  # Set on an unquoted part of a word.


@dataclass(slots=True)
class SimpleCommand:
    words: list[Word] = field(default_factory=list)
    reads: list[Word] = field(default_factory=list)
    writes: list[Word] = field(default_factory=list)


def simple_commands(line: str, depth: int = 0) -> list[SimpleCommand]:
    """Every command in the line's chains, pipes, subshells and substitutions. Keywords stay in as words."""
    parser = _Parser(line, depth)
    parser.parse_list(in_parentheses=False)
    return parser.commands


class _Parser:
    def __init__(self, text: str, depth: int) -> None:
        self.commands: list[SimpleCommand] = []
        self._text, self._at, self._depth = text, 0, depth

    def _take(self, pattern: re.Pattern[str]) -> re.Match[str] | None:
        if found := pattern.match(self._text, self._at):
            self._at = found.end()
        return found

    def _skip(self, *choices: str) -> bool:
        for choice in choices:
            if self._text.startswith(choice, self._at):
                self._at += len(choice)
                return True
        return False

    def parse_list(self, *, in_parentheses: bool) -> None:
        self._depth += 1
        if self._depth > MAX_NESTING:
            raise UnsupportedSyntax("it is nested too deeply")
        command = SimpleCommand()
        documents: list[tuple[str, bool, bool]] = []
        while True:
            self._take(_BLANKS)
            if redirection := self._take(_REDIRECTION):
                self._redirect(redirection.group().lstrip("0123456789"), command, documents)
            elif separator := self._take(_SEPARATOR):
                self.commands.append(command)
                command = SimpleCommand()
                while separator.group() == "\n" and documents:
                    self._here_document(*documents.pop(0))
            elif self._skip("("):
                keywords_only = all(word.text in ("!", "if", "then", "else", "do") for word in command.words)
                if not keywords_only or self._skip("("):
                    raise UnsupportedSyntax("it uses a function, an array or arithmetic")
                self.parse_list(in_parentheses=True)
            elif self._at == len(self._text) or self._text[self._at] == ")":
                break
            else:
                command.words.append(self._word())
        if self._skip(")") != in_parentheses or documents:
            raise UnsupportedSyntax("a parenthesis or here-document is not closed")
        self.commands.append(command)
        self._depth -= 1

    def _redirect(
        self, operator: str, command: SimpleCommand, documents: list[tuple[str, bool, bool]]
    ) -> None:
        self._take(_BLANKS)
        start = self._at
        target = self._word()
        if operator in ("<<", "<<-"):
            if target.expands or "\n" in self._text[start : self._at]:
                raise UnsupportedSyntax("a here-document's end marker is not a plain word")
            documents.append((target.text, self._text[start : self._at] != target.text, operator == "<<-"))
        elif operator in ("<", "<&"):
            command.reads.append(target)
        elif operator != "<<<" and not (operator == ">&" and re.fullmatch("[0-9]|-", target.text)):
            command.writes.append(target)

    def _here_document(self, marker: str, quoted: bool, indented: bool) -> None:
        indent = r"\t*" if indented else ""
        end = re.compile(f"^{indent}{re.escape(marker)}$", re.MULTILINE).search(self._text, self._at)
        if end is None:
            raise UnsupportedSyntax("a here-document is not closed")
        if not quoted and re.search(r"[$`\\]", self._text[self._at : end.start()]):
            raise UnsupportedSyntax("a here-document holds expansions; quote its end marker")
        self._at = end.end()

    def _word(self) -> Word:
        start = self._at
        parts: list[Word] = []
        while part := self._part():
            parts.append(part)
        if self._at == start:
            raise UnsupportedSyntax("a quote is not closed, or a redirection has no target")
        text = "".join(part.text for part in parts)
        braces = any(part.opens_brace for part in parts) and ("," in text or ".." in text)
        return Word(text, braces or self._text[start] == "~" or any(part.expands for part in parts))

    def _part(self) -> Word | None:
        if plain := self._take(_PLAIN):
            return Word(plain[0], opens_brace="{" in plain[0])
        if quoted := self._take(_SINGLE_QUOTED):
            return Word(quoted[1])
        if escaped := self._take(_ESCAPE_QUOTED):
            return Word(escaped[0], expands=True)
        if self._skip('"'):
            return self._double_quoted()
        if self._skip("\\"):
            character = self._text[self._at : self._at + 1]
            self._at += len(character)
            return Word("" if character == "\n" else character)
        if self._skip("<(", ">("):
            self.parse_list(in_parentheses=True)
            return Word("<(...)", expands=True)
        if self._skip('$"'):
            raise UnsupportedSyntax("it uses a translated string")
        return self._expansion()

    def _double_quoted(self) -> Word:
        parts = []
        while not self._skip('"'):
            if literal := self._take(_IN_DOUBLE_QUOTES):
                parts.append(Word(literal[1] or literal[2] or ""))
            elif expansion := self._expansion():
                parts.append(expansion)
            else:
                raise UnsupportedSyntax("a quote is not closed")
        return Word("".join(part.text for part in parts), any(part.expands for part in parts))

    def _expansion(self) -> Word | None:
        if variable := self._take(_VARIABLE):
            return Word(variable[0], expands=True)
        if self._skip("$(nproc)"):  # Always a number, and usual after `make -j`.
            return Word("1")
        if self._skip("$((", "$[", "${", "$\\\n"):
            raise UnsupportedSyntax("it uses arithmetic or a complex expansion")
        if self._skip("$("):
            self.parse_list(in_parentheses=True)
        elif backticks := self._take(_BACKTICKS):
            self.commands += simple_commands(backticks[1], self._depth)
        else:
            return Word("$") if self._skip("$") else None
        return Word("$(...)", expands=True)
