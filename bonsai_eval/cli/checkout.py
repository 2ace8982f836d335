"""`bonsai eval checkout`."""

from pathlib import Path
from typing import Annotated

import typer

from bonsai_eval.cli.options import (
    DEFAULT_OUT,
    MovedSuiteOption,
    OutOption,
    RunArgument,
    SandboxOption,
    TrialArgument,
    TrustOption,
    UnlockedOption,
    given,
)
from bonsai_eval.cli.output import say
from bonsai_eval.cli.stale import named_run
from bonsai_eval.core.errors import BonsaiError


def checkout(
    run: RunArgument,
    trial: TrialArgument,
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="A new or empty folder.")],
    suite: MovedSuiteOption = None,
    out: OutOption = DEFAULT_OUT,
    sandbox: SandboxOption = None,
    trust_evaluation_code: TrustOption = False,
    allow_unlocked_evaluation: UnlockedOption = False,
) -> None:
    """Rebuild the worktree as a trial's agent left it.

    Example: bonsai eval checkout latest t01_readme_agentic /tmp/t01
    """
    from bonsai_eval.core.text import listed
    from bonsai_eval.run.checkout import check_out

    flags = given(
        sandbox=sandbox,
        trust_evaluation_code=trust_evaluation_code,
        allow_unlocked_evaluation=allow_unlocked_evaluation,
    )
    lost = check_out(named_run(run, out), trial, folder, suite, flags)
    say(f"Checked out {trial} in {folder}")
    if lost:
        names = listed(lost)
        raise BonsaiError(f"these were too large to store, or no ordinary files, and are left out: {names}")
