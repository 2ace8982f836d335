"""`bonsai eval regrade`."""

import typer

from bonsai_eval.cli.ci_outputs import failure_reported
from bonsai_eval.cli.options import (
    DEFAULT_OUT,
    BaselineOption,
    FailOption,
    JobsOption,
    JsonOption,
    JunitOption,
    KeepOption,
    MovedSuiteOption,
    OutOption,
    RunArgument,
    SandboxOption,
    TrustOption,
    UnlockedOption,
    given,
)
from bonsai_eval.cli.stale import named_run, starting_run


def regrade(
    run: RunArgument,
    suite: MovedSuiteOption = None,
    jobs: JobsOption = None,
    out: OutOption = DEFAULT_OUT,
    as_json: JsonOption = False,
    baseline: BaselineOption = None,
    fail_on_task_failure: FailOption = False,
    junit: JunitOption = None,
    keep: KeepOption = None,
    sandbox: SandboxOption = None,
    trust_evaluation_code: TrustOption = False,
    allow_unlocked_evaluation: UnlockedOption = False,
) -> None:
    """Grade a stored run again, with the suite's edited graders.

    The result is a new run. The agent does not run again.

    Example: bonsai eval regrade latest
    """
    from bonsai_eval.cli.closing import announce, deliver
    from bonsai_eval.cli.interrupts import orderly_stop
    from bonsai_eval.cli.progress import watcher_for_stderr
    from bonsai_eval.run.regrade import regrade_run

    flags = given(
        jobs=jobs,
        baseline=baseline,
        fail_on_task_failure=fail_on_task_failure,
        junit=junit,
        keep=keep,
        sandbox=sandbox,
        trust_evaluation_code=trust_evaluation_code,
        allow_unlocked_evaluation=allow_unlocked_evaluation,
    )
    with orderly_stop() as shutdown:
        with failure_reported(f"regrade {run}", junit):
            source = named_run(run, out)
            out = source.parent if out == DEFAULT_OUT else out
            with starting_run(out):
                finished = regrade_run(source, suite, flags | given(out=out), watcher_for_stderr(), shutdown)
        announce(finished, as_json)
        deliver([finished], as_json=as_json)
    raise typer.Exit(0 if finished.ok else 1)
