"""Checks that the user writes in Python."""

import inspect
import reprlib
from collections.abc import Iterator
from copy import deepcopy
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field

from bonsai_eval.core.cancel import Cancelled
from bonsai_eval.core.errors import BonsaiError
from bonsai_eval.core.spec import Mistake
from bonsai_eval.core.text import suggest
from bonsai_eval.core.trial import Outcome
from bonsai_eval.graders.base import Evidence
from bonsai_eval.graders.python_checks import Check, Equal, Observed, Verifier
from bonsai_eval.graders.verifier import Finding, Role, VerifyingGrader
from bonsai_eval.workspace.user_code import (
    Overdue,
    Reference,
    call_bounded,
    describe,
    load_object,
    missing_module,
    source_of,
)
from bonsai_eval.worlds.definition import World

CRASHED = "the check crashed"

# Unlike `repr`, this sorts sets and has bounds.
_brief = reprlib.Repr()
_brief.maxstring = _brief.maxother = 400
_brief.maxlist = _brief.maxtuple = _brief.maxset = _brief.maxdict = 20


class Python(VerifyingGrader):
    type: Literal["python"]
    entry: Reference
    parameters: dict[str, Any] = Field(default_factory=dict)
    timeout_secs: Annotated[int, Field(gt=0, le=86_400)] = 60

    def mistakes(self, folder: Path) -> Iterator[Mistake]:
        return missing_module("entry", self.entry, folder)

    def files(self, folder: Path) -> list[Path]:
        source = source_of(self.entry, folder)
        return [source] if source else []

    def claims(self, folder: Path, world: World[Any] | None, *, trust_code: bool) -> list[tuple[Role, str]]:
        checks = self._checks(folder, trust_code)
        taken = dict.fromkeys(name for check in checks for name in self._parameters_of(check))
        for name in self.parameters:
            if name not in taken:
                offered = (
                    n for check in checks for n in list(inspect.signature(check.function).parameters)[1:]
                )
                fix = suggest(name, dict.fromkeys(offered))
                raise BonsaiError(f"no check of `{self.entry}` takes the parameter `{name}`; {fix}")
        for check in checks:
            try:
                inspect.signature(check.function).bind(None, **self._parameters_of(check))
            except TypeError as error:
                fix = "a check takes the trial, and then any of the grader's `parameters`"
                raise BonsaiError(f"`{self.entry}`: `{check.claim}`: {error}; {fix}") from None
        return [(check.role, check.claim) for check in checks]

    def findings(self, evidence: Evidence) -> Iterator[Finding]:
        # No trial starts before `claims` has found the code trusted.
        world = evidence.world.load(evidence.folder, trust_code=True) if evidence.world else None
        for check in self._checks(evidence.folder, True):
            yield Finding(check.role, check.claim, *self._run(check, Observed(evidence, world), evidence))

    def _checks(self, folder: Path, trust_code: bool) -> list[Check]:
        found = load_object(self.entry, folder, trust_code=trust_code)
        if isinstance(found, Verifier):
            return found.checks
        if not callable(found) or inspect.isclass(found) or inspect.isbuiltin(found):
            raise BonsaiError(f"`{self.entry}` is neither a function nor a `bonsai_eval.authoring.Verifier`")
        return [Check("outcome", found)]

    def _parameters_of(self, check: Check) -> dict[str, Any]:
        names = inspect.signature(check.function).parameters
        takes_all = any(parameter.kind is parameter.VAR_KEYWORD for parameter in names.values())
        return {key: deepcopy(value) for key, value in self.parameters.items() if takes_all or key in names}

    def _run(self, check: Check, trial: Observed[Any], evidence: Evidence) -> tuple[Outcome, str]:
        try:
            return call_bounded(
                lambda: _weigh(check.function(trial, **self._parameters_of(check))),
                self.timeout_secs,
                evidence.cancel,
            )
        except Cancelled:
            raise
        except Overdue as error:
            return "failed", str(error)
        except Exception as error:
            return "inconclusive", f"{CRASHED}: {describe(error, evidence.folder)}"


def _weigh(answer: object) -> tuple[Outcome, str]:
    """Nothing passes for being truthy: a message or a list of problems would."""
    if isinstance(answer, Equal):
        details = f"expected {_brief.repr(answer.expected)}; actual {_brief.repr(answer.actual)}"
        return "passed" if answer.expected == answer.actual else "failed", details
    if isinstance(answer, bool):
        return ("passed", "") if answer else ("failed", "expected True; actual False")
    kind = "None" if answer is None else f"a {type(answer).__name__}"
    return "inconclusive", f"it returned {kind}, and so checks nothing: return `Equal(...)`, True or False"
