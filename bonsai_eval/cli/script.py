"""`bonsai eval script`."""

import json

from bonsai_eval.cli.options import DEFAULT_OUT, JsonOption, OutOption, RunArgument, TrialArgument
from bonsai_eval.cli.output import say_json, say_on_stderr
from bonsai_eval.cli.stale import named_run
from bonsai_eval.core.text import printable
from bonsai_eval.report.plain import one_line


def script(
    run: RunArgument, trial: TrialArgument, out: OutOption = DEFAULT_OUT, as_json: JsonOption = False
) -> None:
    """Print a mock script of what a trial's model did.

    Example: bonsai eval script latest t01_readme_agentic
    """
    from bonsai_eval.documents.write import to_toml
    from bonsai_eval.report.script import script_of
    from bonsai_eval.store.store import Store

    with Store.open(named_run(run, out)) as store:
        agent_result = store.trial(trial).agent_result
    mock = script_of(agent_result)
    if error := agent_result.ending.error:
        say_on_stderr(f"warning: a script may not bring about this trial's ending: {one_line(error)}")
    if as_json:
        say_json(mock)
    else:
        print(to_toml({"tasks": {"mock": mock}}), end="")
        if agent_result.user:
            said = [message.text for message in agent_result.conversation[1:] if message.role == "user"]
            print(f"\n# For [tasks.user]:\n# mock = {printable(json.dumps(said, ensure_ascii=False))}")
