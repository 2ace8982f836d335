import sys
from types import SimpleNamespace

import pytest

from bonsai_eval.agents.tools.base import Arguments
from bonsai_eval.agents.tools.toolbox import spec_of


@pytest.mark.parametrize("line", range(1, 10))
def test_a_tools_spec_survives_another_thread_building_its_arguments_at_any_line(line):
    class Fresh(Arguments):
        path: str

    lines = []

    def interfere(frame, event, _):
        if frame.f_code.co_name != "model_json_schema" or frame.f_globals["__name__"] == "pydantic.main":
            return None
        lines.append(frame.f_lineno)
        if len(lines) == line:
            Fresh.model_rebuild()
        return interfere

    tool = SimpleNamespace(name="t", description="Does it.", arguments=Fresh, brief=False, own_spec=None)
    tracer = sys.gettrace()
    sys.settrace(interfere)
    try:
        spec = spec_of(tool)
    finally:
        sys.settrace(tracer)
    assert len(lines) >= line and spec.parameters["required"] == ["path"]
