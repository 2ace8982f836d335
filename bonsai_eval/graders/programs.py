"""Finding, without running it, the programs that a shell command needs and the machine lacks.

Parsing stops where it could only guess: at control flow, or at anything that may change PATH.
"""

import re
import shlex
from collections.abc import Callable, Iterator, Sequence
from pathlib import PurePosixPath
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from bonsai_eval.sandbox.isolation import Isolation

Words = list[str]

_TOKEN = re.compile(
    r"""(?P<blank>[ \t\r]+|\\\n|\#.*)
      | (?P<unknown><<|\(\s*\)|\(\(|(?<=[=<>*?@+!])\()
      | (?P<redirect>\d*(?:&>>?|[<>][>&|]?))
      | (?P<operator>&&|\|\||\|&|[;&|()\n])
      | (?P<word>(?:\$\([^()]*\)|\$\{[^}]*\}|`[^`]*`
                  |'[^']*'|"(?:\\[\s\S]|[^"\\])*"|\\.|[^\s;&|()<>'"\\`$]|\$(?!\())+)""",
    re.VERBOSE,
)
_ASSIGNMENT = re.compile(r"[A-Za-z_]\w*\+?=")
# A bare name, or an absolute path outside the places where a command could have built a program.
_PLAIN_NAME = re.compile(r"\w[\w.+-]*|/(?!(?:bonsai|dev|private|tmp|var)/)[\w./@+ -]+")
_BUILTINS = frozenset(
    """: [ bg break builtin cd command continue declare dirs disown echo exec exit export false fg getopts
    hash jobs kill let local mapfile popd print printf pushd pwd read readarray readonly return set setopt
    shift shopt test time times trap true type typeset ulimit umask unalias unset wait""".split()  # noqa: SIM905
)
_UNPREDICTABLE = frozenset(
    {".", "[[", "alias", "case", "eval", "for", "function", "if", "select", "source", "until", "while"}
)
# Programs that run another, with the number of their own arguments that come first.
_WRAPPERS = {"command": 0, "env": 0, "exec": 0, "nice": 0, "nohup": 0, "time": 0, "timeout": 1}

_AT_LEAST = re.compile(r"(\S+?) *>= *(\d{1,9}(?:\.\d{1,9})*)")


def lacking(command: str, installed: Callable[[str], bool]) -> set[str]:
    """The programs without which the command cannot succeed, and that are not installed."""
    missing: set[str] = set()
    for alternatives in _statements(command):
        gaps = [{name for words in steps for name in _missing(words, installed)} for steps in alternatives]
        if gaps[0] and all(
            gap or _gives_up(steps) for gap, steps in zip(gaps[1:], alternatives[1:], strict=True)
        ):
            missing.update(*gaps)
    return missing


def _gives_up(steps: Sequence[Words]) -> bool:
    """Whether a `||` alternative only reports failure, as `exit 1` does."""
    return any(words[0] in ("exit", "false") and words[1:] != ["0"] for words in steps)


def _missing(words: Words, installed: Callable[[str], bool]) -> Iterator[str]:
    while words and _ASSIGNMENT.match(words[0]):
        words = words[1:]
    if not words or not _PLAIN_NAME.fullmatch(words[0]):
        return  # An expansion, an option, or a file in the worktree, which is the agent's to provide.
    program, *arguments = words
    name = PurePosixPath(program).name
    if program not in _BUILTINS and not installed(program):
        yield program
    elif name in _WRAPPERS and arguments and not arguments[0].startswith("-"):
        yield from _missing(arguments[_WRAPPERS[name] :], installed)
    elif name in ("sh", "bash") and len(arguments) > 1 and re.fullmatch("-[eux]*c", arguments[0]):
        yield from lacking(arguments[1], installed)


def _statements(command: str) -> Iterator[list[list[Words]]]:
    """Each statement as its `||` alternatives, and each of those as the commands that it runs."""
    alternatives: list[list[Words]] = [[]]
    for words, operator in _commands(command):
        if words:
            alternatives[-1].append(words)
        if operator == "||":
            alternatives.append([])
        elif operator == ";" and alternatives[-1]:
            yield alternatives
            alternatives = [[]]
    yield alternatives


def _commands(command: str) -> Iterator[tuple[Words, str]]:
    """Each simple command with the operator after it. `;` stands for the end of a whole statement."""
    words: Words = []
    position = depth = 0
    redirected = False
    text = f"{command}\n"
    while token := _TOKEN.match(text, position):
        position, kind, piece = token.end(), token.lastgroup, token.group()
        if kind == "unknown":
            if piece == "<<":
                yield words, ";"
            return
        if kind == "redirect":
            redirected = True
        elif kind == "word" and redirected:
            redirected = False
        elif kind == "word" and not words and piece in ("{", "}", "!"):
            depth += (piece == "{") - (piece == "}")
        elif kind == "word":
            if piece.startswith(("PATH=", "PATH+=")) or (not words and piece in _UNPREDICTABLE):
                return
            words.append(_unquoted(piece))
        elif kind == "operator":
            depth += (piece == "(") - (piece == ")")
            continued = piece == "\n" and not words and text[: token.start()].rstrip().endswith(("&", "|"))
            ends = piece in (";", "&", "\n") and not depth and not continued
            yield words, ";" if ends else "||" if piece == "||" else "&&"
            words = []


def _unquoted(word: str) -> str:
    try:
        return " ".join(shlex.split(word))
    except ValueError:
        return word


def is_met(isolation: "Isolation", requirement: str) -> bool:
    """Whether a program is installed. It may come with a lowest version, as in `node>=22.18`."""
    if not (wanted := _AT_LEAST.fullmatch(requirement)):
        return isolation.has_program(requirement)
    if not isolation.has_program(wanted[1]):
        return False
    program = shlex.quote(wanted[1])
    printed = isolation.probe(f"{program} --version 2>/dev/null || {program} version 2>/dev/null; :")
    found = re.search(r"\d{1,9}(?:\.\d{1,9})+", printed)
    return found is not None and _numbers(found[0]) >= _numbers(wanted[2])


def _numbers(version: str) -> list[int]:
    return [int(part) for part in version.split(".")]
