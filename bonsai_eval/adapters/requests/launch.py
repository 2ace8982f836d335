"""One launch of the headless agent, and what came of it."""

import os
import shutil
import tempfile
import time
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from bonsai_eval.adapters.json_files import loads
from bonsai_eval.adapters.requests.process import AgentProcess
from bonsai_eval.adapters.requests.request import Request, Runner
from bonsai_eval.adapters.requests.states import TerminalState, state_of_process
from bonsai_eval.core.cancel import CancelToken
from bonsai_eval.sandbox.base import Command, Finished

_VERSION_SECS = 5
_JSON_BYTES_PER_CHAR = 12  # An escaped surrogate pair.


@dataclass(frozen=True, slots=True)
class Launch:
    state: TerminalState
    reason: str | None = None
    exit_code: int | None = None
    elapsed_ms: int = 0
    timed_out: bool = False
    stdout_truncated: bool = False
    stderr_truncated: bool = False
    stderr: str = ""
    printed: dict[str, Any] = field(default_factory=dict)  # Its JSON result.


def find_binary(name: str, folder: Path) -> str:
    """A bare name is looked for on PATH, and then beside the request file; never in the workspace."""
    found = None if "/" in name else shutil.which(name)
    return os.path.abspath(found or folder / name)


def version_of(binary: str, cancel: CancelToken) -> str | None:
    with (
        tempfile.TemporaryDirectory(prefix="bonsai-", ignore_cleanup_errors=True) as empty,
        suppress(OSError),
    ):
        command = Command([binary, "--version"], _VERSION_SECS, empty, split_stderr=True)
        _, finished = _run(command, {}, cancel)
        line = finished.output.strip()
        if finished.exit_code == 0 and 0 < len(line) <= 200 and line.isprintable():
            return line
    return None


def launch(request: Request, binary: str, workspace: Path, cancel: CancelToken) -> Launch:
    runner, budgets = request.runner, request.runner.budgets
    command = Command(
        [binary, *_arguments(runner)],
        budgets.timeout_seconds,
        str(workspace),
        stdin=request.task.instruction.encode(),
        max_output=_JSON_BYTES_PER_CHAR * budgets.max_output_chars + 2**16,
        split_stderr=True,
    )
    started = time.monotonic()
    try:
        variables = {"BONSAI_PROVIDER": runner.provider, "BONSAI_SANDBOX_NETWORK": runner.network}
        process, finished = _run(command, variables, cancel)
    except OSError as error:
        return Launch("internal_error", f"cannot launch {binary}: {error.strerror}")
    elapsed_ms = round(1000 * (time.monotonic() - started))
    code, printed = process.exit_code, {} if process.stdout.truncated else _result_in(finished.output)
    assert code is not None
    state = state_of_process(printed.get("status"), code)
    reason = None if state == "completed" else _reason(printed, code, finished.stderr)
    if finished.timed_out or state == "timed_out":
        state, reason = "timed_out", f"the run took longer than timeout_seconds = {budgets.timeout_seconds}"
    elif finished.cancelled and state != "completed":
        state, reason = "cancelled", "the run was interrupted"
        printed = printed | {"fault": True}  # Unlike a signal that the agent's own command may have sent.
    return Launch(
        state,
        reason,
        code if code >= 0 else None,
        elapsed_ms,
        finished.timed_out or code == 124,
        process.stdout.truncated,
        process.stderr.truncated,
        finished.stderr,
        printed,
    )


def _arguments(runner: Runner) -> list[str]:
    budgets = runner.budgets
    flags = {
        "-p": "-",
        "--output-format": "json",
        "--isolation": "off",
        "--autonomy": runner.autonomy,
        "--model": runner.model,
        "--effort": runner.reasoning_effort,
        "--max-turns": budgets.max_turns,
        "--max-generation-seconds": budgets.max_generation_seconds,
        "--max-output-chars": budgets.max_output_chars,
        "--max-tool-seconds": budgets.max_tool_seconds,
        "--timeout": budgets.timeout_seconds,
    }
    return [str(word) for pair in flags.items() for word in pair]


def _run(command: Command, variables: dict[str, str], cancel: CancelToken) -> tuple[AgentProcess, Finished]:
    with tempfile.TemporaryDirectory(prefix="bonsai-home-", ignore_cleanup_errors=True) as home:
        own = {"BONSAI_HOME": home, "BONSAI_DOTENV": "off", "PWD": command.cwd}
        process = AgentProcess(command, {**os.environ, **variables, **own})
        finished = process.run(cancel)
        process.kill_leftovers()
        return process, finished


def _result_in(stdout: str) -> dict[str, Any]:
    """A wrapper script may print lines of its own first."""
    for text in (stdout, stdout.rstrip().rpartition("\n")[2]):
        with suppress(ValueError):
            if isinstance(result := loads(text), dict) and isinstance(result.get("status"), str):
                return result
    return {}


def _reason(printed: dict[str, Any], code: int, stderr: str) -> str:
    if isinstance(error := printed.get("error"), str):
        return error
    ending = f"was killed by signal {-code}" if code < 0 else f"exited with code {code}"
    if printed:
        return f"the agent reported `{printed['status']}` and {ending}"
    last_words = stderr.strip().rpartition("\n")[2]
    return f"the agent {ending} without a JSON result{': ' if last_words else ''}{last_words}"
