"""`bonsai eval adapter`: public benchmarks."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from bonsai_eval.cli.ci_outputs import failure_reported
from bonsai_eval.cli.options import (
    DEFAULT_OUT,
    EFFORT,
    MAX_JOBS,
    MODEL,
    PROVIDER,
    AutonomyOption,
    BaselineOption,
    FailOption,
    JsonOption,
    JunitOption,
    OutOption,
    file_to_write,
    given,
)
from bonsai_eval.cli.output import say, say_json, say_on_stderr
from bonsai_eval.cli.parsing import Command, Group
from bonsai_eval.cli.stale import starting_run
from bonsai_eval.core.errors import UsageError
from bonsai_eval.core.policy import Network
from bonsai_eval.core.text import count
from bonsai_eval.core.version import VERSION
from bonsai_eval.report.plain import one_line

if TYPE_CHECKING:
    from bonsai_eval.adapters.requests.run import Row

adapter = typer.Typer(
    cls=Group,
    rich_markup_mode=None,
    no_args_is_help=True,
    help="Run public benchmarks.\n\nExample: bonsai eval adapter run --request requests.json",
)

_DEFAULT_OUT = DEFAULT_OUT / "adapters"
_ResultOption = Annotated[Path, typer.Option(metavar="FILE", help="The harness's result.")]
_FileOption = Annotated[Path, file_to_write("The file to write.")]
_Label = Annotated[
    str | None,
    typer.Option(metavar="NAME", help="Store the run under this name.  [default: from --adapter-out]"),
]


@adapter.command("run", cls=Command)
def run(
    request: Annotated[Path, typer.Option(metavar="FILE", help="JSON: one request, or an array of them.")],
    out: Annotated[
        Path, typer.Option(metavar="DIR", help="The folder for predictions and each task's record.")
    ] = _DEFAULT_OUT,
    force: Annotated[bool, typer.Option("--force", help="Run finished tasks again.")] = False,
    jobs: Annotated[int, typer.Option(min=1, max=MAX_JOBS, metavar="N", help="Tasks at once.")] = 1,
    as_json: JsonOption = False,
) -> None:
    """Run the built-in agent on prepared workspaces, with no sandbox.

    Example: bonsai eval adapter run --request requests.json --out results --jobs 4
    """
    from bonsai_eval.adapters.requests.run import run_requests
    from bonsai_eval.cli.interrupts import orderly_stop

    with orderly_stop() as shutdown:
        summary = run_requests(request, out, force=force, jobs=jobs, watch=_announce, shutdown=shutdown)
        if as_json:
            say_json(summary)
        else:
            figures = ", ".join(f"{summary[key]} {key}" for key in ("completed", "failed", "reused"))
            say(f"{count(summary['total'], 'task')}: {figures}", f"Results: {summary['output_dir']}")
    raise typer.Exit(1 if summary["failed"] else 0)


def _announce(row: "Row") -> None:
    reason = one_line(row.get("terminal_reason", ""), 1000)
    note = "; ".join(filter(None, ["reused" if row["reused"] else "", reason]))
    say_on_stderr(f"{row['terminal_state']} {row['task_id']}{': ' if note else ''}{note}")


@adapter.command("import-harbor", cls=Command)
def import_harbor(result: _ResultOption, out: _FileOption, as_json: JsonOption = False) -> None:
    """Turn a Harbor trial's result into a score.

    Example: bonsai eval adapter import-harbor --result trial.json --out score.json
    """
    from bonsai_eval.adapters.harbor import result as harbor_result
    from bonsai_eval.adapters.json_files import write_json

    _keep_input(result, out)
    imported = harbor_result.import_harbor(result)
    write_json(out, imported)
    state = imported["terminal_state"]
    if as_json:
        say_json(imported)
    else:
        say(one_line(f"{state} {imported['task_id']}"))
    raise typer.Exit(0 if state == "completed" else 1)


@adapter.command("swe-bench-requests", cls=Command)
def swe_bench_requests(
    instances: Annotated[Path, typer.Option(metavar="FILE", help="The data set, as JSON Lines.")],
    workspaces: Annotated[
        Path, typer.Option(metavar="DIR", help="Holds a checkout named for each instance.")
    ],
    out: _FileOption,
    provider: Annotated[str, PROVIDER],
    model: Annotated[str, MODEL],
    effort: Annotated[str, EFFORT] = "default",
    autonomy: AutonomyOption = "balanced",
    network: Annotated[
        Network, typer.Option(help="Whether the agent's commands may use the network.")
    ] = "deny",
    budget: Annotated[
        list[str] | None, typer.Option(metavar="KEY=N", help="A budget, such as max_turns=50. Repeatable.")
    ] = None,
    instance: Annotated[
        list[str] | None, typer.Option(metavar="ID", help="Only this instance. Repeatable.")
    ] = None,
    binary: Annotated[str, typer.Option(metavar="PATH", help="The program to run with -p.")] = "bonsai",
    revision: Annotated[
        str, typer.Option(metavar="NAME", help="The program's revision, for the record.")
    ] = VERSION,
    dataset: Annotated[
        str, typer.Option(metavar="NAME", help="The data set's name, for the record.")
    ] = "SWE-bench/SWE-bench_Verified",
    dataset_version: Annotated[
        str, typer.Option(metavar="NAME", help="Its version, for the record.")
    ] = "local",
) -> None:
    """Write the requests for a SWE-bench file.

    Each instance needs a prepared workspace.

    Example: bonsai eval adapter swe-bench-requests --instances verified.jsonl --workspaces work
    --out requests.json --provider anthropic --model claude-sonnet-5-5
    """
    from bonsai_eval.adapters.json_files import write_json
    from bonsai_eval.adapters.swebench.instances import DEFAULT_BUDGETS, requests_for

    _keep_input(instances, out)
    runner = {
        "bonsai_binary": os.path.abspath(binary) if "/" in binary else binary,
        "bonsai_revision": revision,
        "provider": provider,
        "model": model,
        "reasoning_effort": effort,
        "autonomy": autonomy,
        "network": network,
        "budgets": DEFAULT_BUDGETS | _budgets(budget or []),
    }
    data = {"dataset": dataset, "dataset_version": dataset_version}
    requests = requests_for(instances, workspaces, instance or (), data, runner, out)
    write_json(out, requests)
    say_on_stderr(f"Wrote {count(len(requests), 'request')} to {out}")


@adapter.command("import-swe-bench", cls=Command)
def import_swe_bench(
    result: _ResultOption,
    adapter_out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="The --out of `adapter run`, for usage, cost and time.")
    ] = None,
    suite: _Label = None,
    provider: _Label = None,
    model: _Label = None,
    effort: _Label = None,
    agent: _Label = None,
    out: OutOption = DEFAULT_OUT,
    baseline: BaselineOption = None,
    fail_on_task_failure: FailOption = False,
    junit: JunitOption = None,
    as_json: JsonOption = False,
) -> None:
    """Store the SWE-bench harness's result as a run.

    `compare` and baselines then work on it.

    Example: bonsai eval adapter import-swe-bench --result result.json --adapter-out results
    """
    from bonsai_eval.adapters.swebench.results import Source, import_run
    from bonsai_eval.cli.closing import close_run
    from bonsai_eval.run.options import RunOptions

    with failure_reported(str(result), junit):
        identity = given(suite=suite, provider=provider, model=model, effort=effort, agent=agent)
        for name, value in identity.items():
            if not (value.strip() and value.isprintable()):
                raise UsageError(f"--{name} needs a name")
        flags = given(mode="live", baseline=baseline, fail_on_task_failure=fail_on_task_failure, junit=junit)
        options = RunOptions(os.path.abspath(out), **flags)
        with starting_run(out):
            finished = import_run(Source(result, adapter_out, identity), options)
    close_run(finished, as_json)
    raise typer.Exit(0 if finished.ok else 1)


def _budgets(settings: list[str]) -> dict[str, int]:
    budgets: dict[str, int] = {}
    for setting in settings:
        key, _, number = setting.partition("=")
        try:
            value = int(number)
        except ValueError:
            raise UsageError(f"--budget {setting}: write it like max_turns=50") from None
        if budgets.setdefault(key, value) != value:
            raise UsageError(
                f"--budget {key} takes one value, but got {budgets[key]} and {value}; give it once"
            )
    return budgets


def _keep_input(source: Path, out: Path) -> None:
    if out.exists() and out.samefile(source):
        raise UsageError(f"--out would overwrite {source}; name another file")
