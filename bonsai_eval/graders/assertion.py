"""The `assertion` grader, which checks the agent's final reply for text and regular expressions."""

from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Literal

from pydantic import AfterValidator, Field

from bonsai_eval.core.spec import Mistake, NonEmpty, no_items
from bonsai_eval.core.text import MAX_REPEATS, repeats
from bonsai_eval.core.trial import Mismatch
from bonsai_eval.graders.base import Evidence, Grader, Verdict
from bonsai_eval.graders.details import mismatch, quoted, unwanted

SEARCH_SECONDS = 5


class SearchTimeout(Exception):
    """A regular expression ran out of time. That fails the trial, since the agent chose the text."""


def _compiles(pattern: str) -> str:
    import regex

    if repeats(pattern) > MAX_REPEATS:
        raise ValueError(f"has repeat counts that multiply to more than {MAX_REPEATS:,}; use + or *")
    try:
        regex.compile(pattern)
    except (regex.error, RecursionError, OverflowError, KeyError) as error:
        raise ValueError(f"is not a valid regular expression: {error}") from None
    return pattern


Pattern = Annotated[NonEmpty, AfterValidator(_compiles)]


def search(pattern: str, text: str) -> tuple[int, int] | None:
    import regex  # Unlike `re`, it can be given a time limit.

    try:
        found = regex.search(pattern, text, timeout=SEARCH_SECONDS, concurrent=True)
    except (TimeoutError, MemoryError):
        raise SearchTimeout(
            f"the search for {quoted(pattern)} did not end within {SEARCH_SECONDS} s; "
            "look for nested repetition in the pattern"
        ) from None
    return found.span() if found else None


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

    def mistakes(self, folder: Path) -> Iterator[Mistake]:
        yield from self._needs_one_of("contains", "not_contains", "matches", "not_matches")
        yield from self._contradictions("contains", "not_contains")
        yield from self._contradictions("matches", "not_matches")

    def grade(self, evidence: Evidence) -> Verdict:
        return Verdict.of(list(self._failures(evidence.reply)), "the reply is as expected")

    def _failures(self, reply: str) -> Iterator[Mismatch]:
        for needle in self.contains:
            if needle not in reply:
                yield mismatch(f"the reply to contain {quoted(needle)}", quoted(reply))
        for needle in self.not_contains:
            if (start := reply.find(needle)) >= 0:
                yield unwanted(
                    f"the reply not to contain {quoted(needle)}", reply, start, start + len(needle)
                )
        for pattern in self.matches:
            if not search(pattern, reply):
                yield mismatch(f"the reply to match `{pattern}`", quoted(reply))
        for pattern in self.not_matches:
            if span := search(pattern, reply):
                yield unwanted(f"the reply not to match `{pattern}`", reply, *span)
