"""The data of a trial's view."""

import re
from collections.abc import Iterator
from itertools import groupby

from bonsai_eval.core.changes import Change
from bonsai_eval.core.json_values import Json
from bonsai_eval.core.trial import Grade
from bonsai_eval.report.commands import rerun_command
from bonsai_eval.report.diff import change_diff, changes_to_show
from bonsai_eval.report.trial_view import budget_use
from bonsai_eval.report.viewer.text import shown
from bonsai_eval.report.viewer.transcript import exchange, transcript
from bonsai_eval.report.wording import gist
from bonsai_eval.report.world_view import world_lines
from bonsai_eval.store.store import Store

MAX_CHANGES = 200
# How graders word a mismatch. A command's output is indented, and so never taken for one.
_QUOTED = r'"(?:[^"\\]|\\.)*+"|`[^`]*+`'  # A value may itself hold "; actual".
_MISMATCH = re.compile(rf'expected (?P<expected>(?:{_QUOTED}|[^"`])+?); actual[:,]? (?P<actual>.+)')


def trial_data(store: Store, trial_id: str) -> Json:
    trial, entry = store.trial(trial_id), store.entry(trial_id)
    conduct, changes = trial.conduct, changes_to_show(trial)
    return {
        "task": trial.task_id,
        "outcome": trial.outcome,
        "status": conduct.ending.status,
        "reasons": [shown(reason) for reason in trial.reasons],
        "gists": [shown(gist(reason)) for reason in trial.reasons],
        "rerun": shown(rerun_command(store.info, trial.task_id)),
        "graders": [_grader(grade) for grade in trial.grades],
        "budgets": [
            {"name": name, "limit": limit, "used": used} for name, limit, used in budget_use(trial, entry)
        ],
        "turns": list(_turns(entry)),
        "transcript": exchange(conduct, entry["prompt"]),
        "peer_transcript": conduct.peer and transcript(conduct.peer.events),
        "world": conduct.world and shown("\n".join(world_lines(conduct.world, full=False))),
        "changes": [_change(change, change.name in trial.tampered) for change in changes[:MAX_CHANGES]],
        "more_changes": len(changes[MAX_CHANGES:]),
    }


def _grader(grade: Grade) -> Json:
    details = list(_details(shown(grade.details)))
    return {"type": grade.type, "outcome": grade.outcome, "severity": grade.severity, "details": details}


def _details(text: str) -> Iterator[Json]:
    """Each mismatch in its two halves, and the lines between as they are."""
    for mismatch, lines in groupby(text.split("\n") if text else (), _MISMATCH.fullmatch):
        yield mismatch.groupdict() if mismatch else {"text": "\n".join(lines)}


def _turns(entry: Json) -> Iterator[Json]:
    for turn in entry["usage_turns"]:
        if turn["lane_kind"] == "main" and turn["status"] == "completed":
            yield {
                "prompt": turn["prompt_tokens"],
                "cached": turn["cache_read_input_tokens"],
                "completion": turn["completion_tokens"],
                "rewritten": bool(turn["history_rewrite"]),
            }


def _change(change: Change, protected: bool) -> Json:
    diff = shown(change_diff(change))
    return {"path": shown(change.name), "action": change.action, "protected": protected, "diff": diff}
