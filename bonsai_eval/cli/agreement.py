"""`bonsai eval agreement`."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

import typer

from bonsai_eval.cli.options import DEFAULT_OUT, JsonOption, OutOption, RunArgument
from bonsai_eval.cli.output import say_all, say_json
from bonsai_eval.cli.stale import named_run
from bonsai_eval.core.text import Json, count, listed
from bonsai_eval.report.plain import one_line

_MOST_CRITERIA_SHOWN = 20


def agreement(
    run: RunArgument,
    labels: Annotated[
        Path, typer.Argument(metavar="LABELS", help="A CSV or JSON Lines file of your labels.")
    ],
    out: OutOption = DEFAULT_OUT,
    as_json: JsonOption = False,
) -> None:
    """Show where a run's judge agrees with your own labels.

    LABELS has the columns `trial`, a trial's id, and `label`, pass or fail. A row with `criterion`, a
    criterion's text or number, labels only that. Where a task has several judges, a label is compared with
    all of them together, unless the column `judge` gives the number of one. It exits 1 if no label could be
    compared.

    Example: bonsai eval agreement latest labels.csv
    """
    from bonsai_eval.analysis import agreement as analysis
    from bonsai_eval.store.store import Store

    with Store.open(named_run(run, out)) as store:
        entries = (*store.entries(), *store.entries(confirmations=True))
    found = analysis.agreement(map(json.loads, entries), labels)
    if as_json:
        say_json(found)
    else:
        say_all(_lines(found))
    raise typer.Exit(0 if found["trials"]["compared"] or found["criteria"]["compared"] else 1)


def _lines(found: Json) -> Iterator[str]:
    from bonsai_eval.analysis.tally import percent

    for each in (*found["disagreements"], *found["inconclusive"]):
        kind = {"passed": "false pass", "failed": "false failure"}.get(each["verdict"], "inconclusive")
        judge = f", judge {each['grader']}" if each["grader"] else ""
        criterion = f", on `{one_line(each['criterion'], 80)}`" if each["criterion"] else ""
        yield f"{kind:<13}  {each['trial']}{judge}{criterion}: {one_line(each['reason'], 300)}"
    if found["disagreements"] or found["inconclusive"]:
        yield ""
    for noun in ("trials", "criteria"):
        if (figures := found[noun])["compared"]:
            low, high = map(percent, figures["interval"])
            kappa = (
                "undefined, since all are alike" if figures["kappa"] is None else f"{figures['kappa']:.2f}"
            )
            yield (
                f"The judge agrees on {figures['agreed']:,} of {figures['compared']:,} {noun}: "
                f"{percent(figures['percent'])} (95% interval {low} to {high}), kappa {kappa}"
            )
            for kind, label in (("passes", "failed"), ("failures", "passed")):
                wrong, total = figures[f"false_{kind}"], figures[f"labelled_{label}"]
                yield f"  False {kind}: {wrong:,} of the {total:,} that you {label}"
        if figures["inconclusive"]:
            yield f"Labelled {noun} with no verdict, which are not counted: {figures['inconclusive']:,}"
    worst_first = sorted(
        found["by_criterion"].items(), key=lambda pair: pair[1]["agreed"] - pair[1]["compared"]
    )
    for text, figures in worst_first[:_MOST_CRITERIA_SHOWN]:
        if figures["compared"]:
            yield f"  {figures['agreed']:,} of {figures['compared']:,} agree: {one_line(text, 80)}"
    if unlabelled := found["unlabelled"]:
        yield f"{count(len(unlabelled), 'judged trial')} with no label: {listed(unlabelled)}"
