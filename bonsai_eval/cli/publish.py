"""`bonsai eval publish`."""

from typing import Annotated

import typer

from bonsai_eval.cli.options import DEFAULT_OUT, JsonOption, OutOption, RunArgument
from bonsai_eval.cli.output import say, say_json
from bonsai_eval.cli.stale import named_run

_OUTCOMES = {
    "published": "Published {run} to {name}, with {sent}",
    "updated": "Updated {run} in {name}, with {sent}",
    "unchanged": "{run} is already in {name}",
    "superseded": "{name} already has a later state of {run}, which stays",
}


def publish(
    run: RunArgument,
    to: Annotated[
        str,
        typer.Option(
            metavar="URL",
            envvar="BONSAI_HISTORY_URL",
            help="sqlite:///FILE or postgresql://USER@HOST/DATABASE. env:NAME takes the URL from a variable.",
        ),
    ],
    transcripts: Annotated[
        bool,
        typer.Option(
            "--transcripts",
            help="Also send messages, tool calls, files, error messages and graders' details.",
        ),
    ] = False,
    out: OutOption = DEFAULT_OUT,
    as_json: JsonOption = False,
) -> None:
    """Copy a run's figures, verdicts and causes to a shared database.

    `latest` stands for every suite and variant of the latest command. Publishing twice changes nothing,
    and a run that has gone on since replaces its earlier state.

    Example: bonsai eval publish latest --to sqlite:///history.db
    """
    from bonsai_eval.analysis.causes import without_output
    from bonsai_eval.report.history import row_from, stored_head
    from bonsai_eval.run.batch import member_in, members_of
    from bonsai_eval.run.session import has_begun
    from bonsai_eval.store.shared import SharedDatabase
    from bonsai_eval.store.store import Store

    database, folders = SharedDatabase(to), [named_run(run, out, any_variant=True)]
    if run == "latest" and (member := member_in(folders[0])):
        folders = list(filter(has_begun, members_of(folders[0].with_name(member.first)).values())) or folders
    published = []
    for folder in folders:
        with Store.open(folder) as store, store.snapshot() as source:
            head = stored_head(store)
            row = row_from(store.info.run_id, head)
            causes = head["causes"]
            if not transcripts:
                causes = [each | {"cause": without_output(each["cause"])} for each in causes]
            outcome = database.publish(source, store.info, row, causes, transcripts=transcripts)
        published.append({"run_id": row.run_id, "outcome": outcome, "complete": not row.missing})
        if not as_json:
            name = f"{row.run_id}{' (incomplete)' if row.missing else ''}"
            sent = "its transcripts" if transcripts else "figures and causes only"
            say(_OUTCOMES[outcome].format(run=name, name=database.name, sent=sent))
    if as_json:
        say_json({"runs": published})
