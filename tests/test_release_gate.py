"""The project's own baseline catches a real regression, and its suites do not flicker."""

import subprocess
import sys

import pytest

from tests.support.project import REPOSITORY
from tests.support.reports import comparable

GATED = (
    "eval",
    "--suite",
    "release_gating",
    "--baseline",
    REPOSITORY / "eval/baselines/release-v1.toml",
    "--json",
)

# The classic mistake: a clock or a counter at the head of the system prompt.
STAMPED_PROMPT = """
import dataclasses, itertools
from bonsai_eval.agents.builtin.context import History

ticks, request = itertools.count(), History.request

def stamped(self, **options):
    plain = request(self, **options)
    system = dataclasses.replace(plain.messages[0], text=f"{next(ticks) % 10} {plain.messages[0].text}")
    return dataclasses.replace(plain, messages=[system, *plain.messages[1:]])

History.request = stamped
"""


def test_a_changing_system_prompt_fails_the_cache_gate_and_names_the_task(project):
    assert project.bonsai(*GATED).code == 0
    hook = project.write("hook/sitecustomize.py", STAMPED_PROMPT)
    result = project.bonsai(*GATED, "--jobs", 1, env={"PYTHONPATH": str(hook.parent)})
    (violation,) = (text for text in result.report["baseline"]["violations"] if "cache reuse" in text.lower())
    assert result.code == 1
    assert "compaction_under_pressure" in violation
    assert "compaction_under_pressure" in (result.folder / "summary.md").read_text()


@pytest.mark.full
def test_twenty_runs_give_equal_reports(project):
    def report(jobs):
        return comparable(
            project.bonsai("eval", "--suite", "release_gating", "--json", "--jobs", jobs).report
        )

    reports = [report(jobs) for jobs in (1, 2, 3, 4, 10) * 3]
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as busy:
        try:
            reports += [report(jobs) for jobs in (1, 2, 3, 4, 10)]
        finally:
            busy.kill()
    assert reports[0]["score"]["passed"] == 10
    assert reports == [reports[0]] * 20
