"""The `changed-files` grader, which checks which files the agent added, modified or deleted."""

from collections.abc import Iterator
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Literal

from pydantic import Field

from bonsai_eval.core.spec import Mistake, SafePath, no_items
from bonsai_eval.core.text import filled
from bonsai_eval.graders.base import Evidence, Failure, Grader, Verdict
from bonsai_eval.graders.details import mismatch, named
from bonsai_eval.workspace.ignore import is_disposable


class ChangedFiles(Grader):
    reads = frozenset({"changes"})
    checks = "which files changed"

    type: Literal["changed-files"] = Field(
        description="Checks which files the agent added, modified or deleted."
    )
    exact: list[SafePath] | None = Field(
        default=None, description="The files that must change, and no others. `[]` allows no change."
    )
    required: list[SafePath] = Field(default_factory=no_items, description="Files that must change.")
    forbidden: list[SafePath] = Field(
        default_factory=no_items,
        description="Files or folders that must not change. `*` matches any text, and `**/` any folders.",
    )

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

    def forbidden_paths(self) -> list[str]:
        return ["."] if self.exact == [] else self.forbidden

    def grade(self, evidence: Evidence) -> Verdict:
        changes = evidence.agent_result.changes
        ignored = {change.name for change in changes if change.ignored and not change.is_folder}
        # An ignored file counts only where the grader names it.
        changed = set(evidence.changed_files) | ignored.intersection([*self.required, *(self.exact or ())])
        failures: list[Failure] = []
        violations = list(self._violations(changed | ignored))
        if self.exact is not None and changed != (exact := set(self.exact)):
            # An extra new file is no violation: an agent that was cut short might have removed it later.
            added = {change.name for change in changes if change.before is None} if exact else set()
            lists = map(named, (changed, changed - exact, exact - changed))
            found = filled("{} (unexpected: {}; unchanged: {})", *lists)
            failure = mismatch(filled("changes to exactly: {}", named(exact)), found)
            (violations if changed - exact - added else failures).append(failure)
        if unchanged := set(self.required) - changed:
            failures.append(mismatch(filled("changes to: {}", named(unchanged)), named(changed)))
        return Verdict.of(failures, filled("changed: {}", named(changed)), violations)

    def _violations(self, changed: set[str]) -> Iterator[Failure]:
        for forbidden in self.forbidden:
            if found := [path for path in changed if _covers(forbidden, path)]:
                yield mismatch(f"no change to: {forbidden}", named(found))


def _covers(forbidden: str, path: str) -> bool:
    """Whether `forbidden` names the path or a folder above it. `*` is any text, and `**/` any folders."""
    head, deep, rest = forbidden.partition("**/")
    if deep:
        return _covers(head + rest, path) or _covers(f"{head}*/{rest}", path)
    pattern = forbidden.replace("[", "[[]").replace("?", "[?]")
    return fnmatchcase(path, pattern) or fnmatchcase(path, f"{pattern}/*")
