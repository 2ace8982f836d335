"""The `--task` and `--tag` filters."""

from collections.abc import Sequence

from bonsai_eval.core.errors import BonsaiError
from bonsai_eval.core.text import printable, suggest
from bonsai_eval.suite.model import Suite
from bonsai_eval.suite.task import Task


def select_tasks(suite: Suite, ids: Sequence[str], tags: Sequence[str]) -> list[Task]:
    """Tasks, in suite order, with one of the ids and one of the tags. An empty filter lets all through.

    A name that matches nothing is an error even beside one that does: it would quietly shrink the run.
    """
    known_ids = dict.fromkeys(task.id for task in suite.tasks)
    known_tags = dict.fromkeys(tag for task in suite.tasks for tag in task.tags)
    unknown = [
        f"suite `{suite.id}` has no {kind} `{name}`; {suggest(name, known)}"
        for kind, names, known in (("task", ids, known_ids), ("tag", tags, known_tags))
        for name in names
        if name not in known
    ]
    if unknown:
        raise BonsaiError(printable("\n".join(unknown)))
    wanted_ids, wanted_tags = set(ids), set(tags)
    selected = [
        task
        for task in suite.tasks
        if (not ids or task.id in wanted_ids) and (not tags or wanted_tags.intersection(task.tags))
    ]
    if not selected:
        raise BonsaiError("no task named by --task has a tag named by --tag; drop one of the filters")
    return selected
