"""The rows of `python -m benchmarks.limits` that no other test holds, under its memory cap."""

import pytest

from benchmarks.limits.capped import run_capped
from benchmarks.limits.from_agents import FROM_AGENTS
from benchmarks.limits.from_users import FROM_USERS
from benchmarks.limits.inputs import one_task
from benchmarks.limits.refusal import refused

pytestmark = pytest.mark.full


@pytest.mark.parametrize(
    "case", [case for case in [*FROM_USERS, *FROM_AGENTS] if case.tested], ids=lambda case: case.name
)
def test_input_past_a_limit_is_met_as_documented(case):
    ran = run_capped(case.arrange)
    assert not case.misses(ran), (ran.stdout + ran.stderr + ran.tool_results)[-2000:]


def test_input_at_its_limit_runs_and_is_not_taken_for_a_refusal():
    case = refused("at the limit", one_task(id="x" * 200), "limit of 200")
    assert case.misses(run_capped(case.arrange)) == [
        "exit code 0",
        "outcomes ['passed']",
        "does not say `limit of 200`",
    ]
