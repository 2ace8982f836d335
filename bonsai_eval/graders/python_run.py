"""Running a user's checks on one trial."""

import reprlib
from collections.abc import Sequence
from functools import cached_property
from typing import Any

from bonsai_eval.core.cancel import Cancelled
from bonsai_eval.core.trial import Outcome
from bonsai_eval.graders.base import Evidence
from bonsai_eval.graders.python_checks import Check, Equal, Observed
from bonsai_eval.graders.python_control import Solved, with_solution
from bonsai_eval.graders.verifier import Finding
from bonsai_eval.workspace.user_calls import Overdue, call_bounded
from bonsai_eval.workspace.user_code import describe
from bonsai_eval.worlds.blame import is_not_found

CRASHED = "the check crashed"

# Unlike `repr`, this sorts sets and has bounds.
_brief = reprlib.Repr()
_brief.maxstring = _brief.maxother = 400
_brief.maxlist = _brief.maxtuple = _brief.maxset = _brief.maxdict = 20


class Checking:
    def __init__(
        self, checks: Sequence[Check], parameters: dict[str, Any], seconds: int, evidence: Evidence
    ) -> None:
        self._checks, self._parameters, self._seconds, self._evidence = checks, parameters, seconds, evidence
        self._world = evidence.world.load(evidence.folder, trust_code=True) if evidence.world else None

    def finding(self, check: Check) -> Finding:
        answer = self._answer(check, Observed(self._evidence, self._world))
        if not isinstance(answer, Exception):
            return Finding(check.role, check.claim, *answer)
        raised = describe(answer, self._evidence.folder)
        if _is_about_data(answer) and self._solution_passes:
            details = f"the check passes on the task's `mock`, but here it raised {raised}"
            return Finding(check.role, check.claim, "failed", details)
        return Finding(check.role, check.claim, "inconclusive", f"{CRASHED}: {raised}")

    @cached_property
    def _solution_passes(self) -> bool:
        """Then the verifier works, and it is the agent's result that lacks what a check looks for."""
        if (solved := with_solution(self._evidence)) is None:
            return False
        evidence, written = solved
        answers = (self._answer(check, Solved(evidence, self._world, written)) for check in self._checks)
        return all(not isinstance(answer, Exception) and answer[0] == "passed" for answer in answers)

    def _answer(self, check: Check, trial: Observed[Any]) -> tuple[Outcome, str] | Exception:
        try:
            return call_bounded(
                lambda: _weigh(check.function(trial, **check.taken_from(self._parameters))),
                self._seconds,
                self._evidence.cancel,
            )
        except Cancelled:
            raise
        except Overdue as error:
            return "failed", str(error)
        except Exception as error:
            return error


def _is_about_data(error: Exception) -> bool:
    """Unlike a misspelt name or an outage, which a right answer could run into as well."""
    return is_not_found(error) or isinstance(error, ArithmeticError | AssertionError | ValueError)


def _weigh(answer: object) -> tuple[Outcome, str]:
    """Nothing passes for being truthy: a message or a list of problems would."""
    if isinstance(answer, Equal):
        details = f"expected {_brief.repr(answer.expected)}; actual {_brief.repr(answer.actual)}"
        return "passed" if answer.expected == answer.actual else "failed", details
    if isinstance(answer, bool):
        return ("passed", "") if answer else ("failed", "expected True; actual False")
    kind = "None" if answer is None else f"a {type(answer).__name__}"
    return "inconclusive", f"it returned {kind}, and so checks nothing: return `Equal(...)`, True or False"
