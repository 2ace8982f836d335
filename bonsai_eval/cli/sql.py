"""`bonsai eval sql`."""

from typing import Annotated

import typer

from bonsai_eval.cli.options import DEFAULT_OUT, JsonOption, OutOption, RunArgument
from bonsai_eval.cli.output import say_on_stderr
from bonsai_eval.cli.stale import named_run
from bonsai_eval.store.named_queries import NAMED_QUERIES


def sql(
    run: RunArgument,
    query: Annotated[
        str,
        typer.Argument(metavar="QUERY", help=f"A SELECT statement, or one of: {', '.join(NAMED_QUERIES)}."),
    ],
    out: OutOption = DEFAULT_OUT,
    as_json: JsonOption = False,
) -> None:
    """Query a run's store, read-only.

    \b
    Examples:
      bonsai eval sql latest failures
      bonsai eval sql latest "SELECT name, count(*) FROM tool_calls GROUP BY name"
    """
    from bonsai_eval.report.query_view import json_lines, table_lines
    from bonsai_eval.store.query import run_query
    from bonsai_eval.store.store import Store

    folder = named_run(run, out)
    with Store.open(folder) as store:
        finished, planned = store.trial_count, store.info.planned
    with run_query(folder, query) as (columns, rows):
        for line in (json_lines if as_json else table_lines)(columns, rows):
            print(line)
    if finished < planned:
        say_on_stderr(
            f"warning: the run is incomplete, so this covers {finished:,} of its {planned:,} trials"
        )
