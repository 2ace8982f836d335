"""The viewer's trend, in a real browser."""

import re

import pytest
from playwright.sync_api import expect

from tests.report.viewer.browsing import latest, opened, serving
from tests.support.history import History
from tests.support.project import Project, call, script, task

pytestmark = pytest.mark.full
HOSTILE = "<img src=x onerror=alert(1)>"


@pytest.fixture(scope="module")
def history(tmp_path_factory):
    """A project with three commits and their runs. In the last, one task breaks and one gets dearer."""
    project, runs, commits = Project(tmp_path_factory.mktemp("trend")), [], []
    repository, wrong = History(project.root), {"final_response": "No"}
    repository.git("checkout", "-qb", "<b>bold</b>")
    for is_last in (False, False, True):
        tasks = [
            task("broken", mock=wrong if is_last else {}),
            task("wordy", mock=script(*[call("glob", pattern="*")] * is_last)),
            task("shaky", mock_by_repetition={"2": wrong}),
        ]
        project.suite(*tasks, repetitions=2)
        repository.git("add", "suite.toml", "fixture")
        commits.append(repository.commit({})[:7])
        runs.append(project.run(*tasks, repetitions=2, flags=["--label", f"note={HOSTILE}"]).report["run_id"])
    return project, runs, f"between {commits[1]} and {commits[2]}"


def check_findings(page, between):
    expect(page.locator("h1")).to_have_text("Trend")
    expect(page.locator("h2")).to_contain_text("<b>bold</b>")
    expect(page.get_by_text(HOSTILE)).to_have_count(3)
    expect(page.locator(".broke-tasks tbody tr")).to_have_text([f"broken100% to 0% {between}"])
    expect(page.locator(".flaky-tasks tbody tr")).to_have_text(["shakypassed 3 of 6"])
    expect(page.locator(".dearer-tasks tbody tr")).to_have_text(
        [re.compile(f"wordy.* tokens a trial {between}")]
    )


def test_it_leads_from_the_suite_to_a_task_and_its_run(browser, history):
    project, runs, between = history
    with serving(project) as url, opened(browser, url) as page:
        page.get_by_role("link", name="Trend").click()
        check_findings(page, between)
        page.set_viewport_size({"width": 360, "height": 700})
        assert page.evaluate("document.documentElement.scrollWidth") == 360
        page.locator(".broke-tasks").get_by_role("link", name="broken").click()
        expect(page.locator("h1")).to_have_text("Trend of broken")
        page.locator("tr", has_text="0 of 2 passed").get_by_role("link").click()
        expect(page).to_have_url(f"{url}#/run/{runs[2]}")


def test_one_file_carries_it(browser, history):
    project, _, between = history
    with latest(browser, project) as page:
        page.get_by_role("link", name="Trend").click()
        check_findings(page, between)


def test_a_shared_database_opens_with_no_local_run(browser, history):
    project, runs, between = history
    for run in runs:
        project.bonsai("eval", "publish", run, "--to", "sqlite:///h.db")
    flags = ("--from", "sqlite:///h.db", "--out", "none")
    project.bonsai("eval", "view", *flags, "--html", "trend.html")
    with serving(project, *flags) as served:
        for url in (served, (project.root / "trend.html").as_uri()):
            with opened(browser, url) as page:
                check_findings(page, between)
                expect(page.locator("nav a")).to_have_text(["Trend"])
