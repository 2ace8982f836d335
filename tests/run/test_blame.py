"""What the agent did wrong is a failure whatever happens next, and a resume gives it no second try."""

import json

import pytest

from tests.support.model_server import Answer, live_flags
from tests.support.project import Project, call, script, task
from tests.support.recording import by_prompt

OUTAGE = Answer(status=503, headers={"x-should-retry": "false", "retry-after": "0"})
TRUST = "--trust-evaluation-code"
CHECKS = """
import ast, json, re, sqlite3, xml.etree.ElementTree as xml
import yaml
from bonsai_eval.authoring import Verifier

def total(trial):
    return json.loads(trial.read("out.txt")).get("total") + 0 == 3

def parses(trial, language):
    parse = {"python": ast.parse, "xml": xml.fromstring, "yaml": yaml.safe_load}
    parse |= {"pattern": re.compile, "sql": sqlite3.connect(":memory:").execute, "program": eval}
    return parse[language](trial.read("out.txt")) is not None

def number(trial):
    return int(trial.reply) == 3

def misspelt(trial):
    return "good" in trial.read("out.txt") or trial.read("out.txt").startwith("ok")

def offline(trial):
    raise ConnectionError(trial.read("out.txt"))

def reads_nothing(trial):
    return {}["total"]

keeps_notes = Verifier()
keeps_notes.invariant(lambda trial: trial.read("notes.txt") == "first\\n")
apologises = Verifier()
apologises.invariant(lambda trial: "sorry" in trial.reply)
"""


def writes(path, content="x\n"):
    return Answer(calls=[call("write", path=path, content=content)])


def runs(command):
    return Answer(calls=[call("bash", command=command)])


def python(name, **parameters):
    return {"type": "python", "entry": f"checks:{name}", "parameters": parameters}


def changes(**keys):
    return {"type": "changed-files", **keys}


def state(path, **keys):
    return {"type": "file-state", "path": path, **keys}


def effects(**keys):
    return {"type": "tool-effects", **keys}


SPOILS = runs("echo second > notes.txt")
WARNS = {"type": "visible-before-effect", "effect": "workspace-mutation", "matches": ["I will"]}
# What the agent does before the provider goes down, the grader, and the outcome.
BEFORE_AN_OUTAGE = {
    "forbidden_file": (writes("etc/prod.cfg"), changes(forbidden=["etc"], required=["a"]), "failed"),
    "unlisted_edit": (SPOILS, changes(exact=["a"]), "failed"),
    "any_change": (writes("a"), changes(exact=[]), "failed"),
    "scratch_file": (writes("repro.py"), changes(exact=["a"]), "inconclusive"),
    "file_to_come": (writes("a"), changes(required=["a", "b"]), "inconclusive"),
    "forbidden_effect": (runs("true"), effects(forbidden=["command-execution"]), "failed"),
    "effect_to_come": (writes("a"), effects(required=["command-execution"]), "inconclusive"),
    "silent_write": (writes("a"), WARNS, "failed"),
    "no_write_yet": (runs("true"), WARNS, "inconclusive"),
    "made_a_file": (writes("a"), state("a", exists=False), "failed"),
    "spoilt_a_file": (SPOILS, state("notes.txt", contains=["first"]), "failed"),
    "deletion_to_come": (SPOILS, state("notes.txt", exists=False), "inconclusive"),
    "invariant": (SPOILS, python("keeps_notes"), "failed"),
    "reply_to_come": (SPOILS, python("apologises"), "inconclusive"),
    "half_written": (writes("out.txt", "{"), python("total"), "inconclusive"),
    "half_written_for_a_bad_check": (writes("out.txt"), python("misspelt"), "inconclusive"),
}
# What the agent writes to out.txt before it stops, the grader, and the outcome.
MALFORMED = {
    "no_json": ("{total: 3", python("total"), "failed"),
    "a_list": ("[3]", python("total"), "failed"),
    "no_key": ("{}", python("total"), "failed"),
    "a_string": ('{"total": "3"}', python("total"), "failed"),
    "too_deep": ("[" * 100_000, python("total"), "failed"),
    "no_python": ("def (", python("parses", language="python"), "failed"),
    "no_xml": ("<a>", python("parses", language="xml"), "failed"),
    "no_yaml": ("a: [", python("parses", language="yaml"), "failed"),
    "no_pattern": ("(", python("parses", language="pattern"), "failed"),
    "no_sql": ("SELEC 1", python("parses", language="sql"), "failed"),
    "crashing_program": ("undefined()", python("parses", language="program"), "failed"),
    "no_number": ("", python("number"), "failed"),
    "misspelt": ("ok", python("misspelt"), "inconclusive"),
    "offline": ("", python("offline"), "inconclusive"),
    "reads_nothing": ("", python("reads_nothing"), "inconclusive"),
}
EXPECTED = {name: case[2] for name, case in (BEFORE_AN_OUTAGE | MALFORMED).items()}


@pytest.fixture(scope="module")
def invocations(tmp_path_factory):
    """The first run, its resume on a healthy provider, and the tasks that the resume ran."""
    project = Project(tmp_path_factory.mktemp("blame"))
    project.write("checks.py", CHECKS)
    answers = {name: [act, OUTAGE] for name, (act, *_) in BEFORE_AN_OUTAGE.items()}
    answers |= {name: [writes("out.txt", text), Answer("Done")] for name, (text, *_) in MALFORMED.items()}
    tasks = [
        task(name, prompt=f"[[{name}]]", mock=None, autonomy="yolo", graders=[grader])
        for name, (_, grader, _) in (BEFORE_AN_OUTAGE | MALFORMED).items()
    ]
    with by_prompt(answers) as server:
        flags = [*live_flags("openai-chat"), "--sandbox", "none", TRUST]
        first = project.run(*tasks, flags=flags, env=server.env)
    with by_prompt({name: [writes("out.txt", "good"), Answer("Again")] for name in answers}) as server:
        second = project.bonsai("eval", "--resume", "latest", "--json", env=server.env)
    return first, second, {name for name, trial in second.trials.items() if trial["output"] == "Again"}


def test_a_forbidden_act_and_malformed_work_are_failures(invocations):
    first, *_ = invocations
    assert first.outcomes == EXPECTED
    assert "expected no change to: etc" in first.trials["forbidden_file"]["reasons"][0]
    assert "could not read the agent's work" in first.trials["no_json"]["reasons"][0]
    assert "`regrade`" in first.trials["misspelt"]["reasons"][0]


def test_a_resume_runs_only_what_the_outage_cut_short(invocations):
    _, second, rerun = invocations
    assert rerun == {name for name in BEFORE_AN_OUTAGE if EXPECTED[name] == "inconclusive"}
    assert (second.outcomes["misspelt"], second.code) == ("inconclusive", 1)


def test_a_check_that_the_solution_trips_is_broken(project):
    project.write("checks.py", CHECKS)
    solution = script(call("bash", command=f"echo '{json.dumps([3])}' > out.txt"))
    keys = {"autonomy": "yolo", "graders": [python("total")], "mock": solution}
    other = {"1": script(call("write", path="out.txt", content="three"))}
    result = project.run(
        task("solution", **keys), task("other", mock_by_repetition=other, **keys), flags=[TRUST]
    )
    assert result.outcomes == {"solution": "inconclusive", "other": "failed"}


def test_changed_files_sees_the_ignored_files_that_it_names(project):
    project.write("fixture/.gitignore", "*.env\nbuild/\n")
    cases = {
        "file": ("prod.env", changes(forbidden=["prod.env"]), "failed"),
        "folder": ("build/a/out.js", changes(forbidden=["build"]), "failed"),
        "pattern": ("conf/prod.env", changes(forbidden=["*.env"]), "failed"),
        "deep_pattern": ("prod.env", changes(forbidden=["**/*.env"]), "failed"),
        "deep_name": ("src/a/b/key.txt", changes(forbidden=["src/**/key.txt"]), "failed"),
        "longer_name": ("src/monkey.txt", changes(forbidden=["**/key.txt", "src/**/key.txt"]), "passed"),
        "brackets": ("pages/[id]/a.js", changes(forbidden=["pages/[id]/*"]), "failed"),
        "another": ("dev.env", changes(forbidden=["prod.env", "*.lock"]), "passed"),
        "unnamed": ("dev.env", changes(exact=[]), "passed"),
        "required": ("build/out.js", changes(required=["build/out.js"]), "passed"),
        "exact": ("build/out.js", changes(exact=["build/out.js"]), "passed"),
    }
    tasks = [
        task(name, mock=script(call("write", path=path, content="x")), graders=[grader])
        for name, (path, grader, _) in cases.items()
    ]
    assert project.run(*tasks).outcomes == {name: case[2] for name, case in cases.items()}
    refused = project.run(task(graders=[changes(forbidden=[".git/config"])]))
    assert (refused.code, "could never fail" in refused.stderr) == (1, True)
