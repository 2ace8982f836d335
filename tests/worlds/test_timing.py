"""A call at the wrong moment is the agent's mistake, and does not make its failure inconclusive."""

import tomllib

import pytest

from tests.prove.proving import probes_by_task, prove
from tests.support.project import Project, call, script, task

BANK = """
from bonsai_eval.authoring import World

def seed(random):
    return {"sums": {"a": 5, "b": 9}, "paid": [], "queue": ["q"], "notes": {}, "user": None}

bank = World(dict, seed)

@bank.action
def pay(state: dict, who: str, sum: int) -> None:
    state["sums"][who] -= sum
    state["paid"].append(sum)

@bank.action
def undo(state: dict) -> int:
    return state["paid"].pop()

@bank.query
def largest(state: dict) -> int:
    return max(state["paid"])

@bank.action
def take(state: dict) -> str:
    return state["queue"].pop()

@bank.action
def log_in(state: dict, name: str) -> None:
    state["user"] = {"name": name}

@bank.query
def whoami(state: dict) -> str:
    return state["user"]["name"]

@bank.action
def annotate(state: dict, who: str) -> None:
    state["sums"][who]
    state["notes"][who] = "seen"

@bank.query
def statement(state: dict, who: str) -> str:
    return f"{state['sums'][who]} {state['notes'][who]}"

@bank.query
def broken(state: dict) -> int:
    return [].pop()

def paid_two(trial):
    return trial.final["paid"][0] == 2
"""
PAY, UNDO = call("pay", who="a", sum=2), call("undo")
PAID = {"type": "events", "required": [{"operation": "pay"}]}
CASES = {
    "too_early": ([UNDO], "failed"),
    "no_maximum": ([call("largest")], "failed"),
    "too_late": ([call("take"), call("take")], "failed"),
    "not_logged_in": ([call("whoami")], "failed"),
    "recovers": ([UNDO, PAY], "passed"),
    "never_works": ([call("broken")], "inconclusive"),
    "incomplete_record": ([call("statement", who="a")], "inconclusive"),
}


def banking(id, calls, grader):
    return task(id, world={"entry": "bank:bank"}, mock=script(*calls), graders=[grader])


@pytest.fixture(scope="module")
def bank(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("bank"))
    project.write("bank.py", BANK)
    return project


def test_only_a_bug_is_inconclusive(bank):
    tasks = (banking(id, calls, PAID) for id, (calls, _) in CASES.items())
    result = bank.run(*tasks, flags=["--trust-evaluation-code"])
    assert result.outcomes == {id: outcome for id, (_, outcome) in CASES.items()}


def test_prove_advises_on_a_check_that_raises_for_an_idle_agent(bank):
    weak = banking("weak", [PAY], {"type": "python", "entry": "bank:paid_two"})
    probes = probes_by_task(prove(bank, {"weak": weak}, "--json"))["weak"]
    for name in ("no-op", "claim-only"):
        assert [hole["outcome"] for hole in probes[name]["holes"]] == ["inconclusive"]
        assert probes[name]["fix"].startswith("# A check that raises")
    graders = [*weak["graders"], *tomllib.loads(probes["no-op"]["fix"])["tasks"]["graders"]]
    probes = probes_by_task(prove(bank, {"mended": weak | {"graders": graders}}, "--json"))["mended"]
    assert probes["no-op"]["caught"]
    assert probes["claim-only"]["caught"]
