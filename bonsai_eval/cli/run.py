"""`bonsai eval`, with no subcommand."""

import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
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
from bonsai_eval.cli.output import error_text
from bonsai_eval.cli.stale import named_run, starting_run
from bonsai_eval.core.errors import BonsaiError
from bonsai_eval.run.options import FLAGS, RunOptions

if TYPE_CHECKING:
    from bonsai_eval.run.batch import Batch


_HELP_ORDER = list(FLAGS)
_HELP_ORDER.insert(_HELP_ORDER.index("baseline"), "out")
_HELP_ORDER.insert(_HELP_ORDER.index("baseline"), "as_json")
_HELP_ORDER.insert(_HELP_ORDER.index("trust_evaluation_code"), "resume")


@with_run_flags(*_HELP_ORDER)
def run(
    context: typer.Context,
    suite: SuiteOption = None,
    out: OutOption = DEFAULT_OUT,
    as_json: JsonOption = False,
    resume: Annotated[str | None, run_option("Run what is missing or inconclusive.")] = None,
    **flags: Any,
) -> None:
    """Run a suite, and grade it.

    The run's folder gets report.json, summary.md and a store.

    \b
    Examples:
      bonsai eval
      bonsai eval --suite my.toml --baseline baseline.toml --fail-on-task-failure
      bonsai eval --suite my.toml --mode live --provider anthropic --max-cost 5
      bonsai eval --resume latest
    """
    junit, flags = flags["junit"], given(**flags)
    if subcommand := context.invoked_subcommand:
        if flags or suite or resume or as_json or out != DEFAULT_OUT:
            context.fail(f"options go after the subcommand: bonsai eval {subcommand} [OPTIONS]")
        return
    if resume is not None:
        _run(f"--resume {resume}", _resumed(resume, suite or [], out, flags), junit, as_json)
    else:
        with starting_run(out):
            names = suites_or_default(suite)
            _run(" ".join(names), _planned(names, out, flags), junit, as_json)


@contextmanager
def _planned(names: list[str], out: Path, flags: dict[str, Any]) -> Iterator["Batch"]:
    from bonsai_eval.run.batch import plan_batch

    yield plan_batch(names, RunOptions(os.path.abspath(out), cwd=os.getcwd(), **flags))


@contextmanager
def _resumed(reference: str, names: list[str], out: Path, flags: dict[str, Any]) -> Iterator["Batch"]:
    from bonsai_eval.run.batch import reopened, stopped_in_setup

    folder = (reference == "latest" and stopped_in_setup(out)) or named_run(reference, out)
    with reopened(folder, names, flags) as batch:
        yield batch


def _run(subject: str, opening: AbstractContextManager["Batch"], junit: Path | None, as_json: bool) -> None:
    from bonsai_eval.cli.interrupts import orderly_stop

    with orderly_stop() as shutdown, ExitStack() as stack:
        from bonsai_eval.cli.closing import announce, announce_batch, write_outputs
        from bonsai_eval.cli.progress import listener_for_stderr
        from bonsai_eval.run.batch import run_batch

        with failure_reported(subject, junit):
            batch = stack.enter_context(opening)
        begun = set(filter(batch.has_begun, batch.runs))
        in_effect = batch.plans[0][0].options.junit  # A resumed run may have stored its own --junit.
        with failure_reported(subject, Path(in_effect) if in_effect else None):
            later = run_batch(batch, listener_for_stderr, shutdown)
            first = list(islice(later, 1))
        runs, unstarted, cause = [], [plan.suite.id for plan, _ in batch.plans], None
        try:
            for finished in chain(first, later):
                announce(finished, as_json)
                runs.append(finished)
                del unstarted[0]
        except (BonsaiError, OSError) as error:
            cause = error_text(error)
            raise
        finally:  # Even after an error, report the suites that did not run, so that none looks passed.
            if len(batch.plans) > 1:
                left = [
                    (suite, "not resumed" if index in begun else "never started")
                    for index, suite in enumerate(unstarted, len(runs))
                ]
                announce_batch(runs, left, as_json, cause)
            write_outputs(
                runs, as_json=as_json, as_array=bool(batch.manifest), unstarted=unstarted, cause=cause
            )
    raise typer.Exit(0 if not unstarted and all(finished.ok for finished in runs) else 1)
