from dataclasses import replace

import pytest

from bonsai_eval.mine.commands import detect
from bonsai_eval.mine.fixes import Fix, Project, Version
from bonsai_eval.mine.prompts import cleaned, from_message
from tests.support.history import History


def fix_of(folder, message, before, after):
    history = History(folder)
    history.commit(before)
    commit = history.commit(after, message)
    return Fix.read(Project.open(str(folder)), commit)


@pytest.fixture(scope="module")
def clamp(tmp_path_factory):
    old = "def clamp(x, low, high):\n    return max(x, low)\n"
    new = "def clamp(x, low, high):\n    # Keep it under the limit\n"
    new += "    top = high - 1\n    return min(max(x, low), top)\n"
    tests = {"test_a.py": "def test_top():\n    assert clamp(9, 0, 5) == 4\n"}
    return fix_of(tmp_path_factory.mktemp("clamp"), "Fix", {"a.py": old}, {"a.py": new} | tests)


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        ("Honour the limit (#12)\n\nThis fixes #7.\nSigned-off-by: A B <a@example.com>", "Honour the limit"),
        ("Honour the limit\n\nCo-authored-by: A B\nChange-Id: I0123abcd\nCloses: 7", "Honour the limit"),
        ("Merge pull request #3 from a/limit\n\nHonour it\n\nHonour it", "Honour it"),
        ("Fix #12 Honour the limit", "Honour the limit"),
        ("It broke in 3f2a9c1d, see https://example.com/a?b=1.", "It broke,."),
        ("Honour it\n\n(cherry picked from commit 3f2a9c1d)", "Honour it"),
        ("Use `min(max(x,low), top)` here", "Use [...] here"),
        ("Now top = high - 1 holds", "Now [...] holds"),
        ("Honour it:\n\n```\nreturn min(max(x, low), top)\nmore\n```", "Honour it:"),
        ("Honour it:\n\n    return min(max(x, low), top)", "Honour it:"),
        ("Honour it\n\n@@ -1 +1 @@\n-old\n+anything", "Honour it"),
        *(
            (kept, kept)
            for kept in ("clamp(9, 0, 5) gave 9, as `max(x, low)` does", "Keep it under the limit")
        ),
        *((kept, kept) for kept in ("Fix: clamp() defaced 1000000 values (mostly)", "Note: x is over high")),
    ],
)
def test_a_message_loses_its_bookkeeping_and_the_fix(clamp, message, expected):
    assert cleaned(message, clamp) == expected


GO = "package a\n\ntype Box struct {\n\tWidth int\n%s}\n%s"
RUST = "pub enum Unit {\n    Metre,\n%s}\n%s\n#[cfg(test)]\nmod tests {\n    #[test]\n    fn t() { %s }\n}\n"


@pytest.mark.parametrize(
    ("before", "after", "expected"),
    [
        (
            {"a.py": "class Box:\n    def grow(self, by):\n        pass\n"},
            {
                "a.py": "LIMIT = 77\nclass Box:\n    def grow(self, by, *, cap=None):\n        _secret()\n"
                "def _secret():\n    pass\n",
                "b.py": "def area(box: 'Box') -> int:\n    return 77\n",
                "test_a.py": "from b import area\nBox().grow(1, cap=LIMIT)\n",
            },
            "a.py\n    LIMIT\n    class Box\n        def grow(self, by, *, cap=None)\n"
            "b.py (a new file)\n    def area(box: 'Box') -> int\n",
        ),
        (
            {"a.go": GO % ("", "")},
            {
                "a.go": GO
                % (
                    "\tDepth int\n",
                    "func (b Box) Size(\n\tv interface{},\n) (int, error) {\n\treturn 77\n}\n",
                ),
                "a_test.go": "package a\nvar _, _ = Box{Depth: 1}.Size(nil)\n",
            },
            "a.go\n    type Box struct\n        Depth int\n"
            "    func (b Box) Size( v interface{}, ) (int, error)\n",
        ),
        (
            {"src/lib.rs": RUST % ("", "", "")},
            {
                "src/lib.rs": RUST
                % ("    Foot(u8),\n", "pub fn size(u: Unit) -> u8 { 77 }", "size(Unit::Foot(1));")
            },
            "src/lib.rs\n    pub enum Unit\n        Foot(u8)\n    pub fn size(u: Unit) -> u8\n",
        ),
        (
            {"a.js": "exports.old = (o) => o;\n"},
            {
                "a.js": "exports.old = (o) => o.strict;\n"
                "exports.size = function (box, unit) {\n  return 77;\n};\n",
                "a.test.js": "size(old({ strict: true }));\n",
            },
            "a.js\n    exports.size = function (box, unit)\n    the option `strict`\n",
        ),
    ],
    ids=["python", "go", "rust", "node"],
)
def test_names_that_the_tests_need_are_listed_without_their_bodies(tmp_path, before, after, expected):
    text, tags = from_message(fix_of(tmp_path, "Measure boxes", before, after))
    assert text.partition("these names:\n\n")[2] == expected
    assert tags == ["thin-prompt"]


def test_a_signature_that_the_message_gives_is_not_repeated(tmp_path):
    after = {"a.py": "def area(box):\n    return 77\n", "test_a.py": "area(1)\n"}
    text, tags = from_message(fix_of(tmp_path, "Add area(box), the size of its face", {"a.py": ""}, after))
    assert text.endswith("\n\nAdd area(box), the size of its face\n") and tags == []


def test_the_changelogs_new_entry_is_in_the_prompt_without_the_fix(tmp_path):
    old = "# Changes\n\n## 1.0\n\n- The first release.\n"
    entry = "## Version 1.1\n\nUnreleased\n\n- `top` is one less\n  than the size, as `size - 1`. {pr}`12`\n"
    after = {"a.py": "top = size - 1\n", "test_a.py": "", "CHANGES.md": entry + old, "bin/news": "exit"}
    text, tags = from_message(fix_of(tmp_path, "Mend it", {"a.py": "", "CHANGES.md": old}, after))
    assert text.endswith("\n\nMend it\n\n- `top` is one less\n  than the size, as [...].\n") and tags == []


def test_a_message_that_repeats_itself_is_still_thin(tmp_path):
    after = {"a.py": "a = 1\n", "test_a.py": ""}
    assert from_message(fix_of(tmp_path, "Mend the `top`\n\nmend the top", {"a.py": ""}, after)).tags


def test_prose_that_the_fix_also_has_is_kept(tmp_path):
    message = "Find the top-level module\n\nNames (of any kind) are tried in turn."
    code = 'def f():\n    """\n    Names (of any kind) are tried in turn.\n    """\n'
    code += '    log("no low-level module")\n'
    assert (
        cleaned(message, fix_of(tmp_path, message, {"a.py": ""}, {"a.py": code, "test_a.py": ""})) == message
    )


def test_new_wording_that_the_tests_expect_is_listed(tmp_path):
    old = 'fail("old words")\n'
    code = 'fail(f"{n} is too large (at most {m})")\nfail("no such size here")\nlog("not tested")\n'
    code += 'fail("is negative")\nwarn("old words")\n'
    tests = 'assert e == "9 is too large (at most 5)"\nraises(match=r"^no such size")\nf("only input")\n'
    tests += 'raises("is negative")\nraises("old words")\n'
    fix = fix_of(tmp_path, "Say when it is negative", {"a.py": old}, {"a.py": old + code, "test_a.py": tests})
    assert from_message(fix).text.endswith("wording:\n\n    is too large (at most\n    no such size\n")


MODULE = "[build-system]\n[project]\nname = 'a'\ndynamic = ['version']\ndependencies = ['e']\n"


def package(test, **more):
    scripts = "".join(f', "{name}": "{line}"' for name, line in more.items())
    return {"package.json": f'{{"scripts": {{"test": "{test}"{scripts}}}, "devDependencies": {{"x": "1"}}}}'}


@pytest.mark.parametrize(
    ("files", "changed", "setup", "test"),
    [
        (
            {"pyproject.toml": '[build-system]\n[project.optional-dependencies]\ntests = ["b"]\n'},
            "a.py",
            "-q -e '.[tests]'",
            ".venv/bin/python -m pytest",
        ),
        (
            {
                "pyproject.toml": "[project]\ndependencies = ['e']\n[dependency-groups]\n"
                'dev = ["c", {include-group = "x"}]\nx = ["d>1"]'
            },
            "a.py",
            "-q c 'd>1' e &&",
            "pytest",
        ),
        ({"setup.py": "", "requirements/tests.txt": ""}, "a.py", "-r requirements/tests.txt -e .", "pytest"),
        ({"setup.py": "", "tox.ini": "[testenv]\ndeps =\n  e\n  py3: f\n"}, "a.py", "-q e -e .", "pytest"),
        ({"pyproject.toml": MODULE, "a.py": ""}, "a.py", "-q e && (cd .venv", "pytest"),
        ({"pyproject.toml": MODULE, "a.py": "import importlib.metadata"}, "a.py", "-e .", "pytest"),
        ({"pyproject.toml": f"{MODULE}scripts.a = 'a:main'", "a.py": ""}, "a.py", "-e .", "pytest"),
        ({"pyproject.toml": MODULE, "a/__init__.py": ""}, "a.py", "-e .", "pytest"),
        ({"go.mod": "require a v1"}, "a.go", "go mod download", "go test"),
        ({"Cargo.toml": "[workspace]"}, "a.rs", "cargo fetch", "--no-fail-fast --tests --workspace"),
        (
            package("eslint . && NODE_ENV=t jest --coverage"),
            "a.js",
            "npm install",
            "NODE_ENV=t node_modules/.bin/jest --ci",
        ),
        (
            package("npm run only", only="nyc tape 'test/*.js'"),
            "a.js",
            "npm",
            "node_modules/.bin/tape 'test/*.js'",
        ),
        (
            package("c8 mocha -R dot t/") | {"package-lock.json": ""},
            "a.js",
            "npm ci",
            "mocha t/ --reporter tap",
        ),
        (package("node --test t/", pretest="tsc"), "a.ts", "npm", "node_modules/.bin/tsc; node --test t/"),
    ],
)
def test_commands_are_found(tmp_path, files, changed, setup, test):
    commit = History(tmp_path).commit(files)
    found = detect(Version(Project.open(str(tmp_path)), commit), [changed])
    assert setup in found.setup and test in found.test


@pytest.mark.parametrize(
    ("setup", "test", "expected"),
    [
        (None, "pytest unit", ". .venv/bin/activate && pytest unit"),
        ("", "pytest unit", "pytest unit"),
        ("python3 -m venv env && env/bin/pip install .", None, "env/bin/python -m pytest"),
        ("uv sync", None, ".venv/bin/python -m pytest"),
        ("make data", None, "python3 -m pytest"),
    ],
)
def test_a_command_that_is_given_fits_the_one_that_is_found(tmp_path, setup, test, expected):
    commit = History(tmp_path).commit({"setup.py": ""})
    found = detect(Version(Project.open(str(tmp_path)), commit), ["a.py"], setup, test)
    assert found.test.startswith(expected)
    assert found.setup == setup or (setup is None and "-q -e ." in found.setup)


@pytest.mark.parametrize(
    ("subject", "tags"),
    [
        ("Merge stable into main.  (#3674)", ["thin-prompt"]),
        ("Merge `stable` into `main` after the conversion", ["thin-prompt"]),
        ("Merge remote-tracking branch 'upstream/stable' into sync", ["thin-prompt"]),
        ("Merge branch '8.1.x'", ["thin-prompt"]),
        ("Merge branch 'stable-sort'", []),
        ("Merge pull request #3 from a/main", []),
        ("Merge main options before the others", []),
    ],
)
def test_the_merge_of_a_long_lived_branch_is_thin(clamp, subject, tags):
    message = f"\n{subject}\n\nKeep the value under its upper limit too"
    assert from_message(replace(clamp, message=message)).tags == tags
