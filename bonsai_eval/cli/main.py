"""The `bonsai` command. Each subcommand imports what it needs only when it runs."""

import sys
from collections import UserDict
from importlib import import_module
from typing import Any

import typer

from bonsai_eval.cli.headless import bonsai
from bonsai_eval.cli.output import error_text, say_on_stderr
from bonsai_eval.cli.parsing import Command, Group, Root
from bonsai_eval.cli.run import run
from bonsai_eval.core.cancel import Cancelled
from bonsai_eval.core.errors import BonsaiError, Restart

# In the order of `--help`. Each is the function, or Typer app, of that name in the module of that name.
SUBCOMMANDS = (
    *("init", "mine", "doctor", "schema", "validate", "prove", "show", "view", "compare", "baseline"),
    *(
        "history",
        "publish",
        "regrade",
        "agreement",
        "checkout",
        "script",
        "export",
        "sql",
        "clean",
        "adapter",
    ),
)


class _Subcommands(UserDict[str, Any]):
    """Builds each subcommand when it is first looked up, so that a run pays for none."""

    def __getitem__(self, name: str) -> Any:
        if self.data[name] is None:
            command = getattr(import_module(f"bonsai_eval.cli.{name}"), name)
            holder = typer.Typer(rich_markup_mode=None)
            if isinstance(command, typer.Typer):
                holder.add_typer(command, name=name)
            else:
                holder.command(cls=Command)(command)
            self.data[name] = typer.main.get_group(holder).commands[name]
        return self.data[name]


class _Evaluate(Group):
    def __init__(self, **settings: Any) -> None:
        super().__init__(**{**settings, "commands": _Subcommands(dict.fromkeys(SUBCOMMANDS))})


app = typer.Typer(cls=Root, rich_markup_mode=None, pretty_exceptions_enable=False, no_args_is_help=True)
evaluate = typer.Typer(cls=_Evaluate, rich_markup_mode=None)
evaluate.callback(invoke_without_command=True)(run)
app.add_typer(evaluate, name="eval")
app.callback(invoke_without_command=True)(bonsai)


def main() -> None:
    for stream in (sys.stdout, sys.stderr):
        stream.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    try:
        app(prog_name="bonsai")
    except BonsaiError as error:
        if isinstance(error, Restart):
            from bonsai_eval.suite.package_environment import restart_with

            restart_with(error.libraries)
        _fail(str(error), error.exit_code)
    except OSError as error:
        _fail(error_text(error), 1)
    except Cancelled:
        sys.exit(130)


def _fail(message: str, code: int) -> None:
    say_on_stderr(f"error: {message}")
    sys.exit(code)
