import json
import tomllib

import pytest
from jsonschema import Draft7Validator, Draft202012Validator

from bonsai_eval.cli.schema import schema_text
from tests.support.project import REPOSITORY, task

SUITES = [
    *sorted(REPOSITORY.glob("eval/suites/*.toml")),
    *sorted(REPOSITORY.glob("examples/*/suite.toml")),
    REPOSITORY / "bonsai_eval/scaffolds/templates/starter/suite.toml.in",
]


@pytest.fixture(scope="module")
def validator():
    return Draft7Validator(json.loads(schema_text("suite")))


def test_the_command_prints_a_schema_without_null(project):
    printed = project.bonsai("eval", "schema")
    Draft7Validator.check_schema(printed.report)
    assert (printed.stdout, "null" in printed.stdout) == (schema_text("suite"), False)


@pytest.mark.parametrize("path", SUITES, ids=lambda path: path.name)
def test_shipped_suites_are_valid(validator, path):
    validator.validate(tomllib.loads(path.read_text(encoding="utf-8")))


@pytest.mark.parametrize(
    ("keys", "valid"),
    [
        ({"agents": {"a": {"root": ".", "command": ["x"], "setup": "uv sync"}}}, True),
        ({"agents": {"a": {"root": ".", "command": ["x"], "setup": ["uv", "sync"]}}}, True),
        ({"agents": {"a": {"command": "x y"}}}, False),
        ({"seed": "1"}, False),
        ({"autonomy": "bold"}, False),
        ({"tasks": [task(prompt=None)]}, False),
        ({"tasks": [task(graders=[{"type": "assertion", "contain": ["x"]}])]}, False),
        ({"tasks": [task(graders=[{"type": "assertions"}])]}, False),
    ],
)
def test_it_tells_mistakes_from_valid_keys(validator, keys, valid):
    assert validator.is_valid({"id": "s", "seed": 1, "tasks": [task()], **keys}) == valid


@pytest.mark.parametrize(
    ("kind", "path"),
    [
        ("settings", "bonsai_eval/scaffolds/templates/starter/bonsai.toml.in"),
        ("baseline", "eval/baselines/release-v1.toml"),
    ],
)
def test_other_files_have_schemas_too(project, kind, path):
    validator = Draft7Validator(project.bonsai("eval", "schema", kind).report)
    document = tomllib.loads((REPOSITORY / path).read_text(encoding="utf-8"))
    assert (validator.is_valid(document), validator.is_valid({**document, "modle": "x"})) == (True, False)


def test_a_report_fits_its_schema(project):
    validator = Draft202012Validator(project.bonsai("eval", "schema", "report").report)
    report = project.run(task()).report
    assert (validator.is_valid(report), validator.is_valid({**report, "complete": "yes"})) == (True, False)
