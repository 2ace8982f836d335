"""Running an agent's statement on one database, within limits."""

import errno
import marshal
import os
import signal
import subprocess
import sys
from pathlib import Path
from typing import Literal, NamedTuple

from bonsai_eval.core.cancel import Cancelled, CancelToken
from bonsai_eval.workspace.disk import free_bytes

STATEMENT_SECONDS = 30
MAX_GROWTH_BYTES = 2**30
_FAILING_WRITE = "CREATE TABLE bonsai_undone AS SELECT abs(-9223372036854775808)"
_PROGRAM = Path(__file__).with_name("statement_process.py")


class Answer(NamedTuple):
    status: Literal["succeeded", "failed", "refused"]
    text: str
    changed: bool = False


def run_statement(database: Path, statement: str, cancel: CancelToken, *, read_only: bool) -> Answer:
    """Run one statement, which changes nothing if it fails or is stopped. No link may lead to `database`."""
    answer = _run_in_process(database, statement, read_only, cancel)
    if answer is not None:
        return answer
    if not read_only:
        # Any write removes the killed statement's journal. This one fails, so it changes nothing else.
        _run_in_process(database, _FAILING_WRITE, False, CancelToken())
    if cancel.cancelled:
        raise Cancelled
    return Answer("failed", f"the statement was stopped after {STATEMENT_SECONDS} s")


def _run_in_process(database: Path, statement: str, read_only: bool, cancel: CancelToken) -> Answer | None:
    """None if the process was cancelled or ran out of time."""
    # Closing a writable connection folds in a WAL that is there; a read-only one leaves a new WAL behind.
    mode = "ro" if read_only and os.path.exists(f"{database}-wal") else "rw"
    limits = STATEMENT_SECONDS, database.stat().st_size + MAX_GROWTH_BYTES
    request = marshal.dumps(
        (*limits, str(database), f"{database.as_uri()}?mode={mode}", statement, read_only)
    )
    process = subprocess.Popen(
        [sys.executable, "-I", "-S", "-B", _PROGRAM],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        env={name: os.environ[name] for name in ("TMPDIR", "LD_LIBRARY_PATH") if name in os.environ},
        start_new_session=True,
    )
    with process, cancel.on_cancel(process.kill):
        answer, errors = process.communicate(request)
    if process.returncode == 0:
        status, text, changed = marshal.loads(answer)
        # SQLite also says this of a table that has run out of row ids.
        if status == "full" and free_bytes(database.parent) < MAX_GROWTH_BYTES:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        return Answer("failed" if status == "full" else status, text, changed)
    if cancel.cancelled or process.returncode == -signal.SIGALRM:
        return None
    last_line = errors.decode(errors="replace").strip().rpartition("\n")[2]
    return Answer("failed", f"SQLite ended unexpectedly with status {process.returncode} {last_line}".strip())
