"""The statements that a run needs to write its store and its reports.

Importing SQLAlchemy takes 0.3 s, a third of a 1,000-trial mock run, so a run does not import this module.
It executes the same statements from compiled.py, which scripts/compile_statements.py generates.
"""

from sqlalchemy import bindparam, delete, func, insert, select, update
from sqlalchemy.dialects import sqlite

from bonsai_eval.store.tables import (
    endings,
    grader_results,
    metadata,
    run_records,
    runs,
    spend,
    trial_records,
    trials,
)

_ROWS_PER_PAGE = 100

# By table. A row that is keyed by its digest may be there already.
INSERT = {
    name: sqlite.insert(table).on_conflict_do_nothing() if "digest" in table.c else insert(table)
    for name, table in metadata.tables.items()
}

INFO = select(run_records.c.info)
SET_INFO = update(run_records).values(info=bindparam("info"))
DURATION = select(runs.c.duration_ms)
SET_DURATION = update(runs).values(duration_ms=bindparam("duration_ms"))
DELETE_ENDING = delete(endings)

ADD_SPEND = insert(spend).values(micros=bindparam("micros"))
DELETE_SPEND = delete(spend).where(spend.c.seq == bindparam("seq"))
# The sum of the known amounts, and the number of unknown ones.
SPEND = select(func.coalesce(func.sum(spend.c.micros), 0), func.count() - func.count(spend.c.micros))

TRIAL_AT = select(trials.c.trial_id).where(trials.c.position == bindparam("position"))
DELETE_TRIAL = [
    delete(table).where(table.c[key] == bindparam(key))
    for table in metadata.tables.values()
    for key in ("position", "trial_id")
    if key in table.primary_key.columns
]

_is_planned = trials.c.position < bindparam("planned")  # Confirmation trials come after the planned ones.
TRIAL_COUNT = select(func.count()).where(_is_planned)
TAMPERED = select(trials.c.trial_id, trials.c.tampered).where(trials.c.tampered.is_not(None))
JUDGE_USAGE = select(*grader_results.c["prompt_tokens", "completion_tokens", "cost_micros"]).where(
    grader_results.c.type == "judge",
    grader_results.c.trial_id.not_in(select(trials.c.trial_id).where(~_is_planned)),
)
GRADING_MS = select(grader_results.c.trial_id, func.sum(grader_results.c.duration_ms)).group_by(
    grader_results.c.trial_id
)

# One page of rows each, from position `start` up to but not including `end`.
SUMMARIES, ENTRIES = (
    select(*columns)
    .where(columns[0] >= bindparam("start"), columns[0] < bindparam("end"))
    .order_by(columns[0])
    .limit(_ROWS_PER_PAGE)
    for columns in (list(trials.c), [trial_records.c.position, trial_records.c.entry])
)
