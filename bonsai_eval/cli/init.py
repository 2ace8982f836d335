"""`bonsai eval init`."""

import shlex
from pathlib import Path
from typing import Annotated, Literal

import typer

from bonsai_eval.cli.options import DEFAULT_OUT, JsonOption
from bonsai_eval.cli.output import say, say_json, say_on_stderr


def init(
    project: Annotated[Path, typer.Argument(metavar="DIR", help="Your project's folder.")] = Path(),
    runtime: Annotated[
        Literal["python-uv", "python-requirements", "node-pnpm"] | None,
        typer.Option(help="Instead, write a package and a hook that calls your agent, installed this way."),
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Write a first suite, with settings, baseline and CI workflow.

    Nothing is overwritten.

    \b
    Examples:
      bonsai eval init
      bonsai eval init --runtime python-uv
    """
    from bonsai_eval.scaffolds import projects as starter
    from bonsai_eval.scaffolds.projects import PACKAGE, RUNTIMES, package_files, write_new
    from bonsai_eval.settings import project_file
    from bonsai_eval.suite.schema import schema_text

    if runtime:
        files, hook = package_files(RUNTIMES[runtime], project), str(project / RUNTIMES[runtime].hook)
        flags = [str(project / PACKAGE), "--trust-evaluation-code"]
        advice = f"Fill in {hook}, so that it calls your agent. Then run:"
    else:
        files, hook = starter.starter_files(schema_text()), None
        if project_file(project.resolve()):
            del files[starter.SETTINGS]  # A new bonsai.toml here would hide the one above it.
        flags = [str(project / starter.SUITE), "--baseline", str(project / starter.BASELINE)]
        advice = "The workflow's first lines say what to set on GitHub. To try the suite, with no key, run:"
    write_new(project, files)
    if starter.WORKFLOW in files and (warning := starter.misplaced_workflow(project)):
        say_on_stderr(f"warning: {warning}")
    paths = [str(project / name) for name in files]
    command = shlex.join(["bonsai", "eval", "--suite", *flags, "--fail-on-task-failure"])
    if as_json:
        say_json({"files": paths, "hook": hook, "command": command})
        return
    say(*(f"Wrote {path}" for path in paths))
    say("", f"Runs will go to {DEFAULT_OUT}, which belongs in .gitignore.", advice, f"  {command}")
