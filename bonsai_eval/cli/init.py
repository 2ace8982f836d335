"""`bonsai eval init`."""

import shlex
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Literal

import typer

from bonsai_eval.cli.options import DEFAULT_OUT, JsonOption
from bonsai_eval.cli.output import say, say_json, say_on_stderr
from bonsai_eval.core.errors import UsageError


def init(
    project: Annotated[Path, typer.Argument(metavar="DIR", help="Your project's folder.")] = Path(),
    runtime: Annotated[
        Literal["python-uv", "python-requirements", "node-pnpm"] | None,
        typer.Option(help="Instead, write a package and a hook that calls your agent, installed this way."),
    ] = None,
    skill: Annotated[
        Path | None,
        typer.Option(metavar="FOLDER", help="Instead, write a suite from this skill's evals/evals.json."),
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Write a first suite, with settings, baseline and CI workflow.

    Nothing is overwritten.

    \b
    Examples:
      bonsai eval init
      bonsai eval init --runtime python-uv
      bonsai eval init --skill skills/pdf
    """
    from bonsai_eval.cli.schema import schema_text
    from bonsai_eval.scaffolds import projects as starter
    from bonsai_eval.scaffolds.projects import PACKAGE, RUNTIMES, package_files, write_new
    from bonsai_eval.settings import project_file

    files: Mapping[str, str | bytes]
    gate = ["--fail-on-task-failure"]
    if skill and runtime:
        raise UsageError("--skill and --runtime write different suites; give one")
    if skill:
        from bonsai_eval.suite.skill_evals import skill_suite

        files, hook = skill_suite(skill, project), None
        flags, gate = [str(project / next(iter(files))), "--mode", "live", "--without", "skills"], []
        advice = "To see whether the skill helps, run:"
    elif runtime:
        files, hook = package_files(RUNTIMES[runtime], project), str(project / RUNTIMES[runtime].hook)
        flags = [str(project / PACKAGE), "--trust-evaluation-code"]
        advice = f"Fill in {hook}, so that it calls your agent. Then run:"
    else:
        files = starter_files = starter.starter_files(schema_text("suite"))
        hook = None
        if project_file(project.resolve()):
            del starter_files[starter.SETTINGS]  # A new bonsai.toml here would hide the one above it.
        flags = [str(project / starter.SUITE), "--baseline", str(project / starter.BASELINE)]
        advice = "The workflow's first lines say what to set on GitHub. To try the suite, with no key, run:"
    write_new(project, files)
    if starter.WORKFLOW in files and (warning := starter.misplaced_workflow(project)):
        say_on_stderr(f"warning: {warning}")
    paths = [str(project / name) for name in files]
    command = shlex.join(["bonsai", "eval", "--suite", *flags, *gate])
    if as_json:
        say_json({"files": paths, "hook": hook, "command": command})
        return
    say(*(f"Wrote {path}" for path in paths))
    say("", f"Runs will go to {DEFAULT_OUT}, which belongs in .gitignore.", advice, f"  {command}")
