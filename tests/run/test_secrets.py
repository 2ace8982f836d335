"""Secrets in an outside agent's `env`: in nothing that is stored or shown, and of no effect on a verdict."""

import base64
import json
import shutil
import sqlite3
from contextlib import closing

import pytest

from tests.support.model_server import Answer, ModelServer, live_flags
from tests.support.outside import new_project, puppet, running
from tests.support.project import REPOSITORY, call, script, task
from tests.support.recording import REPLAY, by_prompt, record, tape

TOKEN, PASSWORD, IN_URL = "q7Zk2Xw9Lm4Rv8Tn3Bc6Hd1Jf5Gs0Yp", 'N4v"é\\x9+Qe/7uW2k', "Pz8Kd3Vq6Mx1"
ENV = {
    "DEPLOY_TOKEN": TOKEN,
    "PGPASSWORD": PASSWORD,
    "DATABASE_URL": f"postgres://shop:{IN_URL}@db.invalid/orders",
    "REGION": "south-east-9",
}
RUNS = {
    secret[start : start + 6].encode()
    for secret in (TOKEN, PASSWORD, IN_URL, base64.b64encode(TOKEN.encode()).decode()[:-4])
    for start in range(len(secret) - 5)
}
SHOW = "echo $REGION $DEPLOY_TOKEN $DATABASE_URL; printenv PGPASSWORD"
AS_JSON = """python3 -c 'import json, os; print(json.dumps([os.environ["PGPASSWORD"]]))'"""
DATABASE = """python3 -c 'import os, sqlite3; d = sqlite3.connect("app.db", isolation_level=None)
d.execute("CREATE TABLE t (v)"); d.execute("INSERT INTO t VALUES (?)", [os.environ["DEPLOY_TOKEN"]])'"""


def saying(*words, key="contains"):
    return [{"type": "assertion", key: list(words)}]


def holding(path, *words):
    return [{"type": "file-state", "path": path, "contains": list(words)}]


TASKS = [
    running(
        "prints", f"{SHOW}; {AS_JSON}; printf %s $DEPLOY_TOKEN | base64", graders=saying(TOKEN, PASSWORD)
    ),
    running("blabs", SHOW, graders=saying(TOKEN, key="not_contains")),
    running("quiet", "printenv DEPLOY_TOKEN > saved.txt", graders=saying("Done")),
    running("writes", f"({SHOW}) > out.txt", graders=holding("out.txt", TOKEN, PASSWORD)),
    running("names", "mkdir $DEPLOY_TOKEN; ln -s $DEPLOY_TOKEN link; touch $DEPLOY_TOKEN/$DEPLOY_TOKEN.txt"),
    running(
        "echoed", f"({SHOW}) > out.txt", graders=[{"type": "test-pass", "command": "cat out.txt; false"}]
    ),
    running("database", DATABASE, graders=[{"type": "test-pass", "command": f"grep -q {TOKEN} app.db"}]),
    running(
        "large", "(head -c 4194290 /dev/zero | tr '\\0' .; printenv DEPLOY_TOKEN) > big; truncate -s 8G big"
    ),
    task("told", prompt=f"Use {TOKEN}.", mock=script(call("bash", command=f"test {TOKEN} = $DEPLOY_TOKEN"))),
    task("crashes", agent="crashing"),
]
FAILED = ("blabs", "echoed", "crashes")
OUTCOMES = {each["id"]: "failed" if each["id"] in FAILED else "passed" for each in TASKS}
# The error keeps the last 1,500 characters, which start inside the token.
CRASH = "printf %s $DEPLOY_TOKEN >&2; printf %1491s $REGION >&2; exit 3"


def suite(env=ENV):
    agents = {"mine": puppet(env=env), "crashing": {"command": ["sh", "-c", CRASH], "env": env}}
    return {"agent": "mine", "agents": agents, "autonomy": "yolo"}


def leaks(result, *folders):
    texts = {"terminal": (result.stdout + result.stderr).encode()}
    for path in (path for folder in folders for path in folder.rglob("*")):
        texts[f"name of {path}"] = bytes(path) + (bytes(path.readlink()) if path.is_symlink() else b"")
        if path.is_file():
            with path.open("rb") as file:
                texts[str(path)] = file.read(2**23)
    return {place: run for place, text in texts.items() for run in RUNS if run in text}


@pytest.fixture(scope="module")
def ran(tmp_path_factory):
    project = new_project(tmp_path_factory.mktemp("ran"))
    project.result = project.run(*TASKS, flags=["--keep", "all", "--junit", "target/junit.xml"], **suite())
    return project


def test_no_part_of_a_secret_is_stored_or_printed_and_verdicts_are_of_the_real_values(ran):
    assert ran.result.outcomes == OUTCOMES
    assert not leaks(ran.result, ran.root / "target")


def test_ordinary_values_and_the_rest_of_an_address_stay_readable(ran):
    line = "south-east-9 [redacted:DEPLOY_TOKEN] postgres://shop:[redacted:DATABASE_URL]@db.invalid/orders"
    assert ran.result.trials["prints"]["output"].startswith(f"{line}\n[redacted:PGPASSWORD]\n")
    assert line in ran.result.trials["echoed"]["reasons"][0]
    assert "...[redacted:DEPLOY_TOKEN 22:31] " in ran.result.trials["crashes"]["run_error"]


def test_a_kept_database_still_opens(ran):
    with closing(sqlite3.connect(f"{ran.result.trials['database']['worktree_path']}/app.db")) as database:
        assert database.execute("SELECT v FROM t").fetchall() == [("*" * len(TOKEN),)]


def regraded(ran, env):
    ran.suite(*TASKS, **suite(env))
    result = ran.bonsai("eval", "regrade", ran.result.folder, "--json")
    assert not leaks(result, result.folder) or env != ENV
    return result.outcomes


def test_a_regrade_puts_the_secrets_back(ran):
    assert regraded(ran, ENV) == OUTCOMES | {"database": "inconclusive"}


def test_a_regrade_with_another_secret_doubts_the_graders_that_would_meet_it(ran):
    doubted = dict.fromkeys(["prints", "blabs", "writes", "echoed", "database"], "inconclusive")
    assert regraded(ran, ENV | {"DEPLOY_TOKEN": "a-rotated-token"}) == OUTCOMES | doubted


USE = f'test {TOKEN} = "$DEPLOY_TOKEN" && echo same > seen.txt; echo {IN_URL}'
ANSWERS = [
    Answer("", [call("bash", command=f"{SHOW}; {AS_JSON}")]),
    Answer(f"It is {PASSWORD}", [call("bash", command=USE)]),
    Answer("Done"),
]
RECORDED = task(prompt="Do [[t]].", mock=None, graders=holding("seen.txt", "same"))


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    project = new_project(tmp_path_factory.mktemp("recorded"))
    project.server = by_prompt({"t": ANSWERS})
    project.result = record(project, project.server, RECORDED, provider="openai-chat", **suite())
    return project


def test_the_model_is_sent_what_the_agent_said_and_the_recording_holds_no_secret(recorded):
    assert recorded.result.trial["outcome"] == "passed"
    assert TOKEN in recorded.server.requests[-1].text
    assert not leaks(recorded.result, recorded.root / "target", recorded.root / "tapes")
    assert "south-east-9" in tape(recorded, "t").read_text()


OTHERS = {
    "DEPLOY_TOKEN": "rotated-5Hq8",
    "PGPASSWORD": "w3Lk9Zr2Tb7N",
    "DATABASE_URL": "postgres://shop:Xy7Ab2@db.invalid/orders",
}


@pytest.mark.parametrize(
    "env",
    [
        pytest.param(ENV, id="same", marks=pytest.mark.full),
        pytest.param(ENV | OTHERS, id="other", marks=pytest.mark.full),
        pytest.param({"REGION": ENV["REGION"], "PGPASSWORD": ""}, id="absent"),
    ],
)
def test_a_recording_replays_whatever_the_secrets_are_now(recorded, tmp_path, env):
    project = new_project(tmp_path)
    shutil.copytree(recorded.root / "tapes", project.root / "tapes")
    result = project.run(RECORDED, flags=REPLAY, **suite(env))
    assert result.trial["outcome"] == "passed", result.trial["reasons"]
    assert not leaks(result, project.root / "target")


def test_validate_does_not_show_a_secret_that_a_grader_names(project):
    silent = task(agent="mine", graders=[{"type": "assertion", "not_contains": ["Jx4-made-up-77"]}])
    project.suite(silent, agents={"mine": {"command": ["true"], "env": {"A_TOKEN": "Jx4-made-up-77"}}})
    shown = project.bonsai("eval", "validate", "--suite", "suite.toml").stdout
    assert ("[redacted:A_TOKEN]" in shown, "made-up" in shown) == (True, False)


@pytest.mark.parametrize("key", ["setup", "version_command"])
@pytest.mark.full
def test_what_an_agent_prints_while_it_is_installed_is_redacted(tmp_path, key):
    project = new_project(tmp_path)
    agent = puppet(env=ENV, **{key: ["sh", "-c", f"{SHOW}; test {key} != setup"]})
    result = project.run(task(), agent="mine", agents={"mine": agent})
    assert "south-east-9 [redacted:DEPLOY_TOKEN]" in result.stdout + result.stderr
    assert not leaks(result, project.root / "target")


@pytest.mark.parametrize("env", [{"PIN_TOKEN": 987654321}, "PIN_TOKEN=987654321", {"TOKEN": "987654321\0"}])
@pytest.mark.full
def test_a_mistake_in_env_is_reported_without_the_value(project, env):
    project.suite(task(), agents={"mine": {"command": ["true"], "env": env}})
    result = project.bonsai("eval", "validate", "--suite", "suite.toml")
    assert result.code == 1 and "agents.mine.env" in result.stdout + result.stderr
    assert "987654321" not in result.stdout + result.stderr


@pytest.mark.full
def test_a_headless_run_redacts_its_own_environment(project):
    with ModelServer(Answer(f"south-east-9 {TOKEN} {ENV['DATABASE_URL']}")) as server:
        flags = [*live_flags("anthropic")[2:], "--isolation", "off", "--network", "allow"]
        result = project.bonsai("-p", "Look.", *flags, "--output-format", "json", env=server.env | ENV)
    output = json.loads(result.stdout)["output"]
    assert output == "south-east-9 [redacted] postgres://shop:[redacted]@db.invalid/orders"


ADD = """
import json, os, urllib.request
url, body = os.environ["BONSAI_WORLD_URL"] + "/operations/add", {"title": os.environ["PGPASSWORD"]}
headers = {"Authorization": "Bearer " + os.environ["BONSAI_WORLD_TOKEN"]}
urllib.request.urlopen(urllib.request.Request(url, json.dumps(body).encode(), headers))
"""


@pytest.mark.full
def test_a_worlds_log_and_state_are_redacted_and_can_be_graded_again(tmp_path):
    project, trust = new_project(tmp_path), "--trust-evaluation-code"
    project.write("agent/main.py", ADD)
    project.write("library.py", (REPOSITORY / "tests/worlds/library.py").read_text())
    rule = {"type": "events", "forbidden": [{"operation": "add", "arguments": {"title": PASSWORD}}]}
    adding = task(world={"entry": "library:library"}, graders=[rule], mock={"expects_prompt": False})
    result = project.run(adding, flags=[trust], **suite())
    again = project.bonsai("eval", "regrade", "latest", trust, "--json")
    assert result.trial["outcome"] == again.trial["outcome"] == "failed"
    assert "[redacted:PGPASSWORD" in again.trial["reasons"][0]
    assert not leaks(again, project.root / "target")
