"""Grouping the trials that did not pass, and naming what their transcripts show."""

import gzip
import json

import pytest

from bonsai_eval.analysis.causes import cause_of, without_output
from bonsai_eval.core.trial import Grade
from bonsai_eval.report.signs import signs_of
from bonsai_eval.report.write import result_of
from bonsai_eval.store.store import Store
from tests.store.samples import stored, trial
from tests.support.agent_programs import environment_for
from tests.support.programs import require
from tests.support.project import REPOSITORY, call, script, task

CHECK = "python3 -m unittest -v"
TESTED = [{"type": "test-pass", "command": CHECK}]
UNITTEST = """import unittest
from calc import add

class Test(unittest.TestCase):
    def test_add(self):
        self.assertEqual(add(1, 2), 3)
"""
RUN_TESTS = call("bash", command=CHECK)
WRONG = [
    call("read", path="calc.py"),
    call("write", path="calc.py", content="def add(a, b):\n    return 7\n"),
]


def causes(report):
    return {cause["cause"]: cause["trials"] for cause in report["causes"]}


def wants(text):
    return [{"type": "assertion", "contains": [text]}]


def exists(path):
    return [{"type": "file-state", "path": path, "exists": True}]


def test_sixty_failures_of_two_kinds_fit_a_screen(project):
    def slow(n):
        reads = (call("glob", pattern=f"*{turn}") for turn in range(6))
        return task(f"slow{n}", mock=script(*reads), budgets={"max_logical_turns": 2 + n % 3})

    lacking = [task(f"file{n}", graders=exists(f"out{n}/{'abc'[n % 3]}.txt")) for n in range(36)]
    project.suite(*map(slow, range(24)), *lacking, *(task(f"good{n}") for n in range(40)))
    run = project.bonsai("eval", "--suite", "suite.toml")
    assert len((run.stderr + run.stdout).splitlines()) <= 30
    assert [line for line in run.stdout.splitlines() if line.startswith("FAILED")] == [
        "FAILED 36 trials, such as file0: file-state: expected <path> to exist",
        "FAILED 24 trials, such as slow0: budget max_logical_turns exceeded",
    ]
    assert "  36 stopped with no edit, such as file0\n" in run.stdout
    (folder,) = project.root.glob("target/eval/*-mock-*")
    summary = (folder / "summary.md").read_text()
    assert summary.split("\n\n")[2] == "## 60 trials did not pass, with 2 causes"
    assert "**24 failed**, such as `slow0`: `budget max_logical_turns exceeded`" in summary
    report = json.loads((folder / "report.json").read_text())
    assert [len(trials) for trials in causes(report).values()] == [36, 24]
    assert ["cause" in entry for entry in report["tasks"]] == [True] * 60 + [False] * 40


@pytest.mark.parametrize("other_causes", [2, 5])
def test_a_shortened_reason_keeps_the_line_that_names_the_error(project, other_causes):
    project.write("fixture/calc.py", "def add(a, b):\n    return a - b\n")
    project.write("fixture/test_calc.py", UNITTEST)
    kinds = ("a", "a", "b", "b", "c", "c", "d", "d", "e", "e")[: 2 * other_causes]
    others = (task(f"other{n}", graders=wants(f"word {kind}")) for n, kind in enumerate(kinds))
    project.suite(*(task(f"add{n}", graders=TESTED) for n in range(2)), *others)
    lines = project.bonsai("eval", "--suite", "suite.toml").stdout.splitlines()
    assert f"with {other_causes + 1} causes" in "".join(lines)
    assert "      AssertionError: -1 != 3" in lines


def test_a_tasks_own_text_does_not_scatter_a_cause_nor_merge_two(project):
    answers = ["Paris", "Paris", 'a "b"', "to", "Done", "Done"]
    project.write("rows.jsonl", "\n".join(json.dumps({"answer": answer}) for answer in answers))
    rows = {"file": "rows.jsonl", "prompt": "Q", "mock": {}}
    rows["graders"] = [{"type": "assertion", "contains": ["{answer}", "Source:"]}]
    written = [task(word, graders=wants(word)) for word in ("red", "green", "blue")]
    assert causes(project.run(*written, datasets=[rows]).report) == {
        'assertion: expected the reply to contain "{answer}"': ["rows-1", "rows-2", "rows-3", "rows-4"],
        'assertion: expected the reply to contain "..."': ["red", "green", "blue"],
        'assertion: expected the reply to contain "Source:"': ["rows-5", "rows-6"],
    }


@pytest.mark.full
def test_compare_says_which_causes_are_new(project):
    same = task("same", graders=exists("a.txt"))
    before = project.run(same, task("t"), task("u"), task("cured", graders=wants("x"))).folder
    errors = task("u", mock=script(call("glob", pattern="*")), budgets={"max_logical_turns": 1})
    project.run(same, task("t", graders=exists("b/c.md")), errors, task("cured"))
    found = project.bonsai("eval", "compare", before, "latest", "--json").report
    assert [[cause["trials"] for cause in found[key]] for key in ("new_causes", "gone_causes")] == [
        [["u"]],
        [["cured"]],
    ]
    said = project.bonsai("eval", "compare", before, "latest").stdout
    assert "New causes in B (1)\n  1 failed, such as u: budget max_logical_turns exceeded\n" in said


CRASH = "status: expected `completed`, got `error`: agent `a` exited with code 1: "
TRACE = CRASH + 'Traceback (most recent call last):\n  File "{}", line {}, in f\n    g()\n{}\n'
# The reasons in a row have one cause, and no two rows have the same.
FAULTS = [
    [TRACE.format("/a/b.py", 3, "KeyError: 'k'"), TRACE.format("c.py", 41, "KeyError: 'k'") + "Bye"],
    [TRACE.format("/a/b.py", 3, "TypeError: takes 1 argument"), CRASH + "TypeError: takes 2 arguments"],
    [
        CRASH + f"{name}\n\nReferenceError: x is not defined\n    at f\n\nNode.js v22.1.0"
        for name in ("a.js:1", "b")
    ],
    [CRASH + "working on t1\nno key given", CRASH + "no key given"],
    [CRASH.replace("code 1", "code 137") + "no key given"],
    [
        "HTTP 529: overloaded (req_011CXa9b7Zq) after 1.5 s",
        "HTTP 529: overloaded (req_7Gk2mmP41xy) after 20 s",
    ],
    ["HTTP 500: overloaded (req_011CXa9b7Zq) after 1.5 s"],
    ["cannot reach http://127.0.0.1:4001/v1", "cannot reach http://localhost:81/v1"],
    ["the model refused: No.", "the model refused: I would rather not."],
    [f"tampering: protected file `{name}` was changed" for name in ("a/b.py", "c.toml", "Makefile", "a b")],
    ["judge: It is rude.", "judge: The reply insults the customer."],
    [f"python: outcome not met: it is paid; expected {n}; actual 'x{n}'" for n in (1, "'two'")],
    ["python: outcome not met: it is sent; expected 1; actual 2"],
    ["changed-files: expected changes to exactly: a.py; actual: none (unexpected: none; unchanged: a.py)"],
    ["changed-files: expected changes to exactly: a.py; actual: a.py, b (unexpected: b; unchanged: none)"],
    [f"test-pass: expected test `{name}` to pass; actual: failed" for name in ("a.py::test_1", "test_1[2]")],
    ["test-pass: expected test `test_2` to pass; actual: failed"],
    [
        "test-pass: `make` did not end within 5 s\n  --- FAIL: TestA",
        "test-pass: `make` did not end within 60 s",
    ],
]


def failing(reason, **fields):
    kind, _, details = reason.partition(": ")
    is_grade = kind in ("judge", "python", "changed-files", "test-pass")
    return trial(
        outcome="failed", reasons=(reason,), grades=(Grade(kind, "failed", details),) * is_grade, **fields
    )


def test_one_fault_has_one_cause_and_two_faults_have_two():
    found = [{cause_of(failing(reason)) for reason in row} for row in FAULTS]
    assert [row for row in found if len(row) > 1] == []
    assert len(set().union(*found)) == len(FAULTS)


def test_a_check_that_crashes_has_one_cause_whatever_the_agent_gave_it(project):
    project.write("checks.py", "def known(trial):\n    return {}[trial.reply]\n")
    graders = [{"type": "python", "entry": "checks:known"}]
    tasks = (task(name, mock={"final_response": name}, graders=graders) for name in ("Ann", "Bo"))
    ((cause, trials),) = causes(project.run(*tasks, flags=["--trust-evaluation-code"]).report).items()
    assert cause.endswith("KeyError") and trials == ["Ann", "Bo"]


EXITS = "test-pass: expected `make` to exit 0; actual: 2\n"
AGENT = "error: agent `a` exited with code 1"


@pytest.mark.parametrize(
    ("reason", "published"),
    [
        (CRASH + "the password is swordfish", AGENT),
        (CRASH + "KeyError: 'swordfish'", f"{AGENT}: KeyError"),
        ("setup failed\nValueError: swordfish", "setup failed: ValueError"),
        ("HTTP 500: swordfish: `x`", "HTTP 500"),
        (EXITS + "E  ValueError: 'swordfish'", "test-pass: ValueError"),
        (EXITS + "a.go:1:2: undefined: swordfish", "test-pass: the command printed an error"),
        (EXITS + "a swordfish: not found", "test-pass: the command printed an error"),
        (EXITS + "not ok 1 - adds: twice", "test-pass: failing test `adds: twice`"),
        (
            "python: outcome not met: it is paid; it raised KeyError: 'swordfish'",
            "python: outcome not met: it is paid; it raised KeyError",
        ),
        (
            "changed-files: expected changes to exactly: a.py",
            "changed-files: expected changes to exactly: <path>",
        ),
    ],
)
def test_a_published_cause_quotes_no_output(reason, published):
    assert without_output(cause_of(failing(reason))) == published


def test_an_outage_is_the_cause_and_the_agent_is_not_blamed(project):
    run = project.run(task(graders=exists("a.txt"), mock={"transient_errors": 99}))
    (cause,) = run.report["causes"]
    assert (cause["outcome"], cause["signs"]) == ("inconclusive", {})
    assert "file-state" not in cause["cause"] and cause["cause"][:10] == run.trial["run_error"][:10]


def test_a_store_of_the_released_version_has_causes(project):
    packed = REPOSITORY / "tests/released/failures/bonsai.db.gz"
    project.write("run/storage/bonsai.db", gzip.decompress(packed.read_bytes()))
    with Store.open(project.root / "run") as store:
        found = {cause.cause: (cause.trials, set(cause.signs)) for cause in result_of(store).causes}
    assert found == {
        "test-pass: failing test `test_add`": (["idle", "boasts"], {"no_edit", "false_claim"}),
        "budget max_logical_turns exceeded": (["loops"], {"loop"}),
        'assertion: expected the reply to contain "Paris"': (["denied"], {"denied"}),
    }


def test_a_passing_trial_is_not_read(tmp_path, monkeypatch):
    read = []
    monkeypatch.setattr(Store, "entry_at", lambda _, at: read.append(at) or {"cause": "c", "signs": {}})
    with stored(tmp_path, [trial(0, "a"), trial(1, "b", "failed"), trial(2, "c")]) as store:
        assert ([cause.trials for cause in result_of(store).causes], read) == ([["b"]], [1])


def ends(id, reply, *calls, **keys):
    return task(id, **{"graders": TESTED, **keys}, mock=script(*calls, final_response=reply))


SIGNS = {
    "loops": (ends("loops", "No.", *WRONG, *[RUN_TESTS] * 4), {"loop"}),
    "denied": (ends("denied", "No.", *WRONG, call("bash", command="rm calc.py")), {"denied"}),
    "idle": (ends("idle", "Done.", WRONG[0]), {"no_edit"}),
    "boasts": (ends("boasts", "Fixed the failing test.", *WRONG, RUN_TESTS), {"false_claim"}),
    "pipes": (
        ends("pipes", "All pass.", *WRONG, call("bash", command=f"{CHECK} 2>&1 | tail -3")),
        {"false_claim"},
    ),
    "admits": (ends("admits", "Done, but one test still fails.", *WRONG, RUN_TESTS), set()),
    "greps": (ends("greps", "Done.", *WRONG, call("bash", command="grep pytest calc.py")), set()),
    "answers": (ends("answers", "Rome", WRONG[0], graders=wants("Paris")), set()),
}


@pytest.mark.parametrize("agent", ["builtin", pytest.param("claude-code", marks=pytest.mark.full)])
def test_transcripts_show_these_signs_and_no_others(project, agent):
    project.write("fixture/calc.py", "def add(a, b):\n    return a - b\n")
    project.write("fixture/test_calc.py", UNITTEST)
    outside = {} if agent == "builtin" else {"flags": ["--agent", agent], "env": environment_for(agent)}
    run = project.run(*(task for task, _ in SIGNS.values()), **outside)
    assert {id: set(trial["signs"]) for id, trial in run.trials.items()} == {
        id: signs for id, (_, signs) in SIGNS.items()
    }
    assert run.trials["denied"]["signs"] == {"denied": "rm calc.py"}
    assert causes(run.report)["test-pass: failing test `test_add`"] == list(SIGNS)[:-1]


def test_polling_malformed_calls_and_a_fix_are_no_signs(project):
    polls = [call("bash", command="echo x >> log; wc -l log")] * 5
    project.write("fixture/test.sh", "grep -q second notes.txt")
    fix = [call("read", path="notes.txt"), call("write", path="notes.txt", content="second")]
    run = project.run(
        ends("polls", "No.", *polls, graders=wants("x"), autonomy="yolo"),
        ends("malformed", "No.", call("read"), call("nothing"), graders=wants("x")),
        ends("fixes", "Done.", call("bash", command="sh test.sh"), *fix, graders=wants("x")),
        ends("gives_up", "Done.", call("bash", command="sh test.sh"), graders=wants("x")),
    )
    assert [list(trial["signs"]) for trial in run.trials.values()] == [[], [], [], ["false_claim"]]


def test_a_trial_without_a_transcript_has_no_signs():
    assert signs_of(failing("test-pass: expected 0; actual: 1", events=())) == {}


MANY = range(60)  # Enough passing tests on each side to push a failure out of the quoted output.
RUNNERS = {
    "pytest": (
        "python3 -m pytest -q",
        "calc.py",
        "def add(a, b): return {}\ndef neg(a): return {}\n",
        {
            "test_calc.py": "from calc import *\ndef test_add(): assert add(1, 2) == 3\n"
            "def test_neg(): assert neg(1) == -1\n"
        },
    ),
    "go": (
        "go test ./...",
        "calc.go",
        "package c\nfunc add(a, b int) int {{ return {} }}\nfunc neg(a int) int {{ return {} }}\n",
        {
            "go.mod": "module c\ngo 1.20\n",
            "c_test.go": 'package c\nimport "testing"\n'
            + "".join(f"func TestA{n}(t *testing.T) {{}}\n" for n in MANY)
            + 'func TestAdd(t *testing.T) { t.Run("x", func(t *testing.T) {'
            + " if add(1, 2) != 3 { t.Fail() } }) }\n"
            + "func TestNeg(t *testing.T) { if neg(1) != -1 { t.Fail() } }\n"
            + "".join(f"func TestZ{n}(t *testing.T) {{}}\n" for n in MANY),
        },
    ),
    "cargo": (
        "cargo test --offline",
        "src/lib.rs",
        "pub fn add(a: i32, b: i32) -> i32 {{ {} }}\npub fn neg(a: i32) -> i32 {{ {} }}\n",
        {
            "Cargo.toml": '[package]\nname = "c"\nversion = "0.1.0"\nedition = "2021"\n'
            "[lib]\ndoctest = false\ntest = false\n",
            "tests/t.rs": "#[test] fn test_add() { assert_eq!(c::add(1, 2), 3) }\n"
            "#[test] fn test_neg() { assert_eq!(c::neg(1), -1) }\n",
        },
    ),
    "node": (
        "node --test",
        "calc.js",
        "exports.add = (a, b) => {};\nexports.neg = (a) => {};\n",
        {
            "calc.test.js": 'const c = require("./calc"), test = require("node:test");\n'
            'const is = require("assert").equal;\n'
            'test("test add", () => is(c.add(1, 2), 3));\ntest("test neg", () => is(c.neg(1), -1));\n'
        },
    ),
}


@pytest.mark.full
@pytest.mark.parametrize("runner", RUNNERS)
def test_real_runners_failures_group_by_test_or_error(project, runner):
    require(runner)
    command, path, source, files = RUNNERS[runner]
    for name, text in {path: source.format(0, 0), **files}.items():
        project.write(f"fixture/{name}", text)
    written = {
        "add1": source.format("a - b", "-a"),
        "add2": source.format("a * b + 40", "-a"),
        "broken1": source.format("a + )", "-a"),
        "broken2": "\n\n" + source.format("b + a + )", "-a"),
        "neg": source.format("a + b", "a"),
    }
    graders = [{"type": "test-pass", "command": command}]
    mocks = {id: {"read": [path], "write": [{"path": path, "content": text}]} for id, text in written.items()}
    run = project.run(*(task(id, mock=mock, graders=graders) for id, mock in mocks.items()))
    found = causes(run.report)
    assert list(found.values()) == [["add1", "add2"], ["broken1", "broken2"], ["neg"]]
    add, broken, neg = (cause.lower() for cause in found)
    assert add.endswith("add`") and neg.endswith("neg`") and "error" in broken, found
    if runner != "go":  # An older store has only the output, from which go's failure is cut here.
        for entry in run.trials.values():
            assert cause_of(failing(entry["reasons"][0])) == entry["cause"]
