"""Running a command, usually the tests, on the agent's work."""

import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import ClassVar, Literal

from pydantic import Field

from bonsai_eval.core.cancel import Cancelled
from bonsai_eval.core.spec import Count, Mistake, NonBlank, SafePath
from bonsai_eval.core.text import count
from bonsai_eval.graders.base import Evidence, Grader, Verdict
from bonsai_eval.graders.excerpt import excerpt
from bonsai_eval.graders.results.cases import MAX_RESULT_BYTES, Case, Unreadable, not_passing
from bonsai_eval.graders.showing import named
from bonsai_eval.workspace.fixture import check_fixture, survey
from bonsai_eval.workspace.sandbox.base import Command, Finished
from bonsai_eval.workspace.tree import kind_of

# The user's shell may not exist inside a container.
_IN_SHELL = 'test -x "$0" && exec "$0" -c "$1"; exec /bin/sh -c "$1"'
_MAX_SECONDS = 7 * 24 * 3600
_EXIT_MEANINGS = {126: " (a program could not be run)", 127: " (a program was not found)"}


class TestPass(Grader):
    runs_commands: ClassVar[bool] = True

    type: Literal["test-pass"]
    command: NonBlank
    timeout_secs: Count = 30
    hidden: SafePath | None = None
    must_pass: list[NonBlank] = Field(default_factory=list)
    results: Literal["junit", "go-json", "libtest", "unittest", "tap"] = "junit"
    requires: list[NonBlank] = Field(default_factory=list)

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

    def missing_programs(self, installed: Callable[[str], bool]) -> set[str]:
        from bonsai_eval.graders.programs import lacking

        return lacking(self.command, installed) | {
            program for program in self.requires if not installed(program)
        }

    def grade(self, evidence: Evidence) -> Verdict:
        if missing := self.missing_programs(lambda program: program not in evidence.missing_programs):
            return Verdict("inconclusive", f"`{self.command}` needs {named(missing)}: not found on PATH")
        workspace = evidence.workspace
        workspace.end_commands()
        if self.hidden:
            workspace.overlay(evidence.folder / self.hidden)
        try:
            return self._run(evidence)
        finally:
            workspace.end_commands()

    def _run(self, evidence: Evidence) -> Verdict:
        sandbox = evidence.workspace.sandbox
        junit = f"junit-{os.urandom(8).hex()}.xml"  # Nobody can have put a file there.
        seconds = min(max(self.timeout_secs, 1), _MAX_SECONDS)
        reads_output = bool(self.must_pass) and self.results != "junit"
        command = Command(
            ["/bin/sh", "-c", _IN_SHELL, os.environ.get("SHELL") or "/bin/sh", self.command],
            timeout=seconds,
            env={"BONSAI_JUNIT": f"{sandbox.scratch_inside}/{junit}"},
            max_output=MAX_RESULT_BYTES if reads_output else 200_000,
            split_stderr=reads_output,
        )
        finished = evidence.workspace.run(command, evidence.cancel)
        if finished.cancelled:
            raise Cancelled
        if finished.timed_out:
            failures = [f"`{self.command}` did not end within {seconds} s"]
        elif (code := finished.exit_code) != 0:
            failures = [
                f"expected `{self.command}` to exit 0; actual: {code}{_EXIT_MEANINGS.get(code or 0, '')}"
            ]
        else:
            failures = self._not_passing(finished, sandbox.scratch / junit)
        if failures:
            places = {sandbox.root: ".", sandbox.scratch_inside: "<scratch>", junit: "junit.xml"}
            failures += excerpt(f"{finished.output}\n{finished.stderr}", places)
        also = f", and {count(len(self.must_pass), 'named test')} passed" if self.must_pass else ""
        return Verdict.of(failures, f"`{self.command}` exited 0{also}")

    def _not_passing(self, finished: Finished, junit: Path) -> list[str]:
        if not self.must_pass:
            return []
        try:
            return not_passing(self.must_pass, self._cases(finished, junit))
        except Unreadable as error:
            return [f"expected {named(self.must_pass)} to pass; actual: {error}"]

    def _cases(self, finished: Finished, junit: Path) -> Iterator[Case]:
        from bonsai_eval.graders.results.junit import read_junit
        from bonsai_eval.graders.results.printed import PARSERS

        if self.results == "junit":
            return read_junit(junit)
        if finished.truncated:
            raise Unreadable(f"the output is over the limit of {MAX_RESULT_BYTES >> 20} MiB")
        return PARSERS[self.results](f"{finished.output}\n{finished.stderr}")
