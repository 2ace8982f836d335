"""`bonsai eval regrade`."""

import typer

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
    """Apply the suite's edited graders to a stored run, as a new run, with no model call.

    Example: bonsai eval regrade latest
    """
    from bonsai_eval.cli.closing import announce, deliver
    from bonsai_eval.cli.interrupts import orderly_stop
    from bonsai_eval.cli.progress import watcher_for_stderr
    from bonsai_eval.run.regrade import regrade_run
    from bonsai_eval.store.locate import find_run

    source = find_run(run, out)
    flags = given(
        out=source.parent if out == DEFAULT_OUT else out,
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
        finished = regrade_run(source, suite, flags, watcher_for_stderr(), shutdown)
        announce(finished, as_json)
        deliver([finished], as_json=as_json)
    raise typer.Exit(0 if finished.ok else 1)
