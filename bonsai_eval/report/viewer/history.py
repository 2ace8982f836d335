"""The data of the view of every run in a folder."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path

from bonsai_eval.core.errors import BonsaiError
from bonsai_eval.core.text import Json
from bonsai_eval.report.run_json import report_head
from bonsai_eval.store.store import Store


def history_data(folders: Iterable[Path]) -> Json:
    """A run whose store cannot be read is left out."""
    runs = []
    for folder in folders:
        with suppress(BonsaiError), Store.open(folder) as store:
            who = {"id": folder.name, **asdict(store.info.identity), "filtered": store.info.filtered}
            runs.append(who | _figures(folder) | _verdict(store))
    return {"runs": runs}


def _verdict(store: Store) -> Json:
    gate, _ = store.ending() or (None, None)
    return {"gate_passed": gate["passed"]} if gate else {}


def _figures(folder: Path) -> Json:
    """From the head of the report, so that the time taken does not grow with the trials."""
    if not (report := report_head(folder)):
        return {}
    return {
        "score": report["score"],
        "gate_passed": report.get("baseline", {}).get("passed"),
        "tokens": report["usage"]["total_tokens"],
        "cost_micros": report["cost_micros"],
    }
