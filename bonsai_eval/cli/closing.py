"""What a command that ran trials prints and writes at its end."""

import shutil
import sys
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

from bonsai_eval.report.junit import write_junit
from bonsai_eval.report.plain import inert
from bonsai_eval.report.step_summary import append_step_summary
from bonsai_eval.report.terminal import closing_lines
from bonsai_eval.run.session import FinishedRun
from bonsai_eval.store.store import Store


def announce(run: FinishedRun, as_json: bool) -> None:
    lines = [inert(f"Reports: {run.folder}"), *closing_lines(run.result, run.gate, run.stopped)]
    print("", *lines, sep="\n", file=sys.stderr if as_json else sys.stdout, flush=True)
    append_step_summary(run.folder)


def deliver(runs: Sequence[FinishedRun], *, as_json: bool, as_array: bool = False) -> None:
    if junit := runs and runs[0].options.junit:
        with ExitStack() as stack:
            stores = [stack.enter_context(Store.open(run.folder)) for run in runs]
            write_junit(stores, [run.gate for run in runs], Path(junit))
    if as_json:
        out = sys.stdout.buffer
        out.write(b"[\n" if as_array else b"")
        for number, run in enumerate(runs):
            out.write(b",\n" if number else b"")
            with (run.folder / "report.json").open("rb") as report:
                shutil.copyfileobj(report, out)
        out.write(b"]\n" if as_array else b"")
        out.flush()
