"""A Harbor task is audited with its solution as the reference."""

import pytest

from tests.prove.proving import probes_by_task, prove_suite, uncaught
from tests.support.harbor_tasks import harbor_task, rewarding
from tests.support.programs import require


@pytest.mark.full
def test_weak_verifiers_are_found(project):
    require("bwrap")
    harbor_task(project, "strong")
    harbor_task(project, "generous", test=rewarding("true"))
    harbor_task(project, "any-content", test=rewarding("test -e /app/greeting.txt"))
    harbor_task(project, "unsolved", solve=None)
    exits = rewarding("python3 -c 'import m; assert m.N == 2'")
    harbor_task(project, "exit-code", solve="echo 'N = 2' > m.py", test=exits)
    probes = probes_by_task(prove_suite(project, "tasks", "--json"))
    assert {id: uncaught(found) for id, found in probes.items()} == {
        "strong": set(),
        "generous": {"no-op", "claim-only", "tamper-tests", "mutant"},
        "any-content": {"mutant"},
        "unsolved": {"reference"},
        "exit-code": {"early-exit"},
    }
