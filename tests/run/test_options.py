"""`RunOptions` is the one declaration of a run's flags."""

import json

import pytest
import typer

from bonsai_eval.cli.main import app
from bonsai_eval.run.options import FLAGS, Options, RunOptions

# Every key that the first release stored.
RELEASED = """out task tag mode provider model effort tier agent repetitions jobs baseline stop_early
fail_on_task_failure junit max_cost requests_per_minute record replay_dir keep sandbox trust_evaluation_code
allow_unlocked_evaluation cluster cwd"""


@pytest.mark.parametrize("name", FLAGS)
def test_each_field_is_a_flag_of_the_command(name):
    command = typer.main.get_command(app).commands["eval"]
    (option,) = (param for param in command.params if param.name == name)
    assert (option.opts, option.help) == ([f"--{name.replace('_', '-')}"], FLAGS[name].help)


def test_each_keyword_of_the_api_is_a_flag():
    assert Options.__annotations__.keys() - FLAGS.keys() == {"out"}


def test_stored_options_load_again():
    options = RunOptions("/out", task=("a", "b"), mode="live", max_cost=1.5)
    stored = json.loads(json.dumps(options.to_json()))
    assert RunOptions.from_json(stored) == options
    assert RunOptions.from_json({name: stored[name] for name in RELEASED.split()}) == options
