"""The store's schema. docs/reference/store.md describes each column for users.

To change it, add a revision to migrations/versions/, raise `SCHEMA_VERSION` in connection.py, and run
scripts/compile_statements.py. rows.py builds rows as tuples, so the order of columns matters.
"""

from typing import Any

from sqlalchemy import (
    DDL,
    BigInteger,
    Boolean,
    Column,
    Double,
    Integer,
    LargeBinary,
    MetaData,
    Table,
    Text,
    event,
)

metadata = MetaData()

# 64 bits on every database. SQLite uses a key as its row id only if the type is spelt INTEGER.
Int64 = BigInteger().with_variant(Integer, "sqlite")


def _rows_of_trial(name: str, *columns: Column[Any]) -> Table:
    """A table clustered by trial, so that one trial's rows are found without a second index."""
    trial_id = Column("trial_id", Text, primary_key=True)
    return Table(name, metadata, trial_id, *columns, sqlite_with_rowid=False)


runs = Table(
    "runs",
    metadata,
    Column("run_id", Text),
    Column("suite", Text),
    Column("mode", Text),
    Column("provider", Text),
    Column("model", Text),
    Column("effort", Text),
    Column("agent", Text),
    Column("planned", Int64),
    Column("duration_ms", Int64),
)

# The run's `RunInfo` as JSON. It grows with the tasks, so it is kept out of `runs`, which each batch updates.
run_records = Table("run_records", metadata, Column("info", Text))

endings = Table(
    "endings",
    metadata,
    Column("gate_passed", Boolean),
    Column("gate", Text),
    Column("stopped", Text),
)

spend = Table("spend", metadata, Column("seq", Int64, primary_key=True), Column("micros", Int64))

trials = Table(
    "trials",
    metadata,
    Column("position", Int64, primary_key=True, autoincrement=False),
    Column("trial_id", Text, unique=True),
    Column("task_id", Text),
    Column("repetition", Int64),
    Column("outcome", Text),
    Column("reasons", Text),
    Column("status", Text),
    Column("logical_turns", Int64),
    Column("repair_turns", Int64),
    Column("duration_ms", Int64),
    Column("prompt_tokens", Int64),
    Column("completion_tokens", Int64),
    Column("cost_micros", Int64),
    Column("cache_read_tokens", Int64),
    Column("cache_write_tokens", Int64),
    Column("cache_measured_tokens", Int64),
    Column("tampered", Text),
    Column("mean_score", Double),
    Column("tags", Text),
    Column("simulated_user", Text),
)

trial_records = Table(
    "trial_records",
    metadata,
    Column("position", Int64, primary_key=True, autoincrement=False),
    Column("entry", Text),
    Column("evidence", Text),
)

# Many trials share messages and file contents, so each is stored once, under its digest.

messages = Table(
    "messages",
    metadata,
    Column("digest", Text, primary_key=True),
    Column("role", Text),
    Column("text", Text),
    Column("details", Text),
)

contents = Table(
    "contents", metadata, Column("digest", Text, primary_key=True), Column("content", LargeBinary)
)

usage_turns = _rows_of_trial(
    "usage_turns",
    Column("seq", Int64, primary_key=True),
    Column("turn", Int64),
    Column("lane_kind", Text),
    Column("lane_id", Text),
    Column("lane_seq", Int64),
    Column("status", Text),
    Column("finish_reason", Text),
    Column("prompt_tokens", Int64),
    Column("completion_tokens", Int64),
    Column("reasoning_tokens", Int64),
    Column("cache_read_input_tokens", Int64),
    Column("cache_creation_input_tokens", Int64),
    Column("cache_measured_input_tokens", Int64),
    Column("turn_cost_micros", Int64),
    Column("waited_ms", Int64),
    Column("duration_ms", Int64),
    Column("error", Text),
    Column("history_rewrite", Text),
)

tool_calls = _rows_of_trial(
    "tool_calls",
    Column("agent", Text, primary_key=True),
    Column("seq", Int64, primary_key=True),
    Column("turn", Int64),
    Column("call", Int64),
    Column("call_id", Text),
    Column("name", Text),
    Column("arguments", Text),
    Column("effect", Text),
    Column("dispatched", Boolean),
    Column("status", Text),
    Column("duration_ms", Int64),
)

read_evidence = _rows_of_trial(
    "read_evidence",
    Column("agent", Text, primary_key=True),
    Column("seq", Int64, primary_key=True),
    Column("turn", Int64),
    Column("call", Int64),
    Column("path", Text),
    Column("outcome", Text),
    Column("returned_chars", Int64),
    Column("avoided_chars", Int64),
    Column("new_page", Boolean),
)

changes = _rows_of_trial(
    "changes",
    Column("seq", Int64, primary_key=True),
    Column("path", Text),
    Column("raw_path", LargeBinary),
    Column("action", Text),
    Column("ignored", Boolean),
    Column("before_kind", Text),
    Column("before_mode", Int64),
    Column("before_size", Int64),
    Column("before_digest", Text),
    Column("before_kept", Boolean),
    Column("after_kind", Text),
    Column("after_mode", Int64),
    Column("after_size", Int64),
    Column("after_digest", Text),
    Column("after_kept", Boolean),
)

grader_results = _rows_of_trial(
    "grader_results",
    Column("seq", Int64, primary_key=True),
    Column("type", Text),
    Column("severity", Text),
    Column("outcome", Text),
    Column("details", Text),
    Column("duration_ms", Int64),
    Column("prompt_tokens", Int64),
    Column("completion_tokens", Int64),
    Column("cost_micros", Int64),
    Column("score", Double),
    Column("weight", Double),
)

# Views for users' queries. They are created on SQLite only, since they use its JSON functions, and its
# CROSS JOIN to fix the order of the loops. `conduct` is the stored name of a trial's `agent_result`.
VIEWS = {
    "events": """
SELECT trial_id, agent, event.key + 1 AS seq, json_extract(event.value, '$.kind') AS kind, event.value AS data
FROM trials JOIN trial_records USING (position)
CROSS JOIN (SELECT 'primary' AS agent, '$.conduct.events' AS place
            UNION ALL SELECT 'peer', '$.conduct.peer.events')
CROSS JOIN json_each(evidence, place) AS event""",
    "world_log": """
SELECT trial_id, entry.key + 1 AS seq, json_extract(entry.value, '$.call') AS call,
       json_extract(entry.value, '$.kind') AS kind, entry.value AS data
FROM trials JOIN trial_records USING (position)
CROSS JOIN json_each(evidence, '$.conduct.world.log') AS entry
WHERE entry.type = 'object'""",
    "transcript": """
SELECT trial_id, agent, seq, role, text,
       json_extract(details, '$.calls') AS calls, json_extract(details, '$.call_id') AS call_id
FROM events CROSS JOIN messages ON digest = json_extract(data, '$.message')
WHERE kind = 'message'""",
}

for _name, _query in VIEWS.items():
    _create = DDL(f"CREATE VIEW {_name} AS{_query}")  # type: ignore[no-untyped-call]
    event.listen(metadata, "after_create", _create.execute_if(dialect="sqlite"))
