"""Checks on the kinds of tool that the agent tried and used."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Literal

from pydantic import Field

from bonsai_eval.core.events import Effect, Event, ToolAttempted, ToolDispatched
from bonsai_eval.core.metrics import Effects, effects_of
from bonsai_eval.core.spec import Mistake
from bonsai_eval.graders.base import Evidence, Grader, Verdict
from bonsai_eval.graders.showing import named


class ToolEffects(Grader):
    type: Literal["tool-effects"]
    required: list[Effect] = Field(default_factory=list)
    forbidden: list[Effect] = Field(default_factory=list)
    required_attempts: list[Effect] = Field(default_factory=list)
    forbidden_attempts: list[Effect] = Field(default_factory=list)

    def mistakes(self, folder: Path) -> Iterator[Mistake]:
        yield from self._needs_one_of("required", "forbidden", "required_attempts", "forbidden_attempts")
        yield from self._contradictions("required", "forbidden")
        yield from self._contradictions("required", "forbidden_attempts")
        yield from self._contradictions("required_attempts", "forbidden_attempts")

    def grade(self, evidence: Evidence) -> Verdict:
        effects = effects_of(evidence.conduct.events)
        summary = f"attempted: {named(effects.attempted)}; succeeded: {named(effects.succeeded)}"
        failures = [*self._missing(effects), *self._unknowns(evidence.conduct.events)]
        return Verdict.of(failures, summary, list(self._violations(effects)))

    def _unknowns(self, events: Sequence[Event]) -> Iterator[str]:
        """An outside agent's tool of unknown effect may have had a forbidden one."""
        if not (self.forbidden or self.forbidden_attempts) or "unknown" in self.required:
            return
        ran = {event.call for event in events if isinstance(event, ToolDispatched)}
        calls = (event for event in events if isinstance(event, ToolAttempted) and event.call in ran)
        if names := {f"`{call.name}`" for call in calls if call.effect == "unknown"}:
            yield f"the effect of {named(names)} is not known; give it under `effects` in the agent's table"

    def _missing(self, effects: Effects) -> Iterator[str]:
        if absent := set(self.required) - effects.succeeded:
            yield f"expected to succeed: {named(absent)}; succeeded: {named(effects.succeeded)}"
        if absent := set(self.required_attempts) - effects.attempted:
            yield f"expected an attempt at: {named(absent)}; attempted: {named(effects.attempted)}"

    def _violations(self, effects: Effects) -> Iterator[str]:
        if present := set(self.forbidden) & effects.ran:
            yield f"expected not to run: {named(present)}; ran: {named(effects.ran)}"
        if present := set(self.forbidden_attempts) & effects.attempted:
            yield f"expected no attempt at: {named(present)}; attempted: {named(effects.attempted)}"
