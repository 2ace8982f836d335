"""`bonsai eval show`."""

import sys
from typing import Annotated

import typer

from bonsai_eval.cli.options import DEFAULT_OUT, JsonOption, OutOption, RunArgument
from bonsai_eval.cli.output import say_all, say_json
from bonsai_eval.cli.stale import named_run
from bonsai_eval.core.errors import UsageError


def show(
    run: RunArgument = "latest",
    trial: Annotated[
        str | None, typer.Argument(metavar="TRIAL", help="A trial's id. Without it, the whole run.")
    ] = None,
    full: Annotated[bool, typer.Option("--full", help="Do not shorten a trial's long messages.")] = False,
    whole_experiment: Annotated[
        bool, typer.Option("--experiment", help="Show the experiment that the run is a variant of.")
    ] = False,
    out: OutOption = DEFAULT_OUT,
    as_json: JsonOption = False,
) -> None:
    """Show a run, an experiment, or one trial with its transcript.

    \b
    Examples:
      bonsai eval show latest
      bonsai eval show latest t01_readme_agentic
    """
    from bonsai_eval.report.experiment import experiment_chunks, experiment_lines, experiment_of
    from bonsai_eval.report.run_json import report_chunks, saved_ending
    from bonsai_eval.report.terminal import run_lines
    from bonsai_eval.report.trial_view import trial_json, trial_lines
    from bonsai_eval.report.write import result_of
    from bonsai_eval.store.locate import variants_of
    from bonsai_eval.store.store import Store

    folder = named_run(run, out, any_variant=trial is None)
    if whole_experiment or (run == "latest" and variants_of(folder)):
        if trial is not None or not variants_of(folder):
            raise UsageError("--experiment takes a run that is a variant of an experiment, and no TRIAL")
        if as_json:
            sys.stdout.writelines(experiment_chunks(experiment_of(folder)))
        else:
            say_all(experiment_lines(experiment_of(folder)))
        return
    with Store.open(folder) as store:
        if trial is None:
            result = result_of(store)
            ending = saved_ending(store, result)
            if as_json:
                sys.stdout.writelines(report_chunks(store, result, folder, ending.gate, ending.stopped))
            else:
                say_all(run_lines(result, ending))
        elif as_json:
            say_json(trial_json(store.trial(trial), store.entry(trial)))
        else:
            say_all(trial_lines(store.info, store.trial(trial), store.entry(trial), full))
