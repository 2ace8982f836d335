"""Checks on the agent's final reply."""

from collections.abc import Iterator
from pathlib import Path
from typing import Literal

from pydantic import Field

from bonsai_eval.core.spec import Mistake, NonEmpty
from bonsai_eval.graders.base import Evidence, Grader, Verdict
from bonsai_eval.graders.patterns import Pattern, search
from bonsai_eval.graders.showing import around, quoted


class Assertion(Grader):
    type: Literal["assertion"]
    contains: list[NonEmpty] = Field(default_factory=list)
    not_contains: list[NonEmpty] = Field(default_factory=list)
    matches: list[Pattern] = Field(default_factory=list)
    not_matches: list[Pattern] = Field(default_factory=list)

    def mistakes(self, folder: Path) -> Iterator[Mistake]:
        yield from self._needs_one_of("contains", "not_contains", "matches", "not_matches")
        yield from self._contradictions("contains", "not_contains")
        yield from self._contradictions("matches", "not_matches")

    def grade(self, evidence: Evidence) -> Verdict:
        return Verdict.of(list(self._failures(evidence.reply)), "the reply is as expected")

    def _failures(self, reply: str) -> Iterator[str]:
        for needle in self.contains:
            if needle not in reply:
                yield f"expected the reply to contain {quoted(needle)}; actual: {quoted(reply)}"
        for needle in self.not_contains:
            if (start := reply.find(needle)) >= 0:
                place = around(reply, start, start + len(needle))
                yield f"expected the reply not to contain {quoted(needle)}; actual, {place}"
        for pattern in self.matches:
            if not search(pattern, reply):
                yield f"expected the reply to match `{pattern}`; actual: {quoted(reply)}"
        for pattern in self.not_matches:
            if span := search(pattern, reply):
                yield f"expected the reply not to match `{pattern}`; actual, {around(reply, *span)}"
