"""A run's reports, derived from its store alone, so that a resumed run reports like an unbroken one."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from bonsai_eval.analysis.result import RunResult
from bonsai_eval.core.errors import BonsaiError
from bonsai_eval.documents.write import write_atomically
from bonsai_eval.report.models import models_of_run
from bonsai_eval.report.run_json import report_chunks, spent_micros
from bonsai_eval.report.summary import summary_markdown
from bonsai_eval.store.store import Store

if TYPE_CHECKING:
    from bonsai_eval.analysis.gate import GateResult  # A run without a baseline need not import the gate.


def result_of(store: Store) -> RunResult:
    result = RunResult.of(store.info, store.summaries(), store.duration_ms, store.judge_totals())
    models = {}
    if store.info.identity.agent != "builtin":
        from bonsai_eval.report.setup import setup_of_run

        models = setup_of_run(store.entries()) | models_of_run(store.entries())
    if result.passed < len(result.trials):
        from bonsai_eval.report.causes import causes_of

        result = replace(result, causes=causes_of(store, result.trials))
    return replace(result, folder=store.folder.absolute(), models=models)


def write_reports(
    store: Store,
    run_folder: Path,
    gate: "GateResult | None",
    stopped: str | None,
    result: RunResult | None = None,
) -> RunResult:
    """Store how the run ended, and write report.json and summary.md. `result` saves reading the trials."""
    result = result or result_of(store)
    baseline = gate.to_json() if gate else None
    with suppress(BonsaiError):  # Write the reports even if the store can no longer be written.
        store.set_ending(baseline, stopped)
    write_atomically(run_folder / "report.json", report_chunks(store, result, run_folder, baseline, stopped))
    summary = summary_markdown(result, gate, stopped, store.tampered(), spent_micros(store))
    write_atomically(run_folder / "summary.md", [summary])
    return result
