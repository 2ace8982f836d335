"""An earlier run's results must not pass for those of a command that failed."""

import pytest

from tests.support.project import task


@pytest.mark.full
def test_latest_warns_after_a_failed_start_until_the_next_run(project):
    def warning(reference):
        return project.bonsai("eval", "sql", reference, "SELECT 1").stderr

    first = project.run(task()).report["run_id"]
    assert project.run(task(prompt=None)).code == 1
    assert f"`latest` is still {first}" in warning("latest")
    assert warning(first) == ""
    project.run(task())
    assert warning("latest") == ""
