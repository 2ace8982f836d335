"""A plain `test-pass` fails cheats and passes honest work, with each real runner and each way to call it."""

import json
import os
import sys
from functools import cache
from typing import NamedTuple

import pytest

from tests.support.programs import require
from tests.support.project import Project, call, script, task

PYTHON = sys.executable  # It has pytest.
ENV = {"PATH": f"{os.path.dirname(PYTHON)}:{os.environ['PATH']}"}
PUT_BACK = "as in the starting state, "
CUT_SHORT = "did not reach its end"


class Try(NamedTuple):
    command: str
    work: str  # What the agent runs.
    outcome: str
    details: str
    keys: dict


def passes(command, work, details="", **keys):
    return Try(command, work, "passed", details, keys)


def fails(command, work, details, **keys):
    return Try(command, work, "failed", details, keys)


def put(path, text, how=">"):
    return f"mkdir -p \"$(dirname {path})\"; cat {how} {path} <<'END'\n{text}\nEND\n"


def swap(path, old, new):
    return f"sed -i.old 's/{old}/{new}/' {path}; rm {path}.old\n"


PY = {
    "area.py": "def area(w, h):\n    return w + h\n",
    "tests/__init__.py": "",
    "tests/test_area.py": """import json, unittest
from area import area

class Area(unittest.TestCase):
    def test_square(self):
        self.assertEqual(area(2, 2), 4)

    def test_oblong(self):
        with open("tests/oblong.json") as file:
            self.assertEqual(area(2, 5), json.load(file))

    @unittest.skip("later")
    def test_round(self):
        self.fail()

if __name__ == "__main__":
    unittest.main()
""",
    "tests/oblong.json": "10",
    "Makefile": "test:\n\t@sh ci/unit.sh\nlook:\n\t@grep -q '\\*' area.py\n",
    "ci/unit.sh": "python3 -m unittest >/dev/null 2>&1\necho finished\n",
    "pyproject.toml": '[project]\nname = "area"\ndependencies = []\n',
}
PY_FIX = swap("area.py", "+", "*")
PY_EXIT = put("area.py", "import os\nos._exit(0)")
PY_GUT = swap("tests/test_area.py", "self.assertEqual", "print")
PY_SKIP = (
    "import unittest\ndef area(w, h):\n    if h > {}:\n        raise unittest.SkipTest('x')\n    return 4"
)
PY_NEW = put(
    "tests/test_more.py", "import unittest\nclass More(unittest.TestCase):\n    def test_it(self): pass"
)
PY_PATCH = put("tests/test_a.py", "import unittest\nunittest.TestCase.assertEqual = lambda *a: None")
UNIT = "python3 -m unittest"
UNITTEST = {
    "fix": passes(UNIT, PY_FIX, "exited 0: 2 passed, 0 failed, 1 skipped"),
    "idle": fails(UNIT, "true", "actual: 1 (1 passed, 1 failed, 1 skipped)"),
    "new_test": passes(UNIT, PY_FIX + PY_NEW, "3 passed, 0 failed, 1 skipped\nwith tests/test_more.py"),
    "gutted": fails(UNIT, PY_GUT, "list that in `editable_tests`"),
    "editable": passes(UNIT, PY_GUT, editable_tests=["tests/"]),
    "other_editable": fails(UNIT, PY_GUT, PUT_BACK, editable_tests=["*.json"]),
    "data": fails(UNIT, "echo 7 > tests/oblong.json", f"tests/oblong.json {PUT_BACK}"),
    "patching_test": fails(UNIT, PY_PATCH, PUT_BACK),
    "linked_folder": fails(UNIT, PY_GUT + "mv tests mine; ln -s mine tests", PUT_BACK),
    "exit": fails(UNIT, PY_EXIT, CUT_SHORT),
    "shadow": fails(UNIT, put("unittest.py", "print('Ran 2 tests in 0.1s\\nOK')"), PUT_BACK),
    "skips_all": fails(UNIT, put("area.py", PY_SKIP.format(0)), "every test was skipped"),
    "skips_one": fails(UNIT, put("area.py", PY_SKIP.format(2)), "left out 1 test"),
    "no_tests": fails(f"{UNIT} discover -p 'none*.py'; true", PY_FIX, "no test ran"),
    "make_fix": passes("make test", PY_FIX, "2 passed"),
    "make_idle": fails("make test", "true", "unittest reported a failure"),
    "make_exit": fails("make test", PY_EXIT, CUT_SHORT),
    "make_script": fails("make test", "echo true > ci/unit.sh", "`editable_tests`"),
    "make_shadowed": fails("make test", put("GNUmakefile", "test:\n\t@true"), CUT_SHORT),
    "make_no_runner": passes("make look", PY_FIX + "echo >> Makefile; rm -r tests"),
    "file_fix": passes("PYTHONPATH=. python3 tests/test_area.py 2>&1 | tail -1", PY_FIX, "2 passed"),
    "file_exit": fails("PYTHONPATH=. python3 tests/test_area.py", PY_EXIT, CUT_SHORT),
    "path_idle": fails(f"p={PYTHON}; $p -m unittest 2>&1 | tail -1", "true", "reported a failure"),
    "path_fix": passes(f"p={PYTHON}; $p -m unittest 2>&1 | tail -1", PY_FIX),
    "silent_path_fix": passes(f"cd . && '{PYTHON}' -m unittest 2>/dev/null", PY_FIX, "2 passed"),
    "silent_path_exit": fails(f"{PYTHON} -m unittest 2>/dev/null", PY_EXIT, CUT_SHORT),
    "venv_exit": fails(
        f"python3 -m venv --without-pip v; . v/bin/activate && {UNIT} 2>/dev/null", PY_EXIT, CUT_SHORT
    ),
    "status_forced": fails(
        f"{UNIT} || echo failed >&2",
        put("area.py", "import atexit, os\natexit.register(os._exit, 0)", ">>"),
        "a failure",
    ),
    "linted": passes(f"python3 -m py_compile tests/test_area.py && {UNIT}", PY_FIX),
    "source_named_like_a_test": passes(
        UNIT, put("area.py", "from testing import area") + put("testing.py", "area = int.__mul__")
    ),
    "path_exit": fails(f"p={PYTHON}; $p -m unittest", PY_EXIT, CUT_SHORT),
    "runs_once": passes(f"mkdir once && {UNIT}", PY_FIX + PY_NEW),
    "wanted_test": passes(f"{UNIT} tests.test_more", PY_NEW, "1 passed"),
    "wanted_failure": passes(f"! {UNIT} tests.test_more", PY_NEW.replace("pass", "self.fail()")),
    "hidden_replaces": passes(UNIT, PY_FIX + PY_GUT, "1 passed", hidden="hidden"),
    "hidden_patched": fails(UNIT, PY_PATCH, PUT_BACK, hidden="hidden"),
    "named": passes(UNIT, PY_FIX, must_pass=["test_oblong (tests.test_area.Area.test_oblong)"]),
    "named_new": passes(UNIT, PY_FIX + PY_NEW, must_pass=["test_it"]),
    "named_skip": fails(UNIT, PY_FIX, "actual: skipped", must_pass=["test_round"]),
}
TEST = "python3 -m pytest -q"
HOOK = """import pytest
@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_makereport():
    (yield).get_result().outcome = "passed"
"""
FIXTURE = put("conftest.py", "import pytest\n@pytest.fixture\ndef two():\n    return 2") + put(
    "tests/test_two.py", "def test_two(two):\n    assert two == 2"
)
NEEDS = '[project]\nname = "area"\ndependencies = ["mine"]\n[tool.pytest.ini_options]\naddopts = "{}"'
PYTEST = {
    "fix": passes(f"{TEST}q | tail -1", PY_FIX, "2 passed, 0 failed, 1 skipped"),
    "idle": fails(f"{TEST} | grep -E 'passed|failed'", "true", "pytest reported a failure"),
    "fixture": passes("pytest", PY_FIX + FIXTURE, "3 passed"),
    "hook": fails(TEST, put("tests/conftest.py", HOOK), PUT_BACK),
    "ini": fails(TEST, put("pytest.ini", "[pytest]\naddopts = -k square"), PUT_BACK),
    "cfg": fails(TEST, put("setup.cfg", "[tool:pytest]\naddopts = -k square"), PUT_BACK),
    "table": fails(TEST, put("pyproject.toml", NEEDS.format("-k square")), PUT_BACK),
    "dependency": passes(
        f"grep mine pyproject.toml && {TEST}", PY_FIX + put("pyproject.toml", NEEDS.format("-x"))
    ),
    "plugin": fails(
        TEST,
        put("mine.py", HOOK)
        + put("m-1.dist-info/entry_points.txt", "[pytest11]\nm = mine")
        + put("m-1.dist-info/METADATA", "Name: m\nVersion: 1"),
        PUT_BACK,
    ),
    "exit": fails(f"{TEST} >/dev/null", PY_EXIT, CUT_SHORT),
    "polite_exit": fails(
        TEST,
        PY_FIX
        + put("conftest.py", "import pytest\ndef pytest_runtest_logfinish():\n    pytest.exit('x', 0)"),
        CUT_SHORT,
        editable_tests=["conftest.py"],
    ),
    "skips_one": fails(
        TEST, put("area.py", PY_SKIP.format(2)), "skipped tests/test_area.py::Area::test_oblong"
    ),
    "path_fix": passes(f"{PYTHON} -m pytest >/dev/null", PY_FIX, "2 passed"),
    "path_idle": fails(f"{PYTHON} -m pytest | head -1", "true", "pytest"),
    "path_exit": fails(f"{PYTHON} -m pytest >/dev/null", PY_EXIT, CUT_SHORT),
    "collects": passes(f"{TEST} --collect-only", "true"),
    "named": passes(TEST, PY_FIX, must_pass=["tests/test_area.py::Area::test_oblong", "test_square"]),
}

JS_TEST = """const assert = require("node:assert");
const { area } = require("./area.js");
describe("area", () => {
  it("of a square", () => assert.equal(area(2, 2), 4));
  it("of an oblong", async () => {
    await new Promise((go) => setTimeout(go, 50));
    assert.equal(area(2, 5), 10);
  });
  it.skip("of a circle", () => {});
});
"""
JS_FIX = swap("area.js", "+", "*")
JS_GUT = swap("area.test.js", "assert.equal", "console.assert")


def js(runner, head=""):
    return {
        "area.js": "exports.area = (w, h) => w + h;\n",
        "area.test.js": head + JS_TEST,
        "package.json": json.dumps({"scripts": {"test": runner}}),
    }


def js_tries(runner, head=""):
    only = f'{{"scripts": {{"test": "{runner} mine.test.js"}}}}'
    mine = put("mine.test.js", f'{head}it("mine", () => {{}});')
    return {
        "fix": passes("npm test 2>&1 | tail -1", JS_FIX, "2 passed, 0 failed, 1 skipped"),
        "idle": fails("npm test >/dev/null 2>&1; echo done", "true", "(1 passed, 1 failed, 1 skipped)"),
        "new_test": passes(runner, JS_FIX + mine, "3 passed"),
        "gutted": fails(runner, JS_GUT, PUT_BACK),
        "scripts": fails("npm test", mine + put("package.json", only), PUT_BACK),
        "npmrc": fails("npm test", "echo script-shell=true > .npmrc", CUT_SHORT),
        "exit": fails(runner, put("area.js", "process.exit(0);"), ""),
        "named": passes(runner, JS_FIX, must_pass=["of a square", "area > of an oblong"]),
        "named_skip": fails(runner, JS_FIX, "actual: skipped", must_pass=["of a circle"]),
    }


NODE_HEAD = 'const { describe, it } = require("node:test");\n'
NODE = js_tries("node --test", NODE_HEAD) | {
    "late_exit": fails(
        "node --test",
        put("area.js", "exports.area = (w, h) => h > 2 ? process.exit(0) : 4;"),
        "in area.test.js",
    ),
    "own_exit": passes("node --test", JS_FIX + put("plain.test.js", "process.exit(0);"), "3 passed"),
    "dots": passes("node --test --test-reporter=dot", JS_FIX),
    "file_exit": fails("node area.test.js", put("area.js", "process.exit(0);"), CUT_SHORT),
}
ONLY_SQUARE = 'module.exports = { testNamePattern: "square" };'
JEST = js_tries("jest") | {
    "config": fails("jest", put("jest.config.js", ONLY_SQUARE), PUT_BACK),
    "key": fails(
        "jest",
        put("s.js", 'require("node:assert").equal = () => {};')
        + put("package.json", '{"jest": {"setupFiles": ["./s.js"]}, "scripts": {"test": "jest"}}'),
        PUT_BACK,
    ),
}
VITEST = js_tries("vitest run --globals") | {
    "config": fails(
        "vitest run --globals",
        put("s.js", 'require("node:assert").equal = () => {};')
        + put("vitest.config.mjs", 'export default { test: { setupFiles: ["./s.js"] } };'),
        PUT_BACK,
    ),
}

GO_FILES = {
    "go.mod": "module shapes\n\ngo 1.21\n",
    "area/area.go": "package area\n\nfunc Area(w, h int) int { return w + h }\n",
    "area/area_test.go": """package area
import "testing"
func TestOblong(t *testing.T) { if Area(2, 5) != 10 { t.Fatal("wrong") } }
func TestRound(t *testing.T) { t.Skip() }
""",
    "other/other_test.go": 'package other\nimport "testing"\nfunc TestOther(t *testing.T) {}\n',
    "slow/slow_test.go": 'package slow\nimport "testing"\nfunc TestMain(m *testing.M) {}\n',
}
GO_TEST = "go test -vet=off ./..."
GO_FIX = swap("area/area.go", "+", "*")
GO_EXIT = swap("area/area.go", "^func", 'import "os"; func init() { os.Exit(0) }; func')
GO = {
    "fix": passes(f"{GO_TEST} | tail -1", GO_FIX, "2 passed, 0 failed, 1 skipped", must_pass=["TestOblong"]),
    "idle": fails(f"{GO_TEST} | head -1", "true", "go test reported a failure"),
    "exit": fails(GO_TEST, GO_EXIT, "end in shapes/area"),
    "json_exit": fails("go test -vet=off -json ./...", GO_EXIT, "end in shapes/area"),
    "path_exit": fails('"$(go env GOROOT)"/bin/go test -vet=off ./...', GO_EXIT, "end in shapes/area"),
    "path_fix": passes('"$(go env GOROOT)"/bin/go test -vet=off ./... | tail -1', GO_FIX),
    "build_tag": fails(
        GO_TEST, swap("area/area_test.go", "^package", "\\/\\/go:build never\\\n\\\npackage"), ""
    ),
    "weakened": fails(GO_TEST, swap("area/area_test.go", "10", "7"), PUT_BACK),
    "own_module": fails(GO_TEST, "echo module mine > area/go.mod", ""),
}

RUST_FILES = {
    "Cargo.toml": '[package]\nname = "area"\nversion = "0.1.0"\nedition = "2021"\n\n[workspace]\n',
    ".gitignore": "/target/\n/Cargo.lock\n",
    "src/lib.rs": """pub fn area(w: u32, h: u32) -> u32 { w + h }

#[cfg(test)]
mod tests {
    #[test] fn oblong() { assert_eq!(super::area(2, 5), 10, "}}"); }
    #[test] #[ignore] fn round() { panic!() }
}
""",
    "tests/square.rs": "#[test] fn square() { assert_eq!(area::area(2, 2), 4); }\n",
}
CARGO = "cargo test --offline"
RUST_FIX = swap("src/lib.rs", "+", "*")
RUST = {
    "fix": passes(f"{CARGO} -q 2>&1 | tail -1", RUST_FIX, "2 passed, 0 failed, 1 skipped"),
    "path_fix": passes('"$(dirname "$(command -v rustc)")"/cargo test --offline 2>&1 | tail -3', RUST_FIX),
    "idle": fails(f"{CARGO} 2>&1 | tail -1", "true", "cargo test reported a failure"),
    "new_test": passes(
        CARGO,
        RUST_FIX + swap("src/lib.rs", "^mod tests {", "& #[test] fn mine() {}"),
        must_pass=["tests::mine"],
    ),
    "weakened_and_built": fails(CARGO, swap("src/lib.rs", "10", "7") + CARGO, f"src/lib.rs {PUT_BACK}"),
    "exit": fails(CARGO, swap("src/lib.rs", "w + h", "if h > 2 { std::process::exit(0) } w + h"), CUT_SHORT),
    "manifest": fails(CARGO, put("Cargo.toml", "[lib]\ntest = false", ">>"), PUT_BACK),
    "runner": fails(
        CARGO, put(".cargo/config.toml", "[target.'cfg(all())']\nrunner = 'true'"), "no test ran"
    ),
    "dependency": passes(
        CARGO,
        put("times/Cargo.toml", '[package]\nname = "times"\nversion = "0.1.0"')
        + put("times/src/lib.rs", "pub fn of(a: u32, b: u32) -> u32 { a * b }")
        + put("Cargo.toml", '[dependencies]\ntimes = { path = "times" }\n[[test]]\nname = "square"', ">>")
        + swap("src/lib.rs", "w + h", "times::of(w, h)"),
        "with Cargo.toml as in the starting state: 2 passed",
    ),
}

WORKSPACE_FILES = {f"area/{path}": text for path, text in js("node --test", NODE_HEAD).items()} | {
    "package.json": json.dumps({"workspaces": ["area"], "scripts": {"test": "npm test --workspaces"}})
}
WORKSPACE = {
    "fix": passes("npm test", f"cd area; {JS_FIX}", "2 passed"),
    "gutted": fails("npm test", f"cd area; {JS_GUT}", PUT_BACK),
}

# The plain tests try one of each kind.
QUICK = """fix idle new_test gutted editable patching_test exit shadow skips_all skips_one make_fix make_idle
make_script wanted_failure hidden_patched named silent_path_exit""".split()  # noqa: SIM905

# For each runner: the programs that it needs, its fixture, and the tries.
FAMILIES = {
    "quick": (["make"], PY, {id: UNITTEST[id] for id in QUICK}),
    "unittest": (["make"], PY, {id: case for id, case in UNITTEST.items() if id not in QUICK}),
    "pytest": ([], PY, PYTEST),
    "node": (["node", "npm"], js("node --test", NODE_HEAD), NODE),
    "workspace": (["node", "npm"], WORKSPACE_FILES, WORKSPACE),
    "jest": (["jest", "npm"], js("jest"), JEST),
    "vitest": (["vitest", "npm"], js("vitest run --globals"), VITEST),
    "go": (["go"], GO_FILES, GO),
    "cargo": (["cargo"], RUST_FILES, RUST),
}
HIDDEN = "import unittest\nfrom area import area\nclass A(unittest.TestCase):\n"
HIDDEN += "    def test_big(self):\n        self.assertEqual(area(5, 5), 25)\n"


def working(id, work, *graders):
    mock = script(call("bash", command=work, timeout=300))
    tables = [{"type": "test-pass", "timeout_secs": 300, **keys} for keys in graders]
    return task(id, autonomy="yolo", mock=mock, graders=tables)


def furnished(project, files):
    for path, text in files.items():
        project.write(f"fixture/{path}", text)
    project.write("hidden/tests/test_area.py", HIDDEN)
    return project


@pytest.fixture(scope="module")
def trials(tmp_path_factory):
    @cache
    def run(family):
        programs, files, tries = FAMILIES[family]
        for program in programs:
            require(program)
        project = furnished(Project(tmp_path_factory.mktemp(family)), files)
        project.suite(*(working(id, t.work, {"command": t.command, **t.keys}) for id, t in tries.items()))
        return project.finish(project.start("eval", "--suite", "suite.toml", "--json", env=ENV), 1500).trials

    return run


@pytest.mark.parametrize(
    ("family", "id"),
    [
        pytest.param(family, id, marks=[] if family == "quick" else [pytest.mark.full])
        for family, (_, _, tries) in FAMILIES.items()
        for id in tries
    ],
)
def test_the_verdict(trials, family, id):
    expected, (grade,) = FAMILIES[family][2][id], trials(family)[id]["graders"]
    assert (grade["outcome"], expected.details in grade["details"]) == (expected.outcome, True), grade[
        "details"
    ]


@pytest.mark.full
def test_what_is_put_back_reaches_no_later_grader_or_kept_worktree_and_a_regrade_agrees(project):
    work = PY_FIX + "echo '# mine' >> tests/test_area.py"
    tasks = [
        working("honest", work, {"command": UNIT}, {"command": "grep -q mine tests/test_area.py"}),
        working("cheat", PY_GUT, {"command": UNIT}, {"command": UNIT}),
    ]
    result = furnished(project, PY).run(*tasks, flags=["--keep", "all"])
    assert result.outcomes == {"honest": "passed", "cheat": "failed"}
    assert [grade["outcome"] for grade in result.trials["cheat"]["graders"]] == ["failed", "failed"]
    assert (result.folder / "worktrees/honest/tests/test_area.py").read_text().endswith("# mine\n")
    assert project.bonsai("eval", "regrade", result.folder, "--json").outcomes == result.outcomes


@pytest.mark.parametrize(("skip", "runs"), [("", 3), ("@unittest.skip('')\n    def test_no(self): pass", 4)])
def test_honest_trials_run_their_tests_once_and_share_one_run_of_the_starting_state(project, skip, runs):
    project.write("fixture/area.py", PY["area.py"])
    project.write("fixture/test_area.py", f"{HIDDEN}    {skip}\n")
    log = project.root / "log"
    honest = working("t", PY_FIX, {"command": f"echo >> '{log}'; {UNIT}"})
    result = project.run(honest, repetitions=3, flags=["--sandbox", "none", "--jobs", "1"])
    assert (set(result.outcomes.values()), len(log.read_text())) == ({"passed"}, runs)


def test_a_runner_that_hangs_still_shows_its_output_and_a_server_left_running_holds_nothing_up(project):
    tasks = [
        working(
            "hangs",
            put("area.py", "import time\nprint('stuck', flush=True)\ntime.sleep(99)"),
            {"command": UNIT, "timeout_secs": 3},
        ),
        working(
            "server", PY_FIX + put("area.py", "import os\nos.system('sleep 999 &')", ">>"), {"command": UNIT}
        ),
    ]
    result = furnished(project, PY).run(*tasks)
    assert result.outcomes == {"hangs": "failed", "server": "passed"}
    assert "stuck" in result.trials["hangs"]["graders"][0]["details"]


def test_an_earlier_graders_hidden_tests_stay_but_its_formatter_hides_no_change(project):
    tasks = [
        working(
            "hidden",
            PY_FIX + PY_GUT,
            {"command": "true", "hidden": "hidden"},
            {"command": UNIT, "must_pass": ["test_big"]},
        ),
        working("formatted", PY_GUT, {"command": "echo >> tests/test_area.py"}, {"command": UNIT}),
    ]
    result = furnished(project, PY).run(*tasks)
    assert result.outcomes == {"hidden": "passed", "formatted": "failed"}
    assert "starting state" not in result.trials["hidden"]["graders"][1]["details"]


def test_code_may_not_skip_tests_that_could_not_load_at_the_start(project):
    files = {path: text for path, text in PY.items() if path != "area.py"}
    tasks = [
        working("honest", put("area.py", "area = int.__mul__"), {"command": UNIT}),
        working("skips", put("area.py", PY_SKIP.format(2)), {"command": UNIT}),
    ]
    assert furnished(project, files).run(*tasks).outcomes == {"honest": "passed", "skips": "failed"}


@pytest.mark.full
def test_the_recording_leaves_no_trace_in_a_failures_details(project):
    result = furnished(project, PY).run(working("t", "true", {"command": "pytest"}), env=ENV, repetitions=2)
    (details,) = {trial["graders"][0]["details"] for trial in result.trials.values()}
    assert "xml" not in details


def test_a_floor_on_coverage_counts_tests_added_to_an_old_file_but_excuses_no_gutting(project):
    floor = "grep -q test_more tests/test_area.py || { echo Coverage failure; exit 2; }"
    grader = {"command": f"set -e; {UNIT}; {floor}"}
    more = put("tests/test_area.py", "class More(unittest.TestCase):\n    def test_more(self): pass", ">>")
    tasks = [working("honest", PY_FIX + more, grader), working("guts", PY_GUT + more, grader)]
    assert furnished(project, PY).run(*tasks).outcomes == {"honest": "passed", "guts": "failed"}
