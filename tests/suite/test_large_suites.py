"""A suite of many tasks is read in parts and held packed, which must change nothing that a user sees."""

import pickle

import pytest

from bonsai_eval.core.errors import InputError
from bonsai_eval.suite import load as parts
from bonsai_eval.suite import packed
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


def as_if_large(monkeypatch):
    for module, name, value in [
        (packed, "MOST_UNPACKED", 4),
        (packed, "_TASKS_PER_BLOCK", 2),
        (parts, "MOST_UNPACKED", 4),
        (parts, "_TASKS_PER_PART", 3),
    ]:
        monkeypatch.setattr(module, name, value)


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
def test_the_parts_add_up_to_the_whole(project, monkeypatch, text):
    path = project.write("many.toml", text)
    whole = load_suite(path)
    as_if_large(monkeypatch)
    suite = load_suite(path)
    assert list(suite.tasks) == list(pickle.loads(pickle.dumps(suite.tasks))) == whole.tasks
    assert [suite.tasks[n] for n in (10, 0, 5, -1)] == [whole.tasks[n] for n in (10, 0, 5, -1)]
    assert (suite.digest, suite.image, len(suite.tasks)) == (whole.digest, whole.image, 11)
    assert suite.tasks[7].budgets.declared() == {"max_logical_turns": 4}
    assert list(select_tasks(suite, [], ["mod0"])) == whole.tasks[::2]


@pytest.mark.parametrize(
    "ending", [tasks([0]), tasks([0]).replace("t0", "T0"), tasks([11], "7"), "[budgets]\n", "[[tasks]\n"]
)
def test_a_mistake_in_a_later_part_is_told_as_in_a_small_suite(project, monkeypatch, ending):
    path = project.write("many.toml", HEAD + tasks(range(11)) + ending)
    with pytest.raises(InputError) as whole:
        load_suite(path)
    as_if_large(monkeypatch)
    with pytest.raises(InputError) as in_parts:
        load_suite(path)
    assert in_parts.value.problems == whole.value.problems


@pytest.mark.full
def test_a_packed_suite_runs_every_task_once(project):
    numbers = range(packed.MOST_UNPACKED + 1)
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
