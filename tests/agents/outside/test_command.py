"""A plain command as the agent: one run, with a task for each case."""

import hashlib

import pytest

from bonsai_eval.models.replay.recording import HEADING
from tests.support.outside import PUPPET, puppet, running
from tests.support.programs import require
from tests.support.project import Project, call, script, task

LOCK = "left-pad==1.0\n"
SEARCH = 'grep -rls "top.secret" "$BONSAI_TARGET_ROOT"; cat "$BONSAI_TARGET_ROOT/{}"'
ASKS = {"final_response": "Shall I go on?"}


def shell(line):
    return {"command": ["sh", "-c", line]}


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    require("bwrap")
    project = Project(tmp_path_factory.mktemp("outside") / "my répo")
    for name in ("agent/main.py", "evals/own.py"):
        project.write(name, PUPPET)
    for name in ("evals/other/a.txt", "evals/expected.txt", "evals/baselines/b.toml", ".git/packed", ".env"):
        project.write(name, "top secret\n")
    project.write("evals/fixture/notes.txt", "first\n")
    project.write("agent/nested/.env.local", "top secret\n")
    elsewhere = [
        {"type": "test-pass", "command": "true", "hidden": "tests"},
        {"type": "file-state", "path": "a.txt", "exact_file": "../answer.txt"},
    ]
    project.suite(task(graders=elsewhere, prompt="top secret"), file="skills/suite.toml")
    for name in ("skills/tests/test_a.py", "answer.txt"):
        project.write(name, "top secret\n")
    for name in ("tapes/s/a-run-1.toml", "tapes/s/b-run-1.toml", "agent/stray.toml"):
        project.write(name, f"{HEADING}# top secret\n")
    project.write("agent/own.toml", '[[tasks]]\ngraders = ["own"]\n')
    project.write("agent/broken.toml", "graders = [\n")
    project.write("evals/visible.txt", "visible\n")
    project.write("agent/nested/requirements.txt", LOCK)
    project.write("skills/tidy/SKILL.md", "Be tidy.\n")
    project.write("bonsai.toml", '[agents.saved]\ncommand = ["cat"]\n[tiers.smoke]\nagent = "saved"\n')
    extras = {"env": {"MOOD": "calm"}, "files": {".skills": "../skills"}, "bootstrap_prompt": "Be brief."}
    agents = {
        "mine": puppet("../agent"),
        "above": puppet("..", "agent/main.py"),
        "beside": puppet(".", "own.py"),
        "set-up": puppet("../agent", setup="cd nested && echo once >> installed"),
        "unlocked": puppet("../agent", setup=["true"]),
        "extended": {**shell('cat - ~/.skills/tidy/*; echo "$MOOD $0"'), "args": ["extra"], **extras},
        "no-hook": {"preset": "claude-code", "version_command": ["echo", "1"], **puppet("../agent")},
        "crashes": shell("echo Done; echo broken >&2; exit 3"),
        "not-found": shell("echo Done; no-such-program"),
        "long-reply": shell("echo Done; seq 200000"),
        "untraced": shell('echo "Done $OPENAI_AGENTS_DISABLE_TRACING"'),
        "long-log": shell("echo Done; seq 200000 >&2"),
        "sleeps": shell("sleep 600"),
    }
    exact = {"type": "file-state", "path": "a.txt", "exact_file": "expected.txt"}
    answer = {
        "tool_turns": [{"calls": [call("bash", command="echo later")]}],
        "final_response": "Done twice.",
    }
    heard = {"final_request_contains": ["Do the work.", "Again."]}
    conversations = {
        "turns": {"turns": ["Again."], "mock": {"follow_up_responses": [answer], **heard}},
        "asks": {"auto_reply": "Yes.", "mock": {**ASKS, "follow_up_responses": ["Done."]}},
        "nags": {"auto_reply": "Yes.", "max_auto_replies": 2, "mock": ASKS},
        "states": {"auto_reply": "Yes."},
    }
    project.suite(
        running("home", 'ls -A ~; touch ~/mark; git status --short; echo "$HOME"', agent="mine"),
        running("read-only", 'touch "$BONSAI_TARGET_ROOT/new" 2>/dev/null || echo refused', agent="mine"),
        running("ask", "touch new 2>/dev/null || echo refused", agent="mine", autonomy="ask"),
        running("online", "touch new && echo written", agent="mine", network="allow"),
        running("above", SEARCH.format("skills/tidy/SKILL.md"), agent="above"),
        running("own-files", 'cd "$BONSAI_TARGET_ROOT"; cat agent/*.toml', agent="above"),
        running("beside", SEARCH.format("visible.txt"), agent="beside", tags=["top secret"]),
        task("other", fixture="other", agent="builtin", graders=[exact]),
        running("set-up", 'cat "$BONSAI_TARGET_ROOT/nested/installed"', agent="set-up"),
        task("unlocked", agent="unlocked"),
        task("extended", agent="extended"),
        task("tier", prompt="Done, says the prompt."),
        running("no-hook", "true", agent="no-hook"),
        running("needs-no-hook", "echo ran", agent="no-hook", autonomy="yolo"),
        task("crashes", agent="crashes"),
        task("not-found", agent="not-found"),
        task("long-reply", agent="long-reply"),
        task("long-log", agent="long-log"),
        task("untraced", agent="untraced"),
        task("sleeps", agent="sleeps", budgets={"max_duration_ms": 300}),
        task(
            "runaway",
            agent="mine",
            mock=script(*[call("bash", command=":")] * 9),
            budgets={"max_logical_turns": 2},
        ),
        *(
            task(f"{n}-{agent}", agent=agent, **k)
            for n, k in conversations.items()
            for agent in ("mine", "builtin")
        ),
        file="evals/suite.toml",
        agents=agents,
        tier="smoke",
    )
    result = project.bonsai("eval", "--suite", "evals/suite.toml", "--json")
    result.project = project
    return result


@pytest.mark.parametrize(
    ("id", "reply"),
    [
        ("home", "/bonsai/home\nDone."),
        ("read-only", "refused\nDone."),
        ("needs-no-hook", "ran\nDone."),
        ("ask", "refused\nDone."),
        ("online", "written\nDone."),
        ("above", "Be tidy.\nDone."),
        ("own-files", 'graders = [\n[[tasks]]\ngraders = ["own"]\nDone.'),
        ("beside", "visible\nDone."),
        ("set-up", "once\nDone."),
        ("extended", "Be brief.\n\nDo the work.Be tidy.\ncalm extra"),
        ("long-log", "Done"),
        ("untraced", "Done 1"),
        ("tier", "Done, says the prompt."),
    ],
)
def test_what_the_agent_finds(run, id, reply):
    assert run.trials[id]["output"] == reply, run.trials[id]["reasons"]


@pytest.mark.parametrize(
    ("id", "reason"),
    [
        ("crashes", "exited with code 3: broken"),
        ("no-hook", "autonomy `balanced` did not hold"),
        ("not-found", "exited with code 127"),
        ("long-reply", "over the limit of 1 MiB"),
        ("sleeps", "max_duration_ms exceeded"),
        ("runaway", "max_logical_turns exceeded"),
    ],
)
def test_an_agent_that_does_not_finish_fails(run, id, reason):
    assert run.outcomes[id] == "failed"
    assert reason in run.trials[id]["reasons"][0]


@pytest.mark.parametrize("agent", ["mine", "builtin"])
@pytest.mark.parametrize(
    ("name", "reply", "turns"),
    [
        ("turns", "Done twice.", 3),
        ("asks", "Done.", 2),
        ("nags", "Shall I go on?", 3),
        ("states", "Done.", 1),
    ],
)
def test_conversations(run, agent, name, reply, turns):
    trial = run.trials[f"{name}-{agent}"]
    assert trial["output"].endswith(reply), trial["reasons"]
    assert trial["budget"]["metrics"]["logical_turns"] == turns


def test_setup_leaves_the_root_alone_and_its_locks_are_recorded(run):
    agents = run.report["provenance"]["agents"]
    assert agents["set-up"]["lock_files"] == {
        "nested/requirements.txt": hashlib.sha256(LOCK.encode()).hexdigest()
    }
    assert agents["unlocked"]["lock_files"] == "unlocked"
    assert not (run.project.root / "agent/nested/installed").exists()
