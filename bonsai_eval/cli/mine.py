"""`bonsai eval mine`."""

import os
import shlex
from pathlib import Path
from typing import Annotated, Any

import typer

from bonsai_eval.cli.options import DEFAULT_OUT, JsonOption, OutOption, file_to_write, given, with_run_flags
from bonsai_eval.cli.output import say, say_json, say_on_stderr
from bonsai_eval.core.errors import UsageError
from bonsai_eval.core.text import count
from bonsai_eval.report.plain import one_line
from bonsai_eval.run.options import RunOptions

DEFAULT_LAST = 200


@with_run_flags(
    "mode",
    "provider",
    "model",
    "effort",
    "jobs",
    "sandbox",
    "out",
    "as_json",
    mode="`live` has a model write the prompts.  [default: mock]",
)
def mine(
    repo: Annotated[str, typer.Argument(metavar="REPO", help="A git repository, or a folder in one.")],
    write: Annotated[Path, file_to_write("The suite to write, or to add to.")],
    last: Annotated[
        int | None,
        typer.Option(
            metavar="N", min=1, max=10**9, help=f"Commits back from HEAD.  [default: {DEFAULT_LAST}]"
        ),
    ] = None,
    commit: Annotated[list[str] | None, typer.Option(metavar="REV", help="This commit. Repeatable.")] = None,
    setup: Annotated[
        str | None, typer.Option(metavar="COMMAND", help="Installs what the tests need.")
    ] = None,
    test: Annotated[
        str | None, typer.Option(metavar="COMMAND", help="Runs the tests. {tests} is the changed test files.")
    ] = None,
    instances: Annotated[
        Path | None, typer.Option(metavar="FILE", help="SWE-bench instances, with their clones in REPO.")
    ] = None,
    out: OutOption = DEFAULT_OUT,
    as_json: JsonOption = False,
    **flags: Any,
) -> None:
    """Turn a repository's past fixes into a suite.

    A commit becomes a task if its tests fail before it and pass after it. With --mode live, a model writes
    the prompts. Run it again to add new commits.

    Example: bonsai eval mine . --write evals/history.toml
    """
    from bonsai_eval.cli.interrupts import orderly_stop
    from bonsai_eval.mine.fixes import Project
    from bonsai_eval.mine.mining import Miner, commits_of
    from bonsai_eval.mine.suite_file import SuiteFile

    if flags["mode"] == "replay":
        raise UsageError("`mine` has nothing to replay; use --mode live, or leave it out")
    if instances and (last or commit or flags["mode"] == "live"):
        raise UsageError(
            "--instances brings its own commits and prompts; leave out --last, --commit and --mode"
        )
    if test is not None and not test.strip():
        raise UsageError("--test is blank; give the command that runs the tests")
    options = RunOptions(os.path.abspath(out), cwd=os.getcwd(), **given(**flags))
    suite = SuiteFile(write, setup and setup.strip(), test)
    if instances:
        from bonsai_eval.mine.swebench import instances_of

        sources = instances_of(instances, repo, suite)
    else:
        sources = commits_of(Project.open(repo), suite, last or (0 if commit else DEFAULT_LAST), commit or [])
    miner = Miner(suite, options, lambda line: say_on_stderr(one_line(line, 1000)))
    with orderly_stop() as shutdown:
        try:
            miner.mine(sources, shutdown)
        finally:
            if as_json:
                say_json(miner.result)
    if not as_json:
        added = count(len(miner.result.tasks), "task")
        examined = count(miner.result.examined, "instance" if instances else "commit")
        say(f"Examined {examined} and added {added}; {write} now has {len(suite.ids):,}")
        if miner.result.tasks:
            say("Read their prompts. Then, to see that each real fix passes here, run:")
            say(f"  bonsai eval --suite {shlex.quote(str(write))} --fail-on-task-failure")
