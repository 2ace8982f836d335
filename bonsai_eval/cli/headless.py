"""`bonsai` with no subcommand: the version, or the headless agent."""

import sys
import time
from contextlib import ExitStack, closing
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from bonsai_eval.cli.options import EFFORT, MODEL, PROVIDER, AutonomyOption
from bonsai_eval.cli.output import say, say_on_stderr
from bonsai_eval.core.errors import BonsaiError, UsageError
from bonsai_eval.core.policy import MAX_INSTRUCTION_BYTES, Network
from bonsai_eval.core.version import VERSION

if TYPE_CHECKING:
    from bonsai_eval.run.headless import HeadlessResult

_WEEK = 604_800
_EXIT_CODES = {"completed": 0, "timed_out": 124, "interrupted": 130, "terminated": 143}


class SetupError(BonsaiError):
    """The agent could not begin: a key, a model or a policy is at fault."""

    exit_code = 3


def _limit(most: int, help: str) -> Any:
    return typer.Option(min=1, max=most, metavar="N", help=help)


def bonsai(
    context: typer.Context,
    version: Annotated[bool, typer.Option("--version", help="Print the version.")] = False,
    prompt: Annotated[
        str | None, typer.Option("-p", "--print", metavar="TEXT", help="The agent's prompt; `-` reads stdin.")
    ] = None,
    output_format: Annotated[Literal["text", "json"], typer.Option(help="What -p prints.")] = "text",
    isolation: Annotated[
        Literal["off"] | None, typer.Option(help="Needed with -p: agree that it works in place.")
    ] = None,
    autonomy: AutonomyOption = "balanced",
    network: Annotated[
        Network,
        typer.Option(
            envvar="BONSAI_SANDBOX_NETWORK", help="Whether the agent's commands may use the network."
        ),
    ] = "deny",
    provider: Annotated[str | None, PROVIDER] = None,
    model: Annotated[str | None, MODEL] = None,
    effort: Annotated[str | None, EFFORT] = None,
    max_turns: Annotated[int, _limit(10_000, "The most model turns.")] = 375,
    max_generation_seconds: Annotated[int | None, _limit(_WEEK, "The time limit of one reply.")] = None,
    max_output_chars: Annotated[int | None, _limit(2**26, "The most characters in one reply.")] = None,
    max_tool_seconds: Annotated[int | None, _limit(_WEEK, "The time limit of one command.")] = None,
    timeout: Annotated[int | None, _limit(_WEEK, "The time limit of the whole run, in seconds.")] = None,
    keep_services: Annotated[
        bool, typer.Option("--keep-services", help="Leave running what the agent started.")
    ] = False,
) -> None:
    """A test runner for agents. Start with `bonsai eval`.

    -p runs the built-in agent on the current folder, with no sandbox, for a benchmark's harness. The options
    after it apply only to that.

    \b
    Examples:
      bonsai eval init
      bonsai -p "Fix the failing test" --isolation off --provider anthropic
    """
    if version:
        print(f"bonsai-eval {VERSION}")
        raise typer.Exit
    if context.invoked_subcommand:
        _refuse_own_flags(context)
        return
    if prompt is None or isolation is None:
        raise UsageError(
            "the agent works on this folder itself, unsandboxed, so it needs -p and --isolation off"
        )
    instruction = _instruction(prompt)
    started = time.monotonic()

    from bonsai_eval.cli.interrupts import orderly_stop
    from bonsai_eval.models.live.connect import connect
    from bonsai_eval.run.headless import HeadlessLimits, run_headless
    from bonsai_eval.settings import choose_model, load_settings
    from bonsai_eval.workspace.in_place import InPlace

    result = None
    try:
        with orderly_stop() as shutdown, ExitStack() as stack:
            # The folder is a benchmark's, so its bonsai.toml is not read.
            live = choose_model(load_settings(None), provider=provider, model=model, effort=effort)
            connection = stack.enter_context(closing(connect(live)))
            here = stack.enter_context(closing(InPlace(Path.cwd(), network, max_tool_seconds, keep_services)))
            left = timeout and timeout - (time.monotonic() - started)
            limits = HeadlessLimits(max_turns, max_generation_seconds, max_output_chars, left)
            result = run_headless(instruction, here, live, connection.provider(), autonomy, limits, shutdown)
    except typer.Exit as signalled:
        if result is None:
            raise
        result = replace(result, status="terminated" if signalled.exit_code == 143 else "interrupted")
    except UsageError:
        raise
    except BonsaiError as error:
        raise SetupError(str(error)) from error
    assert result
    _deliver(result, as_json=output_format == "json")


def _refuse_own_flags(context: typer.Context) -> None:
    """Refuse the headless agent's flags before a subcommand, which would silently ignore them."""
    for parameter in context.command.params:
        source = context.get_parameter_source(parameter.name or "")
        if source and source.name == "COMMANDLINE":
            raise UsageError(
                f"{parameter.opts[0]} before `{context.invoked_subcommand}` is for the headless agent alone; "
                "move it after the subcommand, or leave it out"
            )


def _instruction(prompt: str) -> str:
    if prompt == "-" and sys.stdin is None:
        raise UsageError("stdin is closed; give the instruction there, or after -p")
    try:
        data = sys.stdin.buffer.read(MAX_INSTRUCTION_BYTES + 1) if prompt == "-" else prompt.encode()
        if len(data) > MAX_INSTRUCTION_BYTES:
            raise UsageError(f"the instruction is over the limit of {MAX_INSTRUCTION_BYTES:,} bytes")
        text = data.decode("utf-8-sig")
    except UnicodeError:
        raise UsageError("the instruction is not UTF-8; convert it") from None
    if not text.strip():
        raise UsageError("the instruction is blank; give it after -p, or on stdin with `-p -`")
    return text


def _deliver(result: "HeadlessResult", *, as_json: bool) -> None:
    from bonsai_eval.store.codec import public_json

    if result.was_rejected:
        raise SetupError(result.reason)
    if as_json:
        print(public_json(result.to_json()))
    else:
        say(result.ending.output)
    if result.reason:
        say_on_stderr(f"error: {result.reason}")
    raise typer.Exit(_EXIT_CODES.get(result.status, 1))
