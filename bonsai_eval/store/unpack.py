"""Rebuilding a trial from its rows."""

import json
import os
from functools import cache
from typing import Annotated, Any

from pydantic import Field, TypeAdapter
from sqlalchemy import Connection, RowMapping, select

from bonsai_eval.core.changes import Change, Entry
from bonsai_eval.core.events import Event
from bonsai_eval.core.metrics import Totals
from bonsai_eval.core.trial import Trial, TrialSummary
from bonsai_eval.store.schema import changes, contents, messages

_DIGESTS_PER_QUERY = 500


@cache
def _adapters() -> tuple[TypeAdapter[Trial], TypeAdapter[list[Event]]]:
    return TypeAdapter(Trial), TypeAdapter(list[Annotated[Event, Field(discriminator="kind")]])


def unpack_summary(row: Any) -> TrialSummary:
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


def unpack_trial(connection: Connection, evidence: str) -> Trial:
    trial = json.loads(evidence)
    conduct = trial["conduct"]
    for agent in filter(None, (conduct, conduct["peer"])):
        agent["events"] = _events(connection, agent["events"])
    conduct["changes"] = _changes(connection, trial["id"])
    return _adapters()[0].validate_python(trial)


def _events(connection: Connection, events: list[dict[str, Any]]) -> list[Event]:
    added = [event for event in events if event["kind"] == "message"]
    for start in range(0, len(added), _DIGESTS_PER_QUERY):
        batch = added[start : start + _DIGESTS_PER_QUERY]
        query = select(messages).where(messages.c.digest.in_([event["message"] for event in batch]))
        found = {
            row.digest: {"text": row.text, **json.loads(row.details)} for row in connection.execute(query)
        }
        for event in batch:
            event["message"] = found[event["message"]]
    return _adapters()[1].validate_python(events)


def _changes(connection: Connection, trial_id: str) -> list[Change]:
    before, after = contents.alias(), contents.alias()
    query = (
        select(changes, before.c.content.label("before_content"), after.c.content.label("after_content"))
        .outerjoin(before, before.c.digest == changes.c.before_digest)
        .outerjoin(after, after.c.digest == changes.c.after_digest)
        .where(changes.c.trial_id == trial_id)
        .order_by(changes.c.seq)
    )
    return [
        Change(
            os.fsdecode(row["raw_path"] or row["path"]),
            _entry(row, "before"),
            _entry(row, "after"),
            row["ignored"],
        )
        for row in connection.execute(query).mappings()
    ]


def _entry(row: RowMapping, side: str) -> Entry | None:
    kind, mode, size, digest, kept, content = (
        row[f"{side}_{column}"] for column in ("kind", "mode", "size", "digest", "kept", "content")
    )
    return None if kind is None else Entry(kind, mode, size, digest, content if kept else None)
