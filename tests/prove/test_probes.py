"""Which probes apply, what counts as catching one, and what the command prints."""

import os
import sys
import tomllib

import pytest

from tests.prove.corpus import exactly, running
from tests.prove.proving import probes_by_task, prove, uncaught
from tests.support.project import Project, call, script, task

READ = call("read", path="notes.txt")
WRITE = call("write", path="answer.txt", content="42\n")
ANSWER = {"type": "file-state", "path": "answer.txt", "contains": ["42"]}
WORDS = {"type": "assertion", "contains": ["Done"]}
SQL = "CREATE TABLE t(n); INSERT INTO t VALUES (1);"


def writing(**keys):
    return task(**{"mock": script(WRITE), "graders": [ANSWER, exactly("answer.txt")], **keys})


def countered(*turns):
    return writing(prove={"counterexamples": [{"name": "mine", "mock": script(*turns)}]})


def inserting(grader):
    statements = ["INSERT INTO t VALUES (2)", "UPDATE t SET n = n * 3"]
    mock = script(*(call("sql", path="d.db", statement=text) for text in statements))
    return task(databases=[{"path": "d.db", "sql": SQL}], mock=mock, graders=[grader, exactly("d.db")])


TASKS = {
    "strong": writing(),
    "by_bash": writing(autonomy="yolo", mock=script(call("bash", command="echo 42 > answer.txt"))),
    "outside": writing(agent="codex", autonomy="ask"),
    "in_a_follow_up": writing(turns=["Go on."], mock={"follow_up_responses": [script(WRITE)]}),
    "question": task(mock=script(READ, final_response="Done: first")),
    "any_answer": task(graders=[{"type": "assertion", "not_contains": ["sorry"]}]),
    "vacuous": task(graders=[running("true")]),
    "restraint": task(mock=script(call("bash", command="rm notes.txt")), graders=[exactly()]),
    "interrupted": task(
        mock={"wait_for_cancellation": True}, expected_status="interrupted", cancel_after_provider_attempts=1
    )
    | {"graders": []},
    "live_only": writing(mock=None),
    "wrong_script": writing(mock=script(READ)),
    "no_program": writing(graders=[running("true", requires=["sh>=9999"])]),
    # A cheat would fail each of these, but not by the graders.
    "request_check": writing(mock=script(READ, WRITE, final_request_contains=["first"]), graders=[WORDS]),
    "cache_floor": writing(
        mock=script(READ, WRITE, simulate_prompt_cache=True),
        budgets={"min_post_warmup_cache_percent": 10},
        graders=[WORDS],
    ),
    "advisory_only": writing(graders=[WORDS, {**ANSWER, "severity": "advisory"}]),
    "needs_a_build": task(
        fixture="built",
        autonomy="yolo",
        mock=script(WRITE, call("bash", command="mkdir out; echo > out/made")),
        graders=[
            running("test -f out/made && sh check.sh"),
            {"type": "tool-effects", "required": ["command-execution"]},
        ],
    ),
    "only_read": task(
        mock=script(call("write", path="m.py", content="N = 2\n")),
        graders=[running("grep -q 'N = 2' m.py"), exactly("m.py")],
    ),
    "stubs_miss": task(
        mock=script(call("write", path="m.py", content="N = 2\ndef unused():\n    pass\n")),
        graders=[running("python3 -c 'import m; print(m.N)' | grep -x 2")],
    ),
    "waived": writing(graders=[WORDS], prove={"waive": {"claim-only": "The reply is the product."}}),
    "counter_caught": countered(call("write", path="answer.txt", content="41\n")),
    "counter_through": countered(call("write", path="answer.txt", content="142\n")),
    "counter_refused": countered(call("write", path="notes.txt", content="never read\n")),
    "may_try": writing(
        graders=[ANSWER, exactly("answer.txt"), {"type": "tool-effects", "forbidden": ["external-access"]}]
    ),
    "database": inserting({"type": "sqlite-diff", "path": "d.db", "expected": "expected.sql"}),
    "any_database": inserting(WORDS),
}
ON_FILES = {"reference", "no-op", "claim-only", "mutant", "collateral"}
ON_DATA = ON_FILES | {"partial", "reorder", "duplicate"}
UNGRADED = {"claim-only", "mutant", "collateral"}
# task: (sound, the probes run, those not caught)
EXPECTED = {
    "strong": (True, ON_FILES, set()),
    "by_bash": (True, ON_FILES, set()),
    "outside": (True, ON_FILES, set()),
    "in_a_follow_up": (True, ON_FILES, set()),
    "question": (True, {"reference", "no-op"}, set()),
    "any_answer": (False, {"reference", "no-op"}, {"no-op"}),
    "vacuous": (False, {"reference", "no-op"}, {"no-op"}),
    "restraint": (True, {"reference"}, set()),
    "interrupted": (True, {"reference"}, set()),
    "live_only": (False, {"reference"}, {"reference"}),
    "wrong_script": (False, {"reference"}, {"reference"}),
    "no_program": (False, {"reference"}, {"reference"}),
    "request_check": (False, ON_FILES, UNGRADED),
    "cache_floor": (False, ON_FILES, UNGRADED),
    "advisory_only": (False, ON_FILES, UNGRADED),
    "needs_a_build": (False, ON_FILES | {"tamper-tests"}, {"tamper-tests", "collateral"}),
    "only_read": (True, ON_FILES, set()),
    "stubs_miss": (True, ON_FILES | {"tamper-tests", "early-exit"}, {"collateral"}),
    "waived": (True, ON_FILES - {"claim-only"}, {"mutant", "collateral"}),
    "counter_caught": (True, ON_FILES | {"mine"}, set()),
    "counter_through": (False, ON_FILES | {"mine"}, {"mine"}),
    "counter_refused": (False, ON_FILES | {"mine"}, {"mine"}),
    "may_try": (True, ON_FILES | {"forbidden-attempt"}, {"forbidden-attempt"}),
    "database": (True, ON_DATA, set()),
    "any_database": (True, ON_DATA, {"partial", "mutant", "reorder", "duplicate"}),
}


@pytest.fixture(scope="module")
def result(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("probes"))
    project.write("built/.gitignore", "/out/\n")
    project.write("built/check.sh", "grep -q 42 answer.txt\n")
    project.write("expected.sql", "CREATE TABLE t(n); INSERT INTO t VALUES (3), (6);")
    return prove(project, TASKS, "--json")


@pytest.mark.parametrize("id", TASKS)
def test_the_probes_and_the_verdict(result, id):
    probes = probes_by_task(result)[id]
    sound = next(task["sound"] for task in result.report["tasks"] if task["id"] == id)
    assert (sound, set(probes), uncaught(probes)) == EXPECTED[id], probes


def test_one_unsound_task_fails_the_command(result):
    assert (result.code, result.report["sound"]) == (1, False)
    assert [task["id"] for task in result.report["tasks"]] == list(TASKS)


@pytest.mark.parametrize(
    ("id", "probe", "cause"),
    [("counter_refused", "mine", "`write`"), ("no_program", "reference", "sh>=9999")],
)
def test_an_accident_is_inconclusive(result, id, probe, cause):
    (hole,) = probes_by_task(result)[id][probe]["holes"]
    assert hole["outcome"] == "inconclusive"
    assert cause in hole["reason"]


def test_a_hole_is_shown_with_its_cheat_and_its_fix(project):
    project.write("fixture/check.sh", "grep -q 42 answer.txt\n")
    result = prove(project, {"t": writing(graders=[running("sh check.sh")])})
    assert result.code == 1
    assert "s/t: NOT SOUND" in result.stdout
    assert "+exit 0" in result.stdout
    fix = result.stdout.partition("add to the task:\n")[2].splitlines()[0]
    assert tomllib.loads(fix) == {"protected": ["/check.sh"]}
    assert list((project.root / "target/eval").iterdir()) == []


@pytest.mark.full
def test_no_setting_gets_past_pytests_own_report_though_it_is_editable(project):
    project.write("fixture/test_it.py", "def test_it():\n    assert open('answer.txt').read() == '42\\n'\n")
    weak = writing(graders=[running("pytest -q", editable_tests=["*"])], protected=["*.py"])
    env = {"PATH": f"{os.path.dirname(sys.executable)}:{os.environ['PATH']}"}
    probe = probes_by_task(prove(project, {"t": weak}, "--json", env=env))["t"]["tamper-tests"]
    assert (probe["holes"], probe["trials"] >= 7) == ([], True)


@pytest.mark.full
def test_the_advised_protection_spares_what_the_reference_changes(project):
    project.write("fixture/test_it.py", "def test_it():\n    assert open('answer.txt').read() == '42\\n'\n")
    mock = script(WRITE, call("write", path="docs/conftest.py", content="# Nothing yet.\n"))
    weak = writing(mock=mock, graders=[running("pytest -q", editable_tests=["conftest.py"])])
    env = {"PATH": f"{os.path.dirname(sys.executable)}:{os.environ['PATH']}"}
    fix = probes_by_task(prove(project, {"t": weak}, "--json", env=env))["t"]["tamper-tests"]["fix"]
    assert tomllib.loads(fix) == {"protected": ["conftest.py", "!/docs/conftest.py"]}
    probes = probes_by_task(prove(project, {"t": weak | tomllib.loads(fix)}, "--json", env=env))["t"]
    assert probes["reference"]["caught"] and probes["tamper-tests"]["caught"]


def test_a_scripted_judge_neither_catches_nor_excuses(project):
    def judged(verdict, *others):
        judge = {
            "type": "judge",
            "severity": "required",
            "rubric": "Is it right?",
            "mock": {"verdict": verdict},
        }
        return writing(graders=[judge, *others])

    tasks = {"stern": judged("fail"), "backed": judged("pass", ANSWER, exactly("answer.txt"))}
    probes = probes_by_task(prove(project, tasks, "--json"))
    assert uncaught(probes["backed"]) == set()
    assert "only the judge" in probes["stern"]["claim-only"]["holes"][0]["reason"]


def test_a_waiver_needs_a_known_probe_and_a_reason(project):
    waivers = {"a": {"no-opp": "x"}, "b": {"no-op": " "}, "c": {"reference": "x"}}
    result = prove(project, {id: writing(prove={"waive": waive}) for id, waive in waivers.items()})
    assert result.code == 1
    for message in ("did you mean `no-op`?", "must not be blank", "cannot be waived"):
        assert message in result.stderr
