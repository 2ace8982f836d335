"""A grade carries what each failed check expected, and what it found."""

from bonsai_eval.store.store import Store
from tests.support.project import script, task

CHECKS = """
from bonsai_eval.authoring import Equal

def counts(trial):
    return Equal(expected=1, actual=[2])
"""
CASES = [
    (
        {"type": "assertion", "contains": ["a; actual: b", "No"], "not_matches": ["N."]},
        [
            ('the reply to contain "a; actual: b"', '"No\\x9b"'),
            ("the reply not to match `N.`", 'line 1: "No\\x9b"'),
        ],
    ),
    ({"type": "file-state", "path": "absent", "exists": True}, [("absent to exist", "it does not")]),
    ({"type": "changed-files", "required": ["a"]}, [("changes to: a", "none")]),
    ({"type": "tool-effects", "required": ["inspection"]}, [("to succeed: inspection", "succeeded: none")]),
    ({"type": "test-pass", "command": "echo 'expected x; actual: y' | cat; exit 3"}, None),
    ({"type": "python", "entry": "checks:counts"}, [("1", "[2]")]),
    ({"type": "assertion", "contains": ["No"]}, []),
]


def test_each_failed_check_is_stored_as_a_pair(project):
    project.write("checks.py", CHECKS)
    wrong = task("wrong", mock=script(final_response="No\x9b"), graders=[grader for grader, _ in CASES])
    result = project.run(wrong, flags=["--trust-evaluation-code"])
    with Store.open(result.folder) as store:
        grades = store.trial("wrong").grades
    for grade, (grader, pairs) in zip(grades, CASES, strict=True):
        if "command" in grader:  # Its output only looks like a mismatch.
            pairs = [(f"`{grader['command']}` to exit 0", "3")]
        assert [(each.expected, each.actual) for each in grade.mismatches] == pairs
        assert all(each.sentence in grade.details for each in grade.mismatches)
