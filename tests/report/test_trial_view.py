"""`show` and `view` on what passes between bonsai and an outside agent."""

import pytest

from tests.report.outside import outside_trials
from tests.support.project import Project


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("exchange"))
    outside_trials(project)
    return project


def shown(project, trial):
    return project.bonsai("eval", "show", "latest", trial).stdout.partition("== Changes ==")[0]


def test_the_reply_that_was_graded_is_shown(project):
    assert "reply, as graded\n    Printed by the agent.\n" in shown(project, "prints")


def test_the_prompt_is_shown_when_the_agent_crashed_before_a_request(project):
    assert "prompt, as given to the agent\n    Do the work.\n" in shown(project, "crashes")
    assert "reply" not in shown(project, "crashes")


def test_what_the_transcript_already_says_is_not_repeated(project):
    text = shown(project, "builtin")
    assert (text.count("Do the work."), text.count("Done.")) == (1, 1)


def test_a_dash_sends_the_page_to_stdout(project):
    page = project.bonsai("eval", "view", "--html", "-").stdout
    assert page.lower().startswith("<!doctype html>") and page.rstrip().endswith("</html>")
    assert not (project.root / "-").exists()
