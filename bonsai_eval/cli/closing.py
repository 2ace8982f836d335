"""What a command that ran trials prints and writes at its end."""

import json
import shutil
import sys
from collections.abc import Sequence
from pathlib import Path

from bonsai_eval.cli.output import say, say_on_stderr
from bonsai_eval.report.summary import append_step_summary, append_unstarted
from bonsai_eval.report.terminal import batch_lines, closing_lines, variant_lines
from bonsai_eval.run.batch import FinishedSuite
from bonsai_eval.run.session import EXPERIMENT_REPORT, FinishedRun


def close_run(run: FinishedRun, as_json: bool) -> None:
    """Print and write everything, for a command that has just one run."""
    announce(suite := FinishedSuite([run]), as_json)
    close_batch([suite], as_json=as_json)


def announce(suite: FinishedSuite, as_json: bool) -> None:
    """Print a suite's result, and add it to the CI step summary."""
    tell, first = say_on_stderr if as_json else say, suite.runs[0]
    endings = [(run.result, run.gate.to_json() if run.gate else None) for run in suite.runs]
    for note in filter(None, (run.recording_note for run in suite.runs)):
        say_on_stderr(note)
    if not suite.experiment:
        tell("", f"Reports: {first.folder}", *closing_lines(*endings[0], first.stopped))
        append_step_summary(first.folder / "summary.md")
        return
    from bonsai_eval.report.experiment import experiment_lines

    stopped = next((run.stopped for run in suite.runs if run.stopped), None)
    report = first.folder / EXPERIMENT_REPORT
    tell("", f"Report: {report}", *variant_lines(endings, stopped), *experiment_lines(suite.experiment))
    append_step_summary(report)
    for run in (run for run in suite.runs if not run.ok):  # The table does not say why the command fails.
        append_step_summary(run.folder / "summary.md")


def close_batch(
    suites: Sequence[FinishedSuite],
    left: Sequence[tuple[str, str]] = (),
    cause: str | None = None,
    *,
    as_json: bool,
    as_array: bool = False,
) -> None:
    """Print the verdict on several suites, and write `--junit` and `--json`, which cover them all.

    `left` has the id and state of each suite that was not reached, and `cause` the error that prevented it.
    """
    runs, unstarted = [run for suite in suites for run in suite.runs], [id for id, _ in left]
    results = [(run.result, run.gate) for run in runs]
    if len(suites) + len(left) > 1:
        (say_on_stderr if as_json else say)("", *batch_lines(results, left))
        if left:
            append_unstarted(left, cause)
    if junit := runs and runs[0].options.junit:
        from bonsai_eval.report.junit import write_junit

        write_junit(results, Path(junit), unstarted, cause)
    if as_json:
        out = sys.stdout.buffer
        out.write(b"[\n" if as_array else b"")
        for number, suite in enumerate(suites):
            out.write(b",\n" if number else b"")
            _print_json(suite)
        for number, id in enumerate(unstarted if as_array else (), len(suites)):
            entry = {"suite": {"id": id}, "complete": False, "stopped": cause or "the run was interrupted"}
            out.write(b"%b%b\n" % (b",\n" if number else b"", json.dumps(entry).encode()))
        out.write(b"]\n" if as_array else b"")
        out.flush()


def _print_json(suite: FinishedSuite) -> None:
    if suite.experiment:
        from bonsai_eval.report.experiment import experiment_chunks

        sys.stdout.buffer.writelines(chunk.encode() for chunk in experiment_chunks(suite.experiment))
    else:
        with (suite.runs[0].folder / "report.json").open("rb") as report:
            shutil.copyfileobj(report, sys.stdout.buffer)
