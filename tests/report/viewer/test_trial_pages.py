"""One trial's page, two trials side by side, and what `show` prints of the same trials."""

import re

import pytest
from playwright.sync_api import expect

from bonsai_eval.analysis.compare import first_divergence
from bonsai_eval.store.store import Store
from tests.report.viewer.browsing import opened, serving
from tests.support.model_server import Answer, ModelServer, live_flags
from tests.support.project import Project, call, script, task

pytestmark = pytest.mark.full

CODE = '''
from pydantic import BaseModel

from bonsai_eval.authoring import Equal, World


class Tally(BaseModel):
    notes: list[str] = []


world = World(Tally, lambda random: Tally())


@world.action
def note(state: Tally, text: str) -> str:
    """Keep a note."""
    state.notes.append(text)
    return "kept"


def prices(trial):
    """The prices are right."""
    right = {f"item{n:02}": n for n in range(30)}
    return Equal(expected=right, actual=right | {"item27": 72})
'''
PAD = "x" * 3000
HEBREW = "שלום עולם, מה שלומך?"
GLOB = call("glob", pattern="*")
LINES = [f"line {n}" for n in range(3000)]
NOTES = "CREATE TABLE notes (id INTEGER PRIMARY KEY, body);"
ROWS = "".join(f"INSERT INTO notes VALUES ({n}, '{'y' * 200} old {n}');" for n in range(11))


def write(path, content):
    return call("write", path=path, content=content)


def bash(command):
    return call("bash", command=command)


def lines(**replaced):
    return "".join(f"{replaced.get(line.replace(' ', ''), line)}\n" for line in LINES)


def exact(path):
    return {"type": "file-state", "path": path, "exact_file": f"golden/{path}"}


def tasks(later):
    """The tasks of the earlier run, or of the later one. Most of the scripts are the same in both."""
    files = {"spaces.txt": "a  b\n", "long.txt": f"{PAD} two {PAD}\n", "hidden.txt": "p\u0430y\u200b\n"}
    compared = [
        *map(exact, files),
        {"type": "assertion", "contains": ["Total: 12 items"], "not_contains": ["secret"]},
        {"type": "python", "entry": "code_:prices", "weight": 2},
        {"type": "sqlite-diff", "path": "shop.db", "expected": "golden/shop.sql"},
        {"type": "assertion", "contains": ["Total"], "severity": "advisory"},
    ]
    reply = f"{PAD}\nTotal: 13 items, and a secret.\n{PAD}"
    shop = [{"path": "shop.db", "sql": NOTES + ROWS.replace("old", "new")}]
    noisy = "seq 1 400 | sed 's/^250$/the real fault/'; exit 1"
    notes = [call("note", text=f"{'z' * 600} note {n}") for n in range(60)]
    commands = (
        bash("cat notes.txt"),
        bash("echo x >> notes.txt"),
        bash("seq 3 | split -l 9"),
        bash("cat notes.txt"),
    )
    many = [write(f"f{n}.txt", "same") for n in range(40)]
    judge = {"type": "judge", "rubric": ["It greets.", "It gives the date."], "threshold": 0.75}
    judge |= {"severity": "required", "mock": {"verdict": ["pass", "fail"], "reason": "<b>So</b>."}}
    user = {"goal": "Learn the date of delivery.", "mock": ["It is order 98765."]}
    talk = script(final_response="Hello. Which order?", follow_up_responses=["It is on its way."])
    twins = write("a.txt", "a"), write("b.txt", "b")
    return [
        task(
            "compared",
            mock=script([write(*file) for file in files.items()], final_response=reply),
            graders=compared,
            databases=shop,
        ),
        task(
            "late",
            mock=script(write("big.txt", lines(line2000="the late fault"))),
            graders=[{"type": "test-pass", "command": noisy}],
        ),
        task("logged", mock=script(notes), world={"entry": "code_:world"}),
        task("files", mock=script(GLOB, write("made.txt", "x"), *commands), autonomy="yolo"),
        task(
            "turns",
            mock=script(*[GLOB] * 320),
            budgets={"max_logical_turns": 400, "max_provider_attempts": 400},
        ),
        task(
            "compacted",
            mock=script(
                *[GLOB] * 12, tool_turn_content_chars=8000, simulate_prompt_cache=True, transient_errors=1
            ),
            mock_context_window_tokens=24_000,
        ),
        task("deep", mock=script(*[GLOB] * 12, write("big.txt", lines(line1500="line 1500" + " " * later)))),
        task("later-call", mock=script([*many, write("last.txt", "new" if later else "old")])),
        task("order", mock=script(list(twins[::-1] if later else twins))),
        task("timed", mock=script(bash("date +%N"), final_response=f"Done {later}"), autonomy="yolo"),
        task("talk", mock=talk, user=user, graders=[judge]),
        task("fixed", mock=script(final_response="Done." if later else "No.")),
        task(
            "hebrew", prompt=HEBREW, mock=script(write(f"{'שלום' * 20}.txt", HEBREW), final_response=HEBREW)
        ),
    ]


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    """A project, and the ids of its runs: one cut short by an outage, an earlier one and a later one."""
    project = Project(tmp_path_factory.mktemp("trials"))
    project.write("code_.py", CODE)
    project.write("golden/shop.sql", NOTES + ROWS)
    for name, text in {"spaces": "a b", "long": f"{PAD} one {PAD}", "hidden": "pay"}.items():
        project.write(f"golden/{name}.txt", f"{text}\n")
    flags = ["--trust-evaluation-code", "--sandbox", "none"]
    with ModelServer(
        Answer(calls=[GLOB]), Answer(status=401, error={"type": "authentication_error", "message": "revoked"})
    ) as server:
        results = [
            project.run(task("outage"), id="live", flags=[*live_flags("anthropic"), *flags], env=server.env)
        ]
    results += [project.run(*tasks(later), flags=flags) for later in (False, True)]
    return project, [result.report["run_id"] for result in results]


@pytest.fixture(scope="module", params=["file", "served"])
def homes(request, runs):
    """The address of the viewer for the run with the outage, and for the later run."""
    project, (outage, _, later) = runs
    if request.param == "served":
        with serving(project) as address:
            yield [address.partition("#")[0]] * 2
    else:
        for run in (outage, later):
            project.bonsai("eval", "view", run, "--html", f"{run}.html")
        yield [(project.root / f"{run}.html").as_uri() for run in (outage, later)]


@pytest.fixture
def visit(browser, homes, runs):
    """Opens a view of the later run, on one page."""
    _, (_, earlier, later) = runs
    with opened(browser, homes[1]) as page:

        def go(id, view="trial"):
            page.goto(f"{homes[1]}#/{view}/{f'{earlier}/' if view == 'compare' else ''}{later}/{id}")
            expect(page.locator("h1" if view == "trial" else ".pair section.doubt h2")).to_contain_text(id)
            return page

        yield go


def section(page, title):
    return page.locator("section", has=page.get_by_role("heading", name=title, exact=True))


def test_each_difference_is_marked_beside_what_was_expected(visit):
    page = visit("compared")
    marked = page.locator(".mismatch").evaluate_all(
        "all => all.map(pair => [...pair.children].map(half => "
        "[...half.querySelectorAll('mark')].map(mark => mark.textContent).join('|')))"
    )
    assert marked == [
        ["", " "],
        ["one", "two"],
        ["pay", "p\u0430y\\u200b"],
        ["12", "13"],
        ["", "secret"],
        ["27", "72"],
        *[["old", "new"]] * 5,
    ]
    assert page.locator(".mismatch mark .spaces").bounding_box()["width"] > 4
    expect(page.get_by_text("U+0430 CYRILLIC SMALL LETTER A in place of U+0061")).to_be_visible()
    expect(page.locator(".grader", has_text="python")).to_contain_text("score 0 · weight 2")
    expect(page.locator(".facts")).to_contain_text("mean score0.12")
    database = page.locator(".grader", has_text="sqlite-diff")
    expect(database).to_contain_text("and 6 more")
    database.get_by_role("button").click()
    expect(database).to_contain_text("new 10")


def test_show_points_at_each_difference(runs):
    project, _ = runs
    text = project.bonsai("eval", "show", "latest", "compared").stdout.partition("== Graders ==")[2]
    pointed = re.findall(r"^      actual:   (.*)\n {16}( *)\^", text, re.MULTILINE)
    assert [actual[len(indent) :][:3] for actual, indent in pointed] == [
        *(" b\\", "two", "\u0430y\\", "3 i", "sec", "72,"),
        *["new"] * 5,
    ]
    assert max(len(actual) for actual, _ in pointed) < 80
    for flags, expected in (((), False), (("--full",), True)):
        text = project.bonsai("eval", "show", "latest", "late", *flags).stdout
        assert ("  the real fault" in text, "+the late fault" in text) == (expected, expected)
        assert ("--full shows" in text) != expected


def test_scores_criteria_and_the_simulated_user_are_shown(visit, runs):
    page = visit("talk")
    expect(page.locator(".grader > p")).to_have_text("failed judge · score 0.5 · threshold 0.75")
    expect(page.locator(".criteria li")).to_have_text(
        ["met It greets.<b>So</b>.", "not met It gives the date.<b>So</b>."]
    )
    expect(page.locator("section.failed .finding")).to_contain_text('it gave "98765"')
    said = ["Do the work.", "Hello. Which order?", "It is order 98765.", "It is on its way."]
    expect(section(page, "The simulated user's conversation").locator(".entry p")).to_have_text(said)
    text = runs[0].bonsai("eval", "show", "latest", "talk").stdout
    for part in (
        "user\n    It is order 98765.\nagent\n    It is on its way.\n-- It sent 1 message",
        "    1. met: It greets.\n       <b>So</b>.\n    2. not met: It gives the date.\n",
        'the simulated user may be at fault: it gave "98765"',
        "mean score: 0.5;",
    ):
        assert part in text


def test_a_late_fault_is_one_click_away(visit):
    for id, title, fault in (
        ("late", "Changes", "+the late fault"),
        ("late", "Graders", "249\n  the real fault"),
        ("logged", "World", "z note 30"),
    ):
        card = section(visit(id), title)
        expect(card).not_to_contain_text(fault)
        card.get_by_role("button").last.click()
        expect(card).to_contain_text(fault)


def test_a_changed_file_leads_to_its_step(visit):
    page = visit("files")
    changes = section(page, "Changes")
    expect(changes.locator("summary")).to_have_text(
        [
            "made.txt added in step 2",
            "notes.txt modified probably in step 4",
            "xaa added perhaps in step 4, step 5",
        ]
    )
    for name, step in (("made.txt", 2), ("notes.txt", 4), ("notes.txt", 4)):
        page.evaluate("scrollTo(0, 0)")
        changes.get_by_role("link", name=name).click()
        expect(page.locator(".marked .speaker")).to_have_text(f"Step {step}")
        expect(page.locator(".marked .arguments")).to_be_in_viewport()


def test_a_bar_of_a_long_chart_has_a_tooltip_and_leads_to_its_step(visit):
    page = visit("turns")
    chart = page.locator(".chart").first
    expect(chart.locator(".key")).to_have_text(["output", "input"])
    expect(chart.locator(".ticks span")).to_have_text(["1", "60", "120", "180", "240", "300"])
    expect(chart.locator(".scale span")).to_have_count(3)
    plot = chart.get_by_role("img")
    place = {"x": plot.bounding_box()["width"] * 160.5 / 321, "y": 50}
    plot.hover(position=place)
    turn = re.match(r"Turn (\d+): [\d,]+ in", chart.get_by_role("tooltip").inner_text())[1]
    assert abs(int(turn) - 161) <= 1
    plot.click(position=place)
    expect(page.locator(".marked .speaker")).to_have_text(f"Step {turn}")
    expect(page.locator(".marked")).to_be_in_viewport()


def test_turns_keep_their_numbers_after_a_retry_and_a_compaction(visit, runs):
    project, _ = runs
    shown = project.bonsai("eval", "show", "latest", "compacted").stdout
    turns = re.findall(r"^-- turn (\d+)", shown, re.MULTILINE)
    page = visit("compacted")
    chart, tips = page.locator(".chart").first, []
    chart.get_by_role("link").press("Home")
    for _ in turns:
        tips.append(chart.get_by_role("tooltip").inner_text())
        page.keyboard.press("ArrowRight")
    assert [re.match(r"Turn (\d+)", tip)[1] for tip in tips] == turns
    assert turns[:2] == ["1", "1"] and any("a compaction" in tip for tip in tips)
    page.keyboard.press("Enter")
    expect(page.locator(".marked .speaker")).to_have_text(f"Step 13 turn {turns[-1]}")


def test_an_inconclusive_trial_gives_its_cause_and_cost(browser, homes, runs):
    project, (run, *_) = runs
    with opened(browser, f"{homes[0]}#/trial/{run}/outage") as page:
        expect(page.locator("section").first).to_contain_text(re.compile("^Why there is no verdict.*401"))
        expect(page.locator(".facts")).to_contain_text("cost$0.00045")
        expect(page.locator(".grader .badge")).to_have_text("not counted")
        expect(page.locator("main .failed, main .mismatch")).to_have_count(0)
    text = project.bonsai("eval", "show", run, "outage").stdout
    assert "not counted assertion" in text and "cost: $0.00045" in text


@pytest.mark.parametrize("width", [1280, 360])
def test_two_trials_open_at_their_difference(visit, width):
    for id, where, marks in (
        ("deep", "step 13, in what the model did", ["", " "]),
        ("later-call", "step 1, in what the model did", ["old", "new"]),
        ("order", "step 1, in the order of the calls", ["a", "b"]),
        ("fixed", "step 1, in the reply", ["No", "Done"]),
    ):
        visit("hebrew").set_viewport_size({"width": width, "height": 720})
        page = visit(id, "compare")
        expect(page.locator(".pair section.doubt h2")).to_have_text(f"{id}: the trials part at {where}")
        firsts = [side.locator("mark").first for side in page.locator(".marked").all()]
        assert [mark.text_content() for mark in firsts] == marks
        assert all(0 < mark.bounding_box()["y"] < 700 for mark in firsts)


def test_the_page_and_the_command_agree_on_where_trials_part(visit, runs):
    project, (_, *both) = runs
    for id, step in {"deep": 13, "later-call": 1, "order": 1, "fixed": 1, "timed": 2}.items():
        events = []
        for run in both:
            with Store.open(project.root / "target/eval" / run) as store:
                events.append(store.trial(id).agent_result.events)
        assert first_divergence(*events).step == step
        expect(visit(id, "compare").locator(".pair section.doubt h2")).to_contain_text(f"at step {step},")


def test_any_trial_can_be_set_beside_another(visit, runs):
    _, (_, earlier, _) = runs
    page = visit("order")
    page.get_by_text("Open side by side").click()
    expect(page.get_by_label("Run")).to_have_value(earlier)
    page.get_by_label("Task").select_option("files")
    page.locator(".picker").get_by_role("link", name="files").click()
    page.reload()
    expect(page.locator(".columns h2")).to_have_text(["A: files passed", "B: order passed"])
    expect(page.locator(".marked summary mark")).to_contain_text(["glob", "write"])


def test_a_phone_needs_no_sideways_scroll_and_hebrew_runs_from_the_right(visit):
    visit("files").set_viewport_size({"width": 360, "height": 700})
    boxes = "[...document.querySelectorAll('html, main *')]"
    boxes += ".filter(each => each.scrollWidth > each.clientWidth + 1 "
    boxes += "&& (each.tagName == 'HTML' || getComputedStyle(each).overflowX != 'visible')).length"
    for id, view in (("compared", "trial"), ("turns", "trial"), ("deep", "compare"), ("hebrew", "trial")):
        page = visit(id, view)
        assert page.evaluate(boxes) == 0, id
    prompt = page.locator(".entry.user p")
    outer, text = prompt.bounding_box(), prompt.locator("span").bounding_box()
    assert text["x"] > outer["x"] + 20
    assert text["x"] + text["width"] == pytest.approx(outer["x"] + outer["width"], abs=1)
