"""The `assertion` grader, which checks the agent's final reply for text, regular expressions or a number."""

import json
import math
import re
import unicodedata
from collections.abc import Collection, Iterator
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field

from bonsai_eval.core.spec import Mistake, NonEmpty, no_items
from bonsai_eval.core.text import MAX_REPEATS, clip, listed, repeats
from bonsai_eval.core.trial import Mismatch
from bonsai_eval.graders.base import Evidence, Grader, Verdict
from bonsai_eval.graders.details import lacking, mismatch, quoted, unequal, unwanted

if TYPE_CHECKING:
    from fractions import Fraction

SEARCH_SECONDS = 5

_SCALES = {
    "hundred": 100,
    **dict.fromkeys(("thousand", "k"), 10**3),
    "lakh": 10**5,
    **dict.fromkeys(("million", "mn", "m"), 10**6),
    "crore": 10**7,
    **dict.fromkeys(("billion", "bn", "b"), 10**9),
    **dict.fromkeys(("trillion", "tn", "t"), 10**12),
}
_SCALE_WORD = "|".join(word for word in _SCALES if len(word) > 1)
# The words of a prompt that make a scale the answer's unit, such as "in millions", or "kelvin" for 300K.
_ASKED_UNIT = (
    rf"\b(?:in|many) (?:(?:us)?[$€£¥] ?|usd |eur |gbp )?({_SCALE_WORD})s?\b|\b(?=kelvin|molar|byte|tesla)(.)"
)
# A sign, then digits with whatever joins them, so that 1/2 or 1.2.3 is not read as its parts. Q3 is a name.
_NUMBER = (
    r"(?<![A-Za-z\d])(?<!\d[.,])"
    r"(?P<minus>(?:[-\u2212\u2013]|[Mm]inus |[Nn]egative )[*_]{0,3}(?:[A-Z]{0,2}[$€£¥] ?|[A-Z]{3} )?)?"
    r"(?P<digits>(?:[1-9]\d{0,2}(?: \d{3}(?!\d)){1,9}|(?:(?<!\.)\.)?\d+)"
    r"(?:[.,/:^'\u2019\xa0\u202f]\d+)*(?:[eE][-+\u2212]?\d+)?)"
    rf"(?P<scale>(?:[kKMBTmbt]|(?:[*_]{{0,3}}(?:\\text\{{)?[-\s]?(?i:(?:{_SCALE_WORD})s?)){{1,3}})(?![^\W_]))?"
)


class SearchTimeout(Exception):
    """A regular expression ran out of time. That fails the trial, since the agent chose the text."""


def compiles(pattern: str) -> str:
    import regex

    if repeats(pattern) > MAX_REPEATS:
        raise ValueError(f"has repeat counts that multiply to more than {MAX_REPEATS:,}; use + or *")
    try:
        regex.compile(pattern)
    except (regex.error, RecursionError, OverflowError, KeyError) as error:
        raise ValueError(f"is not a valid regular expression: {error}") from None
    return pattern


Pattern = Annotated[NonEmpty, AfterValidator(compiles)]


def search(pattern: str, text: str, ignore_case: bool = False) -> tuple[int, int] | None:
    found = next(_matches(pattern, text, ignore_case), None)
    return found.span() if found else None


def _matches(pattern: str, text: str, ignore_case: bool) -> Iterator[Any]:
    import regex  # Unlike `re`, it can be given a time limit.

    flags = regex.IGNORECASE | regex.FULLCASE if ignore_case else 0
    try:
        yield from regex.finditer(pattern, text, flags, timeout=SEARCH_SECONDS, concurrent=True)
    except (TimeoutError, MemoryError):
        raise SearchTimeout(
            f"the search for {quoted(pattern)} did not end within {SEARCH_SECONDS} s; "
            "look for nested repetition in the pattern"
        ) from None


def numbers_in(text: str, units: Collection[int] = ()) -> dict[str, "Fraction | None"]:
    """Each number as it is written, with its value. That is None for one such as 1/2, which is not read.

    A scale, as in `5k` or `1.2 million`, multiplies its number unless it is one of `units`.
    """
    from fractions import Fraction

    from bonsai_eval.documents.rows import readings

    numbers = {}
    text = text.replace("{,}", ",")  # As LaTeX writes a comma.
    for found in re.finditer(_NUMBER, text):
        written, scale = found[0], found["scale"] or ""
        if scale in ("m", "b", "t") and not text.endswith(tuple("$€£¥"), 0, found.start("digits")):
            written, scale = written[:-1], ""  # 5m is a length, and $5m is not.
        if written not in numbers:
            values = readings(("-" if found["minus"] else "") + found["digits"])
            value = values.get(".", values.get(","))
            factor = _factor(scale)
            numbers[written] = (
                None if value is None else Fraction(str(value)) * (1 if factor in units else factor)
            )
    return numbers


def _factor(scale: str) -> int:
    return math.prod(_SCALES[word] for word in re.findall(f"{_SCALE_WORD}|^[kmbt]$", scale.lower()))


def _finite(value: object) -> object:
    if not (type(value) is int or (type(value) is float and math.isfinite(value))):
        raise ValueError("must be a number, such as 1200 or 0.5")
    return value


def _as_list(value: object) -> object:
    return [value] if isinstance(value, str) else value


def _unused(value: object) -> bool:
    """Keeps a key out of the digest of a task that does not use it."""
    return value is None or value is False or value == []


Tolerance = Annotated[float, Field(ge=0, allow_inf_nan=False)]


class Assertion(Grader):
    reads = frozenset({"reply"})
    checks = "the final reply"

    type: Literal["assertion"] = Field(description="Checks the agent's final reply.")
    contains: list[NonEmpty] = Field(
        default_factory=no_items, description="Texts that the reply must contain."
    )
    not_contains: list[NonEmpty] = Field(
        default_factory=no_items, description="Texts that the reply must not contain."
    )
    matches: list[Pattern] = Field(
        default_factory=no_items,
        description="Regular expressions that must each match somewhere in the reply.",
    )
    not_matches: list[Pattern] = Field(
        default_factory=no_items, description="Regular expressions that must match nowhere in the reply."
    )
    equals: Annotated[list[NonEmpty], BeforeValidator(_as_list, json_schema_input_type=str | list[str])] = (
        Field(
            default_factory=no_items,
            exclude_if=_unused,
            description="The text that the reply must be, apart from white space around it, or a list "
            "of texts that are each right.",
        )
    )
    number: Annotated[int | float, BeforeValidator(_finite)] | None = Field(
        default=None,
        exclude_if=_unused,
        description="The number that the reply must give. Every number in it must be this one, except those "
        "that it repeats from a prompt that does not hold the answer. Units are ignored, so `$1,234.5` is "
        "1234.5 and `12%` is 12. A scale counts, so `5k` is 5000, and `1.2 million` is 1200000, or also 1.2 "
        "if the prompt asks for it in millions. For a reply that shows its working, add `extract`.",
    )
    tolerance: Tolerance | None = Field(
        default=None,
        exclude_if=_unused,
        description="How far from `number` the answer may be.",
    )
    relative_tolerance: Tolerance | None = Field(
        default=None,
        exclude_if=_unused,
        description="The same as a share of `number`: 0.01 is 1%. With `tolerance`, the larger applies.",
    )
    extract: Pattern | None = Field(
        default=None,
        exclude_if=_unused,
        description="A regular expression that finds the answer, such as `Answer: (.*)`. `equals` and "
        "`number` then check only its last match, or that match's first group.",
    )
    ignore_case: bool = Field(
        default=False, exclude_if=_unused, description="Whether all of these checks ignore case."
    )
    replies: Literal["last", "all"] | None = Field(
        default=None,
        exclude_if=_unused,
        description="Which of the agent's replies in a conversation are checked: `all` of them as one text, "
        "which is the default with a simulated user, or the `last`. The user's messages never count. "
        "Without `extract`, `equals` and `number` always check the last.",
    )

    def mistakes(self, folder: Path) -> Iterator[Mistake]:
        if self.number is None:
            yield from self._needs_one_of(
                "contains", "not_contains", "matches", "not_matches", "equals", "number"
            )
            for key in ("tolerance", "relative_tolerance"):
                if getattr(self, key) is not None:
                    yield Mistake((key,), "needs `number`", "add it")
            if self.extract and not self.equals:
                yield Mistake(("extract",), "needs `equals` or `number`", "add one, or use `matches`")
        if self.not_contains or self.not_matches:
            yield from self._contradictions("contains", "not_contains")
            yield from self._contradictions("matches", "not_matches")

    def grade(self, evidence: Evidence) -> Verdict:
        text, prompt, user = evidence.reply, evidence.prompt, evidence.agent_result.user
        if user:
            prompt = "\n".join(message.text for message in evidence.conversation if message.role == "user")
        if checks_all := self.replies == "all" or bool(user and not self.replies):
            text = "\n\n".join(m.text for m in evidence.conversation if m.role == "assistant")
        failures = list(self._failures(text))
        if self.equals or self.number is not None:
            failures += self._wrong_answer(text if self.extract else evidence.reply, prompt)
        if failures and checks_all and any(self._find(needle, text) for needle in self.not_contains):
            return Verdict.failed(*failures, violation=True)  # No later outage can take back what it said.
        return Verdict.of(failures, "the reply is as expected")

    def _failures(self, reply: str) -> Iterator[Mismatch]:
        for needle in self.contains:
            if not self._find(needle, reply):
                yield lacking("the reply", needle, reply)
        for needle in self.not_contains:
            if span := self._find(needle, reply):
                yield unwanted(f"the reply not to contain {quoted(needle)}", reply, *span)
        for pattern in self.matches:
            if not search(pattern, reply, self.ignore_case):
                yield mismatch(f"the reply to match `{pattern}`", quoted(reply))
        for pattern in self.not_matches:
            if span := search(pattern, reply, self.ignore_case):
                yield unwanted(f"the reply not to match `{pattern}`", reply, *span)

    def _find(self, needle: str, reply: str) -> tuple[int, int] | None:
        if (start := reply.find(needle)) >= 0:
            return start, start + len(needle)
        return search(re.escape(needle), reply, ignore_case=True) if self.ignore_case else None

    def _wrong_answer(self, answer: str, prompt: str) -> Iterator[Mismatch]:
        subject = "the reply"
        if self.extract:
            if not (found := list(_matches(self.extract, answer, self.ignore_case))):
                yield mismatch(f"the reply to match `{self.extract}`", quoted(answer))
                return
            subject, answer = "the answer", found[-1][min(found[-1].re.groups, 1)] or ""
        if self.equals and self._plain(answer) not in map(self._plain, self.equals):
            if len(self.equals) == 1:
                write = partial(json.dumps, ensure_ascii=False)
                yield unequal(f"{subject} differs", self.equals[0].strip(), answer.strip(), write)
            else:
                yield mismatch(
                    f"{subject} to be one of {listed([*map(quoted, self.equals)])}", quoted(answer)
                )
        if self.number is not None:
            yield from self._wrong_number(subject, answer, prompt)

    def _plain(self, text: str) -> str:
        return unicodedata.normalize("NFC", text.casefold() if self.ignore_case else text).strip()

    def _wrong_number(self, subject: str, answer: str, prompt: str) -> Iterator[Mismatch]:
        from fractions import Fraction  # As floats, 1.1 - 1 is more than 0.1.

        wanted, absolute, relative = (
            Fraction(str(each or 0)) for each in (self.number, self.tolerance, self.relative_tolerance)
        )
        margin = max(absolute, relative * abs(wanted))

        def is_right(value: Fraction | None) -> bool:
            return value is not None and abs(value - wanted) <= margin

        given, asked = numbers_in(answer), numbers_in(prompt)
        if units := {_factor(word or letter) for word, letter in re.findall(_ASKED_UNIT, prompt.lower())}:
            given |= {text: value for text, value in numbers_in(answer, units).items() if is_right(value)}
        # If the prompt holds the answer, its other numbers may be the wrong choices.
        repeated = set() if any(map(is_right, asked.values())) else {*asked, *asked.values()} - {None}
        own = [text for text, value in given.items() if text not in repeated and value not in repeated]
        if own and all(is_right(given[text]) for text in own):
            return
        expected = f"{self.number}{f' ± {float(margin):g}' if margin else ''}"
        if any(is_right(given[text]) for text in own):
            yield mismatch(f"{subject} to give {expected} alone (see `extract`)", clip(listed(own), 400))
        elif given:
            found = clip(listed(own or [*given]), 400)
            subject = f"{subject} gives another number"
            yield Mismatch(expected, found, f"{subject}; expected {expected}; actual {found}", subject)
        else:
            yield mismatch(f"{subject} to give the number {expected}", quoted(answer))
