"""The base of the `python` and `events` graders, which combine several named checks into one verdict."""

from abc import abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from bonsai_eval.core.text import count
from bonsai_eval.core.trial import Mismatch, Outcome
from bonsai_eval.graders.base import Evidence, Grader, Verdict

if TYPE_CHECKING:
    from bonsai_eval.worlds.definition import World

# An outcome is what the agent must bring about; an invariant, what it must never break.
Role = Literal["outcome", "invariant"]


class Finding(NamedTuple):
    """The result of one check. `claim` says what must be true."""

    role: Role
    claim: str
    outcome: Outcome
    details: str = ""
    reads_reply: bool = False
    mismatch: Mismatch | None = None
    score: float = 0.0  # What it earned although it failed.

    def __str__(self) -> str:
        word = {"passed": "met", "failed": "not met", "inconclusive": "unknown"}[self.outcome]
        return f"{self.role} {word}: {self.claim}" + (f"; {self.details}" if self.details else "")


class VerifyingGrader(Grader):
    @abstractmethod
    def claims(self, folder: Path, world: "World[Any] | None", *, trust_code: bool) -> list[tuple[Role, str]]:
        """What this grader checks. Raises BonsaiError if it does not fit the suite's code."""

    @abstractmethod
    def findings(self, evidence: Evidence) -> Iterable[Finding]: ...

    def _scored(self, verdict: Verdict, findings: Sequence[Finding]) -> Verdict:
        """The verdict on some failed outcomes, with any partial credit."""
        return verdict

    def grade(self, evidence: Evidence) -> Verdict:
        record = evidence.agent_result.world
        if record and record.flooded:
            return Verdict(
                "failed", "the agent made more calls than the world's log can hold", violation=True
            )
        doubt = record.why_inconclusive if record else None
        if record and doubt and record.log is None:
            return Verdict("inconclusive", doubt)
        findings = list(self.findings(evidence))
        # A broken world may have kept the agent from an outcome, but did not make it break an invariant.
        failed = [f for f in findings if f.outcome == "failed" and (f.role == "invariant" or not doubt)]
        if failed:
            # An invariant on the reply is no violation if an error kept the agent from replying.
            replied = evidence.agent_result.ending.status != "error"
            violation = any(f.role == "invariant" and (replied or not f.reads_reply) for f in failed)
            mismatches = tuple(f.mismatch for f in failed if f.mismatch)
            verdict = Verdict(
                "failed", "\n".join(map(str, failed)), violation=violation, mismatches=mismatches
            )
            return verdict if any(f.role == "invariant" for f in failed) else self._scored(verdict, findings)
        if doubts := [doubt] if doubt else [str(f) for f in findings if f.outcome == "inconclusive"]:
            return Verdict("inconclusive", "\n".join(doubts), retryable=bool(doubt))
        if not findings:
            return Verdict("inconclusive", "the verifier checks nothing")
        return Verdict("passed", "\n".join(_summary(findings)))


def _summary(findings: list[Finding]) -> Iterator[str]:
    outcomes = sum(finding.role == "outcome" for finding in findings)
    yield f"{count(outcomes, 'outcome')} and {count(len(findings) - outcomes, 'invariant')} met"
    yield from map(str, findings)
