"""Mean scores on the pages of a run, a comparison and an experiment."""

import pytest
from playwright.sync_api import expect

from tests.analysis.test_mean_scores import half
from tests.report.viewer.browsing import latest
from tests.support.project import task

pytestmark = pytest.mark.full

TAG = "<b>billing</b>"


def test_a_run_and_its_comparison_show_scores_only_if_they_add_something(browser, project):
    project.run(task("x"))
    with latest(browser, project) as page:
        expect(page.locator(".outcomes")).to_be_visible()
        assert page.locator(".scores").count() == 0
    project.run(half("x", "Done. Thanks", tags=[TAG]), half("y"))
    project.run(half("x", tags=[TAG]), half("y"))
    with latest(browser, project) as page:
        rows = page.locator(".scores tbody tr")
        expect(rows).to_contain_text(["all tasks2/20.500 (", f"tag {TAG}1/10.500 ("])
        page.locator("nav a", has_text="Compar").click()
        expect(rows).to_contain_text(["all tasks0.7500.500-0.250 (", f"tag {TAG}1.0000.500-0.500 ("])
        page.set_viewport_size({"width": 360, "height": 700})
        assert page.evaluate("document.documentElement.scrollWidth") == 360
        assert page.locator("main b").count() == 0


def test_an_experiment_shows_each_variants_scores(browser, project):
    agents = {name: {"preset": "builtin"} for name in ("one", "two")}
    project.run(half("x", tags=["a"]), agents=agents, flags=["--agent", "one", "--agent", "two"])
    with latest(browser, project) as page:
        expect(page.locator(".scores td:first-child")).to_have_text(
            ["one", "two", "one, tag a", "two, tag a"]
        )
        expect(page.locator(".scores .badge")).to_have_text(["control", "within noise"] * 2)
