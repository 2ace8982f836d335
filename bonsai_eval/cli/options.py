"""Options that several commands share."""

import os
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from bonsai_eval.cli.output import say_aside
from bonsai_eval.core.run import DEFAULT_OUT as DEFAULT_OUT
from bonsai_eval.core.spec import Autonomy
from bonsai_eval.scaffolds import projects as starter

DEFAULT_SUITE = "m2_10"
MAX_JOBS = 1000


def _complete_run(context: typer.Context, incomplete: str) -> list[str]:
    from bonsai_eval.store.locate import list_runs

    out = Path(context.params.get("out") or DEFAULT_OUT)
    runs = list_runs(out) if out.is_dir() else []
    return [name for name in ("latest", *(run.name for run in runs)) if name.startswith(incomplete)]


def run_argument(metavar: str, help: str) -> Any:
    return typer.Argument(metavar=metavar, help=help, autocompletion=_complete_run)


def run_option(help: str) -> Any:
    return typer.Option(metavar="RUN", help=help, autocompletion=_complete_run)


def _not_a_dash(path: Path | None) -> Path | None:
    if str(path) == "-":
        raise typer.BadParameter("`-` does not mean stdout here; name a file")
    return path


def file_to_write(help: str) -> Any:
    return typer.Option(metavar="FILE", help=help, callback=_not_a_dash)


RunArgument = Annotated[str, run_argument("RUN", "A run's folder, its id, or `latest`.")]
TrialArgument = Annotated[str, typer.Argument(metavar="TRIAL", help="A trial's id.")]
OutOption = Annotated[Path, typer.Option("--out", metavar="DIR", help="The folder that holds runs.")]
JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON, and nothing else, on stdout.")]
SuiteOption = Annotated[
    list[str] | None,
    typer.Option(
        "--suite",
        metavar="SUITE",
        help=f"A suite file, a shipped suite's name or a folder. Repeatable.  [default: {DEFAULT_SUITE}]",
    ),
]
TaskOption = Annotated[list[str] | None, typer.Option(metavar="ID", help="Only this task. Repeatable.")]
TagOption = Annotated[
    list[str] | None, typer.Option(metavar="NAME", help="Only tasks with this tag. Repeatable.")
]
PROVIDER = typer.Option(metavar="NAME", help="The live provider: anthropic, openai or openai-chat.")
MODEL = typer.Option(metavar="NAME", help="The live model.")
EFFORT = typer.Option(metavar="LEVEL", help="The model's reasoning effort.")
AutonomyOption = Annotated[Autonomy, typer.Option(help="What the agent may do.")]
TrustOption = Annotated[
    bool, typer.Option("--trust-evaluation-code", help="Allow importing Python that the suite names.")
]
UnlockedOption = Annotated[
    bool,
    typer.Option("--allow-unlocked-evaluation", help="Accept a package whose uv.lock is stale or missing."),
]
JobsOption = Annotated[
    int | None,
    typer.Option(
        min=1, max=MAX_JOBS, metavar="N", help="Trials at once.  [default: the cores, or 8 if live]"
    ),
]
BaselineOption = Annotated[Path | None, typer.Option(metavar="FILE", help="Gate the run on this baseline.")]
FailOption = Annotated[bool, typer.Option("--fail-on-task-failure", help="Exit 1 if any trial fails.")]
JunitOption = Annotated[Path | None, file_to_write("Also write JUnit XML here.")]
KeepOption = Annotated[
    Literal["failed", "all", "none"] | None, typer.Option(help="Worktrees left on disk.  [default: failed]")
]
SandboxOption = Annotated[
    Literal["auto", "bwrap", "container", "none"] | None,
    typer.Option(help="Where commands run.  [default: auto]"),
]
MovedSuiteOption = Annotated[
    Path | None, typer.Option("--suite", metavar="FILE", help="The suite, if not where the run found it.")
]


def suites_or_default(suites: list[str] | None) -> list[str]:
    """In a project with a suite of its own, the shipped one's result must not be taken for that."""
    if suites:
        return suites
    if os.path.isfile(starter.SUITE):
        say_aside(f"note: this is the shipped suite {DEFAULT_SUITE}; for yours, add --suite {starter.SUITE}")
    return [DEFAULT_SUITE]


def given(**flags: object) -> dict[str, Any]:
    """The flags that the user gave, in the form in which a run keeps them."""
    return {name: _kept(value) for name, value in flags.items() if not _is_unset(value)}


def _is_unset(value: object) -> bool:
    return value is None or value is False or value == []


def _kept(value: object) -> object:
    if isinstance(value, Path):
        return os.path.abspath(value)
    return tuple(value) if isinstance(value, list) else value
