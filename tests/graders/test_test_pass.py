import pytest

PASSING = '<testsuite><testcase classname="c" name="t"/></testsuite>'


def junit(xml):
    return f"echo '{xml}' > \"$BONSAI_JUNIT\""


@pytest.mark.parametrize(
    ("keys", "outcome", "details"),
    [
        ({"command": "echo noise"}, "passed", "`echo noise` exited 0"),
        ({"command": "echo why >&2; exit 3"}, "failed", "to exit 0; actual: 3\n  why"),
        ({"command": "echo hi; sleep 60", "timeout_secs": 0}, "failed", "within 1 s\n  hi"),
        ({"command": "./gone.sh"}, "failed", "127"),
        ({"command": "./notes.txt"}, "failed", "126"),
        ({"command": "cd . && A=1 no-such-runner"}, "inconclusive", "needs no-such-runner"),
        ({"command": "! no-such-runner"}, "inconclusive", "needs no-such-runner"),
        ({"command": "true", "requires": ["no-such-runner"]}, "inconclusive", "needs no-such-runner"),
        ({"command": "true", "requires": ["sh"]}, "passed", "exited 0"),
    ],
)
def test_verdict(bench, keys, outcome, details):
    grade = bench.grade("test-pass", **keys)
    assert (grade.outcome, details in grade.details) == (outcome, True), grade.details


@pytest.mark.parametrize(
    ("command", "failure"),
    [
        (junit(PASSING), None),
        (junit(PASSING.replace('"t"/>', '"\x1b[1mt&#27;[0m">\x07&#x0C;</testcase>')), None),
        (f"{junit(PASSING)}; exit 1", "actual: 1"),
        ("true", "wrote no results"),
        ('ln -s "$PWD/planted.xml" "$BONSAI_JUNIT"', "not a readable, regular file"),
        ('mkfifo "$BONSAI_JUNIT"', "not a regular file"),
        ('dd if=/dev/zero of="$BONSAI_JUNIT" bs=1 count=0 seek=33554433', "over the limit"),
        (junit(PASSING[:-5]), "not well-formed"),
        (junit('<?xml version="1.0" encoding="nonsense"?><a/>'), "not well-formed"),
        (junit('<!DOCTYPE a [<!ENTITY b "c">]><a>&b;</a>'), "DOCTYPE"),
        (junit("<a>" * 101), "nested"),
        (junit('<testcase classname="c" name="tt"/>'), "absent from 1 result; did you mean `c.tt`?"),
        (junit('<testcase classname="c" name="t" status="notrun"/>'), "actual: skipped"),
        (junit(f'<a><testcase classname="c" name="t"><error/></testcase>{PASSING}</a>'), "failed and passed"),
    ],
)
def test_junit_results(bench, command, failure):
    bench.workspace.files.write("planted.xml", PASSING.encode())
    grade = bench.grade("test-pass", command=command, must_pass=["c.t"])
    assert grade.outcome == ("failed" if failure else "passed")
    assert (failure or "1 named test passed") in grade.details


def test_one_graders_results_do_not_count_for_the_next(bench):
    tables = [
        {"type": "test-pass", "command": command, "must_pass": ["t"]} for command in (junit(PASSING), "true")
    ]
    assert [grade.outcome for grade in bench.grades(*tables)] == ["passed", "failed"]


def test_printed_results_past_the_limit_fail(bench):
    command = "echo 'ok 1 - t'; head -c 40000000 /dev/zero; echo; echo 1..1"
    grade = bench.grade("test-pass", command=command, must_pass=["t"], results="tap")
    assert (grade.outcome, "over the limit of 32 MiB" in grade.details) == ("failed", True)
    assert len(grade.details) < 10_000


def test_other_graders_see_the_state_before_commands_and_hidden_files(bench):
    bench.project.write("hidden/secret.txt", "")
    grades = bench.grades(
        {"type": "test-pass", "command": "rm notes.txt && test -f secret.txt", "hidden": "hidden"},
        {"type": "file-state", "path": "notes.txt", "exists": True},
        {"type": "file-state", "path": "secret.txt", "exists": False, "severity": "advisory"},
    )
    assert [(grade.type, grade.outcome, grade.severity) for grade in grades] == [
        ("test-pass", "passed", "required"),
        ("file-state", "passed", "required"),
        ("file-state", "passed", "advisory"),
    ]


@pytest.mark.parametrize(
    "obstacle",
    [
        "mkdir -p tests/a/b",
        "touch tests",
        "mkdir b; ln -s b tests",
        "mkdir tests; mkfifo tests/a; chmod 0 tests",
    ],
)
def test_hidden_files_replace_whatever_is_in_their_way(bench, obstacle):
    bench.project.write("hidden/tests/a", "hidden")
    bench.act(obstacle)
    assert (
        bench.grade("test-pass", command="grep hidden tests/a && ! test -e b/a", hidden="hidden").outcome
        == "passed"
    )


def test_a_failures_output_is_the_same_each_time(bench):
    command = 'echo "1 failed in 0.$$s at $PWD/a.py, $(mktemp), $BONSAI_JUNIT, 0x7f00000$$"; seq 500; false'
    first, second = (bench.grade("test-pass", command=command).details for _ in range(2))
    assert first == second
    assert "1 failed in <time> at ./a.py" in first
    assert first.endswith("\n  500") and "\n  250\n" not in first
