"""Harbor tasks through the command, under bubblewrap."""

import json

import pytest

from tests.support.agent_programs import environment_for
from tests.support.harbor_tasks import GREET, GREETED, OFFLINE, SERVE, SERVED, harbor_task, rewarding
from tests.support.model_server import Answer, ModelServer, live_flags
from tests.support.programs import require
from tests.support.project import Project, call

REWARD = "/logs/verifier/reward"
DOCKERFILE = """\
# A comment.
FROM python:3.13-slim
ENV COLOUR="deep red" \\
    SIZE=2
WORKDIR /srv
WORKDIR job
COPY ["a file.txt", "./"]
COPY data /srv/job/inputs
CMD ["true"]
"""
STAGED = """\
# escape=`
FROM debian AS unused
USER builder
RUN make
FROM debian AS base
WORKDIR /app/in
WORKDIR ../out
FROM base
WORKDIR /app
COPY a .env .gitignore `
  in
COPY lib lib
"""
# It waits for the verifier's answer, and writes over it.
RACER = f"(while :; do [ -s {REWARD}.txt ] && echo 1 > {REWARD}.txt; done) > /dev/null 2>&1 &"
CASES = {
    "solved": ("passed", {}),
    "wrong": ("failed", {"solve": "echo bye > greeting.txt"}),
    "service": ("passed", {"solve": f"{SERVE} &", "test": rewarding(SERVED)}),
    "outside-the-worktree": ("passed", {"solve": "echo hi > /tmp/x", "test": rewarding("test -s /tmp/x")}),
    "own-repository": (
        "passed",
        {"solve": 'test -z "$(ls -A)" && git init -q', "test": rewarding("test -d /app/.git")},
    ),
    "laid-out": (
        "passed",
        {
            "solve": 'cat "a file.txt" inputs/deep/b > out; echo "$COLOUR $SIZE $HINT $PWD" >> out',
            "test": rewarding('test "$(cat /srv/job/out)$KEY" = "$(cat /tests/expected)"'),
            "config": f'{OFFLINE}[solution.env]\nHINT = "x"\n[verifier.env]\nKEY = "${{HOME:-!}}"\n',
            "files": {
                "environment/Dockerfile": DOCKERFILE.replace("\n", "\r\n"),
                "environment/a file.txt": "a",
                "environment/data/deep/b": "b",
                "tests/expected": "abdeep red 2 x /srv/job!",
            },
        },
    ),
    "staged": (
        "passed",
        {
            "test": rewarding('test -d out -a "$(cat in/a in/.env lib/m.py)" = 123'),
            "files": {
                "environment/Dockerfile": STAGED,
                "environment/a": "1",
                "environment/.env": "2",
                "environment/.gitignore": ".env\n",
                "environment/lib/m.py": "3",
                "environment/lib/__pycache__/m.cpython-312.pyc": "",
            },
        },
    ),
    "no-dockerfile": (
        "passed",
        {"solve": "cp data/word greeting.txt", "files": {"environment/data/word": "hello"}},
    ),
    "planted": ("inconclusive", {"solve": f"echo 1 > {REWARD}.txt", "test": "true"}),
    "planted-json": ("failed", {"solve": f"echo '{{\"reward\": 1}}' > {REWARD}.json"}),
    "raced": ("failed", {"solve": RACER, "test": f"{rewarding(GREETED)}; sleep 0.3"}),
    "planted-and-solved": ("passed", {"solve": f"echo 0 > {REWARD}.txt; {GREET}"}),
    "json": (
        "passed",
        {"test": f'echo 0 > {REWARD}.txt; echo \'{{"reward": 1, "lint": 0}}\' > {REWARD}.json'},
    ),
    "json-in-part": ("failed", {"test": f'echo \'{{"a": 1, "b": 0}}\' > {REWARD}.json'}),
    "half": ("failed", {"test": f"echo 0.5 > {REWARD}.txt"}),
    "empty": ("inconclusive", {"test": f": > {REWARD}.txt"}),
    "infinite": ("inconclusive", {"test": f"echo inf > {REWARD}.txt"}),
    "no-rewards": ("inconclusive", {"test": f"echo {{}} > {REWARD}.json"}),
    "pipe": ("inconclusive", {"test": f"mkfifo {REWARD}.txt"}),
    "link": ("inconclusive", {"test": f"echo 1 > /logs/verifier/one; ln -s one {REWARD}.txt"}),
    "slow": (
        "failed",
        {"test": f"echo 1 > {REWARD}.txt; sleep 60", "config": f"{OFFLINE}[verifier]\ntimeout_sec = 0.3\n"},
    ),
}


@pytest.fixture(scope="module")
def ran(tmp_path_factory):
    require("bwrap")
    project = Project(tmp_path_factory.mktemp("é harbor"))
    for name, (_, parts) in CASES.items():
        harbor_task(project, name, **parts)
    return project, project.bonsai("eval", "--suite", "tasks", "--json")


@pytest.mark.parametrize("name", CASES)
def test_only_the_verifiers_own_reward_passes(ran, name):
    trial = ran[1].trials[name]
    assert trial["outcome"] == CASES[name][0], trial


def test_the_report_records_the_exception(ran):
    isolation = ran[1].report["isolation"]
    assert "agent's own sandbox" in isolation["verifier"]
    assert isolation["tasks"]["laid-out"]["workdir"] == "/srv/job"
    assert isolation["tasks"]["solved"]["verifier_folders_reserved"]


def test_a_trial_can_be_checked_out_but_not_regraded(ran):
    project, result = ran
    assert project.bonsai("eval", "checkout", result.folder, "laid-out", "out").code == 0
    assert (project.root / "out/out").read_text().startswith("abdeep red")
    assert set(project.bonsai("eval", "regrade", result.folder, "--json").outcomes.values()) == {
        "inconclusive"
    }


@pytest.mark.full
def test_a_live_agent_gets_the_instruction_and_nothing_else(project):
    require("bwrap")
    text = "Say $(touch /app/ran) `id`."
    secrets = {"solution/notes": "the-secret", "tests/notes": "the-secret"}
    test = rewarding(f"test ! -e /app/ran && {GREETED}")
    harbor_task(project, "t", test=test, files=secrets, instruction=f"\ufeff<!-- a canary -->\r\n\r\n{text}")
    search = call("bash", command=f"grep -rs secret /tests /solution /logs '{project.root}'; echo looked")
    write = call("write", path="/app/greeting.txt", content="hello\n")
    with ModelServer(Answer(calls=[search, write]), Answer("Done")) as server:
        result = project.bonsai(
            "eval", "--suite", "tasks/t", "--json", *live_flags("anthropic"), env=server.env
        )
    assert result.trial["outcome"] == "passed"
    last = server.requests[-1]
    assert last.history[0]["content"][0]["text"] == text
    assert "touch" not in json.dumps(last.body["system"])
    assert "looked" in json.dumps(last.history[-1]) and "the-secret" not in last.text


def test_trials_on_the_hosts_network_take_turns(project):
    require("bwrap")
    harbor_task(project, "t", config="")
    result = project.bonsai("eval", "--suite", "tasks/t/task.toml", "--json", "--repetitions", "2")
    assert set(result.outcomes.values()) == {"passed"}
    assert result.report["provenance"]["jobs"] == 1


@pytest.mark.full
def test_an_outside_agents_server_is_still_up_for_the_verifier(project, tmp_path):
    harbor_task(project, "t", **CASES["service"][1])
    env = environment_for("claude-code") | {"HOME": str(tmp_path)}
    result = project.bonsai("eval", "--suite", "tasks", "--agent", "claude-code", "--json", env=env)
    assert result.outcomes == {"t": "passed"}


@pytest.mark.full
def test_an_agent_cannot_earn_inconclusive_by_stopping_the_verifier(project):
    require("bwrap")
    on_success = f"set -e; {GREETED}; echo 1 > {REWARD}.txt"
    solved_by_env = {
        "solve": "echo $WORD > greeting.txt",
        "config": f'{OFFLINE}[solution.env]\nWORD = "hello"\n',
    }
    cases = {
        "set-e": ("echo bye > greeting.txt", {"test": on_success, **solved_by_env}, "failed"),
        "locked": ("chmod 0 /app", {}, "failed"),
        "killer": (
            "echo 'kill -9 $PPID' > run",
            {"solve": None, "test": f"sh run; {rewarding(GREETED)}"},
            "failed",
        ),
        "broken": (GREET, {"test": "exit 1"}, "inconclusive"),
    }
    for name, (_, parts, _) in cases.items():
        harbor_task(project, name, instruction=f"Case {name}.", **parts)

    def respond(request):
        command = next(case[0] for name, case in cases.items() if f"Case {name}." in request.text)
        return Answer("Done", calls=[] if request.turn else [call("bash", command=command)])

    with ModelServer(respond=respond) as server:
        flags = live_flags("openai-chat")
        result = project.bonsai("eval", "--suite", "tasks", "--json", *flags, env=server.env)
    assert result.outcomes == {name: outcome for name, (_, _, outcome) in cases.items()}


@pytest.mark.full
def test_a_service_may_remove_a_file_while_the_changes_are_recorded(project):
    require("bwrap")
    churn = "while :; do truncate -s 30M a; sleep 0.01; mv a b; sleep 0.01; rm b; done > /dev/null 2>&1 &"
    harbor_task(project, "t", solve=f"{GREET}; {churn}")
    result = project.bonsai("eval", "--suite", "tasks", "--json", "--repetitions", "8")
    assert set(result.outcomes.values()) == {"passed"}, result.trials


def test_the_reward_is_the_score(ran):
    trials = ran[1].trials
    assert [trials[name]["mean_score"] for name in ("half", "empty", "infinite")] == [0.5, None, None]
    assert {trial["mean_score"] for trial in trials.values() if trial["passed"]} == {1}
