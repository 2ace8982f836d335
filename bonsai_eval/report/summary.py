"""summary.md, and its copy on a GitHub Actions page: causes first, and small enough for a comment."""

import os
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING

from bonsai_eval.analysis.result import RunResult
from bonsai_eval.core.text import clip, count, dollars, listed
from bonsai_eval.report.commands import failures_command, rerun_command, resume_command, show_command
from bonsai_eval.report.models import model_lines
from bonsai_eval.report.plain import code_block, code_span, markdown_table, one_line
from bonsai_eval.report.wording import (
    can_resume,
    confirmation_heading,
    confirmation_lines,
    mean_score_line,
    reliability_line,
    reliability_table,
    score_line,
    tag_table,
    usage_line,
    verdict,
)

if TYPE_CHECKING:
    from bonsai_eval.analysis.causes import Cause
    from bonsai_eval.analysis.gate import GateResult  # A run without a baseline need not import the gate.

# GitHub refuses a comment of over 65,536 characters. These shares and the fixed text stay under it.
_GATE_CHARS = 12_000
_CONFIRMATION_CHARS = 3_000
_CAUSES_CHARS = 28_000
_MAX_CAUSES = 10
_REASON_LINES = 30
_REASON_CHARS = 2_500
_MAX_TASKS = 30
_MAX_TAGS = 15

# GitHub drops a step's whole summary if it is any larger.
_MAX_BYTES = 1024 * 1024
_MAX_CAUSE_CHARS = 20_000


def summary_markdown(
    result: RunResult,
    gate: "GateResult | None",
    stopped: str | None,
    tampered: Mapping[str, Sequence[str]],
    spent_micros: int | None,
) -> str:
    blocks = [
        f"# {code_span(result.info.identity.suite)}: {verdict(result, gate.passed if gate else None)}",
        f"**{score_line(result)}**",
        *_warnings(result, gate, stopped, tampered),
        *_causes(result),
        *(_gate(gate) if gate else ()),
        *(_confirmations(result) if result.confirmations else ()),
        *(_scores(result) if result.has_partial_credit or result.by_tag else ()),
        *(_reliability(result) if result.info.repetitions > 1 else ()),
        *_run(result, spent_micros),
    ]
    return "\n\n".join(blocks) + "\n"


def _warnings(
    result: RunResult, gate: "GateResult | None", stopped: str | None, tampered: Mapping[str, Sequence[str]]
) -> Iterator[str]:
    for trial, files in islice(tampered.items(), 1):
        yield (
            f"**Tampering:** {count(len(tampered), 'trial')} changed protected files, "
            f"such as {code_span(trial, 250)}: {listed([code_span(file) for file in files], 5)}"
        )
    if stopped:
        yield f"**Stopped early:** {code_span(stopped, 500)}"
    if result.info.filtered:
        yield "This run is filtered: some of the suite's tasks were left out."
    if can_resume(result, gate.to_json() if gate else None):
        yield "To run what is missing or inconclusive:"
        yield code_block(resume_command(result, stopped), "sh")


def _gate(gate: "GateResult") -> Iterator[str]:
    yield f"## Gate {'passed' if gate.passed else 'failed'}"
    yield f"Baseline: {code_span(gate.source)}"
    findings = [*gate.violations, *gate.notes]
    items = _fitting((f"- {code_span(finding, 2000)}" for finding in findings), _GATE_CHARS)
    if more := len(findings) - len(items):
        items.append(f"- ... and {more:,} more, in report.json")
    if items:
        yield "\n".join(items)


def _confirmations(result: RunResult) -> Iterator[str]:
    yield f"**{confirmation_heading(result)}**"
    items = (f"- {code_span(line, 600)}" for line in confirmation_lines(result, _MAX_TASKS))
    yield "\n".join(_fitting(items, _CONFIRMATION_CHARS))


def _causes(result: RunResult) -> Iterator[str]:
    if not (causes := result.causes):
        return
    from bonsai_eval.report.causes import example_lines, heading, remainder, signs_in

    def signs(among: Sequence["Cause"]) -> str:
        return "".join(
            f"\n- {words}, such as {code_span(trial, 250)}{evidence and f': {code_span(evidence)}'}"
            for words, trial, evidence in signs_in(among)
        )

    def section(cause: "Cause") -> str:
        trial = cause.example
        commands = f"{show_command(result, trial.id)}\n{rerun_command(result.info, trial.task_id)}"
        blocks = [
            f"**{len(cause.trials):,} {cause.outcome}**, such as {code_span(trial.id, 250)}: "
            f"{code_span(cause.cause, 400)}{signs([cause])}",
            f"<details{' open' if len(causes) == 1 else ''}><summary>That trial's reasons</summary>",
            code_block(clip("\n".join(example_lines(cause, _REASON_LINES)), _REASON_CHARS)),
            code_block(commands, "sh"),
            "</details>",
        ]
        return "\n\n".join(blocks)

    yield f"## {heading(causes)}{signs(causes) if len(causes) > 3 else ''}"
    yield from (shown := _fitting(map(section, causes[:_MAX_CAUSES]), _CAUSES_CHARS))
    if rest := causes[len(shown) :]:
        yield remainder(rest)
        yield code_block(failures_command(result), "sh")


def _scores(result: RunResult) -> Iterator[str]:
    rows, left_out = tag_table(result, _MAX_TAGS)
    yield "## Scores"
    yield mean_score_line(result)
    if result.by_tag:
        yield markdown_table(rows, 60)
    if left_out:
        yield f"... and {count(left_out, 'more tag')}, in report.json."


def _reliability(result: RunResult) -> Iterator[str]:
    rows, left_out = reliability_table(result, _MAX_TASKS)
    yield "## Reliability"
    yield reliability_line(result)
    yield markdown_table(rows)
    if left_out:
        yield f"... and {count(left_out, 'more task')}, in report.json."


def _run(result: RunResult, spent_micros: int | None) -> Iterator[str]:
    info, who = result.info, result.info.identity
    facts = [
        f"Agent {code_span(who.agent)} on {code_span(f'{who.provider}/{who.model}')}, "
        f"effort {code_span(who.effort)}",
        usage_line(result),
        *(code_span(line, 300) for line in model_lines(result.models, who.model, info.mode)),
        f"Run {code_span(info.run_id)}: {info.mode} mode, seed {info.seed}, "
        f"sandbox {code_span(str(info.isolation.get('kind', 'unknown')))}",
    ]
    if info.mode != "mock" and spent_micros != result.totals.cost_micros:
        beside = "judges, simulated users, and extra, unfinished and replaced trials"
        facts.insert(2, f"Spent, with {beside}: {dollars(spent_micros)}")
    yield "## Run"
    yield "\n".join(f"- {fact}" for fact in facts)


def _fitting(blocks: Iterable[str], room: int) -> list[str]:
    kept = []
    for block in blocks:
        room -= len(block.encode()) + 2
        if room < 0:
            break
        kept.append(block)
    return kept


def append_step_summary(markdown: Path) -> None:
    _append(markdown.read_bytes)


def append_unstarted(suites: Sequence[tuple[str, str]], cause: str | None) -> None:
    blocks = [f"# {code_span(suite)}: {words}\n" for suite, words in suites]
    _append(lambda: "\n".join([*blocks, _quoted(cause)] if cause else blocks).encode())


def append_failure(subject: str, verdict: str, cause: str) -> None:
    """Add a failure to the step summary, for a command that has no summary.md."""
    _append(lambda: f"# {code_span(subject)}: {verdict}\n\n{_quoted(cause)}".encode())


def _quoted(cause: str) -> str:
    return code_block(clip(cause, _MAX_CAUSE_CHARS)) + "\n"


def _append(markdown: Callable[[], bytes]) -> None:
    """Add to the GitHub Actions step summary, if any. A failure only warns, since the verdict stands."""
    target = os.environ.get("GITHUB_STEP_SUMMARY")
    if not target:
        return
    try:
        summary = b"\n" + markdown()
        with open(target, "ab") as file:
            if os.fstat(file.fileno()).st_size + len(summary) > _MAX_BYTES:
                _warn(f"{target} would pass GitHub's limit of 1 MiB")
            else:
                file.write(summary)
    except OSError as error:
        _warn(f"{error.filename or target}: {error.strerror}")


def _warn(cause: str) -> None:
    print(f"warning: the step summary was not written: {one_line(cause, 1000)}", file=sys.stderr)
