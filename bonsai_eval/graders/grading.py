"""Applying a task's graders to one trial."""

import time
from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING

from bonsai_eval.core.cancel import Cancelled
from bonsai_eval.core.errors import BonsaiError
from bonsai_eval.core.text import printable
from bonsai_eval.core.trial import Grade
from bonsai_eval.graders.base import Evidence, Grader, Verdict
from bonsai_eval.graders.patterns import TooSlow
from bonsai_eval.graders.versions import is_met

if TYPE_CHECKING:
    from bonsai_eval.workspace.sandbox.isolation import Isolation


def missing_programs(graders: Sequence[Grader], isolation: "Isolation") -> frozenset[str]:
    """Call this before the agent starts, so that nothing it does can make a trial inconclusive."""
    return frozenset(
        program for grader in graders for program in grader.missing_programs(partial(is_met, isolation))
    )


def grade_all(graders: Sequence[Grader], evidence: Evidence) -> tuple[Grade, ...]:
    """Grades in declared order. Commands run last, since they may change what the others look at."""
    order = sorted(range(len(graders)), key=lambda index: graders[index].runs_commands)
    grades = {index: _grade(graders[index], evidence) for index in order}
    return tuple(grades[index] for index in range(len(graders)))


def _grade(grader: Grader, evidence: Evidence) -> Grade:
    evidence.cancel.check()
    started = time.monotonic()
    try:
        verdict = grader.grade(evidence)
    except Cancelled:
        raise
    except TooSlow as error:
        verdict = Verdict("failed", str(error))
    except BonsaiError as error:
        verdict = Verdict("inconclusive", str(error))
    except Exception as error:
        verdict = Verdict("inconclusive", f"the grader crashed: {type(error).__name__}: {error}")
    duration_ms = round(1000 * (time.monotonic() - started))
    return Grade(
        grader.type,
        verdict.outcome,
        printable(verdict.details),
        grader.severity,
        duration_ms,
        verdict.usage,
        verdict.question,
    )
