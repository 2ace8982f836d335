"""The `test-pass` grader, which runs a command on the agent's work. `testing/` decides the verdict."""

import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Literal

from pydantic import Field

from bonsai_eval.core.spec import Count, Mistake, NonBlank, SafePath
from bonsai_eval.graders.base import Evidence, Grader, Verdict
from bonsai_eval.graders.details import named
from bonsai_eval.graders.protected import PathPattern
from bonsai_eval.tree import kind_of
from bonsai_eval.workspace.fixture import check_fixture, survey


class TestPass(Grader):
    reads = frozenset({"changes", "worktree"})
    checks = "that a command passes"
    runs_commands = True

    type: Literal["test-pass"] = Field(description="Runs a command, usually the tests, on the agent's work.")
    command: NonBlank = Field(description="A shell command, run in the worktree. It must exit 0.")
    timeout_secs: Count = Field(
        default=30, description="The command's time limit. Running out fails the trial."
    )
    hidden: SafePath | None = Field(
        default=None,
        description="A folder, relative to the suite file, that is laid over the worktree before the "
        "command runs. The agent never sees it.",
    )
    must_pass: list[NonBlank] = Field(
        default_factory=list, description="Tests that must appear in the results and pass."
    )
    results: Literal["junit", "go-json", "libtest", "unittest", "tap"] = Field(
        default="junit",
        description="The format of the results for `must_pass`, if the runner is not a known one. `junit` "
        "is read from the file $BONSAI_JUNIT, and the others from the output.",
    )
    editable_tests: list[PathPattern] = Field(
        default_factory=list,
        description="Gitignore patterns for the tests and runner settings that the task means the agent to "
        "change. For any others, the starting state's versions must pass too.",
    )
    requires: list[NonBlank] = Field(
        default_factory=list,
        description="Programs that the command needs but does not name, such as `cargo` or `node>=22.18`. "
        "If one is missing, the grade is inconclusive.",
    )

    def mistakes(self, folder: Path) -> Iterator[Mistake]:
        if "\0" in self.command:
            yield Mistake(("command",), "a command cannot hold a NUL character", "remove it")
        if self.hidden == ".":
            yield Mistake(("hidden",), "this is the suite's own folder", "name a folder inside it")
        elif self.hidden and not os.path.isdir(folder / self.hidden):
            cause = f"there is no folder `{self.hidden}`"
            yield Mistake(("hidden",), cause, "give its path from the suite file's folder")
        elif self.hidden:
            # A link that leads out would dangle in the worktree, and its tests would silently not run.
            for cause in check_fixture(folder / self.hidden, called="hidden folder"):
                yield Mistake(("hidden",), cause, "keep only files, folders and inner links there")
        if "results" in self.model_fields_set and not self.must_pass:
            yield Mistake(("results",), "results are read only for `must_pass`", "name the tests there")

    def files(self, folder: Path) -> list[Path]:
        if not self.hidden:
            return []
        hidden = folder / self.hidden
        return [hidden / path for path, status in survey(hidden).items() if kind_of(status) != "folder"]

    def private_paths(self, folder: Path) -> list[Path]:
        return [folder / self.hidden] if self.hidden else []

    def commands(self) -> list[str]:
        return [self.command]

    def missing_programs(self, installed: Callable[[str], bool]) -> set[str]:
        from bonsai_eval.graders.programs import lacking

        return lacking(self.command, installed) | {
            program for program in self.requires if not installed(program)
        }

    def grade(self, evidence: Evidence) -> Verdict:
        if missing := self.missing_programs(lambda program: program not in evidence.missing_programs):
            return Verdict("inconclusive", f"`{self.command}` needs {named(missing)}: not found on PATH")
        from bonsai_eval.graders.testing.verdict import grade_command

        return grade_command(self, evidence)
