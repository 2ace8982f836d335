"""How a stored run ended: the gate's verdict, and why it stopped short."""

import json
from itertools import takewhile
from pathlib import Path

from bonsai_eval.analysis.result import RunResult
from bonsai_eval.core.immutable import immutable
from bonsai_eval.core.json_values import Json
from bonsai_eval.report.run_json import SCHEMA_VERSION
from bonsai_eval.store.store import Store


@immutable
class SavedEnding:
    gate: Json | None = None
    stopped: str | None = None
    gate_lost: bool = False  # The run had a baseline, and no verdict on it was saved.


def saved_ending(store: Store, result: RunResult) -> SavedEnding:
    """A store of version 1 has no ending, and nor has one whose disk filled, so then the report is asked."""
    if ending := store.ending():
        return SavedEnding(*ending)
    if report := report_head(store.folder):
        # A report from before the run's latest trials says nothing about them.
        saved = report["duration_ms"], report["score"]["missing"], report["score"]["inconclusive"]
        if saved == (result.duration_ms, result.missing, result.inconclusive):
            return SavedEnding(report.get("baseline"), report["stopped"])
    return SavedEnding(gate_lost=bool(result.info.options.get("baseline")))


def report_head(run_folder: Path) -> Json | None:
    """report.json without its long lists, which come last. A run that was killed, or goes on, has none."""
    try:
        with (run_folder / "report.json").open(encoding="utf-8-sig") as file:
            head = "".join(takewhile(lambda line: not line.startswith('  "reliability":'), file)).rstrip()
        report: Json = json.loads(head[:-1] + "}")
    except (OSError, ValueError):
        return None
    return report if report.get("schema_version") == SCHEMA_VERSION else None
