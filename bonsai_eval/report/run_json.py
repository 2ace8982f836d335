"""report.json, one trial to a line, streamed from the store.

MERGED: How a stored run ended: the gate's verdict, and why it stopped short.
"""

import json
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import takewhile
from pathlib import Path
from typing import Any

from bonsai_eval.analysis.result import RunResult
from bonsai_eval.core.metrics import UNKNOWN_TOTALS
from bonsai_eval.core.text import Json
from bonsai_eval.report.entry import score, tokens_per_dollar, usage
from bonsai_eval.store.codec import public_json, quick_public_json
from bonsai_eval.store.store import Store

SCHEMA_VERSION = 1


def report_chunks(
    store: Store, result: RunResult, run_folder: Path, baseline: dict[str, Any] | None, stopped: str | None
) -> Iterator[str]:
    fields = {**_identity(result, run_folder, stopped), **_figures(result, spent_micros(store))}
    if result.judges:
        fields["judge_usage"] = usage(result.judges if result.complete else UNKNOWN_TOTALS)
    if result.confirmations:
        fields["confirmation_usage"] = usage(result.confirmation_totals)
    if baseline:
        fields["baseline"] = baseline
    yield "{\n"
    yield from (f'  "{key}": {public_json(value)},\n' for key, value in fields.items())
    overall = replace(result.reliability, tasks=()).to_json()
    del overall["tasks"]
    yield f'  "reliability": {public_json(overall).removesuffix("}")}, "tasks": '
    yield from _array(quick_public_json(task.to_json()) for task in result.reliability.tasks)
    yield '},\n  "tasks": '
    yield from _array(store.entries())
    if result.confirmations:
        yield ',\n  "confirmation_trials": '
        yield from _array(store.entries(confirmations=True))
    yield "\n}\n"


def spent_micros(store: Store) -> int | None:
    """A script has no price, so a mock run's empty ledger does not mean zero."""
    return None if store.info.mode == "mock" else store.spent_micros


def _identity(result: RunResult, run_folder: Path, stopped: str | None) -> dict[str, Any]:
    info, who = result.info, result.info.identity
    return {
        "schema_version": SCHEMA_VERSION,
        "run_id": info.run_id,
        "complete": result.complete,
        "stopped": stopped,
        "filtered": info.filtered,
        "suite": {"id": who.suite, "path": info.suite_path, "repetitions": info.repetitions},
        "mode": info.mode,
        "agent": who.agent,
        "provider": who.provider,
        "model": who.model,
        "reasoning": who.effort,
        "seed": info.seed,
        "isolation": info.isolation,
        "provenance": info.provenance,
        "output_dir": str(run_folder.absolute()),
    }


def _figures(result: RunResult, spent: int | None) -> dict[str, Any]:
    totals = result.totals if result.complete else UNKNOWN_TOTALS
    return {
        "score": {
            **score(result.passed, result.info.planned),
            "failed": result.failed,
            "inconclusive": result.inconclusive,
            "missing": result.missing,
            "percent_at_best": result.percent_at_best,
        },
        "usage": usage(totals),
        **(
            {}
            if result.complete
            else {"finished_usage": usage(result.totals if result.trials else UNKNOWN_TOTALS)}
        ),
        "cost_micros": totals.cost_micros,
        "spent_micros": spent,
        "tokens_per_dollar": tokens_per_dollar(totals),
        "cache_reuse_percent": totals.cache_reuse_percent,
        "repair_turns": result.repair_turns if result.complete else None,
        "duration_ms": result.duration_ms,
    }


def _array(items: Iterable[str]) -> Iterator[str]:
    yield "["
    for index, item in enumerate(items):
        yield f"{',' if index else ''}\n    {item}"
    yield "\n  ]"


@dataclass(frozen=True, slots=True)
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
