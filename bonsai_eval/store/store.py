"""One run's SQLite store. One process writes it; any number may read it meanwhile.

What a run needs, for its reports too, is in statements.py and is executed in compiled form, so that a run
does not import SQLAlchemy. Other reads go through reader.py, which does.
"""

import json
import sqlite3
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn, Self

from bonsai_eval.core.errors import BonsaiError
from bonsai_eval.core.metrics import Totals
from bonsai_eval.core.run import Identity, RunInfo
from bonsai_eval.core.text import suggest, well_formed
from bonsai_eval.core.trial import Trial, TrialSummary
from bonsai_eval.store import compiled
from bonsai_eval.store.codec import exact_json, public_json
from bonsai_eval.store.connection import (
    SCHEMA_VERSION,
    check_readable,
    connect_to_read,
    connect_to_write,
    create_tables,
    drop_temporary_tables,
    is_disk_full,
    store_error,
    version_of,
)
from bonsai_eval.store.locate import store_path
from bonsai_eval.store.rows import PackedTrial, Row, unpack_summary

if TYPE_CHECKING:
    from sqlalchemy import Connection, Engine

    from bonsai_eval.store.reader import Reader

_FULL_DISK_SECONDS = 10


def _when_there_is_room(write: Callable[[], None]) -> None:
    """Retry a write for a while if the disk is full, since a running trial may be about to free it."""
    deadline = time.monotonic() + _FULL_DISK_SECONDS
    while True:
        try:
            return write()
        except BonsaiError as error:
            if not is_disk_full(error.__cause__) or time.monotonic() > deadline:
                raise
        time.sleep(0.05)


class Store:
    """Safe to share between threads. Every failure is a BonsaiError."""

    info: RunInfo

    def __init__(self, run_folder: Path, writable: bool) -> None:
        self.folder = run_folder
        self.path = store_path(run_folder)
        self._lock = threading.RLock()
        self._engine: Engine | None = None
        with self._explained():
            self._connection = connect_to_write(self.path) if writable else connect_to_read(self.path)

    @classmethod
    def create(cls, run_folder: Path, info: RunInfo) -> Self:
        path = store_path(run_folder)
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.touch(exist_ok=False)
        except OSError as error:
            raise BonsaiError(f"cannot create the store {path}: {error.strerror}") from error
        store = cls(run_folder, writable=True)
        store.info, who = info, info.identity
        names = (info.run_id, who.suite, info.mode, who.provider, who.model, who.effort, who.agent)
        with store._closed_on_error(), store._explained():
            create_tables(store._connection)
            store._insert("runs", [(*map(well_formed, names), info.planned, 0)])
            store._insert("run_records", [(exact_json(info),)])
            store._connection.commit()
        return store

    @classmethod
    def open(cls, run_folder: Path, writable: bool = False) -> Self:
        if not store_path(run_folder).is_file():
            raise BonsaiError(f"{run_folder} is not a run: {store_path(run_folder)} is missing")
        store = cls(run_folder, writable)
        with store._closed_on_error(), store._transaction():
            check_readable(store._connection, store.path)
            ((info,),) = store._execute(compiled.INFO)
            fields = json.loads(info)
            fields.update(identity=Identity(**fields["identity"]), task_ids=tuple(fields["task_ids"]))
            store.info = RunInfo(**fields)
        return store

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        with self._lock:
            self._connection.close()

    def add(self, trials: Sequence[PackedTrial], duration_ms: int) -> None:
        """Commit all of these trials or none, each replacing any earlier one at its position."""
        _when_there_is_room(lambda: self._add(trials, duration_ms))

    def _add(self, trials: Sequence[PackedTrial], duration_ms: int) -> None:
        latest = {trial.summary.position: trial for trial in trials}
        tables: dict[str, list[Row]] = defaultdict(list)
        with self._writing() as connection:
            for position, trial in latest.items():
                if earlier := connection.execute(compiled.TRIAL_AT, {"position": position}).fetchone():
                    for statement in compiled.DELETE_TRIAL:
                        self._execute(statement, position=position, trial_id=earlier[0])
                for table, rows in trial.rows.items():
                    tables[table] += rows
            for table in tables.keys() & {"messages", "contents"}:  # Cheaper to drop repeats here.
                tables[table] = list({row[0]: row for row in tables[table]}.values())
            for table, rows in tables.items():
                self._insert(table, rows)
            self._execute(compiled.SET_DURATION, duration_ms=duration_ms)

    def update_info(self, info: RunInfo) -> None:
        """Start or resume the run. Any earlier ending is deleted, so a kill leaves no stale verdict."""
        with self._writing():
            self._execute(compiled.SET_INFO, info=exact_json(info))
            self._execute(compiled.DELETE_ENDING)
        self.info = info

    def stop_after(self, rounds: int) -> None:
        """Record that `--until-decided` needs no further repetitions."""
        self.update_info(replace(self.info, provenance={**self.info.provenance, "decided_after": rounds}))

    def set_ending(self, gate: dict[str, Any] | None, stopped: str | None) -> None:
        """`gate` is the verdict as report.json holds it, and `stopped` why the run ended early."""
        row = (gate and gate["passed"], gate and public_json(gate), stopped and well_formed(stopped))
        with self._writing():
            self._execute(compiled.DELETE_ENDING)
            self._insert("endings", [row])

    def add_spend(self, micros: int | None) -> None:
        """Record money spent, which counts even if its trial is lost. None is an unknown amount."""

        def write() -> None:
            with self._writing():
                self._execute(compiled.ADD_SPEND, micros=micros)

        _when_there_is_room(write)

    def open_spend(self) -> int:
        """Record an unknown amount until `close_spend`, so that a kill leaves the total unknown."""
        with self._writing() as connection:
            return connection.execute(compiled.ADD_SPEND, {"micros": None}).lastrowid or 0

    def close_spend(self, seq: int) -> None:
        with self._writing():
            self._execute(compiled.DELETE_SPEND, seq=seq)

    @property
    def spent_micros(self) -> int | None:
        """What this run paid to models, resumes included, or None if any of that is unknown.

        A script or a recording costs nothing, and a regrading pays only for its judges.
        """
        regraded = self.info.provenance.get("regraded_from")
        if self.info.mode != "live" and not regraded:
            return 0  # A replay's ledger holds the recorded costs, for --max-cost.
        ((known, unknown_amounts),) = self._execute(compiled.SPEND)
        # An agent that goes round the meter leaves nothing in the ledger, and its trial has no cost.
        own_trials = () if regraded or "imported_by" in self.info.options else self.summaries()
        if unknown_amounts or any(trial.totals.cost_micros is None for trial in own_trials):
            return None
        return int(known)

    @property
    def known_spent_micros(self) -> int:
        """The least that the run has spent."""
        return int(self._execute(compiled.SPEND)[0][0])

    @property
    def duration_ms(self) -> int:
        return int(self._execute(compiled.DURATION)[0][0])

    @property
    def trial_count(self) -> int:
        """The number of planned trials that have finished, which leaves out confirmation trials."""
        return int(self._execute(compiled.TRIAL_COUNT, planned=self.info.planned)[0][0])

    def summaries(self) -> Iterator[TrialSummary]:
        return map(unpack_summary, self._pages(compiled.SUMMARIES))

    def confirmations(self) -> Iterator[TrialSummary]:
        return map(unpack_summary, self._pages(compiled.SUMMARIES, self.info.planned))

    def entries(self, *, confirmations: bool = False) -> Iterator[str]:
        """The entry in report.json of each planned trial, or of each confirmation trial, as JSON text."""
        query, planned = compiled.ENTRIES, self.info.planned
        rows = self._pages(query, planned) if confirmations else self._pages(query, 0, planned)
        return (entry for _, entry in rows)

    def entry_at(self, position: int) -> dict[str, Any]:
        """A trial's entry in report.json. Unlike `entry`, this does not import SQLAlchemy."""
        with self._explained():
            ((_, entry),) = self._execute(compiled.ENTRIES, start=position, end=position + 1)
            return dict(json.loads(entry))

    def judge_totals(self) -> Totals | None:
        """What the judges of the planned trials used, or None if there were no judges."""
        rows = self._execute(compiled.JUDGE_USAGE, planned=self.info.planned)
        return Totals.of([Totals(*row) for row in rows]) if rows else None

    def grading_ms(self) -> dict[str, int]:
        """The time that graders took, by trial id. A trial's own duration is the agent's alone."""
        return dict(self._execute(compiled.GRADING_MS))

    def tampered(self) -> dict[str, list[str]]:
        """The protected files that changed, by trial id."""
        return {trial_id: json.loads(files) for trial_id, files in self._execute(compiled.TAMPERED)}

    def ending(self) -> tuple[dict[str, Any] | None, str | None] | None:
        """What `set_ending` was given, or None if the run is still going or was killed."""
        with self._reading() as reader:
            return reader.ending()

    def entry(self, trial_id: str) -> dict[str, Any]:
        """The trial's entry in report.json."""
        trial_id = well_formed(trial_id)
        with self._reading() as reader:
            return reader.entry(trial_id) or self._no_such_trial(trial_id, reader)

    def trial(self, trial_id: str) -> Trial:
        trial_id = well_formed(trial_id)
        with self._reading() as reader:
            return reader.trial(trial_id) or self._no_such_trial(trial_id, reader)

    def _no_such_trial(self, trial_id: str, reader: "Reader") -> NoReturn:
        fix = suggest(trial_id, reader.ids_like(trial_id))
        raise BonsaiError(f"run {self.info.run_id} has no trial `{trial_id}`; {fix}")

    def _pages(self, query: str, start: int = 0, end: int = 2**63 - 1) -> Iterator[Row]:
        """Rows by position, their first column. No cursor stays open, so the caller may write meanwhile."""
        while rows := self._execute(query, start=start, end=end):
            yield from rows
            start = rows[-1][0] + 1

    def _execute(self, statement: str, **parameters: object) -> list[Row]:
        with self._lock, self._explained():
            return self._connection.execute(statement, parameters).fetchall()

    def _insert(self, table: str, rows: Sequence[Row]) -> None:
        self._connection.executemany(compiled.INSERT[table], rows)

    @contextmanager
    def _writing(self) -> Iterator[sqlite3.Connection]:
        """A write transaction. An older store is upgraded inside it, so it is never left half migrated."""
        with self._transaction("IMMEDIATE") as connection:
            if (version := version_of(connection)) < SCHEMA_VERSION:
                from bonsai_eval.store.migrations import upgrade

                drop_temporary_tables(connection)
                with self._core() as core:
                    upgrade(core, version)
            yield connection

    @contextmanager
    def snapshot(self) -> Iterator["Connection"]:
        """A Core connection. Until it closes, every read sees one moment, though the run may go on."""
        with self._transaction(), self._core() as core:
            yield core

    @contextmanager
    def _reading(self) -> Iterator["Reader"]:
        from bonsai_eval.store.reader import Reader

        with self.snapshot() as core:
            yield Reader(core)

    def _core(self) -> AbstractContextManager["Connection"]:
        from bonsai_eval.store.reader import connected, engine_on

        self._engine = self._engine or engine_on(self._connection)
        return connected(self._engine)

    @contextmanager
    def _transaction(self, kind: str = "DEFERRED") -> Iterator[sqlite3.Connection]:
        with self._lock, self._explained():
            if kind == "DEFERRED" and self._connection.in_transaction:  # A read within a snapshot.
                yield self._connection
                return
            try:
                self._connection.execute(f"BEGIN {kind}")
                yield self._connection
                self._connection.commit()
            except BaseException:
                with suppress(sqlite3.Error):
                    self._connection.rollback()
                raise

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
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
