"""Turning a trial into table rows. This runs in the worker, so that the one writer only inserts."""

import hashlib
import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from bonsai_eval.core.changes import Change, Entry
from bonsai_eval.core.events import Event, MessageAdded
from bonsai_eval.core.messages import Message
from bonsai_eval.core.metrics import Totals
from bonsai_eval.core.text import well_formed
from bonsai_eval.core.trial import Grade, Trial, TrialSummary
from bonsai_eval.store.codec import exact_json, fields_of, quick_json, quick_public_json
from bonsai_eval.store.derived import Row, tool_rows, usage_turns


@dataclass(frozen=True, slots=True)
class PackedTrial:
    summary: TrialSummary
    rows: dict[str, list[Row]]  # By table, each row in the order of that table's columns.


def pack(trial: Trial, summary: TrialSummary, entry: dict[str, Any]) -> PackedTrial:
    agent_result = trial.agent_result
    messages: list[Row] = []
    contents: list[Row] = []
    rows = {
        "trials": [_trial_row(trial, summary)],
        "trial_records": [(trial.position, quick_public_json(entry), _evidence(trial, messages))],
        "messages": messages,
        "usage_turns": [(trial.id, *turn) for turn in usage_turns(agent_result.events)],
        "changes": [
            _change_row(trial.id, *change, contents) for change in enumerate(agent_result.changes, 1)
        ],
        "contents": contents,
        "grader_results": [
            (trial.id, seq, g.type, g.severity, g.outcome, well_formed(g.details), g.duration_ms, *_spent(g))
            for seq, g in enumerate(trial.grades, 1)
        ],
    }
    rows["tool_calls"], rows["read_evidence"] = tool_rows(trial.id, "primary", agent_result.events)
    if agent_result.peer:
        calls, reads = tool_rows(trial.id, "peer", agent_result.peer.events)
        rows["tool_calls"] += calls
        rows["read_evidence"] += reads
    return PackedTrial(summary, rows)


def _spent(grade: Grade) -> Row:
    usage = grade.usage or Totals()
    return usage.prompt_tokens, usage.completion_tokens, usage.cost_micros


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
    )


def _evidence(trial: Trial, messages: list[Row]) -> str:
    """The whole trial but for its messages and changes, which have tables of their own."""
    agent_result = fields_of(trial.agent_result)
    del agent_result["changes"]
    agent_result["events"] = _without_messages(trial.agent_result.events, messages)
    if peer := trial.agent_result.peer:
        agent_result["peer"] = {**fields_of(peer), "events": _without_messages(peer.events, messages)}
    encode = exact_json if trial.agent_result.world else quick_json  # Only a world's values can be any float.
    fields = fields_of(trial)
    del fields["agent_result"]
    return encode({**fields, "conduct": agent_result})  # The stored name, which the SQL views use.


def _without_messages(events: Sequence[Event], messages: list[Row]) -> list[object]:
    plain: list[object] = []
    for event in events:
        if isinstance(event, MessageAdded):
            messages.append(_message_row(event.message))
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
