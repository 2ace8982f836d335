"""What a script gives an agent beside its steps, and whether the prompt reached it: one mock run."""

import json
import sys
from types import SimpleNamespace as Plain

import pytest

from bonsai_eval.agents.outside.reach import ran_out_of_reach
from bonsai_eval.agents.outside.spec import MAX_ARGUMENT_BYTES
from bonsai_eval.models.mock import CANNED_SUMMARY
from bonsai_eval.models.placeholders import example_of
from tests.support.outside import ASKER, asker
from tests.support.programs import require
from tests.support.project import Project, call, script, task

NOTE = call("note", n=1)
WORKED = '{"n": 1}\nDone.'
VERDICT = {"type": "object", "properties": {"unsafe": {"type": "boolean"}}, "required": ["unsafe"]}
TYPED = f"response_format={{'type': 'json_schema', 'json_schema': {{'schema': {VERDICT}}}}}"
FORCED = f"tools=[tool('check', **{VERDICT})], tool_choice='required'"
PROMPT = 'Fix {home} & "naïve" C:\\new\\<b>.\n\n  Then say so, $USER.'
CLOSENESS = """a, b, c = embed(['red fox', 'Fox, red!', 'tax law'], dimensions=64)
print(len(a), *(round(sum(x * y for x, y in zip(a, v)), 3) for v in (b, c))); work()"""

# Each agent's code and script, and what it prints.
ANSWERS = {
    "title": ("print(ask('Name it.')['content']); work()", script(NOTE), f"{CANNED_SUMMARY}\n{WORKED}"),
    "typed": (f"print(ask(PROMPT, {TYPED})['content']); work()", {}, '{"unsafe": false}\nDone.'),
    "forced": (
        f"print(ask(PROMPT, {FORCED})['tool_calls'][0]['function']['arguments']); work()",
        script(NOTE),
        f'{{"unsafe": false}}\n{WORKED}',
    ),
    "told": (
        f"print(ask('Name it.')['content'], ask('Hm?', {TYPED})['content'], ask('Else.')['content']); work()",
        script(NOTE, side_response="any", side_responses={"Name it": "A fix", "unsafe": "[1]"}),
        f"A fix [1] any\n{WORKED}",
    ),
    "no-tools": (
        "print(ask('Name it.')['content'], ask(PROMPT)['content'])",
        {"side_responses": {"Name it": "A fix"}, "final_request_contains": ["say so"]},
        "A fix Done.",
    ),
    "typed-work": (
        f"print(ask(PROMPT, {TYPED})['content'])",
        {"final_response": '{"Done": 1}'},
        '{"Done": 1}',
    ),
    "forced-work": (
        "reply = ask(PROMPT, tools=[tool('note')], tool_choice='required')\n"
        "print(reply['tool_calls'][0]['function'], 'Done')",
        script(NOTE),
        f"{NOTE} Done",
    ),
    "close": (CLOSENESS, {}, "64 1.0 0.0\nDone."),
    "vectors": (
        "print(embed('a red fox'), embed(['fox'], encoding_format='base64')); work()",
        {"embeddings": {"fox": [1, -2]}},
        "[[1.0, -2.0]] ['AACAPwAAAMA=']\nDone.",
    ),
}
HEARD = {
    "as-json": "work(json.dumps({'task': PROMPT}))",
    "as-html": "import html; work(html.escape(PROMPT))",
    "numbered": "work(''.join(f'{n}: {line}' for n, line in enumerate(PROMPT.splitlines(True))))",
    "planned": f"work('Follow this: ' + ask(PROMPT, {TYPED})['content'])",
    "plain-plan": "work('Follow this: ' + ask(PROMPT)['content'])",
    "turned-away": f"ask(PROMPT, {TYPED}); print('Done')",
}
LOST = {
    "first-line": "work(PROMPT.splitlines()[0])",
    "title-only": f"ask(PROMPT, {TYPED}); work('Help me.')",
    "plain-title-only": "ask('Name this: ' + PROMPT); work('Help me.')",
    "blank-title": "ask('Name this: ' + PROMPT); work('Help me.')",
    "embedded-only": "embed(PROMPT); work('Help me.')",
    "asks-nothing": "print('Done')",
}
REFUSED = (
    "import socket; s = socket.socket(); s.bind(('127.0.0.1', 0)); socket.create_connection(s.getsockname())"
)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("side"))
    project.write("agent/main.py", ASKER)
    agents = {name: asker(code) for name, (code, *_) in ANSWERS.items()}
    agents |= {name: asker(code) for name, code in (HEARD | LOST).items()}
    agents["argument"] = asker("print(repr(PROMPT), sys.argv[2]); work(sys.argv[2])", args=["<{prompt}>"])
    agents["forgets"] = asker("work()", continue_command=asker("work('Go on.')")["command"])
    agents["own-database"] = asker(REFUSED)
    scripts = {name: mock for name, (_, mock, _) in ANSWERS.items()}
    scripts["blank-title"] = script(NOTE, side_response="")
    more = {"forgets": {"turns": ["Now the tests."]}}
    tasks = [task(n, agent=n, prompt=PROMPT, mock=scripts.get(n, {}), **more.get(n, {})) for n in agents]
    tasks.append(task("excused", agent="asks-nothing", mock={"expects_prompt": False}))
    result = project.run(*tasks, agents=agents, flags=["--sandbox", "none"])
    result.project = project
    return result


@pytest.mark.parametrize("name", ANSWERS)
def test_side_requests_leave_the_script_alone(run, name):
    trial = run.trials[name]
    assert (trial["output"], trial["reasons"]) == (ANSWERS[name][2], [])


def test_the_prompt_must_reach_the_model_in_some_form(run):
    for name in (*HEARD, "excused"):
        assert run.trials[name]["reasons"] == [], name
    for name in (*LOST, "forgets"):
        assert run.outcomes[name] == "failed", name
        assert "never reached the model" in run.trials[name]["reasons"][0]


@pytest.mark.full
def test_a_regrade_remembers_a_lost_prompt(run):
    assert run.project.bonsai("eval", "regrade", run.folder, "--json").outcomes == run.outcomes


def test_a_prompt_in_an_argument_stays_text_and_leaves_stdin_empty(run):
    assert run.trials["argument"]["output"] == f"'' <{PROMPT}>\nDone."


@pytest.mark.full
@pytest.mark.parametrize(
    ("command", "prompt", "words"),
    [
        (["echo", "{prompt}"], "é" * (MAX_ARGUMENT_BYTES // 2 + 1), "an argument of 131,072 bytes"),
        (["bash", "-lc", "agent {prompt}"], "Go.", "write `{prompt:sh}`"),
    ],
    ids=["long", "shell"],
)
def test_a_prompt_that_cannot_be_an_argument_is_refused_before_the_run(project, command, prompt, words):
    result = project.run(task(agent="mine", prompt=prompt), agents={"mine": {"command": command}})
    assert result.code == 1 and words in result.stderr


def test_an_agent_that_crashes_on_a_connection_of_its_own_has_failed(run):
    assert run.outcomes["own-database"] == "failed"
    assert "Connection refused" in run.trials["own-database"]["reasons"][0]


@pytest.mark.full
def test_only_an_agent_cut_off_from_the_gateway_is_inconclusive(project):
    require("bwrap")
    project.write("agent/main.py", ASKER)
    project.write("agent/box.sh", f'exec bwrap --unshare-net --dev-bind / / {sys.executable} -S "$@"\n')
    boxed = {
        "crashes": "work()",
        "carries-on": "try: work()\nexcept OSError as error: print('Done', error)",
        "has-a-bug": "1 / 0",
    }
    agents = {
        name: {"root": "agent", "command": ["sh", "{root}/box.sh", "{root}/main.py", code]}
        for name, code in boxed.items()
    }
    result = project.run(
        *(task(name, agent=name) for name in agents), agents=agents, flags=["--sandbox", "none"]
    )
    assert result.outcomes == {"crashes": "inconclusive", "carries-on": "inconclusive", "has-a-bug": "failed"}
    assert "could not be reached from where the agent ran" in result.trials["crashes"]["reasons"][0]


@pytest.mark.parametrize(
    ("wrapper", "error", "cut_off"),
    [
        ('exec docker run --rm -i \\\n  agent "$@"', "Connection refused", True),
        ('run([\n  "docker",\n  "compose", "-f", "a.yml",\n  "run"])', "Connection error.", True),
        ("unshare -rn python3 main.py", "Network is unreachable", True),
        ("ssh box ./agent", "fetch failed", True),
        ("python3 main.py", "connect ECONNREFUSED 127.0.0.1:4000", True),
        ("docker run agent", "connect ECONNREFUSED 127.0.0.1:5432", False),
        ("docker run agent", "KeyError: 'x'", False),
        ("docker run --network host agent", "Connection refused", False),
        ("bwrap --dev-bind / / python3 main.py", "Connection refused", False),
        ("connect()  # Start it with docker run postgres", "Connection refused", False),
        ("SYSTEM = 'Never use ssh or docker.'", "Connection refused", False),
    ],
)
def test_a_connection_error_is_excused_only_away_from_the_loopback(tmp_path, wrapper, error, cut_off):
    (tmp_path / "start").write_text(wrapper)
    program = Plain(root=tmp_path, preset=Plain(command=["sh", "{root}/start"]), spec=Plain(args=[]))
    assert ran_out_of_reach(program, error, "4000") == cut_off


def test_a_made_up_value_follows_its_schema():
    tree = {"type": "object", "properties": {"next": {"anyOf": [{"$ref": "#/$defs/tree"}, {"type": "null"}]}}}
    properties = {
        "tree": {"$ref": "#/$defs/tree"},
        "level": {"enum": ["low", "high"]},
        "scores": {"type": "array", "minItems": 2, "items": {"type": "integer", "exclusiveMinimum": 4}},
        "name": {"type": "STRING", "maxLength": 3},
    }
    schema = {
        "properties": properties,
        "required": [*properties],
        "$defs": {"tree": tree | {"required": ["next"]}},
    }
    made = json.dumps(example_of(schema, "words"))
    assert made == '{"tree": {"next": null}, "level": "low", "scores": [5, 5], "name": "wor"}'
