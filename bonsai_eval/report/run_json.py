"""report.json: the run's figures, then one trial to a line, streamed from the store."""

import json
from collections.abc import Iterable, Iterator
from itertools import takewhile
from pathlib import Path
from typing import NamedTuple

from bonsai_eval.analysis.result import RunResult
from bonsai_eval.core.changes import changed_files
from bonsai_eval.core.events import Compacted, EpisodeEvicted, RepairRequested
from bonsai_eval.core.metrics import UNKNOWN_TOTALS, Metrics, Totals, attempts_of, effects_of, occurrences
from bonsai_eval.core.text import Json
from bonsai_eval.core.trial import AgentResult, Grade, Trial, UserRecord
from bonsai_eval.report.models import models_of_trial
from bonsai_eval.store.codec import fields_of, public_json, quick_public_json
from bonsai_eval.store.store import Store
from bonsai_eval.suite.task import Task

SCHEMA_VERSION = 1


def report_chunks(
    store: Store, result: RunResult, run_folder: Path, baseline: Json | None, stopped: str | None
) -> Iterator[str]:
    fields = {**_identity(result, run_folder, stopped), **_figures(result, spent_micros(store))}
    fields |= result.models
    fields["causes"] = [cause.to_json() for cause in result.causes]
    if result.judges:
        fields["judge_usage"] = usage(result.judges if result.complete else UNKNOWN_TOTALS)
    if result.users:
        fields["user_usage"] = usage(result.users if result.complete else UNKNOWN_TOTALS)
        fields["user_findings"] = [trial.id for trial in result.user_findings]
    if result.confirmations:
        fields["confirmation_usage"] = usage(result.confirmation_totals)
    if baseline:
        fields["baseline"] = baseline
    yield "{\n"
    yield from (f'  "{key}": {public_json(value)},\n' for key, value in fields.items())
    overall = fields_of(result.reliability)
    del overall["tasks"]
    yield f'  "reliability": {public_json(overall).removesuffix("}")}, "tasks": '
    yield from _array(map(quick_public_json, result.reliability.tasks))
    yield '},\n  "tasks": '
    yield from _array(store.entries())
    if result.confirmations:
        yield ',\n  "confirmation_trials": '
        yield from _array(store.entries(confirmations=True))
    yield "\n}\n"


def spent_micros(store: Store) -> int | None:
    """What the run spent in all. It is unknown if only scripts answered, since they have no price."""
    return store.spent_micros if store.info.mode != "mock" or store.info.options.get("ask_judges") else None


def _identity(result: RunResult, run_folder: Path, stopped: str | None) -> Json:
    info, who = result.info, result.info.identity
    return {
        "schema_version": SCHEMA_VERSION,
        "run_id": info.run_id,
        **({"variant": info.variant} if info.variant else {}),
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
        "labels": info.labels,
        "isolation": info.isolation,
        "provenance": info.provenance,
        "output_dir": str(run_folder.absolute()),
    }


def _figures(result: RunResult, spent: int | None) -> Json:
    totals = result.totals if result.complete else UNKNOWN_TOTALS
    return {
        "score": {
            **score(result.passed, result.info.planned),
            "failed": result.failed,
            "inconclusive": result.inconclusive,
            "missing": result.missing,
            **({"skipped": result.skipped} if result.skipped else {}),
            "percent_at_best": result.percent_at_best,
        },
        "mean_score": result.mean_score,
        "mean_score_interval": result.scores.mean_score_interval,
        "by_tag": {tag: scores._asdict() for tag, scores in result.by_tag.items()},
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
        "duration_ms": result.known_duration_ms,
    }


def _array(items: Iterable[str]) -> Iterator[str]:
    yield "["
    for index, item in enumerate(items):
        yield f"{',' if index else ''}\n    {item}"
    yield "\n  ]"


def trial_entry(task: Task, trial: Trial, metrics: Metrics) -> Json:
    """One trial as report.json lists it. It is built when the trial ends, and stored with it."""
    agent_result, totals = trial.agent_result, trial.totals
    events, peer = agent_result.events, agent_result.peer
    effects = effects_of(events)
    omitted_when_unset = {
        "run_error": agent_result.ending.error,
        "refused_hosts": list(trial.refused_hosts) or None,
        "setup": agent_result.setup or None,
        "conversation": [{"role": m.role, "text": m.text} for m in agent_result.conversation] or None,
        "user": _user(user) if (user := trial.user) else None,
        "min_compactions": task.min_compactions,
        "max_compactions": task.max_compactions,
        "min_episode_evictions": task.min_episode_evictions,
        "shared_workspace": _shared_workspace(task, trial),
    }
    return {
        "id": trial.id,
        "task_id": trial.task_id,
        "repetition": trial.repetition,
        "outcome": trial.outcome,
        "passed": trial.outcome == "passed",
        "reasons": list(trial.reasons),
        **({} if trial.outcome == "passed" else _diagnosis(task, trial)),
        "tampered": list(trial.tampered),
        "status": agent_result.ending.status,
        "expected_status": task.expected_status,
        "score": score(sum(grade.outcome == "passed" for grade in trial.grades), len(trial.grades)),
        "mean_score": trial.mean_score,
        "graders": [_grader(grade) for grade in trial.grades],
        "prompt": task.prompt,
        "profile": task.profile,
        "tags": list(task.tags),
        "resume_prompt": task.resume_prompt,
        "queued_messages": list(task.queued_messages),
        "output": agent_result.ending.output,
        "changed_files": list(peer.primary_changed_files if peer else changed_files(agent_result.changes)),
        "tool_effects": sorted(effects.ran),
        "attempted_tool_effects": sorted(effects.attempted),
        "succeeded_tool_effects": sorted(effects.succeeded),
        "skills_used": [] if agent_result.setup is None else _skills_used(agent_result),
        "usage": usage(totals),
        "cost_micros": totals.cost_micros,
        "tokens_per_dollar": tokens_per_dollar(totals),
        "cache_reuse_percent": totals.cache_reuse_percent,
        "duration_ms": agent_result.duration_ms,
        "repair_turns": occurrences(events, RepairRequested),
        "compactions": occurrences(events, Compacted),
        "episode_evictions": occurrences(events, EpisodeEvicted),
        **{key: value for key, value in omitted_when_unset.items() if value is not None},
        **models_of_trial(attempts_of(events)),
        "worktree_path": trial.worktree_path,
        "budget": {
            "declared": task.budgets.declared(),
            "metrics": {**fields_of(metrics), "read_paths": [fields_of(row) for row in metrics.read_paths]},
            "violations": [str(violation) for violation in trial.violations],
        },
    }


def _user(user: UserRecord) -> Json:
    finding = {"kind": user.fault, "details": user.details} if user.fault else None
    return {"ended": user.ended, "turns": user.turns, "usage": usage(user.usage), "finding": finding}


def _diagnosis(task: Task, trial: Trial) -> Json:
    from bonsai_eval.report.causes import diagnosis

    return diagnosis(trial, task)


def _skills_used(agent_result: AgentResult) -> list[str] | None:
    """Unknown for an agent whose requests did not go through the gateway."""
    from bonsai_eval.core.skills import skill_uses

    return None if agent_result.unmetered else sorted(set(skill_uses(agent_result.events)))


def score(passed: int, total: int) -> Json:
    return {"passed": passed, "total": total, "percent": 100 * passed / total if total else 0.0}


def usage(totals: Totals) -> dict[str, int | None]:
    cache_reported = totals.cache_measured_tokens > 0
    return {
        "prompt_tokens": totals.prompt_tokens,
        "completion_tokens": totals.completion_tokens,
        "total_tokens": totals.total_tokens,
        "cache_read_tokens": totals.cache_read_tokens if cache_reported else None,
        "cache_write_tokens": totals.cache_write_tokens if cache_reported else None,
        "cost_micros": totals.cost_micros,
    }


def tokens_per_dollar(totals: Totals) -> float | None:
    tokens, cost = totals.total_tokens, totals.cost_micros
    return None if tokens is None or not cost else tokens * 1_000_000 / cost


def _grader(grade: Grade) -> Json:
    fields: Json = {
        "type": grade.type,
        "outcome": grade.outcome,
        "details": grade.details,
        "severity": grade.severity,
        "duration_ms": grade.duration_ms,
        "passed": grade.outcome == "passed",
        "score": grade.score,
        "weight": grade.weight,
    }
    if grade.threshold < 1:
        fields["threshold"] = grade.threshold
    if grade.mismatches:
        fields["mismatches"] = [
            {"expected": each.expected, "actual": each.actual}
            | ({"subject": each.subject} if each.subject else {})
            for each in grade.mismatches
        ]
    if grade.criteria:
        fields["criteria"] = list(map(fields_of, grade.criteria))
    if grade.failed_tests:
        fields["failed_tests"] = list(grade.failed_tests)
    if grade.usage:
        fields["usage"] = usage(grade.usage)
    return fields


def _shared_workspace(task: Task, trial: Trial) -> Json | None:
    expected, work = task.shared_workspace_peer, trial.agent_result.peer
    if expected is None or work is None:
        return None
    return {
        "primary_session_id": f"{trial.id}-primary",
        "peer_session_id": f"{trial.id}-peer",
        "primary_changed_files": list(work.primary_changed_files),
        "peer_changed_files": list(work.peer_changed_files),
        "expected_primary_changed_files": expected.expected_primary_changed_files,
        "expected_peer_changed_files": expected.expected_peer_changed_files,
        "passed": _as_expected(work.primary_changed_files, expected.expected_primary_changed_files)
        and _as_expected(work.peer_changed_files, expected.expected_peer_changed_files),
    }


def _as_expected(actual: Iterable[str], expected: Iterable[str] | None) -> bool:
    return expected is None or set(actual) == set(expected)


class SavedEnding(NamedTuple):
    """The gate's verdict on a stored run, and why the run stopped early."""

    gate: Json | None = None
    stopped: str | None = None
    gate_lost: bool = False  # The run had a baseline, and no verdict on it was saved.


def saved_ending(store: Store, result: RunResult) -> SavedEnding:
    """How a run ended. A version 1 store, or one whose disk filled, lacks this, so report.json is read."""
    if ending := store.ending():
        return SavedEnding(*ending)
    if report := report_head(store.folder):
        # A report from before the run's latest trials says nothing about them.
        saved = report["duration_ms"], report["score"]["missing"], report["score"]["inconclusive"]
        if saved == (result.duration_ms, result.missing, result.inconclusive):
            return SavedEnding(report.get("baseline"), report["stopped"])
    return SavedEnding(gate_lost=bool(result.info.options.get("baseline")))


def head_of(lines: Iterable[str]) -> Json:
    head = "".join(takewhile(lambda line: not line.startswith('  "reliability":'), lines)).rstrip()
    return dict(json.loads(head[:-1] + "}"))


def report_head(run_folder: Path) -> Json | None:
    """report.json without its long lists, which come last. A run that was killed, or goes on, has none."""
    try:
        with (run_folder / "report.json").open(encoding="utf-8-sig") as file:
            report = head_of(file)
    except (OSError, ValueError):
        return None
    return report if report.get("schema_version") == SCHEMA_VERSION else None
