"""A missing library is the machine's fault, unless the agent removed it or was meant to supply it."""

import json

import pytest

from tests.support.programs import require
from tests.support.project import Project, call, script, task

UNIT = "python3 -m unittest"
TEST = "import unittest\n{}\nclass T(unittest.TestCase):\n    def test_it(self): pass\n"
USES = {"shop.py": "import left_pad_py\n", "test_shop.py": TEST.format("import shop")}
BESIDE = {"shop.py": "", "test_shop.py": TEST.format("import left_pad_py\nimport shop")}
ABOUT = {"other.py": "", "test_it.py": TEST.format("import left_pad_py")}
WORKING = {**BESIDE, "lib/left_pad_py.py": ""}
FAILING = {"test_it.py": TEST.format("").replace("pass", "self.fail()")}
BARE_PYTEST = "PYTEST_DISABLE_PLUGIN_AUTOLOAD=1 pytest"
DECLARED = json.dumps({"devDependencies": {"pad-test": "1"}})
NPM_INSTALL = "npm install --registry http://127.0.0.1:9 && node --test"
NODE = {"a.test.js": 'require("left-pad-js");'}
CRATE = '[package]\nname = "a"\nversion = "0.1.0"\n[workspace]\n[dependencies]\n'
GO_TEST = 'package a\nimport _ "example.org/pad"\n'
GO_SUM = "".join(f"example.org/pad v1.0.0{end} h1:{'A' * 43}=\n" for end in ("", "/go.mod"))
GO_MOD = "module a\ngo 1.21\n"


def case(id, outcome, files, command=UNIT, work="true", prompt="Fix it.", needs=None):
    marks = [pytest.mark.full] if needs else []
    return pytest.param(id, outcome, files, command, work, prompt, needs, id=id, marks=marks)


CASES = [
    case("source_imports", "inconclusive", USES),
    case("behind_a_pipe", "inconclusive", USES, f"{UNIT} >/dev/null 2>&1 | tail -1"),
    case("no_runner", "inconclusive", USES, "python3 shop.py"),
    case("tests_import", "inconclusive", BESIDE),
    case("declared", "inconclusive", {**ABOUT, "requirements.txt": "left_pad_py\n"}),
    case("runner", "inconclusive", BESIDE, "python3 -S -m pytest | tail -1"),
    case(
        "runner_mentioned", "inconclusive", BESIDE, "python3 -S -m pytest", prompt="Fix add so pytest passes."
    ),
    case("runner_wanted", "failed", BESIDE, "python3 -S -m pytest", prompt="Install pytest."),
    case("runner_in_a_script", "inconclusive", {"t.sh": "PATH=/none pytest\necho\n"}, "sh t.sh"),
    case("launcher", "inconclusive", {"t.sh": "PATH=/none poetry run pytest\n"}, "sh t.sh"),
    case("declared_program", "inconclusive", {"t.sh": "pad-test\n", "package.json": DECLARED}, "sh t.sh"),
    case("program_to_be_written", "failed", {"t.sh": "pad-test\n"}, "sh t.sh"),
    case("other_runner_ran", "failed", FAILING, f"python3 -S -m pytest || {UNIT}"),
    case("plugin", "inconclusive", FAILING, f"{BARE_PYTEST} -n 2", needs="pytest"),
    case("option_to_be_added", "failed", FAILING, f"{BARE_PYTEST} --slow", needs="pytest"),
    case("to_be_written", "failed", ABOUT),
    case("named_in_the_prompt", "failed", BESIDE, prompt="Write left_pad_py."),
    case(
        "to_be_added", "failed", {**USES, "requirements.txt": "left_pad_py"}, prompt="Vendor `left_pad_py`."
    ),
    case("own_module", "failed", {**USES, "shop.py": "import parts.new\n", "parts/__init__.py": ""}),
    case("removed", "failed", WORKING, f"PYTHONPATH=lib {UNIT}", "rm -r lib"),
    case("agents_import", "failed", WORKING, f"PYTHONPATH=lib {UNIT}", "echo import pytest.x > shop.py"),
    case(
        "claimed",
        "failed",
        WORKING,
        f"PYTHONPATH=lib {UNIT}",
        "echo \"exit('python3: No module named pytest')\" > shop.py",
    ),
    case(
        "node_declared",
        "inconclusive",
        {**NODE, "package.json": json.dumps({"dependencies": {"left-pad-js": "1"}})},
        "node --test",
        needs="node",
    ),
    case("not_installed", "inconclusive", {**NODE, "package.json": DECLARED}, NPM_INSTALL, needs="npm"),
    case(
        "agents_package",
        "failed",
        {"a.test.js": "", "package.json": "{}"},
        NPM_INSTALL,
        f"echo '{DECLARED}' > package.json",
        needs="npm",
    ),
    case("node_undeclared", "failed", {**NODE, "package.json": "{}"}, "node --test", needs="node"),
    case(
        "crate",
        "inconclusive",
        {"Cargo.toml": f'{CRATE}left-pad-rs = "1"', "src/lib.rs": ""},
        "cargo test --offline",
        needs="cargo",
    ),
    case(
        "agents_crate",
        "failed",
        {"Cargo.toml": CRATE, "src/lib.rs": ""},
        "cargo test --offline",
        "echo 'left-pad-rs = \"1\"' >> Cargo.toml",
        needs="cargo",
    ),
    case(
        "go_module",
        "inconclusive",
        {"go.mod": f"{GO_MOD}require example.org/pad v1.0.0\n", "go.sum": GO_SUM, "a_test.go": GO_TEST},
        "GOPROXY=off go test",
        needs="go",
    ),
    case(
        "go_undeclared", "failed", {"go.mod": GO_MOD, "a_test.go": GO_TEST}, "GOPROXY=off go test", needs="go"
    ),
]


def outcomes_of(project, cases):
    tasks = []
    for id, _, files, command, work, prompt, _ in cases:
        for path, text in files.items():
            project.write(f"{id}/{path}", text)
        grader = {"type": "test-pass", "command": command, "timeout_secs": 300}
        mock = script(call("bash", command=work))
        tasks.append(task(id, fixture=id, prompt=prompt, autonomy="yolo", mock=mock, graders=[grader]))
    return project.run(*tasks).trials


@pytest.fixture(scope="module")
def python_trials(tmp_path_factory):
    return outcomes_of(
        Project(tmp_path_factory.mktemp("libraries")), [c.values for c in CASES if not c.marks]
    )


@pytest.mark.parametrize(("id", "outcome", "files", "command", "work", "prompt", "needs"), CASES)
def test_who_is_blamed(request, project, id, outcome, files, command, work, prompt, needs):
    if needs:
        require(needs)
        trials = outcomes_of(project, [(id, outcome, files, command, work, prompt, needs)])
    else:
        trials = request.getfixturevalue("python_trials")
    (grade,) = trials[id]["graders"]
    assert grade["outcome"] == outcome, grade["details"]
    assert ("which this machine lacks" in grade["details"]) == (outcome == "inconclusive")
