"""What a command that ran trials prints and writes at its end."""

import json
import shutil
import sys
from collections.abc import Sequence
from pathlib import Path

from bonsai_eval.cli.output import say, say_on_stderr
from bonsai_eval.report.summary import append_step_summary, append_unstarted
from bonsai_eval.report.terminal import batch_lines, closing_lines
from bonsai_eval.run.session import FinishedRun


def announce(run: FinishedRun, as_json: bool) -> None:
    """Print a run's result, and add it to the CI step summary."""
    if run.recording_note:
        say_on_stderr(run.recording_note)
    lines = closing_lines(run.result, run.gate.to_json() if run.gate else None, run.stopped)
    (say_on_stderr if as_json else say)("", f"Reports: {run.folder}", *lines)
    append_step_summary(run.folder)


def announce_batch(
    runs: Sequence[FinishedRun], left: Sequence[tuple[str, str]], as_json: bool, cause: str | None = None
) -> None:
    """Print a line for each suite. `left` has the id and state of each one that was not reached."""
    (say_on_stderr if as_json else say)("", *batch_lines([(run.result, run.gate) for run in runs], left))
    if left:
        append_unstarted(left, cause)


def write_outputs(
    runs: Sequence[FinishedRun],
    *,
    as_json: bool,
    as_array: bool = False,
    unstarted: Sequence[str] = (),
    cause: str | None = None,
) -> None:
    """Write the outputs of `--junit` and `--json`, which cover all of the command's runs."""
    if junit := runs and runs[0].options.junit:
        from bonsai_eval.report.junit import write_junit

        write_junit([(run.result, run.gate) for run in runs], Path(junit), unstarted, cause)
    if as_json:
        out = sys.stdout.buffer
        out.write(b"[\n" if as_array else b"")
        for number, run in enumerate(runs):
            out.write(b",\n" if number else b"")
            with (run.folder / "report.json").open("rb") as report:
                shutil.copyfileobj(report, out)
        for number, suite in enumerate(unstarted if as_array else (), len(runs)):
            entry = {"suite": {"id": suite}, "complete": False, "stopped": cause or "the run was interrupted"}
            out.write(b"%b%b\n" % (b",\n" if number else b"", json.dumps(entry).encode()))
        out.write(b"]\n" if as_array else b"")
        out.flush()
