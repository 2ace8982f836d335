"""Showing a finished experiment again."""

import shutil

import pytest

from tests.report.variants import BAD, run_variants
from tests.support.project import Project


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("experiment"))
    return project, run_variants(project, env={"GITHUB_STEP_SUMMARY": "step.md"}).report


def test_show_gives_the_table_and_sentence_that_the_step_summary_has(finished):
    project, report = finished
    header, *lines = project.bonsai("eval", "show").stdout.splitlines()
    assert header.split()[:4] == ["variant", "passed", "pass", "rate"]
    assert [line.split("  ")[-1].strip() for line in lines[:3]] == ["control", "worse", "within noise"]
    assert lines[-1] == report["conclusion"]
    assert (report["best"], report["cheapest"]) == (None, "cheap")
    assert lines[-1].startswith("`cheap` is the cheapest that is not shown to be worse, at $0.25 a pass")
    summary = (project.root / "step.md").read_text()
    assert "| `cheap` | 16/20 | 80% (" in summary and lines[-1] in summary


@pytest.mark.full
def test_a_comparison_is_what_compare_gives_but_corrected(finished):
    project, report = finished
    control, bad, _ = report["variants"]
    ids = control["report"]["run_id"], bad["report"]["run_id"]
    assert project.bonsai("eval", "show", ids[1], "--experiment", "--json").report == report
    assert project.bonsai("eval", "show", ids[1], "--json").report == bad["report"]
    plain, corrected = project.bonsai("eval", "compare", *ids, "--json").report, bad["comparison"]
    tested = dict.fromkeys(["score", "mean_score"])
    assert plain | tested == corrected | tested and len(plain["broken"]) == 3
    for key in tested:
        assert corrected[key]["p_value"] == pytest.approx(2 * plain[key]["p_value"])
    assert corrected["score"]["interval_points"][0] < plain["score"]["interval_points"][0]
    refused = project.bonsai("eval", "show", ids[1], "easy-run-1", "--experiment")
    assert (refused.code, "no TRIAL" in refused.stderr) == (2, True)


@pytest.mark.full
@pytest.mark.parametrize("gone", [0, 1])
def test_a_variant_whose_run_is_gone_is_not_forgotten(project, gone):
    variant = run_variants(project).report["variants"][gone]
    shutil.rmtree(variant["report"]["output_dir"])
    assert f"`{variant['name']}`: its run is gone" in project.bonsai("eval", "show").stdout
    report = project.bonsai("eval", "show", "--json").report
    assert [each["name"] for each in report["variants"]] == ["good", BAD, "cheap"]
    assert (report["variants"][gone]["report"], report["best"]) == (None, None)
    assert project.bonsai("eval", "view", "--html", "page.html").code == 0
