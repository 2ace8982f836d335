"""A trial as table rows, each a tuple in the order of its columns in tables.py.

Workers call `pack`, so that the one process that writes the store only inserts.
"""

import hashlib
import json
import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple

from bonsai_eval.core.changes import Change, Entry
from bonsai_eval.core.events import (
    Attempt,
    Compacted,
    EpisodeEvicted,
    Event,
    Inspected,
    MessageAdded,
    ToolAttempted,
    ToolDispatched,
    ToolReturned,
)
from bonsai_eval.core.messages import Message
from bonsai_eval.core.metrics import Totals
from bonsai_eval.core.text import well_formed
from bonsai_eval.core.trial import Grade, Trial, TrialSummary, UserRecord
from bonsai_eval.store.codec import exact_json, fields_of, quick_json, quick_public_json

Row = tuple[Any, ...]


@dataclass(slots=True)
class PackedTrial:
    summary: TrialSummary
    rows: dict[str, list[Row]]  # By table.


def pack(trial: Trial, summary: TrialSummary, entry: dict[str, Any]) -> PackedTrial:
    """`entry` is the trial as report.json lists it, less the `usage_turns` that it shares with a table."""
    agent_result = trial.agent_result
    messages: list[Row] = []
    contents: list[Row] = []
    turns = usage_turns(agent_result.events)
    entry = {**entry, "usage_turns": [turn._asdict() for turn in turns]}
    rows = {
        "trials": [_trial_row(trial, summary)],
        "trial_records": [(trial.position, quick_public_json(entry), _evidence(trial, messages))],
        "messages": messages,
        "usage_turns": [(trial.id, *turn) for turn in turns],
        "changes": [
            _change_row(trial.id, *change, contents) for change in enumerate(agent_result.changes, 1)
        ],
        "contents": contents,
        "grader_results": [_grade_row(trial.id, *grade) for grade in enumerate(trial.grades, 1)],
    }
    rows["tool_calls"], rows["read_evidence"] = _tool_rows(trial.id, "primary", agent_result.events)
    if agent_result.peer:
        calls, reads = _tool_rows(trial.id, "peer", agent_result.peer.events)
        rows["tool_calls"] += calls
        rows["read_evidence"] += reads
    return PackedTrial(summary, rows)


def _grade_row(trial_id: str, seq: int, grade: Grade) -> Row:
    usage = grade.usage or Totals()
    verdict = grade.type, grade.severity, grade.outcome, well_formed(grade.details), grade.duration_ms
    used = usage.prompt_tokens, usage.completion_tokens, usage.cost_micros
    return trial_id, seq, *verdict, *used, grade.score, grade.weight


def _trial_row(trial: Trial, summary: TrialSummary) -> Row:
    totals = summary.totals
    return (
        summary.position,
        summary.id,
        summary.task_id,
        summary.repetition,
        summary.outcome,
        quick_json(summary.reasons),
        trial.agent_result.ending.status,
        summary.logical_turns,
        summary.repair_turns,
        summary.duration_ms,
        totals.prompt_tokens,
        totals.completion_tokens,
        totals.cost_micros,
        totals.cache_read_tokens,
        totals.cache_write_tokens,
        totals.cache_measured_tokens,
        exact_json(trial.tampered) if trial.tampered else None,
        summary.mean_score,
        quick_json(summary.tags) if summary.tags else "[]",
        exact_json(summary.user) if summary.user else None,
    )


def unpack_summary(row: Row) -> TrialSummary:
    """The reverse of `_trial_row`."""
    reasons, _, turns, repairs, duration, *totals, _, mean_score, tags, user = row[5:]
    figures = Totals(*totals), turns, repairs, duration, mean_score, _texts(tags), user and _user(user)
    return TrialSummary(row[0], row[1], row[2], row[3], row[4], _texts(reasons), *figures)


def _user(text: str) -> UserRecord:
    fields = json.loads(text)
    return UserRecord(**fields | {"usage": Totals(**fields["usage"])})


def _texts(array: str) -> tuple[str, ...]:
    return () if array == "[]" else tuple(json.loads(array))


def _evidence(trial: Trial, messages: list[Row]) -> str:
    """The trial as JSON, without its messages and changes, which have tables of their own."""
    agent_result = fields_of(trial.agent_result)
    del agent_result["changes"]
    agent_result["events"] = _without_messages(trial.agent_result.events, messages)
    if peer := trial.agent_result.peer:
        agent_result["peer"] = {**fields_of(peer), "events": _without_messages(peer.events, messages)}
    encode = exact_json if trial.agent_result.world else quick_json  # A world's values may hold NaN.
    fields = fields_of(trial)
    del fields["agent_result"]
    return encode({**fields, "conduct": agent_result})  # The stored name, which the SQL views use.


def _without_messages(events: Sequence[Event], messages: list[Row]) -> list[object]:
    plain: list[object] = []
    for event in events:
        if isinstance(event, MessageAdded):
            to_row = _system_row if event.message.role == "system" else _message_row
            messages.append(to_row(event.message))
            plain.append({"message": messages[-1][0], "kind": event.kind})
        else:
            plain.append(event)
    return plain


def _message_row(message: Message) -> Row:
    fields = fields_of(message)
    text = well_formed(message.text)
    if text == message.text:
        del fields["text"]
    details = quick_json(fields)
    digest = hashlib.sha256(f"{details}\n{text}".encode()).hexdigest()[:32]
    return digest, message.role, text, details


_system_row = lru_cache(8)(_message_row)  # A run's trials share a few long system prompts.


def _change_row(trial_id: str, seq: int, change: Change, contents: list[Row]) -> Row:
    name = change.name
    raw_path = None if name == change.path else os.fsencode(change.path)
    sides = (*_side(change.before, contents), *_side(change.after, contents))
    return trial_id, seq, name, raw_path, change.action, change.ignored, *sides


def _side(entry: Entry | None, contents: list[Row]) -> Row:
    if entry is None:
        return None, None, None, None, None
    if entry.content is not None:
        contents.append((entry.digest, entry.content))
    return entry.kind, entry.mode, entry.size, entry.digest, entry.content is not None


class UsageTurn(NamedTuple):
    """One provider attempt, as both report.json and the `usage_turns` table hold it."""

    seq: int
    turn: int
    lane_kind: str
    lane_id: str
    lane_seq: int
    status: str
    finish_reason: str | None
    prompt_tokens: int | None
    completion_tokens: int | None
    reasoning_tokens: int | None
    cache_read_input_tokens: int | None
    cache_creation_input_tokens: int | None
    cache_measured_input_tokens: int | None
    turn_cost_micros: int | None
    waited_ms: int
    duration_ms: int
    error: str | None
    history_rewrite: str | None  # What rewrote the history just before this request, voiding the cache.


def usage_turns(events: Iterable[Event]) -> list[UsageTurn]:
    turns: list[UsageTurn] = []
    in_lane: dict[str, int] = {}
    rewrite: str | None = None
    for event in events:
        if isinstance(event, Attempt):
            in_lane[event.lane] = lane_seq = in_lane.get(event.lane, 0) + 1
            is_main = event.lane == "main"
            turns.append(_usage_turn(event, len(turns) + 1, lane_seq, rewrite if is_main else None))
            if is_main and event.status == "completed":
                rewrite = None
        elif isinstance(event, (Compacted, EpisodeEvicted)):
            rewrite = event.kind
    return turns


def _usage_turn(attempt: Attempt, seq: int, lane_seq: int, rewrite: str | None) -> UsageTurn:
    usage = attempt.usage
    return UsageTurn(
        seq=seq,
        turn=attempt.turn,
        lane_kind=attempt.lane,
        lane_id=attempt.lane,
        lane_seq=lane_seq,
        status=attempt.status,
        finish_reason=attempt.finish_reason and well_formed(attempt.finish_reason),
        prompt_tokens=usage.prompt_tokens if usage else None,
        completion_tokens=usage.completion_tokens if usage else None,
        reasoning_tokens=usage.reasoning_tokens if usage else None,
        cache_read_input_tokens=usage.cache_read_tokens if usage else None,
        cache_creation_input_tokens=usage.cache_write_tokens if usage else None,
        cache_measured_input_tokens=(
            usage.prompt_tokens if usage and usage.cache_read_tokens is not None else None
        ),
        turn_cost_micros=attempt.cost_micros,
        waited_ms=attempt.waited_ms,
        duration_ms=attempt.duration_ms,
        error=attempt.error and well_formed(attempt.error),
        history_rewrite=rewrite,
    )


def _tool_rows(trial_id: str, agent: str, events: Sequence[Event]) -> tuple[list[Row], list[Row]]:
    """Rows for `tool_calls` and for `read_evidence`."""
    dispatched = {event.call for event in events if isinstance(event, ToolDispatched)}
    returned = {event.call: event for event in events if isinstance(event, ToolReturned)}
    calls: list[Row] = []
    reads: list[Row] = []
    turn = 0
    for seq, event in enumerate(events, 1):
        if isinstance(event, Attempt):
            turn = event.turn
        elif isinstance(event, ToolAttempted):
            asked = map(well_formed, (event.call_id, event.name, event.arguments))
            end = returned.get(event.call)
            result = (end.status, end.duration_ms) if end else (None, None)
            ran = event.call in dispatched
            calls.append((trial_id, agent, seq, turn, event.call, *asked, event.effect, ran, *result))
        elif isinstance(event, Inspected):
            path = event.path and well_formed(event.path)
            shown = (event.returned_chars, event.avoided_chars, event.new_page)
            reads.append((trial_id, agent, seq, turn, event.call, path, event.outcome, *shown))
    return calls, reads
