"""The viewer's server, its addresses, the run page and the history, in a real browser."""

import os
import shutil
import signal
import subprocess
import sys
import threading
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect

from bonsai_eval.core.messages import Usage
from tests.report.variants import run_variants
from tests.report.viewer.browsing import latest, opened, serving, viewing
from tests.support.model_server import Answer, ModelServer
from tests.support.project import Project, call, script, task

pytestmark = pytest.mark.full

HEBREW = "המשימה נכשלה, כי הקובץ לא נמצא!"
LIVE = ["--mode", "live", "--provider", "openai-chat", "--model", "m", "--sandbox", "none"]
PRICES = "[models.m]\ninput_mtok = 1000\noutput_mtok = 0\n"
A_DOLLAR = Usage(1000, 1)
# The elements that hide some of their content behind a scroll bar, or make the page wider than the screen.
OVERFLOWING = """[...document.querySelectorAll("html, main *:not(svg *, svg, input)")].filter((each) => {
  const clips = getComputedStyle(each).overflow !== "visible";
  if (each.matches("html")) return each.scrollWidth > innerWidth;
  return clips && (each.scrollHeight > each.clientHeight + 1 || each.scrollWidth > each.clientWidth + 1);
}).map((each) => each.outerHTML.slice(0, 100))"""
ENDS_AT_THE_LEFT = """(element, text) => {
  const nodes = document.createTreeWalker(element, NodeFilter.SHOW_TEXT);
  while (!nodes.nextNode().data.includes(text));
  const start = nodes.currentNode.data.indexOf(text);
  const [first, last] = [start, start + text.length - 1].map((at) => {
    const range = new Range();
    range.setStart(nodes.currentNode, at);
    range.setEnd(nodes.currentNode, at + 1);
    return range.getBoundingClientRect().x;
  });
  return last < first;
}"""


def tab(page, name):
    page.locator("nav").get_by_role("link", name=name).click()
    expect(page.locator("nav [aria-current]")).to_have_text(name)


def numbered(broken):
    """Tasks 1 to 120, whose ids look like the gate's figures. Broken, 2 fails once and 3 gets dearer once."""
    long = script(
        call("write", path="long.txt", content="a line\n" * 300 + "x" * 400), final_response=f"Done\n{HEBREW}"
    )
    twice = [{"type": "assertion", "contains": ["Done"]}, {"type": "assertion", "not_contains": ["הקובץ"]}]
    changes = {
        "2": {"mock_by_repetition": {"1": {"final_response": "Done"}, "2": {"final_response": HEBREW}}},
        "3": {"mock_by_repetition": {"2": script(*[call("glob", pattern="*")] * 40)}},
    }
    own = {"1": {"prompt": HEBREW, "mock": long}, "2": {"graders": twice}, "119": {"tags": ["billing"]}}
    ids = map(str, range(1, 121))
    return [task(id, **own.get(id, {}), **(changes.get(id, {}) if broken else {})) for id in ids]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """A good run, a rerun of one task, a damaged run, and a run that fails its gate."""
    project = Project(tmp_path_factory.mktemp("runs"))
    project.good = project.run(*numbered(False), repetitions=2).folder.name
    project.bonsai("eval", "baseline", "latest", "--write", "baseline.toml")
    project.rerun = project.run(*numbered(True), repetitions=2, flags=["--task", "2"]).folder.name
    damaged = project.run(*numbered(True), repetitions=2).folder
    (damaged / "storage/bonsai.db").write_bytes(b"not a database" * 100)
    project.damaged = damaged.name
    project.bad = project.run(
        *numbered(True), repetitions=2, flags=["--baseline", "baseline.toml"]
    ).folder.name
    return project


@pytest.fixture(scope="module", params=["file", "served"])
def url(request, folder):
    with viewing(folder, request.param) as address:
        yield address


@pytest.fixture
def page(browser, url):
    with opened(browser, url) as page:
        yield page


def test_the_gate_links_only_tasks_and_each_to_the_repetition_at_fault(page):
    gate = page.locator("section", has_text="The gate failed")
    score, tokens = gate.locator("p", has_text="below the floor"), gate.locator("p", has_text="total tokens")
    expect(score).to_contain_text("2 passed 1/2 (was 2/2)")
    expect(score.locator("a")).to_have_text(["2"])
    expect(tokens.locator("a")).to_have_text(["3"])
    score.locator("a").click()
    expect(page.get_by_role("heading", level=1)).to_have_text("2-run-2 failed")
    page.go_back()
    tokens.locator("a").click()
    expect(page.get_by_role("heading", level=1)).to_have_text("3-run-2 passed")


def test_search_finds_a_tag_and_a_second_reason(page):
    rows = page.locator(".grid tbody tr")
    page.get_by_label("Search").fill("BILLING")
    expect(rows.locator("td:first-child")).to_have_text(["119 billing"])
    page.get_by_label("Search").fill("not to contain")
    expect(rows.locator("td:first-child")).to_have_text(["2"])
    expect(rows.locator(".cause")).to_contain_text("not to contain")


def test_the_arrow_keys_and_back_go_past_the_first_page(page):
    grid = page.locator(".grid")
    grid.get_by_role("link", name="99", exact=True).focus()
    for key in ("ArrowDown", "ArrowDown", "ArrowDown", "ArrowDown", "ArrowUp"):
        page.keyboard.press(key)
    name = grid.get_by_role("link", name="102", exact=True)
    top = name.bounding_box()["y"]
    page.keyboard.press("Enter")
    expect(page.get_by_role("heading", level=1)).to_contain_text("102-run-1")
    page.reload()
    page.go_back()
    expect(name).to_be_focused()
    assert name.bounding_box()["y"] == pytest.approx(top, abs=2)


def test_compare_passes_over_a_filtered_and_a_damaged_run(page, folder):
    tab(page, "Compare")
    expect(page.get_by_text("A, before")).to_contain_text(folder.good)
    tab(page, "History")
    expect(page.locator(".damaged tbody tr")).to_contain_text([f"{folder.damaged} damaged"])
    page.locator(".runs [aria-current]").get_by_role("link", name="Compare").click()
    expect(page.get_by_text("A, before")).to_contain_text(folder.good)


def test_an_older_run_stays_the_run_on_every_tab(page, folder):
    tab(page, "History")
    page.locator(".runs tbody tr").last.get_by_role("link").first.click()
    expect(page.get_by_role("heading", level=1)).to_have_text("s passed")
    tab(page, "History")
    page.reload()
    expect(page.locator(".runs [aria-current]")).to_contain_text("240 of 240 passed")
    expect(page.locator("nav").get_by_role("link", name="Compare")).to_have_count(0)
    tab(page, "Run")
    expect(page.get_by_role("heading", level=1)).to_have_text("s passed")
    expect(page.locator("header")).to_contain_text(folder.good)


def test_nothing_is_hidden_at_a_phones_width_and_hebrew_runs_from_the_right(page):
    page.set_viewport_size({"width": 340, "height": 700})
    for name in ("Compare", "History", "Run"):
        tab(page, name)
        assert page.evaluate(OVERFLOWING) == []
    page.locator(".grid").get_by_role("link", name="1", exact=True).click()
    prompt = page.locator(".entry.user").get_by_text(HEBREW)
    assert page.evaluate(OVERFLOWING) == []
    page.set_viewport_size({"width": 1200, "height": 700})
    assert prompt.evaluate(ENDS_AT_THE_LEFT, HEBREW)
    tab(page, "Run")
    assert page.locator(".grid .cause", has_text=HEBREW).evaluate(ENDS_AT_THE_LEFT, HEBREW)


def test_an_experiment_fits_a_phone_and_stays_the_experiment_of_an_older_run(browser, project):
    older = run_variants(project).report["variants"][1]["report"]["run_id"]
    project.run(task())
    with serving(project) as url, opened(browser, f"{url}#/run/{older}") as page:
        page.set_viewport_size({"width": 340, "height": 700})
        tab(page, "Experiment")
        expect(page.locator(".variants tbody tr")).to_have_count(3)
        assert page.evaluate(OVERFLOWING) == []
        tab(page, "Run")
        expect(page.locator("header")).to_contain_text(older)


def test_a_link_outlasts_the_server_and_needs_no_last_slash(browser, folder):
    with serving(folder) as url, opened(browser, url) as page:
        page.locator(".square.failed").click()
        copied = page.url
    with serving(folder, folder.good), opened(browser, copied.replace("/#", "#")) as page:
        expect(page.get_by_role("heading", level=1)).to_have_text("2-run-2 failed")
    key = folder.root / "state/bonsai/viewer-key"
    assert key.stat().st_mode & 0o777 == 0o600
    key.chmod(0o644)  # Others may have read it.
    with serving(folder) as changed:
        assert urlsplit(changed).path != urlsplit(url).path


@pytest.mark.skipif(sys.platform != "linux" or os.getuid() != 0, reason="only root can act as another user")
def test_another_user_is_refused_even_with_the_address(folder):
    client = (
        "import encodings.idna, http.client, os, sys; os.setuid(int(sys.argv[1]));"
        "c = http.client.HTTPConnection(sys.argv[2]); c.request('GET', sys.argv[3]);"
        "print(c.getresponse().status)"
    )
    with serving(folder) as url:
        place = urlsplit(url)
        for uid, status in (("0", "200"), ("65534", "403")):
            command = [sys.executable, "-c", client, uid, place.netloc, f"{place.path}history"]
            assert subprocess.check_output(command, text=True).strip() == status


def test_a_run_in_progress_grows_in_place_until_it_is_killed_and_resumed(browser, project):
    project.write("bonsai.toml", PRICES)
    project.suite(*(task(f"t{at}", prompt=f"job-{at}.") for at in range(60)))
    gates = {"job-1.": threading.Event(), "job-3.": threading.Event()}

    def respond(request):
        gate = next((gate for job, gate in gates.items() if job in request.text), None)
        return Answer("No" if "job-2." in request.text else "Done", gate=gate)

    with ModelServer(respond=respond) as server:
        run = project.start("eval", "--suite", "suite.toml", *LIVE, "--jobs", "1", env=server.env)
        try:
            assert all(server.arrived.acquire(timeout=60) for _ in range(2))
            with latest(browser, project) as page:
                expect(page.get_by_role("heading", level=1)).to_have_text("s in progress")
                expect(page.get_by_text("when this file was written")).to_be_visible()
            with serving(project) as url, opened(browser, url) as page:
                heading, search = page.get_by_role("heading", level=1), page.get_by_label("Search")
                expect(heading).to_have_text("s in progress")
                expect(page.locator("main")).not_to_contain_text("ended")
                search.fill("t")
                row = page.locator("tr[data-key=t40]")
                row.scroll_into_view_if_needed()
                top = row.bounding_box()["y"]

                gates["job-1."].set()
                expect(page.get_by_text("3 of 60 trials have finished")).to_be_attached(timeout=60_000)
                expect(page.locator(".grid .square.failed")).to_have_count(1)
                expect(search).to_be_focused()
                expect(search).to_have_value("t")
                assert row.bounding_box()["y"] == pytest.approx(top, abs=2)

                os.killpg(run.pid, signal.SIGKILL)
                expect(heading).to_contain_text("incomplete", timeout=60_000)
                expect(page.get_by_text("the run was killed")).to_be_attached()
                tab(page, "History")
                expect(page.locator(".runs tbody td")).to_contain_text(
                    ["without a verdict killed", "unknown"]
                )
                tab(page, "Run")

                gates["job-3."].set()
                project.bonsai("eval", "--resume", "latest", env=server.env)
                expect(heading).to_have_text("s 1 trial failed", timeout=60_000)
        finally:
            for gate in gates.values():
                gate.set()
            run.kill()
            run.communicate()


def test_history_gives_what_each_run_paid_and_compares_like_with_like(browser, project):
    project.write("bonsai.toml", PRICES)
    judge = {"type": "judge", "rubric": "JUDGE-THIS", "severity": "required"}
    tasks = task("a", graders=[{"type": "assertion", "contains": ["Done"]}]), task("b", graders=[judge])

    def respond(request):
        judging = "JUDGE-THIS" in request.text
        return Answer('{"reason": "Fine.", "verdict": "pass"}' if judging else "Done", usage=A_DOLLAR)

    def run(*flags, env=None):
        return project.run(*tasks, flags=flags, env=server.env | (env or {}))

    with ModelServer(respond=respond) as server:
        judged = run(*LIVE, "--record", "recorded")
        project.bonsai("eval", "regrade", "latest")
        replayed = run("--mode", "replay", "--replay-dir", "recorded", "--sandbox", "none")
        run(*LIVE, "--max-cost", "0.5", "--jobs", "1")
    with ModelServer(Answer(status=401, error={"message": "wrong key"})) as server:
        run(*LIVE)
    project.run(task("a"), task("b"))
    with ModelServer(respond=respond) as server:
        run(*LIVE, "--max-cost", "0.5", "--jobs", "1")
        project.bonsai("eval", "--resume", "latest", "--max-cost", "9", env=server.env)
    assert (judged.report["spent_micros"], replayed.report["spent_micros"]) == (3_000_000, 0)
    with latest(browser, project) as page:
        tab(page, "History")
        oldest_first = ["$3.00", "nothing", "nothing", "$1.00", "nothing", "nothing", "$3.00"]
        expect(page.locator("[data-name=Spent]")).to_have_text(oldest_first[::-1])
        tab(page, "Compare")
        expect(page.get_by_text("A, before")).to_contain_text(replayed.folder.name)


def test_every_kind_of_damage_is_listed(browser, project):
    run = project.run(task(), repetitions=3)
    ((page_size,),), ((root,),) = (
        run.query("PRAGMA page_size"),
        run.query("SELECT rootpage FROM sqlite_master WHERE name = 'trials'"),
    )
    whole, start = (run.folder / "storage/bonsai.db").read_bytes(), (root - 1) * page_size
    holed = whole[:start] + b"\xff" * page_size + whole[start + page_size :]
    for at, content in enumerate((b"", whole[: len(whole) // 2], holed, None)):
        store = shutil.copytree(run.folder, run.folder.with_name(f"{at}-mock-5")) / "storage/bonsai.db"
        store.unlink() if content is None else store.write_bytes(content)
    with latest(browser, project) as page:
        tab(page, "History")
        expect(page.locator(".damaged tbody tr")).to_contain_text(
            [f"{at}-mock-5 damaged" for at in (3, 2, 1, 0)]
        )
        expect(page.locator(".runs tbody tr")).to_have_count(1)


def test_the_viewer_opens_on_history_if_the_latest_run_is_damaged(browser, project):
    sound = project.run(task()).folder
    damaged = shutil.copytree(sound, sound.with_name(f"9{sound.name}"))
    (damaged / "storage/bonsai.db").write_bytes(b"not a database" * 100)
    with serving(project) as url, opened(browser, url) as page:
        expect(page.locator(".damaged tbody tr")).to_contain_text([f"{damaged.name} damaged"])
        page.locator(".runs").get_by_role("link").click()
        expect(page.get_by_role("heading", level=1)).to_have_text("s passed")
    refused = project.bonsai("eval", "view", "--html", "run.html")
    assert (refused.code, damaged.name in refused.stderr) == (1, True)


def test_what_an_agent_paid_outside_the_meter_is_unknown(project):
    project.write("bonsai.toml", PRICES)
    agents = {"own": {"command": ["sh", "-c", "echo Done"]}}
    with ModelServer(Answer("Done")) as server:
        result = project.run(task(), agents=agents, flags=[*LIVE, "--agent", "own"], env=server.env)
    assert (result.outcomes, result.report["spent_micros"]) == ({"t": "passed"}, None)
