"""One run's SQLite store. One process writes it; any number may read it meanwhile."""

import json
import sqlite3
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, Self

from sqlalchemy import Connection, Row, Select, StaticPool, create_engine, func, select
from sqlalchemy.exc import DBAPIError

from bonsai_eval.core.errors import BonsaiError
from bonsai_eval.core.metrics import Totals
from bonsai_eval.core.run import Identity, RunInfo
from bonsai_eval.core.text import suggest, well_formed
from bonsai_eval.core.trial import Trial, TrialSummary
from bonsai_eval.store import schema
from bonsai_eval.store.codec import exact_json
from bonsai_eval.store.connection import connect_to_read, connect_to_write, store_error
from bonsai_eval.store.locate import store_path
from bonsai_eval.store.rows import PackedTrial
from bonsai_eval.store.unpack import unpack_summary, unpack_trial

_ROWS_PER_PAGE = 100
_IDS_TO_SUGGEST_FROM = 5000


class Store:
    """Safe to share between threads. Every failure is a BonsaiError."""

    info: RunInfo

    def __init__(self, run_folder: Path, writable: bool) -> None:
        self.folder = run_folder
        self.path = store_path(run_folder)
        self._lock = threading.RLock()
        connect = connect_to_write if writable else connect_to_read
        self._engine = create_engine("sqlite://", creator=lambda: connect(self.path), poolclass=StaticPool)
        with self._explained():
            self._connection = self._engine.connect()

    @classmethod
    def create(cls, run_folder: Path, info: RunInfo) -> Self:
        path = store_path(run_folder)
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.touch(exist_ok=False)
        except OSError as error:
            raise BonsaiError(f"cannot create the store {path}: {error.strerror}") from error
        store = cls(run_folder, writable=True)
        with store._closed_on_error():
            store._lay_out(info)
        return store

    @classmethod
    def open(cls, run_folder: Path, writable: bool = False) -> Self:
        if not store_path(run_folder).is_file():
            raise BonsaiError(f"{run_folder} is not a run: {store_path(run_folder)} is missing")
        store = cls(run_folder, writable)
        with store._closed_on_error():
            store._check_version()
            store._read_info()
        return store

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        with self._lock:
            self._connection.close()
            self._engine.dispose()

    def add(self, trials: Sequence[PackedTrial], duration_ms: int) -> None:
        """Commit all of these trials or none, each replacing any earlier one at its position."""
        latest = {trial.summary.position: trial for trial in trials}
        with self._transaction("IMMEDIATE") as connection:
            _remove_trials(connection, list(latest))
            for name, statement in _INSERTS.items():
                if rows := [row for trial in latest.values() for row in trial.rows.get(name, ())]:
                    connection.exec_driver_sql(statement, rows)
            connection.exec_driver_sql("UPDATE runs SET duration_ms = ?", (duration_ms,))

    def add_spend(self, micros: int | None) -> None:
        """Note money spent, or with None an unknown amount, whatever becomes of its trial."""
        with self._transaction("IMMEDIATE") as connection:
            connection.execute(schema.spend.insert(), {"micros": micros})

    @property
    def spent_micros(self) -> int | None:
        unknown = self._fetch(select(schema.spend).where(schema.spend.c.micros.is_(None)).limit(1))
        return None if unknown else self.known_spent_micros

    @property
    def known_spent_micros(self) -> int:
        """The least that the run has spent."""
        return int(self._fetch(select(func.sum(schema.spend.c.micros)))[0][0] or 0)

    @property
    def duration_ms(self) -> int:
        return int(self._fetch(select(schema.runs.c.duration_ms))[0][0])

    def summaries(self) -> Iterator[TrialSummary]:
        return map(unpack_summary, self._pages(select(schema.trials)))

    def entries(self) -> Iterator[str]:
        """Each trial's entry of report.json, as JSON text, in plan order."""
        records = schema.trial_records.c
        return (row[1] for row in self._pages(select(records.position, records.entry)))

    def entry(self, trial_id: str) -> dict[str, Any]:
        with self._transaction():
            return dict(json.loads(self._record(trial_id, "entry")))

    def trial(self, trial_id: str) -> Trial:
        with self._transaction() as connection:
            return unpack_trial(connection, self._record(trial_id, "evidence"))

    def judge_totals(self) -> Totals | None:
        """None if no trial has a judge."""
        grades = schema.grader_results.c
        spent = select(grades.prompt_tokens, grades.completion_tokens, grades.cost_micros)
        rows = self._fetch(spent.where(grades.type == "judge"))
        return sum((Totals(*row) for row in rows), Totals()) if rows else None

    def tampered(self) -> dict[str, list[str]]:
        """The protected files that changed, by trial id."""
        trials = schema.trials.c
        query = select(trials.trial_id, trials.tampered).where(trials.tampered.is_not(None))
        return {trial_id: json.loads(files) for trial_id, files in self._fetch(query)}

    def _record(self, trial_id: str, column: str) -> str:
        trials, records = schema.trials.c, schema.trial_records.c
        trial_id = well_formed(trial_id)
        query = select(records[column]).where(
            records.position == trials.position, trials.trial_id == trial_id
        )
        if record := self._connection.scalar(query):
            return str(record)
        likeliest_first = (func.instr(trials.trial_id, trial_id) == 0, trials.position)
        known = select(trials.trial_id).order_by(*likeliest_first).limit(_IDS_TO_SUGGEST_FROM)
        fix = suggest(trial_id, self._connection.scalars(known))
        raise BonsaiError(f"run {self.info.run_id} has no trial `{trial_id}`; {fix}")

    def _pages(self, query: "Select[*tuple[Any, ...]]") -> Iterator["Row[*tuple[Any, ...]]"]:
        """Rows by position, their first column. No cursor stays open, so the caller may write meanwhile."""
        position, last = query.selected_columns[0], -1
        while rows := self._fetch(query.where(position > last).order_by(position).limit(_ROWS_PER_PAGE)):
            yield from rows
            last = rows[-1][0]

    def _fetch(self, query: "Select[*tuple[Any, ...]]") -> Sequence["Row[*tuple[Any, ...]]"]:
        with self._transaction() as connection:
            return connection.execute(query).all()

    def _lay_out(self, info: RunInfo) -> None:
        self.info = info
        with self._explained():
            self._connection.exec_driver_sql("PRAGMA journal_mode = WAL").all()
        with self._transaction("IMMEDIATE") as connection:
            schema.metadata.create_all(connection, checkfirst=False)
            for view in schema.VIEWS:
                connection.exec_driver_sql(view)
            connection.exec_driver_sql(f"PRAGMA application_id = {schema.APPLICATION_ID}")
            connection.exec_driver_sql(f"PRAGMA user_version = {schema.SCHEMA_VERSION}")
            who = info.identity
            names = (info.run_id, who.suite, info.mode, who.provider, who.model, who.effort, who.agent)
            connection.exec_driver_sql(_INSERTS["runs"], (*map(well_formed, names), info.planned, 0))
            connection.exec_driver_sql(_INSERTS["run_records"], (exact_json(info),))

    def _check_version(self) -> None:
        with self._transaction() as connection:
            application, version, laid_out = (
                connection.exec_driver_sql(f"PRAGMA {pragma}").scalar_one()
                for pragma in ("application_id", "user_version", "schema_version")
            )
        if not laid_out:
            raise BonsaiError(f"{self.path} is empty: its run stopped before it began; run the suite again")
        if application != schema.APPLICATION_ID:
            raise BonsaiError(f"{self.path} is not a bonsai-eval store; run the suite again to get one")
        if version != schema.SCHEMA_VERSION:
            raise BonsaiError(
                f"{self.path} has schema version {version}, and this bonsai-eval reads version "
                f"{schema.SCHEMA_VERSION}; upgrade bonsai-eval"
            )

    def _read_info(self) -> None:
        with self._transaction() as connection:
            fields = json.loads(connection.scalar(select(schema.run_records.c.info)) or "")
            fields.update(identity=Identity(**fields["identity"]), task_ids=tuple(fields["task_ids"]))
            self.info = RunInfo(**fields)

    @contextmanager
    def _transaction(self, kind: str = "DEFERRED") -> Iterator[Connection]:
        with self._lock, self._explained():
            try:
                self._connection.exec_driver_sql(f"BEGIN {kind}")
                yield self._connection
                self._connection.commit()
            except BaseException:
                with suppress(DBAPIError):
                    self._connection.rollback()
                raise

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except DBAPIError as error:
            raise store_error(self.path, error.orig or error) from error
        except (sqlite3.Error, OverflowError) as error:
            raise store_error(self.path, error) from error
        except (ValueError, KeyError, TypeError) as error:
            raise BonsaiError(f"{self.path} holds a damaged record, or one of a newer bonsai-eval") from error

    @contextmanager
    def _closed_on_error(self) -> Iterator[None]:
        try:
            yield
        except BaseException:
            self.close()
            raise


# Rows arrive as tuples in column order. Handing them straight to the driver skips work on every value.
_INSERTS = {
    name: f"INSERT {'OR IGNORE ' if table in schema.BY_DIGEST else ''}INTO {name} "
    f"VALUES ({', '.join('?' * len(table.columns))})"
    for name, table in schema.metadata.tables.items()
}


def _remove_trials(connection: Connection, positions: list[int]) -> None:
    found = connection.exec_driver_sql(
        "SELECT position, trial_id FROM trials WHERE position IN (SELECT value FROM json_each(?))",
        (json.dumps(positions),),
    ).all()
    for position, trial_id in found:
        for table in schema.PER_TRIAL:
            connection.execute(table.delete().where(table.c.trial_id == trial_id))
        for table in (schema.trials, schema.trial_records):
            connection.execute(table.delete().where(table.c.position == position))
