"""`bonsai eval export`."""

from bonsai_eval.cli.options import DEFAULT_OUT, JsonOption, OutOption, RunArgument, TrialArgument
from bonsai_eval.cli.output import say_json
from bonsai_eval.cli.stale import named_run


def export(
    run: RunArgument, trial: TrialArgument, out: OutOption = DEFAULT_OUT, as_json: JsonOption = False
) -> None:
    """Print a trial's trajectory in Harbor's format, ATIF.

    It is JSON with or without --json.

    Example: bonsai eval export latest t01_readme_agentic > trajectory.json
    """
    from bonsai_eval.report.atif import trajectory
    from bonsai_eval.store.store import Store

    with Store.open(named_run(run, out)) as store:
        info, found = store.info, store.trial(trial)
    document = trajectory(
        found.agent_result.events,
        found.totals,
        session=f"{info.run_id}/{found.id}",
        agent=info.identity.agent,
        model=info.identity.model,
        extra={"task_id": found.task_id, "outcome": found.outcome, "reasons": found.reasons},
    )
    say_json(document)
