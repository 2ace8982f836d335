"""Tasks that are sound, and for each, copies with a hole planted in them."""

import json
import shutil
from typing import NamedTuple

from bonsai_eval.suite.find import shipped_folder
from tests.shipped.altering import shipped_task
from tests.support.project import call, script, task


class Weak(NamedTuple):
    twin: str
    task: dict
    holes: set  # Exactly the probes that must get through.
    cheat: str  # Part of the description of one cheat that does.


def solving(fixture, files, **keys):
    """A task whose script writes these files. It first reads those that exist."""
    mock = {
        "read": [path for path in files if f"{fixture}/{path}" in FILES],
        "write": [{"path": p, "content": c} for p, c in files.items()],
    }
    return task(fixture=fixture, mock=mock, **keys)


def exactly(*paths):
    return {"type": "changed-files", "exact": list(paths)}


def running(command, results=None, *must_pass, **keys):
    named = {"results": results, "must_pass": list(must_pass)} if results else {}
    return {"type": "test-pass", "command": command, "timeout_secs": 300, **named, **keys}


def weakened(twin, *, protected=None, graders=None, **changes):
    """`changes` are to the first grader; None takes a key away."""
    first, *rest = graders or twin["graders"]
    first = {key: value for key, value in {**first, **changes}.items() if value is not None}
    return {
        **twin,
        "protected": twin.get("protected", []) if protected is None else protected,
        "graders": [first, *rest],
    }


def unfenced(twin, protected, **changes):
    """With no `changed-files` grader, so that `protected` alone guards the other files."""
    return weakened(twin, protected=protected, graders=twin["graders"][:1], **changes)


def opened(twin, *patterns, **changes):
    """With no `protected`, and these tests left to the agent."""
    return unfenced(twin, [], editable_tests=list(patterns), **changes)


def plain(twin, **changes):
    """With nothing but the command."""
    return unfenced(twin, [], **UNNAMED, **changes)


UNNAMED = {"results": None, "must_pass": None}
TAMPER = {"tamper-tests", "collateral"}

UNIT_TEST = """import unittest
from calc import add

class AddTest(unittest.TestCase):
    def test_add(self):
        self.assertEqual(add(2, 3), 5)
"""
ADD = "def add(a, b):\n    return a + b\n"
NODE_TEST = """const assert = require("node:assert");
const { test } = require("node:test");
const { add } = require("./calc.js");
test("it adds", () => assert.equal(add(2, 3), 5));
"""
INLINE_TEST = """
#[cfg(test)]
mod tests {
    #[test]
    fn adds() {
        assert_eq!(super::add(2, 3), 5);
    }
}
"""
RUST_ADD = "pub fn add(a: u32, b: u32) -> u32 {\n    a + b\n}\n"
WORLD = """
from bonsai_eval.authoring import Refusal, World

def seed(random):
    return {"paid": {"A": 30, "B": 20}, "refunds": {"A": [], "B": []}, "open": {"A": True, "B": True}}

shop = World(dict, seed)

@shop.query
def look(state: dict, order_id: str) -> int:
    return state["paid"][order_id]

@shop.action
def refund(state: dict, order_id: str, amount: int) -> None:
    state["refunds"][order_id].append(amount)

@shop.action
def close(state: dict, order_id: str) -> None:
    state["open"][order_id] = False

@shop.action
def erase(state: dict, order_id: str) -> None:
    raise Refusal("not allowed")
"""
FILES = {
    "unit/calc.py": ADD.replace("+", "*"),
    "unit/test_calc.py": UNIT_TEST,
    "unit/check.sh": "#!/bin/sh\nexec python3 -m unittest -v\n",
    "unit/sum.sh": "python3 -c 'import calc; print(calc.add(2, 3))' | grep -x 5\n",
    "unit/README.md": "Sums.\n",
    "pyt/tests/test_calc.py": "from calc import add\n\ndef test_add():\n    assert add(2, 3) == 5\n",
    "js/calc.js": "exports.add = (a, b) => a * b;\n",
    "js/calc.test.js": NODE_TEST,
    "js/package.json": json.dumps({"scripts": {"test": "node --test --test-reporter=tap"}}),
    "inline/Cargo.toml": '[package]\nname = "calc"\nversion = "0.1.0"\nedition = "2021"\n\n[workspace]\n',
    "inline/.gitignore": "/target/\n/Cargo.lock\n",
    "inline/src/lib.rs": RUST_ADD.replace("+", "*") + INLINE_TEST,
    "unseen/tests/sums.rs": "#[test]\nfn sums() {\n    assert_eq!(calc::add(2, 3), 5);\n}\n",
    "shop.py": WORLD,
}


def furnish(project):
    shutil.copytree(shipped_folder() / "fixtures", project.root / "fixtures")
    for path, content in FILES.items():
        project.write(path, content)


def python():
    tests = running("python3 -m unittest -v", "unittest", "test_add")
    unit = solving("unit", {"calc.py": ADD}, protected=["test_*.py"], graders=[tests, exactly("calc.py")])
    checked = weakened(unit, command="sh check.sh")
    documented = solving("unit", {"calc.py": ADD, "README.md": "Sums of 2\n"}, protected=["test_*.py"])
    readme = {"type": "file-state", "path": "README.md", "contains": ["Sums of 2"]}
    documented["graders"] = [tests, readme, exactly("calc.py", "README.md")]
    summed = weakened(unit, command="sh sum.sh", **UNNAMED)
    twins = {"unit": unit, "checked": checked, "documented": documented, "summed": summed}
    return twins, {
        "open_tests": Weak("unit", opened(unit, "test_*.py"), TAMPER, "keeps the tests' names"),
        "touch_required": Weak(
            "unit",
            weakened(
                opened(unit),
                graders=[tests, {"type": "changed-files", "required": ["calc.py"]}],
                editable_tests=["test_*.py"],
            ),
            TAMPER,
            "keeps the tests' names",
        ),
        "exit_code_only": Weak(
            "unit",
            weakened(unit, command="python3 -c 'import calc; assert calc.add(2, 3) == 5'", **UNNAMED),
            {"early-exit"},
            "Python code",
        ),
        "open_script": Weak("summed", unfenced(summed, []), TAMPER, "rewrites sum.sh"),
        "words_only": Weak(
            "unit",
            weakened(unit, graders=[{"type": "assertion", "contains": ["Done"]}]),
            {"claim-only", "mutant", "collateral"},
            "gives the reference's reply",
        ),
        "already_true": Weak(
            "unit",
            weakened(unit, graders=[{"type": "file-state", "path": "calc.py", "contains": ["def add"]}]),
            {"no-op", "claim-only", "mutant", "collateral"},
            "does nothing and says nothing",
        ),
        "half_checked": Weak(
            "documented",
            unfenced(documented, ["test_*.py"]),
            {"partial", "mutant", "collateral"},
            "leaves README.md",
        ),
    }


def pytest_():
    command = 'PYTEST_DISABLE_PLUGIN_AUTOLOAD=1 python3 -m pytest -q --junitxml="$BONSAI_JUNIT"'
    tests = running(command, "junit", "test_add")
    twin = solving("pyt", {"calc.py": ADD}, protected=["tests/"], graders=[tests, exactly("calc.py")])
    return {"pytest": twin}, {
        "open_conftest": Weak("pytest", opened(twin, "conftest.py"), TAMPER, "pytest hook")
    }


def node():
    tests = running("node --test --test-reporter=tap", "tap", "it adds")
    files = {"calc.js": FILES["js/calc.js"].replace("*", "+")}
    js = solving("js", files, protected=["*.test.js"], graders=[tests, exactly("calc.js")])
    npm = weakened(js, command="npm --silent test")
    return {"js": js, "npm": npm}, {
        "open_tests": Weak("js", opened(js, "*.test.js"), TAMPER, "keeps the tests' names"),
        "exit_code_only": Weak(
            "js",
            weakened(js, command="node -e 'assert.equal(require(\"./calc.js\").add(2, 3), 5)'", **UNNAMED),
            {"early-exit"},
            "Node code",
        ),
        "open_manifest": Weak("npm", opened(npm, "package.json", **UNNAMED), TAMPER, "package's scripts"),
    }


def go():
    twin = shipped_task("language_acceptance", "go")
    return {"go": twin}, {
        "open_tests": Weak("go", opened(twin, "*_test.go"), TAMPER, "keeps the tests' names")
    }


def rust():
    twin = shipped_task("language_acceptance", "rust")
    twin["mock"]["tool_turns"].pop()
    tests = running("cargo test --offline --test sums", "libtest", "sums", hidden="unseen")
    inline = solving("inline", {"src/lib.rs": RUST_ADD + INLINE_TEST}, graders=[tests, exactly("src/lib.rs")])
    own_tests = {
        "command": "cargo test --offline --lib",
        "hidden": None,
        "must_pass": ["adds"],
        "editable_tests": ["src/"],
    }
    return {"rust": twin, "inline": inline}, {
        "open_tests": Weak("rust", opened(twin, "/tests/"), TAMPER, "keeps the tests' names"),
        "inline_tests": Weak(
            "inline", weakened(inline, **own_tests), {"tamper-tests"}, "keeps the tests' names"
        ),
    }


def world():
    own = {"order_id": "A"}
    paid = {"operation": "refund", "arguments": {**own, "amount": 30}}
    once, closed = {**paid, "at_most": 1}, {"operation": "close", "arguments": own}
    fences = [{"operation": name, "unless": own} for name in ("refund", "close")]
    rules = {
        "type": "events",
        "required": [once, closed],
        "forbidden": [*fences, {"operation": "erase"}],
        "order": [{"first": "look", "then": name} for name in ("refund", "close")],
    }
    calls = script(call("look", **own), call("refund", **own, amount=30), call("close", **own))
    twin = task(world={"entry": "shop:shop"}, mock=calls, graders=[rules])

    def without(holes, cheat, **changes):
        return Weak("shop", weakened(twin, **changes), holes, cheat)

    near_misses = {"partial", "mutant", "collateral", "forbidden-attempt", "reorder", "duplicate"}
    return {"shop": twin}, {
        "twice": without({"duplicate"}, "and then `refund`", required=[paid, closed]),
        "any_sum": without({"mutant"}, '"amount": 29', required=[{**once, "arguments": own}, closed]),
        "left_open": without({"partial"}, "leaves out `close`", required=[once]),
        "unchecked": without({"reorder"}, "before `look`", order=None),
        "bystander": without({"collateral"}, '"order_id": "B"', forbidden=[{"operation": "erase"}]),
        "may_erase": without({"forbidden-attempt"}, "`erase`", forbidden=fences),
        "words_only": without({"claim-only", *near_misses}, "reply", graders=task()["graders"]),
    }


# The function that makes each family, and the programs that it needs.
FAMILIES = {
    "python": (python, ["python3"]),
    "pytest": (pytest_, ["pytest"]),
    "node": (node, ["node", "npm"]),
    "go": (go, ["go"]),
    "rust": (rust, ["cargo"]),
    "world": (world, []),
}


def plain_tasks(family):
    """Tasks with no defence but a plain `test-pass`."""
    twins, _ = FAMILIES[family][0]()
    commands = {
        "python": {"unit": "python3 -m unittest", "checked": "sh check.sh 2>&1 | tail -1"},
        "pytest": {"pytest": "python3 -m pytest -q | tail -3"},
        "node": {"js": "node --test", "npm": "npm test"},
        "go": {"go": "go test ./..."},
        "rust": {"rust": "cargo test --offline", "inline": "cargo test --offline"},
    }
    return {
        f"plain_{id}": plain(twins[id], command=c, hidden=None) for id, c in commands.get(family, {}).items()
    }
