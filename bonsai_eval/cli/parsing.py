"""Changes to how Typer parses every command: repeated options, usage lines and `--junit` on errors."""

import copy
import re
from itertools import pairwise
from pathlib import Path
from typing import Any

import typer
from typer.core import TyperCommand, TyperGroup, TyperOption

from bonsai_eval.cli.ci_outputs import report_usage_error


class _OneValueEach:
    """Refuses two different values for an option that takes one. Typer would silently keep the last."""

    def parse_args(self: Any, ctx: Any, args: list[str]) -> list[str]:
        if not ctx.resilient_parsing:
            _refuse_conflicts(self, ctx, args)
        return super().parse_args(ctx, args)  # type: ignore[misc,no-any-return]


class Command(_OneValueEach, TyperCommand):
    def collect_usage_pieces(self, ctx: Any) -> list[str]:
        """Drop Typer's braces around required arguments, since braces usually mean a choice."""
        return [piece.strip("{}") for piece in super().collect_usage_pieces(ctx)]


class Group(_OneValueEach, TyperGroup):
    pass


class Root(Group):
    """The top command. It writes usage errors to `--junit`, so that CI does not show an old report."""

    def invoke(self, ctx: Any) -> Any:
        junit, arguments = _junit_in(ctx.args), list(ctx.args)
        try:
            return super().invoke(ctx)
        except typer.TyperException as error:
            error.message = _without_passwords(error.message, arguments)
            if junit:
                report_usage_error(junit, error.format_message())
            raise


def _refuse_conflicts(command: TyperCommand | TyperGroup, ctx: Any, args: list[str]) -> None:
    options = (param for param in command.get_params(ctx) if isinstance(param, TyperOption))
    single = [copy.copy(option) for option in options if not (option.multiple or option.is_flag)]
    parser = command.make_parser(ctx)
    for option in single:
        option.multiple = True
        option.add_to_parser(parser, ctx)
    given = parser.parse_args(list(args))[0]
    for option in single:
        if len(values := list(dict.fromkeys(given.get(option.name or "", ())))) > 1:
            ctx.fail(
                f"{option.opts[0]} takes one value, but got {values[0]!r} and {values[1]!r}; give it once"
            )


def _without_passwords(message: str, args: list[str]) -> str:
    """A usage error quotes arguments, and a misplaced one may be a database's URL."""
    values = (word.partition("=")[2] if word.startswith("--") else word for word in args)
    for value in sorted(values, key=len, reverse=True):
        if re.search(r"(?is):.*@|password=", value):
            message = message.replace(value, "URL").replace(repr(value)[1:-1], "URL")
    return message


def _junit_in(args: list[str]) -> Path | None:
    """The value of `--junit`, found without the parser, which stops at the first mistake."""
    words = [part for word in args for part in (word.split("=", 1) if word.startswith("--") else [word])]
    named = (value for flag, value in pairwise(words) if flag == "--junit" and not value.startswith("-"))
    return next(map(Path, named), None)
