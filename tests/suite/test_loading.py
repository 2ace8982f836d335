import codecs
import pickle
from dataclasses import replace

import pytest

from bonsai_eval.core.errors import BonsaiError
from bonsai_eval.suite.find import find_suites, shipped_folder
from bonsai_eval.suite.load import load_suite
from bonsai_eval.suite.model import select_tasks
from tests.support.project import task


def test_tasks_inherit_from_the_suite_key_by_key(project):
    own = task("own", autonomy="balanced", network="deny", protected=["b"], budgets={"max_logical_turns": 9})
    budgets = {"max_logical_turns": 1, "cache_warmup_turns": 3}
    path = project.suite(task(), own, autonomy="yolo", network="allow", protected=["a"], budgets=budgets)
    assert [(t.autonomy, t.network, t.protected, t.budgets.declared()) for t in load_suite(path).tasks] == [
        ("yolo", "allow", ["a"], budgets),
        ("balanced", "deny", ["a", "b"], {"max_logical_turns": 9, "cache_warmup_turns": 3}),
    ]


def test_a_repetition_can_have_its_own_script(project):
    (loaded,) = load_suite(project.suite(task(mock_by_repetition={"2": {"final_response": "Oops."}}))).tasks
    assert [loaded.script(n).final_response for n in (1, 2, 3)] == ["Done.", "Oops.", "Done."]
    assert pickle.loads(pickle.dumps(loaded)) == loaded


def test_a_suite_saved_on_windows_is_the_same_suite(project):
    path = project.suite(task(prompt="Café"))
    windows = project.write("windows.toml", codecs.BOM_UTF8 + path.read_bytes().replace(b"\n", b"\r\n"))
    clean = load_suite(path)
    assert replace(load_suite(windows), path=clean.path) == clean
    assert load_suite(project.suite(task(prompt="Cafe"))).digest != clean.digest


def test_a_long_script_loads(project):
    turn = "[[tasks.mock.tool_turns]]\ncalls = [{ name = 'glob', arguments = '{}' }]\n"
    head = project.suite(task(mock=None)).read_text()
    (loaded,) = load_suite(project.write("suite.toml", head + turn * 20_000)).tasks
    assert loaded.mock.step_count == 20_000


def test_a_folder_gives_its_suites_and_keeps_broken_ones(project):
    project.suite(task(), file="b.toml")
    project.write("a.toml", "id = ")
    project.write("baseline.toml", "schema_version = 1\n[[profiles]]\n[profiles.tasks.t]\n")
    project.write("pyproject.toml", "[project]\n")
    assert [path.name for path in find_suites(str(project.root))] == ["a.toml", "b.toml"]
    with pytest.raises(BonsaiError, match="no suite in this folder"):
        find_suites(str(project.root / "fixture"))


def test_a_shipped_name_means_the_same_in_every_folder(project, monkeypatch):
    project.suite(task(), file="m2_10/mine.toml")
    monkeypatch.chdir(project.root)
    assert find_suites("m2_10") == [shipped_folder() / "m2_10.toml"]
    assert [path.name for path in find_suites("./m2_10")] == ["mine.toml"]
    with pytest.raises(BonsaiError, match="did you mean `release_gating`"):
        find_suites("release-gating")
    with pytest.raises(BonsaiError, match=r"did you mean `m2_10/mine\.toml`"):
        find_suites("m2_10/mime.toml")


@pytest.fixture
def tagged(project):
    return load_suite(project.suite(task("alpha", tags=["fast"]), task("beta", tags=["slow"]), task("gamma")))


@pytest.mark.parametrize(
    ("ids", "tags", "selected"),
    [
        ([], [], ["alpha", "beta", "gamma"]),
        (["gamma", "alpha", "gamma"], [], ["alpha", "gamma"]),
        ([], ["slow", "fast"], ["alpha", "beta"]),
        (["alpha", "beta"], ["slow"], ["beta"]),
    ],
)
def test_filters_keep_suite_order(tagged, ids, tags, selected):
    assert [chosen.id for chosen in select_tasks(tagged, ids, tags)] == selected


@pytest.mark.parametrize(
    ("ids", "tags", "message"),
    [
        (["beta", "alpah"], [], "did you mean `alpha`"),
        ([], ["fsat"], "did you mean `fast`"),
        (["gamma"], ["fast"], "drop one of the filters"),
    ],
)
def test_a_filter_that_matches_nothing_is_an_error(tagged, ids, tags, message):
    with pytest.raises(BonsaiError, match=message):
        select_tasks(tagged, ids, tags)
