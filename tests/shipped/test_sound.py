"""Every shipped suite passes with its script, and `prove` finds nothing, not even advice."""

import pytest

from bonsai_eval.suite.find import shipped_folder
from tests.prove.proving import prove_suite
from tests.support.programs import require

PROGRAMS = {"language_acceptance": ["go", "python3", "cargo", "node"], "task_todo": ["cargo-clippy"]}
SUITES = sorted(path.stem for path in shipped_folder().glob("*.toml"))
SUITES += sorted(path.parent.name for path in shipped_folder().glob("*/evaluations.py"))


@pytest.mark.parametrize(
    "suite", [pytest.param(suite, marks=[pytest.mark.full] if suite in PROGRAMS else []) for suite in SUITES]
)
def test_it_is_sound(project, suite):
    for program in PROGRAMS.get(suite, ()):
        require(program)
    result = prove_suite(project, suite, "--json")
    for task in result.report["tasks"]:
        assert [hole for probe in task["probes"] for hole in probe["holes"]] == [], task["id"]
        if suite in PROGRAMS:
            assert {"tamper-tests", "early-exit", "mutant"} <= {probe["name"] for probe in task["probes"]}
    assert (result.code, result.report["sound"]) == (0, True)
