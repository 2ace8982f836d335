"""Recording the built-in loop against the scripted server, and replaying it with the server gone."""

import shutil
import tomllib

import pytest

from bonsai_eval.core.messages import Usage
from bonsai_eval.report.script import script_of
from bonsai_eval.store.store import Store
from tests.support.model_server import KEY, Answer
from tests.support.project import Project, call, task
from tests.support.recording import REPLAY, by_prompt, record, tape

UNSANDBOXED = ["--sandbox", "none"]
SUITE = {"autonomy": "yolo", "replay": {"ignore": [r"ticket \d+"], "redact": [r"hunter\d"]}}
TOKEN = "ghp_" + "a1" * 18
NOISE = (
    "pwd; echo $HOME; date; date -u +%FT%T; ls -l notes.txt | cut -c 24-; mktemp -d; echo pid $$; "
    "echo ticket $RANDOM$$; echo 1 passed in 0.$$s; python3 -c 'import uuid; print(uuid.uuid4(), object())'"
)
READ, DONE = Answer("Looking.", [call("read", path="notes.txt")]), Answer("Done")
WRITE = Answer(
    "", [call("write", path="notes.txt", content='two\r\n"""é \n')], usage=Usage(1000, 50, 800, 100)
)
HANG = Answer("Done", delay=100)
SCRIPTS = {
    "work": [READ, WRITE, DONE],
    "noise": [Answer("", [call("bash", command=NOISE)]), DONE],
    "secret": [Answer(KEY, [call("bash", command=f"echo {TOKEN} hunter2")]), DONE],
    "retried": [Answer(status=429, headers={"retry-after": "1"}), DONE],
    "outage": [Answer(status=529, headers={"retry-after-ms": "1"})],
    "throttled": [READ, *[Answer(status=429, headers={"retry-after-ms": "1"})] * 5, DONE],
    "long_wait": [Answer(status=429, headers={"retry-after": "3600"})],
    "cut": [Answer("", finish="length"), Answer("Done \udfff")],
    "cancelled": [HANG, DONE],
    "in_tool": [Answer("", [call("bash", command="sleep 100")])],
    "by_attempt": [READ, DONE],
    "late": [HANG],
    "runaway": [READ],
    "wrong": [Answer("No")],
}
KEYS = {
    "work": {"graders": [{"type": "file-state", "path": "notes.txt", "contains": ['two\r\n"""é \n']}]},
    "cancelled": {"cancel_after_ms": 2500, "resume_after_interruption": True},
    "in_tool": {"cancel_after_ms": 2500, "expected_status": "interrupted", "graders": []},
    "by_attempt": {"cancel_after_provider_attempts": 2, "resume_after_interruption": True},
    "late": {"budgets": {"max_duration_ms": 2500}},
    "runaway": {"budgets": {"max_logical_turns": 3}},
}
OUTCOMES = dict.fromkeys(SCRIPTS, "passed")
OUTCOMES |= dict.fromkeys(["late", "runaway", "wrong"], "failed")
OUTCOMES |= dict.fromkeys(["outage", "long_wait"], "inconclusive")


def scripted(name, **keys):
    return task(
        name, **{"prompt": f"Do [[{name}]] by 2031-01-01.", "mock": None, **KEYS.get(name, {}), **keys}
    )


def replay(project, *tasks, flags=(), env=None, **suite):
    return project.run(*tasks, flags=[*REPLAY, *UNSANDBOXED, *flags], env=env, **SUITE | suite)


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("recorded"))
    flags = [*UNSANDBOXED, "--jobs", len(SCRIPTS)]
    project.live = record(project, by_prompt(SCRIPTS), *map(scripted, SCRIPTS), flags=flags, **SUITE)
    return project


def copy_of(original, folder):
    project = Project(folder / "élève's copy")
    shutil.copytree(original.root / "tapes", project.root / "tapes")
    return project


@pytest.fixture
def project(original, tmp_path):
    return copy_of(original, tmp_path)


@pytest.fixture(scope="module")
def replayed(original, tmp_path_factory):
    """In another folder, after a checkout on Windows."""
    project = copy_of(original, tmp_path_factory.mktemp("replayed"))
    for name in SCRIPTS:
        path = tape(project, name)
        path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n"))
    flags = ["--jobs", len(SCRIPTS)]
    return replay(project, *map(scripted, SCRIPTS), flags=flags, env={"PYTHONPROFILEIMPORTTIME": "1"})


@pytest.mark.parametrize("name", SCRIPTS)
def test_a_replay_repeats_the_live_trial(original, replayed, name):
    live, again = original.live.trials[name], replayed.trials[name]
    assert live["outcome"] == again["outcome"] == OUTCOMES[name], again["reasons"]
    for key in ("status", "usage", "cost_micros", "changed_files"):
        assert live[key] == again[key]
    assert [t["status"] for t in live["usage_turns"]] == [t["status"] for t in again["usage_turns"]]
    assert not any("replay" in reason for reason in again["reasons"])


def test_a_replay_has_the_recorded_identity_and_imports_no_sdk(original, replayed):
    assert replayed.report["mode"] == "replay"
    for key in ("provider", "model", "reasoning", "agent"):
        assert replayed.report[key] == original.live.report[key]
    assert replayed.trials["work"]["cost_micros"] > 0
    imported = {line.rpartition("|")[2].strip() for line in replayed.stderr.splitlines()}
    assert "pydantic" in imported
    assert not imported & {"anthropic", "openai", "genai_prices", "httpx"}


def test_recorded_waits_are_skipped(original, replayed):
    waits = [
        [turn["waited_ms"] for turn in run.trials["retried"]["usage_turns"]]
        for run in (original.live, replayed)
    ]
    assert waits[0][1] >= 900
    assert waits[1] == [0, 0]
    for name in ("cancelled", "late"):
        assert "waited_ms = 0\n" in tape(original, name).read_text()


def test_recordings_hold_no_secret_and_no_path_of_this_machine(original):
    files = [path for path in (original.root / "tapes").rglob("*") if path.is_file()]
    assert sorted(files) == sorted(tape(original, name) for name in SCRIPTS)
    for path in files:
        assert not [word for word in (KEY, TOKEN, "hunter2", str(original.root)) if word in path.read_text()]


def edit(project, name, old, new):
    text = tape(project, name).read_text()
    assert old in text
    tape(project, name).write_text(text.replace(old, new, 1))


DIFFERENCES = {
    "system": ({"autonomy": "ask"}, "request 1 differs: the system prompt, line "),
    "prompt": ({"prompt": "Do [[work]] by 2031-01-02."}, '2031-01-01.", now "Do [[work]] by 2031-01-02."'),
    "result": ({"fixture": "other"}, "request 2 differs: message 4 (the result of `read`), line "),
    "description": ({}, 'request 1 differs: the description of the tool `read`, line 1: recorded "Please '),
    "extra": (
        {"turns": ["More."]},
        'request 4 (main) is extra, and has no recorded reply; it ends with "More."',
    ),
    "missing": (
        {"budgets": {"max_logical_turns": 2}, "expected_status": "error"},
        "request 3 of 3 (main) was never made; the agent ended with: budget max_logical_turns",
    ),
    "expected_error": ({"prompt": "Other.", "expected_status": "error", "graders": []}, 'now "Other."'),
}


@pytest.fixture(scope="module")
def departed(original, tmp_path_factory):
    project = copy_of(original, tmp_path_factory.mktemp("departed"))
    project.write("other/notes.txt", "changed\n")
    for name in DIFFERENCES:
        shutil.copy(tape(project, "work"), tape(project, name))
    edit(project, "description", 'name = "read"\ndescription = "', 'name = "read"\ndescription = "Please ')
    return replay(
        project, *({**scripted("work"), "id": name, **keys} for name, (keys, _) in DIFFERENCES.items())
    )


@pytest.mark.parametrize("name", DIFFERENCES)
def test_the_first_difference_fails_the_trial(departed, name):
    trial = departed.trials[name]
    assert trial["outcome"] == "failed"
    (reason,) = trial["reasons"]
    assert reason.startswith(f"replay of s/{name}-run-1.toml: ")
    assert DIFFERENCES[name][1] in reason


@pytest.mark.full
def test_a_regrade_keeps_the_difference(departed):
    project = Project(departed.folder.parents[2])
    regraded = project.bonsai("eval", "regrade", departed.folder, "--json")
    assert [t["reasons"] for t in regraded.trials.values()] == [
        t["reasons"] for t in departed.trials.values()
    ]


@pytest.mark.full
def test_a_replay_that_differs_cannot_become_the_baseline(project):
    replay(project, scripted("work"))
    assert project.bonsai("eval", "baseline", "latest", "--write", "base.toml").code == 0
    before = (project.root / "base.toml").read_text()
    changed = replay(project, scripted("work", prompt="Do more."), flags=["--baseline", "base.toml"])
    assert "record again with --mode live" in changed.stderr and "eval baseline" not in changed.stderr
    refused = project.bonsai("eval", "baseline", "latest", "--write", "base.toml")
    assert (refused.code, "differs from its recording in work" in refused.stderr) == (1, True)
    assert (project.root / "base.toml").read_text() == before


def test_a_pattern_added_later_applies_to_old_recordings(project):
    project.write("fixture/notes.txt", "second\n")
    assert replay(project, scripted("work"), replay={"ignore": ["first|second"]}).trial["outcome"] == "passed"


def test_every_bad_recording_is_named_before_any_trial_runs(project):
    tape(project, "work").unlink()
    text = tape(project, "noise").read_text()
    tape(project, "noise").write_text(text[: text.rindex("[[requests]]")])
    edit(project, "secret", "version = 1", "version = 2")
    edit(project, "retried", "repeat = [1, 2]", "repeat = [1, 9]")
    edit(project, "outage", "[recorded]", "<<<<<<< HEAD\n[recorded]")
    edit(project, "cut", 'agent = "builtin"', 'agent = "codex"')
    edit(project, "wrong", 'model = "', 'model = "other-')
    result = replay(project, *map(scripted, SCRIPTS))
    assert (result.code, result.stdout) == (1, "")
    for name, cause in {
        "work": "missing recording",
        "noise": "damaged recording",
        "secret": "version 2",
        "retried": "repeats messages",
        "outage": "not valid TOML",
        "cut": "agent `codex`",
        "wrong": "mixed recordings",
    }.items():
        assert any(f"{name}-run-1" in line and cause in line for line in result.stderr.splitlines()), name


@pytest.mark.parametrize(
    ("flags", "code", "message"),
    [
        (["--mode", "replay"], 1, "recordings; make it with --mode live --record"),
        (["--replay-dir", "x"], 2, "--replay-dir is for replays"),
        (["--record", "x"], 2, "--record is for live runs"),
        (["--mode", "replay", "--replay-dir", "nowhere"], 1, "there is no folder"),
    ],
)
@pytest.mark.full
def test_misused_flags(project, flags, code, message):
    result = project.run(task(), flags=flags)
    assert result.code == code
    assert message in result.stderr


@pytest.mark.full
def test_a_cap_counts_recorded_cost_and_a_resume_meets_the_live_baseline(project):
    tasks = [scripted("work"), scripted("secret")]
    capped = replay(project, *tasks, flags=["--max-cost", "0.0001", "--jobs", "1"])
    assert (capped.code, capped.outcomes) == (1, {"work": "inconclusive"})
    resumed = project.bonsai("eval", "--resume", "latest", "--max-cost", "1", "--json")
    assert resumed.outcomes == {"work": "passed", "secret": "passed"}
    assert project.bonsai("eval", "baseline", "latest", "--write", "base.toml").code == 0
    assert 'provider = "anthropic"' in (project.root / "base.toml").read_text()
    assert replay(project, *tasks, flags=["--baseline", "base.toml"]).report["baseline"]["passed"]


def test_a_script_reproduces_its_trial(original, project):
    names = ["work", "retried", "cut", "cancelled", "by_attempt", "runaway", "wrong"]
    with Store.open(original.live.folder) as store:
        scripts = {name: script_of(store.trial(name).agent_result) for name in names}
    printed = original.bonsai("eval", "script", "latest", "work").stdout
    assert printed.startswith("[tasks.mock]\n")
    assert tomllib.loads(printed) == {"tasks": {"mock": scripts["work"]}}
    quick = {"cancelled": {"cancel_after_ms": 1}}
    mock = project.run(*(scripted(name, mock=scripts[name], **quick.get(name, {})) for name in names))
    for name, again in mock.trials.items():
        live = original.live.trials[name]
        for key in ("outcome", "status", "output", "changed_files"):
            assert live[key] == again[key], name
        assert len(live["usage_turns"]) == len(again["usage_turns"]), name
