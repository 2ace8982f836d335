import codecs
import tomllib
from concurrent.futures import ThreadPoolExecutor

import pytest

from bonsai_eval.analysis.baseline import load_baseline
from bonsai_eval.analysis.baseline_writer import write_profile
from bonsai_eval.core.errors import BonsaiError
from bonsai_eval.core.run import Identity
from tests.analysis.runs import IDENTITY, judge, many, profile, run, save, spent

IMPORTED = {"mode": "live", "options": {"imported_by": ["adapter"]}}
HEAD = """\
# Réviewed each release.
schema_version = 1

# The mock profile.
[[profiles]]
suite = "s"
provider = "mock-eval"
model = 'mock-eval-v0'
effort = "default"
score_percent = 100.0  # Never lower this.
total_tokens = 1_000
duration_ms = 1000
repair_turns = 0
# Tight on purpose.
allowed_total_token_growth_percent = 2
"""
TASKS = """
[profiles.tasks.old]
passed = 1
trials = 1

# The hard one.
[profiles.tasks.a]
passed = 0  # One day.
trials = 1

[profiles.tasks.older]
passed = 1
trials = 1
"""
TAIL = """
# The live profile.
[[profiles]]
suite = "s"
provider = "anthropic"
model = "m"
effort = "high"
score_percent = 80.0
total_tokens = 5
duration_ms = 5
repair_turns = 5
"""
IDENTITY_INLINE = 'suite = "s", provider = "mock-eval", model = "mock-eval-v0", effort = "default"'


@pytest.fixture
def path(tmp_path):
    return tmp_path / "my baselines.toml"


def test_every_score_passes_against_itself_and_one_pass_fewer_fails(path):
    for trials in (3, 7, 9, 49):
        for passed in {1, 2, trials - 1}:
            result = run({"t": "P" * passed + "F" * (trials - passed)})
            write_profile(path, result)
            assert judge(path, result).passed
            assert not judge(path, run({"t": "P" * (passed - 1) + "F" * (trials - passed + 1)})).passed


@pytest.mark.parametrize(
    "before", [None, "", "# Ours.", "schema_version = 1\n", "# Ours.\nschema_version = 1\nprofiles = []\n"]
)
def test_a_first_profile(tmp_path, before):
    path = tmp_path / "new folder/baseline.toml"
    if before is not None:
        path.parent.mkdir()
        path.write_text(before)
    assert write_profile(path, run({"a.b": "PF"}, {"a.b": spent(cost=7, reuse=40)})).added
    (written,) = tomllib.loads(path.read_text())["profiles"]
    figures = {"total_tokens": 200, "cost_micros": 14, "cache_reuse_percent": 40, "repair_turns": 0}
    assert written["tasks"] == {"a.b": {"passed": 1, "trials": 2, **figures}}
    assert written.items() >= {**IDENTITY, "score_percent": 50.0, "duration_ms": 1000, **figures}.items()
    assert {key for key in written if key.startswith("allowed")} == {
        "allowed_score_drop_percent",
        "allowed_total_token_growth_percent",
        "allowed_cost_growth_percent",
        "allowed_cache_reuse_drop_points",
        "allowed_repair_turn_increase",
    }
    assert ("# Ours." in path.read_text()) == ("# Ours." in (before or ""))
    assert list(path.parent.iterdir()) == [path]


@pytest.mark.parametrize(
    ("info", "passes", "level"),
    [
        ({"mode": "live"}, 1, 0.05),
        ({"mode": "live"}, 0, 0.05),
        ({"mode": "mock"}, 20, None),
        (IMPORTED, 20, 0.05),
        (IMPORTED, 19, None),
    ],
)
def test_a_live_run_starts_with_a_significance_gate(path, info, passes, level):
    assert write_profile(path, run(many(passes, "P") | {"x": "F"}, **info)).profile.significance == level


@pytest.mark.parametrize("tasks", ["", TASKS])
@pytest.mark.parametrize(("mark", "newline"), [(b"", "\n"), (codecs.BOM_UTF8, "\r\n")])
def test_an_update_keeps_comments_tolerances_and_line_endings(path, tasks, mark, newline):
    path.write_bytes(mark + (HEAD + tasks + TAIL).replace("\n", newline).encode())
    path.chmod(0o640)
    result = run({"a": "P", "b": "P"}, {"a": spent(cost=1), "b": spent(cost=1)})
    written = write_profile(path, result)
    assert (written.added, written.dropped_tasks) == (False, ["old", "older"] if tasks else [])
    assert (list(written.profile.tasks), written.profile.allowed_cost_growth_percent) == (["a", "b"], None)
    text, after = path.read_text("utf-8-sig"), path.read_bytes()
    assert after == mark + text.replace("\n", newline).encode()
    assert text.startswith(HEAD.replace("1_000", "200")) and text.endswith(TAIL)
    assert not tasks or "# The hard one.\n[profiles.tasks.a]\npassed = 1  # One day.\n" in text
    assert path.stat().st_mode & 0o777 == 0o640
    write_profile(path, result)
    assert path.read_bytes() == after


def test_another_identity_is_added_at_the_end(path):
    path.write_text(HEAD + TASKS + TAIL)
    write_profile(path, run({"a": "P"}, identity=Identity(**IDENTITY, agent='my "agent"')))
    assert path.read_text().startswith(HEAD + TASKS + TAIL)
    assert [each.agent for each in load_baseline(path).profiles] == ["builtin", "builtin", 'my "agent"']


@pytest.mark.parametrize(
    "before",
    [
        HEAD + "tasks = { a = { passed = 0, trials = 1 }, old = { passed = 0, trials = 1 } }\n" + TAIL,
        HEAD + "tasks.a.passed = 0\ntasks.a.trials = 1\ntasks.old.passed = 0\ntasks.old.trials = 1\n" + TAIL,
        HEAD + "[profiles.tasks]\na = { passed = 0, trials = 1 }\nold = { passed = 0, trials = 1 }\n" + TAIL,
        HEAD + "[profiles.tasks]\n" + TAIL,
        HEAD + "[profiles.tasks.old]\npassed = 0\ntrials = 1\n" + TAIL,
        HEAD + "significance = 0.5",
        f"schema_version = 1\nprofiles = [{{ {IDENTITY_INLINE} }}]\n",
        "schema_version = 1\nprofiles = [{ suite = 'x', provider = 'p', model = 'm', effort = 'e', "
        "score_percent = 1, total_tokens = 1, duration_ms = 1, repair_turns = 1 }]\n",
        TAIL,
    ],
)
def test_other_ways_to_spell_a_profile(path, before):
    path.write_text(before)
    result = run({"a": "P", "b": "P"}, {"a": spent(cost=1), "b": spent(cost=1)})
    written = write_profile(path, result).profile
    assert {id: task.passed for id, task in written.tasks.items()} == {"a": 1, "b": 1}
    assert written.cost_micros == 2 and judge(path, result).passed
    assert (TAIL in path.read_text()) == (TAIL in before)


@pytest.mark.parametrize(
    ("before", "result", "cause"),
    [
        (HEAD, run({"a": "P-"}), "incomplete"),
        (HEAD, run({"a": "PI"}), "inconclusive"),
        (HEAD, run({"a": "FI"}, mode="live"), "inconclusive"),
        (HEAD, run({"a": "P"}, filtered=True), "filtered"),
        (HEAD, run({"a": "P"}, {"a": spent(tokens=None)}), "unknown"),
        (HEAD + "cost_micros = 5\nallowed_cost_growth_percent = 5\n", run({"a": "P"}), "cost is unknown"),
        (HEAD + "significance = 0.05\n", run({"a": "P"}, **IMPORTED), "could never fail"),
        (HEAD + TAIL + "typo = 1\n", run({"a": "P"}), r"baselines.toml:27: profiles\[1\].typo"),
        (HEAD + "tasks = 3\n", run({"a": "P"}), "tasks"),
        (HEAD + "[broken\n", run({"a": "P"}), "not valid TOML"),
        ("profiles = 3\n", run({"a": "P"}), "profiles"),
        ("[project]\nname = 'not a baseline'\n", run({"a": "P"}), "project"),
    ],
)
def test_a_refusal_leaves_the_file_as_it_was(path, before, result, cause):
    path.write_text(before)
    with pytest.raises(BonsaiError, match=cause):
        write_profile(path, result)
    assert path.read_text() == before
    assert list(path.parent.iterdir()) == [path]


def test_a_path_that_cannot_be_written(tmp_path):
    with pytest.raises(BonsaiError, match="not a regular file"):
        write_profile(tmp_path, run({"a": "P"}))
    with pytest.raises(BonsaiError, match="cannot be written"):
        write_profile(save(tmp_path, profile()) / "inside.toml", run({"a": "P"}))


def test_a_link_stays_a_link(tmp_path, path):
    path.symlink_to(save(tmp_path, profile()))
    write_profile(path, run({"a": "F"}))
    assert path.is_symlink() and load_baseline(path).profiles[0].score_percent == 0


def test_times_are_recorded_by_task_only_where_they_are_gated(tmp_path):
    path = save(tmp_path, profile(allowed_duration_growth_percent=50))
    assert write_profile(path, run({"a": "P"})).profile.tasks["a"].duration_ms == 10


def test_writers_at_the_same_time_lose_nothing(path):
    runs = [run({"a": "P"}, identity=Identity(**IDENTITY, agent=f"agent-{n}")) for n in range(6)]
    with ThreadPoolExecutor(6) as pool:
        list(pool.map(lambda result: write_profile(path, result), runs))
    assert len(load_baseline(path).profiles) == 6


@pytest.mark.parametrize("gone", ["x", "y", "z"])
def test_a_suite_that_has_gone_is_dropped_with_its_own_comments(path, gone):
    def profile(suite):
        keys = "".join(
            f"{key} = 0\n" for key in ("score_percent", "total_tokens", "duration_ms", "repair_turns")
        )
        who = f'suite = "{suite}"\nprovider = "p"\nmodel = "m"\neffort = "e"\n'
        return f"\n# About {suite}.\n[[profiles]]\n{who}{keys}\n[profiles.tasks.t]\npassed = 0\ntrials = 1\n"

    path.write_text("# The file.\nschema_version = 1\n" + "".join(map(profile, "xyz")))
    assert write_profile(path, run({"a": "P"}), "s.toml", lambda _: {gone}).dropped_suites == [gone]
    kept = "# The file.\nschema_version = 1\n" + "".join(map(profile, "xyz".replace(gone, "")))
    assert path.read_text().replace("\n# About x.\n\n", "\n").startswith(kept + '\n[[profiles]]\nsuite = "s"')
