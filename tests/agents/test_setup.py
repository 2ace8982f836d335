"""An agent's instructions, skills and MCP servers: on the built-in agent, and on a stand-in for a preset."""

import json
import socket
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from bonsai_eval.agents.mcp import Http, NoAnswer
from bonsai_eval.agents.outside.preset import Program
from bonsai_eval.agents.setup import read_instructions
from bonsai_eval.core.errors import BonsaiError
from bonsai_eval.core.events import ToolAttempted
from bonsai_eval.core.skills import skills_in
from bonsai_eval.suite.load import load_suite
from tests.support.model_server import Answer, ModelServer, live_flags
from tests.support.outside import new_project, puppet
from tests.support.programs import require
from tests.support.project import Project, call, script, task
from tests.support.setups import DEFINE, RULES, events, server, tuned, using_everything

LOAD = call("skill", name="release-notes")
RUN_SCRIPT = call("bash", command="python3 /bonsai/home/.agents/skills/release-notes/scripts/stamp.py")


def run(project, table, *tasks, **keys):
    require("bwrap")
    return project.run(*tasks, agent="a", agents={"a": table}, **keys)


@pytest.fixture(scope="module")
def builtin(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("setup"))
    listing = call("bash", command="ls -R $HOME/.agents")
    wrote = script(call("write", path="a", content="b"), call("bash", command="git push"))
    rules = {
        "unloaded": events(required=[{"skill": "release-notes"}]),
        "count": events(required=[{"operation": "write", "at_least": 2}]),
        "arguments": events(required=[{"operation": "write", "arguments": {"path": "b"}}]),
        "order": events(order=[{"first": "read", "then": "write"}]),
        "tried": events(forbidden=[{"operation": "Bash", "contains": {"command": "push"}}]),
        "refused": events(
            forbidden=[{"operation": "bash", "stage": "dispatched"}],
            required=[{"operation": "write", "stage": "mutated"}],
        ),
    }
    return run(
        project,
        tuned(project),
        using_everything(),
        task("unused"),
        task(
            "files",
            mock=script(
                LOAD,
                call("skill", name="release-notes", file="scripts/stamp.py"),
                call("skill", name="release-notes", file="../unused/SKILL.md"),
                RUN_SCRIPT,
                listing,
                final_request_contains=["6 * 7", "has no file", "stamped 42"],
                final_request_forbidden_substrings=["evals.json"],
            ),
        ),
        task(
            "kills",
            mock=script(call("mcp__my-words__quit"), call(DEFINE, word="x")),
            graders=events(required=[{"operation": DEFINE}]),
        ),
        task("fires", mock=script(LOAD), graders=events(forbidden=[{"skill": "release-notes"}])),
        *(task(id, mock=wrote, graders=graders) for id, graders in rules.items()),
    )


def test_the_builtin_agent_gets_all_three(builtin):
    reasons = {id: trial["reasons"] for id, trial in builtin.trials.items()}
    passed = [id for id, outcome in builtin.outcomes.items() if outcome == "passed"]
    assert passed == ["t", "unused", "files", "refused"], reasons
    assert [builtin.trials[id]["skills_used"] for id in ("t", "unused")] == [["release-notes"], []]
    assert builtin.trials["t"]["changed_files"] == []


def test_events_fail_on_the_agents_own_calls(builtin):
    for id in ("kills", "fires", "unloaded", "count", "arguments", "order", "tried"):
        trial = builtin.trials[id]
        assert (trial["outcome"], trial["reasons"][0][:7]) == ("failed", "events:"), id


def test_the_report_counts_uses_and_tokens(builtin):
    setup = builtin.report["setup"]
    assert setup["skills"] == {
        "release-notes": {"trials": 3, "calls": 3},
        "unused": {"trials": 0, "calls": 0},
    }
    assert setup["mcp_tools"][DEFINE] == {"trials": 2, "calls": 2}
    tokens = setup["prompt_tokens"]
    assert tokens["instructions"] == -(-len(RULES) // 4)
    assert tokens["total"] == tokens["instructions"] + tokens["skills"] + tokens["mcp"]
    summary = (builtin.folder / "summary.md").read_text()
    assert "Skill release-notes: used in 3 of 11 trials" in summary
    assert "Skills never used: unused" in summary


def test_contents_are_in_the_provenance(builtin, project):
    table = tuned(project, mcp=None)
    project.write("skills/notes/scripts/stamp.py", "print()")
    before, after = (
        each.report["provenance"]["agents"]["a"] for each in (builtin, run(project, table, task()))
    )
    assert before["instructions"] == after["instructions"]
    assert [before["skills"][name] == after["skills"][name] for name in before["skills"]] == [False, True]


@pytest.mark.parametrize(
    ("broken", "cause"),
    [
        (server("dies"), "exited with code 1: no such database"),
        pytest.param({"command": ["no-such-server"]}, "exited with code 127", marks=pytest.mark.full),
        pytest.param(server("hangs"), "time ran out", marks=pytest.mark.full),
    ],
)
def test_a_server_that_does_not_start_is_inconclusive(project, broken, cause):
    budgets = {"max_duration_ms": 2000} if "hangs" in broken["command"] else None
    result = run(project, tuned(project, mcp={"db": broken}), task(budgets=budgets))
    assert result.trial["outcome"] == "inconclusive"
    assert "the MCP server `db` did not start" in result.trial["reasons"][0]
    assert cause in result.trial["reasons"][0]
    assert result.report["setup"]["prompt_tokens"] is None


def stand_in(project, code):
    """Claude Code's preset, on a program that runs this Python and may `ask` the model."""
    project.write(
        "server/agent.py",
        f"""import json, os, sys, urllib.request
if "--version" in sys.argv: sys.exit(print(1))
prompt = dict(type="text", text=input())
def ask(system, tools=True):
    body = dict(model="m", max_tokens=9, system=system, messages=[dict(role="user", content=[prompt])])
    if tools: body["tools"] = [dict(name="Bash", description="Run.", input_schema=dict(type="object"))]
    headers = {{"x-api-key": os.environ["ANTHROPIC_API_KEY"], "content-type": "application/json"}}
    url = os.environ["ANTHROPIC_BASE_URL"] + "/v1/messages"
    urllib.request.urlopen(urllib.request.Request(url, json.dumps(body).encode(), headers))
    print("Done.")
{code}""",
    )
    return tuned(project, "claude-code", command=[sys.executable, "-S", "{root}/agent.py"])


def test_only_a_set_up_that_the_model_did_not_get_is_inconclusive(project):
    project.write("crash/crash", "")
    project.write("mute/mute", "")
    code = """if os.path.exists("mute"): sys.exit(print("Done."))
sys.exit(1) if os.path.exists("crash") else ask("Rules")"""
    mute = task("mute", fixture="mute", mock={"expects_prompt": False})
    trials = run(
        project, stand_in(project, code), task("drops"), task("crashes", fixture="crash"), mute
    ).trials
    assert [trial["outcome"] for trial in trials.values()] == ["inconclusive", "failed", "inconclusive"]
    for cause in ("instructions never reached", "`unused` was never offered", "MCP server `my-words`"):
        assert cause in trials["drops"]["reasons"][0]
    assert [trial["setup"]["prompt_tokens"] for trial in trials.values()] == [None] * 3


@pytest.mark.full
def test_a_fixture_that_holds_what_was_taken_away_is_inconclusive(project):
    project.write("fixture/CLAUDE.md", "")
    project.write("copy/CLAUDE.md", RULES)
    table = stand_in(project, 'ask("Rules: " + open("CLAUDE.md").read())')
    del table["skills"], table["mcp"]
    flags = ["--agent", "a without instructions"]
    result = run(project, table, task("clean"), task("copy", fixture="copy"), flags=flags)
    assert result.outcomes == {"clean": "passed", "copy": "inconclusive"}
    assert "in spite of --without" in result.trials["copy"]["reasons"][0]


@pytest.mark.full
def test_a_request_for_a_title_does_not_hide_what_was_taken_away(project):
    project.write("fixture/CLAUDE.md", RULES)
    table = stand_in(project, 'ask("Give a title.", False); ask(open("CLAUDE.md").read())')
    del table["skills"], table["mcp"]
    with ModelServer(Answer("A title"), Answer("Done.")) as model:
        flags = ["--agent", "a without instructions", *live_flags("anthropic")]
        trial = run(project, table, task(), flags=flags, env=model.env).trial
    assert "in spite of --without" in trial["reasons"][0]


def test_a_limit_on_what_the_agent_lacks_is_inconclusive(project):
    lacking = {
        "`bash`": events(forbidden=[{"operation": "bsah"}]),
        "`command`": events(forbidden=[{"operation": "bash", "contains": {"comand": "push"}}]),
        "`write`": events(order=[{"first": "read", "then": "wirte"}]),
        "`read`": events(required=[{"operation": "raed", "at_least": 0, "at_most": 1}]),
        "`skill:release-notes`": events(forbidden=[{"skill": "release-note"}]),
    }
    fine = events(forbidden=[{"operation": "Bash"}, {"skill": "unused"}, {"operation": DEFINE}])
    tasks = [task(f"t{number}", graders=graders) for number, graders in enumerate(lacking.values())]
    tasks += [task("plain", agent="builtin", graders=lacking["`bash`"])]
    controls = [task("fine", graders=fine), task("control", agent="builtin", graders=fine)]
    result = run(project, tuned(project, mcp=None), *tasks, *controls)
    assert list(result.outcomes.values()) == ["inconclusive"] * 6 + ["passed"] * 2
    for meant, trial in zip(lacking, result.trials.values(), strict=False):
        assert meant in trial["reasons"][0]


@pytest.mark.parametrize(
    ("command", "used"),
    [
        ("sed -n 1,200p ~/.agents/skills/a/SKILL.md; ls ~/.agents/skills/b", ["a"]),
        ("cd ~/.agents/skills/a\ncat SKILL.md", ["a"]),
        ("rm ~/.agents/skills/a/SKILL.md", []),
        ("find ~/.agents/skills/a -name SKILL.md", []),
    ],
)
def test_a_command_uses_a_skill_only_by_printing_it(command, used):
    attempt = ToolAttempted(1, "1", "bash", json.dumps({"command": command}), "command-execution")
    assert skills_in(attempt) == used


def test_a_worlds_operation_may_be_named_skill(project):
    world = """
from bonsai_eval.authoring import World

staff = World(dict, lambda random: {})

@staff.query
def skill(state: dict, name: str) -> str:
    "Who has this skill?"
    return "Ask the archivist."
"""
    project.write("staff.py", world)
    asks = script(LOAD, final_request_contains=["archivist"])
    loads = script(call("activate_skill", name="release-notes"), final_request_contains=["Its files are in"])
    tasks = [
        task(id, mock=mock, world={"entry": "staff:staff"}) for id, mock in (("asks", asks), ("loads", loads))
    ]
    result = run(project, tuned(project, mcp=None), *tasks, flags=["--trust-evaluation-code"])
    assert result.outcomes == {"asks": "passed", "loads": "passed"}
    assert [trial["skills_used"] for trial in result.trials.values()] == [[], ["release-notes"]]


def test_a_run_names_its_agent_its_setup_and_a_scripted_tool_that_it_lacks(tmp_path):
    wrong = [{"type": "assertion", "contains": ["never said"]}]
    lacks = task("lacks", mock=script(call("shell", command="true")), graders=wrong)
    has = task("has", mock=script(call("bash", command="true")), graders=wrong)
    project = new_project(tmp_path)
    result = run(project, puppet(setup="true"), lacks, has)
    assert "Running the `setup` of agent a" in result.stderr and "2 trials of a on" in result.stderr
    signs = [trial["signs"] for trial in result.trials.values()]
    assert signs == [{"missing_tool": "`shell`, but it has bash"}, {}]
    assert "a script that calls a tool which the agent lacks" in project.bonsai("eval", "show").stdout


def test_a_skill_that_reads_like_the_one_taken_away_is_no_copy(project):
    for name, rest in (("pdf", "has a PDF"), ("xlsx", "has a sheet, and not a pdf")):
        project.write(f"{name}/SKILL.md", f"---\ndescription: Use this skill whenever the user {rest}\n---\n")
    table = {"preset": "builtin", "skills": ["xlsx", "pdf"]}
    assert run(project, table, task(), flags=["--agent", "a without pdf"]).trial["reasons"] == []


@pytest.mark.full
def test_calls_that_the_gateway_did_not_see_are_unknown(tmp_path):
    project = new_project(tmp_path)
    rules = events(forbidden=[{"operation": "bash"}])
    silent = task(mock={"expects_prompt": False}, graders=rules)
    trial = run(project, {"command": ["echo", "Done."]}, silent).trial
    assert (trial["outcome"], trial["skills_used"]) == ("inconclusive", None)
    loud = task(mock=script(call("bash", command="true")), graders=rules)
    assert run(project, puppet(), loud).trial["outcome"] == "failed"


SDK_SERVER = """import sys
from mcp.server.mcpserver import Context, MCPServer

app = MCPServer("words", instructions="Prefer short words.")

@app.tool()
def define(word: str, context: Context) -> str:
    "Define a word."
    request = context.request_context.request
    return f"{word} means {request.headers['x-key'][::-1] if request else 'stdio'}"

app.run("streamable-http", host="127.0.0.1", port=int(sys.argv[1])) if sys.argv[1:] else app.run()
"""


@pytest.mark.full
def test_servers_made_with_the_sdk(project):
    program = project.write("sdk/main.py", SDK_SERVER)
    with socket.create_server(("127.0.0.1", 0)) as spare:
        port = spare.getsockname()[1]
    servers = {
        "far": {"url": f"http://127.0.0.1:{port}/mcp", "headers": {"X-Key": "{WORDS_KEY}"}},
        "near": {"command": [sys.executable, "{root}/main.py"]},
    }
    table = {"preset": "builtin", "root": "sdk", "mcp": servers, "secrets": ["WORDS_KEY"]}
    steps = [call(f"mcp__{name}__define", word=name) for name in servers]
    heard = ["far means 9876543210", "near means stdio", "Prefer short words."]
    using, env = task(mock=script(steps, final_request_contains=heard)), {"WORDS_KEY": "0123456789"}
    with subprocess.Popen([sys.executable, program, str(port)], stderr=subprocess.PIPE, text=True) as far:
        try:
            assert any("running on" in line for line in far.stderr)
            trial = run(project, table, using, env=env).trial
        finally:
            far.kill()
    assert trial["outcome"] == "passed", trial["reasons"]
    assert (
        "`far` did not start: it cannot be reached" in run(project, table, using, env=env).trial["reasons"][0]
    )


def test_a_servers_headers_follow_a_redirect_only_within_it():
    seen = []

    class Redirects(BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers["content-length"]))
            seen.append((self.server.server_port, self.path, self.headers["x-key"]))
            self.send_response(404 if self.server is other else 307)
            away = f"http://127.0.0.1:{other.server_port}/"
            self.send_header("location", "/mcp/" if self.path == "/mcp" else away)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Redirects) as own, HTTPServer(("127.0.0.1", 0), Redirects) as other:
        for each in (own, other):
            threading.Thread(target=each.serve_forever, args=[0.01], daemon=True).start()
        http = Http(f"http://127.0.0.1:{own.server_port}/mcp", {"X-Key": "made-up"})
        with pytest.raises(NoAnswer) as error:
            http.send({"id": 1, "method": "ping"}, lambda: None)
        for stop in (http.close, own.shutdown, other.shutdown):
            stop()
    assert seen == [(own.server_port, path, "made-up") for path in ("/mcp", "/mcp/")]
    assert "redirects to another server" in str(error.value)


@pytest.mark.full
def test_a_live_run_replays_and_regrades(project):
    table, graded = tuned(project), task(graders=events(required=[{"skill": "release-notes"}]))
    with ModelServer(Answer(calls=[LOAD, call(DEFINE, word="otter")]), Answer("Done.")) as model:
        live = run(
            project, table, graded, flags=[*live_flags("anthropic"), "--record", "tape"], env=model.env
        )
    assert (live.trial["outcome"], model.rejections) == ("passed", [])
    assert "otter means a river dog" in model.requests[1].text
    replay = ["--mode", "replay", "--replay-dir", "tape"]
    assert run(project, table, graded, flags=replay).report["setup"] == live.report["setup"]
    regraded = project.bonsai("eval", "regrade", live.folder, "--json")
    assert (regraded.trial["outcome"], regraded.report["setup"]) == ("passed", live.report["setup"])
    project.write("rules.md", "Other rules.")
    assert run(project, table, graded, flags=replay).trial["outcome"] == "failed"


def table_of(project, **keys):
    return load_suite(project.suite(task(), agents={"a": tuned(project, **keys)})).agents["a"]


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"instructions": "absent.md"}, "is not a file"),
        ({"instructions": "empty/SKILL.md"}, "is empty"),
        ({"skills": ["skills"]}, "name each skill's own folder"),
        ({"skills": ["empty"]}, "has no description"),
        ({"skills": ["skills/notes", "skills/notes/"]}, "a second skill named `release-notes`"),
        ({"mcp": {"world": server()}}, "cannot be the name"),
        ({"mcp": {"s": {}}}, "either `command` or `url`"),
        ({"mcp": {"s": {"url": "localhost:1"}}}, "is not an address"),
        ({"mcp": {"s": {"url": "http://localhost:1", "headers": {"A": "{KEY}"}}}}, "add it to `secrets`"),
        ({"root": None}, "which is not set"),
        ({"args": ["-x"]}, "does not apply to the built-in agent"),
        ({"preset": "aider"}, "cannot be given `skills`"),
        ({"preset": "aider", "skills": None}, "cannot be given `mcp`"),
        ({"preset": "mini-swe-agent"}, "cannot be given `instructions`"),
        ({"preset": None, "command": ["mine"]}, "only a preset says where"),
    ],
)
def test_mistakes(project, keys, message):
    project.write("empty/SKILL.md", "\n")
    with pytest.raises(BonsaiError, match=message):
        Program.of("a", table_of(project, **keys), project.root)


def test_each_servers_secrets_are_redacted(project):
    keys = {"a": "sk-first-0123456789", "b": "sk-second-0123456789"}
    table = table_of(project, mcp={name: server() | {"env": {"API_KEY": key}} for name, key in keys.items()})
    assert "0123456789" not in table.given_secrets().redact(" ".join(keys.values()))


def test_taking_a_part_away(project):
    table = table_of(project)
    assert table.without("absent", project.root) is None
    assert table.without("release-notes", project.root).skills == ["skills/unused"]
    assert table.without("my-words", project.root).mcp == {}
    left = table.without("skills", project.root).parts(project.root)
    assert left == ["instructions", "mcp", "my-words"]


def test_instructions_bring_their_imports(project):
    project.write("docs/AGENTS.md", "Rhyme.\n@../CLAUDE.md\n")
    file = project.write("CLAUDE.md", "@docs/AGENTS.md\n```\n@fixture/notes.txt\n```\n@someone\n")
    assert read_instructions(file).text == "Rhyme.\n@../CLAUDE.md\n```\n@fixture/notes.txt\n```\n@someone\n"


def test_a_run_with_no_set_up_imports_none_of_it(project):
    result = project.run(task(), env={"PYTHONPROFILEIMPORTTIME": "1"})
    imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert "bonsai_eval.run.trials.agent" in imported
    assert not imported & {"mcp", "yaml", "bonsai_eval.agents.setup", "bonsai_eval.core.skills"}
    assert result.trial["skills_used"] == []
    assert '"setup"' not in json.dumps(result.report)
