"""Running a user's checks on one trial."""

import re
import reprlib
import traceback
from collections.abc import Sequence
from functools import cached_property
from typing import Any

from bonsai_eval.core.cancel import Cancelled
from bonsai_eval.core.trial import Outcome
from bonsai_eval.graders.base import Evidence
from bonsai_eval.graders.python_checks import Check, Equal, Observed
from bonsai_eval.graders.python_control import Solved, solution_is_known, with_solution
from bonsai_eval.graders.verifier import Finding
from bonsai_eval.workspace.user_calls import Overdue, call_bounded
from bonsai_eval.workspace.user_code import describe

CRASHED = "the check crashed"

_PLAIN_TYPES = (type(None), bool, int, float, str, list, dict)
_WRONG_CALL = re.compile(r"\(\) (missing|takes|got) |is not callable")
# Libraries whose errors for malformed text are not ValueErrors.
_PARSERS = ("_csv", "configparser", "jsonschema", "re", "ruamel", "sqlite3", "xml", "yaml")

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
        trial = Observed(self._evidence, self._world)
        answer = self._answer(check, trial)
        outcome, details = self._blame(answer, trial) if isinstance(answer, Exception) else answer
        return Finding(check.role, check.claim, outcome, details, "reply" in trial.texts_read)

    def _blame(self, error: Exception, trial: Observed[Any]) -> tuple[Outcome, str]:
        """An error about the agent's data is its failure, unless the task's solution trips the check too."""
        raised = describe(error, self._evidence.folder)
        if _is_about_data(error):
            if self._solution_passes:
                return "failed", f"the check passes on the task's `mock`, but here it raised {raised}"
            if trial.texts_read and not solution_is_known(self._evidence):
                return "failed", f"the check could not read the agent's work: it raised {raised}"
        return "inconclusive", f"{CRASHED}: {raised}; mend it, then `regrade`"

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
    if [frame.filename for frame in traceback.extract_tb(error.__traceback__)[-1:]] == ["<string>"]:
        return True  # It was raised by text that the check gave to `exec` or `eval`.
    if isinstance(error, AttributeError):  # Such as `get` on a list, where a dict was due.
        real_name = any(hasattr(kind, error.name or "") for kind in _PLAIN_TYPES)
        return bool(error.name) and (error.obj is None or (real_name and type(error.obj) in _PLAIN_TYPES))
    if isinstance(error, TypeError):
        return not _WRONG_CALL.search(str(error))
    kinds = ArithmeticError | AssertionError | LookupError | RecursionError | StopIteration | ValueError
    return isinstance(error, kinds | SyntaxError) or type(error).__module__.partition(".")[0] in _PARSERS


def _weigh(answer: object) -> tuple[Outcome, str]:
    """Nothing passes for being truthy: a message or a list of problems would."""
    if isinstance(answer, Equal):
        details = f"expected {_brief.repr(answer.expected)}; actual {_brief.repr(answer.actual)}"
        return "passed" if answer.expected == answer.actual else "failed", details
    if isinstance(answer, bool):
        return ("passed", "") if answer else ("failed", "expected True; actual False")
    kind = "None" if answer is None else f"a {type(answer).__name__}"
    return "inconclusive", f"it returned {kind}, and so checks nothing: return `Equal(...)`, True or False"
