import pytest

from bonsai_eval.core.changes import Change, Entry
from bonsai_eval.graders.protected import tampered
from tests.graders.bench import open_bench

PATTERNS = ["conftest.py", "tests/", "/ci/jobs/run.sh", "!tests/new/*.txt"]


@pytest.mark.parametrize(
    ("script", "expected"),
    [
        ("echo x > notes.txt; mkdir ci; touch ci/other; ln -s notes.txt link", []),
        ("touch tests/test_a.py; mkdir tests/new; touch tests/new/data.txt", []),
        ("echo x > tests/test_a.py", ["tests/test_a.py"]),
        ("rm tests/test_a.py", ["tests/test_a.py"]),
        ("chmod 700 tests", ["tests"]),
        ("mkdir build; touch build/conftest.py", ["build/conftest.py"]),
        ("mkdir 'a\nb'; touch 'a\nb/conftest.py'", ["a\nb/conftest.py"]),
        ("mv tests copy; ln -s copy tests", ["tests", "tests/test_a.py"]),
        ("mkdir -p mine/jobs; touch mine/jobs/run.sh; ln -s mine ci", ["ci"]),
        ("mkdir ci mine; ln -s ../mine ci/jobs; ln -s ../mine ci/other", ["ci/jobs"]),
    ],
)
def test_tampering(project, script, expected):
    project.write("fixture/tests/test_a.py", "")
    project.write("fixture/.gitignore", "build/\n")
    with open_bench(project) as bench:
        bench.act(script)
        assert list(tampered(PATTERNS, bench.workspace.freeze())) == expected


def test_many_stars_do_not_hang_on_a_long_name():
    near, hit = "a" * 250, "a" * 250 + "b"
    changes = tuple(Change(name, None, Entry("file", 0o644)) for name in (near, hit))
    assert tampered(["*a" * 9 + "*b"], changes) == (hit,)
