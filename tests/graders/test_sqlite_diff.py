import sqlite3
import sys
from contextlib import closing

import pytest

from bonsai_eval.core.errors import InputError
from bonsai_eval.suite.load import load_suite
from bonsai_eval.workspace.databases.spec import DatabaseSpec
from tests.graders.bench import open_bench
from tests.support.project import call, script, task

START = "CREATE TABLE orders (id INTEGER PRIMARY KEY, total); INSERT INTO orders VALUES (1, 0);"
FIX = "UPDATE orders SET total = 9.5"


@pytest.fixture
def shop(project):
    project.write("golden.sql", f"{START} {FIX};")
    with open_bench(project, [DatabaseSpec(path="shop.db", sql=START)]) as bench:
        yield bench


def grade(bench, expected="golden.sql"):
    return bench.grade("sqlite-diff", path="shop.db", expected=expected)


def test_a_failure_shows_the_rows(shop):
    assert grade(shop).details.splitlines() == [
        "shop.db differs from golden.sql: orders: 1 row changed",
        "table orders: 1 row changed",
        "  changed id=1: total expected 9.5, actual 0",
    ]


def test_a_commit_left_in_the_wal_counts(shop):
    commit = f"c.executescript('PRAGMA journal_mode=WAL; {FIX}')"
    program = f"import os, sqlite3; c = sqlite3.connect('shop.db'); {commit}; os._exit(0)"
    shop.act(f"'{sys.executable}' -c \"{program}\"; test -s shop.db-wal")
    assert grade(shop).outcome == "passed"


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        ("rm shop.db", "does not exist"),
        (": > shop.db", "table orders removed"),
        ("seq 1000 > shop.db", "not a database"),
        ("dd if=/dev/zero of=shop.db bs=4096 seek=1 count=1 conv=notrunc", "actual: it"),
        ("mkfifo shop.db-wal", "not a regular file"),
        ("mv shop.db a; ln -s a shop.db", "through a link"),
    ],
)
def test_a_damaged_database_is_a_failure(shop, damage, cause):
    shop.act(damage)
    result = grade(shop)
    assert (result.outcome, cause in result.details) == ("failed", True), result.details


def test_a_damaged_reference_is_not_the_agents_failure(shop):
    shop.project.write("golden.db", b"SQLite format 3\0" + bytes(200))
    result = grade(shop, "golden.db")
    assert (result.outcome, "expected database golden.db" in result.details) == ("inconclusive", True)


@pytest.mark.parametrize("start", ["start.sql", "start.db"])
def test_the_reference_may_be_the_start_with_changes(shop, start):
    shop.project.write("start.sql", START)
    with closing(sqlite3.connect(shop.project.root / "start.db")) as database:
        database.executescript(START)
    before = (shop.project.root / start).read_bytes()

    def outcome(changes):
        return shop.grade("sqlite-diff", path="shop.db", expected=start, expected_changes=changes).outcome

    assert (outcome(FIX), outcome("UPDATE absent SET x = 1")) == ("failed", "inconclusive")
    with closing(sqlite3.connect(shop.workspace.writable_root() / "shop.db")) as database:
        database.executescript(FIX)
    assert outcome(FIX) == "passed"
    assert (shop.project.root / start).read_bytes() == before


def test_faulty_changes_are_refused_at_load(project):
    project.write("start.sql", f"{START} -- The end.")
    grader = {"type": "sqlite-diff", "path": "shop.db", "expected": "start.sql"}
    load_suite(project.suite(task(graders=[grader | {"expected_changes": FIX}])))
    with pytest.raises(InputError, match="expected_changes: no such column: totl"):
        load_suite(project.suite(task(graders=[grader | {"expected_changes": "UPDATE orders SET totl = 1"}])))


def test_a_database_task_through_the_command(project):
    with closing(sqlite3.connect(project.root / "golden.db")) as golden:
        golden.executescript(f"{START} {FIX};")
    project.write("seeds.py", f"def shop(connection): connection.executescript({START!r})")

    def order_task(id, statement):
        return task(
            id,
            databases=[{"path": "data/shop.db", "factory": "seeds:shop"}],
            mock=script(call("sql", path="data/shop.db", statement=statement)),
            graders=[{"type": "sqlite-diff", "path": "data/shop.db", "expected": "golden.db"}],
        )

    tasks = order_task("fixes", FIX), order_task("looks", "SELECT * FROM orders")
    untrusted = project.run(*tasks)
    assert (untrusted.code, "--trust-evaluation-code" in untrusted.stderr) == (1, True)
    trials = project.run(*tasks, flags=["--trust-evaluation-code"]).trials
    assert {id: (t["outcome"], t["changed_files"], t["tool_effects"]) for id, t in trials.items()} == {
        "fixes": ("passed", ["data/shop.db"], ["workspace-mutation"]),
        "looks": ("failed", [], ["inspection"]),
    }
