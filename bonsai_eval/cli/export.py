"""`bonsai eval export`."""

from bonsai_eval.cli.options import DEFAULT_OUT, OutOption, RunArgument, TrialArgument


def export(run: RunArgument, trial: TrialArgument, out: OutOption = DEFAULT_OUT) -> None:
    """Print a trial's trajectory in Harbor's format, ATIF.

    Example: bonsai eval export latest t01_readme_agentic > trajectory.json
    """
    from bonsai_eval.report.atif import trajectory
    from bonsai_eval.store.codec import public_json
    from bonsai_eval.store.locate import find_run
    from bonsai_eval.store.store import Store

    with Store.open(find_run(run, out)) as store:
        info, found = store.info, store.trial(trial)
    document = trajectory(
        found.conduct.events,
        found.totals,
        session=f"{info.run_id}/{found.id}",
        agent=info.identity.agent,
        model=info.identity.model,
        extra={"task_id": found.task_id, "outcome": found.outcome, "reasons": found.reasons},
    )
    print(public_json(document, indent=2))
