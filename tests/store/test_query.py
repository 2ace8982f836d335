import os
import re

import pytest

from bonsai_eval.core.errors import BonsaiError
from bonsai_eval.core.events import Attempt, Compacted, ToolAttempted, ToolDispatched, ToolReturned
from bonsai_eval.core.messages import NO_TOKENS
from bonsai_eval.core.metrics import Totals
from bonsai_eval.store.locate import store_path
from bonsai_eval.store.named_queries import NAMED_QUERIES
from bonsai_eval.store.query import run_query
from tests.store.samples import reading, stored, trial
from tests.support.project import REPOSITORY


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    events = (
        *reading(1, prompt=1000, cached=0),
        ToolAttempted(9, "c9", "bash", "{}", "command-execution"),
        ToolDispatched(9),
        ToolReturned(9, "failed"),
        *reading(2, prompt=1100, cached=1000),
        Compacted(1100, 500),
        Attempt("main", 3, "rejected", NO_TOKENS, error="529"),
        *reading(3, prompt=500, cached=100),
        *reading(4, "b.txt", prompt=600, cached=10),
    )
    folder = tmp_path_factory.mktemp("run")
    stored(folder, [trial(0, "wasteful", "failed", events=events), trial(1, "fine")]).close()
    return folder


def rows(run, query):
    with run_query(run, query) as (_, found):
        return list(found)


ANSWERS = {
    "failures": [("wasteful", "failed", "wasteful went wrong")],
    "cache-by-trial": [("wasteful", 5, 34, 2090, 1, 2), ("fine", 1, None, None, 1, 0)],
    "cache-drops": [
        ("wasteful", 3, 1100, 100, 1000, "compacted"),
        ("wasteful", 4, 500, 10, 490, "prefix changed or cache expired"),
    ],
    "system-prompts": [(1, "fine", ("You are a careful agent. " * 4)[:80])],
    "rereads": [("wasteful", "a.txt", 3, 3, 0, 0, 0, 21)],
    "reread-causes": [
        ("wasteful", "a.txt", 2, 1, "executed", 0, 0, 1, 0),
        ("wasteful", "a.txt", 3, 2, "executed", 0, 0, 0, 1),
    ],
    "tool-errors": [("wasteful", 1, "bash", "failed", "{}")],
    "retries": [("wasteful", 3, 3, "rejected", 0, "529")],
    "costliest": [("wasteful", "failed", 28, 3200, 40, 1), ("fine", "passed", 7, 100, 10, 1)],
}


@pytest.mark.parametrize("name", sorted(NAMED_QUERIES.keys() - {"tables"}))
def test_each_named_query_finds_what_was_planted(run, name):
    assert rows(run, name) == ANSWERS[name]


def test_a_trial_of_unknown_cost_is_not_cut_from_the_costliest(tmp_path):
    trials = [trial(n, f"t{n}", totals=Totals(5, 5, n + 1)) for n in range(20)]
    trials += [trial(20, "unpriced", totals=Totals(1, 1, None))]
    trials += [trial(21, "unmeasured", totals=Totals(None, None, None))]
    stored(tmp_path, trials).close()
    assert [row[0] for row in rows(tmp_path, "costliest")[:3]] == ["unmeasured", "unpriced", "t19"]


def test_the_manual_covers_every_table_and_query_and_its_examples_run(run):
    manual = (REPOSITORY / "docs/reference/store.md").read_text()
    names = [*NAMED_QUERIES, *(table for table, _, _ in rows(run, "tables"))]
    assert "usage_turns" in names
    assert [name for name in names if f"| `{name}` |" not in manual] == []
    examples = re.findall(r"```sql\n(.*?)```", manual, re.DOTALL)
    assert examples
    assert all(rows(run, example) for example in examples)


@pytest.mark.parametrize(
    "query",
    [
        "DELETE FROM trials",
        "WITH x AS (SELECT 1) UPDATE trials SET outcome = 'passed' RETURNING 1",
        "UPDATE sqlite_master SET sql = ''",
        "DROP TABLE trials",
        "CREATE TEMP TABLE x (y)",
        "ATTACH 'other.db' AS other",
        "VACUUM INTO 'copy.db'",
        "PRAGMA query_only = OFF",
        "PRAGMA user_version = 9",
        "SELECT 1; DELETE FROM trials",
        "SELECT nothing FROM trials",
        "SELECT '\0'",
        "-- only a comment",
        "",
    ],
)
def test_anything_but_a_read_is_refused(run, query, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    before = store_path(run).read_bytes()
    with pytest.raises(BonsaiError, match=r"query (refused|failed)"):
        rows(run, query)
    assert store_path(run).read_bytes() == before
    assert os.listdir(tmp_path) == []


def test_reads_of_every_shape_are_allowed(run):
    assert rows(run, "PRAGMA integrity_check") == [("ok",)]
    assert rows(run, "WITH RECURSIVE n(i) AS (SELECT 1 UNION SELECT 2 FROM n) SELECT i FROM n;") == [
        (1,),
        (2,),
    ]
    assert rows(run, "SELECT 'delete', CAST(x'ff' AS TEXT)") == [("delete", "\\xff")]


def test_a_misspelt_name_gets_the_nearest(run):
    with pytest.raises(BonsaiError, match="did you mean `cache-drops`"):
        rows(run, "cache_drops")
