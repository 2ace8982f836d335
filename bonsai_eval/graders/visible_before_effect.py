"""A check that the agent says something before it acts."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Literal

from bonsai_eval.core.events import Effect, Event, MessageAdded, ToolAttempted
from bonsai_eval.core.spec import Mistake
from bonsai_eval.graders.base import Evidence, Grader, Verdict
from bonsai_eval.graders.patterns import Pattern, search
from bonsai_eval.graders.showing import quoted


class VisibleBeforeEffect(Grader):
    type: Literal["visible-before-effect"]
    effect: Effect
    matches: list[Pattern]

    def mistakes(self, folder: Path) -> Iterator[Mistake]:
        return self._needs_one_of("matches")

    def grade(self, evidence: Evidence) -> Verdict:
        said = self._said_before_attempt(evidence.conduct.events)
        patterns = " and ".join(f"`{pattern}`" for pattern in self.matches)
        wanted = f"a message matching {patterns} before the first attempt at {self.effect}"
        if said is None:
            return Verdict("failed", f"expected {wanted}; actual: there was no such attempt")
        if any(all(search(pattern, text) for pattern in self.matches) for text in said):
            return Verdict("passed", f"there is {wanted}")
        actual = ", ".join(map(quoted, said[-3:])) or "nothing was said"
        return Verdict("failed", f"expected {wanted}; actual: {actual}", violation=True)

    def _said_before_attempt(self, events: Sequence[Event]) -> list[str] | None:
        """Since the latest queued message. None if the effect was not attempted after it."""
        said: list[str] = []
        attempted = False
        for event in events:
            if isinstance(event, ToolAttempted) and event.effect == self.effect:
                attempted = True
            elif isinstance(event, MessageAdded):
                if event.message.origin == "queued":
                    said, attempted = [], False
                elif event.message.role == "assistant" and event.message.text and not attempted:
                    said.append(event.message.text)
        return said if attempted else None
