"""The store's tables and views. docs/store.md describes each column."""

from typing import Any

from sqlalchemy import Boolean, Column, Integer, LargeBinary, MetaData, PrimaryKeyConstraint, Table, Text

SCHEMA_VERSION = 1
APPLICATION_ID = int.from_bytes(b"bnsi")

metadata = MetaData()


def _columns(kind: Any, *names: str) -> list[Column[Any]]:
    return [Column(name, kind) for name in names]


def _per_trial(name: str, *columns: Column[Any], key: tuple[str, ...] = ("seq",)) -> Table:
    """Clustered by trial, so that one trial's rows are found without a second index."""
    primary_key = PrimaryKeyConstraint("trial_id", *key)
    return Table(name, metadata, Column("trial_id", Text), *columns, primary_key, sqlite_with_rowid=False)


def _side(side: str) -> list[Column[Any]]:
    return [
        Column(f"{side}_kind", Text),
        *_columns(Integer, f"{side}_mode", f"{side}_size"),
        Column(f"{side}_digest", Text),
        Column(f"{side}_kept", Boolean),
    ]


runs = Table(
    "runs",
    metadata,
    *_columns(Text, "run_id", "suite", "mode", "provider", "model", "effort", "agent"),
    *_columns(Integer, "planned", "duration_ms"),
)
# Apart from `runs`, whose row every batch rewrites: this one grows with the number of tasks.
run_records = Table("run_records", metadata, Column("info", Text))
spend = Table("spend", metadata, Column("seq", Integer, primary_key=True), Column("micros", Integer))
trials = Table(
    "trials",
    metadata,
    Column("position", Integer, primary_key=True),
    Column("trial_id", Text, unique=True),
    Column("task_id", Text),
    Column("repetition", Integer),
    *_columns(Text, "outcome", "reasons", "status"),
    *_columns(Integer, "logical_turns", "repair_turns", "duration_ms"),
    *_columns(Integer, "prompt_tokens", "completion_tokens", "cost_micros"),
    *_columns(Integer, "cache_read_tokens", "cache_write_tokens", "cache_measured_tokens"),
    Column("tampered", Text),
)
trial_records = Table(
    "trial_records",
    metadata,
    Column("position", Integer, primary_key=True),
    *_columns(Text, "entry", "evidence"),
)
messages = Table(
    "messages",
    metadata,
    Column("digest", Text, primary_key=True),
    *_columns(Text, "role", "text", "details"),
)
contents = Table(
    "contents", metadata, Column("digest", Text, primary_key=True), Column("content", LargeBinary)
)
usage_turns = _per_trial(
    "usage_turns",
    *_columns(Integer, "seq", "turn"),
    *_columns(Text, "lane_kind", "lane_id"),
    Column("lane_seq", Integer),
    *_columns(Text, "status", "finish_reason"),
    *_columns(Integer, "prompt_tokens", "completion_tokens", "reasoning_tokens"),
    *_columns(Integer, *(f"cache_{part}_input_tokens" for part in ("read", "creation", "measured"))),
    *_columns(Integer, "turn_cost_micros", "waited_ms", "duration_ms"),
    *_columns(Text, "error", "history_rewrite"),
)
tool_calls = _per_trial(
    "tool_calls",
    Column("agent", Text),
    *_columns(Integer, "seq", "turn", "call"),
    *_columns(Text, "call_id", "name", "arguments", "effect"),
    Column("dispatched", Boolean),
    Column("status", Text),
    Column("duration_ms", Integer),
    key=("agent", "seq"),
)
read_evidence = _per_trial(
    "read_evidence",
    Column("agent", Text),
    *_columns(Integer, "seq", "turn", "call"),
    *_columns(Text, "path", "outcome"),
    *_columns(Integer, "returned_chars", "avoided_chars"),
    Column("new_page", Boolean),
    key=("agent", "seq"),
)
changes = _per_trial(
    "changes",
    Column("seq", Integer),
    Column("path", Text),
    Column("raw_path", LargeBinary),
    Column("action", Text),
    Column("ignored", Boolean),
    *_side("before"),
    *_side("after"),
)
grader_results = _per_trial(
    "grader_results",
    Column("seq", Integer),
    *_columns(Text, "type", "severity", "outcome", "details"),
    *_columns(Integer, "duration_ms", "prompt_tokens", "completion_tokens", "cost_micros"),
)

PER_TRIAL = (usage_turns, tool_calls, read_evidence, changes, grader_results)
BY_DIGEST = (messages, contents)

VIEWS = (
    """CREATE VIEW events AS
    SELECT trial_id, agent, event.key + 1 AS seq, json_extract(event.value, '$.kind') AS kind,
           event.value AS data
    FROM trials JOIN trial_records USING (position)
    CROSS JOIN (SELECT 'primary' AS agent, '$.conduct.events' AS place
                UNION ALL SELECT 'peer', '$.conduct.peer.events')
    CROSS JOIN json_each(evidence, place) AS event""",
    """CREATE VIEW world_log AS
    SELECT trial_id, entry.key + 1 AS seq, json_extract(entry.value, '$.call') AS call,
           json_extract(entry.value, '$.kind') AS kind, entry.value AS data
    FROM trials JOIN trial_records USING (position)
    CROSS JOIN json_each(evidence, '$.conduct.world.log') AS entry WHERE entry.type = 'object'""",
    """CREATE VIEW transcript AS
    SELECT trial_id, agent, seq, role, text, json_extract(details, '$.calls') AS calls,
           json_extract(details, '$.call_id') AS call_id
    FROM events CROSS JOIN messages ON digest = json_extract(data, '$.message')
    WHERE kind = 'message'""",
)
