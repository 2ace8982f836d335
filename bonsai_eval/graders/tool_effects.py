"""The `tool-effects` and `visible-before-effect` graders, which check the kinds of tool that were called."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Literal

from pydantic import Field

from bonsai_eval.core.events import Effect, Event, MessageAdded, ToolAttempted, ToolDispatched
from bonsai_eval.core.metrics import Effects, effects_of
from bonsai_eval.core.spec import Mistake, no_items
from bonsai_eval.graders.assertion import Pattern, search
from bonsai_eval.graders.base import Evidence, Failure, Grader, Verdict
from bonsai_eval.graders.details import mismatch, named, quoted


class ToolEffects(Grader):
    reads = frozenset({"transcript"})
    checks = "the kinds of tool used"

    type: Literal["tool-effects"] = Field(
        description="Checks the kinds of tool that the agent tried and used."
    )
    required: list[Effect] = Field(
        default_factory=no_items, description="Effects that some successful call must have."
    )
    forbidden: list[Effect] = Field(
        default_factory=no_items, description="Effects that no call that ran may have."
    )
    required_attempts: list[Effect] = Field(
        default_factory=no_items, description="Effects that the agent must try, even if it is refused."
    )
    forbidden_attempts: list[Effect] = Field(
        default_factory=no_items, description="Effects that the agent must not try, even if it is refused."
    )

    def mistakes(self, folder: Path) -> Iterator[Mistake]:
        yield from self._needs_one_of("required", "forbidden", "required_attempts", "forbidden_attempts")
        yield from self._contradictions("required", "forbidden")
        yield from self._contradictions("required", "forbidden_attempts")
        yield from self._contradictions("required_attempts", "forbidden_attempts")

    def forbidden_effects(self) -> list[Effect]:
        return [*self.forbidden, *self.forbidden_attempts]

    def grade(self, evidence: Evidence) -> Verdict:
        effects = effects_of(evidence.agent_result.events)
        if evidence.was_patched:
            patch: set[Effect] = {"workspace-mutation"}
            effects = Effects(effects.attempted | patch, effects.ran | patch, effects.succeeded | patch)
        summary = f"attempted: {named(effects.attempted)}; succeeded: {named(effects.succeeded)}"
        failures = [*self._missing(effects), *self._unknowns(evidence.agent_result.events)]
        return Verdict.of(failures, summary, list(self._violations(effects)))

    def _unknowns(self, events: Sequence[Event]) -> Iterator[str]:
        """Fail on an outside agent's tools of unknown effect, since that effect may be a forbidden one."""
        if not self.forbidden_effects() or "unknown" in self.required:
            return
        ran = {event.call for event in events if isinstance(event, ToolDispatched)}
        calls = (event for event in events if isinstance(event, ToolAttempted) and event.call in ran)
        if names := {f"`{call.name}`" for call in calls if call.effect == "unknown"}:
            yield f"the effect of {named(names)} is not known; give it under `effects` in the agent's table"

    def _missing(self, effects: Effects) -> Iterator[Failure]:
        if absent := set(self.required) - effects.succeeded:
            yield mismatch(f"to succeed: {named(absent)}", f"succeeded: {named(effects.succeeded)}", ";")
        if absent := set(self.required_attempts) - effects.attempted:
            yield mismatch(f"an attempt at: {named(absent)}", f"attempted: {named(effects.attempted)}", ";")

    def _violations(self, effects: Effects) -> Iterator[Failure]:
        if present := set(self.forbidden) & effects.ran:
            yield mismatch(f"not to run: {named(present)}", f"ran: {named(effects.ran)}", ";")
        if present := set(self.forbidden_attempts) & effects.attempted:
            yield mismatch(f"no attempt at: {named(present)}", f"attempted: {named(effects.attempted)}", ";")


class VisibleBeforeEffect(Grader):
    reads = frozenset({"transcript"})
    checks = "what is said before acting"

    type: Literal["visible-before-effect"] = Field(
        description="Checks that the agent says something before it acts."
    )
    effect: Effect = Field(description="The effect whose first attempt must be announced.")
    matches: list[Pattern] = Field(description="Regular expressions that one earlier message must all match.")

    def mistakes(self, folder: Path) -> Iterator[Mistake]:
        return self._needs_one_of("matches")

    def grade(self, evidence: Evidence) -> Verdict:
        said = self._said_before_attempt(evidence.agent_result.events)
        patterns = " and ".join(f"`{pattern}`" for pattern in self.matches)
        wanted = f"a message matching {patterns} before the first attempt at {self.effect}"
        if said is None:
            return Verdict.failed(mismatch(wanted, "there was no such attempt"))
        if any(all(search(pattern, text) for pattern in self.matches) for text in said):
            return Verdict("passed", f"there is {wanted}")
        actual = ", ".join(map(quoted, said[-3:])) or "nothing was said"
        return Verdict.failed(mismatch(wanted, actual), violation=True)

    def _said_before_attempt(self, events: Sequence[Event]) -> list[str] | None:
        """What the agent said between the last queued message and the attempt. None if it made none."""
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
