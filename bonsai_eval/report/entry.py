"""One trial, as report.json lists it."""

from collections.abc import Iterable
from typing import Any

from bonsai_eval.core.changes import changed_files
from bonsai_eval.core.events import Compacted, EpisodeEvicted, RepairRequested
from bonsai_eval.core.metrics import Metrics, Totals, effects_of, occurrences
from bonsai_eval.core.trial import Grade, Trial
from bonsai_eval.store.codec import fields_of
from bonsai_eval.store.derived import usage_turns
from bonsai_eval.suite.task import Task


def trial_entry(task: Task, trial: Trial, metrics: Metrics) -> dict[str, Any]:
    agent_result, totals = trial.agent_result, trial.totals
    events, peer = agent_result.events, agent_result.peer
    effects = effects_of(events)
    omitted_when_unset = {
        "run_error": agent_result.ending.error,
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
        "tampered": list(trial.tampered),
        "status": agent_result.ending.status,
        "expected_status": task.expected_status,
        "score": score(sum(grade.outcome == "passed" for grade in trial.grades), len(trial.grades)),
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
        "usage": usage(totals),
        "cost_micros": totals.cost_micros,
        "tokens_per_dollar": tokens_per_dollar(totals),
        "cache_reuse_percent": totals.cache_reuse_percent,
        "duration_ms": agent_result.duration_ms,
        "repair_turns": occurrences(events, RepairRequested),
        "compactions": occurrences(events, Compacted),
        "episode_evictions": occurrences(events, EpisodeEvicted),
        **{key: value for key, value in omitted_when_unset.items() if value is not None},
        "worktree_path": trial.worktree_path,
        "budget": {
            "declared": task.budgets.declared(),
            "metrics": {**fields_of(metrics), "read_paths": [fields_of(row) for row in metrics.read_paths]},
            "violations": [str(violation) for violation in trial.violations],
        },
        "usage_turns": [turn._asdict() for turn in usage_turns(events)],
    }


def score(passed: int, total: int) -> dict[str, Any]:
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


def _grader(grade: Grade) -> dict[str, Any]:
    fields = {
        "type": grade.type,
        "outcome": grade.outcome,
        "details": grade.details,
        "severity": grade.severity,
        "duration_ms": grade.duration_ms,
        "passed": grade.outcome == "passed",
    }
    return fields | ({"usage": usage(grade.usage)} if grade.usage else {})


def _shared_workspace(task: Task, trial: Trial) -> dict[str, Any] | None:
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
