"""The data of a run's view: the verdict, and the grid of tasks by repetitions."""

from dataclasses import asdict

from bonsai_eval.analysis.result import RunResult
from bonsai_eval.analysis.tally import Tally
from bonsai_eval.core.run import RunInfo
from bonsai_eval.core.text import Json
from bonsai_eval.report.commands import resume_command, stored_path
from bonsai_eval.report.run_json import SavedEnding, saved_ending
from bonsai_eval.report.viewer.trial import shown
from bonsai_eval.report.wording import (
    can_resume,
    confirmation_heading,
    confirmations_by_task,
    gist,
    reliability_line,
    score_line,
    usage_line,
    verdict,
)
from bonsai_eval.report.write import result_of
from bonsai_eval.store.store import Store


def run_data(store: Store) -> Json:
    result = result_of(store)
    info, ending = result.info, saved_ending(store, result)
    return {
        **asdict(info.identity),
        "mode": info.mode,
        "sandbox": info.isolation.get("kind"),
        "filtered": info.filtered,
        "verdict": _verdict(result, ending),
        "score": score_line(result),
        "counts": {name: getattr(result, name) for name in ("passed", "failed", "inconclusive", "missing")},
        "figures": [*([reliability_line(result)] if info.repetitions > 1 else []), usage_line(result)],
        "stopped": ending.stopped and shown(ending.stopped),
        "resume": shown(resume_command(result))
        if can_resume(result, ending.gate, ending.gate_lost)
        else None,
        "gate": ending.gate and _gate(info, ending.gate),
        "tasks": [_task(task) for task in result.tasks.values()],
        "confirmation": _confirmation(result) if result.confirmations else None,
    }


def _confirmation(result: RunResult) -> Json:
    tasks = [
        {"id": id, "trials": [{"id": trial.id, "outcome": trial.outcome} for trial in trials]}
        for id, trials in confirmations_by_task(result).items()
    ]
    return {"heading": confirmation_heading(result), "tasks": tasks}


def _verdict(result: RunResult, ending: SavedEnding) -> str:
    words = verdict(result, ending.gate["passed"] if ending.gate else None)
    return "gate not recorded" if ending.gate_lost and words == "passed" else words


def _gate(info: RunInfo, gate: Json) -> Json:
    findings = [shown(finding) for finding in (*gate["violations"], *gate["notes"])]
    return {
        "passed": gate["passed"],
        "source": shown(stored_path(info, gate["source"])),
        "findings": findings,
    }


def _task(task: Tally) -> Json:
    trials: list[Json] = [{"outcome": "missing"}] * task.trials
    for trial in task.finished:
        trials[trial.repetition - 1] = {"id": trial.id, "outcome": trial.outcome}
    failed_first = sorted(task.finished, key=lambda trial: trial.outcome != "failed")
    unfinished = "the run ended before this task did" if len(task.finished) < task.trials else ""
    cause = next((trial.reasons[0] for trial in failed_first if trial.reasons), unfinished)
    return {"id": task.id, "trials": trials, "cause": shown(gist(cause))}
