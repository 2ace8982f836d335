"""Options that several commands share, and the flags that are derived from `RunOptions`."""

import os
from collections.abc import Callable, Collection
from inspect import Parameter, Signature, signature
from pathlib import Path
from typing import Annotated, Any, TypeVar

import typer

from bonsai_eval.cli.output import say_on_stderr
from bonsai_eval.core.policy import Autonomy
from bonsai_eval.core.run import DEFAULT_OUT as DEFAULT_OUT
from bonsai_eval.run.options import FLAGS, RunOptions
from bonsai_eval.run.options import MAX_JOBS as MAX_JOBS

DEFAULT_SUITE = "m2_10"
_Command = TypeVar("_Command", bound=Callable[..., None])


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
        help="A suite file, a folder of them, a Harbor task or a shipped suite's name. Repeatable.  "
        f"[default: {DEFAULT_SUITE}, which is shipped]",
    ),
]
MovedSuiteOption = Annotated[
    Path | None, typer.Option("--suite", metavar="FILE", help="The suite, if not where the run found it.")
]
AutonomyOption = Annotated[
    Autonomy, typer.Option(help="What the agent may do, from only reading (ask) to anything (yolo).")
]


def _option(name: str, help: str | None = None) -> Any:
    """The Typer option for a field of `RunOptions`."""
    flag = FLAGS[name]
    return typer.Option(
        f"--{name.replace('_', '-')}",
        help=help or flag.help,
        metavar=flag.metavar,
        min=flag.min,
        max=flag.max,
        callback=_not_a_dash if flag.path == "output file" else None,
    )


def _parameter(name: str, repeatable: bool, help: str | None) -> Parameter:
    """The parameter for a field of `RunOptions`. Its default is "not given", which `--resume` must see."""
    kind: Any = Path if FLAGS[name].path else RunOptions.__annotations__[name].__origin__
    if repeatable or kind == tuple[str, ...]:
        kind = list[str]
    kind, default = (bool, False) if kind is bool else (kind | None, None)
    return Parameter(
        name, Parameter.KEYWORD_ONLY, default=default, annotation=Annotated[kind, _option(name, help)]
    )


def with_run_flags(
    *names: str, repeatable: Collection[str] = (), **helps: str
) -> Callable[[_Command], _Command]:
    """Give a command these fields of `RunOptions` as flags, which it receives in its `**flags`.

    `names` is the order of `--help`. It may include the command's own parameters; the others come first.
    `helps` rewords the flags that mean something else to this command.
    """

    def decorate(command: _Command) -> _Command:
        own = {
            name: each.replace(kind=Parameter.KEYWORD_ONLY)
            for name, each in signature(command).parameters.items()
            if each.kind is not Parameter.VAR_KEYWORD
        }
        listed = [
            own.pop(name) if name in own else _parameter(name, name in repeatable, helps.get(name))
            for name in names
        ]
        command.__signature__ = Signature([*own.values(), *listed])  # type: ignore[attr-defined]
        return command

    return decorate


# For commands that share a flag with a run, but do not build a `RunOptions` from their flags.
PROVIDER, MODEL, EFFORT = map(_option, ("provider", "model", "effort"))
BaselineOption = Annotated[Path | None, _option("baseline")]
FailOption = Annotated[bool, _option("fail_on_task_failure")]
JunitOption = Annotated[Path | None, _option("junit")]
FreshOption = Annotated[
    bool,
    typer.Option("--fresh", help="Run all tests, though nothing has changed since their results were kept."),
]
CONSENT_FLAGS = ("trust_evaluation_code", "allow_unlocked_evaluation")


def suites_or_default(suites: list[str] | None) -> list[str]:
    """The suites named, or the shipped default, with a note if the project has a suite of its own."""
    if suites:
        return suites
    from bonsai_eval.scaffolds import projects as starter

    if os.path.isfile(starter.SUITE):
        say_on_stderr(
            f"note: this is the shipped suite {DEFAULT_SUITE}; for yours, add --suite {starter.SUITE}"
        )
    return [DEFAULT_SUITE]


def given(**flags: object) -> dict[str, Any]:
    """The flags that the user gave, as `RunOptions` holds them: absolute paths, and tuples for lists."""
    return {name: _stored_form(value) for name, value in flags.items() if not _is_unset(value)}


def _is_unset(value: object) -> bool:
    return value is None or value is False or value == []


def _stored_form(value: object) -> object:
    if isinstance(value, Path):
        return os.path.abspath(value)
    return tuple(value) if isinstance(value, list) else value
