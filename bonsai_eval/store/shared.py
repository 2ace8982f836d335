"""A database that many runs are published to: the store's tables, each with a `run_key` in front.

Two more tables keep its accounts. `published_runs` lists the runs, and `bonsai_schema` has its version.
"""

import hashlib
import json
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Literal, get_args, get_type_hints

from sqlalchemy import (
    JSON,
    URL,
    Boolean,
    Column,
    ColumnElement,
    Connection,
    Double,
    LargeBinary,
    MetaData,
    NullPool,
    Row,
    Table,
    Text,
    bindparam,
    create_engine,
    delete,
    func,
    insert,
    inspect,
    make_url,
    null,
    select,
    update,
)
from sqlalchemy.exc import ArgumentError, DBAPIError, SQLAlchemyError

from bonsai_eval.core.errors import BonsaiError, UsageError
from bonsai_eval.core.history import RunRow, RunTrials, TrialRow
from bonsai_eval.core.run import RunInfo
from bonsai_eval.core.text import Json, well_formed, with_strings_edited
from bonsai_eval.store import tables
from bonsai_eval.store.codec import exact_json, fields_of
from bonsai_eval.store.connection import SCHEMA_VERSION

Published = Literal["published", "updated", "unchanged", "superseded"]

# The tables that are published without --transcripts, each with the text columns that quote nothing.
# Their numbers go too. Any other table or text column, even one added later, goes only when asked for.
_FIGURES = {
    "runs": {"run_id", "suite", "mode", "provider", "model", "effort", "agent"},
    "endings": set(),
    "spend": set(),
    "trials": {"trial_id", "task_id", "outcome", "status", "tags"},
    "grader_results": {"trial_id", "type", "severity", "outcome"},
    "usage_turns": {"trial_id", "lane_kind", "lane_id", "status", "history_rewrite"},
}
_DIGESTS = ("suite", "tasks", "fixtures", "grader_files", "recordings")  # Of the provenance, likewise.
_ROWS_PER_INSERT = 500
_WAIT_SECONDS = 600
_LOCK = int.from_bytes(b"bonsai")
_EXAMPLES = "write it like sqlite:///history.db or postgresql://USER@HOST/DATABASE"


def _with_run_key(table: Table, metadata: MetaData) -> Table:
    columns = (Column(c.name, c.type, primary_key=c.primary_key, autoincrement=False) for c in table.c)
    return Table(table.name, metadata, Column("run_key", Text, primary_key=True), *columns)


def _column_for(name: str, hint: object) -> Column[Any]:
    kinds: dict[object, Any] = {str: Text, int: tables.Int64, float: Double, bool: Boolean, Json: JSON}
    return Column(name, kinds[(get_args(hint) or (hint,))[0]])


_metadata = MetaData()
_shared = {name: _with_run_key(table, _metadata) for name, table in tables.metadata.tables.items()}
_schema = Table("bonsai_schema", _metadata, Column("version", tables.Int64))
_listing = Table(
    "published_runs",
    _metadata,
    Column("run_key", Text, primary_key=True),
    *(_column_for(name, hint) for name, hint in get_type_hints(RunRow).items() if name != "damaged"),
    Column("causes", JSON),
    Column("transcripts", Boolean),
)


def storable(text: str) -> str:
    """Spell out NUL, which PostgreSQL refuses, and lone surrogates."""
    return well_formed(text).replace("\0", "\\x00")


class SharedDatabase:
    """Every failure is a BonsaiError, and none holds the URL's password."""

    def __init__(self, given: str) -> None:
        self._url = url = _parsed(given)
        self._is_sqlite = url.drivername == "sqlite"
        place = "" if self._is_sqlite else f"{url.host or url.query.get('host', '')}/"
        self.name = f"{place}{url.database or ''}"

    def publish(
        self, source: Connection, info: RunInfo, row: RunRow, causes: list[Json], *, transcripts: bool
    ) -> Published:
        """Copy a run from its store, all or nothing. A later state of a run replaces an earlier one."""
        identity = exact_json([info.nonce, info.identity, info.provenance.get("suite")])
        key = storable(f"{info.run_id}-{hashlib.sha256(identity.encode()).hexdigest()[:8]}")
        with self._transaction(writing=True) as target:
            earlier = target.execute(select(_listing).where(_listing.c.run_key == key)).first()
            kept: set[str] = set()
            if earlier:
                published = _shared["trials"]
                theirs = _trials_in(target, published, published.c.run_key == key)
                ours = _trials_in(source, tables.trials)
                before, now = _progress(earlier, len(theirs)), _progress(row, len(ours))
                if now < before:
                    return "superseded"
                same = (now, row.gate_passed) == (before, earlier.gate_passed)
                if same and earlier.transcripts >= transcripts:
                    return "unchanged"
                if transcripts:
                    for table in (_listing, *_shared.values()):
                        target.execute(delete(table).where(table.c.run_key == key))
                else:  # Trials that have not changed stay as they are, with any transcripts sent earlier.
                    kept = {trial.trial_id for trial in theirs & ours}
                    _delete_outdated(target, key, theirs ^ ours)
            listed = row._asdict() | {"run_key": key, "causes": causes, "transcripts": transcripts}
            target.execute(insert(_listing), [with_strings_edited(listed, storable)])
            for name, table in tables.metadata.tables.items():
                if transcripts or name in _FIGURES:
                    _copy(source, target, table, key, None if transcripts else _FIGURES[name], kept)
            if not transcripts and not earlier:
                digests = {name: info.provenance[name] for name in _DIGESTS if name in info.provenance}
                plan = fields_of(info) | {"suite_path": "", "isolation": {}, "options": {}}
                record = {"run_key": key, "info": exact_json(plan | {"provenance": digests})}
                target.execute(insert(_shared["run_records"]), [record])
        return "updated" if earlier else "published"

    @contextmanager
    def reading(self) -> Iterator["PublishedRuns"]:
        if self._is_sqlite and not os.path.exists(self.name):
            raise BonsaiError(f"there is no database {self.name}; make it with `bonsai eval publish`")
        with self._transaction(writing=False) as connection:
            yield PublishedRuns(connection)

    @contextmanager
    def _transaction(self, *, writing: bool) -> Iterator[Connection]:
        """Writers take turns, from before they look for the tables. A reader sees one moment."""
        try:
            with self._connect(writing) as connection, connection.begin():
                if self._is_sqlite:
                    connection.exec_driver_sql("BEGIN IMMEDIATE" if writing else "BEGIN")
                elif writing:
                    connection.exec_driver_sql(f"SET LOCAL lock_timeout = '{_WAIT_SECONDS}s'")
                    connection.execute(select(func.pg_advisory_xact_lock(_LOCK)))
                self._check_schema(connection, writing)
                yield connection
        except (SQLAlchemyError, UnicodeError) as error:
            cause = " ".join(str(error.orig if isinstance(error, DBAPIError) else error).split())
            if "invalid connection option" in cause:  # Which may be the rest of a password with an `&`.
                cause = "the URL has an unknown parameter; write an & in a password as %26"
            elif cause.startswith("permission denied"):
                needs = (
                    "create tables in the schema, and to change their rows" if writing else "read its tables"
                )
                cause = f"{cause.partition(' LINE ')[0]}; grant the user the right to {needs}"
            raise BonsaiError(f"cannot use the database {self.name}: {cause}") from None

    def _connect(self, writing: bool) -> Connection:
        settings: dict[str, Any] = {"connect_args": {"timeout": _WAIT_SECONDS, "isolation_level": None}}
        if not self._is_sqlite:
            timeout = {} if "connect_timeout" in self._url.query else {"connect_timeout": 30}
            settings = {
                # Prepared statements would not survive a pooler such as PgBouncer.
                "connect_args": {"client_encoding": "utf8", "prepare_threshold": None, **timeout},
                "isolation_level": "READ COMMITTED" if writing else "REPEATABLE READ",
            }
        elif writing:
            Path(self.name).parent.mkdir(parents=True, exist_ok=True)
        try:
            return create_engine(self._url, poolclass=NullPool, hide_parameters=True, **settings).connect()
        except ImportError:
            raise BonsaiError("PostgreSQL needs psycopg; install bonsai-eval's `postgres` extra") from None

    def _check_schema(self, connection: Connection, writing: bool) -> None:
        """Refuse a foreign or newer database. A writer creates an empty one's tables, or upgrades them."""
        present = inspect(connection).get_table_names()
        if not present and writing:
            _metadata.create_all(connection, checkfirst=False)
            connection.execute(insert(_schema).values(version=SCHEMA_VERSION))
        elif not present:
            raise BonsaiError(f"the database {self.name} is empty; add a run with `bonsai eval publish`")
        elif _schema.name not in present:
            schema = "" if self._is_sqlite else ", or an empty schema with ?options=-csearch_path=NAME"
            raise BonsaiError(
                f"the database {self.name} has tables that `bonsai eval publish` did not make, "
                f"such as `{present[0]}`; name a new database{schema}"
            )
        elif (version := connection.execute(select(_schema.c.version)).scalar_one()) > SCHEMA_VERSION:
            raise BonsaiError(
                f"the database {self.name} has schema version {version}, and this bonsai-eval knows up to "
                f"{SCHEMA_VERSION}; upgrade bonsai-eval"
            )
        elif version < SCHEMA_VERSION and writing:
            from bonsai_eval.store.migrations import upgrade_shared

            upgrade_shared(connection, version, lambda table: _with_run_key(table, MetaData()))
            connection.execute(update(_schema).values(version=SCHEMA_VERSION))


def _progress(run: Any, trials: int) -> tuple[int, ...]:
    """This only grows as a run goes on or is resumed, so that an old copy cannot replace a newer one."""
    return trials, run.passed + run.failed, run.duration_ms, run.ended


def _trials_in(connection: Connection, trials: Table, *where: ColumnElement[bool]) -> set[Row[Any]]:
    """Enough of each trial to tell it from the one that a resume puts in its place."""
    columns = trials.c["position", "trial_id", "outcome", "duration_ms", "prompt_tokens"]
    return set(connection.execute(select(*columns).where(*where)))


def _delete_outdated(target: Connection, key: str, replaced: set[Row[Any]]) -> None:
    """Delete a run's own figures, and all the rows of its trials that were replaced."""
    for table in (_listing, *_shared.values()):
        of_run = delete(table).where(table.c.run_key == key)
        if name := next((name for name in ("trial_id", "position") if name in table.c), None):
            if values := [{"value": getattr(trial, name)} for trial in replaced]:
                target.execute(of_run.where(table.c[name] == bindparam("value")), values)
        elif table is _listing or table.name in _FIGURES:
            target.execute(of_run)


def _copy(
    source: Connection, target: Connection, table: Table, key: str, texts: set[str] | None, kept: set[str]
) -> None:
    """Copy a table's rows, but not those of `kept` trials. Given `texts`, any other text stays behind."""
    columns = (
        c if texts is None or c.name in texts or not isinstance(c.type, Text | LargeBinary) else null()
        for c in table.c
    )
    names = table.c.keys()
    query = select(*(column.label(name) for column, name in zip(columns, names, strict=True)))
    for rows in source.execute(query.select_from(table)).partitions(_ROWS_PER_INSERT):
        values = ([storable(each) if isinstance(each, str) else each for each in row] for row in rows)
        named = (dict(zip(names, row, strict=True), run_key=key) for row in values)
        if batch := [row for row in named if row.get("trial_id") not in kept]:
            target.execute(insert(_shared[table.name]), batch)


class PublishedRuns:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    def rows(self) -> dict[str, RunRow]:
        """Each run by its key."""
        query = select(*_listing.c["run_key", *RunRow._fields[:-1]])
        return {row[0]: RunRow(*row[1:]) for row in self._connection.execute(query)}

    def trials(self, keys: Sequence[str]) -> Iterator[RunTrials | str]:
        """Each of these runs' trials, or why they cannot be read."""
        records, trials, runs = _shared["run_records"], _shared["trials"], _shared["runs"]
        query = select(records).where(records.c.run_key.in_(keys))
        infos = ((key, json.loads(info)) for key, info in self._connection.execute(query))
        found = {key: RunTrials(info["task_ids"], info["provenance"], []) for key, info in infos}
        tokens = trials.c.prompt_tokens + trials.c.completion_tokens
        query = (
            select(*trials.c["run_key", "task_id", "outcome", "cost_micros"], tokens)
            .join_from(trials, runs, trials.c.run_key == runs.c.run_key)
            .where(trials.c.run_key.in_(keys), trials.c.position < runs.c.planned)
        )
        for key, *figures in self._connection.execute(query).all():
            found[key].trials.append(TrialRow(*figures))
        return (found.get(key, "its record is missing") for key in keys)


def _parsed(given: str) -> URL:
    """Check a URL, or `env:NAME`. No message quotes it, since a malformed one has its password anywhere."""
    if given.startswith("env:") and not (given := os.environ.get(given[4:], "")):
        raise UsageError("the variable that `env:` names is not set; set it to the database's URL")
    try:
        url = make_url(given := given.strip())
    except (ArgumentError, ValueError):
        raise UsageError(f"the database's URL is malformed; {_EXAMPLES}") from None
    kind = url.drivername.partition("+")[0]
    if kind == "sqlite":
        if url.host or url.username or url.password or url.query or url.database in (None, "", ":memory:"):
            raise UsageError(
                "an SQLite URL names only a file, like sqlite:///history.db or sqlite:////srv/h.db"
            )
        return URL.create(kind, database=os.path.expanduser(url.database or ""))
    if kind not in ("postgresql", "postgres"):
        raise UsageError(f"the database must be SQLite or PostgreSQL; {_EXAMPLES}")
    # The driver's errors quote these parts, so none may hold a piece of a password.
    shown = [url.username, url.host, url.database, *(v for k, v in url.query.items() if "password" not in k)]
    if re.search(r"@.*@|\?.*=.*@", given, re.DOTALL) or re.search(r"(?i)(password|pwd)\s*=|://", str(shown)):
        raise UsageError(f"the database's URL is ambiguous; write an @ in a password as %40, and {_EXAMPLES}")
    return url.set(drivername="postgresql+psycopg")
