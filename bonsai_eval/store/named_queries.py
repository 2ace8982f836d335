"""The queries that `bonsai eval sql` runs by name. They are SQL text, and take the same path as a user's own.

`--help` lists their names, so this module imports nothing.
"""

NAMED_QUERIES = {
    # Every table and view, with its columns.
    "tables": """
SELECT item.name, item.type, group_concat(col.name, ', ') AS columns
FROM sqlite_master AS item, pragma_table_info(item.name) AS col GROUP BY item.name""",
    # Each trial that did not pass, with its reasons.
    "failures": """
SELECT trial_id, outcome, reason.value AS reason
FROM trials LEFT JOIN json_each(reasons) AS reason
WHERE outcome != 'passed' ORDER BY position, reason.key""",
    # Cache reuse of each trial, lowest first.
    "cache-by-trial": """
SELECT trial_id, count(*) AS requests,
       100 * sum(cache_read_input_tokens) / sum(cache_measured_input_tokens) AS reuse_percent,
       sum(cache_measured_input_tokens - cache_read_input_tokens) AS uncached_tokens,
       sum(cache_measured_input_tokens IS NULL) AS unmeasured,
       count(history_rewrite) AS after_rewrites
FROM usage_turns GROUP BY trial_id ORDER BY reuse_percent NULLS LAST, trial_id""",
    # Requests that reused under 80% of the prompt before them, and the likely cause.
    "cache-drops": """
SELECT trial_id, turn, previous_prompt, cache_read_input_tokens AS cache_read,
       previous_prompt - cache_read_input_tokens AS tokens_lost,
       coalesce(history_rewrite, 'prefix changed or cache expired') AS cause
FROM (SELECT *, lag(prompt_tokens) OVER (PARTITION BY trial_id ORDER BY seq) AS previous_prompt
      FROM usage_turns WHERE lane_kind = 'main' AND cache_measured_input_tokens > 0)
WHERE cache_read_input_tokens < 0.8 * previous_prompt ORDER BY tokens_lost DESC, trial_id, turn""",
    # Each distinct system prompt; one per trial means that it holds a changing value.
    "system-prompts": """
SELECT count(DISTINCT trial_id) AS trials, min(trial_id) AS example, substr(text, 1, 80) AS start
FROM transcript WHERE role = 'system' GROUP BY text ORDER BY trials DESC, example""",
    # Files asked for more than once, and what became of the requests.
    "rereads": """
SELECT trial_id, path, count(*) AS attempts, sum(outcome = 'executed') AS executed,
       sum(outcome = 'reused') AS reused, sum(outcome = 'rejected') AS rejected,
       sum(new_page) AS new_pages, sum(returned_chars) AS returned_chars
FROM read_evidence WHERE agent = 'primary' AND path IS NOT NULL
GROUP BY trial_id, path HAVING attempts > 1 ORDER BY executed DESC, trial_id, path""",
    # Each repeated read, with the edits, commands and history rewrites since the one before.
    "reread-causes": """
SELECT trial_id, path, turn, previous_turn, outcome, new_page,
       edits - previous_edits AS edits_between, commands - previous_commands AS commands_between,
       rewrites - previous_rewrites AS rewrites_between
FROM (SELECT *, lag(turn) OVER file AS previous_turn, lag(edits) OVER file AS previous_edits,
             lag(commands) OVER file AS previous_commands, lag(rewrites) OVER file AS previous_rewrites
      FROM (SELECT trial_id, seq, path, turn, outcome, new_page,
                   sum(effect IS 'workspace-mutation' AND dispatched) OVER trial AS edits,
                   sum(effect IS 'command-execution' AND dispatched) OVER trial AS commands,
                   sum(kind IN ('compacted', 'episode_evicted')) OVER trial AS rewrites
            FROM events LEFT JOIN (SELECT trial_id, agent, seq, effect, dispatched FROM tool_calls)
                        USING (trial_id, agent, seq)
                        LEFT JOIN read_evidence USING (trial_id, agent, seq)
            WHERE agent = 'primary' WINDOW trial AS (PARTITION BY trial_id ORDER BY seq))
      WHERE path IS NOT NULL WINDOW file AS (PARTITION BY trial_id, path ORDER BY seq))
WHERE previous_turn IS NOT NULL ORDER BY trial_id, seq""",
    # Tool calls that failed, were refused or were cancelled.
    "tool-errors": """
SELECT trial_id, turn, name, status, arguments
FROM tool_calls WHERE status IS NOT 'succeeded' ORDER BY trial_id, agent, seq""",
    # Requests that gave no reply, and the waits before their retries.
    "retries": """
SELECT trial_id, turn, seq, status, waited_ms, error
FROM usage_turns WHERE status != 'completed' OR waited_ms > 0 ORDER BY trial_id, seq""",
    # The 20 trials that cost most, or used most tokens. An unknown figure may be the largest.
    "costliest": """
SELECT trial_id, outcome, cost_micros, prompt_tokens, completion_tokens, logical_turns
FROM trials ORDER BY cost_micros DESC NULLS FIRST, prompt_tokens + completion_tokens DESC NULLS FIRST,
                     position LIMIT 20""",
}
