"""The causes on a run's page, in a real browser."""

import pytest
from playwright.sync_api import expect

from tests.report.viewer.browsing import latest
from tests.support.project import call, script, task

MARKUP = "<img src=x onerror=alert(1)>"


@pytest.mark.full
def test_a_run_leads_with_its_causes_and_each_opens_a_trial(browser, project):
    looping = script(*[call("glob", pattern=MARKUP)] * 9)
    slow = [task(f"slow{n}", mock=looping, budgets={"max_logical_turns": 5 + n}) for n in range(3)]
    project.run(task("good"), task("wrong"), *slow)
    project.run(task("good"), task("wrong", graders=[{"type": "assertion", "contains": ["<b>"]}]), *slow)
    with latest(browser, project) as page:
        expect(page.locator("section h2").nth(1)).to_have_text("4 trials did not pass, with 2 causes")
        rows = page.locator(".causes tbody tr")
        expect(rows).to_contain_text(["3 failedbudget max_logical_turns exceeded", 'contain "<b>"'])
        expect(rows.first).to_contain_text("3 looped on one call, such as slow0: 5 times glob")
        expect(rows.first.locator("code")).to_contain_text(MARKUP)
        rows.first.get_by_text("2 more").click()
        rows.first.get_by_role("link", name="slow2").click()
        expect(page.locator("h1")).to_contain_text("slow2")
        page.get_by_role("navigation").get_by_role("link", name="Compare").click()
        expect(page.get_by_role("heading", name="New causes in B (1)")).to_be_visible()
        expect(rows).to_contain_text(['contain "<b>"'])
