"""A grade's expected and actual values, in the viewer's data and in report.json."""

import shutil
from pathlib import Path

from bonsai_eval.report.viewer.trial import trial_data
from bonsai_eval.store.store import Store
from tests.support.project import REPOSITORY, script, task


def test_each_mismatch_is_a_pair_of_fields(project):
    graders = [
        {"type": "assertion", "contains": ["a; actual: b", "c"]},
        {"type": "assertion", "contains": ["No"]},
    ]
    result = project.run(task("t", mock=script(final_response="No"), graders=graders))
    pairs = [
        {"expected": 'the reply to contain "a; actual: b"', "actual": '"No"'},
        {"expected": 'the reply to contain "c"', "actual": '"No"'},
    ]
    failed, passed = result.trials["t"]["graders"]
    assert failed["mismatches"] == pairs and "mismatches" not in passed
    with Store.open(Path(result.report["output_dir"])) as store:
        shown = [grader["details"] for grader in trial_data(store, "t")["graders"]]
    assert shown == [pairs, [{"text": passed["details"]}]]


def test_a_released_store_shows_its_details_as_text(tmp_path):
    (released,) = (REPOSITORY / "tests/released/gate/runs").iterdir()
    with Store.open(shutil.copytree(released, tmp_path / "run")) as store:
        (failed,) = (trial.id for trial in store.summaries() if trial.outcome == "failed")
        (grader,) = trial_data(store, failed)["graders"]
    assert grader["details"] == [{"text": 'expected the reply to contain "Done"; actual: "Nope."'}]
