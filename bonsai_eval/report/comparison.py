"""`compare`, as lines for a terminal."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from bonsai_eval.analysis.compare import (
    ChangedTask,
    Comparison,
    Counts,
    MeanScoreChange,
    PairedChange,
    ScoreChange,
    Side,
    TaskChange,
    TrialPair,
    compare_runs,
)
from bonsai_eval.analysis.significance import POWER, p_text
from bonsai_eval.analysis.tally import percent_between, score_text
from bonsai_eval.core.text import Json, count, dollars, listed
from bonsai_eval.report.plain import aligned, inert
from bonsai_eval.report.wording import short_reason
from bonsai_eval.report.write import result_of
from bonsai_eval.store.store import Store

_MOST_SHOWN = 25
_MOST_CAUSES = 8
_VERDICTS = {
    "worse": "B is worse, by more than noise",
    "better": "B is better, by more than noise",
    "within-noise": "within noise",
    "inconclusive": "inconclusive, since some trials have no verdict",
}
PARTS = {"prompt": "the user's message", "action": "what the model did", "result": "what a tool returned"}
FIGURES: dict[str, tuple[str, Callable[[float], str]]] = {
    "total_tokens": ("Tokens", lambda tokens: f"{tokens:,.1f}".removesuffix(".0")),
    "cost_micros": ("Cost", lambda micros: dollars(round(micros))),
    "logical_turns": ("Turns", lambda turns: f"{round(turns, 2):g}"),
}


def compare_stored(a: Path, b: Path, comparisons: int = 1) -> Comparison:
    with Store.open(a) as before, Store.open(b) as after:
        return compare_runs(
            result_of(before),
            result_of(after),
            lambda id: before.trial(id).agent_result.events,
            lambda id: after.trial(id).agent_result.events,
            comparisons,
        )


def comparison_lines(comparison: Comparison) -> list[str]:
    lines = [_side("A", comparison.a), _side("B", comparison.b)]
    for name, only in ("A", comparison.only_in_a), ("B", comparison.only_in_b):
        if only:
            lines.append(f"Only in {name}, and not compared: {listed(only)}")
    lines += _causes("New causes in B", comparison.new_causes)
    lines += _causes("Causes gone from B", comparison.gone_causes)
    lines += _tasks("Broken", comparison.broken)
    lines += _tasks("Fixed", comparison.fixed)
    lines += _tasks("Flaky", comparison.flaky)
    lines += _tasks("Without a verdict in one of the runs", comparison.unscored)
    lines += _tasks("Edited between the runs, so not the agent's doing", comparison.changed)
    lines += ["", *_figures(comparison)]
    return [inert(line).replace("\n", "\\n") for line in lines]


def _figures(comparison: Comparison) -> Iterator[str]:
    yield "Per trial, paired by task"
    for key, change in comparison.changes.items():
        yield from _change(*FIGURES[key], change)
    if rows := mean_score_table(comparison, _MOST_SHOWN):
        yield from ("", *aligned(rows))
        if (more := len(comparison.by_tag) - _MOST_SHOWN) > 0:
            yield f"and {count(more, 'more tag')}, which --json lists"
    yield from ("", *_score(comparison))


def mean_score_table(comparison: Comparison, limit: int) -> list[list[str]]:
    """A header, the row of all tasks, and a row per tag, the largest drop first.

    It is empty if there are no tags and no partial credit.
    """
    if not (comparison.has_partial_credit or comparison.by_tag):
        return []
    tags = sorted(comparison.by_tag.items(), key=lambda tag: tag[1].change or 0)[:limit]
    changes = [("all tasks", comparison.mean_score), *((f"tag {tag}", change) for tag, change in tags)]
    rows = ([name, score_text(c.a), score_text(c.b), *mean_change_texts(c)] for name, c in changes)
    return [["tasks", "mean score in A", "in B", "change (95% interval)", "verdict"], *rows]


def mean_change_texts(change: MeanScoreChange) -> tuple[str, str]:
    """The change with its interval, and the verdict."""
    verdict = change.verdict.replace("-", " ")
    if change.change is None or change.interval is None:
        return "unknown", verdict
    figures = change.change, *change.interval
    middle, low, high = (f"{n:+.1g}" if 1e-9 < abs(n) < 0.001 else f"{n:+z.3f}" for n in figures)
    return f"{middle} ({low} to {high})", verdict


def _side(name: str, side: Side) -> str:
    who, passed = side.identity, "passed " if side.score.scored else ""
    return (
        f"{name}  {side.run_id}  {who.suite} x {side.repetitions}  "
        f"{who.agent} on {who.provider}/{who.model} ({who.effort})  {passed}{counts_text(side.score)}"
    )


def counts_text(counts: Counts, of: str = "/") -> str:
    unscored = {"inconclusive": counts.inconclusive, "missing": counts.missing}
    aside = ", ".join(f"{number} {kind}" for kind, number in unscored.items() if number)
    passes = f"{counts.passed:,}{of}{counts.trials:,}" if counts.scored else "no verdict"
    return f"{passes} ({aside})" if aside else passes


def _causes(title: str, causes: Sequence[Json]) -> Iterator[str]:
    if causes:
        yield from ("", f"{title} ({len(causes):,})")
    for cause in causes[:_MOST_CAUSES]:
        trials = cause["trials"]
        yield f"  {len(trials):,} {cause['outcome']}, such as {trials[0]}: {cause['cause']}"
    if len(causes) > _MOST_CAUSES:
        yield f"  and {len(causes) - _MOST_CAUSES:,} more, which --json lists"


def _tasks(title: str, tasks: Sequence[TaskChange]) -> Iterator[str]:
    if tasks:
        yield from ("", f"{title} ({len(tasks):,})")
    for task in tasks[:_MOST_SHOWN]:
        yield f"  {task.id}  {counts_text(task.a)} -> {counts_text(task.b)}{_edited(task)}"
        if task.parting:
            yield from (f"    {line}" for line in _pair(task.parting))
    if len(tasks) > _MOST_SHOWN:
        yield f"  and {len(tasks) - _MOST_SHOWN:,} more, which --json lists"


def _edited(task: TaskChange) -> str:
    return f"  ({task.what})" if isinstance(task, ChangedTask) else ""


def _pair(pair: TrialPair) -> Iterator[str]:
    for reason in pair.reasons[:3]:
        yield short_reason(reason)
    trials = f"{pair.trial_a} in A and {pair.trial_b} in B"
    if (divergence := pair.divergence) is None:
        yield f"{trials} took the same steps: look at the replies, the graders, the budgets and the fixture"
        return
    yield f"{trials} part at step {divergence.step}, in {PARTS[divergence.part]}:"
    for name, text in ("A", divergence.a), ("B", divergence.b):
        yield f"  {name}: {'(had ended)' if text is None else text}"


def _change(label: str, show: Callable[[float], str], change: PairedChange | None) -> Iterator[str]:
    if change is None:
        yield f"  {label:<7} unknown"
    elif not change.largest:
        yield f"  {label:<7} {show(change.a)}, the same in every task"
    else:
        percent = "" if change.change_percent is None else f" ({change.change_percent:+.1f}%)"
        yield (
            f"  {label:<7} {show(change.a)} -> {show(change.b)}{percent}; "
            f"up in {count(change.rose, 'task')}, down in {change.fell:,} ({p_text(change.p_value)})"
        )
        yield " " * 10 + ", ".join(f"{task.id} {show(task.a)} -> {show(task.b)}" for task in change.largest)


def _score(comparison: Comparison) -> Iterator[str]:
    score = comparison.score
    a, b, points = score_texts(score)
    scope = count(score.tasks, "unedited task" if comparison.changed else "shared task")
    verdict = _VERDICTS[score.verdict]
    if comparison.all_changed:
        scope, verdict = count(score.tasks, "shared task"), "inconclusive, since every task was edited"
    yield f"Score on {scope}: {a} -> {b} ({points}): {verdict}{p_suffix(score)}"
    yield power_line(score)


def p_suffix(score: ScoreChange) -> str:
    """The p-value in brackets. An inconclusive change has none, as it would suggest no change."""
    return "" if score.verdict == "inconclusive" else f" ({p_text(score.p_value)})"


def score_texts(score: ScoreChange) -> tuple[str, str, str]:
    """The score in A and in B, and the change. Trials without a verdict make ranges of them."""
    least, most = score.change_points_bounds
    return (
        percent_between(score.a_percent, score.a_percent_at_best),
        percent_between(score.b_percent, score.b_percent_at_best),
        f"{least:+.1f} points" if least == most else f"between {least:+.1f} and {most:+.1f} points",
    )


def power_line(score: ScoreChange) -> str:
    if (drop := score.smallest_detectable_drop_points) is not None:
        answer = f"about {drop:.3g} points, found {POWER:.0%} of the time"
    elif score.a_percent < score.a_percent_at_best:
        answer = "unknown, since some trials of A have no verdict"
    else:
        answer = "none; even if every trial failed in B, that could be noise. Add tasks or repetitions"
    return f"Smallest detectable drop: {answer}"
