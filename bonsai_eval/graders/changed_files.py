"""Checks on which files the agent changed."""

from collections.abc import Iterator
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Literal

from pydantic import Field

from bonsai_eval.core.spec import Mistake, SafePath
from bonsai_eval.graders.base import Evidence, Grader, Verdict
from bonsai_eval.graders.details import named
from bonsai_eval.workspace.ignore import is_disposable


class ChangedFiles(Grader):
    type: Literal["changed-files"]
    exact: list[SafePath] | None = None
    required: list[SafePath] = Field(default_factory=list)
    forbidden: list[SafePath] = Field(default_factory=list)

    def mistakes(self, folder: Path) -> Iterator[Mistake]:
        yield from self._contradictions("required", "forbidden")
        yield from self._contradictions("exact", "forbidden")
        for index, path in enumerate(self.forbidden):
            if any(map(is_disposable, path.split("/"))):
                cause = f"caches and `.git` are discarded before grading, so `{path}` could never fail"
                yield Mistake(("forbidden", index), cause, "remove it")
        if self.exact is None:
            yield from self._needs_one_of("exact", "required", "forbidden")
            return
        for index, path in enumerate(self.required):
            if path not in self.exact:
                cause = f"`{path}` is required but is not in `exact`, so no trial could pass"
                yield Mistake(("required", index), cause, "add it to `exact`")

    def grade(self, evidence: Evidence) -> Verdict:
        changes = evidence.agent_result.changes
        ignored = {change.name for change in changes if change.ignored and not change.is_folder}
        # An ignored file counts only where the grader names it.
        changed = set(evidence.changed_files) | ignored.intersection([*self.required, *(self.exact or ())])
        failures: list[str] = []
        violations = list(self._violations(changed | ignored))
        if self.exact is not None and changed != (exact := set(self.exact)):
            # A new file may be scratch work, which an agent that was cut short would have removed.
            added = {change.name for change in changes if change.before is None} if exact else set()
            (violations if changed - exact - added else failures).append(
                f"expected changes to exactly: {named(exact)}; actual: {named(changed)} "
                f"(unexpected: {named(changed - exact)}; unchanged: {named(exact - changed)})"
            )
        if unchanged := set(self.required) - changed:
            failures.append(f"expected changes to: {named(unchanged)}; actual: {named(changed)}")
        return Verdict.of(failures, f"changed: {named(changed)}", violations)

    def _violations(self, changed: set[str]) -> Iterator[str]:
        for forbidden in self.forbidden:
            if found := [path for path in changed if _covers(forbidden, path)]:
                yield f"expected no change to: {forbidden}; actual: {named(found)}"


def _covers(forbidden: str, path: str) -> bool:
    """A file, a folder above it, or a pattern in which `*` is any text and `**/` is any folders."""
    head, deep, rest = forbidden.partition("**/")
    if deep:
        return _covers(head + rest, path) or _covers(f"{head}*/{rest}", path)
    pattern = forbidden.replace("[", "[[]").replace("?", "[?]")
    return fnmatchcase(path, pattern) or fnmatchcase(path, f"{pattern}/*")
