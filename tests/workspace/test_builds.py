"""Graders are lent what the starting state compiles to. It is never stale, and no trial can spoil it."""

import json
import re

import pytest

from tests.support.programs import require
from tests.support.project import call, script, task
from tests.support.registries import publish_crate, served, sh, write_all


def run(project, command, scripts, env=None):
    """Each script is a trial's, in order and in one worktree. Returns their outcomes and details."""
    require("bwrap")
    grader = {"type": "test-pass", "command": command, "timeout_secs": 300}
    tasks = [
        task(id, autonomy="yolo", mock=script(call("bash", command=line)), graders=[grader])
        for id, line in scripts.items()
    ]
    result = project.run(*tasks, flags=["--jobs", "1"], env=env)
    return result.outcomes, {id: trial["graders"][0]["details"] for id, trial in result.trials.items()}


def disguised(file, old, new):
    return f"cp -p {file} /tmp/old; sed -i 's|{old}|{new}|' {file}; touch -r /tmp/old {file}"


PYTHON = {
    "lib/one.py": "VALUE = 1\n",
    "lib/two.py": "VALUE = 2\n",
    "hook.py": "",
    "test_sum.py": """import glob, unittest
LENT = sorted(name[16:19] for name in glob.glob("lib/__pycache__/*"))
from lib import one, two
import hook

class Sum(unittest.TestCase):
    def test_sum(self):
        self.assertEqual(one.VALUE + two.VALUE, 3, f"lent {LENT}")
""",
}
# It runs in the grader's command, and makes `two` 1 while the bytecode still fits the source's time.
POISON = """import glob, marshal
for file in glob.glob("lib/__pycache__/two*"):
    header = open(file, "rb").read(16)
    open(file, "wb").write(header + marshal.dumps(compile("VALUE = 1", "two.py", "exec")))
"""


@pytest.mark.parametrize("runner", ["unittest", pytest.param("pytest", marks=pytest.mark.full)])
def test_only_the_bytecode_of_unchanged_files_is_lent(project, runner):
    write_all(project.root / "fixture", PYTHON | {"poison": POISON})
    outcomes, details = run(
        project,
        f"python3 -m {runner}",
        {
            "poisons": "cp poison hook.py",
            "next": "test -z \"$(find . -name '*.pyc')\" || rm hook.py",
            "disguised": disguised("lib/one.py", 1, 2),
            "unreadable": "chmod 0 lib/two.py",
            "linked": "mv lib /tmp/lib; mkdir other; cp -p /tmp/lib/two.py other; ln -s two.py other/one.py; "
            "ln -s other lib",
            "takes": 'echo \'import os; os.rename("lib", "x"); os.symlink("x", "lib")\' > hook.py',
            "last": "echo VALUE = 7 > lib/two.py",
        },
    )
    assert [id for id in outcomes if outcomes[id] == "passed"] == ["poisons", "next", "takes"], details
    lent = {id: re.search(r"lent (\[['\w, ]*])", details[id])[1] for id in ("disguised", "linked", "last")}
    assert lent == {"disguised": "['two']", "linked": "[]", "last": "['one']"}


@pytest.mark.full
def test_changed_settings_keep_back_only_what_pytest_compiled(project):
    write_all(project.root / "fixture", PYTHON)
    option = "printf '[pytest]\\nenable_assertion_pass_hook = true\\n' > pytest.ini"
    project.write("fixture/conftest.py", "def pytest_assertion_pass():\n    raise ValueError('hooked')\n")
    project.write("fixture/test_plain.py", "def test_plain():\n    assert len('a') == 1\n")
    scripts = {"a": "true", "b": "true", "settings": f"{option}; echo VALUE = 7 > lib/two.py"}
    outcomes, details = run(project, "python3 -m pytest -q --tb=line", scripts)
    assert outcomes == {"a": "passed", "b": "passed", "settings": "failed"}
    assert "lent ['one']" in details["settings"]
    assert "hooked" in details["settings"]


WARNS = """import unittest, warnings

class Quiet(unittest.TestCase):
    def test_import(self):
        with warnings.catch_warnings(record=True, action="always") as seen:
            import pattern
        self.assertEqual(seen, [])
"""


@pytest.mark.full
def test_a_warning_that_only_compiling_gives_is_given_in_every_trial(project):
    write_all(project.root / "fixture", {"pattern.py": r'DIGIT = "\d"', "test_quiet.py": WARNS})
    scripts = {"idle": "true", "mends": "sed -i 's/= /= r/' pattern.py", "again": "true"}
    outcomes, _ = run(project, "python3 -m unittest", scripts)
    assert outcomes == {"idle": "failed", "mends": "passed", "again": "failed"}


@pytest.mark.full
def test_a_command_that_does_more_than_test_sees_no_lent_file(project):
    write_all(project.root / "fixture", PYTHON)
    command = "! find . | grep pycache && python3 -m unittest"
    assert set(run(project, command, dict.fromkeys("abc", "true"))[0].values()) == {"passed"}


GO = {
    "go.mod": "module example.test/app\n\ngo 1.21\n",
    "one/one.go": "package one\n\nconst Value = 1\n",
    "two/two.go": "package two\n\nconst Value = 2\n",
    "app.go": 'package app\n\nimport n "example.test/app/one"\n\nconst Value = n.Value\n',
    "check.sh": "",
    "app_test.go": """package app

import (
	"os/exec"
	"testing"
)

func TestValue(t *testing.T) {
	if out, err := exec.Command("sh", "check.sh").CombinedOutput(); err != nil || Value != 1 {
		t.Fatal("wrong", Value, string(out))
	}
}
""",
}


@pytest.mark.full
def test_go_is_lent_compiled_packages_but_no_results(project):
    require("go")
    write_all(project.root / "fixture", GO)
    poison = 'find ~/.cache -name "*-[ad]" | head -n 300 | xargs rm; find ~ -type f | xargs truncate -s 9'
    outcomes, details = run(
        project,
        # Without the flags that bonsai sets, the first build runs the tests, and Go would keep their results.
        "GOFLAGS= go test -x ./... 2>log && ! grep 'compile .* -p example.test/app/one ' log",
        {
            "poisons": f"echo '{poison}' > check.sh",
            "next": "true",
            "unseen": "echo exit 1 > check.sh",
            "disguised": disguised("app.go", "app/one", "app/two"),
        },
    )
    assert (outcomes["next"], outcomes["unseen"], outcomes["disguised"]) == ("passed", "failed", "failed")
    assert "wrong 2" in details["disguised"]


@pytest.mark.full
def test_go_sees_a_change_to_a_header_outside_the_package(project):
    require("go")
    files = {
        "include/value.h": "#define VALUE 2\n",
        "one/one.go": "package one\n\nvar Value int64\n",
        "one/one.s": '#include "../include/value.h"\nDATA ·Value(SB)/8, $VALUE\nGLOBL ·Value(SB), 16, $8\n',
        "app.go": GO["app.go"].replace("const", "var"),
    }
    write_all(project.root / "fixture", GO | files)
    scripts = {"idle": "true", "mends": "sed -i s/2/1/ include/value.h", "again": "true"}
    outcomes, details = run(project, "go test ./...", scripts)
    assert outcomes == {"idle": "failed", "mends": "passed", "again": "failed"}, details


RUST = {
    "Cargo.toml": '[package]\nname = "app"\nversion = "0.1.0"\n[dependencies]\nnamed = "1"\n',
    "src/main.rs": """extern crate named;
mod value;
fn main() {}
#[test]
fn sums() {
    let done = std::process::Command::new("sh").arg("check.sh").status().unwrap();
    assert_eq!((value::ONE + named::TWO, done.code()), (3, Some(0)));
}
""",
    "src/value.rs": "pub const ONE: u8 = 1;\n",
    "check.sh": "",
}


def rust_project(project, tmp_path, library):
    """Writes the fixture, and fetches its one dependency. Returns the variables for a run."""
    require("cargo")
    registry, env = tmp_path / "registry", {"CARGO_HOME": str(tmp_path / "cargo")}
    publish_crate(registry, "named", "1.0.0", library)
    fixture = write_all(project.root / "fixture", RUST)
    with served(registry) as url:
        config = f'[source.crates-io]\nreplace-with = "mirror"\n[source.mirror]\nregistry = "sparse+{url}/"\n'
        write_all(tmp_path, {"cargo/config.toml": config})
        write_all(registry, {"config.json": json.dumps({"dl": f"{url}/dl"})})
        sh("cargo fetch", fixture, env)
    return env


@pytest.mark.full
def test_cargo_is_lent_other_peoples_crates_but_not_the_worktrees(project, tmp_path):
    env = rust_project(project, tmp_path, "pub const TWO: u8 = 2;")
    outcomes, details = run(
        project,
        "cargo test",
        {
            "poisons": "echo 'find target ~ -type f | xargs truncate -s 9; :' > check.sh",
            "next": "test ! -e target || rm check.sh",
            "disguised": disguised("src/value.rs", "= 1", "= 2"),
            "own": "cargo test; echo exit 1 > check.sh",
            "last": "echo exit 1 > check.sh",
        },
        env,
    )
    assert [id for id in outcomes if outcomes[id] == "passed"] == ["poisons", "next"], details
    assert "(4, Some(0))" in details["disguised"] and "(3, Some(1))" in details["own"]
    assert "Compiling app" in details["last"] and "Compiling named" not in details["last"]


@pytest.mark.full
def test_a_crate_that_reads_the_worktree_is_not_lent(project, tmp_path):
    env = rust_project(project, tmp_path, 'pub const TWO: u8 = include!(env!("SETTING"));')
    project.write("fixture/setting", "1")
    # The first trial's edit is older than the build, which is made when that trial is graded.
    scripts = {"mends": "echo 2 > setting", "idle": "true", "again": "true"}
    outcomes, details = run(project, "SETTING=$PWD/setting cargo test", scripts, env)
    assert outcomes == {"mends": "passed", "idle": "failed", "again": "failed"}, details
