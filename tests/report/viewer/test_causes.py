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
    wrong = {
        "mock": {"final_response": "Done,  too"},
        "graders": [{"type": "assertion", "contains": ["<b>"]}],
    }
    project.run(task("good"), task("wrong", **wrong), *slow)
    with latest(browser, project) as page:
        expect(page.locator("section h2").nth(1)).to_have_text("4 trials did not pass, with 2 causes")
        rows = page.locator(".causes tbody tr")
        expect(rows).to_contain_text(["3 failedbudget max_logical_turns exceeded", 'contain "<b>"'])
        expect(rows.first).to_contain_text("3 looped on one call, such as slow0: 5 times glob")
        expect(rows.first.locator("code")).to_contain_text(MARKUP)
        expect(rows.first.locator(".example")).to_contain_text("limit 5, actual 6")
        for shown in (rows.last.locator(".example"), page.locator("[data-key=wrong] .cause")):
            assert 'actual: "Done,  too"' in shown.inner_text()
        page.set_viewport_size({"width": 360, "height": 700})
        assert rows.first.locator("td").nth(1).bounding_box()["width"] > 280
        rows.first.get_by_text("2 more").click()
        rows.first.get_by_role("link", name="slow2").click()
        expect(page.locator("h1")).to_contain_text("slow2")
        page.get_by_role("navigation").get_by_role("link", name="Compare").click()
        expect(page.get_by_role("heading", name="New causes in B (1)")).to_be_visible()
        expect(rows).to_contain_text(['contain "<b>"'])
