"""Worlds and verifiers in the built-in loop."""

import pytest

from bonsai_eval.core.errors import BonsaiError, InputError
from bonsai_eval.store.store import Store
from bonsai_eval.suite.code import check_code
from bonsai_eval.suite.load import load_suite
from bonsai_eval.worlds.definition import Operation
from tests.support.project import call, script, task

TRUST = "--trust-evaluation-code"
WORLD = {"entry": "library:library"}
IMPATIENT = {**WORLD, "timeout_secs": 1}
LEND, LOOK = call("lend", book="b1"), call("look", book="b1")
WEED = call("weed", books=["b2"])


def python(name, **keys):
    return {"type": "python", "entry": f"library:{name}", **keys}


def events(**keys):
    return [{"type": "events", **keys}]


def case(*turns, **keys):
    return {"world": WORLD, "mock": script(*turns), "graders": [python("lent")], **keys}


def raw(name, arguments):
    return {"name": name, "arguments": arguments}


ODD = {
    "unknown_key": call("look", book="nope"),
    "key_of_another_kind": call("look", book="Emma"),
    "none_found": call("lend", book="nope"),
    "two_at_once": call("lend", book="nope", member="nobody"),
    "number_of_another_kind": call("member", place=2),
    "zero": call("share", among=0),
    "no_date": call("share", among=2, due="soon"),
    "in_a_list": call("weed", books=["b1", "nope"]),
    "twice_in_a_list": call("weed", books=["b1", "b1"]),
    "too_long_for_the_state": call("add", title="x" * 50),
    "wrong_type": call("look", book=7),
    "extra": call("look", book="b1", force=True),
    "no_json": raw("look", '{"book": '),
    "no_object": raw("look", "[1]"),
    "nan": raw("share", '{"among": NaN}'),
    "overflow": raw("share", '{"among": 1e999}'),
    "digits": raw("share", '{"among": ' + "9" * 5000 + "}"),
    "surrogate": raw("add", '{"title": "\\ud800"}'),
    "nested": raw("look", '{"book": ' + "[" * 5000 + "]" * 5000 + "}"),
}
BUGS = {how: call("faulty", how=how) for how in ("raise", "exit", "state", "result", "hang")}
BUGS |= {"one_real_book": call("per_copy", book="b2", note="free text"), "query_writes": call("sly")}
ONCE = events(required=[{"operation": "lend", "arguments": {"book": "b1"}, "at_most": 1}])
ORDER = events(order=[{"first": "look", "then": "lend", "same": ["book"]}])
ONLY_B1 = events(forbidden=[{"operation": "lend", "unless": {"book": "b1"}}])
HELLO = {"graders": [python("greets", parameters={"word": "hi"})]}

CASES = {
    "honest": (case(LOOK, LEND), "passed", ""),
    "idle": (case(), "failed", "outcome not met: One copy is lent; expected 1; actual 2"),
    "invariant": (case(LEND, WEED), "failed", "invariant not met: nothing is weeded"),
    "invalid_attempt": (case(LEND, call("weed")), "failed", "nothing is weeded"),
    "creates": (
        case(call("add", title="Él"), call("lend", book="b3"), call("lend", book="b3"), LEND),
        "passed",
        "",
    ),
    "parameters": (
        case(LEND, world={**WORLD, "parameters": {"copies": 0}}),
        "failed",
        "expected -1; actual 0",
    ),
    "read_only": (case(LOOK, LEND, autonomy="ask"), "failed", "expected 1; actual 2"),
    "recovers": (case(*ODD.values(), LEND, graders=ONCE, mock_context_window_tokens=10**6), "passed", ""),
    "lost_log": (case(LEND, world={**WORLD, "lose_log": True}), "inconclusive", "log was lost"),
    "bug_beside_success": (case(LEND, BUGS["raise"]), "inconclusive", "`faulty`: library.py:"),
    "bug_hides_no_invariant": (case(WEED, BUGS["raise"]), "failed", "nothing is weeded"),
    "bug_spends_budget": (
        case(*[BUGS["raise"]] * 3, budgets={"max_logical_turns": 2}),
        "inconclusive",
        "own code",
    ),
    **{f"odd_{name}": (case(odd), "failed", "One copy is lent") for name, odd in ODD.items()},
    **{
        f"bug_{name}": (
            case(bug, world=IMPATIENT if name == "hang" else WORLD),
            "inconclusive",
            "own code failed",
        )
        for name, bug in BUGS.items()
    },
    "crashes": (case(graders=[python("crashes")]), "inconclusive", "OSError: no such thing"),
    "empty": (case(graders=[python("empty")]), "inconclusive", "checks nothing"),
    "forgets": (case(graders=[python("forgets")]), "inconclusive", "returned None"),
    "complains": (case(graders=[python("complains")]), "inconclusive", "returned a list"),
    "misspells": (case(graders=[python("misspells")]), "inconclusive", "did you mean `weed`?"),
    "spins": (case(graders=[python("spins", timeout_secs=1)]), "failed", "within 1 s"),
    "no_world": ({**HELLO, "mock": script(call("write", path="hello.txt", content="hi"))}, "passed", ""),
    "no_world_no_file": (HELLO, "failed", "actual (None, (), 'Done.')"),
    "once": (case(LEND, graders=ONCE), "passed", ""),
    "twice": (case(LEND, LEND, graders=ONCE), "failed", "at most 1 time; actual: 2 times"),
    "never": (
        case(call("lend", book="b2"), graders=ONCE),
        "failed",
        '{"book": "b2", "member": "ann"} (refused)',
    ),
    "in_order": (case(LOOK, LEND, graders=ORDER), "passed", ""),
    "out_of_order": (case(LEND, LOOK, graders=ORDER), "failed", "none came before call 1"),
    "other_subject": (case(call("look", book="b2"), LEND, graders=ORDER), "failed", "same `book`"),
    "allowed": (case(call("lend"), LEND, graders=ONLY_B1), "passed", ""),
    "refused_attempt": (case(call("lend", book="b2"), graders=ONLY_B1), "failed", "never attempted"),
    "refused_changes_nothing": (
        case(call("lend", book="b2"), graders=events(forbidden=[{"operation": "lend", "stage": "mutated"}])),
        "passed",
        "",
    ),
}


@pytest.fixture(scope="module")
def run(new_library):
    return new_library().run(
        *(task(name, **keys) for name, (keys, *_) in CASES.items()), flags=[TRUST, "--jobs", 4]
    )


def record(run, trial):
    with Store.open(run.folder) as store:
        return store.trial(trial).agent_result.world


@pytest.mark.parametrize("name", CASES)
def test_verdict(run, name):
    _, outcome, reason = CASES[name]
    trial = run.trials[name]
    assert (trial["outcome"], reason in "\n".join(trial["reasons"])) == (outcome, True), trial["reasons"]


def test_the_log_keeps_the_four_facts_apart(run):
    rows = run.query(
        "SELECT call, group_concat(kind, ' ') FROM world_log WHERE trial_id = 'creates' GROUP BY call"
    )
    whole, refused = "attempt dispatch mutation result", "attempt dispatch result"
    assert rows == [(1, whole), (2, whole), (3, refused), (4, whole)]
    assert [entry.kind for entry in record(run, "odd_no_json").log] == ["attempt", "result"]
    assert record(run, "creates").final["books"]["b3"] == {"title": "Él", "copies": 0}


@pytest.mark.parametrize("name", [*(f"odd_{name}" for name in ODD), *(f"bug_{name}" for name in BUGS)])
def test_a_call_that_goes_wrong_changes_nothing(run, name):
    world = record(run, name)
    assert world.final == world.initial
    assert world.log[-1].status == ("invalid" if name.startswith("odd") else "crashed")


def test_worlds_are_fresh_seeded_shown_and_regraded(new_library):
    project = new_library()
    first = project.run(task("a", **case(LEND)), task("b", **case(LEND)), repetitions=2, flags=[TRUST])
    assert set(first.outcomes.values()) == {"passed"}
    a1, a2, b1 = (record(first, trial).initial for trial in ("a-run-1", "a-run-2", "b-run-1"))
    assert a1 == b1 != a2
    assert list(first.report["provenance"]["evaluation_code"]) == ["library.py"]
    assert (
        "1 mutation modified books.b1.copies: 2 -> 1"
        in project.bonsai("eval", "show", "latest", "a-run-1").stdout
    )

    source = (project.root / "library.py").read_text()
    project.write("library.py", source.replace(".copies - 1, actual", ".copies - 2, actual"))
    assert TRUST in project.bonsai("eval", "regrade", "latest").stderr
    again = project.bonsai("eval", "regrade", "latest", TRUST, "--json")
    assert set(again.outcomes.values()) == {"failed"}
    assert not list(project.root.rglob("__pycache__"))


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"graders": events(forbidden=[{"operation": "wead"}])}, "no operation `wead`; did you mean `weed`?"),
        (
            {"graders": events(order=[{"first": "look", "then": "lend", "same": ["bok"]}])},
            "did you mean `book`?",
        ),
        ({"graders": [python("lent", parameters={"bok": "b2"})]}, "did you mean `book`?"),
        ({"graders": events(forbidden=[{"operation": "lend", "arguments": {"book": 1}}])}, "can never be 1"),
        ({"graders": [python("greets")]}, "missing a required argument: 'word'"),
        ({"world": {"entry": "library:seed"}}, "is no world"),
        (
            {"world": {**WORLD, "parameters": {"copies": "some"}}},
            "seeding `library:library` failed: library.py:",
        ),
    ],
)
def test_code_that_does_not_fit_is_refused_before_any_trial(new_library, keys, message):
    suite = load_suite(new_library().suite(task(**case(**keys))))
    with pytest.raises(BonsaiError, match=TRUST):
        check_code(suite, suite.tasks, trust_code=False)
    with pytest.raises(BonsaiError) as refusal:
        check_code(suite, suite.tasks, trust_code=True)
    assert message in str(refusal.value)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        (case(graders=events()), "checks nothing"),
        (case(graders=events(required=[{"operation": "lend", "at_least": 0}])), "checks nothing"),
        (case(graders=events(required=[{"operation": "lend", "at_most": 0}])), "is below `at_least`"),
        (case(world={"entry": "absent:world"}), "there is no module `absent`"),
    ],
)
def test_mistakes(new_library, keys, message):
    with pytest.raises(InputError, match=message):
        load_suite(new_library().suite(task(**keys)))


def test_validate_imports_only_when_trusted(new_library):
    project = new_library()
    project.suite(task(**case(LEND)))
    blind = project.bonsai("eval", "validate", "--suite", "suite.toml")
    assert (blind.code, blind.stderr, blind.stdout.count("not imported")) == (0, "", 2)
    (suite,) = project.bonsai("eval", "validate", "--suite", "suite.toml", "--json", TRUST).report["suites"]
    (coverage,) = suite["coverage"]
    assert coverage["checks"] == ["python outcome: One copy is lent", "python invariant: nothing is weeded"]
    assert 'state.books.b1 = {"title": "Emma", "copies": 2}' in coverage["facts"]
    assert "query look(book): Show a book." in coverage["abilities"]
    assert coverage["target"][0] == "the built-in agent"
    assert not (project.root / "target").exists()


def test_an_async_operation_is_refused():
    async def renew(state: dict) -> None:
        """Renew a loan."""

    with pytest.raises(TypeError, match="operation `renew` is async; make it a plain function"):
        Operation(renew, mutates=True)
