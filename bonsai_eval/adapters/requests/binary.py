"""Running a request's binary under the headless contract, and reading how it ended."""

import os
import resource
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from bonsai_eval.adapters.requests.request import Request, Runner
from bonsai_eval.adapters.requests.sidecar import Exit, TerminalState, state_of
from bonsai_eval.core.cancel import CancelToken
from bonsai_eval.documents.json_text import loads
from bonsai_eval.sandbox import supervisor
from bonsai_eval.sandbox.base import Command, Finished
from bonsai_eval.sandbox.job import Job

_VERSION_SECS = 5
_GRACE_SECS = 5  # Between SIGTERM and SIGKILL, so that the binary can report what it has spent.
_JSON_BYTES_PER_CHAR = 12  # The worst case: an escaped surrogate pair.
_BY_EXIT_CODE: dict[int, TerminalState] = {3: "auth_config_failure", 130: "cancelled", 143: "terminated"}


def find_binary(name: str, folder: Path) -> str:
    """Look for a bare name on PATH, then beside the request file, and never in the workspace."""
    found = None if "/" in name else shutil.which(name)
    return os.path.abspath(found or folder / name)


def version_of(binary: str, cancel: CancelToken) -> str | None:
    """What `--version` prints, if that is one short line."""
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


def run_binary(request: Request, binary: str, workspace: Path, cancel: CancelToken) -> Exit:
    """Raises OSError if it cannot be launched."""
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
    variables = {"BONSAI_PROVIDER": runner.provider, "BONSAI_SANDBOX_NETWORK": runner.network}
    process, finished = _run(command, variables, cancel)
    elapsed_ms = round(1000 * (time.monotonic() - started))
    code, printed = process.exit_code, {} if process.stdout.truncated else _result_in(finished.output)
    assert code is not None
    state = _state(printed.get("status"), code)
    reason = None if state == "completed" else _reason(printed, code, finished.stderr)
    if finished.timed_out or state == "timed_out":
        state, reason = "timed_out", f"the run took longer than timeout_seconds = {budgets.timeout_seconds}"
    elif finished.cancelled and state != "completed":
        state, reason = "cancelled", "the run was interrupted"
        printed |= {"fault": True}  # The adapter stopped it, so this is not the agent's doing.
    facts = {
        "exit_code": code if code >= 0 else None,
        "elapsed_ms": elapsed_ms,
        "timed_out": finished.timed_out or code == 124,
        "stdout_truncated": process.stdout.truncated,
        "stderr_truncated": process.stderr.truncated,
    }
    return Exit(state, reason, printed, facts, finished.stderr)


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


def _result_in(stdout: str) -> dict[str, Any]:
    """The JSON result: all of stdout, or its last line, since a wrapper script may print first."""
    for text in (stdout, stdout.rstrip().rpartition("\n")[2]):
        with suppress(ValueError):
            if isinstance(result := loads(text), dict) and isinstance(result.get("status"), str):
                return result
    return {}


def _state(status: str | None, exit_code: int) -> TerminalState:
    """`status` is None if it printed no result. A negative exit code is a signal."""
    if exit_code == 124:
        return "timed_out"
    if status is None:
        return "terminated" if exit_code < 0 else _BY_EXIT_CODE.get(exit_code, "agent_failure")
    return "agent_failure" if status == "completed" and exit_code else state_of(status)


def _reason(printed: dict[str, Any], code: int, stderr: str) -> str:
    if isinstance(error := printed.get("error"), str):
        return error
    ending = f"was killed by signal {-code}" if code < 0 else f"exited with code {code}"
    if printed:
        return f"the agent reported `{printed['status']}` and {ending}"
    last_words = stderr.strip().rpartition("\n")[2]
    return f"the agent {ending} without a JSON result{': ' if last_words else ''}{last_words}"


class _Process(Job):
    """A binary on the host. Its descendants inherit a mark, by which they are found and killed."""

    def __init__(self, command: Command, env: Mapping[str, str]) -> None:
        super().__init__(command)
        self._env = env
        self._mark = 2**62 + int.from_bytes(os.urandom(6))
        self._process: subprocess.Popen[bytes] | None = None

    def start(self) -> None:
        stdin, stdout, stderr = self.streams
        process = self._process = subprocess.Popen(
            self.command.argv,
            stdin=stdin,
            stdout=stdout,
            stderr=stderr,
            cwd=self.command.cwd,
            env=self._env,
            start_new_session=True,
        )
        if sys.platform == "linux":
            with suppress(OSError, ValueError):
                ceiling = resource.getrlimit(supervisor.RLIMIT_LOCKS)[1]
                resource.prlimit(process.pid, supervisor.RLIMIT_LOCKS, (self._mark, ceiling))
        ended, end = os.pipe()

        def watch() -> None:
            process.wait()
            os.close(end)

        def note_exit(_: bytes) -> None:
            self.exit_code = process.returncode

        self.readers[ended] = note_exit
        threading.Thread(target=watch, daemon=True).start()

    def kill(self) -> None:
        if self._process is None:
            return
        self._process.send_signal(signal.SIGTERM)
        deadline = time.monotonic() + _GRACE_SECS
        while self.exit_code is None and (left := deadline - time.monotonic()) > 0:
            self.pump(left)
        self.kill_leftovers()
        self.exit_code = self._process.wait()

    def kill_leftovers(self) -> None:
        if self._process is not None:
            supervisor.kill_group(self._process.pid)
            supervisor.kill_marked(range(self._mark, self._mark + 1))


def _run(command: Command, variables: dict[str, str], cancel: CancelToken) -> tuple[_Process, Finished]:
    with tempfile.TemporaryDirectory(prefix="bonsai-home-", ignore_cleanup_errors=True) as home:
        own = {"BONSAI_HOME": home, "PWD": command.cwd}
        process = _Process(command, {**os.environ, **variables, **own})
        finished = process.run(cancel)
        process.kill_leftovers()
        return process, finished
