"""eval/README.md tells the truth."""

import re

import pytest

from bonsai_eval.documents import diagnose as shapes
from bonsai_eval.suite.document import SuiteDocument
from tests.support.project import REPOSITORY, Project, call, script, task

REFERENCE = (REPOSITORY / "eval/README.md").read_text(encoding="utf-8")
NAMED_QUERIES = re.findall(r"`([a-z-]+)`", REFERENCE.partition("\n## Queries")[2])


def examples(language):
    return re.findall(rf"```{language}\n(.*?)```", REFERENCE, re.DOTALL)


def keys_under(annotation):
    for container in (list, dict):
        if item := shapes.item_annotation(annotation, container):
            yield from keys_under(item)
    for model in shapes.table_models(annotation):
        for name, field in model.model_fields.items():
            yield name
            yield from keys_under(field.annotation)


def test_every_key_is_described():
    keys = set(keys_under(SuiteDocument))
    assert {"must_pass", "arguments", "memory_mb"} <= keys
    assert [key for key in sorted(keys) if not re.search(rf"[`.]{key}[`\]]", REFERENCE)] == []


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
