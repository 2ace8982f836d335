"""tables.py and statements.py as SQLite's SQL. Do not edit: scripts/compile_statements.py generates it."""
# ruff: noqa: E501
# fmt: off

CREATE = {
    'runs': 'CREATE TABLE runs ( run_id TEXT, suite TEXT, mode TEXT, provider TEXT, model TEXT, effort TEXT, agent TEXT, planned INTEGER, duration_ms INTEGER )',
    'run_records': 'CREATE TABLE run_records ( info TEXT )',
    'endings': 'CREATE TABLE endings ( gate_passed BOOLEAN, gate TEXT, stopped TEXT )',
    'spend': 'CREATE TABLE spend ( seq INTEGER NOT NULL, micros INTEGER, PRIMARY KEY (seq) )',
    'trials': 'CREATE TABLE trials ( position INTEGER NOT NULL, trial_id TEXT, task_id TEXT, repetition INTEGER, outcome TEXT, reasons TEXT, status TEXT, logical_turns INTEGER, repair_turns INTEGER, duration_ms INTEGER, prompt_tokens INTEGER, completion_tokens INTEGER, cost_micros INTEGER, cache_read_tokens INTEGER, cache_write_tokens INTEGER, cache_measured_tokens INTEGER, tampered TEXT, mean_score DOUBLE, tags TEXT, simulated_user TEXT, PRIMARY KEY (position), UNIQUE (trial_id) )',
    'trial_records': 'CREATE TABLE trial_records ( position INTEGER NOT NULL, entry TEXT, evidence TEXT, PRIMARY KEY (position) )',
    'messages': 'CREATE TABLE messages ( digest TEXT NOT NULL, role TEXT, text TEXT, details TEXT, PRIMARY KEY (digest) )',
    'contents': 'CREATE TABLE contents ( digest TEXT NOT NULL, content BLOB, PRIMARY KEY (digest) )',
    'usage_turns': 'CREATE TABLE usage_turns ( trial_id TEXT NOT NULL, seq INTEGER NOT NULL, turn INTEGER, lane_kind TEXT, lane_id TEXT, lane_seq INTEGER, status TEXT, finish_reason TEXT, prompt_tokens INTEGER, completion_tokens INTEGER, reasoning_tokens INTEGER, cache_read_input_tokens INTEGER, cache_creation_input_tokens INTEGER, cache_measured_input_tokens INTEGER, turn_cost_micros INTEGER, waited_ms INTEGER, duration_ms INTEGER, error TEXT, history_rewrite TEXT, PRIMARY KEY (trial_id, seq) ) WITHOUT ROWID',
    'tool_calls': 'CREATE TABLE tool_calls ( trial_id TEXT NOT NULL, agent TEXT NOT NULL, seq INTEGER NOT NULL, turn INTEGER, call INTEGER, call_id TEXT, name TEXT, arguments TEXT, effect TEXT, dispatched BOOLEAN, status TEXT, duration_ms INTEGER, PRIMARY KEY (trial_id, agent, seq) ) WITHOUT ROWID',
    'read_evidence': 'CREATE TABLE read_evidence ( trial_id TEXT NOT NULL, agent TEXT NOT NULL, seq INTEGER NOT NULL, turn INTEGER, call INTEGER, path TEXT, outcome TEXT, returned_chars INTEGER, avoided_chars INTEGER, new_page BOOLEAN, PRIMARY KEY (trial_id, agent, seq) ) WITHOUT ROWID',
    'changes': 'CREATE TABLE changes ( trial_id TEXT NOT NULL, seq INTEGER NOT NULL, path TEXT, raw_path BLOB, action TEXT, ignored BOOLEAN, before_kind TEXT, before_mode INTEGER, before_size INTEGER, before_digest TEXT, before_kept BOOLEAN, after_kind TEXT, after_mode INTEGER, after_size INTEGER, after_digest TEXT, after_kept BOOLEAN, PRIMARY KEY (trial_id, seq) ) WITHOUT ROWID',
    'grader_results': 'CREATE TABLE grader_results ( trial_id TEXT NOT NULL, seq INTEGER NOT NULL, type TEXT, severity TEXT, outcome TEXT, details TEXT, duration_ms INTEGER, prompt_tokens INTEGER, completion_tokens INTEGER, cost_micros INTEGER, score DOUBLE, weight DOUBLE, PRIMARY KEY (trial_id, seq) ) WITHOUT ROWID',
    'events': "CREATE VIEW events AS SELECT trial_id, agent, event.key + 1 AS seq, json_extract(event.value, '$.kind') AS kind, event.value AS data FROM trials JOIN trial_records USING (position) CROSS JOIN (SELECT 'primary' AS agent, '$.conduct.events' AS place UNION ALL SELECT 'peer', '$.conduct.peer.events') CROSS JOIN json_each(evidence, place) AS event",
    'world_log': "CREATE VIEW world_log AS SELECT trial_id, entry.key + 1 AS seq, json_extract(entry.value, '$.call') AS call, json_extract(entry.value, '$.kind') AS kind, entry.value AS data FROM trials JOIN trial_records USING (position) CROSS JOIN json_each(evidence, '$.conduct.world.log') AS entry WHERE entry.type = 'object'",
    'transcript': "CREATE VIEW transcript AS SELECT trial_id, agent, seq, role, text, json_extract(details, '$.calls') AS calls, json_extract(details, '$.call_id') AS call_id FROM events CROSS JOIN messages ON digest = json_extract(data, '$.message') WHERE kind = 'message'",
}

INSERT = {
    'runs': 'INSERT INTO runs (run_id, suite, mode, provider, model, effort, agent, planned, duration_ms) VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)',
    'run_records': 'INSERT INTO run_records (info) VALUES (?)',
    'endings': 'INSERT INTO endings (gate_passed, gate, stopped) VALUES (?, ?, ?)',
    'spend': 'INSERT INTO spend (seq, micros) VALUES (?, ?)',
    'trials': 'INSERT INTO trials (position, trial_id, task_id, repetition, outcome, reasons, status, logical_turns, repair_turns, duration_ms, prompt_tokens, completion_tokens, cost_micros, cache_read_tokens, cache_write_tokens, cache_measured_tokens, tampered, mean_score, tags, simulated_user) VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)',
    'trial_records': 'INSERT INTO trial_records (position, entry, evidence) VALUES (?, ?, ?)',
    'messages': 'INSERT INTO messages (digest, role, text, details) VALUES (?, ?, ?, ?) ON CONFLICT DO NOTHING',
    'contents': 'INSERT INTO contents (digest, content) VALUES (?, ?) ON CONFLICT DO NOTHING',
    'usage_turns': 'INSERT INTO usage_turns (trial_id, seq, turn, lane_kind, lane_id, lane_seq, status, finish_reason, prompt_tokens, completion_tokens, reasoning_tokens, cache_read_input_tokens, cache_creation_input_tokens, cache_measured_input_tokens, turn_cost_micros, waited_ms, duration_ms, error, history_rewrite) VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)',
    'tool_calls': 'INSERT INTO tool_calls (trial_id, agent, seq, turn, call, call_id, name, arguments, effect, dispatched, status, duration_ms) VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)',
    'read_evidence': 'INSERT INTO read_evidence (trial_id, agent, seq, turn, call, path, outcome, returned_chars, avoided_chars, new_page) VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)',
    'changes': 'INSERT INTO changes (trial_id, seq, path, raw_path, action, ignored, before_kind, before_mode, before_size, before_digest, before_kept, after_kind, after_mode, after_size, after_digest, after_kept) VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)',
    'grader_results': 'INSERT INTO grader_results (trial_id, seq, type, severity, outcome, details, duration_ms, prompt_tokens, completion_tokens, cost_micros, score, weight) VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)',
}

INFO = 'SELECT run_records.info FROM run_records'

SET_INFO = 'UPDATE run_records SET info=:info'

DURATION = 'SELECT runs.duration_ms FROM runs'

SET_DURATION = 'UPDATE runs SET duration_ms=:duration_ms'

DELETE_ENDING = 'DELETE FROM endings'

ADD_SPEND = 'INSERT INTO spend (micros) VALUES (:micros)'

DELETE_SPEND = 'DELETE FROM spend WHERE spend.seq = :seq'

SPEND = 'SELECT coalesce(sum(spend.micros), 0) AS coalesce_1, count(*) - count(spend.micros) AS anon_1 FROM spend'

TRIAL_AT = 'SELECT trials.trial_id FROM trials WHERE trials.position = :position'

DELETE_TRIAL = [
    'DELETE FROM trials WHERE trials.position = :position',
    'DELETE FROM trial_records WHERE trial_records.position = :position',
    'DELETE FROM usage_turns WHERE usage_turns.trial_id = :trial_id',
    'DELETE FROM tool_calls WHERE tool_calls.trial_id = :trial_id',
    'DELETE FROM read_evidence WHERE read_evidence.trial_id = :trial_id',
    'DELETE FROM changes WHERE changes.trial_id = :trial_id',
    'DELETE FROM grader_results WHERE grader_results.trial_id = :trial_id',
]

TRIAL_COUNT = 'SELECT count(*) AS count_1 FROM trials WHERE trials.position < :planned'

TAMPERED = 'SELECT trials.trial_id, trials.tampered FROM trials WHERE trials.tampered IS NOT NULL'

JUDGE_USAGE = "SELECT grader_results.prompt_tokens, grader_results.completion_tokens, grader_results.cost_micros FROM grader_results WHERE grader_results.type = 'judge' AND (grader_results.trial_id NOT IN (SELECT trials.trial_id FROM trials WHERE trials.position >= :planned))"

GRADING_MS = 'SELECT grader_results.trial_id, sum(grader_results.duration_ms) AS sum_1 FROM grader_results GROUP BY grader_results.trial_id'

SUMMARIES = 'SELECT trials.position, trials.trial_id, trials.task_id, trials.repetition, trials.outcome, trials.reasons, trials.status, trials.logical_turns, trials.repair_turns, trials.duration_ms, trials.prompt_tokens, trials.completion_tokens, trials.cost_micros, trials.cache_read_tokens, trials.cache_write_tokens, trials.cache_measured_tokens, trials.tampered, trials.mean_score, trials.tags, trials.simulated_user FROM trials WHERE trials.position >= :start AND trials.position < :end ORDER BY trials.position LIMIT 100 OFFSET 0'

ENTRIES = 'SELECT trial_records.position, trial_records.entry FROM trial_records WHERE trial_records.position >= :start AND trial_records.position < :end ORDER BY trial_records.position LIMIT 100 OFFSET 0'
