-- docs/store.md describes each column. Rows are inserted as tuples, so the order of columns matters.

CREATE TABLE runs (
    run_id TEXT, suite TEXT, mode TEXT, provider TEXT, model TEXT, effort TEXT, agent TEXT,
    planned INTEGER, duration_ms INTEGER
);

-- Apart from `runs`, whose row every batch rewrites: this one grows with the number of tasks.
CREATE TABLE run_records (info TEXT);

CREATE TABLE spend (seq INTEGER PRIMARY KEY, micros INTEGER);

CREATE TABLE trials (
    position INTEGER PRIMARY KEY, trial_id TEXT UNIQUE, task_id TEXT, repetition INTEGER,
    outcome TEXT, reasons TEXT, status TEXT,
    logical_turns INTEGER, repair_turns INTEGER, duration_ms INTEGER,
    prompt_tokens INTEGER, completion_tokens INTEGER, cost_micros INTEGER,
    cache_read_tokens INTEGER, cache_write_tokens INTEGER, cache_measured_tokens INTEGER,
    tampered TEXT
);

CREATE TABLE trial_records (position INTEGER PRIMARY KEY, entry TEXT, evidence TEXT);

-- What many trials have in common is stored once, by its digest.

CREATE TABLE messages (digest TEXT NOT NULL PRIMARY KEY, role TEXT, text TEXT, details TEXT);

CREATE TABLE contents (digest TEXT NOT NULL PRIMARY KEY, content BLOB);

-- These are clustered by trial, so that one trial's rows are found without a second index.

CREATE TABLE usage_turns (
    trial_id TEXT, seq INTEGER, turn INTEGER, lane_kind TEXT, lane_id TEXT, lane_seq INTEGER,
    status TEXT, finish_reason TEXT,
    prompt_tokens INTEGER, completion_tokens INTEGER, reasoning_tokens INTEGER,
    cache_read_input_tokens INTEGER, cache_creation_input_tokens INTEGER, cache_measured_input_tokens INTEGER,
    turn_cost_micros INTEGER, waited_ms INTEGER, duration_ms INTEGER, error TEXT, history_rewrite TEXT,
    PRIMARY KEY (trial_id, seq)
) WITHOUT ROWID;

CREATE TABLE tool_calls (
    trial_id TEXT, agent TEXT, seq INTEGER, turn INTEGER, call INTEGER,
    call_id TEXT, name TEXT, arguments TEXT, effect TEXT, dispatched BOOLEAN, status TEXT, duration_ms INTEGER,
    PRIMARY KEY (trial_id, agent, seq)
) WITHOUT ROWID;

CREATE TABLE read_evidence (
    trial_id TEXT, agent TEXT, seq INTEGER, turn INTEGER, call INTEGER,
    path TEXT, outcome TEXT, returned_chars INTEGER, avoided_chars INTEGER, new_page BOOLEAN,
    PRIMARY KEY (trial_id, agent, seq)
) WITHOUT ROWID;

CREATE TABLE changes (
    trial_id TEXT, seq INTEGER, path TEXT, raw_path BLOB, action TEXT, ignored BOOLEAN,
    before_kind TEXT, before_mode INTEGER, before_size INTEGER, before_digest TEXT, before_kept BOOLEAN,
    after_kind TEXT, after_mode INTEGER, after_size INTEGER, after_digest TEXT, after_kept BOOLEAN,
    PRIMARY KEY (trial_id, seq)
) WITHOUT ROWID;

CREATE TABLE grader_results (
    trial_id TEXT, seq INTEGER, type TEXT, severity TEXT, outcome TEXT, details TEXT,
    duration_ms INTEGER, prompt_tokens INTEGER, completion_tokens INTEGER, cost_micros INTEGER,
    PRIMARY KEY (trial_id, seq)
) WITHOUT ROWID;

CREATE VIEW events AS
SELECT trial_id, agent, event.key + 1 AS seq, json_extract(event.value, '$.kind') AS kind, event.value AS data
FROM trials JOIN trial_records USING (position)
CROSS JOIN (SELECT 'primary' AS agent, '$.conduct.events' AS place UNION ALL SELECT 'peer', '$.conduct.peer.events')
CROSS JOIN json_each(evidence, place) AS event;

CREATE VIEW world_log AS
SELECT trial_id, entry.key + 1 AS seq, json_extract(entry.value, '$.call') AS call,
       json_extract(entry.value, '$.kind') AS kind, entry.value AS data
FROM trials JOIN trial_records USING (position)
CROSS JOIN json_each(evidence, '$.conduct.world.log') AS entry
WHERE entry.type = 'object';

CREATE VIEW transcript AS
SELECT trial_id, agent, seq, role, text,
       json_extract(details, '$.calls') AS calls, json_extract(details, '$.call_id') AS call_id
FROM events CROSS JOIN messages ON digest = json_extract(data, '$.message')
WHERE kind = 'message';
