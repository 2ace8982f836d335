"""Checks on which files the agent changed."""

from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import Literal

from pydantic import Field

from bonsai_eval.core.spec import Mistake, SafePath
from bonsai_eval.graders.base import Evidence, Grader, Verdict
from bonsai_eval.graders.showing import named


class ChangedFiles(Grader):
    type: Literal["changed-files"]
    exact: list[SafePath] | None = None
    required: list[SafePath] = Field(default_factory=list)
    forbidden: list[SafePath] = Field(default_factory=list)

    def mistakes(self, folder: Path) -> Iterator[Mistake]:
        yield from self._contradictions("required", "forbidden")
        yield from self._contradictions("exact", "forbidden")
        if self.exact is None:
            yield from self._needs_one_of("exact", "required", "forbidden")
            return
        for index, path in enumerate(self.required):
            if path not in self.exact:
                cause = f"`{path}` is required but is not in `exact`, so no trial could pass"
                yield Mistake(("required", index), cause, "add it to `exact`")

    def grade(self, evidence: Evidence) -> Verdict:
        changed = set(evidence.changed_files)
        return Verdict.of(list(self._failures(changed)), f"changed: {named(changed)}")

    def _failures(self, changed: set[str]) -> Iterator[str]:
        if self.exact is not None and changed != (exact := set(self.exact)):
            yield (
                f"expected changes to exactly: {named(exact)}; actual: {named(changed)} "
                f"(unexpected: {named(changed - exact)}; unchanged: {named(exact - changed)})"
            )
        if unchanged := set(self.required) - changed:
            yield f"expected changes to: {named(unchanged)}; actual: {named(changed)}"
        for forbidden in self.forbidden:
            if found := [path for path in changed if PurePosixPath(path).is_relative_to(forbidden)]:
                yield f"expected no change to: {forbidden}; actual: {named(found)}"
