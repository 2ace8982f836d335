"""Rebuilding a trial from its rows."""

import json
import os
import sqlite3
from functools import cache
from typing import Annotated, Any

from pydantic import Field, TypeAdapter

from bonsai_eval.core.changes import Change, Entry
from bonsai_eval.core.events import Event
from bonsai_eval.core.metrics import Totals
from bonsai_eval.core.trial import Trial, TrialSummary
from bonsai_eval.store.derived import Row

_CHANGES = """
SELECT path, raw_path, ignored,
       before_kind, before_mode, before_size, before_digest, CASE WHEN before_kept THEN old.content END,
       after_kind, after_mode, after_size, after_digest, CASE WHEN after_kept THEN new.content END
FROM changes
LEFT JOIN contents AS old ON old.digest = before_digest
LEFT JOIN contents AS new ON new.digest = after_digest
WHERE trial_id = ? ORDER BY seq
"""


@cache
def _adapters() -> tuple[TypeAdapter[Trial], TypeAdapter[list[Event]]]:
    return TypeAdapter(Trial), TypeAdapter(list[Annotated[Event, Field(discriminator="kind")]])


def unpack_summary(row: Row) -> TrialSummary:
    position, trial_id, task_id, repetition, outcome, reasons, _, turns, repairs, duration, *totals, _ = row
    return TrialSummary(
        position,
        trial_id,
        task_id,
        repetition,
        outcome,
        () if reasons == "[]" else tuple(json.loads(reasons)),
        Totals(*totals),
        turns,
        repairs,
        duration,
    )


def unpack_trial(connection: sqlite3.Connection, evidence: str) -> Trial:
    trial = json.loads(evidence)
    agent_result = trial["agent_result"] = trial.pop("conduct")
    for agent in filter(None, (agent_result, agent_result["peer"])):
        agent["events"] = _events(connection, agent["events"])
    agent_result["changes"] = _changes(connection, trial["id"])
    return _adapters()[0].validate_python(trial)


def _events(connection: sqlite3.Connection, events: list[dict[str, Any]]) -> list[Event]:
    for event in events:
        if event["kind"] == "message":
            query = "SELECT text, details FROM messages WHERE digest = ?"
            text, details = connection.execute(query, (event["message"],)).fetchone()
            event["message"] = {"text": text, **json.loads(details)}
    return _adapters()[1].validate_python(events)


def _changes(connection: sqlite3.Connection, trial_id: str) -> list[Change]:
    return [
        Change(os.fsdecode(raw_path or path), _entry(sides[:5]), _entry(sides[5:]), bool(ignored))
        for path, raw_path, ignored, *sides in connection.execute(_CHANGES, (trial_id,))
    ]


def _entry(columns: list[Any]) -> Entry | None:
    return None if columns[0] is None else Entry(*columns)
