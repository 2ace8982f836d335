"""`bonsai eval export`."""

import json

from bonsai_eval.cli.options import DEFAULT_OUT, JsonOption, OutOption, RunArgument, TrialArgument
from bonsai_eval.cli.output import say_json
from bonsai_eval.cli.stale import named_run


def export(
    run: RunArgument, trial: TrialArgument, out: OutOption = DEFAULT_OUT, as_json: JsonOption = False
) -> None:
    """Print a trial's trajectory in Harbor's format, ATIF.

    It is JSON with or without --json. Its `extra` has the task's id, the score and whether it passed.

    Example: bonsai eval export latest t01_readme_agentic > trajectory.json
    """
    from bonsai_eval.report.atif import trajectory
    from bonsai_eval.store.store import Store

    with Store.open(named_run(run, out)) as store:
        info, found = store.info, store.trial(trial)
    # These are the names of Inspect Scout's columns.
    verdict = {
        "task_set": info.identity.suite,
        "task_id": found.task_id,
        "task_repeat": found.repetition,
        "score": found.mean_score,
        "success": None if found.outcome == "inconclusive" else found.outcome == "passed",
    }
    document = trajectory(
        found.agent_result.events,
        found.totals,
        session=f"{info.run_id}/{found.id}",
        agent=info.identity.agent,
        model=info.identity.model,
        extra={**verdict, "outcome": found.outcome, "reasons": found.reasons},
    )
    # Scout's ATIF source ignores `extra`, but keeps `notes` as metadata.
    say_json(document | {"trajectory_id": document["session_id"], "notes": json.dumps(verdict)})
