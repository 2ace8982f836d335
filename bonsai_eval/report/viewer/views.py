"""The data behind each view, by its address: `run/ID`, `trial/ID/TRIAL`, `compare/A/B` or `history`."""

from contextlib import suppress
from dataclasses import asdict
from pathlib import Path

from bonsai_eval.analysis.result import RunResult
from bonsai_eval.core.errors import BonsaiError
from bonsai_eval.core.text import clip
from bonsai_eval.report.commands import rerun_command
from bonsai_eval.report.comparison import compare_stored, figure_lines
from bonsai_eval.report.diff import change_diff
from bonsai_eval.report.saved_ending import saved_ending
from bonsai_eval.report.trial_view import budget_use
from bonsai_eval.report.viewer.steps import Json, shown, transcript
from bonsai_eval.report.wording import reliability_line, score_line, usage_line, verdict
from bonsai_eval.report.world_view import world_lines
from bonsai_eval.report.write import result_of
from bonsai_eval.store.locate import list_runs
from bonsai_eval.store.store import Store

MAX_HISTORY = 50
MAX_CHANGES = 200
_MAX_REASON_CHARS = 300


class Views:
    """Of one run, and of the runs beside it."""

    def __init__(self, run: Path, against: Path | None = None) -> None:
        self.run, self._against = run, against

    def at(self, address: str) -> Json:
        match address.split("/"):
            case ["history"]:
                return {"runs": self.history()}
            case ["run", run]:
                with Store.open(self._folder(run)) as store:
                    return run_view(store)
            case ["trial", run, trial]:
                with Store.open(self._folder(run)) as store:
                    return trial_view(store, trial)
            case ["compare", a, b]:
                comparison = compare_stored(self._folder(a), self._folder(b))
                return {**comparison.to_json(), "figures": list(map(shown, figure_lines(comparison)))}
        raise BonsaiError("there is no such view")

    def history(self) -> list[Json]:
        """Oldest first. A run that cannot be read is left out."""
        rows = []
        for folder in self._folders().values():
            with suppress(BonsaiError), Store.open(folder) as store:
                rows.append(_history_row(folder, result_of(store)))
        return rows

    def against(self) -> Path | None:
        """The run to compare with: the one asked for, else the last of the same suite before this."""
        if self._against:
            return self._against
        with Store.open(self.run) as store:
            suite = store.info.identity.suite
        folders = list(self._folders().values())
        for folder in reversed(folders[: folders.index(self.run)]):
            with suppress(BonsaiError), Store.open(folder) as store:
                if store.info.identity.suite == suite:
                    return folder
        return None

    def _folders(self) -> dict[str, Path]:
        recent = {folder.name: folder for folder in list_runs(self.run.parent)[-MAX_HISTORY:]}
        named = {run.name: run for run in (self._against, self.run) if run and run.name not in recent}
        return named | recent

    def _folder(self, name: str) -> Path:
        if folder := self._folders().get(name):
            return folder
        raise BonsaiError(f"there is no run `{name}` here")


def _history_row(folder: Path, result: RunResult) -> Json:
    whole = result.complete
    return {
        "id": folder.name,
        **asdict(result.info.identity),
        "score": score_line(result),
        "percent": result.percent,
        "settled": whole and not result.inconclusive,
        "tokens": result.totals.total_tokens if whole else None,
        "cost_micros": result.totals.cost_micros if whole else None,
    }


def run_view(store: Store) -> Json:
    result, info = result_of(store), store.info
    ending = saved_ending(store.folder, result)
    gate, stopped, lost_gate = ending.gate, ending.stopped, ending.gate_lost
    heading = verdict(result, gate["passed"] if gate else None)
    findings = [*gate["violations"], *gate["notes"]] if gate else []
    tasks = []
    for task in result.tasks.values():
        cells: list[list[str] | None] = [None] * info.repetitions
        for trial in task.finished:
            cells[trial.repetition - 1] = [trial.id, trial.outcome]
        reason = next((trial.reasons[0] for trial in task.finished if trial.reasons), "")
        tasks.append({"id": task.id, "cells": cells, "reason": shown(clip(reason, _MAX_REASON_CHARS))})
    lines = [score_line(result), usage_line(result)]
    return {
        **asdict(info.identity),
        "mode": info.mode,
        "sandbox": info.isolation.get("kind"),
        "verdict": "gate not recorded" if lost_gate and heading == "passed" else heading,
        "lines": [*lines, reliability_line(result)] if info.repetitions > 1 else lines,
        "stopped": stopped and shown(stopped),
        "gate": gate
        and {"passed": gate["passed"], "source": gate["source"], "findings": list(map(shown, findings))},
        "tasks": tasks,
    }


def trial_view(store: Store, trial_id: str) -> Json:
    trial, entry = store.trial(trial_id), store.entry(trial_id)
    conduct = trial.conduct
    files = [c for c in conduct.changes if not c.is_folder and (not c.ignored or c.name in trial.tampered)]
    return {
        "task": trial.task_id,
        "outcome": trial.outcome,
        "status": conduct.ending.status,
        "reasons": list(map(shown, trial.reasons)),
        "rerun": rerun_command(store.info, trial.task_id),
        "graders": [[g.type, g.outcome, g.severity, shown(g.details)] for g in trial.grades],
        "budgets": list(budget_use(entry)),
        "turns": [
            [
                row["prompt_tokens"],
                row["cache_read_input_tokens"],
                row["completion_tokens"],
                row["history_rewrite"],
            ]
            for row in entry["usage_turns"]
            if row["lane_kind"] == "main" and row["status"] == "completed"
        ],
        "transcript": transcript(conduct.events),
        "peer_transcript": conduct.peer and transcript(conduct.peer.events),
        "world": conduct.world and shown("\n".join(world_lines(conduct.world, False))),
        "changes": [
            [
                shown(change.name),
                change.action,
                change.name in trial.tampered,
                shown(change_diff(change) or ""),
            ]
            for change in files[:MAX_CHANGES]
        ],
        "more_changes": len(files[MAX_CHANGES:]),
    }
