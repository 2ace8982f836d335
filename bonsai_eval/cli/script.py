"""`bonsai eval script`."""

import sys

from bonsai_eval.cli.options import DEFAULT_OUT, JsonOption, OutOption, RunArgument, TrialArgument
from bonsai_eval.report.plain import one_line


def script(
    run: RunArgument, trial: TrialArgument, out: OutOption = DEFAULT_OUT, as_json: JsonOption = False
) -> None:
    """Print a [tasks.mock] block that does what the trial's model did.

    Example: bonsai eval script latest t01_readme_agentic
    """
    from bonsai_eval.documents.write import to_toml
    from bonsai_eval.providers.mock.from_events import script_of
    from bonsai_eval.store.codec import public_json
    from bonsai_eval.store.locate import find_run
    from bonsai_eval.store.store import Store

    with Store.open(find_run(run, out)) as store:
        conduct = store.trial(trial).conduct
    mock = script_of(conduct)
    if error := conduct.ending.error:
        print(f"note: a script may not bring about this trial's ending: {one_line(error)}", file=sys.stderr)
    if as_json:
        print(public_json(mock, indent=2))
    else:
        print(to_toml({"tasks": {"mock": mock}}), end="")
