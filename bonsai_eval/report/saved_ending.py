"""How a stored run ended, which only its report.json knows."""

import json
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path
from typing import Any

from bonsai_eval.analysis.result import RunResult


@dataclass(frozen=True, slots=True)
class SavedEnding:
    gate: dict[str, Any] | None = None
    stopped: str | None = None
    gate_lost: bool = False  # The run had a baseline, and no verdict on it was saved.


def saved_ending(run_folder: Path, result: RunResult) -> SavedEnding:
    """A killed run has no report, or one from before its latest trials, which says nothing about them."""
    try:
        with (run_folder / "report.json").open(encoding="utf-8-sig") as file:
            # The long lists come last, and are not read.
            head = "".join(takewhile(lambda line: not line.startswith('  "reliability":'), file)).rstrip()
        report = json.loads(head[:-1] + "}")
        saved = report["duration_ms"], report["score"]["missing"], report["score"]["inconclusive"]
        if saved == (result.duration_ms, result.missing, result.inconclusive):
            return SavedEnding(report.get("baseline"), report["stopped"])
    except (OSError, ValueError, LookupError):
        pass
    return SavedEnding(gate_lost=bool(result.info.options.get("baseline")))
