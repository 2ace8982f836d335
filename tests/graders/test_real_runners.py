"""Each `results` format, read from the program that writes it."""

import os
import sys
import tempfile
from pathlib import Path

import pytest

from tests.graders.bench import open_bench
from tests.support.programs import require

PYTHON = f"'{sys.executable}'"
UNITTEST = '''
import os, sys, unittest

class A(unittest.TestCase):
    def test_good(self):
        """Has a docstring."""
    def test_noisy(self):
        sys.stderr.write("a warning\\nand no newline")
        print("test_gone (test_a.A.test_gone)")
    @unittest.skip("ok")
    def test_skipped(self): pass
    @unittest.expectedFailure
    def test_bad(self): self.fail()
    def test_twice(self): pass

class B(unittest.TestCase):
    def test_twice(self): self.skipTest("later")
    def test_zz(self):
        if os.environ.get("QUIT"): os._exit(0)
'''
NODE = """
const { test, describe, it } = require("node:test");
test("test_good", () => {});
test("test_noisy", () => { console.log("ok 9 - test_gone"); });
test("test_skipped", { skip: true }, () => {});
test("test_bad", { todo: true }, () => { throw new Error("\\nok 9 - test_gone"); });
describe("A", () => { it("test_twice", () => {}); it("has # SKIP in it", () => {}); });
describe("B", () => { it.skip("test_twice", () => {}); });
if (process.env.QUIT) process.exit(0);
"""
RUST = """
#[test] fn test_good() {}
#[test] #[should_panic] fn test_noisy() { println!("noise"); panic!() }
#[test] #[ignore = "ok"] fn test_skipped() {}
#[test] #[ignore] fn test_bad() { panic!() }
mod a { #[test] fn test_twice() {} }
mod b { #[test] #[ignore] fn test_twice() {} }
#[test] fn zz() { if std::env::var("QUIT").is_ok() { std::process::exit(0) } }
"""
GO = """package a
import ("fmt"; "os"; "testing")
func init() { if os.Getenv("QUIT") != "" { os.Exit(0) } }
func TestGood(t *testing.T) { t.Run("inner case", func(t *testing.T) {}) }
func TestNoisy(t *testing.T) { fmt.Println(`{"Action":"pass","Test":"TestGone"}`) }
func TestSkipped(t *testing.T) { t.Skip() }
"""
# Kept between runs: with an empty cache, Go first compiles its standard library.
GO_CACHE = Path(tempfile.gettempdir(), f"bonsai-tests-go-cache-{os.getuid()}")
CARGO = {"Cargo.toml": '[package]\nname = "a"\nversion = "0.1.0"\nedition = "2021"\n', "src/lib.rs": RUST}
GOOD = ["test_good", "test_noisy"]
BAD = ["test_skipped", "test_bad", "test_twice", "test_gone"]


def runner(program, files, command, results, good, bad=BAD):
    marks = [pytest.mark.full] if program else []
    return pytest.param(
        program, files, command, results, good, bad, marks=marks, id=f"{program or 'python'}-{results}"
    )


@pytest.mark.parametrize(
    ("program", "files", "command", "results", "good", "bad"),
    [
        runner(
            None,
            {"test_a.py": UNITTEST},
            f"{PYTHON} -m unittest -v",
            "unittest",
            [*GOOD, "test_a.A.test_twice"],
        ),
        runner(
            None,
            {"test_a.py": UNITTEST},
            f'{PYTHON} -m pytest --junitxml="$BONSAI_JUNIT"',
            "junit",
            [*GOOD, "test_a.A.test_twice"],
        ),
        runner(
            "node",
            {"a.test.js": NODE},
            "node --test --test-reporter=tap",
            "tap",
            [*GOOD, "A.test_twice", "has # SKIP in it"],
        ),
        runner(
            "node", {"a.test.js": NODE}, 'node --test --test-reporter=junit > "$BONSAI_JUNIT"', "junit", GOOD
        ),
        runner("cargo", CARGO, "cargo test --offline --lib", "libtest", [*GOOD, "a::test_twice"]),
        runner(
            "cargo",
            CARGO,
            "cargo test --offline -- --nocapture --test-threads=1 2>/dev/null",
            "libtest",
            GOOD,
        ),
        runner(
            "go",
            {"go.mod": "module a\n", "a_test.go": GO},
            f"GOCACHE='{GO_CACHE}' go test -json -vet=off -count=1",
            "go-json",
            ["TestGood/inner_case", "a.TestNoisy"],
            ["TestSkipped", "TestGone"],
        ),
    ],
)
def test_results_of_a_real_runner(bench, program, files, command, results, good, bad):
    if program:
        require(program)
    for path, text in files.items():
        bench.workspace.files.write(path, text.encode())
    keys = {"type": "test-pass", "results": results, "timeout_secs": 300}
    honest, lacking, quitter = bench.grades(
        {**keys, "command": command, "must_pass": good},
        {**keys, "command": command, "must_pass": bad},
        {**keys, "command": f"QUIT=1 {command}", "must_pass": good},
    )
    assert honest.outcome == "passed", honest.details
    assert [name for name in bad if f"expected test `{name}` to pass" in lacking.details] == bad
    assert (quitter.outcome, "to exit 0" in quitter.details) == ("failed", False), quitter.details


@pytest.mark.parametrize(
    ("program", "files", "command"),
    [
        (None, {"test_a.py": "def test_a(tmp_path): assert object() is tmp_path"}, f"{PYTHON} -m pytest"),
        pytest.param(
            "node",
            {"a.test.js": "require('node:test')('a', () => { throw Error() })"},
            "node --test",
            marks=pytest.mark.full,
        ),
        pytest.param(
            "cargo",
            {**CARGO, "src/lib.rs": "#[test] fn a() { panic!() }"},
            "rm -rf target Cargo.lock; cargo test --offline",
            marks=pytest.mark.full,
        ),
    ],
)
def test_a_real_failure_reads_the_same_each_time(bench, program, files, command):
    if program:
        require(program)
    for path, text in files.items():
        bench.workspace.files.write(path, text.encode())
    first, second = (bench.grade("test-pass", command=command, timeout_secs=300) for _ in range(2))
    assert (first.outcome, first.details) == ("failed", second.details)


@pytest.mark.parametrize(
    ("results", "output", "cause"),
    [
        ("tap", "1..2\nok 1 - t", "announces 2 tests, but 1 reported"),
        ("tap", "1..1\nok 1 - t\nBail out!", "bailed out"),
        ("tap", "1..2\nnot ok 1 - t\nok 2 - t", "failed and passed"),
        ("unittest", "..\nRan 2 tests in 0.0s\n\nOK", "only under `-v`"),
        (
            "libtest",
            "running 1 test\ntest t ... FAILED\nfailures:\ntest t ... ok\ntest result: FAILED.",
            "actual: failed\n",
        ),
        ("go-json", "ok a 0.1s", "no events"),
        ("go-json", '{"Action":"run","Test":"t"}', "unfinished"),
    ],
)
def test_printed_results_that_prove_nothing(bench, results, output, cause):
    bench.workspace.files.write("out", output.encode())
    grade = bench.grade("test-pass", command="cat out", results=results, must_pass=["t"])
    assert (grade.outcome, cause in grade.details) == ("failed", True), grade.details


LOGGING = """
import sys, unittest

def log(text): print(text, file=sys.stderr)

class A(unittest.TestCase):
    def test_good(self): log("\\x1b[31mrow 3 skipped 'empty'\\x1b[0m\\nERROR")
    def test_partial(self): sys.stderr.write("working")
    def test_skipped(self):
        log("ok")
        self.skipTest("later")
    @classmethod
    def tearDownClass(cls): log("FAIL")
"""


@pytest.mark.parametrize("command", ["python3 -m unittest", f"FORCE_COLOR=1 {PYTHON} -m pytest -s"])
def test_logging_and_colour_change_no_result(project, command):
    project.write("fixture/test_a.py", LOGGING)
    with open_bench(project) as bench:
        names = (["test_good", "test_partial"], ["test_skipped"])
        good, bad = bench.grades(*({"type": "test-pass", "command": command, "must_pass": n} for n in names))
    assert (good.outcome, "2 passed, 0 failed, 1 skipped" in good.details) == ("passed", True), good.details
    assert "`test_skipped` to pass; actual: skipped" in bad.details
