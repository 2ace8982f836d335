"""Every key that users write has a description, which editors show from the JSON Schema."""

import pytest

from bonsai_eval.analysis.baseline import Baseline
from bonsai_eval.settings import SettingsFile
from bonsai_eval.suite.schema import suite_schema

SCHEMAS = {
    "suite": suite_schema,
    "settings": SettingsFile.model_json_schema,
    "baseline": Baseline.model_json_schema,
}


@pytest.mark.parametrize("name", SCHEMAS)
def test_every_key_has_a_description(name):
    schema = SCHEMAS[name]()
    keys = {
        f"{table}.{key}": definition.get("description", "")
        for table, model in {name: schema, **schema["$defs"]}.items()
        for key, definition in model.get("properties", {}).items()
    }
    assert len(keys) > 10
    assert [key for key, description in keys.items() if not description.strip()] == []
