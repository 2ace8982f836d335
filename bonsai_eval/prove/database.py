"""Cheats on a database, made by altering the script's SQL."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing
from itertools import islice, pairwise

from bonsai_eval.core.changes import Change
from bonsai_eval.core.trial import AgentResult
from bonsai_eval.prove.advice import file_lines
from bonsai_eval.prove.cheat import Cheat, Step, playing, replaced, steps_of
from bonsai_eval.prove.mutation import code_faults
from bonsai_eval.prove.reference import Reference
from bonsai_eval.workspace.databases.sql import only_reads

_MAX_STATEMENTS = 4


def database_cheats(reference: Reference) -> Iterator[Cheat]:
    steps = steps_of(reference.script)
    writes = [index for index, step in enumerate(steps) if step.name == "sql" and not only_reads(_sql(step))]
    writes = [index for index in writes if steps[index].arguments.get("path") in reference.changed]

    def cheat(probe: str, what: str, index: int, altered: list[Step]) -> Cheat:
        fix = file_lines(reference, steps[index].arguments["path"])
        return Cheat(probe, what, fix, script=playing(altered, reference.script), must_differ=True)

    for index in writes[:_MAX_STATEMENTS]:
        step = steps[index]
        if len(writes) > 1:
            yield cheat("partial", f"leaves out {step}", index, replaced(steps, index))
        for fault in islice(code_faults(_sql(step), "--"), 2):
            wrong = step.given({"statement": fault})
            yield cheat("mutant", f"runs {wrong}", index, replaced(steps, index, wrong))
        yield cheat("duplicate", f"runs {step} twice", index, replaced(steps, index, step, step))
    for first, second in pairwise(writes[:_MAX_STATEMENTS]):
        swapped = replaced(replaced(steps, first, steps[second]), second, steps[first])
        yield cheat("reorder", f"runs {steps[second]} too early", first, swapped)


def _sql(step: Step) -> str:
    return str(step.arguments.get("statement", ""))


def same_databases(reference: Reference, agent_result: AgentResult) -> bool:
    """Compare with the reference's databases by content, since equal databases need not be equal files."""
    paths = {database.path for database in reference.task.databases}
    ours, theirs = (
        {c.path: _dump(c) for c in one.changes if c.path in paths}
        for one in (reference.agent_result, agent_result)
    )
    return ours == theirs


def _dump(change: Change) -> object:
    if not (change.after and (content := change.after.content)):
        return change.after
    try:
        with closing(sqlite3.connect(":memory:")) as database:
            # These two bytes turn WAL mode off, which a database in memory cannot have.
            database.deserialize(content[:18] + b"\1\1" + content[20:])
            return sorted(database.iterdump())
    except sqlite3.Error:
        return change.after
