"""`bonsai eval compare`."""

from typing import Annotated

import typer

from bonsai_eval.cli.options import DEFAULT_OUT, JsonOption, OutOption


def compare(
    a: Annotated[str, typer.Argument(help="The run before: its folder, its id, or `latest`.")],
    b: Annotated[str, typer.Argument(help="The run after.")],
    out: OutOption = DEFAULT_OUT,
    as_json: JsonOption = False,
) -> None:
    """Show what broke between two runs, what it costs now, and whether the change is more than noise.

    Example: bonsai eval compare 1767225600000-live-7 latest
    """
    from bonsai_eval.report.comparison import compare_stored, comparison_lines
    from bonsai_eval.store.codec import public_json
    from bonsai_eval.store.locate import find_run

    comparison = compare_stored(find_run(a, out), find_run(b, out))
    print(public_json(comparison.to_json(), indent=2) if as_json else "\n".join(comparison_lines(comparison)))
