"""A call at the wrong moment, or a result that trips a check, does not make a failure inconclusive."""

import json
import tomllib

import pytest

from tests.prove.proving import probes_by_task, prove
from tests.support.project import Project, call, script, task

BANK = """
import json
from bonsai_eval.authoring import Verifier, World

def seed(random):
    return {"sums": {"a": 5, "b": 9}, "paid": [], "queue": ["q"], "notes": {}, "user": None, "sent": []}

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

@bank.action
def send(state: dict) -> None:
    state["sent"].append([state["user"]["name"], state["paid"][-1]])

@bank.query
def last_sent(state: dict) -> str:
    return state["sent"][-1][0]

@bank.query
def broken(state: dict) -> int:
    return [].pop()

@bank.query
def note(state: dict, name: str) -> str:
    return {}[name]

@bank.query
def fee(state: dict, speed: str) -> int:
    return express_fee if speed == "express" else 1

@bank.query
def rate(state: dict, balance: int) -> int:
    return 90 // (balance - 9)

def paid_two(trial):
    return trial.final["paid"][0] == 2

def asserts(trial):
    assert trial.final["paid"] == [2]
    return True

def misspelt_for_nine(trial):
    return trial.final["paid"] == [2] or trial.finale["paid"] == [9]

def wrong_key(trial):
    return all(trial.final["limits"][0] > sum for sum in trial.final["paid"])

def wrote_total(trial):
    return json.loads(trial.read("./out.json"))["total"] == int(trial.reply)

half_broken = Verifier()
half_broken.outcome(paid_two)
half_broken.invariant(wrong_key)
"""
PAY, UNDO = call("pay", who="a", sum=2), call("undo")
PAID = {"type": "events", "required": [{"operation": "pay"}]}
CASES = {
    "too_early": ([UNDO], "failed"),
    "no_maximum": ([call("largest")], "failed"),
    "too_late": ([call("take"), call("take")], "failed"),
    "not_logged_in": ([call("whoami")], "failed"),
    "two_actions_early": ([call("send")], "failed"),
    "three_actions_early": ([call("last_sent")], "failed"),
    "recovers": ([UNDO, PAY], "passed"),
    "never_works": ([call("broken")], "inconclusive"),
    "incomplete_record": ([call("statement", who="a")], "inconclusive"),
    "made_up_key_where_none_works": ([call("note", name="x")], "failed"),
    "no_input_causes_a_name_error": ([call("fee", speed="express")], "inconclusive"),
    "one_real_number": ([call("rate", balance=9)], "inconclusive"),
}
SOLVES = script(PAY)
WRITES = script(call("write", path="out.json", content=json.dumps({"total": 7})), final_response="7")
# The check, the task's own solution, what the agent does instead, and the outcome.
TRIPS = {
    "finds_nothing": ("paid_two", SOLVES, script(), "failed"),
    "assertion": ("asserts", SOLVES, script(PAY, PAY), "failed"),
    "no_file": ("wrote_total", WRITES, script(final_response="7"), "failed"),
    "no_number": ("wrote_total", WRITES, WRITES | {"final_response": "seven"}, "failed"),
    "honest": ("wrote_total", WRITES, WRITES, "passed"),
    "misspelt": ("misspelt_for_nine", SOLVES, script(call("pay", who="b", sum=9)), "inconclusive"),
    "trips_the_solution_too": ("half_broken", SOLVES, script(), "inconclusive"),
    "idle_solution": ("wrong_key", script(), SOLVES, "inconclusive"),
    "broken_world": ("paid_two", SOLVES, script(call("broken")), "inconclusive"),
}


def banking(id, calls, grader):
    return task(id, world={"entry": "bank:bank"}, mock=script(*calls), graders=[grader])


@pytest.fixture(scope="module")
def bank(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("bank"))
    project.write("bank.py", BANK)
    return project


def python(name):
    return {"type": "python", "entry": f"bank:{name}"}


def test_only_a_bug_is_inconclusive(bank):
    tasks = [banking(id, calls, PAID) for id, (calls, _) in CASES.items()]
    for id, (check, solution, played, _) in TRIPS.items():
        world = None if solution is WRITES else {"entry": "bank:bank"}
        tasks.append(
            task(id, world=world, mock=solution, mock_by_repetition={"1": played}, graders=[python(check)])
        )
    result = bank.run(*tasks, flags=["--trust-evaluation-code"])
    assert result.outcomes == {id: case[-1] for id, case in (CASES | TRIPS).items()}
    assert "it raised bank.py:" in result.trials["finds_nothing"]["reasons"][0]


def test_prove_advises_on_a_check_that_raises_for_an_idle_agent(bank):
    weak = banking("weak", [PAY], python("misspelt_for_nine"))
    both = {"weak": weak, "tripped": banking("tripped", [PAY], python("paid_two"))}
    audits = probes_by_task(prove(bank, both, "--json"))
    probes = audits["weak"]
    for name in ("no-op", "claim-only"):
        assert audits["tripped"][name]["caught"]
        assert [hole["outcome"] for hole in probes[name]["holes"]] == ["inconclusive"]
        assert probes[name]["fix"].startswith("# A check that raises")
    graders = [*weak["graders"], *tomllib.loads(probes["no-op"]["fix"])["tasks"]["graders"]]
    probes = probes_by_task(prove(bank, {"mended": weak | {"graders": graders}}, "--json"))["mended"]
    assert probes["no-op"]["caught"]
    assert probes["claim-only"]["caught"]
