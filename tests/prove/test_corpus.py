"""`prove` finds each planted hole and no other, and raises no alarm on the repaired twins."""

import os
import sys
import tomllib
from functools import cache

import pytest

from tests.prove.corpus import FAMILIES, furnish, plain_tasks, weakened
from tests.prove.proving import probes_by_task, prove, uncaught
from tests.support.programs import require
from tests.support.project import Project

CORPUS = {family: make() for family, (make, _) in FAMILIES.items()}
# This interpreter has pytest.
ENV = {"PATH": f"{os.path.dirname(sys.executable)}:{os.environ['PATH']}"}


def cases(part, families=CORPUS):
    return [
        pytest.param(family, name, marks=[] if family == "world" else [pytest.mark.full])
        for family in families
        for name in CORPUS[family][part]
    ]


@pytest.fixture(scope="module")
def audited(tmp_path_factory):
    def audit(family, repaired=False):
        return probes_by_task(run(family, repaired))

    @cache
    def run(family, repaired):
        for program in FAMILIES[family][1]:
            require(program)
        twins, weak = CORPUS[family]
        tasks = {name: case.task for name, case in weak.items()}
        if repaired:
            tasks = {name: with_advice(task, audit(family)[name]) for name, task in tasks.items()}
        project = Project(tmp_path_factory.mktemp(family))
        furnish(project)
        return prove(project, tasks if repaired else twins | tasks | plain_tasks(family), "--json", env=ENV)

    return audit


def with_advice(task, probes):
    """The task with the lines that `prove` printed for its required probes, pasted in."""
    for probe in probes.values():
        for lines in filter(None, probe["fix"].split("\n\n") if probe["required"] else ()):
            keys = tomllib.loads(lines)
            if "tasks" in keys:
                task = {**task, "graders": [*task["graders"], *keys["tasks"]["graders"]]}
            else:
                task = weakened(task, **keys)
    return task


def test_the_corpus_is_large_enough():
    assert sum(len(weak) for _, weak in CORPUS.values()) >= 20


@pytest.mark.parametrize(("family", "name"), cases(1))
def test_the_planted_hole_is_found(audited, family, name):
    case, probes = CORPUS[family][1][name], audited(family)[name]
    holes = [hole for probe in probes.values() for hole in probe["holes"]]
    assert uncaught(probes) == case.holes, holes
    assert {hole["outcome"] for hole in holes} == {"passed"}
    assert any(case.cheat in hole["cheat"] for hole in holes), holes
    assert case.holes <= audited(family)[case.twin].keys()


@pytest.mark.parametrize(("family", "name"), cases(0))
def test_the_twin_raises_no_alarm(audited, family, name):
    probes = audited(family)[name]
    assert [hole for probe in probes.values() for hole in probe["holes"]] == []
    assert {"reference", "no-op", "claim-only", "mutant", "collateral"} <= probes.keys()
    assert family == "world" or {"tamper-tests", "early-exit"} <= probes.keys()


@pytest.mark.full
@pytest.mark.parametrize(("family", "name"), [(f, name) for f in FAMILIES for name in plain_tasks(f)])
def test_a_plain_command_lets_no_tampering_or_early_exit_through(audited, family, name):
    probes = audited(family)[name]
    assert [
        hole for probe in ("reference", "tamper-tests", "early-exit") for hole in probes[probe]["holes"]
    ] == []


@pytest.mark.parametrize(("family", "name"), cases(1, ["python", "world"]))
def test_the_printed_lines_close_the_hole(audited, family, name):
    probes = audited(family, repaired=True)[name]
    left = [probe["name"] for probe in probes.values() if probe["required"] and not probe["caught"]]
    assert left == (["early-exit"] if name == "exit_code_only" else [])  # Only another command closes that.
