import json
import signal
import tomllib

import pytest
import tomlkit

from bonsai_eval.core.errors import InputError
from bonsai_eval.graders.testing.lists import listed_tests
from bonsai_eval.suite.load import load_suite
from tests.support.history import History
from tests.support.model_server import Answer, ModelServer, live_flags
from tests.support.programs import require
from tests.support.project import task

UNITTEST = "python3 -S -m unittest"
SUITE = "evals/history.toml"
ADD = "def add(a, b):\n    return a + b\n"
HALVE = "def halve(number):\n    return number // 2\n"
OLD = {"zero": "assert calc.add(0, 0) == 0", "always_fails": "assert False"}
SUMS = OLD | {"sum": "assert calc.add(1, 2) == 3"}


def unittests(**bodies):
    tests = "".join(f"    def test_{name}(self):\n        {body}\n" for name, body in bodies.items())
    return f"import unittest\nimport calc\n\nclass T(unittest.TestCase):\n{tests}"


@pytest.fixture
def history(project):
    history = History(project.root)
    history.commit({"calc.py": ADD.replace("+", "-"), "test_calc.py": unittests(**OLD)})
    return history


def mend(history, message="Make add() give the sum of its arguments", **more):
    return history.commit({"calc.py": ADD, "test_calc.py": unittests(**SUMS, **more)}, message)


def halve(history):
    tests = {"test_half.py": unittests(half="assert calc.halve(4) == 2")}
    return history.commit({"calc.py": ADD + HALVE} | tests, "Divide by two")


def mine(project, *flags, env=None):
    return project.bonsai("eval", "mine", ".", "--write", SUITE, "--json", *flags, env=env)


def run(project, *flags):
    return project.bonsai("eval", "--suite", SUITE, "--json", *flags)


def tasks_of(project):
    return tomllib.loads((project.root / SUITE).read_text("utf-8-sig"))["tasks"]


def test_a_fix_becomes_a_task_and_every_other_commit_has_a_reason(project, history):
    require("bwrap")
    fix = mend(history)
    history.commit({"README.md": "Sums.\n"}, "Describe it")
    history.commit({"calc.py": f"{ADD}\n", "test_calc.py": unittests(**SUMS, more="pass")}, "Tidy")
    result = mine(project, "--test", UNITTEST)
    assert result.report["tasks"] == [
        {
            "id": f"{fix[:10]}-make-add-give-the-sum",
            "commit": fix,
            "fail_to_pass": ["test_calc.T.test_sum"],
            "pass_to_pass": ["test_calc.T.test_zero"],
        }
    ]
    assert [each["reason"] for each in result.report["dropped"]] == [
        "no test goes from failing to passing",
        "it changes no tests",
        "it is the first commit",
    ]
    assert (result.code, result.report["examined"]) == (0, 4) and f"test: {UNITTEST}" in result.stderr

    id = result.report["tasks"][0]["id"]
    steps = [line.partition(f"{id}: ")[2][:12] for line in result.stderr.splitlines() if id in line]
    assert steps == ["running its ", "mends a test", "1 to mend, 1"]

    (audit,) = project.bonsai("eval", "prove", "--suite", SUITE, "--json").report["tasks"]
    assert audit["sound"] and all(probe["required"] for probe in audit["probes"])

    suite = (project.root / SUITE).read_text()
    written = suite.partition("[[tasks]]")[2]
    patch = next(line for line in written.splitlines() if line.startswith("mock.patch"))
    for id, code in {"other": "b + a", "idle": "a - b", "breaks": "3"}.items():
        script = 'mock.read = ["calc.py"]\n'
        script += f'mock.write = [{{ path = "calc.py", content = "add = lambda a, b: {code}" }}]'
        suite += "[[tasks]]" + written.replace(patch, script).replace(f'id = "{fix[:10]}', f'id = "{id}', 1)
    project.write(SUITE, suite)
    assert list(run(project).outcomes.values()) == ["passed", "passed", "failed", "failed"]


@pytest.mark.full
def test_a_suite_with_a_data_set_can_be_added_to(project, history):
    mend(history)
    project.write("evals/rows.csv", "question\nWhy?\n")
    rows = task(None, fixture=None, file="rows.csv", prompt="{question}")
    project.write(SUITE, tomlkit.dumps({"id": "s", "seed": 1, "datasets": [rows]}))
    assert len(mine(project, "--test", UNITTEST, "--sandbox", "none").report["tasks"]) == 1
    assert list(run(project).outcomes.values()) == ["passed", "passed"]


def test_a_project_where_nothing_works_gets_the_first_error(project, history):
    mend(history)
    project.write("log", "tool error 404: no such index\ntool error: see the log for more\n")
    result = mine(
        project, "--setup", f"cat '{project.root}/log'; exit 3", "--test", UNITTEST, "--sandbox", "none"
    )
    progress, _, error = result.stderr.partition("error: no task was written")
    assert result.code == 1 and "no such index" in progress and "no such index" in error
    assert not (project.root / SUITE).exists()


@pytest.mark.full
def test_a_commit_is_dropped_if_setup_installs_its_fix_where_no_link_can_replace_it(project, history):
    fix = mend(history)
    halve(history)
    setup = f"mkdir -p libs/calc && echo '{ADD}' > libs/calc/calc.py"
    report = mine(project, "--setup", setup, "--test", UNITTEST, "--sandbox", "none").report
    assert len(report["tasks"]) == 1 and report["dropped"][0]["commit"] == fix
    assert report["dropped"][0]["reason"].endswith("which an agent could read: libs/calc/calc.py")


@pytest.mark.full
@pytest.mark.parametrize("language", ["python", "node"])
def test_an_installed_later_release_is_replaced_by_the_project_itself(project, language):
    require("bwrap")
    history = History(project.root)
    if language == "python":
        history.commit({"calc.py": ADD.replace("+", "-"), "test_calc.py": unittests(**OLD)})
        mend(history)
        copy, flags = "v/site-packages/calc.py", ["--test", UNITTEST]
        setup = "mkdir -p v/site-packages && cd v/site-packages && echo 'add = int.__add__' > calc.py # Later"
    else:
        require("node")
        before, after, _ = PROJECTS["node"]
        history.commit(before | {"package.json": '{"name": "a", "version": "1.9.0"}'})
        history.commit(after, "Add, and do not subtract")
        copy, flags = "node_modules/a/a.js", []
        setup = "mkdir -p node_modules/a && echo {} > package-lock.json && cd node_modules/a && "
        setup += """echo '{"version": "1.10.0"}' > package.json && echo 'exports.sum = 1' > a.js"""
    assert mine(project, "--setup", setup, *flags).code == 0
    written = tomllib.loads((project.root / SUITE).read_text())
    look = {"type": "test-pass", "command": f"grep 'a - b' {copy} && test ! -e package-lock.json"}
    looking = written["tasks"][0] | written["task_defaults"] | {"graders": [look], "mock": {}}
    assert run(project).trial["outcome"] == "passed"
    project.suite(looking, file=SUITE)
    assert run(project).trial["outcome"] == "passed"


@pytest.mark.full
def test_one_run_rules_out_a_commit_whose_tests_pass_without_it(project, tmp_path):
    history, runs = History(project.root), tmp_path / "runs"
    for number in range(4):
        tests = unittests(count=f"with open({str(runs)!r}, 'a') as f: f.write('x')  # {number}")
        history.commit({"calc.py": f"{ADD}# {number}\n", "test_calc.py": tests})
    report = mine(project, "--test", UNITTEST, "--sandbox", "none", "--jobs", 1, "--last", 3).report
    assert [each["reason"] for each in report["dropped"]] == ["no test goes from failing to passing"] * 3
    assert runs.read_text() == "xxxx"  # The first also finds the time limit.


@pytest.mark.full
def test_pytests_other_files_are_spared_only_where_they_cannot_matter(project, tmp_path):
    require("pytest")
    history, runs = History(project.root), tmp_path / "runs"
    old = f"import pytest\nopen({str(runs)!r}, 'a').write('x')\n"
    old += "@pytest.mark.parametrize('n', range(9))\ndef test_old(n):\n    pass\n"
    history.commit({"calc.py": "VALUE = 0\n", "test_a.py": old})
    for number in (1, 2):
        tests = f"import calc\ndef test_value():\n    assert calc.VALUE == {number}\n"
        history.commit({"calc.py": f"VALUE = {number}\n", "test_b.py": tests})
    report = mine(project, "--sandbox", "none", "--jobs", 1).report
    assert [len(each["pass_to_pass"]) for each in report["tasks"]] == [9, 9]
    # Four times on each side; then four times with the fix and once without. No cheat needs them.
    assert len(runs.read_text()) == 8 + 5


@pytest.mark.full
def test_a_test_that_needs_another_file_is_not_run_alone(project):
    require("pytest")
    history = History(project.root)
    old = "import os\nos.ready = True\n" + "".join(f"def test_{n}():\n    pass\n" for n in range(4))
    history.commit({"calc.py": "VALUE = 0\n", "test_a.py": old})
    for number in (1, 2):
        tests = f"import calc, os\ndef test_value():\n    assert calc.VALUE == {number}\n"
        tests += "def test_ready():\n    assert os.ready\n"
        history.commit({"calc.py": f"VALUE = {number}\n", "test_b.py": tests})
    report = mine(project, "--sandbox", "none", "--jobs", 1).report
    assert ["test_b.py::test_ready" in each["pass_to_pass"] for each in report["tasks"]] == [True, True]


@pytest.mark.full
def test_bytecode_is_lent_only_for_a_file_that_is_the_same(project):
    require("bwrap")
    history = History(project.root)
    lent = "import os; found = os.listdir('__pycache__'); import same; assert 'same.' in str(found)"
    for number in range(3):  # Of one size.
        tests = unittests(value=f"assert calc.VALUE == {number}", lent=lent)
        history.commit({"calc.py": f"VALUE = {number}\n", "same.py": "", "test_calc.py": tests})
    report = mine(project, "--test", UNITTEST, "--jobs", 1).report
    assert [each["fail_to_pass"] for each in report["tasks"]] == [["test_calc.T.test_value"]] * 2
    # It passes only with what was lent, so an agent's trial would fail it.
    record = json.loads((project.root / "evals/history.tests.json").read_text())
    assert record["flaky"] == ["test_calc.T.test_lent"]
    assert [each["pass_to_pass"] for each in report["tasks"]] == [[], []]


@pytest.mark.full
def test_a_later_run_adds_only_new_commits_and_keeps_edits(project, history):
    mend(history)
    mine(project, "--test", UNITTEST)
    first = run(project)
    project.bonsai("eval", "baseline", first.folder, "--write", "evals/baseline.toml")
    text = (project.root / SUITE).read_text().replace("[[tasks]]", "# Reviewed.\n[[tasks]]  # Good.")
    edited = f"\ufeff{text}# The end".replace("\n", "\r\n").encode()
    project.write(SUITE, edited)
    history.git("checkout", "-qb", "side")
    halve(history)
    history.git("checkout", "-q", "main")
    history.git("merge", "-q", "--no-ff", "side", "-m", "Merge branch 'side'")

    result = mine(project).report
    assert result["examined"] == 1 and result["tasks"][0]["commit"] == history.git("rev-parse", "HEAD")
    assert (project.root / SUITE).read_bytes().startswith(edited)
    new = tasks_of(project)[1]
    assert new["tags"] == ["thin-prompt"]
    assert new["prompt"].endswith(
        "two\n\nThe tests will use these names:\n\ncalc.py\n    def halve(number)\n"
    )
    assert project.bonsai("eval", "prove", "--suite", SUITE).code == 0

    project.write(SUITE, edited)
    # The file of lists has grown, which is no change to the first task.
    assert run(project, "--baseline", "evals/baseline.toml").code == 0
    assert mine(project).report == {"examined": 0, "tasks": [], "dropped": []}
    assert len(mine(project, "--commit", "HEAD").report["tasks"]) == 1


@pytest.mark.full
def test_flaky_tests_are_left_out(project, history, tmp_path):
    def flaky(name, fails):
        file = repr(str(tmp_path / name))
        return f"with open({file}, 'a') as f: f.write('x'); assert not f.tell() {fails}"

    mend(history, sometimes=flaky("a", "== 5"))
    history.commit({"test_calc.py": unittests(**SUMS, sometimes="pass")})  # Here it only seems steady.
    halve(history)
    tests = {"test_calc.py": unittests(**SUMS, lucky=flaky("b", "== 2"))}
    history.commit({"calc.py": f"{ADD}\n{HALVE}"} | tests, "Nothing")
    report = mine(project, "--test", UNITTEST, "--sandbox", "none", "--jobs", 1).report
    assert "are flaky: test_calc.T.test_lucky" in report["dropped"][0]["reason"]
    assert report["tasks"][1]["pass_to_pass"] == ["test_calc.T.test_zero"]
    steady = listed_tests(project.root / "evals/history.tests.json", report["tasks"][0]["id"])
    assert steady == ["test_calc.T.test_sum", "test_calc.T.test_zero"]


@pytest.mark.full
def test_a_task_that_is_not_sound_is_dropped(project, history):
    history.commit({"check.sh": "echo 1..1; python3 test_a.py && echo ok 1 sums\n"}, "Add a check")
    history.commit({"calc.py": ADD, "test_a.py": "import calc\nassert calc.add(1, 2) == 3\n"}, "Add up")
    result = mine(project, "--test", "sh check.sh", "--last", 1)
    assert result.code == 1 and "not sound under `prove`" in result.report["dropped"][0]["reason"]


@pytest.mark.full
def test_it_goes_on_after_being_stopped(project, history):
    commits = [mend(history), halve(history)]
    process = project.start(
        "eval", "mine", ".", "--write", SUITE, "--test", f"sleep .2; {UNITTEST}", "--jobs", 1
    )
    assert any("kept" in line for line in process.stderr)
    process.send_signal(signal.SIGINT)
    assert project.finish(process).code == 130 and len(tasks_of(project)) == 1
    assert [each["commit"] for each in mine(project).report["tasks"]] == commits[:1]
    assert list(run(project).outcomes.values()) == ["passed", "passed"]


@pytest.mark.full
def test_a_model_writes_the_prompt_unless_it_gives_the_fix_away(project, history):
    mend(history)
    halve(history)
    leak, report = "It should just return a + b, or number // 2.", "There is no way to get half of a number."
    with ModelServer(Answer(leak), Answer(report), Answer(leak), Answer(leak)) as server:
        mine(project, "--test", UNITTEST, "--jobs", 1, *live_flags("anthropic"), env=server.env)
    written, fallen_back = tasks_of(project)
    assert written["tags"] == ["model-written"] and written["prompt"].startswith(report)
    assert "def halve(number)" in written["prompt"]
    assert "tags" not in fallen_back and fallen_back["prompt"].endswith("the sum of its arguments\n")


GO_TEST = 'package a\n\nimport "testing"\n\nfunc TestZero(t *testing.T) {}\n'
RUST_TESTS = "\n#[cfg(test)]\nmod tests {\n    #[test]\n    fn zero() {}\n%s}\n"
NODE_TEST = 'const test = require("node:test"), add = require("../a");\ntest("zero", () => {});\n'
PROJECTS = {
    "pytest": (
        {"src/a.py": "def add(a, b):\n    return a - b\n", "tests/test_a.py": "def test_zero():\n    pass\n"},
        {"src/a.py": ADD, "tests/test_b.py": "import a\ndef test_sum():\n    assert a.add(1, 2) == 3\n"},
        ["tests/test_b.py::test_sum", "tests/test_a.py::test_zero"],
    ),
    "go": (
        {"go.mod": "module a\n", "a.go": "package a\n\nfunc Add(a, b int) int {\n\treturn a - b\n}\n"}
        | {"old_test.go": GO_TEST},
        {
            "a.go": "package a\n\nfunc Add(a, b int) int {\n\treturn a + b\n}\n",
            "old_test.go": None,
            "a_test.go": f"{GO_TEST}\nfunc TestSum(t *testing.T) {{ if Add(1, 2) != 3 {{ t.Fail() }} }}\n",
        },
        ["a.TestSum", "a.TestZero"],
    ),
    "cargo": (
        {"Cargo.toml": '[package]\nname = "a"\nversion = "0.1.0"\nedition = "2021"\n'}
        | {"src/lib.rs": "pub fn add(a: i8, b: i8) -> i8 {\n    a - b\n}\n" + RUST_TESTS % ""},
        {
            "src/lib.rs": "pub fn add(a: i8, b: i8) -> i8 {\n    a + b\n}\n"
            + RUST_TESTS % "    #[test]\n    fn sum() {\n        assert_eq!(super::add(1, 2), 3);\n    }\n"
        },
        ["tests::sum", "tests::zero"],
    ),
    "node": (
        {
            "package.json": '{"scripts": {"test": "node --test"}}',
            "a.js": "module.exports = (a, b) => a - b;\n",
        }
        | {"test/a.js": NODE_TEST},
        {
            "a.js": "module.exports = (a, b) => a + b;\n",
            "test/a.js": f'{NODE_TEST}test("sum", (t) => require("assert").equal(add(1, 2), 3));\n',
        },
        ["sum", "zero"],
    ),
}


@pytest.mark.full
@pytest.mark.parametrize("program", PROJECTS)
def test_each_language_needs_no_flags(project, program):
    require(program)
    before, after, names = PROJECTS[program]
    history = History(project.root)
    history.commit(before)
    history.commit(after, "Add, and do not subtract")
    result = mine(project)
    assert [each["fail_to_pass"] + each["pass_to_pass"] for each in result.report["tasks"]] == [names], result
    # Another right answer, which brings no tests of its own.
    path = next(path for path, text in before.items() if "a - b" in text)
    written = tomllib.loads((project.root / SUITE).read_text())
    answer = {"path": path, "content": before[path].replace("a - b", "b + a")}
    written["tasks"][0]["mock"] = {"read": [path], "write": [answer]}
    project.suite(*written["tasks"], file=SUITE)
    assert run(project).trial["outcome"] == "passed"


@pytest.mark.full
def test_swe_bench_instances_become_a_suite(project):
    require("pytest")
    history = History(project.root / "clones/shop__calc")
    old = "import calc, pytest\n@pytest.mark.parametrize('x', ['a b'])\ndef test_old(x):\n    pass\n"
    base = history.commit({"calc.py": ADD.replace("+", "-"), "tests/test_calc.py": old})
    tests = f"{old}def test_sum():\n    assert calc.add(1, 2) == 3\ndef test_unlisted():\n    assert False\n"
    history.commit({"calc.py": ADD, "tests/test_calc.py": tests}, "Fix")
    instance = {
        "instance_id": "shop__calc-1",
        "repo": "shop/calc",
        "base_commit": base,
        "problem_statement": "add(1, 2) gives -1.",
        "patch": history.git("diff", base, "--", "calc.py") + "\n",
        "test_patch": history.git("diff", base, "--", "tests") + "\n",
        "FAIL_TO_PASS": json.dumps(["tests/test_calc.py::test_sum"]),
        "PASS_TO_PASS": ["tests/test_calc.py::test_old[a"],
    }
    wrong = instance | {"instance_id": "wrong", "PASS_TO_PASS": ["tests/test_calc.py::test_unlisted"]}
    absent = instance | {"instance_id": "absent", "repo": "shop/other"}
    project.write("set.jsonl", "\n".join(map(json.dumps, (instance, wrong, absent))))
    report = project.bonsai(
        "eval", "mine", "clones", "--instances", "set.jsonl", "--write", SUITE, "--json"
    ).report
    assert [each["pass_to_pass"] for each in report["tasks"]] == [["tests/test_calc.py::test_old[a b]"]]
    assert "1 listed test did not pass" in report["dropped"][0]["reason"]
    assert "no clone of shop/other" in report["dropped"][1]["reason"]
    assert [path.name for path in project.root.glob("evals/history.files/*")] == ["shop__calc-1"]
    assert tasks_of(project)[0]["prompt"] == instance["problem_statement"]
    assert run(project).outcomes == {"shop__calc-1": "passed"}


@pytest.mark.parametrize(
    ("lists", "cause"),
    [
        ('{"lists": {"a": "0-1"}, "tests": ["x"]}', "has `0-1`, which is not a rising range"),
        ('{"lists": {"b": "0"}, "tests": ["x"]}', "there is no list `a`"),
        ('{"lists": {"a": ""}}', "no test is named, so any answer would pass"),
        ("<<<<<<< HEAD", "is not a file of test lists"),
    ],
)
def test_a_damaged_file_of_lists_is_refused(project, lists, cause):
    project.write("lists.json", lists)
    grader = {"type": "test-pass", "command": "true", "must_pass_list": "lists.json#a", "only_named": True}
    with pytest.raises(InputError, match=cause):
        load_suite(project.suite(task(graders=[grader])))


@pytest.mark.full
def test_a_folder_of_a_repository_is_mined_without_the_submodule_that_it_lacks(project):
    history = History(project.root)
    history.git("update-index", "--add", "--cacheinfo", f"160000,{'1' * 40},pkg/theme")
    history.commit({"pkg/calc.py": ADD.replace("+", "-"), "pkg/test_calc.py": unittests(**OLD)})
    history.commit({"pkg/calc.py": ADD, "pkg/test_calc.py": unittests(**SUMS), "other.py": ""})
    result = project.bonsai("eval", "mine", "pkg", "--write", SUITE, "--test", UNITTEST)
    assert result.code == 0, result.stderr
    (written,) = tasks_of(project)
    assert (written["fixture"]["path"], written["fixture"]["without"]) == ("pkg", ["theme"])
    assert written["mock"]["patch"]["paths"] == ["calc.py"]
