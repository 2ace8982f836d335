import pytest

from bonsai_eval.core.errors import InputError
from bonsai_eval.suite.load import load_suite
from tests.support.project import task

RUN = {"type": "test-pass", "command": "true"}
FILE = {"type": "file-state", "path": "a"}
EFFECTS = {"type": "tool-effects"}


@pytest.mark.parametrize(
    ("grader", "message"),
    [
        ({"type": "assertion"}, "checks nothing"),
        ({"type": "assertion", "matches": ["(a"]}, "not a valid regular expression"),
        ({"type": "assertion", "matches": ["(a{600}){600}"]}, "repeat counts that multiply"),
        ({"type": "assertion", "not_contain": ["a"]}, "did you mean `not_contains`"),
        ({"type": "assertion", "contains": ["a"], "not_contains": ["a"]}, "no trial could pass"),
        ({"type": "changed-files"}, "checks nothing"),
        ({"type": "changed-files", "required": ["a"], "forbidden": ["./a"]}, "no trial could pass"),
        ({"type": "changed-files", "exact": [], "required": ["a"]}, "not in `exact`"),
        (EFFECTS, "checks nothing"),
        ({**EFFECTS, "required": ["inspection"], "forbidden_attempts": ["inspection"]}, "no trial could"),
        ({"type": "visible-before-effect", "effect": "inspection", "matches": []}, "checks nothing"),
        (FILE, "`exists = true` if the agent must leave it there, or `exists = false`"),
        ({**FILE, "contains": []}, "does not say whether `a` should exist"),
        ({**FILE, "exact_file": "gone.txt"}, "no file `gone.txt`"),
        ({**FILE, "exact_file": "notes.txt"}, "from the suite file's folder"),
        ({**FILE, "exists": False, "not_contains": ["a"]}, "no content to check"),
        ({**RUN, "hidden": "gone"}, "no folder `gone`"),
        ({**RUN, "command": "pytest && ruff check .", "threshold": 0.5}, "whether `ruff check .` passes"),
        (
            {**RUN, "command": "./tap && ./lint", "results": "tap", "must_pass": ["a"], "threshold": 0.5},
            "whether `./lint` passes",
        ),
        ({**RUN, "command": "go test ./...\ngo vet ./...", "threshold": 0.5}, "grader of its own"),
        ({**RUN, "command": "t -o $BONSAI_JUNIT && lint", "threshold": 0.5}, "whether `lint` passes"),
        ({**RUN, "results": "tap"}, "only for `must_pass`"),
        ({"type": "sqlite-diff", "path": "a.db", "expected": "gone.sql"}, "no file `gone.sql`"),
        ({"type": "sqlite-diff", "path": "a.db", "expected": "fixture/notes.txt"}, "line 1: near"),
    ],
)
def test_a_mistake_is_found_at_load(project, grader, message):
    with pytest.raises(InputError) as raised:
        load_suite(project.suite(task(graders=[grader])))
    assert message in str(raised.value)
    assert raised.value.problems[0].line


@pytest.mark.parametrize(
    "command",
    [
        "ruff check . && pytest \\\n -q | tail",
        "(cd a && pytest) && (cd b && go test) && echo done",
        "pytest >log; status=$?; cat log; rm log; exit $status",
    ],
)
def test_a_threshold_is_allowed_if_no_check_follows_the_tests(project, command):
    suite = load_suite(project.suite(task(graders=[{**RUN, "command": command, "threshold": 0.5}])))
    assert suite.tasks[0].graders[0].threshold == 0.5


def test_sound_graders_load_and_name_the_files_they_read(project):
    secret = project.write("hidden/tests/test_a.py", "")
    graders = [
        {"type": "changed-files", "exact": []},
        {**EFFECTS, "required_attempts": ["command-execution"], "forbidden": ["command-execution"]},
        {**FILE, "exact_file": "fixture/notes.txt"},
        {**RUN, "hidden": "hidden", "timeout_secs": 0},
    ]
    loaded = load_suite(project.suite(task(graders=graders))).tasks[0].graders
    files = [grader.files(project.root) for grader in loaded]
    assert files == [[], [], [project.root / "fixture/notes.txt"], [secret]]
