"""Escaping untrusted text, so that a terminal, a CI runner or Markdown shows it and does not act on it."""

import re

from bonsai_eval.core.text import clip, printable

# CI runners obey `::name::` after any indent, and the bracketed forms anywhere in a line.
_CI_COMMAND = re.compile(r"(^[^\S\n]*)(?=::)|(##(?:vso|teamcity)?)(?=\[)", re.MULTILINE)
_NOT_TEXT = re.compile("[\u2028\u2029\ufffe\uffff]")


def inert(text: str) -> str:
    """Text that neither a terminal nor a CI runner acts on, with only characters that XML allows."""
    if text.isprintable() and not _CI_COMMAND.search(text):
        return text
    shown = printable(text.replace("\r\n", "\n"))
    shown = _NOT_TEXT.sub(lambda found: ascii(found.group())[1:-1], shown)
    return _CI_COMMAND.sub(lambda found: found.group() + "\\", shown)


def one_line(text: str, limit: int = 200) -> str:
    return inert(" ".join(clip(text, limit).split()))


def indented(text: str, by: int) -> list[str]:
    return [" " * by + line if line else "" for line in inert(text).rstrip("\n").split("\n")]


def code_span(text: str, limit: int = 200) -> str:
    """The text as Markdown code, the only place where GitHub ignores @mentions, links and issue numbers."""
    shown = one_line(text, limit)
    ticks = _longer_than_any_ticks(shown, 1)
    return f"{ticks} {shown} {ticks}" if "`" in shown or not shown else f"`{shown}`"


def markdown_table(rows: list[list[str]], limit: int = 200) -> str:
    """A header and its rows, of which only the first cell is untrusted."""
    header, *rest = rows
    # GitHub splits a row at a bar even inside code.
    named = ([code_span(name, limit).replace("|", "\\|"), *figures] for name, *figures in rest)
    return "\n".join(f"| {' | '.join(row)} |" for row in (header, ["---"] * len(header), *named))


def code_block(text: str, language: str = "text") -> str:
    fence = _longer_than_any_ticks(text, 3)
    return f"{fence}{language}\n{inert(text)}\n{fence}"


def _longer_than_any_ticks(text: str, at_least: int) -> str:
    return "`" * max([at_least, *(len(run) + 1 for run in re.findall("`+", text))])


def aligned(rows: list[list[str]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
