"""`bonsai eval prove`."""

import os
from typing import Any

import typer

from bonsai_eval.cli.ci_outputs import failure_reported
from bonsai_eval.cli.options import (
    CONSENT_FLAGS,
    DEFAULT_OUT,
    FreshOption,
    JsonOption,
    OutOption,
    SuiteOption,
    given,
    suites_or_default,
    with_run_flags,
)
from bonsai_eval.cli.output import say, say_all, say_json
from bonsai_eval.run.options import RunOptions


@with_run_flags("task", "tag", "fresh", "jobs", "out", "sandbox", "as_json", *CONSENT_FLAGS)
def prove(
    suite: SuiteOption = None,
    fresh: FreshOption = False,
    out: OutOption = DEFAULT_OUT,
    as_json: JsonOption = False,
    **flags: Any,
) -> None:
    """Test a suite's graders against cheats.

    Each task's script must pass, and cheats made from it must fail. No model is called. Exits 1 unless
    every task is sound.

    Example: bonsai eval prove --suite my.toml
    """
    from bonsai_eval.cli.interrupts import orderly_stop
    from bonsai_eval.prove.audit import audit_suites
    from bonsai_eval.prove.findings import closing_line, task_lines
    from bonsai_eval.report.summary import append_failure
    from bonsai_eval.suite.find import find_suites

    options = RunOptions(os.path.abspath(out), cwd=os.getcwd(), **given(**flags))
    names = suites_or_default(suite)
    audits, named = [], " ".join(names)
    with orderly_stop() as shutdown, failure_reported(f"prove {named}"):
        for audit in audit_suites(find_suites(*names), options, shutdown, fresh=fresh):
            audits.append(audit)
            if not as_json:
                say_all(task_lines(audit))
    sound = all(audit.sound for audit in audits)
    if not sound:
        holes = [line for audit in audits if not audit.sound for line in task_lines(audit)]
        append_failure(f"prove {named}", "not sound", "\n".join([*holes, closing_line(audits)]))
    if as_json:
        say_json({"sound": sound, "tasks": audits})
    else:
        say(closing_line(audits))
    raise typer.Exit(0 if sound else 1)
