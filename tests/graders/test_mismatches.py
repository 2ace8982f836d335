"""A grade carries what each failed check expected, and what it found."""

import pytest

from bonsai_eval.graders.details import lacking, unequal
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


MANY = {f"k{n:02}": n for n in range(30)}
LONG = "x" * 5000


@pytest.mark.parametrize(
    ("expected", "actual", "shown"),
    [
        ({"a": 1, "b": 2}, {"a": 1, "b": 3}, ("{'a': 1, 'b': 2}", "{'a': 1, 'b': 3}")),
        (MANY, MANY | {"k29": 0}, ("{'k29': 29, ...}", "{'k29': 0, ...}")),
        (MANY, MANY | {"new": None}, ("{...}", "{'new': None, ...}")),
        ([MANY] * 3, [MANY, MANY | {"k25": "25"}, MANY], None),
        (
            list(range(50)),
            [*range(40), *range(41, 50)],
            ("[...40 equal, 40, ...9 equal]", "[...40 equal, ...9 equal]"),
        ),
        (set(range(50)), set(range(1, 51)), ("{0, ...}", "{50, ...}")),
        ("a b", "a\u00a0b\u200b", ("'a b'", "'a\\xa0b\\u200b'")),
        (10**60, 10**60 + 10**30, (str(10**60), str(10**60 + 10**30))),
        (float("nan"), float("nan"), ("nan (float)", "nan (an unequal float)")),
    ],
)
def test_large_values_keep_what_differs(expected, actual, shown):
    nested = tuple(f"[...1 equal, {{'k25': {value}, ...}}, ...1 equal]" for value in ("25", "'25'"))
    found = unequal("it", expected, actual)
    assert (found.expected, found.actual) == (shown or nested)


def test_a_long_text_is_cut_around_its_difference():
    found = unequal("it", {"text": f"{LONG}one{LONG}"}, {"text": f"{LONG}two{LONG}"})
    assert ("xonex" in found.expected, "xtwox" in found.actual, len(found.actual) < 500) == (True,) * 3


@pytest.mark.parametrize(
    ("text", "nearest"),
    [
        (f"{LONG}\nTotal:  12 items.\n{LONG}", '"Total:  12 items"'),
        ("\ntotal: 12 items", '"total: 12 items"'),
        ("\nThe Sum 1: 12 items", '"Sum 1: 12 items"'),
        ("\nTotal: 13", '"Total: 13"'),
    ],
)
def test_a_missing_text_is_set_beside_the_nearest(text, nearest):
    found = lacking("the reply", "Total: 12 items", text)
    assert (found.expected, found.actual, found.subject[-6:]) == ('"Total: 12 items"', nearest, "line 2")


def test_what_the_details_leave_out_is_kept_without_secrets(project):
    secret = "made-up-secret-7c1e94b2"
    rows = "CREATE TABLE t (a, b); INSERT INTO t VALUES (1, 'x'), (2, '{}');".format
    project.write("golden.sql", rows(f"{LONG} old"))
    graders = [
        {"type": "sqlite-diff", "path": "a.db", "expected": "golden.sql"},
        {"type": "test-pass", "command": 'seq 100; echo "middle $TOKEN"; seq 100; exit 1'},
    ]
    keys = {"databases": [{"path": "a.db", "sql": rows(f"{LONG} new")}], "secrets": ["TOKEN"]}
    result = project.run(task(graders=graders, **keys), env={"TOKEN": secret})
    with Store.open(result.folder) as store:
        database, command = store.trial("t").grades
    keyless = database.mismatches[0]
    assert (keyless.expected[-5:], keyless.actual[-5:]) == (" old'", " new'")
    assert "  middle" not in command.details and "  middle [redacted:TOKEN]\n" in command.full_details
