"""What the graders that read a world have in common: named checks, and one verdict from them."""

from abc import abstractmethod
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from bonsai_eval.core.text import count
from bonsai_eval.core.trial import Mismatch, Outcome
from bonsai_eval.graders.base import Evidence, Grader, Verdict

if TYPE_CHECKING:
    from bonsai_eval.worlds.definition import World

# An outcome is what the agent must bring about; an invariant, what it must never break.
Role = Literal["outcome", "invariant"]


@dataclass(frozen=True, slots=True)
class Finding:
    role: Role
    claim: str
    outcome: Outcome
    details: str = ""
    reads_reply: bool = False
    mismatch: Mismatch | None = None

    def __str__(self) -> str:
        word = {"passed": "met", "failed": "not met", "inconclusive": "unknown"}[self.outcome]
        return f"{self.role} {word}: {self.claim}" + (f"; {self.details}" if self.details else "")


class VerifyingGrader(Grader):
    @abstractmethod
    def claims(self, folder: Path, world: "World[Any] | None", *, trust_code: bool) -> list[tuple[Role, str]]:
        """What this grader checks. Raises BonsaiError if it does not fit the suite's code."""

    @abstractmethod
    def findings(self, evidence: Evidence) -> Iterable[Finding]: ...

    def grade(self, evidence: Evidence) -> Verdict:
        record = evidence.agent_result.world
        if record and record.flooded:
            return Verdict(
                "failed", "the agent made more calls than the world's log can hold", violation=True
            )
        doubt = record.doubt if record else None
        if record and doubt and record.log is None:
            return Verdict("inconclusive", doubt)
        findings = list(self.findings(evidence))
        # A broken world may have kept the agent from an outcome, but did not make it break an invariant.
        failed = [f for f in findings if f.outcome == "failed" and (f.role == "invariant" or not doubt)]
        if failed:
            # An agent that was cut short had no chance to give the reply that an invariant asks for.
            replied = evidence.agent_result.ending.status != "error"
            violation = any(f.role == "invariant" and (replied or not f.reads_reply) for f in failed)
            mismatches = tuple(f.mismatch for f in failed if f.mismatch)
            return Verdict("failed", "\n".join(map(str, failed)), violation=violation, mismatches=mismatches)
        if doubts := [doubt] if doubt else [str(f) for f in findings if f.outcome == "inconclusive"]:
            return Verdict("inconclusive", "\n".join(doubts), retryable=bool(doubt))
        if not findings:
            return Verdict("inconclusive", "the verifier checks nothing")
        return Verdict("passed", "\n".join(_summary(findings)))


def _summary(findings: list[Finding]) -> Iterator[str]:
    outcomes = sum(finding.role == "outcome" for finding in findings)
    yield f"{count(outcomes, 'outcome')} and {count(len(findings) - outcomes, 'invariant')} met"
    yield from map(str, findings)
