"""Checks that the user writes in Python."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from pydantic import Field

from bonsai_eval.core.spec import Mistake
from bonsai_eval.graders.base import Evidence
from bonsai_eval.graders.verifier import Finding, Role, VerifyingGrader
from bonsai_eval.workspace.user_code import Reference, missing_module

if TYPE_CHECKING:
    from bonsai_eval.worlds.definition import World


class Python(VerifyingGrader):
    type: Literal["python"]
    entry: Reference
    parameters: dict[str, Any] = Field(default_factory=dict)
    timeout_secs: Annotated[int, Field(gt=0, le=86_400)] = 60

    def mistakes(self, folder: Path) -> Iterator[Mistake]:
        return missing_module("entry", self.entry, folder)

    def entries(self) -> list[str]:
        return [self.entry]

    def claims(self, folder: Path, world: "World[Any] | None", *, trust_code: bool) -> list[tuple[Role, str]]:
        from bonsai_eval.graders.python_checks import check_parameters, load_checks

        checks = load_checks(self.entry, folder, trust_code=trust_code)
        check_parameters(self.entry, checks, self.parameters)
        return [(check.role, check.claim) for check in checks]

    def findings(self, evidence: Evidence) -> Iterator[Finding]:
        from bonsai_eval.graders.python_checks import load_checks
        from bonsai_eval.graders.python_run import Checking

        # No trial starts before `claims` has found the code trusted.
        checks = load_checks(self.entry, evidence.folder, trust_code=True)
        return map(Checking(checks, self.parameters, self.timeout_secs, evidence).finding, checks)
