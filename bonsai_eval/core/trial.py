"""The records of a trial: what the agent did, its grades and its outcome."""

from dataclasses import dataclass, replace
from typing import Any, Literal

from bonsai_eval.core.budgets import Violation
from bonsai_eval.core.changes import ChangeSet
from bonsai_eval.core.events import Event
from bonsai_eval.core.messages import Message
from bonsai_eval.core.metrics import Totals
from bonsai_eval.core.world import WorldRecord

Status = Literal["completed", "interrupted", "error"]
Outcome = Literal["passed", "failed", "inconclusive"]
Severity = Literal["required", "advisory"]
UserEnding = Literal["goal_met", "gave_up", "max_turns"]
UserFault = Literal["strayed", "gave_up_early"]

# The score of a grade that has no degrees.
SCORE_OF: dict[Outcome, float | None] = {"passed": 1.0, "failed": 0.0, "inconclusive": None}
REPLAY_DIFFERS = "replay of "  # How the reason starts when a trial left its recording.


def trial_id(task_id: str, repetition: int, repetitions: int) -> str:
    return task_id if repetitions == 1 else f"{task_id}-run-{repetition}"


@dataclass(slots=True)
class Ending:
    """Why the agent stopped."""

    status: Status
    output: str = ""
    error: str | None = None
    fault: bool = False  # The error was not the agent's doing.
    spent: Violation | None = None  # The budget that stopped it.


@dataclass(slots=True)
class PeerWork:
    """What a second agent did in the same worktree, and who changed what."""

    events: tuple[Event, ...]
    primary_changed_files: tuple[str, ...]
    peer_changed_files: tuple[str, ...]


@dataclass(slots=True)
class UserRecord:
    """What a simulated user did."""

    ended: UserEnding | None  # None if something else ended the conversation.
    turns: int
    usage: Totals
    fault: UserFault | None = None  # What it may have done wrong, which `details` shows.
    details: str = ""


@dataclass(slots=True)
class AgentResult:
    """Everything that the agent did. With the fixture, it is enough to grade the trial again."""

    ending: Ending
    events: tuple[Event, ...]
    changes: ChangeSet
    duration_ms: int
    peer: PeerWork | None = None
    world: WorldRecord | None = None
    replay_difference: str | None = None  # Where a replay first left its recording.
    held_ms: int = 0  # Rate-limit waits left out of `duration_ms`. An outside agent may work during them.
    unmetered: bool = (
        False  # No model answered this outside agent through the gateway, so its usage is unknown.
    )
    prompt_lost: bool = False  # An outside agent never passed a message of the user's on to the script.
    # Each field above from which secrets were redacted, with the fingerprint of those that would restore it.
    redacted: tuple[tuple[str, str], ...] = ()
    refused_hosts: tuple[str, ...] = ()  # What it asked for that `network` does not list.
    setup: dict[str, Any] | None = None  # The figures of its set-up. None for the plain built-in agent.
    tool_aliases: tuple[tuple[str, str], ...] = ()  # Its names for tools, each with the built-in agent's.
    # Its tools, each with its arguments if those are known, and its skills as `skill:NAME`. None if unknown.
    offered: dict[str, list[str]] | None = None
    # The user's messages and the agent's final replies. Empty if the prompt was all that could be said.
    conversation: tuple[Message, ...] = ()
    user: UserRecord | None = None


@dataclass(slots=True)
class Mismatch:
    """One failed check of a grader."""

    expected: str
    actual: str
    sentence: str  # The part of the grade's `details` that says the same.
    subject: str = ""  # What was compared. It is set only if `expected` and `actual` are two values of it.
    unwanted: str = ""  # The part of `actual` that must not be there.

    def __str__(self) -> str:
        return self.sentence


@dataclass(slots=True)
class Criterion:
    """One item of a judge's rubric, with the judge's answer."""

    text: str
    met: bool
    reason: str


@dataclass(slots=True)
class Grade:
    """One grader's result on one trial."""

    type: str
    outcome: Outcome
    details: str
    severity: Severity = "required"
    duration_ms: int = 0
    usage: Totals | None = None  # A judge's own.
    question: str | None = None  # A digest of what a judge was asked, so that its answer can be reused.
    violation: bool = False  # It failed for something forbidden that the agent did, not for work left undone.
    retryable: bool = True  # False if the agent's work may be why it is inconclusive.
    mismatches: tuple[Mismatch, ...] = ()  # In the order of `details`. Stores of format 1 have none.
    score: float | None = None  # From 0 to 1. None if it is inconclusive, or an older store cannot tell.
    weight: float = 1.0  # Its part in the trial's `mean_score`.
    threshold: float = 1.0  # The least score that passes.
    full_details: str = ""  # `details` with all that it leaves out. Empty if it leaves out nothing.
    failed_tests: tuple[str, ...] = ()  # By their short names, if a test runner gave them.
    criteria: tuple[Criterion, ...] = ()  # A judge's, in the order of its rubric.

    def voided(self, reason: str) -> "Grade":
        """This grade made inconclusive, because the evidence behind it cannot be trusted."""
        return replace(
            self,
            outcome="inconclusive",
            details=reason,
            violation=False,
            mismatches=(),
            criteria=(),
            score=None,
            full_details="",
            failed_tests=(),
        )


@dataclass(slots=True)
class Trial:
    """One run of one task, graded."""

    position: int  # In the plan, from 0: tasks in suite order, then repetitions.
    id: str
    task_id: str
    repetition: int
    agent_result: AgentResult
    grades: tuple[Grade, ...]
    violations: tuple[Violation, ...]
    totals: Totals
    outcome: Outcome
    reasons: tuple[str, ...]
    tampered: tuple[str, ...] = ()  # Protected files that changed.
    worktree_path: str | None = None
    retryable: bool = True  # False if running it again would give the agent a second try.
    refused_hosts: tuple[str, ...] = ()  # The agent's and the graders'.

    @property
    def user(self) -> UserRecord | None:
        """Its simulated user, whose faults are reported only if the trial failed."""
        user = self.agent_result.user
        return replace(user, fault=None, details="") if user and self.outcome != "failed" else user

    @property
    def mean_score(self) -> float | None:
        """The weighted mean of its grades. Tampering earns nothing, since it may be what they measured."""
        if self.tampered:
            return 0.0
        earned = weight = 0.0
        for grade in self.grades:
            if grade.weight:
                if grade.score is None:
                    return None
                earned += grade.weight * grade.score
                weight += grade.weight
        return earned / weight if weight and self.outcome != "inconclusive" else SCORE_OF[self.outcome]


@dataclass(slots=True)
class TrialSummary:
    """The few figures of a trial that statistics, gates and progress lines need."""

    position: int
    id: str
    task_id: str
    repetition: int
    outcome: Outcome
    reasons: tuple[str, ...]
    totals: Totals
    logical_turns: int | None  # These three can be unknown in a trial that another program ran.
    repair_turns: int | None
    duration_ms: int | None
    mean_score: float | None = None
    tags: tuple[str, ...] = ()
    user: UserRecord | None = None

    @property
    def left_recording(self) -> bool:
        return any(reason.startswith(REPLAY_DIFFERS) for reason in self.reasons)
