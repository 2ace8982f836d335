"""`bonsai eval init`."""

import os
import shlex
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Literal

import typer

from bonsai_eval.cli.options import DEFAULT_OUT, JsonOption
from bonsai_eval.cli.output import say, say_json, say_on_stderr
from bonsai_eval.core.errors import BonsaiError, UsageError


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

    Nothing is overwritten. If evals/ already has suites, the workflow runs those, and none is written.

    \b
    Examples:
      bonsai eval init
      bonsai eval init --runtime python-uv
      bonsai eval init --skill skills/pdf
    """
    from bonsai_eval.scaffolds import projects as starter
    from bonsai_eval.scaffolds.projects import FOLDER, RUNTIMES, package_files, write_new

    files: Mapping[str, str | bytes]
    gate, then = ["--fail-on-task-failure"], []
    if skill and runtime:
        raise UsageError("--skill and --runtime write different suites; give one")
    if skill:
        from bonsai_eval.suite.skill_evals import skill_suite

        files, hook = skill_suite(skill, project), None
        flags, gate = [str(project / next(iter(files))), "--mode", "live", "--without", "skills"], []
        advice = "To see whether the skill helps, run:"
    elif runtime:
        files, hook = package_files(RUNTIMES[runtime], project), str(project / RUNTIMES[runtime].hook)
        flags = [str(project / FOLDER), "--trust-evaluation-code"]
        advice = f"Fill in {hook}, so that it calls your agent. Then run:"
    else:
        (files, flags), hook = _starter(project), None
        advice, baseline = (
            "The workflow's first lines say what to set on GitHub. ",
            project / starter.BASELINE,
        )
        if starter.BASELINE in files:
            flags += ["--baseline", str(baseline)]
            advice += "To try the suite, with no key, run:"
        else:
            then = [f"  bonsai eval baseline latest --write {shlex.quote(str(baseline))}"]
            advice += "Its gate needs a mock run in the baseline, so run:"
    write_new(project, files)
    if starter.WORKFLOW in files and (warning := starter.misplaced_workflow(project)):
        say_on_stderr(f"warning: {warning}")
    paths = [str(project / name) for name in files]
    command = shlex.join(["bonsai", "eval", "--suite", *flags, *gate])
    if as_json:
        say_json({"files": paths, "hook": hook, "command": command})
        return
    say(*(f"Wrote {path}" for path in paths))
    say("", f"Runs will go to {DEFAULT_OUT}, which belongs in .gitignore.", advice, f"  {command}", *then)


def _starter(project: Path) -> tuple[dict[str, str], list[str]]:
    """The files that the project lacks, and what follows `--suite` to run it."""
    from bonsai_eval.cli.schema import schema_text
    from bonsai_eval.scaffolds import projects as starter
    from bonsai_eval.settings import project_file
    from bonsai_eval.suite.find import PLAN_FILE, find_suites

    try:
        suites = find_suites(str(project.absolute() / starter.FOLDER))
    except BonsaiError:
        files, flags = starter.starter_files(schema_text("suite")), [str(project / starter.SUITE)]
        if os.path.lexists(project / starter.BASELINE):
            del files[starter.BASELINE]
    else:
        consent = ["--trust-evaluation-code"] if any(path.name == PLAN_FILE for path in suites) else []
        files = starter.files_beside_suites([starter.FOLDER, *consent])
        flags = [str(project / starter.FOLDER), *consent]
    if project_file(project.resolve()):
        del files[starter.SETTINGS]  # A new bonsai.toml here would hide the one above it.
    return files, flags
