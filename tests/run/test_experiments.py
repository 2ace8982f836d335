"""Several variants in one command: their runs, their one schedule, and resuming them."""

import json
import signal
import threading
import tomllib
from collections import Counter
from xml.etree import ElementTree

import pytest

import bonsai_eval
from bonsai_eval.core.messages import Usage
from tests.support.model_server import Answer, ModelServer
from tests.support.outside import new_project, puppet
from tests.support.project import REPOSITORY, call, script, task
from tests.support.waiting import until

# A trial of `good` or `bad` costs a dollar, and one of `dear` two.
PRICES = "".join(
    f"[models.{name}]\ninput_mtok = {price}\noutput_mtok = {price}\n"
    for name, price in {"good": 500, "bad": 500, "dear": 1000}.items()
)
LIVE = ["--mode", "live", "--provider", "openai-chat", "--sandbox", "none"]
RESUME = ("eval", "--resume", "latest", "--json")


def models(*names):
    return [word for name in names for word in ("--model", name)]


def tasks(count, **keys):
    return [task(f"t{number}", prompt=f"Do job-{number}.", **keys) for number in range(count)]


def reply(request, **keys):
    return Answer("No." if request.body["model"] == "bad" else "Done", usage=Usage(1000, 1000), **keys)


@pytest.fixture
def server(project):
    project.write("bonsai.toml", PRICES)
    with ModelServer(respond=reply) as server:
        yield server


def reports(result):
    return {variant["name"]: variant["report"] for variant in result.report["variants"]}


def passes(result):
    return {name: report["score"]["passed"] for name, report in reports(result).items()}


def asked(server):
    return [(r.body["model"], int(r.text.partition("job-")[2][0])) for r in server.requests]


def test_variants_take_turns_under_one_cap_and_resume_together(project, server):
    flags = [*LIVE, *models("good", "bad"), "--jobs", 1, "--junit", "junit.xml"]
    capped = project.run(*tasks(2), flags=[*flags, "--max-cost", 6], env=server.env, repetitions=2)
    assert "8 trials (2 variants, 2 tasks, 2 repetitions)" in capped.stderr
    assert "Estimated cost: unknown" in capped.stderr
    assert "Smallest difference that it can detect" in capped.stderr
    assert asked(server) == [("good", 0), ("bad", 0), ("good", 1), ("bad", 1), ("good", 0), ("bad", 0)]
    assert capped.code == 1
    for report in reports(capped).values():
        assert (report["score"]["missing"], report["spent_micros"]) == (1, 3_000_000)
        assert "--max-cost $6.00 was reached" in report["stopped"]

    resumed = project.bonsai(*RESUME, *flags, "--max-cost", 9, env=server.env)
    assert (resumed.code, passes(resumed), len(server.requests)) == (0, {"good": 4, "bad": 0}, 8)
    control, rival = resumed.report["variants"]
    assert (control["comparison"], bool(rival["comparison"])) == (None, True)
    for name, report in reports(resumed).items():
        assert report["run_id"] == reports(capped)[name]["run_id"]
        assert report == json.loads((project.root / report["output_dir"] / "report.json").read_text())
    suites = ElementTree.parse(project.root / "junit.xml").getroot()
    assert {each.get("name"): each.get("failures") for each in suites} == {"s [good]": "0", "s [bad]": "4"}


def test_the_example_shows_that_its_skill_helps(project):
    flags = ["--without", "skills", "--without", "instructions", "--json"]
    result = project.bonsai("eval", "--suite", REPOSITORY / "examples/experiment/suite.toml", *flags)
    assert result.code == 0
    assert passes(result) == {"tuned": 16, "tuned without skills": 4, "tuned without instructions": 16}
    verdicts = [line.split("  ")[-1].strip() for line in result.stderr.splitlines() if "/16 " in line]
    assert verdicts == ["control", "worse", "within noise"]


@pytest.mark.full
def test_an_agent_less_a_part_is_an_agent_of_its_own(project, server):
    project.write("AGENTS.md", "Always answer in rhyme.\n")
    agents = {"tuned": {"preset": "builtin", "instructions": "AGENTS.md"}}
    server.respond = lambda request: Answer("Done" if "in rhyme" in request.text else "No.")
    variants = ["--agent", "tuned", "--agent", "builtin", "--without", "instructions"]
    flags = [*LIVE, *models("good"), *variants, "--record", "recordings"]
    recorded = project.run(task(), flags=flags, env=server.env, agents=agents)
    less = "tuned without instructions"
    assert passes(recorded) == {"tuned": 1, "builtin": 0, less: 0}
    assert passes(project.bonsai(*RESUME, *flags, env=server.env)) == passes(recorded)
    assert (
        project.bonsai("eval", "regrade", reports(recorded)[less]["run_id"], "--json").report["agent"] == less
    )

    replay = ["eval", "--suite", "suite.toml", "--json", "--mode", "replay", "--sandbox", "none"]
    assert passes(project.bonsai(*replay, *variants)) == passes(recorded)
    alone = project.bonsai(*replay, "--replay-dir", "recordings/tuned+without+instructions")
    assert (alone.code, alone.report["agent"], len(server.requests)) == (0, less, 3)


@pytest.mark.full
def test_until_decided_skips_trials_that_no_gate_then_counts_on(project, server):
    flags = [*LIVE, *models("good", "bad"), "--until-decided", "--junit", "junit.xml"]
    result = project.run(*tasks(10), flags=flags, env=server.env, repetitions=10)
    assert result.code == 0
    assert len(server.requests) <= 100
    for report in reports(result).values():
        score = report["score"]
        assert (report["complete"], score["missing"], score["total"]) == (True, 0, len(server.requests) / 2)
        assert score["skipped"] == 100 - score["total"]
    assert ElementTree.parse(project.root / "junit.xml").getroot().get("errors") == "0"
    refused = project.bonsai("eval", "baseline", "latest", "--write", "baseline.toml")
    assert (refused.code, "--until-decided skipped" in refused.stderr) == (1, True)


@pytest.mark.full
def test_a_decided_variant_stays_stopped_while_the_others_go_on(project, server):
    variants = [*models("good", "bad", "dear"), "--until-decided"]
    flags = [*LIVE, *variants, "--record", "recordings", "--max-cost", 220]
    capped = project.run(*tasks(10), flags=flags, env=server.env, repetitions=8)
    bad = reports(capped)["bad"]
    assert (capped.code, bad["complete"], bad["score"]["skipped"] > 0) == (1, True, True)
    server.requests.clear()
    resumed = project.bonsai(*RESUME, "--max-cost", 1000, env=server.env)
    assert (resumed.code, passes(resumed)) == (0, {"good": 80, "bad": 0, "dear": 80})
    assert {model for model, _ in asked(server)} == {"good", "dear"}
    replayed = project.bonsai(
        "eval", "--suite", "suite.toml", "--json", "--mode", "replay", *LIVE[-2:], *variants
    )
    assert (replayed.code, reports(replayed)["bad"]["score"]) == (0, bad["score"])
    regraded = project.bonsai("eval", "regrade", bad["run_id"], "--json")
    assert (regraded.code, regraded.report["score"]) == (0, bad["score"])

    project.bonsai("eval", "baseline", reports(resumed)["good"]["run_id"], "--write", "baseline.toml")
    gated = project.bonsai("eval", "regrade", bad["run_id"], "--baseline", "baseline.toml")
    assert (gated.code, "--until-decided skipped" in gated.stderr) == (1, True)


@pytest.mark.full
def test_each_variant_has_its_own_baseline_and_recordings(project, server):
    both = models("good", "bad")
    recorded = project.run(*tasks(2), flags=[*LIVE, *both, "--record", "recordings"], env=server.env)
    ids = {name: report["run_id"] for name, report in reports(recorded).items()}
    for words in (["regrade", "latest"], ["show", "latest", "t0"], ["compare", ids["good"], "latest"]):
        refused = project.bonsai("eval", *words)
        assert (refused.code, all(id in refused.stderr for id in ids.values())) == (1, True)
    assert project.bonsai("eval", "show", ids["bad"], "--json").report["model"] == "bad"
    assert project.bonsai("eval", "baseline", "latest", "--write", "baseline.toml").code == 0
    profiles = tomllib.loads((project.root / "baseline.toml").read_text())["profiles"]
    assert {each["model"]: each["score_percent"] for each in profiles} == {"good": 100, "bad": 0}

    replay = ["eval", "--suite", "suite.toml", "--json", "--mode", "replay", "--sandbox", "none"]
    replayed = project.bonsai(*replay, *both, "--baseline", "baseline.toml")
    assert (replayed.code, passes(replayed)) == (0, {"good": 2, "bad": 0})
    assert [r["baseline"]["profile"]["model"] for r in reports(replayed).values()] == ["good", "bad"]
    assert project.bonsai("eval", "clean", "--keep-latest", 1).code == 0
    assert len(list((project.root / "target/eval").iterdir())) == 2
    assert project.bonsai(*replay, "--replay-dir", "recordings/bad").report["model"] == "bad"
    assert len(server.requests) == 4

    server.respond = lambda request: Answer("No.", usage=Usage(1000, 1000))
    flags = [*LIVE, *models("bad", "good"), "--baseline", "baseline.toml"]
    broken = project.run(*tasks(2), flags=flags, env=server.env)
    gates = {name: report["baseline"]["passed"] for name, report in reports(broken).items()}
    assert (broken.code, gates) == (1, {"bad": True, "good": False})


@pytest.mark.full
def test_the_controls_model_judges_every_variant(project, server):
    rubric = "The reply is polite."
    judge = {"type": "judge", "rubric": rubric, "severity": "required"}
    judged = task(graders=[judge, judge | {"effort": "low"}])
    project.run(judged, flags=[*LIVE, *models("good", "bad")], env=server.env)
    by_role = Counter((rubric in request.text, request.body["model"]) for request in server.requests)
    assert by_role == {(False, "good"): 1, (False, "bad"): 1, (True, "good"): 4}


@pytest.mark.full
@pytest.mark.parametrize("named", [{}, {"model": "dear"}])
def test_a_baseline_gates_only_a_run_with_its_judge(project, server, named):
    judged = task(graders=[{"type": "judge", "rubric": "Be polite.", "severity": "required", **named}])
    verdict = Answer('{"reason": "It is.", "verdict": "pass"}', usage=Usage(1000, 1000))
    server.respond = lambda request: verdict if "Be polite." in request.text else reply(request)

    def gated(*names):
        return project.run(judged, flags=[*LIVE, *models(*names), "--baseline", "b.toml"], env=server.env)

    assert project.run(judged, flags=[*LIVE, *models("good", "bad")], env=server.env).code == 0
    assert project.bonsai("eval", "baseline", "latest", "--write", "b.toml").code == 0
    assert (gated("good", "bad").code, gated("good").code) == (0, 0)
    for other in (gated("bad"), gated("bad", "good")):
        assert (other.code, "was judged by" in other.stderr) == ((0, False) if named else (1, True))


@pytest.mark.full
def test_the_notice_prices_a_new_model_by_an_earlier_runs_tokens(project, server):
    project.run(*tasks(2), flags=[*LIVE, *models("good")], env=server.env)
    flags = [*LIVE, *models("good", "dear"), "--max-cost", 1]
    result = project.run(*tasks(2), flags=flags, env=server.env, repetitions=3)
    assert "about $18.00, from earlier runs; --max-cost would stop it at $1.00" in result.stderr


@pytest.mark.full
@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ([*LIVE, *models("good", "free"), "--max-cost", 1], "variant `free`: --max-cost cannot be enforced"),
        ([*LIVE, *models("good"), "--effort", "off", "--effort", "none"], "have the same agent, provider"),
        ([*LIVE, *models("good", "good"), "--until-decided"], "--until-decided needs variants"),
        ([*LIVE, *models("good", "bad"), "--until-decided", "--baseline", "b"], "--baseline needs them all"),
        ([*LIVE, *models("good", "bad"), "--stop-early", "--baseline", "b"], "use --until-decided"),
        ([*LIVE, *models(*range(51))], "50 variants at most"),
        (models("good", "bad"), "--model is for live runs"),
        (["--agent", "builtin", "--agent", "nobody"], "`nobody` is neither a preset"),
        (["--without", "skills"], "agent `builtin` has no `skills`"),
    ],
)
def test_a_combination_that_cannot_work_is_refused_before_anything_starts(project, server, flags, cause):
    result = project.run(task(), flags=flags, env=server.env)
    assert (result.code > 0, cause in result.stderr) == (True, True), result.stderr
    assert (server.requests, (project.root / "target").exists()) == ([], False)


@pytest.mark.full
def test_an_agent_that_cannot_be_installed_leaves_no_run(tmp_path):
    project = new_project(tmp_path)
    agents = {"broken": puppet(setup=["false"])}
    result = project.run(task(), flags=["--agent", "builtin", "--agent", "broken"], agents=agents)
    assert (result.code, list((project.root / "target/eval").iterdir())) == (1, [])


@pytest.mark.full
def test_a_model_that_the_provider_refuses_stops_them_all(project, server):
    unknown = Answer(status=404, error={"type": "not_found_error", "message": "no such model"})
    server.respond = lambda request: unknown if request.body["model"] == "bad" else reply(request)
    result = project.run(*tasks(9), flags=[*LIVE, *models("good", "bad"), "--jobs", 1], env=server.env)
    assert (result.code, Counter(model for model, _ in asked(server))) == (1, {"good": 3, "bad": 3})


@pytest.mark.full
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_a_signal_leaves_them_level_and_resume_finishes_every_suite(project, server, number):
    held = threading.Event()
    server.respond = lambda request: reply(request, gate=held if len(server.requests) == 5 else None)
    tiers = (
        '[tiers.x]\nprovider = "anthropic"\nmodel = "good"\n[tiers.y]\nprovider = "openai"\nmodel = "bad"\n'
    )
    project.write("bonsai.toml", PRICES + tiers)
    project.write("evals/fixture/notes.txt", "")
    for name in "ab":
        project.suite(*tasks(4), file=f"evals/{name}.toml", id=name)
    flags = ["--mode", "live", "--tier", "x", "--tier", "y", "--jobs", 1, "--sandbox", "none", "--json"]
    process = project.start("eval", "--suite", "evals", *flags, env=server.env)
    assert any(line.startswith("[4/8]") for line in process.stderr)
    until(lambda: len(server.requests) == 5)
    process.send_signal(number)
    stopped = project.finish(process)
    held.set()
    if number == signal.SIGINT:
        first, second = stopped.report
        assert [len(each["report"]["tasks"]) for each in first["variants"]] == [2, 2]
        assert (stopped.code, second["complete"]) == (130, False)

    assert "--tier differs" in project.bonsai(*RESUME, "--tier", "x", env=server.env).stderr
    resumed = project.bonsai(*RESUME, env=server.env)
    scores = [[each["report"]["score"]["passed"] for each in suite["variants"]] for suite in resumed.report]
    assert (resumed.code, scores) == (0, [[4, 0], [4, 0]])
    assert Counter(request.provider for request in server.requests) == {"anthropic": 9, "openai": 8}


@pytest.mark.full
def test_variants_share_one_setup_even_after_a_kill_during_it(tmp_path):
    project = new_project(tmp_path)
    log, go = project.root / "log", project.root / "go"
    setup = f"echo ran >> '{log}'; test -e '{go}' || sleep 64; head -c 9 /dev/urandom | od -An -tx1 > mark"
    shown = script(call("bash", command="cat mark"))
    project.suite(
        *tasks(2, setup=setup, cache_setup=False, mock=shown, autonomy="yolo"), agents={"p": puppet()}
    )
    flags = ["--agent", "builtin", "--agent", "p", "--sandbox", "none", "--jobs", 2, "--keep", "all"]
    process = project.start("eval", "--suite", "suite.toml", *flags)
    until(log.exists)
    process.kill()
    project.finish(process)
    go.touch()
    resumed = project.bonsai(*RESUME)
    assert (resumed.code, passes(resumed), log.read_text()) == (0, {"builtin": 2, "p": 2}, "ran\n" * 2)
    marks = [path.read_text() for path in project.root.glob("target/eval/*/worktrees/*/mark")]
    assert (len(marks), len(set(marks))) == (4, 1)


def test_the_api_runs_an_experiment(project, server, monkeypatch):
    monkeypatch.chdir(project.root)
    for name, value in server.env.items():
        monkeypatch.setenv(name, value)
    suite, options = project.suite(task()), {"mode": "live", "provider": "openai-chat", "sandbox": "none"}
    experiment = bonsai_eval.run_experiment(suite, models=["good", "bad"], efforts=["low", "high"], **options)
    assert [(each.name, each.run.passed, each.comparison is None) for each in experiment.variants] == [
        ("good / effort low", True, True),
        ("good / effort high", True, False),
        ("bad / effort low", False, False),
        ("bad / effort high", False, False),
    ]
    assert experiment.conclusion in (experiment.variants[0].run.folder / "experiment.md").read_text()
    with pytest.raises(bonsai_eval.BonsaiError, match="needs two or more"):
        bonsai_eval.run_experiment(suite, models=["good"], **options)
