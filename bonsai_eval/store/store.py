"""One run's SQLite store. One process writes it; any number may read it meanwhile."""

import json
import sqlite3
import threading
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, Self

from bonsai_eval.core.errors import BonsaiError
from bonsai_eval.core.metrics import Totals
from bonsai_eval.core.run import Identity, RunInfo
from bonsai_eval.core.text import suggest, well_formed
from bonsai_eval.core.trial import Trial, TrialSummary
from bonsai_eval.store.codec import exact_json, public_json
from bonsai_eval.store.connection import connect_to_read, connect_to_write, store_error
from bonsai_eval.store.derived import Row
from bonsai_eval.store.locate import store_path
from bonsai_eval.store.rows import PackedTrial
from bonsai_eval.store.schema import begin_layout, check_version, insert, is_current, remove_trial, upgrade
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
            begin_layout(store._connection)
            insert(store._connection, "runs", [(*map(well_formed, names), info.planned, 0)])
            insert(store._connection, "run_records", [(exact_json(info),)])
            store._connection.commit()
        return store

    @classmethod
    def open(cls, run_folder: Path, writable: bool = False) -> Self:
        if not store_path(run_folder).is_file():
            raise BonsaiError(f"{run_folder} is not a run: {store_path(run_folder)} is missing")
        store = cls(run_folder, writable)
        with store._closed_on_error(), store._transaction() as connection:
            check_version(connection, store.path)
            fields = json.loads(connection.execute("SELECT info FROM run_records").fetchone()[0])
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
        latest = {trial.summary.position: trial for trial in trials}
        tables: dict[str, list[Row]] = defaultdict(list)
        with self._transaction("IMMEDIATE") as connection:
            for position, trial in latest.items():
                remove_trial(connection, position)
                for table, rows in trial.rows.items():
                    tables[table] += rows
            for table, rows in tables.items():
                insert(connection, table, rows)
            connection.execute("UPDATE runs SET duration_ms = ?", (duration_ms,))

    def begin_sitting(self, info: RunInfo) -> None:
        """Store the run as it now goes on, and forget how it last ended, which must not outlive a kill."""
        with self._transaction("IMMEDIATE") as connection:
            connection.execute("UPDATE run_records SET info = ?", (exact_json(info),))
            if is_current(connection):
                connection.execute("DELETE FROM endings")
        self.info = info

    def set_ending(self, gate: dict[str, Any] | None, stopped: str | None) -> None:
        """`gate` is the verdict as report.json holds it, and `stopped` why the run ended early."""
        row = (gate and gate["passed"], gate and public_json(gate), stopped and well_formed(stopped))
        with self._transaction("IMMEDIATE") as connection:
            upgrade(connection)
            connection.execute("DELETE FROM endings")
            insert(connection, "endings", [row])

    def ending(self) -> tuple[dict[str, Any] | None, str | None] | None:
        """What `set_ending` was given. A run that goes on, or was killed, has none."""
        with self._transaction() as connection:
            row = (
                is_current(connection) and connection.execute("SELECT gate, stopped FROM endings").fetchone()
            )
            return (row[0] and json.loads(row[0]), row[1]) if row else None

    def add_spend(self, micros: int | None) -> None:
        """Note money spent, or with None an unknown amount, whatever becomes of its trial."""
        with self._transaction("IMMEDIATE") as connection:
            insert(connection, "spend", [(None, micros)])

    def open_spend(self) -> int:
        """Note an unknown amount until `close_spend`, so that a kill leaves the total unknown."""
        with self._transaction("IMMEDIATE") as connection:
            return connection.execute("INSERT INTO spend VALUES (NULL, NULL)").lastrowid or 0

    def close_spend(self, seq: int) -> None:
        with self._transaction("IMMEDIATE") as connection:
            connection.execute("DELETE FROM spend WHERE seq = ?", (seq,))

    @property
    def spent_micros(self) -> int | None:
        unknown = self._fetch("SELECT 1 FROM spend WHERE micros IS NULL LIMIT 1")
        return None if unknown else self.known_spent_micros

    @property
    def known_spent_micros(self) -> int:
        """The least that the run has spent."""
        return int(self._fetch("SELECT sum(micros) FROM spend")[0][0] or 0)

    @property
    def duration_ms(self) -> int:
        return int(self._fetch("SELECT duration_ms FROM runs")[0][0])

    @property
    def trial_count(self) -> int:
        """Of those that were planned. The gate's confirmation trials have the positions after them."""
        return int(self._fetch("SELECT count(*) FROM trials WHERE position < ?", self.info.planned)[0][0])

    def summaries(self) -> Iterator[TrialSummary]:
        return map(unpack_summary, self._pages("SELECT * FROM trials"))

    def confirmations(self) -> Iterator[TrialSummary]:
        return map(unpack_summary, self._pages("SELECT * FROM trials", self.info.planned))

    def entries(self, *, confirmations: bool = False) -> Iterator[str]:
        """The entry in report.json of each planned trial, or of each confirmation trial, as JSON text."""
        query, planned = "SELECT position, entry FROM trial_records", self.info.planned
        rows = self._pages(query, planned) if confirmations else self._pages(query, 0, planned)
        return (entry for _, entry in rows)

    def entry(self, trial_id: str) -> dict[str, Any]:
        with self._transaction():
            return dict(json.loads(self._record(trial_id, "entry")))

    def trial(self, trial_id: str) -> Trial:
        with self._transaction() as connection:
            return unpack_trial(connection, self._record(trial_id, "evidence"))

    def judge_totals(self) -> Totals | None:
        """None if no planned trial has a judge."""
        rows = self._fetch(
            "SELECT prompt_tokens, completion_tokens, cost_micros FROM grader_results WHERE type = 'judge' "
            "AND trial_id NOT IN (SELECT trial_id FROM trials WHERE position >= ?)",
            self.info.planned,
        )
        return Totals.of([Totals(*row) for row in rows]) if rows else None

    def tampered(self) -> dict[str, list[str]]:
        """The protected files that changed, by trial id."""
        rows = self._fetch("SELECT trial_id, tampered FROM trials WHERE tampered IS NOT NULL")
        return {trial_id: json.loads(files) for trial_id, files in rows}

    def _record(self, trial_id: str, column: str) -> str:
        trial_id = well_formed(trial_id)
        query = f"SELECT {column} FROM trials JOIN trial_records USING (position) WHERE trial_id = ?"
        if found := self._connection.execute(query, (trial_id,)).fetchone():
            return str(found[0])
        likeliest_first = "SELECT trial_id FROM trials ORDER BY instr(trial_id, ?) = 0, position LIMIT ?"
        known = self._connection.execute(likeliest_first, (trial_id, _IDS_TO_SUGGEST_FROM))
        fix = suggest(trial_id, (name for (name,) in known))
        raise BonsaiError(f"run {self.info.run_id} has no trial `{trial_id}`; {fix}")

    def _pages(self, query: str, start: int = 0, end: int = 2**63 - 1) -> Iterator[Row]:
        """Rows by position, their first column. No cursor stays open, so the caller may write meanwhile."""
        last = start - 1
        while rows := self._fetch(
            f"{query} WHERE position > ? AND position < ? ORDER BY position LIMIT {_ROWS_PER_PAGE}", last, end
        ):
            yield from rows
            last = rows[-1][0]

    def _fetch(self, query: str, *values: object) -> list[Row]:
        with self._lock, self._explained():
            return self._connection.execute(query, values).fetchall()

    @contextmanager
    def _transaction(self, kind: str = "DEFERRED") -> Iterator[sqlite3.Connection]:
        with self._lock, self._explained():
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
