import pytest

from bonsai_eval.core.errors import InputError
from bonsai_eval.suite.load import load_suite
from tests.support.project import call, script, task

PAUSE = {"wait_for_cancellation": True}
LATE_PAUSE = script(call("glob", pattern="*"), wait_for_cancellation_after_tool_turns=1)
RESUMED = {"cancel_after_provider_attempts": 2, "resume_after_interruption": True}
PEER = {"prompt": "Help.", "mock": {}}
DATABASE = {"path": "a.db", "sql": "CREATE TABLE t (x);"}
SAYS = {"type": "assertion", "contains": ["x"]}


def problems(path):
    with pytest.raises(InputError) as caught:
        load_suite(path)
    return caught.value.problems


# Each has exactly one mistake, so a second message would be a false one.
@pytest.mark.parametrize(
    ("keys", "key", "message"),
    [
        ({"prompt": None, "promt": "x"}, "promt", "did you mean `prompt`?"),
        ({"prompt": None}, "prompt", "is required"),
        ({"prompt": " "}, "prompt", "must not be blank"),
        ({"id": "a/b"}, "id", "must be made of"),
        ({"id": ".."}, "id", "must be made of"),
        ({"id": "a\n"}, "id", "must be made of"),
        ({"id": "a" * 201}, "id", "limit of 200"),
        ({"fixture": "../x"}, "fixture", "without `..`"),
        ({"fixture": "fixtrue"}, "fixture", "did you mean `fixture`?"),
        ({"fixture": "fixture/notes.txt"}, "fixture", "is not a folder"),
        ({"fixture": "f" * 5000}, "fixture", "does not exist"),
        ({"autonomy": "balansed"}, "autonomy", "did you mean `balanced`?"),
        ({"expected_status": "eror", "expected_error_contains": ["x"]}, "expected_status", "mean `error`?"),
        ({"tags": "fast"}, "tags", "must be an array"),
        ({"disable_episodes": "true"}, "disable_episodes", "without quotes"),
        ({"cancel_after_ms": True}, "cancel_after_ms", "must be a whole number, not true"),
        ({"cancel_after_ms": 0, "resume_after_interruption": True}, "cancel_after_ms", "more than 0"),
        ({"cancel_after_msec": 5, "mock": PAUSE}, "cancel_after_msec", "mean `cancel_after_ms`?"),
        ({"protected": ["./tests"]}, "protected[0]", "gitignore pattern"),
        ({"protected": ["tests/", "#x"]}, "protected[1]", "gitignore pattern"),
        ({"budgets": {"max_promt_tokens": 1}}, "budgets.max_promt_tokens", "mean `max_prompt_tokens`?"),
        ({"graders": None}, "graders", "has no grader"),
        ({"graders": [{**SAYS, "severity": "advisory"}]}, "graders", "only advisory"),
        ({"graders": SAYS}, "graders", "[[name]]"),
        ({"budgets": [{"max_prompt_tokens": 1}]}, "budgets", "header as [name]"),
        ({"mock": {"tool_turns": [[{"name": "read"}]]}}, "mock.tool_turns[0]", "in braces"),
        ({"graders": ["assertion"]}, "graders[0]", "must be a table"),
        ({"graders": [{"type": "file_state"}]}, "graders[0].type", "did you mean `file-state`?"),
        ({"graders": [{"type": ["x"]}]}, "graders[0].type", "unknown type"),
        ({"graders": [{"typ": "assertion"}]}, "graders[0].typ", "did you mean `type`?"),
        ({"graders": [{"contains": ["x"]}]}, "graders[0].type", "is required"),
        (
            {"graders": [{"type": "assertion", "not_contain": ["x"]}]},
            "graders[0].not_contain",
            "`not_contains`?",
        ),
        (
            {"graders": [{**SAYS, "required_delegated": []}]},
            "graders[0].required_delegated",
            "is unsupported",
        ),
        ({"goal": "x"}, "goal", "`goal` is unsupported"),
        ({"max_auto_replies": 1}, "max_auto_replies", "limits nothing"),
        ({"mock": {"turns": []}}, "mock.turns", "did you mean `tool_turns`?"),
        ({"mock": {"read": ["note.txt"]}}, "mock.read[0]", "did you mean `notes.txt`?"),
        ({"mock": {"tool_turns": [{"calls": []}]}}, "mock.tool_turns[0].calls", "must not be empty"),
        ({"mock_by_repetition": {"0": {}}}, "mock_by_repetition.0", "counted from 1"),
        ({"mock_by_repetition": {"2": {"reed": []}}}, "mock_by_repetition.2.reed", "mean `read`?"),
        ({"expected_error_contains": ["x"]}, "expected_error_contains", "needs an error"),
        ({"cancel_after_ms": 1, "cancel_after_provider_attempts": 1}, "cancel_after_ms", "keep one"),
        ({"resume_after_interruption": True}, "resume_after_interruption", "nothing interrupts"),
        ({"resume_prompt": "Go on."}, "resume_prompt", "never be sent"),
        ({"min_compactions": 1, "max_compactions": 0}, "min_compactions", "is above"),
        ({"min_episode_evictions": 1, "disable_episodes": True}, "min_episode_evictions", "cannot be met"),
        ({"mock": PAUSE}, "mock.wait_for_cancellation", "would hang"),
        ({"mock": PAUSE, "cancel_after_provider_attempts": 2}, "mock.wait_for_cancellation", "would hang"),
        (
            {"mock": {**LATE_PAUSE, "transient_errors": 1}, **RESUMED},
            "mock.wait_for_cancellation_after_tool_turns",
            "`cancel_after_provider_attempts = 3`",
        ),
        ({"shared_workspace_peer": PEER, **RESUMED}, "mock", "must pause"),
        (
            {"shared_workspace_peer": PEER, "mock": LATE_PAUSE, "cancel_after_ms": 5},
            "shared_workspace_peer",
            "only while the task is interrupted",
        ),
        (
            {"shared_workspace_peer": {**PEER, "mock": PAUSE}, "mock": LATE_PAUSE, **RESUMED},
            "shared_workspace_peer.mock",
            "nothing cancels a peer",
        ),
        ({"databases": [DATABASE, DATABASE]}, "databases[1].path", "used twice"),
    ],
)
def test_one_mistake_gets_one_message(project, keys, key, message):
    (problem,) = problems(project.suite(task(**keys)))
    assert problem.key == f"tasks[0].{key}"
    assert message in str(problem)


@pytest.mark.parametrize(
    "keys",
    [
        {"expected_status": "interrupted", "graders": None},
        {"graders": [{**SAYS, "severity": "advisory"}, SAYS]},
        {"mock": None},
        {"mock": PAUSE, "cancel_after_ms": 5},
        {"mock": PAUSE, "budgets": {"max_duration_ms": 5}},
        {"mock": LATE_PAUSE, "cancel_after_provider_attempts": 3, "min_compactions": 1},
        {"mock": LATE_PAUSE, "shared_workspace_peer": PEER, **RESUMED},
        {"mock": {"read": ["built.txt"]}, "setup": "touch built.txt"},
        {"min_compactions": 2, "max_compactions": 2},
    ],
)
def test_near_misses_of_the_rules_load(project, keys):
    assert [loaded.id for loaded in load_suite(project.suite(task(**keys))).tasks] == ["t"]


def test_type_errors_hide_no_other_mistake(project):
    path = project.write(
        "suite.toml",
        """\
id = "s"
seed = "5"
[[tasks]]
id = "one"
fixture = "fixture"
prompt = 7
expected_status = 1
resume_prompt = "Go on."
budgets = { max_logical_turns = "3" }
mock.read = ["absent"]
mock.transient_errors = -1
graders = [{ type = "asertion" }, { type = "assertion" }]
[[tasks]]
id = "ONE"
fixture = "gone"
prompt = "p"
""",
    )
    assert sorted((problem.line, problem.key) for problem in problems(path)) == [
        (2, "seed"),
        (6, "tasks[0].prompt"),
        (7, "tasks[0].expected_status"),
        (8, "tasks[0].resume_prompt"),
        (9, "tasks[0].budgets.max_logical_turns"),
        (10, "tasks[0].mock.read[0]"),
        (11, "tasks[0].mock.transient_errors"),
        (12, "tasks[0].graders[0].type"),
        (12, "tasks[0].graders[1]"),
        (13, "tasks[1].graders"),
        (14, "tasks[1].id"),
        (15, "tasks[1].fixture"),
    ]


def test_a_bad_fixture_is_reported_once(project):
    (project.root / "fixture/out").symlink_to("../suite.toml")
    (problem,) = problems(project.suite(task("a"), task("b")))
    assert problem.key == "tasks[0].fixture"
    assert "out" in problem.cause


@pytest.mark.parametrize(
    ("tasks", "keys", "message"),
    [
        (0, {}, "tasks: must not be empty"),
        (1, {"repetitions": 10_001}, "at most 10,000"),
        (201, {"repetitions": 10_000}, "over the limit of 2,000,000"),
        (1, {"agents": {"mine": {}}}, "has nothing to run"),
    ],
)
def test_suite_wide_limits(project, tasks, keys, message):
    (problem,) = problems(project.suite(*(task(f"t{n}") for n in range(tasks)), **keys))
    assert message in str(problem)


def test_validate_prints_each_mistake_with_its_place(project):
    project.suite(task(promt="x", network="alow"))
    result = project.bonsai("eval", "validate", "--suite", "suite.toml")
    assert result.code == 1
    lines = (project.root / "suite.toml").read_text().splitlines()
    place = "suite.toml:" + str(lines.index('promt = "x"') + 1)
    assert f"{place}: tasks[0].promt: unknown key; did you mean `prompt`?" in result.stderr
    assert "did you mean `allow`?" in result.stderr
