"""The `bonsai` command. Each subcommand imports what it needs only when it runs."""

import sys

import typer

from bonsai_eval.cli.adapter import adapter
from bonsai_eval.cli.baseline import baseline
from bonsai_eval.cli.checkout import checkout
from bonsai_eval.cli.clean import clean
from bonsai_eval.cli.compare import compare
from bonsai_eval.cli.doctor import doctor
from bonsai_eval.cli.export import export
from bonsai_eval.cli.headless import bonsai
from bonsai_eval.cli.init import init
from bonsai_eval.cli.output import error_text, say_aside
from bonsai_eval.cli.parsing import Command, Group, Root
from bonsai_eval.cli.prove import prove
from bonsai_eval.cli.regrade import regrade
from bonsai_eval.cli.run import run
from bonsai_eval.cli.schema import schema
from bonsai_eval.cli.script import script
from bonsai_eval.cli.show import show
from bonsai_eval.cli.sql import sql
from bonsai_eval.cli.validate import validate
from bonsai_eval.cli.view import view
from bonsai_eval.core.cancel import Cancelled
from bonsai_eval.core.errors import BonsaiError, Restart

app = typer.Typer(cls=Root, rich_markup_mode=None, pretty_exceptions_enable=False, no_args_is_help=True)
evaluate = typer.Typer(cls=Group, rich_markup_mode=None)
evaluate.callback(invoke_without_command=True)(run)
for command in (
    init,
    doctor,
    schema,
    validate,
    prove,
    show,
    view,
    compare,
    baseline,
    regrade,
    checkout,
    script,
    export,
    sql,
    clean,
):
    evaluate.command(cls=Command)(command)
evaluate.add_typer(adapter, name="adapter")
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
    say_aside(f"error: {message}")
    sys.exit(code)
