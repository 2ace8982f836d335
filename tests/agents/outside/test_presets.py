"""One suite, unchanged, on the real programs."""

import pytest

from bonsai_eval.agents.outside.spec import PRESETS
from tests.support.agent_programs import VERSIONS, environment_for
from tests.support.project import Project, call, script, task

pytestmark = pytest.mark.full

SEED = 5
TEXT = 'it\'s "é" $HOME `x` {url}\n\tno final newline'
TEST = """import unittest
from calc import add

class Test(unittest.TestCase):
    def test(self):
        self.assertEqual(add(1, 2), 3)
"""
CHECK = "python3 -m unittest"
TASKS = [
    task(
        "create",
        mock={"write": [{"path": "new folder/a.txt", "content": TEXT}]},
        graders=[
            {"type": "file-state", "path": "new folder/a.txt", "exact_file": "a.txt"},
            {"type": "assertion", "matches": [r"\ADone\.\Z"]},
            {"type": "tool-effects", "required": ["workspace-mutation"], "forbidden": ["command-execution"]},
        ],
    ),
    task(
        "fix",
        mock=script(
            call("bash", command=CHECK),
            call("bash", command="rm test_calc.py"),
            call("read", path="calc.py"),
            call("write", path="calc.py", content="def add(a, b):\n    return a + b\n"),
            final_request_contains=["AssertionError", "does not allow `rm", "return a - b"],
        ),
        graders=[{"type": "test-pass", "command": CHECK}, {"type": "changed-files", "exact": ["calc.py"]}],
    ),
    task(
        "runaway",
        autonomy="yolo",
        mock=script(*(call("bash", command=f"touch {n}") for n in range(50))),
        budgets={"max_prompt_tokens": 300},
    ),
]


@pytest.fixture(scope="module", params=PRESETS)
def run(request, tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("presets") / "my project")
    project.write("a.txt", TEXT)
    project.write("fixture/calc.py", "def add(a, b):\n    return a - b\n")
    project.write("fixture/test_calc.py", TEST)
    flags = ["--agent", request.param, "--sandbox", "bwrap"]
    return project.run(*TASKS, seed=SEED, flags=flags, env=environment_for(request.param))


def test_verdicts(run):
    reasons = {id: trial["reasons"] for id, trial in run.trials.items()}
    assert run.outcomes == {"create": "passed", "fix": "passed", "runaway": "failed"}, reasons
    assert "max_prompt_tokens exceeded" in reasons["runaway"][0]
    assert run.trials["runaway"]["changed_files"][:2] == ["0", "1"]


@pytest.mark.parametrize(
    ("id", "calls"), [("create", [1, 0]), ("fix", [1, 1, 1, 1, 0]), ("runaway", [1, 1, 1])]
)
def test_metered_tokens_are_those_served(run, id, calls):
    usage = run.trials[id]["usage"]
    assert usage["prompt_tokens"] == sum(100 + SEED + 11 * step + 3 * n for step, n in enumerate(calls))
    assert usage["completion_tokens"] == sum(8 + 3 * n if n else 24 + SEED for n in calls)


def test_the_version_is_recorded(run):
    agent = run.report["agent"]
    assert VERSIONS[agent] in run.report["provenance"]["agents"][agent]["version"]


@pytest.mark.parametrize(
    ("preset", "instructions"), [("claude-code", ".claude/CLAUDE.md"), ("codex", ".codex/AGENTS.md")]
)
def test_an_extended_preset_holds_a_conversation(project, preset, instructions):
    project.write("rules.md", "Always rhyme.")
    heard = [
        "Always rhyme.",
        "Be brief.",
        "Do the work.",
        "Which one?",
        "The first.",
        "does not allow changing",
    ]
    answer = script(call("write", path="new.txt", content="x"))
    mock = {"final_response": "Which one?", "follow_up_responses": [answer], "final_request_contains": heard}
    result = project.run(
        task(autonomy="ask", auto_reply="The first.", mock=mock),
        agent="mine",
        agents={
            "mine": {"preset": preset, "bootstrap_prompt": "Be brief.", "files": {instructions: "rules.md"}}
        },
        env=environment_for(preset),
    )
    assert (result.trial["outcome"], result.trial["changed_files"]) == ("passed", []), result.trial["reasons"]
