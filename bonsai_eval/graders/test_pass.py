"""The `test-pass` grader, which runs a command on the agent's work. `testing/` decides the verdict."""

import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Literal

from pydantic import Field

from bonsai_eval.core.errors import BonsaiError
from bonsai_eval.core.spec import Count, Mistake, NonBlank, PathOrRevision, Revision, SafePath, no_items
from bonsai_eval.graders.base import Evidence, ScoredGrader, Verdict
from bonsai_eval.graders.details import named
from bonsai_eval.graders.protected import PathPattern
from bonsai_eval.tree import kind_of
from bonsai_eval.workspace.changes import overlay_folder
from bonsai_eval.workspace.fixture import check_fixture, survey


class TestPass(ScoredGrader):
    reads = frozenset({"changes", "worktree"})
    checks = "that a command passes"
    runs_commands = True

    type: Literal["test-pass"] = Field(
        description="Runs a command, usually the tests, on the agent's work. Its score is the share of tests "
        "that pass, with the starting state's tests put back. Deleted and newly skipped tests do not pass, "
        "and added ones earn nothing. A run that is cut short, or that fails with no failing test, scores 0. "
        "So does a failed command with another step after its tests, such as a linter, which therefore "
        "cannot have a `threshold`."
    )
    command: NonBlank = Field(description="A shell command, run in the worktree. It must exit 0.")
    timeout_secs: Count = Field(
        default=30, description="The command's time limit. Running out fails the trial."
    )
    hidden: PathOrRevision | None = Field(
        default=None,
        description="Files that are laid over the worktree before the command runs: a folder, relative to "
        "the suite file, or `paths` of a commit. The agent never sees them.",
    )
    must_pass: list[NonBlank] = Field(
        default_factory=no_items, description="Tests that must appear in the results and pass."
    )
    must_pass_list: NonBlank | None = Field(
        default=None,
        description="More tests for `must_pass`, kept in a file of lists beside the suite: `FILE#NAME`.",
    )
    only_named: bool = Field(
        default=False,
        description="Only the tests of `must_pass` decide, as the starting state and `hidden` have them. "
        "Others may fail, so the exit status does not count.",
    )
    inline_tests: list[SafePath] = Field(
        default_factory=no_items,
        description="Rust source files in `hidden` of which only the tests are taken. They replace the tests "
        "in the agent's version of the file.",
    )
    results: Literal["junit", "go-json", "libtest", "unittest", "tap"] = Field(
        default="junit",
        description="The format of the results for `must_pass`, if the runner is not a known one. `junit` "
        "is read from the file $BONSAI_JUNIT, and the others from the output.",
    )
    editable_tests: list[PathPattern] = Field(
        default_factory=no_items,
        description="Gitignore patterns for the tests and runner settings that the task means the agent to "
        "change. For any others, the starting state's versions must pass too.",
    )
    requires: list[NonBlank] = Field(
        default_factory=no_items,
        description="Programs that the command needs but does not name, such as `cargo` or `node>=22.18`. "
        "If one is missing, the grade is inconclusive.",
    )

    def mistakes(self, folder: Path) -> Iterator[Mistake]:
        if "\0" in self.command:
            yield Mistake(("command",), "a command cannot hold a NUL character", "remove it")
        if self.threshold < 1 and not self.only_named:
            from bonsai_eval.graders.testing.commands import TestCommand

            command = TestCommand.read(self.command, lambda _: None)
            is_own_runner = "results" in self.model_fields_set
            if step := command.step_after_tests or (is_own_runner and command.step_after_unknown_runner):
                cause = f"once a test fails, the command no longer shows whether `{step}` passes"
                yield Mistake(("threshold",), cause, "move that step to a `test-pass` grader of its own")
        if isinstance(self.hidden, Revision):
            if "." in self.hidden.paths:
                cause = "must name the tests, or the commit's own solution would be laid over the agent's"
                yield Mistake(("hidden", "paths"), cause, 'write them as `paths = ["tests"]`')
        elif self.hidden == ".":
            yield Mistake(("hidden",), "this is the suite's own folder", "name a folder inside it")
        elif self.hidden and not os.path.isdir(folder / self.hidden):
            cause = f"there is no folder `{self.hidden}`"
            yield Mistake(("hidden",), cause, "give its path from the suite file's folder")
        elif self.hidden:
            # A link that leads out would dangle in the worktree, and its tests would silently not run.
            for cause in check_fixture(folder / self.hidden, called="hidden folder"):
                yield Mistake(("hidden",), cause, "keep only files, folders and inner links there")
        if self.inline_tests and not self.hidden:
            yield Mistake(("inline_tests",), "these are files of `hidden`, which is not set", "set it")
        try:
            has_names = bool(self.named_tests(folder))
        except BonsaiError as error:
            yield Mistake(("must_pass_list",), str(error))
            return
        if "results" in self.model_fields_set and not has_names:
            yield Mistake(("results",), "results are read only for `must_pass`", "name the tests there")
        if self.only_named and not has_names:
            yield Mistake(("only_named",), "no test is named, so any answer would pass", "set `must_pass`")

    def named_tests(self, folder: Path) -> list[str]:
        """`must_pass`, with the tests of `must_pass_list`."""
        if not self.must_pass_list:
            return self.must_pass
        from bonsai_eval.graders.testing.lists import listed_tests

        file, _, name = self.must_pass_list.rpartition("#")
        if not file:
            raise BonsaiError("it names no list; write it as `FILE#NAME`")
        return [*self.must_pass, *listed_tests(folder / file, name)]

    def _list_files(self, folder: Path) -> list[Path]:
        return [folder / self.must_pass_list.rpartition("#")[0]] if self.must_pass_list else []

    def shared_files(self, folder: Path) -> dict[Path, list[str]]:
        return {file: sorted(self.named_tests(folder)) for file in self._list_files(folder)}

    def files(self, folder: Path) -> list[Path]:
        files = self._list_files(folder)
        if isinstance(self.hidden, str):
            hidden = folder / self.hidden
            files += (hidden / path for path, status in survey(hidden).items() if kind_of(status) != "folder")
        return files

    def private_paths(self, folder: Path) -> list[Path]:
        return self._list_files(folder) + ([folder / self.hidden] if isinstance(self.hidden, str) else [])

    def revisions(self) -> dict[str, Revision]:
        return {"hidden": self.hidden} if isinstance(self.hidden, Revision) else {}

    def hidden_folders(self, folder: Path) -> tuple[Path, ...]:
        if isinstance(self.hidden, Revision):
            return (overlay_folder(folder, self.hidden.rev),)
        return (folder / self.hidden,) if self.hidden else ()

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
        from bonsai_eval.graders.testing.verdict import Grading

        return Grading(self, evidence).grade()
