"""`bonsai eval history`."""

from typing import Annotated

import typer

from bonsai_eval.cli.options import DEFAULT_OUT, JsonOption, OutOption
from bonsai_eval.cli.output import say_all, say_json
from bonsai_eval.core.run import parse_labels

FromOption = Annotated[
    str | None,
    typer.Option(
        "--from",
        metavar="URL",
        help="Read the trend from the database that `publish` wrote. env:NAME takes the URL from a variable.",
    ),
]


def history(
    url: FromOption = None,
    suite: Annotated[str | None, typer.Option(metavar="ID", help="Only the suite with this id.")] = None,
    task: Annotated[
        str | None, typer.Option(metavar="ID", help="Only this task, and its own figures.")
    ] = None,
    branch: Annotated[str | None, typer.Option(metavar="NAME", help="Only runs of this branch.")] = None,
    label: Annotated[
        list[str] | None, typer.Option(metavar="KEY=VALUE", help="Only runs with this label. Repeatable.")
    ] = None,
    last: Annotated[
        int, typer.Option(min=1, max=10_000, metavar="N", help="Look at the latest N runs of each series.")
    ] = 100,
    out: OutOption = DEFAULT_OUT,
    as_json: JsonOption = False,
) -> None:
    """Show which tasks are flaky, and where one broke or got dearer.

    Runs are compared only within a series: the same suite, agent, model, mode and branch.

    \b
    Examples:
      bonsai eval history
      bonsai eval history --from sqlite:///history.db --branch main --task fix-rounding
    """
    from bonsai_eval.report.history import Selection, history_lines, history_of, opened

    selection = Selection(suite, task, branch, parse_labels(label or ()), last)
    with opened(out, url) as source:
        found = history_of(source, selection)
    if as_json:
        say_json(found)
    else:
        say_all(history_lines(found, task))
