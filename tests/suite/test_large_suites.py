"""Suites of many tasks."""

import pickle

import pytest

from bonsai_eval.core.errors import InputError
from bonsai_eval.suite.load import load_suite
from bonsai_eval.suite.model import select_tasks

HEAD = 'id = "many"\nseed = 1\nprotected = ["a"]\n[budgets]\nmax_logical_turns = 4\n'
LOOKS_LIKE_TASKS = "'''\n" + "[[tasks]]\n" * 4 + "'''"


def tasks(numbers, prompt='"Go."'):
    return "".join(
        f'[[tasks]]\nid = "t{n}"\nfixture = "fixture"\nprompt = {prompt}\ntags = ["mod{n % 2}"]\n'
        '[tasks.mock]\n[[tasks.graders]]\ntype = "assertion"\ncontains = ["Done"]\n'
        for n in numbers
    )


@pytest.mark.parametrize(
    "text",
    [
        HEAD + tasks(range(11)),
        HEAD + tasks(range(11), LOOKS_LIKE_TASKS),
        f"image = {LOOKS_LIKE_TASKS}\n" + HEAD + tasks(range(11)),
        'id = "many"\nseed = 1\n' + tasks(range(11)) + "[budgets]\nmax_logical_turns = 4\n",
        HEAD + tasks(range(5)) + tasks([5]).replace("[[tasks]]", '[[ "tasks" ]]') + tasks(range(6, 11)),
    ],
    ids=["plain", "headers in prompts", "headers in a setting", "a setting at the end", "an odd header"],
)
def test_every_task_is_read_however_the_file_is_laid_out(project, text):
    suite = load_suite(project.write("many.toml", text))
    assert [task.id for task in suite.tasks] == [f"t{n}" for n in range(11)]
    assert pickle.loads(pickle.dumps(suite.tasks)) == suite.tasks
    assert suite.tasks[7].budgets.declared() == {"max_logical_turns": 4}
    assert select_tasks(suite, [], ["mod0"]) == suite.tasks[::2]


@pytest.mark.parametrize(
    ("ending", "key"),
    [
        (tasks([0]), "tasks[11].id"),
        (tasks([0]).replace("t0", "T0"), "tasks[11].id"),
        (tasks([11], "7"), "tasks[11].prompt"),
        ("[budgets]\n", ""),
        ("[[tasks]\n", ""),
    ],
)
def test_a_mistake_after_the_last_task_is_found(project, ending, key):
    valid = HEAD + tasks(range(11))
    with pytest.raises(InputError) as raised:
        load_suite(project.write("many.toml", valid + ending))
    (problem,) = raised.value.problems
    assert problem.key == key and problem.line > valid.count("\n")


def test_too_many_tasks_are_refused_before_they_are_parsed(project):
    with pytest.raises(InputError, match="has 200,001 tasks, over the limit of 200,000"):
        load_suite(project.write("many.toml", HEAD + "[[tasks]]\n" * 200_001))


@pytest.mark.full
def test_a_large_suite_runs_every_task_once(project):
    numbers = range(4001)
    project.write("many.toml", HEAD + tasks(numbers))
    result = project.bonsai("eval", "--suite", "many.toml", "--json", "--jobs", "4")
    assert result.outcomes == {f"t{n}": "passed" for n in numbers}
    for order in (numbers, numbers[::-1]):
        stricter = (tasks([n]).replace("Done", "Done" if n % 3 else "Never") for n in order)
        project.write("many.toml", HEAD + "".join(stricter))
        regraded = project.bonsai("eval", "regrade", str(result.folder), "--json")
        assert list(regraded.outcomes.items()) == [
            (f"t{n}", "passed" if n % 3 else "failed") for n in numbers
        ]
