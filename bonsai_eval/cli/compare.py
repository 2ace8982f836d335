"""`bonsai eval compare`."""

from typing import Annotated

from bonsai_eval.cli.options import DEFAULT_OUT, JsonOption, OutOption, run_argument
from bonsai_eval.cli.output import say_all, say_json
from bonsai_eval.cli.stale import named_run


def compare(
    a: Annotated[str, run_argument("RUN_A", "The run before: its folder, its id, or `latest`.")],
    b: Annotated[str, run_argument("RUN_B", "The run after.")],
    out: OutOption = DEFAULT_OUT,
    as_json: JsonOption = False,
) -> None:
    """Show what changed between two runs.

    That is which causes are new, what broke and where, what it costs now, and whether that is beyond noise.

    Example: bonsai eval compare 1767225600000-live-7 latest
    """
    from bonsai_eval.report.comparison import compare_stored, comparison_lines

    comparison = compare_stored(named_run(a, out), named_run(b, out))
    if as_json:
        say_json(comparison.to_json())
    else:
        say_all(comparison_lines(comparison))
