"""A run's result in words, shared by the terminal, the summary and the viewer."""

import re
from collections import Counter
from heapq import nsmallest

from bonsai_eval.analysis.reliability import Scores, TaskReliability
from bonsai_eval.analysis.result import RunResult
from bonsai_eval.analysis.tally import percent, percent_between, score_text
from bonsai_eval.core.text import Json, clip, count, dollars
from bonsai_eval.core.trial import TrialSummary

_MAX_SHORT_REASON_CHARS = 300
_NODE_ERROR = re.compile(r"\w*Error\b")


def short_reason(reason: str) -> str:
    """A reason on one line: its first, and for a crash also its last, which holds the cause."""
    first, *rest = [line for line in reason.split("\n") if line.strip()] or [""]
    if not rest or not (first.startswith("status: ") or first.endswith("(most recent call last):")):
        return _shortened(first)
    if rest[-1].startswith("Node.js v"):  # It prints the stack and its version below the error.
        rest = [line for line in rest if _NODE_ERROR.match(line)] or rest
    return f"{_shortened(first)} ... {_shortened(rest[-1].strip())}"


def _shortened(line: str) -> str:
    return clip(line, _MAX_SHORT_REASON_CHARS).replace("\n", " ")


def can_resume(result: RunResult, gate: Json | None, gate_lost: bool = False) -> bool:
    """Whether --resume has anything to do. `gate` is the verdict as report.json holds it."""
    unconfirmed = ((gate or {}).get("confirmation") or {}).get("status") == "unfinished"
    unfinished = bool(result.missing or result.inconclusive or unconfirmed or gate_lost)
    return unfinished and not result.info.provenance.get("regraded_from")


def confirmations_by_task(result: RunResult) -> dict[str, list[TrialSummary]]:
    by_task: dict[str, list[TrialSummary]] = {}
    for trial in result.confirmations:
        by_task.setdefault(trial.task_id, []).append(trial)
    return by_task


def confirmation_heading(result: RunResult) -> str:
    totals = result.confirmation_totals
    tokens = "tokens unknown" if totals.total_tokens is None else count(totals.total_tokens, "token")
    return (
        f"{count(len(result.confirmations), 'confirmation trial')}, outside the score and totals: "
        f"{tokens}, agent cost {dollars(totals.cost_micros)}"
    )


def confirmation_lines(result: RunResult, limit: int) -> list[str]:
    """A line for each task that was run again, those that never passed first."""
    by_task = confirmations_by_task(result)
    lines = []
    for id in nsmallest(limit, by_task, key=lambda id: any(t.outcome == "passed" for t in by_task[id])):
        outcomes = Counter(trial.outcome for trial in by_task[id])
        line = f"{id}: {', '.join(f'{number:,} {outcome}' for outcome, number in outcomes.items())}"
        unscored = (t.reasons[0] for t in by_task[id] if t.outcome == "inconclusive" and t.reasons)
        lines.append(f"{line} ({short_reason(cause)})" if (cause := next(unscored, None)) else line)
    if len(by_task) > limit:
        lines.append(f"... and {count(len(by_task) - limit, 'more task')}, in report.json")
    return lines


def verdict(result: RunResult, gate_passed: bool | None) -> str:
    """The run's verdict in a few words. An incomplete or inconclusive run still names its failures."""
    failed = [f"{count(result.failed, 'trial')} failed"] if result.failed else []
    if result.missing:
        return ", ".join(["incomplete", *failed])
    if gate_passed is False:
        return "gate failed"
    if result.inconclusive:
        return ", ".join(["inconclusive", *failed])
    if failed:
        return ", ".join(["gate passed", *failed] if gate_passed else failed)
    return "passed"


def score_line(result: RunResult) -> str:
    planned, scored = result.info.planned, result.passed + result.failed
    if scored == planned:
        failed = f", {result.failed:,} failed" if result.failed else ""
        skipped = f"; --until-decided skipped {result.skipped:,} more" if result.skipped else ""
        return f"{result.passed:,} of {planned:,} passed ({percent(result.percent)}){failed}{skipped}"
    counts = {
        "passed": result.passed,
        "failed": result.failed,
        "inconclusive": result.inconclusive,
        "missing": result.missing,
    }
    parts = ", ".join(f"{number:,} {name}" for name, number in counts.items() if number)
    bounds = percent_between(result.percent, result.percent_at_best)
    return f"{scored:,} of {planned:,} scored, {bounds}: {parts}"


def usage_line(result: RunResult) -> str:
    if not result.trials:
        return "No trial finished"
    totals = result.totals
    parts = ["tokens unknown" if totals.total_tokens is None else count(totals.total_tokens, "token")]
    if totals.cache_reuse_percent is not None:
        parts.append(f"{totals.cache_reuse_percent}% cache reuse")
    if result.info.mode != "mock":
        parts.append(f"agent cost {dollars(totals.cost_micros)}")
    if result.judges and (result.info.mode != "mock" or result.info.options.get("ask_judges")):
        parts.append(f"judge cost {dollars(result.judges.cost_micros)}")
    if result.users and result.info.mode != "mock":
        parts.append(f"simulated user cost {dollars(result.users.cost_micros)}")
    if result.repair_turns:
        parts.append(count(result.repair_turns, "repair turn"))
    scope = f" of the {count(len(result.trials), 'finished trial')} only" if result.missing else ""
    parts.append("time unknown" if (ms := result.known_duration_ms) is None else f"{ms / 1000:,.1f} s")
    return f"Usage{scope}: {', '.join(parts)}"


def mean_score_text(scores: Scores) -> str:
    """The mean score, with its 95% interval in brackets."""
    low, high = scores.mean_score_interval
    return f"{score_text(scores.mean_score)} ({low:.2f} to {high:.2f})"


def mean_score_line(result: RunResult) -> str:
    low, high = result.scores.mean_score_interval
    unknown = sum(task.scores.count(None) for task in result.tasks.values())
    cause = f"; {count(unknown, 'trial')} without a score" if unknown else ""
    return f"Mean score {score_text(result.mean_score)} (95% interval {low:.2f} to {high:.2f}){cause}"


def tag_table(result: RunResult, limit: int) -> tuple[list[list[str]], int]:
    """A header and a row per tag, worst first, and how many tags are left out."""
    tags = nsmallest(limit, result.by_tag.items(), key=lambda tag: tag[1].mean_score or 0)
    rows = ([tag, f"{scores.passed:,}/{scores.total:,}", mean_score_text(scores)] for tag, scores in tags)
    return [["tag", "passed", "mean score (95% interval)"], *rows], len(result.by_tag) - len(tags)


def reliability_line(result: RunResult) -> str:
    rates = result.reliability
    low, high = map(_fraction, rates.interval)
    line = (
        f"pass@1 {_fraction(rates.pass_at_1)} (95% interval {low} to {high}), "
        f"pass@{rates.k} {_fraction(rates.pass_at_k)}, pass^{rates.k} {_fraction(rates.pass_hat_k)}"
    )
    if flaky := sum(task.flaky for task in rates.tasks):
        line += f", {count(flaky, 'flaky task')}"
    if unscored := result.inconclusive + result.missing:
        line += f"; these are lower bounds, with {count(unscored, 'trial')} not scored"
    return line


def reliability_table(result: RunResult, limit: int) -> tuple[list[list[str]], int]:
    """A header and a row per task, worst first, and how many tasks are left out."""
    rates = result.reliability
    tasks = nsmallest(limit, rates.tasks, key=lambda task: task.passed)
    header = ["task", "passed", "pass@1", f"pass@{rates.k}", f"pass^{rates.k}", "result"]
    return [header, *map(_task_row, tasks)], len(rates.tasks) - len(tasks)


def _task_row(task: TaskReliability) -> list[str]:
    failed = task.trials - task.passed - task.inconclusive - task.missing
    marks = ["FAIL" if failed else "PASS" if task.passed == task.trials else "UNDECIDED"]
    if task.flaky:
        marks.append("flaky")
    if task.inconclusive:
        marks.append(f"{task.inconclusive:,} inconclusive")
    if task.missing:
        marks.append(f"{task.missing:,} missing")
    rates = map(_fraction, (task.pass_at_1, task.pass_at[-1], task.pass_hat[-1]))
    return [task.id, f"{task.passed}/{task.trials}", *rates, ", ".join(marks)]


def _fraction(value: float) -> str:
    """A rate to two places, never rounded up to 1.00."""
    return f"{value if value == 1 else min(value, 0.99):.2f}"
