"""Applying a task's graders to one trial."""

import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from math import isnan
from typing import TYPE_CHECKING

from bonsai_eval.core.cancel import Cancelled
from bonsai_eval.core.errors import BonsaiError, DiskFilled, Fault
from bonsai_eval.core.text import Abridged, printable, with_strings_edited
from bonsai_eval.core.trial import SCORE_OF, Grade, Outcome
from bonsai_eval.graders.assertion import SearchTimeout
from bonsai_eval.graders.base import Evidence, Grader, ScoredGrader, Verdict

if TYPE_CHECKING:
    from bonsai_eval.sandbox.isolation import Isolation

_ROUNDING = 1e-12  # So that 0.7 + 0.1 reaches a threshold of 0.8.


def missing_programs(graders: Sequence[Grader], isolation: "Isolation") -> frozenset[str]:
    """The programs that the graders need and the machine lacks.

    Call this before the agent starts, so that nothing it does can make a trial inconclusive.
    """

    def installed(requirement: str) -> bool:
        from bonsai_eval.graders.programs import is_met

        return is_met(isolation, requirement)

    return frozenset(program for grader in graders for program in grader.missing_programs(installed))


def grade_all(graders: Sequence[Grader], evidence: Evidence) -> tuple[Grade, ...]:
    """Grades in declared order. Commands run last, since they may change what the others look at."""
    order = sorted(range(len(graders)), key=lambda index: graders[index].runs_commands)
    grades = {index: _grade(graders[index], evidence) for index in order}
    return tuple(grades[index] for index in range(len(graders)))


def mark_damage(
    graders: Sequence[Grader], grades: tuple[Grade, ...], evidence: Evidence
) -> tuple[Grade, ...]:
    """Mark as a violation each failed check on a file or database that the starting state passes.

    The agent broke something that was right, so the trial fails even if an outage cut it short.
    """
    suspects = [
        index
        for index, grader in enumerate(graders)
        if grader.reads == {"worktree"} and not grader.runs_commands and grades[index].outcome == "failed"
    ]
    marked = list(grades)
    if suspects and evidence.fresh_fork and evidence.agent_result.changes:
        with suppress(Fault), evidence.fresh_fork() as workspace:
            agent_result = replace(evidence.agent_result, changes=())
            untouched = replace(evidence, agent_result=agent_result, changed_files=(), workspace=workspace)
            for index in suspects:
                if _grade(graders[index], untouched).outcome == "passed":
                    marked[index] = replace(grades[index], violation=True, score=0.0)
    return tuple(marked)


def _grade(grader: Grader, evidence: Evidence) -> Grade:
    evidence.cancel.check()
    started = time.monotonic()
    try:
        if evidence.workspace.filled_disk:  # Its files were discarded, so nothing may pass on what is left.
            raise evidence.workspace.filled_disk
        verdict = grader.grade(evidence)
        if verdict.outcome == "failed" and not verdict.violation:
            evidence.workspace.check_disk()  # A command may have hidden the error of a full disk.
    except Cancelled:
        raise
    except (SearchTimeout, DiskFilled) as error:
        verdict = Verdict("failed", str(error))
    except BonsaiError as error:
        verdict = Verdict("inconclusive", str(error))
    except Exception as error:
        details = f"the grader crashed: {type(error).__name__}: {error}"
        verdict = Verdict("inconclusive", details, retryable=isinstance(error, OSError | MemoryError))
    duration_ms = round(1000 * (time.monotonic() - started))
    threshold = grader.threshold if isinstance(grader, ScoredGrader) else 1.0
    outcome, score = _scored(verdict, threshold)
    return Grade(
        grader.type,
        outcome,
        printable(verdict.details),
        grader.severity,
        duration_ms,
        verdict.usage,
        verdict.question,
        verdict.violation,
        verdict.retryable,
        with_strings_edited(verdict.mismatches, printable),
        score,
        grader.weight,
        threshold,
        full_details=printable(verdict.details.full) if isinstance(verdict.details, Abridged) else "",
        failed_tests=verdict.failed_tests and tuple(map(printable, verdict.failed_tests)),
        criteria=verdict.criteria and with_strings_edited(verdict.criteria, printable),
    )


def _scored(verdict: Verdict, threshold: float) -> tuple[Outcome, float | None]:
    """The outcome and score. A violation earns nothing, nor does a failure that claims a full score.

    A score of NaN is that of a failure whose partial credit could not be measured.
    """
    if verdict.outcome != "failed" or verdict.violation or verdict.score is None:
        return verdict.outcome, SCORE_OF[verdict.outcome]
    if not 0 < verdict.score < 1:
        return "failed", None if isnan(verdict.score) else 0.0
    reached = threshold < 1 and verdict.score >= threshold * (1 - _ROUNDING)
    return "passed" if reached else "failed", verdict.score
