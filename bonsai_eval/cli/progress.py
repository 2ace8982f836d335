"""Progress on stderr: a bar on a terminal, plain lines anywhere else."""

import logging
import os
import sys
import time
from collections import Counter
from collections.abc import Sequence
from typing import TYPE_CHECKING

from bonsai_eval.core.run import RunInfo
from bonsai_eval.core.text import count, listed
from bonsai_eval.core.trial import TrialSummary
from bonsai_eval.report.plain import one_line
from bonsai_eval.run.session import ProgressListener

if TYPE_CHECKING:
    from bonsai_eval.analysis.confirmation import Confirmation


_REDRAW_SECONDS = 0.1
# Only a short run lists every trial, so that the causes at the end of a long one stay in sight.
_SHORT_RUN = 10
_FIRST_FAILURES = 3
_MILESTONES = 4
_QUIET_SECONDS = 30


def listener_for_stderr() -> ProgressListener:
    interactive = sys.stderr.isatty() and not os.environ.get("CI") and os.environ.get("TERM") != "dumb"
    return Bar() if interactive else Lines()


class Lines(ProgressListener, logging.Handler):
    """Prints a line for some trials, and what the library logs meanwhile, such as waits to retry."""

    def begin(self, runs: Sequence[tuple[RunInfo, int]]) -> None:
        self._to_run, self._confirming = sum(due for _, due in runs), False
        self._outcomes: Counter[str] = Counter()
        self._shown_at = time.monotonic()
        for info, due in runs:
            who = info.identity
            agent = "" if who.agent == "builtin" else f" of {who.agent}"
            self._say(
                f"{info.labelled(who.suite)}: {count(due, 'trial')}{agent} on {who.provider}/{who.model}, "
                f"sandbox {info.isolation['kind']}, run {info.run_id}"
            )
        if cause := runs[0][0].isolation.get("fallback"):
            self._say(f"warning: commands run without a sandbox, because {cause}")
        logging.getLogger("bonsai_eval").addHandler(self)

    def confirming(self, confirmation: "Confirmation", to_run: int) -> None:
        if not self._confirming:
            self._say(
                f"the gate runs each suspect until it passes or its drop is established, at most "
                f"{confirmation.bound:,} more times: {listed([each.id for each in confirmation.failing])}"
            )
        self._to_run, self._confirming = self._to_run + to_run, True

    def decided(self, info: RunInfo, skipped: int) -> None:
        self._to_run -= skipped
        self._say(f"{info.variant}: decided after {info.decided_after} of {info.repetitions} repetitions")

    def trial_finished(self, info: RunInfo, trial: TrialSummary) -> None:
        self._outcomes[trial.outcome] += 1
        self._show(trial.outcome, info.labelled(trial.id))

    def end(self) -> None:
        logging.getLogger("bonsai_eval").removeHandler(self)

    def emit(self, record: logging.LogRecord) -> None:
        self._say(record.getMessage())

    def _show(self, outcome: str, trial: str) -> None:
        done, due, now = self._outcomes.total(), self._to_run, time.monotonic()
        is_milestone = done * _MILESTONES % max(due, 1) < _MILESTONES
        if due <= _SHORT_RUN or self._is_early_failure(outcome):
            self._say(f"[{done}/{due}] {outcome} {trial}")
        elif is_milestone or now - self._shown_at >= _QUIET_SECONDS:
            self._say(f"[{done}/{due}] {self._tally()}")
        else:
            return
        self._shown_at = now

    def _is_early_failure(self, outcome: str) -> bool:
        return outcome != "passed" and self._outcomes.total() - self._outcomes["passed"] <= _FIRST_FAILURES

    def _tally(self) -> str:
        return ", ".join(f"{number} {outcome}" for outcome, number in self._outcomes.items())

    def _say(self, line: str) -> None:
        sys.stderr.write(f"{one_line(line, 1000)}\n")


class Bar(Lines):
    """A progress bar, with a line above it for the first trials that did not pass."""

    def __init__(self) -> None:
        from rich.console import Console
        from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

        super().__init__()
        columns = (BarColumn(), MofNCompleteColumn(), TimeElapsedColumn(), TextColumn("{task.description}"))
        # No refresh thread: workers are forked while the bar is up.
        self._bar = Progress(*columns, console=Console(stderr=True), auto_refresh=False, transient=True)
        self._drawn = 0.0

    def begin(self, runs: Sequence[tuple[RunInfo, int]]) -> None:
        super().begin(runs)
        self._task = self._bar.add_task("", total=self._to_run)
        self._bar.start()

    def end(self) -> None:
        self._bar.stop()
        super().end()

    def _show(self, outcome: str, trial: str) -> None:
        if self._is_early_failure(outcome):
            self._say(f"{outcome} {trial}")
        self._bar.update(self._task, advance=1, total=self._to_run, description=self._tally())
        if time.monotonic() - self._drawn >= _REDRAW_SECONDS:
            self._bar.refresh()
            self._drawn = time.monotonic()

    def _say(self, line: str) -> None:
        self._bar.console.out(one_line(line, 1000), highlight=False)
