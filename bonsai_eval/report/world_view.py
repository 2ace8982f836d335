"""A trial's world, for `bonsai eval show RUN TRIAL`."""

import json
from collections.abc import Iterator

from bonsai_eval.core.world import Attempted, Dispatched, Mutation, StateChange, WorldRecord
from bonsai_eval.report.plain import one_line


def world_lines(record: WorldRecord, full: bool) -> Iterator[str]:
    limit = 10**9 if full else 500
    for entry in record.log or ():
        head = f"{entry.call} {entry.kind:<8}"
        if isinstance(entry, Attempted):
            yield f"{head} {one_line(entry.operation)} {one_line(_json(entry.arguments), limit)}"
        elif isinstance(entry, Dispatched):
            yield head.rstrip()
        elif isinstance(entry, Mutation):
            yield from (f"{head} {one_line(_change(change), limit)}" for change in entry.changes)
        else:
            yield f"{head} {entry.status}: {one_line(entry.text, limit)}"
    if record.doubt:
        yield one_line(record.doubt, 2000)


def _change(change: StateChange) -> str:
    sides = {"added": [change.after], "deleted": [change.before]}.get(
        change.action, [change.before, change.after]
    )
    return f"{change.action} {'.'.join(map(str, change.path))}: {' -> '.join(map(_json, sides))}"


def _json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)
