"""One stored run, for `bonsai eval show RUN`."""

from collections.abc import Iterator
from heapq import nsmallest

from bonsai_eval.analysis.result import RunResult
from bonsai_eval.core.text import count, dollars
from bonsai_eval.report.plain import aligned, one_line
from bonsai_eval.report.saved_ending import SavedEnding
from bonsai_eval.report.terminal import closing_lines

_MAX_TRIALS = 50


def run_lines(result: RunResult, ending: SavedEnding) -> Iterator[str]:
    info, who = result.info, result.info.identity
    yield one_line(f"Run {info.run_id} of {info.suite_path}", 4096)
    yield one_line(f"{info.mode} mode, agent {who.agent} on {who.provider}/{who.model}, effort {who.effort}")
    yield ""
    rows = [["trial", "outcome", "turns", "tokens", "cost", "time"]]
    trials = (*result.trials, *result.confirmations)
    for trial in nsmallest(_MAX_TRIALS, trials, key=lambda trial: trial.outcome):
        tokens = trial.totals.total_tokens
        cost = "-" if info.mode == "mock" else dollars(trial.totals.cost_micros)
        figures = [f"{trial.logical_turns:,}", "unknown" if tokens is None else f"{tokens:,}", cost]
        rows.append([trial.id, trial.outcome, *figures, f"{trial.duration_ms:,} ms"])
    yield from aligned(rows)
    if len(trials) > _MAX_TRIALS:
        yield f"... and {count(len(trials) - _MAX_TRIALS, 'more trial')}"
    yield ""
    yield from closing_lines(result, ending.gate, ending.stopped, gate_lost=ending.gate_lost)
