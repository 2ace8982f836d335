"""`bonsai eval regrade`."""

from typing import Annotated, Any, Literal

import typer

from bonsai_eval.cli.ci_outputs import failure_reported
from bonsai_eval.cli.options import (
    CONSENT_FLAGS,
    DEFAULT_OUT,
    FreshOption,
    JsonOption,
    MovedSuiteOption,
    OutOption,
    RunArgument,
    given,
    with_run_flags,
)
from bonsai_eval.cli.stale import named_run, starting_run
from bonsai_eval.core.errors import UsageError


@with_run_flags(
    *("ask_judges", "max_cost", "fresh"),
    *("jobs", "out", "as_json", "baseline", "fail_on_task_failure", "junit", "keep", "sandbox", "label"),
    *CONSENT_FLAGS,
)
def regrade(
    run: RunArgument,
    suite: MovedSuiteOption = None,
    ask_judges: Annotated[
        Literal["new", "all"] | None,
        typer.Option(
            help="Ask live judges: `new` where the run holds no answer to the same rubric and evidence, or "
            "`all`. The cap is --max-cost, or else the run's own."
        ),
    ] = None,
    fresh: FreshOption = False,
    out: OutOption = DEFAULT_OUT,
    as_json: JsonOption = False,
    **flags: Any,
) -> None:
    """Grade a stored run again, with the suite's edited graders.

    The result is a new run. The agent does not run again, and without --ask-judges no model is asked.

    Example: bonsai eval regrade latest
    """
    from bonsai_eval.cli.closing import close_run
    from bonsai_eval.cli.interrupts import orderly_stop
    from bonsai_eval.cli.progress import listener_for_stderr
    from bonsai_eval.run.regrade import regrade_run

    if flags["max_cost"] is not None and not ask_judges:
        raise UsageError("--max-cost needs --ask-judges, since otherwise a regrade pays for nothing")
    flags["ask_judges"] = ask_judges
    with orderly_stop() as shutdown:
        with failure_reported(f"regrade {run}", flags["junit"]):
            source = named_run(run, out)
            out = source.parent if out == DEFAULT_OUT else out
            with starting_run(out):
                finished = regrade_run(
                    source, suite, given(out=out, **flags), listener_for_stderr(), shutdown, fresh=fresh
                )
        close_run(finished, as_json)
    raise typer.Exit(0 if finished.ok else 1)
