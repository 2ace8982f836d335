import pytest

import bonsai_eval
from tests.support.project import task

TASKS = [task(f"t{n}", tags=["odd" if n % 2 else "even"]) for n in range(30)]


def drawn(path, **options):
    return [trial.id for trial in bonsai_eval.load_suite(path, **options).trials]


def test_a_sample_depends_on_the_seed_and_not_on_the_order(project):
    five = drawn(project.suite(*TASKS), sample=5)
    assert len(five) == 5
    assert drawn(project.suite(*reversed(TASKS)), sample=5) == five[::-1]
    assert set(five) < set(drawn(project.suite(*TASKS), sample=6))
    assert drawn(project.suite(*TASKS, seed=6), sample=5) != five
    assert [int(id[1:]) % 2 for id in drawn(project.suite(*TASKS), sample=4, tag="odd")] == [1] * 4
    assert len(drawn(project.suite(*TASKS), sample=31)) == 30


@pytest.mark.full
def test_variants_get_the_same_filtered_sample_and_resume_keeps_it(project):
    flags = ["--sample", 3, "--agent", "builtin", "--agent", "other"]
    first = project.run(*TASKS, flags=flags, agents={"other": {"preset": "builtin"}})
    resumed = project.bonsai("eval", "--resume", "latest", "--json")
    reports = [variant["report"] for result in (first, resumed) for variant in result.report["variants"]]
    expected = drawn(project.root / "suite.toml", sample=3)
    assert [([t["id"] for t in r["tasks"]], r["filtered"]) for r in reports] == [(expected, True)] * 4
