"""A run on a terminal, at its end and for `bonsai eval show RUN`. The verdict is always the last line."""

from collections.abc import Iterator, Sequence
from heapq import nsmallest
from typing import TYPE_CHECKING

from bonsai_eval.analysis.result import RunResult
from bonsai_eval.core.text import Json, clip, count, dollars
from bonsai_eval.report.commands import (
    baseline_command,
    failures_command,
    rerun_command,
    resume_command,
    show_command,
)
from bonsai_eval.report.models import model_lines
from bonsai_eval.report.plain import aligned, indented, inert, one_line
from bonsai_eval.report.run_json import SavedEnding
from bonsai_eval.report.wording import (
    can_resume,
    confirmation_heading,
    confirmation_lines,
    mean_score_line,
    reliability_line,
    reliability_table,
    score_line,
    short_reason,
    tag_table,
    usage_line,
    verdict,
)

if TYPE_CHECKING:
    from bonsai_eval.analysis.causes import Cause
    from bonsai_eval.analysis.gate import GateResult  # A run without a baseline need not import the gate.

# With these limits, the end of a run fits about one screen.
_CAUSES_IN_FULL = 3
_MAX_CAUSES = 8
_REASON_LINES = 16
_MAX_TASKS = 10
_MAX_TRIALS = 20


def closing_lines(result: RunResult, gate: Json | None, stopped: str | None) -> list[str]:
    """A run's causes, gate and score. `gate` is the verdict as report.json holds it."""
    return [*_causes(result), *_verdict(result, gate, stopped, gate_lost=False)]


def _verdict(result: RunResult, gate: Json | None, stopped: str | None, gate_lost: bool) -> list[str]:
    lines = []
    if result.info.repetitions > 1:
        rows, left_out = reliability_table(result, _MAX_TASKS)
        lines += aligned(rows)
        if left_out:
            lines.append(f"... and {count(left_out, 'more task')}, in report.json")
        lines += [reliability_line(result), ""]
    if result.has_partial_credit:
        lines += [*_tags(result), mean_score_line(result), ""]
    if result.confirmations:
        tasks = (f"  {one_line(line, 1000)}" for line in confirmation_lines(result, _MAX_TASKS))
        lines += [confirmation_heading(result), *tasks, ""]
    if gate:
        lines += _gate(result, gate)
    if stopped:
        lines.append(f"Stopped early: {one_line(stopped, 1000)}")
    if can_resume(result, gate, gate_lost):
        lines.append(inert(f"To run what is missing or inconclusive: {resume_command(result, stopped)}"))
    last = f"{one_line(result.info.identity.suite)}: {score_line(result)}"
    if gate_lost:
        lines.append("Gate not recorded: the run had a baseline, but no verdict on these trials was saved")
        last += "; gate not recorded"
    elif gate and not gate["passed"]:
        last += "; gate FAILED"
    models = model_lines(result.models, result.info.identity.model, result.info.mode)
    return [*lines, *(one_line(line, 1000) for line in models), usage_line(result), last]


def _tags(result: RunResult) -> list[str]:
    rows, left_out = tag_table(result, _MAX_TASKS)
    lines = aligned([[one_line(tag), *figures] for tag, *figures in rows]) if result.by_tag else []
    return [*lines, f"... and {count(left_out, 'more tag')}, in report.json"] if left_out else lines


def variant_lines(runs: Sequence[tuple[RunResult, Json | None]], stopped: str | None) -> Iterator[str]:
    """What an experiment's table leaves out: each variant's run and gate, and why trials did not pass."""
    for result, gate in runs:
        yield one_line(f"{result.info.variant}: {score_line(result)}", 1000)
        if unscored := next((t for t in result.trials if t.outcome == "inconclusive" and t.reasons), None):
            yield one_line(f"  INCONCLUSIVE {unscored.id}: {short_reason(unscored.reasons[0])}", 1000)
        for cause in [cause for cause in result.causes if cause.outcome == "failed"][:2]:
            yield f"  {_headline(cause)}"
        yield inert(f"  inspect: {show_command(result)}")
        if gate:
            yield from (f"  {line}" for line in _gate(result, gate) if line)
    if stopped:
        yield f"Stopped early: {one_line(stopped, 1000)}"
    if any(can_resume(*run) for run in runs):
        yield inert(f"To run what is missing or inconclusive: {resume_command(runs[0][0], stopped)}")
    yield ""


def batch_lines(
    runs: Sequence[tuple[RunResult, "GateResult | None"]], left: Sequence[tuple[str, str]]
) -> list[str]:
    """The verdict on several suites, so that the last one's score is not taken for the whole."""
    verdicts = [
        (result.info.labelled(result.info.identity.suite), verdict(result, gate.passed if gate else None))
        for result, gate in runs
    ]
    verdicts += left
    not_passed = [f"{one_line(suite)}: {words}" for suite, words in verdicts if words != "passed"]
    total = count(len(verdicts), "run" if runs and runs[0][0].info.variant else "suite")
    return [*not_passed, f"{len(verdicts) - len(not_passed):,} of {total} passed"]


def _gate(result: RunResult, gate: Json) -> list[str]:
    lines = [f"Gate {'passed' if gate['passed'] else 'FAILED'}: {one_line(gate['source'], 1000)}"]
    for finding in (*gate["violations"], *gate["notes"]):
        lines += indented(clip(finding, 4000), 2)
    could_be_meant = result.passed == result.info.planned or gate.get("changed_tasks")
    if not gate["passed"] and any(trial.left_recording for trial in result.trials):
        lines.append("  If you meant this change, record again with --mode live --record")
    elif not gate["passed"] and could_be_meant and not result.gaps:
        lines.append(inert(f"  If you meant this change: {baseline_command(result, gate['source'])}"))
    return [*lines, ""]


def _causes(result: RunResult) -> Iterator[str]:
    """The largest causes with a trial's reasons, the next on a line each, and then a count of the rest."""
    if not (causes := result.causes):
        return
    from bonsai_eval.report.causes import example_lines, heading, remainder, signs_in

    def signs(among: Sequence["Cause"]) -> Iterator[str]:
        for words, trial, evidence in signs_in(among):
            yield "  " + one_line(f"{words}, such as {trial}{evidence and ': '}{evidence}", 500)

    # One habit of the agent's can fail each task in another way, so among many causes the signs lead.
    rest = causes[_CAUSES_IN_FULL:]
    yield from (f"{heading(causes)}:", *(signs(causes) if rest else ()), "")
    for cause in causes[:_CAUSES_IN_FULL]:
        yield _headline(cause)
        yield from indented("\n".join(example_lines(cause, _REASON_LINES // len(causes[:_MAX_CAUSES]))), 4)
        yield from () if rest else signs([cause])
        yield inert(f"  rerun:   {rerun_command(result.info, cause.example.task_id)}")
        yield inert(f"  inspect: {show_command(result, cause.example.id)}")
        yield ""
    if rest:
        yield from map(_headline, rest[: _MAX_CAUSES - _CAUSES_IN_FULL])
        if unlisted := causes[_MAX_CAUSES:]:
            yield inert(f"{remainder(unlisted)}: {failures_command(result)}")
        yield ""


def _headline(cause: "Cause") -> str:
    which = cause.example.id
    if len(cause.trials) > 1:
        which = f"{len(cause.trials):,} trials, such as {which}"
    return one_line(f"{cause.outcome.upper()} {which}: {cause.cause}", 1000)


def _figure(number: int | None, unit: str = "") -> str:
    return "unknown" if number is None else f"{number:,}{unit}"


def run_lines(result: RunResult, ending: SavedEnding) -> Iterator[str]:
    info, who = result.info, result.info.identity
    yield one_line(f"Run {info.run_id} of {info.suite_path}", 4096)
    yield one_line(f"{info.mode} mode, agent {who.agent} on {who.provider}/{who.model}, effort {who.effort}")
    yield ""
    yield from _causes(result)
    rows = [["trial", "outcome", "turns", "tokens", "cost", "time"]]
    trials = (*result.trials, *result.confirmations)
    for trial in nsmallest(_MAX_TRIALS, trials, key=lambda trial: trial.outcome):
        cost = "-" if info.mode == "mock" else dollars(trial.totals.cost_micros)
        used = _figure(trial.logical_turns), _figure(trial.totals.total_tokens)
        rows.append([trial.id, trial.outcome, *used, cost, _figure(trial.duration_ms, " ms")])
    yield from aligned(rows)
    if len(trials) > _MAX_TRIALS:
        yield f"... and {count(len(trials) - _MAX_TRIALS, 'more trial')}"
    yield ""
    yield from _verdict(result, ending.gate, ending.stopped, ending.gate_lost)
