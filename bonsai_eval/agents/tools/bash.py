"""The `bash` tool: a shell command in the trial's sandbox."""

from functools import partial
from typing import Annotated

from pydantic import Field

from bonsai_eval.agents.tools.base import (
    Access,
    Arguments,
    Invocation,
    Output,
    Refused,
    Tool,
    exists,
    is_inside,
    locate,
)
from bonsai_eval.core.cancel import Cancelled
from bonsai_eval.core.policy import Autonomy
from bonsai_eval.core.text import well_formed
from bonsai_eval.sandbox.base import Command, Finished
from bonsai_eval.workspace.workspace import AgentWorkspace

MAX_COMMAND_BYTES = 100_000  # Linux passes no argument of more than 128 KiB.
_DEFAULT_SECS = 45
# Models write for bash, which a container image may lack.
_LAUNCH = 'command -v bash >/dev/null && exec bash -c -- "$1"; exec sh -c -- "$1"'


class BashArguments(Arguments):
    command: Annotated[str, Field(min_length=1)]
    timeout: Annotated[int, Field(ge=1, le=900, description="Seconds")] = _DEFAULT_SECS
    workdir: str | None = None
    parallel: Annotated[bool, Field(description="May run beside other parallel commands")] = False
    run_in_background: Annotated[bool, Field(description="For servers; output goes to a log")] = False
    interactive: bool = False


class BashTool(Tool[BashArguments]):
    name = "bash"
    description = (
        "Run a shell command, such as a build or tests. Each starts afresh in the project root, with no "
        "terminal or input. Long output is cut in the middle. Some commands may be denied. "
        "Use the other tools to read, search and change files."
    )
    effect = "command-execution"
    arguments = BashArguments

    def __init__(
        self,
        workspace: AgentWorkspace,
        autonomy: Autonomy,
        own_programs: bool,
        skills_folder: str | None = None,
    ) -> None:
        self._workspace, self._skills_folder = workspace, skills_folder
        self._autonomy, self._own_programs = autonomy, own_programs

    def access(self, arguments: BashArguments) -> Access:
        return Access("parallel-command" if arguments.parallel else "alone")

    def run(self, arguments: BashArguments, invocation: Invocation) -> Output:
        from bonsai_eval.agents.permissions.levels import check_command  # Many runs have no command.

        line = arguments.command
        if "\0" in line or len(line.encode()) > MAX_COMMAND_BYTES:
            raise Refused(f"a command cannot hold a NUL character, or more than {MAX_COMMAND_BYTES} bytes.")
        files = self._workspace.files
        folder = locate(files, arguments.workdir or ".")
        if folder != "." and files.kind(folder) != "folder":
            raise Refused(f"`workdir` {folder} is not a folder.")
        decision = check_command(
            line,
            self._autonomy,
            folder,
            partial(is_inside, files, skills_folder=self._skills_folder),
            own_programs=self._own_programs,
            exists=partial(exists, files),
        )
        if decision.denial:
            raise Refused(decision.denial)
        if arguments.run_in_background:
            return self._start(line, folder, invocation)
        finished = self._launch(_LAUNCH, line, arguments.timeout, folder, invocation)
        text = _describe(finished, arguments.timeout)
        if arguments.interactive:
            text += "\n[Nobody is at a terminal, so the command ran without input.]"
        return Output(text, finished.exit_code == 0, well_formed(line) if decision.is_check else None)

    def _start(self, line: str, folder: str, invocation: Invocation) -> Output:
        log = f"$TMPDIR/background-{invocation.number}.log"
        # The log exists before this returns, so the next command can always read it.
        launcher = f'exec 3>"{log}"; ({_LAUNCH}) >&3 2>&3 3>&- &'
        finished = self._launch(launcher, line, _DEFAULT_SECS, folder, invocation)
        if finished.exit_code != 0:
            return Output(_describe(finished, _DEFAULT_SECS), ok=False)
        return Output(f"Started in the background. See its output with: tail {log}")

    def _launch(
        self, launcher: str, line: str, timeout: int, folder: str, invocation: Invocation
    ) -> Finished:
        command = Command(["/bin/sh", "-c", launcher, "sh", line], timeout, folder)
        finished = self._workspace.run(command, invocation.cancel)
        if finished.cancelled:
            raise Cancelled
        return finished


def _describe(finished: Finished, timeout: int) -> str:
    output = finished.output.rstrip("\n") or "(no output)"
    if finished.timed_out:
        return f"the command timed out after {timeout} s and was stopped; `timeout` can be raised.\n{output}"
    if finished.exit_code is None:
        return f"the command was stopped.\n{output}"
    return f"exit code {finished.exit_code}\n{output}" if finished.exit_code else output
