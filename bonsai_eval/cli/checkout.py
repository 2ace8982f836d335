"""`bonsai eval checkout`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from bonsai_eval.cli.options import (
    CONSENT_FLAGS,
    DEFAULT_OUT,
    MovedSuiteOption,
    OutOption,
    RunArgument,
    TrialArgument,
    given,
    with_run_flags,
)
from bonsai_eval.cli.output import say
from bonsai_eval.cli.stale import named_run
from bonsai_eval.core.errors import BonsaiError


@with_run_flags("sandbox", *CONSENT_FLAGS)
def checkout(
    run: RunArgument,
    trial: TrialArgument,
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="A new or empty folder.")],
    suite: MovedSuiteOption = None,
    out: OutOption = DEFAULT_OUT,
    **flags: Any,
) -> None:
    """Rebuild the worktree as a trial's agent left it.

    Example: bonsai eval checkout latest t01_readme_agentic /tmp/t01
    """
    from bonsai_eval.core.text import listed
    from bonsai_eval.run.checkout import check_out

    lost = check_out(named_run(run, out), trial, folder, suite, given(**flags))
    say(f"Checked out {trial} in {folder}")
    if lost:
        names = listed(lost)
        raise BonsaiError(f"these were too large to store, or no ordinary files, and are left out: {names}")
