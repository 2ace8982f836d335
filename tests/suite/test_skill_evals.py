"""A skill's evals.json as a suite."""

import json

import pytest

from bonsai_eval.core.errors import BonsaiError
from bonsai_eval.suite.load import load_suite
from bonsai_eval.suite.skill_evals import skill_suite
from tests.support.model_server import Answer, ModelServer, live_flags
from tests.support.project import call
from tests.support.setups import SKILL

SUITE = "evals/release-notes/suite.toml"
EVALS = [
    {"id": 1, "prompt": 'Write """notes""".', "files": ["evals/files/log.bin"], "expectations": ["A", "B"]},
    {"id": 2, "prompt": "Again.", "expected_output": "C", "files": []},
    {"id": "3", "prompt": "More.", "assertions": [{"name": "d", "description": "D"}]},
]


def write_skill(project, evals):
    project.write("notes/SKILL.md", SKILL)
    project.write("notes/evals/files/log.bin", b"\xff\r\n")
    text = evals if isinstance(evals, str) else json.dumps({"skill_name": "release-notes", "evals": evals})
    project.write("notes/evals/evals.json", f"\ufeff{text}")


def test_each_expectation_becomes_a_judge(project):
    write_skill(project, EVALS)
    result = project.bonsai("eval", "init", "--skill", "notes")
    assert f"--suite {SUITE} --mode live --without skills" in result.stdout, result.stderr
    tasks = load_suite(project.root / SUITE).tasks
    assert [[judge.rubric for judge in task.graders[:-1]] for task in tasks] == [["A", "B"], ["C"], ["D"]]
    assert tasks[0].prompt == 'Write """notes""".\n\nInput files: evals/files/log.bin'
    assert (project.root / "evals/release-notes/fixtures/1/evals/files/log.bin").read_bytes() == b"\xff\r\n"


@pytest.mark.full
def test_the_suite_runs(project):
    def respond(request):
        if "# Rubric" in request.text:
            verdict = "fail" if "Rubric\\nB" in request.text else "pass"
            return Answer(json.dumps({"reason": "So it is.", "verdict": verdict}))
        return Answer("Done.") if request.turn else Answer(calls=[call("skill", name="release-notes")])

    write_skill(project, EVALS)
    project.bonsai("eval", "init", "--skill", "notes/evals/evals.json")
    with ModelServer(respond=respond) as model:
        flags = ["--suite", SUITE, "--repetitions", "1", "--json", *live_flags("anthropic")]
        result = project.bonsai("eval", *flags, env=model.env)
    assert result.outcomes == {"eval-1": "failed", "eval-2": "passed", "eval-3": "passed"}
    assert result.report["setup"]["skills"]["release-notes"]["trials"] == 3


@pytest.mark.parametrize(
    ("evals", "message"),
    [
        ("{", "JSON"),
        ([], "evals"),
        ([{"id": 1}], "prompt"),
        ([{"id": 1, "prompt": "p"}], "checks nothing"),
        ([EVALS[1], EVALS[1]], "used twice"),
        ([EVALS[1] | {"files": ["absent"]}], "there is no file `absent`"),
        ([EVALS[1] | {"files": ["../x"]}], "relative path"),
        ([EVALS[1] | {"files": ["evals"]}], "the answers"),
    ],
)
def test_mistakes(project, evals, message):
    write_skill(project, evals)
    with pytest.raises(BonsaiError, match=f"evals.json.*{message}"):
        skill_suite(project.root / "notes", project.root)
