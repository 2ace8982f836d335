"""`bonsai eval`, with no subcommand."""

import os
from contextlib import AbstractContextManager, ExitStack
from itertools import chain, islice
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from bonsai_eval.cli.ci_outputs import failure_reported
from bonsai_eval.cli.options import (
    DEFAULT_OUT,
    JsonOption,
    OutOption,
    SuiteOption,
    given,
    run_option,
    suites_or_default,
    with_run_flags,
)
from bonsai_eval.cli.output import error_text, say_on_stderr
from bonsai_eval.cli.stale import named_run, starting_run
from bonsai_eval.core.errors import BonsaiError
from bonsai_eval.run.options import FLAGS, VARIED, RunOptions, split_axes

if TYPE_CHECKING:
    from bonsai_eval.core.cancel import CancelToken
    from bonsai_eval.run.batch import Batch


# `--help` lists the fields of `RunOptions`, with the command's own options before these.
_BEFORE = {"repetitions": ["without"], "baseline": ["out", "as_json"], "trust_evaluation_code": ["resume"]}
_HELP_ORDER = [name for flag in FLAGS for name in (*_BEFORE.get(flag, ()), flag)]
_WITHOUT = typer.Option(
    metavar="WHAT",
    help="Compare with the agent without its `instructions`, `skills`, `mcp`, or one skill or server by "
    "name. Repeatable.",
)


@with_run_flags(*_HELP_ORDER, repeatable=VARIED)
def run(
    context: typer.Context,
    suite: SuiteOption = None,
    without: Annotated[list[str] | None, _WITHOUT] = None,
    out: OutOption = DEFAULT_OUT,
    as_json: JsonOption = False,
    resume: Annotated[
        str | None, run_option("Finish this run: run its missing and inconclusive trials.")
    ] = None,
    **flags: Any,
) -> None:
    """Run a suite, and grade it.

    The run's folder gets report.json, summary.md and a store.
    To compare variants, repeat --agent, --model, --effort or --tier.

    \b
    Examples:
      bonsai eval
      bonsai eval --suite my.toml --baseline baseline.toml --fail-on-task-failure
      bonsai eval --suite my.toml --mode live --provider anthropic --max-cost 5
      bonsai eval --suite my.toml --mode live --model A --model B --until-decided
      bonsai eval --resume latest
    """
    junit, flags = flags["junit"], given(without=without, **flags)
    if subcommand := context.invoked_subcommand:
        if flags or suite or resume or as_json or out != DEFAULT_OUT:
            context.fail(f"options go after the subcommand: bonsai eval {subcommand} [OPTIONS]")
        return
    from bonsai_eval.cli.interrupts import orderly_stop

    with orderly_stop() as shutdown, ExitStack() as stack:
        if resume is None:
            stack.enter_context(starting_run(out))
            names = suites_or_default(suite)
            subject = " ".join(names)
            with failure_reported(subject, junit):
                batch = _planned(names, out, flags)
        else:
            subject = f"--resume {resume}"
            with failure_reported(subject, junit):
                batch = stack.enter_context(_reopened(resume, suite or [], out, flags))
        ok = _run(batch, subject, as_json, shutdown)
    raise typer.Exit(0 if ok else 1)


def _planned(names: list[str], out: Path, flags: dict[str, Any]) -> "Batch":
    from bonsai_eval.run.batch import plan_batch

    fields, axes = split_axes(flags)
    options = RunOptions(os.path.abspath(out), cwd=os.getcwd(), **fields)
    batch = plan_batch(names, options, axes)
    if axes and options.mode == "live":
        from bonsai_eval.run.forecast import forecast_lines

        for runs in batch.by_suite:
            say_on_stderr(*forecast_lines([run.plan for run in runs]))
    return batch


def _reopened(
    run: str, names: list[str], out: Path, flags: dict[str, Any]
) -> "AbstractContextManager[Batch]":
    from bonsai_eval.run.resume import reopened, stopped_in_setup

    unbegun = stopped_in_setup(out) if run == "latest" else None
    return reopened(unbegun or named_run(run, out, any_variant=True), names, flags)


def _run(batch: "Batch", subject: str, as_json: bool, shutdown: "CancelToken") -> bool:
    """Run the batch, and print each suite's result as it ends. Returns whether the command should exit 0."""
    from bonsai_eval.cli.closing import announce, close_batch
    from bonsai_eval.cli.progress import listener_for_stderr
    from bonsai_eval.run.batch import run_batch

    junit = batch.runs[0].plan.options.junit  # A resumed run may have stored its own.
    left = [
        (runs[0].plan.suite.id, "not resumed" if runs[0].has_begun else "never started")
        for runs in batch.by_suite
    ]
    suites = run_batch(batch, listener_for_stderr, shutdown)
    with failure_reported(subject, Path(junit) if junit else None):  # An error here leaves no results at all.
        first = list(islice(suites, 1))
    finished, cause = [], None
    try:
        for suite in chain(first, suites):
            announce(suite, as_json)
            finished.append(suite)
            left.pop(0)
    except (BonsaiError, OSError) as error:
        cause = error_text(error)
        raise
    finally:  # Even after an error, report the suites that did not run, so that none looks passed.
        close_batch(finished, left, cause, as_json=as_json, as_array=batch.names_several_suites)
    return not left and all(run.ok for suite in finished for run in suite.runs)
