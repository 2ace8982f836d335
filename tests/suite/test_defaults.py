"""`[task_defaults]` and `prompt_file`."""

import json
import tomllib

import jsonschema
import pytest

from bonsai_eval.cli.schema import schema_text
from bonsai_eval.core.errors import InputError
from bonsai_eval.suite.load import load_suite

SUITE = """\
id = "s"
seed = 1
[task_defaults]
prompt_file = "prompt.md"
tags = ["all"]
autonomy = "yolo"
mock = {}
graders = [{ type = "assertion", contains = ["Done"] }]
[[tasks]]
id = "plain"
[[tasks]]
id = "own"
prompt = "Mine."
tags = ["own"]
autonomy = "ask"
graders = [{ type = "test-pass", command = "true" }]
"""


def loaded(project, text):
    project.write("prompt.md", b"\xef\xbb\xbfOne\r\nTwo\r\n")
    return load_suite(project.write("suite.toml", text))


def test_a_tasks_own_value_wins_and_graders_and_tags_add_up(project):
    suite = loaded(project, SUITE)
    assert [(t.prompt, t.tags, t.autonomy, [g.type for g in t.graders]) for t in suite.tasks] == [
        ("One\nTwo", ["all"], "yolo", ["assertion"]),
        ("Mine.", ["all", "own"], "ask", ["assertion", "test-pass"]),
    ]
    project.write("prompt.md", "Another")
    assert load_suite(suite.path).digest != suite.digest


@pytest.mark.parametrize(
    ("old", "new", "line", "key", "in_schema"),
    [
        ('autonomy = "yolo"', 'autonomy = "x"', 6, "task_defaults.autonomy", True),
        ('autonomy = "yolo"', 'autonmy = "yolo"', 6, "task_defaults.autonmy", True),
        ('autonomy = "yolo"', 'id = "x"', 6, "task_defaults.id", True),
        ('tags = ["all"]', 'tags = "all"', 5, "task_defaults.tags", True),
        ('contains = ["Done"]', "contains = 3", 8, "task_defaults.graders[0].contains", True),
        ('command = "true"', "command = 3", 16, "tasks[1].graders[0].command", True),
        ('tags = ["own"]', "tags = [3]", 14, "tasks[1].tags[0]", True),
        ('prompt_file = "prompt.md"', "", 9, "tasks[0].prompt", True),
        ("mock = {}", 'fixture = { git = "r" }', 7, "task_defaults.fixture.rev", True),
        ("mock = {}", "fixture = 3", 7, "task_defaults.fixture", True),
        ('"prompt.md"', '"lost.md"', 4, "task_defaults.prompt_file", False),
        ("mock = {}", 'mock.patch = "lost.patch"', 7, "task_defaults.mock.patch", False),
        ("mock = {}", 'mock.patch = { rev = "main" }', 7, "task_defaults.mock.patch.rev", False),
    ],
)
def test_a_mistake_is_reported_once_where_it_was_written(project, old, new, line, key, in_schema):
    text = SUITE.replace(old, new)
    with pytest.raises(InputError) as raised:
        loaded(project, text)
    assert [(problem.line, problem.key) for problem in raised.value.problems] == [(line, key)]
    assert not in_schema or not SCHEMA.is_valid(tomllib.loads(text))


SCHEMA = jsonschema.Draft7Validator(json.loads(schema_text("suite")))


def test_a_default_that_every_task_overrides_is_checked_too(project):
    SCHEMA.validate(tomllib.loads(SUITE))
    text = SUITE.replace('id = "plain"', 'id = "plain"\nautonomy = "ask"')
    loaded(project, text)
    with pytest.raises(InputError, match=r"suite.toml:6: task_defaults.autonomy"):
        loaded(project, text.replace("yolo", "x"))


def test_a_package_has_defaults_too(project):
    plan = """\
from bonsai_eval.authoring import Grader, Plan, Task
PLAN = Plan(id="p", seed=1, tasks=[Task(id="a")], task_defaults=
    Task(prompt="Work.", mock={}, graders=[Grader("assertion", contains=["Done"])]))
"""
    flags = ["eval", "--suite", "package", "--trust-evaluation-code", "--allow-unlocked-evaluation"]
    project.write("package/evaluations.py", plan)
    assert project.bonsai(*flags).code == 0
    project.write("package/evaluations.py", plan.replace('"Work."', "3"))
    assert "evaluations.py:3: task_defaults.prompt: must be a string" in project.bonsai(*flags).stderr
