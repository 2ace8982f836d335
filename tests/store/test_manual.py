"""The queries that the manual gives for a broken budget find the trial at fault."""

import re

import pytest

from tests.support.project import REPOSITORY, Project, call, script, task

MANUAL = (REPOSITORY / "docs/reference/store.md").read_text(encoding="utf-8")
REFERENCE = MANUAL.partition("\n## Tracing a broken budget")[2].partition("\n## ")[0]
NAMED_QUERIES = re.findall(r"`([a-z-]+)`", REFERENCE)


def examples(language):
    return re.findall(rf"```{language}\n(.*?)```", REFERENCE, re.DOTALL)


@pytest.fixture(scope="module")
def wasteful(tmp_path_factory):
    """A project whose latest run re-read a file, and lost its cache to a compaction."""
    project = Project(tmp_path_factory.mktemp("queries"))
    reads = [call("read", path="notes.txt")] * 3
    writes = [call("write", path=f"{n}.txt", content="x") for n in range(8)]
    mock = script(*reads, *writes, simulate_prompt_cache=True, tool_turn_content_chars=16_000)
    result = project.run(task("wasteful", mock=mock, mock_context_window_tokens=48_000, min_compactions=1))
    assert result.outcomes == {"wasteful": "passed"}
    return project


@pytest.mark.parametrize(
    "query", [*examples("sql"), *(pytest.param(name, marks=pytest.mark.full) for name in NAMED_QUERIES)]
)
def test_each_query_finds_the_trial(wasteful, query):
    result = wasteful.bonsai("eval", "sql", "latest", query, "--json")
    assert result.code == 0, result.stderr
    assert "wasteful" in result.stdout
