"""Agents that speak the Agent Client Protocol: a stand-in for what can go wrong, and two real ones."""

import json
import sys

import pytest
from jsonschema import Draft202012Validator

from tests.support.agent_programs import TOOLS, environment_for
from tests.support.model_server import Answer, live_flags
from tests.support.programs import unavailable
from tests.support.project import REPOSITORY, Project, call, script, task
from tests.support.recording import by_prompt

STAND_IN = (REPOSITORY / "tests/support/acp_agent.py").read_text()
SCHEMA = TOOLS / "claude-acp/node_modules/@agentclientprotocol/sdk/schema/v1/schema.json"
CALLS = [
    {"kind": "read", "locations": [{"path": "notes.txt"}]},
    {"kind": "edit", "locations": [{"path": "notes.txt"}]},
    {"kind": "execute", "rawInput": {"command": "python3 -m unittest"}},
    {"kind": "delete", "locations": [{"path": "notes.txt"}]},
    {"kind": "edit", "locations": [{"path": "../elsewhere"}]},
    {"kind": "execute"},
    {"kind": "fetch"},
]
IMPATIENT = "import bonsai_eval.agents.outside.acp as acp; acp.SILENCE_SECS = 10"
TRUST = "--trust-evaluation-code"
ALLOWED = {"ask": 1, "conservative": 2, "balanced": 3, "auto-accept": 4, "yolo": 6}
RESUMED = {"cancel_after_provider_attempts": 1, "resume_after_interruption": True, "resume_prompt": "Repeat."}


def run(project, *tasks, python=sys.executable, **keys):
    """Each task's `agent` says how the stand-in behaves."""
    project.write("agent/main.py", STAND_IN)
    agents = {
        how: {"protocol": "acp", "root": "agent", "command": [python, "-S", "{root}/main.py", how]}
        for how in {each["agent"] for each in tasks}
    }
    return project.run(*tasks, agents=agents, **keys)


def replies(text):
    return [{"type": "assertion", "matches": [rf"\A{text}\Z"]}]


def test_permission_requests_are_answered_by_the_level(project):
    tasks = [
        task(
            level,
            agent="good",
            autonomy=level,
            prompt=json.dumps(CALLS),
            graders=replies(" ".join(["allow_once"] * n + ["reject_once"] * (len(CALLS) - n))),
        )
        for level, n in ALLOWED.items()
    ]
    assert {id: t["reasons"] for id, t in run(project, *tasks).trials.items()} == {id: [] for id in ALLOWED}


@pytest.mark.parametrize("sandbox", ["none", pytest.param("bwrap", marks=pytest.mark.full)])
def test_one_session_holds_a_conversation_and_survives_an_interruption(project, sandbox):
    mock = {"final_response": "Which?", "follow_up_responses": ["Fine."]}
    heard = [{"type": "assertion", "matches": ["(?s)Do the work.*The first.*Repeat"]}]
    cancelled = [{"type": "assertion", "matches": ["(?s)Do the work.*session/cancel.*Repeat"]}]
    pause = {"wait_for_cancellation_after_tool_turns": 0}
    result = run(
        project,
        task("talks", agent="good", auto_reply="The first.", turns=["Repeat."], mock=mock, graders=heard),
        task("resumes", agent="good", mock=pause, graders=cancelled, **RESUMED),
        flags=["--sandbox", sandbox],
    )
    assert {id: t["reasons"] for id, t in result.trials.items()} == {"talks": [], "resumes": []}


def check_blame(trials, expected):
    for how, (outcome, words) in expected.items():
        reasons = trials[how]["reasons"]
        assert trials[how]["outcome"] == outcome and words in reasons[0], reasons


def test_what_goes_wrong_is_named_and_blamed(project):
    expected = {
        "dies": ("failed", "exited with code 1: no such flag"),
        "chatty": ("failed", "not JSON-RPC: `Welcome!`"),
        "floods": ("failed", "over 64 MiB"),
        "cut_off": ("failed", "`max_tokens`"),
        "never_asks": ("failed", "without asking, so autonomy `balanced` did not hold"),
        "login": ("inconclusive", "wants a login"),
        "newer": ("inconclusive", "version `7` of ACP"),
    }
    tasks = [task(how, agent=how, prompt=json.dumps([CALLS[3]])) for how in expected]
    check_blame(run(project, *tasks).trials, expected)


@pytest.mark.full
def test_an_agent_that_never_answers_fails_but_a_slow_model_is_no_silence(project):
    expected = {"silent": "initialize", "mute": "session/prompt"}
    project.write("site/sitecustomize.py", IMPATIENT)
    tasks = [task(how, agent=how, prompt=f"Do [[{how}]]") for how in (*expected, "good")]
    with by_prompt({"mute": [Answer("Done")], "good": [Answer("Done", delay=12)]}) as server:
        env = server.env | {"PYTHONPATH": str(project.root / "site")}
        trials = run(project, *tasks, flags=[*live_flags("openai-chat"), "--jobs", "3"], env=env).trials
    check_blame(trials, {how: ("failed", f"did not answer `{method}`") for how, method in expected.items()})
    assert trials["good"]["reasons"] == []


@pytest.mark.parametrize(
    ("table", "keys", "words"),
    [
        ({"command": ["sh", "{prompt}"]}, {}, "ACP sends the prompt itself"),
        ({"preset": "aider"}, {}, "has no ACP mode"),
        ({"command": ["sh"]}, {**RESUMED, "resume_prompt": None}, "give the task a `resume_prompt`"),
    ],
)
def test_mistakes_are_refused_before_the_run(project, table, keys, words):
    result = project.run(task(**keys), agent="mine", agents={"mine": {"protocol": "acp", **table}})
    assert result.code == 1 and words in result.stderr


@pytest.mark.full
def test_what_is_sent_meets_the_published_schema(project):
    definitions = json.loads(SCHEMA.read_text())["$defs"] if SCHEMA.exists() else unavailable("ACP's schema")
    keys = {"prompt": "Go.", "turns": [json.dumps(CALLS[:1]), "Repeat."], **RESUMED}
    result = run(project, task(agent="good", mock={"wait_for_cancellation_after_tool_turns": 0}, **keys))
    kinds = {
        "initialize": "InitializeRequest",
        "authenticate": "AuthenticateRequest",
        "session/new": "NewSessionRequest",
        "session/set_mode": "SetSessionModeRequest",
        "session/prompt": "PromptRequest",
        "session/cancel": "CancelNotification",
        "result": "RequestPermissionResponse",
        "error": "Error",
    }
    seen = set()
    for message in json.loads(result.trial["output"]):
        part = next(key for key in ("params", "result", "error") if key in message)
        seen.add(kind := message.get("method", part))
        Draft202012Validator({"$defs": definitions, "$ref": f"#/$defs/{kinds[kind]}"}).validate(message[part])
    assert seen == set(kinds)


@pytest.mark.full
@pytest.mark.parametrize("preset", ["opencode", "claude-code"])
def test_a_real_agent(tmp_path, preset):
    project = Project(tmp_path)
    later = script(call("write", path="a.txt", content="hi\n"), call("bash", command="rm notes.txt"))
    mock = {"final_response": "Which one?", "follow_up_responses": [later]}
    effects = {"required": ["workspace-mutation"], "required_attempts": ["command-execution"]}
    graders = [
        {"type": "changed-files", "exact": ["a.txt"]},
        {"type": "tool-effects", "forbidden": ["command-execution"], **effects},
    ]
    result = project.run(
        task(auto_reply="The first.", mock=mock, graders=graders),
        agent="mine",
        agents={"mine": {"preset": preset, "protocol": "acp"}},
        env=environment_for(preset),
    )
    assert result.trial["reasons"] == []
    flags = ("--suite", "support_desk", "--task", "refund_with_lost_receipt", TRUST)
    project.write("bonsai.toml", f'[agents.desk]\npreset = "{preset}"\nprotocol = "acp"\n')
    desk = project.bonsai("eval", *flags, "--agent", "desk", "--json", env=environment_for(preset))
    assert desk.trial["reasons"] == []
