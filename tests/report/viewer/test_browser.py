"""The viewer, in a real browser."""

import http.client
import os
from contextlib import ExitStack, closing
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect

from bonsai_eval.report.viewer.page import MAX_PASSED_TRIALS
from tests.report.outside import outside_trials
from tests.report.variants import BAD, run_variants
from tests.report.viewer.browsing import latest, opened, serving, viewing
from tests.support.model_server import Answer, ModelServer, live_flags
from tests.support.project import Project, call, script, task

HOSTILE = "</script><img src=x onerror=\"document.title='owned'\"> \x1b[31m \u202e"
READ = call("read", path="notes.txt")
WRITE = call("write", path="notes.txt", content="second\n")
SECOND = [{"type": "file-state", "path": "notes.txt", "contains": ["second"]}]


def tasks(*rewrite):
    hostile = script(call("write", path="<b>bold.txt", content=HOSTILE), final_response=f"Done {HOSTILE}")
    padded = script(
        *[call("glob", pattern="*")] * 12, tool_turn_content_chars=8000, simulate_prompt_cache=True
    )
    graders = [
        {"type": "assertion", "contains": ["Done"]},
        {"type": "assertion", "contains": ["`<b>x</b>`"], "severity": "advisory"},
    ]
    return [
        task("hostile", prompt=HOSTILE, mock=hostile, graders=graders),
        task("long", mock=padded, mock_context_window_tokens=24_000),
        task("rewrite", mock=script(call("glob", pattern="*"), *rewrite), graders=SECOND),
    ]


@pytest.fixture(scope="module")
def regressed(tmp_path_factory):
    """A good run and its baseline, a rerun of one task, and a run in which the agent writes unread."""
    project = Project(tmp_path_factory.mktemp("viewer"))
    project.run(*tasks(READ, WRITE), repetitions=2)
    project.bonsai("eval", "baseline", "latest", "--write", "baseline.toml")
    project.run(*tasks(READ, WRITE), repetitions=2, flags=["--task", "hostile"])
    assert project.run(*tasks(WRITE), repetitions=2, flags=["--baseline", "baseline.toml"]).code == 1
    return project


@pytest.fixture(scope="module", params=["file", "served"])
def url(request, regressed):
    with viewing(regressed, request.param) as address:
        yield address


@pytest.fixture
def page(browser, url):
    with opened(browser, url) as page:
        yield page


@pytest.mark.full
def test_from_a_failed_gate_to_the_failing_step(page):
    expect(page.get_by_role("heading", level=1)).to_contain_text("gate failed")
    page.locator("section.failed").get_by_role("link", name="rewrite").first.click()
    expect(page.locator(".mismatch dd")).to_have_text(['notes.txt to contain "second"', '"first\\n"'])
    page.get_by_role("link", name="the last call that failed").click()
    page.reload()
    expect(page.locator(".marked")).to_contain_text("Step 2")
    expect(page.locator(".marked pre").last).to_contain_text("Error:")


@pytest.mark.full
def test_a_value_cannot_move_the_line_between_expected_and_actual(browser, project):
    graders = [
        {"type": "assertion", "contains": ['"a"; actual: b'], "matches": ["c; actual: d"]},
        {"type": "changed-files", "exact": ["e"]},
    ]
    project.run(
        task(mock=script(call("write", path="f\ng", content=""), final_response="No"), graders=graders)
    )
    with latest(browser, project) as page:
        page.locator(".square").click()
        contain, match = 'the reply to contain "\\"a\\"; actual: b"', "the reply to match `c; actual: d`"
        halves = [contain, '"No"', match, '"No"', "changes to exactly: e", "f\\ng"]
        expect(page.locator(".mismatch dd")).to_contain_text(halves)


@pytest.mark.full
def test_through_a_comparison(page):
    page.get_by_role("link", name="Compare").click()
    expect(page.get_by_role("heading", level=1)).to_contain_text("1 broken")
    expect(page.get_by_role("heading", name="rewrite: the trials part at step 2")).to_be_visible()
    expect(page.locator(".marked summary strong")).to_have_text(["read", "write"])
    expect(page.locator(".marked mark")).to_have_text(["read", "write"])
    page.get_by_role("link", name="History").click()
    rows = ["4 of 6 passed (66.7%) gate failed", "2 of 2 passed (100%), filtered", "6 of 6 passed"]
    expect(page.locator("tbody tr")).to_contain_text(rows)
    expect(page.locator(".unknown")).to_have_count(0)


@pytest.mark.full
def test_the_grid_puts_failures_first_and_narrows_by_keyboard(page):
    names = page.locator(".grid td:first-child")
    expect(names).to_have_text(["rewrite", "hostile", "long"])
    page.keyboard.press("/")
    page.keyboard.type("LON")
    page.reload()
    expect(names).to_have_text(["long"])
    for key in ("/", "ArrowDown", "Enter"):
        page.keyboard.press(key)
    expect(page.get_by_role("heading", level=1)).to_contain_text("long-run-1")
    assert page.get_by_role("img", name="Cache share per turn").locator(".mark").count() >= 2
    page.go_back()
    expect(page.get_by_role("link", name="long")).to_be_focused()


@pytest.mark.full
def test_a_file_holds_every_failure_of_a_large_run_and_says_what_it_lacks(browser, project):
    size = MAX_PASSED_TRIALS + 10
    last_fails = task(mock_by_repetition={str(size): {"final_response": "No."}})
    (project.run(last_fails, repetitions=size).folder / "report.json").unlink()
    with latest(browser, project) as page:
        expect(page.get_by_text("holds only some trials")).to_be_visible()
        expect(page.locator(".square")).to_have_count(30)
        page.get_by_role("button", name="Show more").click()
        expect(page.locator(".square")).to_have_count(130)
        page.locator(".square").first.click()
        expect(page.get_by_role("heading", level=1)).to_have_text(f"t-run-{size} failed")
        page.get_by_role("link", name="History").click()
        expect(page.locator("tbody tr")).to_contain_text([f"{size - 1:,} of {size:,} passed"])
        expect(page.get_by_role("img", name="Tokens per run").locator(".unknown")).to_have_count(0)


@pytest.mark.full
def test_hostile_text_stays_text(page):
    page.get_by_role("link", name="hostile").click()
    expect(page.locator(".entry.user")).to_contain_text("</script><img src=x onerror=")
    expect(page.locator(".entry.user")).to_contain_text("\\x1b[31m \\u202e")
    expect(page.locator("section", has_text="Changes")).to_contain_text("<b>bold.txt")
    expect(page.locator(".mismatch dd")).to_contain_text(['"`<b>x</b>`"', "</script><img src=x"])
    assert page.locator("main img, main b").count() == 0


@pytest.mark.full
def test_backticks_in_a_files_name_stay_in_it(browser, project):
    project.run(task(mock=script(call("write", path="a`b`c.txt", content="")), protected=["*.txt"]))
    with latest(browser, project) as page:
        expect(page.locator(".cause")).to_contain_text("a`b`c.txt")
        page.locator(".square").click()
        expect(page.locator("section.failed")).to_contain_text("a`b`c.txt")


@pytest.mark.full
def test_an_outside_agents_crash_prompt_and_reply_are_shown(browser, project):
    outside_trials(project)
    with latest(browser, project) as page:
        expect(page.locator("[data-key=crashes]")).to_contain_text("KeyError: 'no such setting'")
        page.locator(".grid").get_by_role("link", name="crashes").click()
        expect(page.locator(".entry")).to_contain_text(["Do the work."])
        page.go_back()
        page.locator(".grid").get_by_role("link", name="prints").click()
        expect(page.locator(".entry")).to_contain_text(["Do the work.", "Printed by the agent."])


@pytest.mark.full
def test_a_comparison_names_a_task_that_only_got_dearer(browser, project):
    project.run(task("same"), task("dearer"))
    project.run(task("same"), task("dearer", mock=script(READ)))
    with latest(browser, project) as page:
        page.get_by_role("link", name="Compare").click()
        expect(page.get_by_role("heading", level=1)).to_have_text("Comparison score within noise")
        expect(page.locator(".movers tbody td:first-child")).to_have_text(["dearer", "dearer"])
        expect(page.locator(".movers tbody tr").last.locator("td")).to_have_text(
            ["dearer", "Turns", "1", "2", "+100.0%"]
        )


@pytest.mark.full
def test_trials_without_a_verdict_are_not_shown_as_failures(browser, project):
    tool = project.write("bin/checker", "#!/bin/sh\n")
    tool.chmod(0o755)
    tasks = task("t"), task("u", graders=[{"type": "test-pass", "command": "checker"}])
    project.run(*tasks, flags=["--sandbox", "none"], env={"PATH": f"{tool.parent}:{os.environ['PATH']}"})
    project.run(*tasks, flags=["--sandbox", "none"])
    with latest(browser, project) as page:
        page.get_by_role("link", name="Compare").click()
        expect(page.locator(".figures tbody tr").first.locator("td")).to_have_text(
            ["Score", "100%", "between 50% and 100%", "between -50.0 and +0.0 points"]
        )
        expect(page.locator(".changed td").last).to_have_text("no verdict (1 inconclusive)")
        page.get_by_role("link", name="History").click()
        expect(page.get_by_role("img", name="Score per run").locator(".unknown")).to_have_count(1)


def test_two_runs_in_folders_of_one_name_are_not_taken_for_each_other(project):
    for side in "ab":
        (project.root / side).mkdir()
        project.run(task()).folder.rename(project.root / side / "run")
    refused = project.bonsai("eval", "view", "b/run", "--against", "a/run", "--html", "run.html")
    assert (refused.code, "rename one" in refused.stderr) == (1, True)


def test_the_server_answers_only_its_own_address_and_only_reads(regressed):
    with serving(regressed) as url:
        place = urlsplit(url)

        def status(path, method="GET", **headers):
            with closing(http.client.HTTPConnection(place.netloc)) as connection:
                connection.request(method, path, headers=headers)
                return connection.getresponse().status

        assert status(f"{place.path}history") == 200
        assert status(f"{place.path}history", Host="elsewhere.example") == 403
        assert status("/guess/history") == 404
        assert status(f"{place.path}run/%2e%2e") == 404
        assert status(f"{place.path}history", "POST") == 501


@pytest.mark.full
def test_a_confirmation_trial_opens_from_its_run(browser, project):
    flags = [*live_flags("openai-chat"), "--sandbox", "none"]
    with ModelServer(Answer("Done"), Answer("No"), Answer("Done at last")) as server:
        project.run(task(), flags=flags, env=server.env)
        project.bonsai("eval", "baseline", "latest", "--write", "baseline.toml")
        assert project.run(task(), flags=[*flags, "--baseline", "baseline.toml"], env=server.env).code == 0
    project.bonsai("eval", "view", "--html", "page.html")
    with opened(browser, (project.root / "page.html").as_uri()) as page:
        expect(page.get_by_text("1 confirmation trial, outside the score")).to_be_visible()
        page.locator(".confirmations .square.passed").click()
        expect(page.get_by_text("Done at last").first).to_be_visible()


@pytest.fixture(scope="module")
def experiment(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("experiment"))
    run_variants(project, priced=["good", BAD])
    return project


@pytest.mark.full
@pytest.mark.parametrize("served", [False, True])
def test_from_an_experiments_answer_to_two_trials_side_by_side(browser, experiment, served):
    with ExitStack() as stack:
        url = served and stack.enter_context(serving(experiment))
        page = stack.enter_context(opened(browser, url) if url else latest(browser, experiment))
        expect(page.locator("section").first).to_contain_text("since the cost of “cheap” is unknown")
        expect(page.locator(".variants .badge")).to_have_text(["control", "worse", "within noise"])
        expect(page.locator("nav a")).to_have_text(["Experiment", "Run", "History", "Trend"])
        for kind, ids in {"apart": ["one", "two", "three"], "passed": ["easy"], "failed": ["hard"]}.items():
            expect(page.locator(f"[data-kind={kind}] li")).to_have_text(ids)

        expect(page.locator(".scatter li")).to_have_text(
            ["good 80%, $1.00", f"{BAD} 20%, $0.02", "cheap 80%, cost unknown"]
        )
        good, bad = (point.bounding_box() for point in page.locator(".point .rate").all())
        assert good["x"] > bad["x"] and good["y"] < bad["y"]

        page.set_viewport_size({"width": 360, "height": 700})
        assert page.evaluate("document.documentElement.scrollWidth") == 360
        assert page.locator("main b").count() == 0
        page.get_by_role("link", name=f"two, {BAD}: 0/4").click()
        page.reload()
        expect(page.locator(".columns h2")).to_have_text(
            ["good: two-run-1 passed", f"{BAD}: two-run-1 failed"]
        )
        expect(page.locator(".marked p")).to_have_text(["Done", "I give up"])
        page.go_back()
        page.get_by_role("link", name=BAD, exact=True).click()
        expect(page.get_by_role("heading", level=1)).to_contain_text(f"s [{BAD}]")
        page.get_by_role("link", name="hard", exact=True).click()
        expect(page.get_by_role("heading", level=1)).to_have_text("hard-run-1 failed")


@pytest.mark.full
def test_a_variant_is_compared_with_its_own_earlier_run(browser, project):
    earlier, later = (run_variants(project).report["variants"][1]["report"]["run_id"] for _ in range(2))
    project.bonsai("eval", "view", later, "--html", "run.html")
    with opened(browser, (project.root / "run.html").as_uri()) as page:
        expect(page.get_by_role("heading", level=1)).to_contain_text(BAD)
        page.get_by_role("link", name="Compare").click()
        expect(page.get_by_text("A, before")).to_contain_text(earlier)
