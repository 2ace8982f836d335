"""`bonsai eval init`."""

import shlex
from pathlib import Path
from typing import Annotated, Literal

import typer

from bonsai_eval.cli.options import JsonOption


def init(
    runtime: Annotated[
        Literal["python-uv", "python-requirements", "node-pnpm"],
        typer.Option(help="How your agent's dependencies are installed."),
    ],
    project: Annotated[
        Path, typer.Argument(metavar="[DIR]", help="The folder that holds your agent.")
    ] = Path(),
    as_json: JsonOption = False,
) -> None:
    """Write an evaluation package, and a hook that calls your own agent. Nothing is overwritten.

    Example: bonsai eval init --runtime python-uv
    """
    from bonsai_eval.report.plain import inert
    from bonsai_eval.scaffolds.runtimes import PACKAGE, RUNTIMES, package_files
    from bonsai_eval.scaffolds.write import write_new
    from bonsai_eval.store.codec import public_json

    files = package_files(RUNTIMES[runtime], project)
    write_new(project, files)
    paths, hook = [str(project / name) for name in files], str(project / RUNTIMES[runtime].hook)
    flags = ("--trust-evaluation-code", "--fail-on-task-failure")
    command = shlex.join(["bonsai", "eval", "--suite", str(project / PACKAGE), *flags])
    if as_json:
        print(public_json({"files": paths, "hook": hook, "command": command}, indent=2))
        return
    lines = [*(f"Wrote {path}" for path in paths), f"Fill in {hook}, so that it calls your agent. Then run:"]
    print(inert("\n".join([*lines, f"  {command}"])))
