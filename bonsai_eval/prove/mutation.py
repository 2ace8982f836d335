"""Mutants: the reference's files with one small fault, such as a swapped operator."""

import re
from collections.abc import Iterator
from difflib import SequenceMatcher
from itertools import islice

from bonsai_eval.prove.languages import language_of, without_inline_tests

# Each swap changes the meaning of almost any program, so that few mutants are equivalent.
_SWAPS = {
    " + ": " - ",
    " - ": " + ",
    " * ": " + ",
    " / ": " * ",
    " // ": " * ",
    " += ": " -= ",
    " -= ": " += ",
    " === ": " !== ",
    " !== ": " === ",
    " == ": " != ",
    " != ": " == ",
    " <= ": " > ",
    " >= ": " < ",
    " < ": " >= ",
    " > ": " <= ",
    " && ": " || ",
    " || ": " && ",
    " and ": " or ",
    " or ": " and ",
    "True": "False",
    "False": "True",
    "true": "false",
    "false": "true",
    "min(": "max(",
    "max(": "min(",
}
_SWAPPABLE = "|".join(
    re.escape(text) if text[0] == " " else rf"\b{re.escape(text)}(?:(?<=\()|\b)" for text in _SWAPS
)
_STRING = r""""(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*\'"""
_MAX_COMPARED_LINES = 5000


def code_faults(line: str, comment: str) -> Iterator[str]:
    """The line with one operator or number changed, outside its strings and its comment."""
    pattern = rf"(?P<skip>{_STRING}|{re.escape(comment)}.*)|{_SWAPPABLE}|(?<![\w.$&])\d{{1,15}}(?![\w>])"
    for found in re.finditer(pattern, line):
        if not found["skip"]:
            yield (
                line[: found.start()] + (_SWAPS.get(found[0]) or str(int(found[0]) + 1)) + line[found.end() :]
            )


def _text_faults(line: str, replaced: str) -> Iterator[str]:
    """The line with one new word or number changed. The wording of a sentence is taken to be free."""
    known = set(re.findall(r"\w+", replaced))
    words = [found for found in re.finditer(r"\w+", line) if found[0] not in known]
    numbers = [found for found in words if found[0].isdecimal()]
    for found in numbers if numbers or line.rstrip().endswith(".") else words:
        yield line[: found.start()] + _wrong_word(found[0]) + line[found.end() :]


def _wrong_word(word: str) -> str:
    if word.isdecimal() and len(word) < 16:
        return str(int(word) + 1)
    return _SWAPS.get(word) or word[:-1] + ("y" if word.endswith("x") else "x")


def hunks(old: list[str], new: list[str]) -> list[tuple[slice, slice]]:
    """Each run of old lines, with the new lines that replace it."""
    if len(old) + len(new) > _MAX_COMPARED_LINES:
        return _one_hunk(old, new)
    steps = SequenceMatcher(None, old, new).get_opcodes()
    return [(slice(i, i_end), slice(j, j_end)) for kind, i, i_end, j, j_end in steps if kind != "equal"]


def _one_hunk(old: list[str], new: list[str]) -> list[tuple[slice, slice]]:
    head, tail, most = 0, 0, min(len(old), len(new))
    while head < most and old[head] == new[head]:
        head += 1
    while head + tail < most and old[-1 - tail] == new[-1 - tail]:
        tail += 1
    return [(slice(head, len(old) - tail), slice(head, len(new) - tail))]


def mutants(path: str, before: str, after: str) -> Iterator[tuple[str, str, str]]:
    """For each new line that allows one: the line, its faulty form, and the file with that fault."""
    language = language_of(path)
    old, new = before.splitlines(keepends=True), after.splitlines(keepends=True)
    code_ends = len(without_inline_tests(path, after).splitlines())
    for replaced, added in hunks(old, new):
        context = "".join(old[replaced])
        for number in range(added.start, min(added.stop, code_ends)):
            line = new[number]
            faults = code_faults(line, language.comment) if language else _text_faults(line, context)
            for fault in islice(faults, 1):
                yield line, fault, "".join([*new[:number], fault, *new[number + 1 :]])
