"""`bonsai eval`, with no subcommand."""

import os
from contextlib import ExitStack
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


_HELP_ORDER = list(FLAGS)
_HELP_ORDER.insert(_HELP_ORDER.index("repetitions"), "without")
_HELP_ORDER.insert(_HELP_ORDER.index("baseline"), "out")
_HELP_ORDER.insert(_HELP_ORDER.index("baseline"), "as_json")
_HELP_ORDER.insert(_HELP_ORDER.index("trust_evaluation_code"), "resume")
_WITHOUT = typer.Option(
    metavar="WHAT", help="Also run the agent less instructions, skills, mcp or one by name."
)


@with_run_flags(*_HELP_ORDER, repeatable=VARIED)
def run(
    context: typer.Context,
    suite: SuiteOption = None,
    without: Annotated[list[str] | None, _WITHOUT] = None,
    out: OutOption = DEFAULT_OUT,
    as_json: JsonOption = False,
    resume: Annotated[str | None, run_option("Run what is missing or inconclusive.")] = None,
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
            with failure_reported(subject := " ".join(names), junit):
                batch = _planned(names, out, flags)
        else:
            from bonsai_eval.run.resume import reopened, stopped_in_setup

            with failure_reported(subject := f"--resume {resume}", junit):
                unbegun = stopped_in_setup(out) if resume == "latest" else None
                folder = unbegun or named_run(resume, out, any_variant=True)
                batch = stack.enter_context(reopened(folder, suite or [], flags))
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


def _run(batch: "Batch", subject: str, as_json: bool, shutdown: "CancelToken") -> bool:
    """Run the batch, and print each suite's result as it ends. Returns whether the command should exit 0."""
    from bonsai_eval.cli.closing import announce, close_batch
    from bonsai_eval.cli.progress import listener_for_stderr
    from bonsai_eval.run.batch import run_batch

    junit = batch.runs[0].plan.options.junit  # A resumed run may have stored its own.
    states = ["not resumed" if runs[0].has_begun else "never started" for runs in batch.by_suite]
    suites, finished, cause = run_batch(batch, listener_for_stderr, shutdown), [], None
    with failure_reported(subject, Path(junit) if junit else None):
        suite = next(suites, None)
    try:
        while suite:
            announce(suite, as_json)
            finished.append(suite)
            suite = next(suites, None)
    except (BonsaiError, OSError) as error:
        cause = error_text(error)
        raise
    finally:  # Even after an error, report the suites that did not run, so that none looks passed.
        ids = (runs[0].plan.suite.id for runs in batch.by_suite)
        left = list(zip(ids, states, strict=True))[len(finished) :]
        close_batch(finished, left, cause, as_json=as_json, as_array=batch.names_several_suites)
    return not left and all(run.ok for suite in finished for run in suite.runs)
