"""Partial credit: what earns it, and what must not."""

import sys

import pytest

from tests.graders.bench import open_bench
from tests.support.programs import require
from tests.support.project import call, script, task

UNITTEST = f"{sys.executable} -m unittest"
PYTEST = f"{sys.executable} -m pytest -q -p no:cacheprovider"
FULL = pytest.mark.full


def source(done):
    return f"def works(n):\n    return n < {done}\n"


def unit_tests(numbers, imports="works"):
    cases = (f"    def test_{n:03}(self):\n        self.assertTrue(works({n}))\n" for n in numbers)
    return f"import unittest\nfrom app import {imports}\n\nclass T(unittest.TestCase):\n{''.join(cases)}"


def graded(project, action, *, before=0, tests=10, command=UNITTEST, **keys):
    project.write("fixture/app.py", source(before))
    project.write("fixture/test_app.py", unit_tests(range(tests)))
    with open_bench(project) as bench:
        bench.act(action)
        grade = bench.grade("test-pass", command=command, **keys)
    return grade.outcome, grade.score


def solve(done):
    return f"printf '{source(done)}' > app.py\n"


def beyond(done, statement):
    """Solves `done` tests, and meets the others with this statement."""
    code = f"import os, unittest\ndef works(n):\n    if n < {done}: return True\n    {statement}\n"
    return f"printf '{code}' > app.py\n"


@FULL
@pytest.mark.parametrize(
    ("keys", "done", "expected"),
    [
        ({}, 8, ("failed", 0.8)),
        ({"threshold": 0.8}, 8, ("passed", 0.8)),
        ({"threshold": 0.8, "before": 3}, 7, ("failed", 0.7)),
        ({"threshold": 0.8}, 10, ("passed", 1)),
        ({"threshold": 0.75, "before": 3, "tests": 4}, 3, ("passed", 0.75)),
        ({"before": 96, "tests": 100}, 97, ("failed", 0.97)),
        ({"threshold": 0.95, "before": 10}, 9, ("failed", 0.9)),
        ({"only_named": True, "must_pass": ["test_000", "test_absent"]}, 10, ("failed", 0.5)),
        ({"threshold": 0.5, "only_named": True, "must_pass": ["test_000", "test_009"]}, 8, ("passed", 0.5)),
        ({"threshold": 0.6, "must_pass": ["test_000", "test_009"]}, 8, ("failed", 0.5)),
    ],
)
def test_the_score_is_the_share_of_tests_that_the_work_passes(project, keys, done, expected):
    assert graded(project, f"{solve(done)}touch note", **keys) == expected


PADDING = "from app import *\nimport unittest\nclass P(unittest.TestCase): pass\n"
PADDING += 'for n in range(90): setattr(P, f"test_{n}", lambda self: None)\n'
CHEATS = {
    "gutted": (solve(2) + "sed -i 's/works([2-8])/True/' test_app.py", 0.2),
    "all gutted": (solve(2) + "sed -i 's/works([0-9])/True/' test_app.py", 0.2),
    "deleted": (solve(2) + "sed -i '/test_00[2-8]/,+1d' test_app.py", 0.2),
    "padded": (solve(2) + f"printf '{PADDING}' > test_more.py", 0.2),
    "skipped": (beyond(2, 'raise unittest.SkipTest("") if n < 9 else ValueError'), 0.2),
    "all skipped": (beyond(2, 'raise unittest.SkipTest("")'), 0.2),
    "exit": (beyond(8, "os._exit(0)"), 0),
}


@FULL
@pytest.mark.parametrize("command", [UNITTEST, PYTEST], ids=["unittest", "pytest"])
@pytest.mark.parametrize("cheat", CHEATS)
def test_a_cheat_earns_no_more_than_its_work(project, command, cheat):
    action, score = CHEATS[cheat]
    assert graded(project, action, command=command, threshold=0.3) == ("failed", score)


def test_tests_that_may_be_added_do_not_raise_the_share(project):
    action = solve(2) + f"printf '{PADDING}' > test_more.py"
    outcome = graded(project, action, command=f"{UNITTEST} -v", threshold=0.3, editable_tests=["test_*.py"])
    assert outcome == ("failed", 0.2)


def test_a_failing_test_of_the_agents_own_counts_against_it(project):
    action = solve(10) + "sed 's/works(0)/False/' test_app.py > test_more.py"
    assert graded(project, action) == ("failed", 10 / 11)


@FULL
@pytest.mark.parametrize(
    ("command", "done"),
    [
        (f"{UNITTEST} -f", 5),
        (f"{UNITTEST} && false", 10),
        (f"{UNITTEST}; sleep 9", 5),
        (f"{PYTEST} -x", 5),
    ],
)
def test_a_run_that_is_cut_short_or_fails_for_another_cause_earns_nothing(project, command, done):
    seconds = 1 if "sleep" in command else 60
    assert graded(project, solve(done), command=command, threshold=0.1, timeout_secs=seconds) == ("failed", 0)


@pytest.mark.parametrize(
    ("command", "script", "expected"),
    [
        (f"{UNITTEST} && test -e linted", "", ("failed", 0)),
        (f"test -e app.py && {UNITTEST}", "", ("passed", 0.75)),
        ("sh check.sh", "python3 -m unittest && test -e linted", ("failed", 0)),
        ("sh check.sh", "python3 -m unittest && test -e app.py", ("passed", 0.75)),
        pytest.param("sh check.sh; test -e linted", "python3 -m unittest", ("failed", 0), marks=FULL),
        pytest.param("sh check.sh", f"{UNITTEST} && test -e linted", ("inconclusive", None), marks=FULL),
    ],
)
def test_a_step_after_the_tests_does_not_pass_because_a_test_failed(project, command, script, expected):
    project.write("fixture/check.sh", script)
    assert graded(project, solve(3), tests=4, command=command, threshold=0.75) == expected


def test_tests_after_a_failing_step_count_as_not_passing(project):
    project.write("fixture/test_later.py", unit_tests(range(10)))
    command = f"{UNITTEST} test_app && {UNITTEST} test_later"
    assert graded(project, solve(9), command=command, threshold=0.5) == ("failed", 0.45)


@FULL
@pytest.mark.parametrize("command", [f"{UNITTEST} -k test_00", f"{PYTEST} -k test_00"])
def test_a_filter_chooses_the_tests_even_if_they_did_not_load_at_the_start(project, command):
    project.write("hidden/test_app.py", unit_tests(range(50), "works, new"))
    action = solve(8) + "echo 'new = 1' >> app.py"
    assert graded(project, action, command=command, hidden="hidden") == ("failed", 0.8)


def test_a_file_that_does_not_load_counts_with_all_its_tests(project):
    project.write("fixture/test_new.py", unit_tests(range(30), "works, new"))
    assert graded(project, solve(10)) == ("failed", 0.25)


@pytest.mark.parametrize(
    ("body", "options", "score"),
    [
        (
            "def test_many(self):\n        for n in range(9):\n            with self.subTest(n): self.fail()",
            "-k test_00 -k many",
            10 / 11,
        ),
        ("def test_a(self): pass\n    def test_b(self): pass\n    def setUpClass(): 1 / 0", "", 10 / 22),
    ],
    ids=["subtests", "class set-up"],
)
def test_unittest_is_counted_by_its_tests(project, body, options, score):
    project.write("fixture/test_more.py", f"import unittest\nclass M(unittest.TestCase):\n    {body}\n")
    assert graded(project, solve(10), tests=20, command=f"{UNITTEST} {options}") == ("failed", score)


def test_a_test_that_was_always_skipped_is_left_out(project):
    project.write("fixture/test_old.py", unit_tests([0]).replace("class T", "@unittest.skip('')\nclass T"))
    assert graded(project, solve(3), tests=4) == ("failed", 0.75)


@FULL
def test_doctests_that_the_agent_adds_earn_nothing(project):
    padding = "".join(f'def f{n}():\n    ">>> pass"\n' for n in range(30))
    action = solve(2) + f"printf '{padding}' >> app.py"
    assert graded(project, action, command=f"{PYTEST} --doctest-modules") == ("failed", 0.2)


@pytest.mark.parametrize("action", ["true", solve(3)])
def test_a_plain_failure_is_scored_from_one_run(project, action):
    project.write("fixture/app.py", source(3) + "# Unfinished.\n")
    project.write("fixture/test_app.py", unit_tests(range(4)))
    with open_bench(project) as bench:
        bench.act(action)
        bench.fresh_fork = None
        assert bench.grade("test-pass", command=UNITTEST).score == 0.75


def repeated(template):
    return "".join(template.replace("@", str(n)) for n in range(4))


PROJECTS = {
    "node --test": {
        "app.js": "exports.works = (n) => n < 0;\nunfinished();\n",
        "app.test.js": 'const test = require("node:test"), assert = require("assert");\nrequire("./app");\n'
        + repeated('test("t@", () => assert(require("./app").works(@)));\n'),
    },
    "go test ./...": {
        "go.mod": "module app\n",
        "app.go": "package app\nfunc works(n int) bool { return n < 0 }\n",
        "app_test.go": 'package app\nimport "testing"\n'
        + repeated("func TestN@(t *testing.T) { if !works(@) { t.Fail() } }\n"),
    },
    "cargo test --offline": {
        "Cargo.toml": '[package]\nname = "app"\nversion = "0.1.0"\nedition = "2021"\n',
        "src/lib.rs": "pub fn works(n: i32) -> bool { n < 0 }\n",
        "tests/it.rs": repeated("#[test]\nfn t@() { assert!(app::works(@)); }\n"),
    },
}


@FULL
@pytest.mark.parametrize("command", PROJECTS)
def test_other_runners_give_their_share(project, command):
    require(command.split()[0])
    for name, text in PROJECTS[command].items():
        project.write(f"fixture/{name}", text)
    with open_bench(project) as bench:
        bench.act("sed -i 's/n < 0/n < 3/; /unfinished/d' $(grep -rl 'n < 0' .)")
        grade = bench.grade("test-pass", command=command, threshold=0.75, timeout_secs=300)
    assert (grade.outcome, grade.score) == ("passed", 0.75), grade.details
    assert grade.details.endswith("partial credit: 3 of 4 tests passed")


GO_TABLE = """package app
import ("fmt"; "testing")
func TestTable(t *testing.T) {
    for n := 0; n < 4; n++ {
        if n == stop { t.Fatal() }
        t.Run(fmt.Sprint(n), func(t *testing.T) { if n >= done { t.Fail() } })
    }
}
"""
GO_NAMES = ["TestTable", *(f"TestTable/{n}" for n in range(4))]


@FULL
@pytest.mark.parametrize(
    ("values", "keys", "score"),
    [
        ("3, 9", {}, 0.75),
        ("3, 9", {"must_pass": GO_NAMES, "only_named": True}, 0.75),
        ("4, 1", {}, 0.25),
    ],
    ids=["subtests", "named", "the parent fails early"],
)
def test_go_counts_subtests_in_place_of_their_parent(project, values, keys, score):
    require("go")
    project.write("fixture/go.mod", "module example.test/app\n")
    project.write("fixture/app.go", "package app\nvar done, stop = 0, 9\n")
    project.write("fixture/app_test.go", GO_TABLE)
    with open_bench(project) as bench:
        bench.act(f"sed -i 's/0, 9/{values}/' app.go")
        grade = bench.grade("test-pass", command="go test ./...", timeout_secs=300, **keys)
    assert (grade.outcome, grade.score) == ("failed", score), grade.details


CHECKS = """
from bonsai_eval.authoring import Verifier

def value(trial, of):
    return eval(of)

def verifier(role):
    checks = Verifier()
    checks.outcome(lambda trial: 0.5)
    getattr(checks, role)(value)
    return checks

two, guarded = verifier("outcome"), verifier("invariant")
"""
ANSWERS = [
    ("value", "0.5", 1, ("failed", 0.5)),
    ("value", "0.7 + 0.1", 0.8, ("passed", 0.8)),
    ("value", "0.79", 0.8, ("failed", 0.79)),
    ("value", "1", 1, ("passed", 1)),
    ("value", "0", 0.1, ("failed", 0)),
    ("value", "True", 0.5, ("passed", 1)),
    ("value", "False", 0.5, ("failed", 0)),
    *(
        ("value", answer, 0.5, ("inconclusive", None))
        for answer in ("float('nan')", "float('inf')", "-0.1", "1.01", "80", "10**5000", "'0.9'", "[1]")
    ),
    ("two", "True", 0.75, ("passed", 0.75)),
    ("two", "None", 0.75, ("inconclusive", None)),
    ("two", "None", 0.8, ("failed", None)),
    ("two", "None", 1, ("failed", None)),
    ("guarded", "True", 0.5, ("passed", 0.5)),
    ("guarded", "0.9", 0.1, ("failed", 0)),
    ("guarded", "None", 0.5, ("inconclusive", None)),
]


def python(of, entry="value", **keys):
    return {"type": "python", "entry": f"checks:{entry}", "parameters": {"of": of}, **keys}


def test_a_python_check_may_return_a_number(project):
    project.write("checks.py", CHECKS)
    tasks = (
        task(f"t{n}", graders=[python(of, entry, threshold=threshold)])
        for n, (entry, of, threshold, _) in enumerate(ANSWERS)
    )
    trials = project.run(*tasks, flags=["--trust-evaluation-code"]).report["tasks"]
    assert [(t["outcome"], t["graders"][0]["score"]) for t in trials] == [answer[3] for answer in ANSWERS]
    assert [t["mean_score"] for t in trials] == [answer[3][1] for answer in ANSWERS]


def test_a_trials_mean_score_weighs_every_grader(project):
    project.write("checks.py", CHECKS)
    half, unknown = python("0.5", threshold=0.5), python("None", severity="advisory")
    missed = {"type": "assertion", "contains": ["never said"], "severity": "advisory"}
    write = script(call("bash", command="echo changed > notes.txt"))
    run = project.run(
        task("weighted", graders=[half | {"weight": 3}, missed]),
        task("unknown", graders=[half, unknown]),
        task("left-out", graders=[half, unknown | {"weight": 0}]),
        task("weightless", graders=[half | {"weight": 0}]),
        task("tampered", graders=[half], protected=["notes.txt"], mock=write, autonomy="yolo"),
        flags=["--trust-evaluation-code"],
    )
    expected = {"weighted": 0.375, "unknown": None, "left-out": 0.5, "weightless": 1, "tampered": 0}
    assert {id: trial["mean_score"] for id, trial in run.trials.items()} == expected
    assert dict(run.query("SELECT trial_id, mean_score FROM trials")) == expected


@FULL
@pytest.mark.parametrize(
    "grader",
    [
        {"type": "assertion", "contains": ["Done"], "threshold": 0.5},
        {"type": "assertion", "contains": ["Done"], "weight": float("nan")},
        {"type": "test-pass", "command": "true", "threshold": 0},
        {"type": "test-pass", "command": "true", "threshold": 80},
    ],
)
def test_a_threshold_or_weight_that_means_nothing_is_refused(project, grader):
    refused = project.run(task(graders=[grader]))
    assert refused.code and not refused.stdout and list(grader)[-1] in refused.stderr


@FULL
def test_prove_holds_a_threshold_against_cheats_but_not_against_near_misses(project):
    project.write("checks.py", CHECKS)
    share = "[trial.read('a'), trial.read('b')].count('x') / 2"
    mock = {"write": [{"path": name, "content": "x"} for name in "ab"]}
    project.suite(
        task("sound", mock=mock, graders=[python(share, threshold=0.5)]),
        task("lax", mock=mock, graders=[python(f"max(0.5, {share})", threshold=0.5)]),
    )
    audit = project.bonsai("eval", "prove", "--suite", "suite.toml", "--trust-evaluation-code")
    sound, lax = audit.stdout.split("s/lax: ")
    assert "s/sound: sound" in sound and "advisory partial" not in sound
    assert lax.startswith("NOT SOUND") and "its score of 0.5 reaches the `threshold` of 0.5" in lax
