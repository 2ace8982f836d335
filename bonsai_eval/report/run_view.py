"""One stored run, for `bonsai eval show RUN`."""

import json
from collections.abc import Iterator
from itertools import takewhile
from pathlib import Path
from typing import Any

from bonsai_eval.analysis.result import RunResult
from bonsai_eval.core.text import count, dollars
from bonsai_eval.report.plain import aligned, one_line
from bonsai_eval.report.terminal import ending_lines

_MAX_TRIALS = 50


def saved_ending(run_folder: Path, result: RunResult) -> tuple[dict[str, Any] | None, str | None]:
    """The gate's verdict and why the run stopped, which only report.json knows.

    A killed run has no report, or one from before its latest trials, which says nothing about them.
    """
    try:
        with (run_folder / "report.json").open(encoding="utf-8-sig") as file:
            # The long lists come last, and are not read.
            head = "".join(takewhile(lambda line: not line.startswith('  "reliability":'), file)).rstrip()
        report = json.loads(head[:-1] + "}")
        saved = report["duration_ms"], report["score"]["missing"], report["score"]["inconclusive"]
        if saved == (result.duration_ms, result.missing, result.inconclusive):
            return report.get("baseline"), report["stopped"]
    except (OSError, ValueError, LookupError):
        pass
    return None, None


def run_lines(result: RunResult, baseline: dict[str, Any] | None, stopped: str | None) -> Iterator[str]:
    info, who = result.info, result.info.identity
    yield one_line(f"Run {info.run_id} of {info.suite_path}", 4096)
    yield one_line(f"{info.mode} mode, agent {who.agent} on {who.provider}/{who.model}, effort {who.effort}")
    yield ""
    rows = [["trial", "outcome", "turns", "tokens", "cost", "time"]]
    for trial in sorted(result.trials, key=lambda trial: trial.outcome)[:_MAX_TRIALS]:
        tokens = trial.totals.total_tokens
        cost = "-" if info.mode == "mock" else dollars(trial.totals.cost_micros)
        figures = [f"{trial.logical_turns:,}", "unknown" if tokens is None else f"{tokens:,}", cost]
        rows.append([trial.id, trial.outcome, *figures, f"{trial.duration_ms:,} ms"])
    yield from aligned(rows)
    if len(result.trials) > _MAX_TRIALS:
        yield f"... and {count(len(result.trials) - _MAX_TRIALS, 'more trial')}"
    yield ""
    yield from ending_lines(result, baseline, stopped)
