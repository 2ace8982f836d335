"""Reading a stored trial or ending through SQLAlchemy Core. `Store` imports this on first use."""

import json
import os
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from typing import Annotated, Any

from pydantic import Field, TypeAdapter
from sqlalchemy import Connection, Engine, StaticPool, bindparam, case, create_engine, select
from sqlalchemy.exc import DBAPIError

from bonsai_eval.core.changes import Change, Entry
from bonsai_eval.core.events import Event
from bonsai_eval.core.trial import Trial
from bonsai_eval.store.tables import (
    changes,
    contents,
    endings,
    grader_results,
    messages,
    trial_records,
    trials,
)

_DIGESTS_PER_QUERY = 500
_IDS_TO_SUGGEST_FROM = 5000

_ENTRY, _EVIDENCE = (
    select(column)
    .join_from(trials, trial_records, trials.c.position == trial_records.c.position)
    .where(trials.c.trial_id == bindparam("trial_id"))
    for column in (trial_records.c.entry, trial_records.c.evidence)
)
_MESSAGES = select(messages.c.digest, messages.c.text, messages.c.details).where(
    messages.c.digest.in_(bindparam("digests"))
)
_SCORES = (
    select(grader_results.c.score)
    .where(grader_results.c.trial_id == bindparam("trial_id"))
    .order_by(grader_results.c.seq)
)
_before, _after = contents.alias(), contents.alias()
_CHANGES = (
    select(
        *changes.c["path", "raw_path", "ignored"],
        *changes.c["before_kind", "before_mode", "before_size", "before_digest"],
        case((changes.c.before_kept, _before.c.content)),
        *changes.c["after_kind", "after_mode", "after_size", "after_digest"],
        case((changes.c.after_kept, _after.c.content)),
    )
    .outerjoin_from(changes, _before, _before.c.digest == changes.c.before_digest)
    .outerjoin_from(changes, _after, _after.c.digest == changes.c.after_digest)
    .where(changes.c.trial_id == bindparam("trial_id"))
    .order_by(changes.c.seq)
)


class Reader:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    def ending(self) -> tuple[dict[str, Any] | None, str | None] | None:
        row = self._connection.execute(select(endings.c.gate, endings.c.stopped)).first()
        return (row.gate and json.loads(row.gate), row.stopped) if row else None

    def entry(self, trial_id: str) -> dict[str, Any] | None:
        text = self._connection.scalar(_ENTRY, {"trial_id": trial_id})
        return None if text is None else dict(json.loads(text))

    def trial(self, trial_id: str) -> Trial | None:
        """The reverse of `rows.pack`."""
        text = self._connection.scalar(_EVIDENCE, {"trial_id": trial_id})
        if text is None:
            return None
        trial = json.loads(text)
        agent_result = trial["agent_result"] = trial.pop("conduct")
        for agent in filter(None, (agent_result, agent_result["peer"])):
            agent["events"] = self._with_messages(agent["events"])
        if trial["grades"] and "score" not in trial["grades"][0]:  # It was stored before version 3.
            scores = self._connection.scalars(_SCORES, {"trial_id": trial_id})
            trial["grades"] = [{**g, "score": s} for g, s in zip(trial["grades"], scores, strict=True)]
        agent_result["changes"] = self._changes(trial_id)
        return _adapters()[0].validate_python(trial)

    def ids_like(self, trial_id: str) -> Sequence[str]:
        """Candidates for a mistyped id. Those that contain it come first, as the list is cut short."""
        alike = trials.c.trial_id.contains(trial_id[:200], autoescape=True)  # SQLite limits a LIKE pattern.
        query = select(trials.c.trial_id).order_by(~alike, trials.c.position).limit(_IDS_TO_SUGGEST_FROM)
        return self._connection.scalars(query).all()

    def _with_messages(self, events: list[dict[str, Any]]) -> list[Event]:
        """Replace each message's digest with the message."""
        added = [event for event in events if event["kind"] == "message"]
        for start in range(0, len(added), _DIGESTS_PER_QUERY):
            batch = added[start : start + _DIGESTS_PER_QUERY]
            rows = self._connection.execute(_MESSAGES, {"digests": [event["message"] for event in batch]})
            found = {digest: {"text": text, **json.loads(details)} for digest, text, details in rows}
            for event in batch:
                event["message"] = found[event["message"]]
        return _adapters()[1].validate_python(events)

    def _changes(self, trial_id: str) -> list[Change]:
        return [
            Change(os.fsdecode(raw_path or path), _entry(sides[:5]), _entry(sides[5:]), ignored)
            for path, raw_path, ignored, *sides in self._connection.execute(_CHANGES, {"trial_id": trial_id})
        ]


def _entry(columns: Sequence[Any]) -> Entry | None:
    return None if columns[0] is None else Entry(*columns)


@cache
def _adapters() -> tuple[TypeAdapter[Trial], TypeAdapter[list[Event]]]:
    return TypeAdapter(Trial), TypeAdapter(list[Annotated[Event, Field(discriminator="kind")]])


def engine_on(connection: sqlite3.Connection) -> Engine:
    """An engine that borrows the store's connection, and leaves its transactions to the store."""
    return create_engine(
        "sqlite://", creator=lambda: connection, poolclass=StaticPool, skip_autocommit_rollback=True
    )


@contextmanager
def connected(engine: Engine) -> Iterator[Connection]:
    """A Core connection that raises sqlite3's own errors, which `Store` knows how to explain."""
    try:
        with engine.connect() as connection:
            yield connection
    except DBAPIError as error:
        raise error.orig or error from None
