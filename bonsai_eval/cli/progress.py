"""Progress on stderr: a bar on a terminal, plain lines anywhere else."""

import logging
import os
import sys
import time
from collections import Counter
from typing import TYPE_CHECKING

from bonsai_eval.core.run import RunInfo
from bonsai_eval.core.text import count, listed
from bonsai_eval.core.trial import TrialSummary
from bonsai_eval.report.plain import one_line
from bonsai_eval.run.session import ProgressListener

if TYPE_CHECKING:
    from bonsai_eval.analysis.confirmation import Confirmation


_REDRAW_SECONDS = 0.1
_MOST_PASSES_LISTED = 500


def listener_for_stderr() -> ProgressListener:
    interactive = sys.stderr.isatty() and not os.environ.get("CI") and os.environ.get("TERM") != "dumb"
    return Bar() if interactive else Lines()


class Lines(ProgressListener, logging.Handler):
    """Prints a line for each trial, and what the library logs meanwhile, such as waits between retries."""

    def begin(self, info: RunInfo, to_run: int) -> None:
        self._to_run, self._confirming = to_run, False
        self._outcomes: Counter[str] = Counter()
        who = info.identity
        self._say(
            f"{who.suite}: {count(to_run, 'trial')} on {who.provider}/{who.model}, "
            f"sandbox {info.isolation['kind']}, run {info.run_id}"
        )
        if cause := info.isolation.get("fallback"):
            self._say(f"warning: commands run without a sandbox, because {cause}")
        logging.getLogger("bonsai_eval").addHandler(self)

    def confirming(self, confirmation: "Confirmation", to_run: int) -> None:
        if not self._confirming:
            self._say(
                f"the gate runs each suspect until it passes or its drop is established, at most "
                f"{confirmation.bound:,} more times: {listed([each.id for each in confirmation.failing])}"
            )
        self._to_run, self._confirming = self._to_run + to_run, True

    def trial_finished(self, trial: TrialSummary) -> None:
        self._outcomes[trial.outcome] += 1
        self._show(trial)

    def end(self) -> None:
        logging.getLogger("bonsai_eval").removeHandler(self)

    def emit(self, record: logging.LogRecord) -> None:
        self._say(record.getMessage())

    def _show(self, trial: TrialSummary) -> None:
        """Print every failure, but in a long run only a sample of passes, to keep a CI log readable."""
        done, stride = self._outcomes.total(), 1 + (self._to_run - 1) // _MOST_PASSES_LISTED
        if trial.outcome != "passed" or done % stride == 0 or done == self._to_run:
            self._say(f"[{done}/{self._to_run}] {trial.outcome} {trial.id}")

    def _say(self, line: str) -> None:
        sys.stderr.write(f"{one_line(line, 1000)}\n")


class Bar(Lines):
    """A progress bar, with a line above it for each trial that did not pass."""

    def __init__(self) -> None:
        from rich.console import Console
        from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

        super().__init__()
        columns = (BarColumn(), MofNCompleteColumn(), TimeElapsedColumn(), TextColumn("{task.description}"))
        # No refresh thread: workers are forked while the bar is up.
        self._bar = Progress(*columns, console=Console(stderr=True), auto_refresh=False, transient=True)
        self._drawn = 0.0

    def begin(self, info: RunInfo, to_run: int) -> None:
        super().begin(info, to_run)
        self._task = self._bar.add_task("", total=to_run)
        self._bar.start()

    def end(self) -> None:
        self._bar.stop()
        super().end()

    def _show(self, trial: TrialSummary) -> None:
        if trial.outcome != "passed":
            self._say(f"{trial.outcome} {trial.id}")
        tally = ", ".join(f"{number} {outcome}" for outcome, number in self._outcomes.items())
        self._bar.update(self._task, advance=1, total=self._to_run, description=tally)
        if time.monotonic() - self._drawn >= _REDRAW_SECONDS:
            self._bar.refresh()
            self._drawn = time.monotonic()

    def _say(self, line: str) -> None:
        self._bar.console.out(one_line(line, 1000), highlight=False)
