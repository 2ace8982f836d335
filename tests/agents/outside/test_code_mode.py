"""What graders see of the real Codex when its model works through the `exec` tool."""

import json

import pytest

from tests.support.agent_programs import environment_for
from tests.support.project import Project, call, script, task

pytestmark = pytest.mark.full

EDIT, COMMAND = "workspace-mutation", "command-execution"
PATCH = json.dumps("*** Begin Patch\n*** Add File: a.txt\n+hi\n*** End Patch")
BAD_PATCH = json.dumps("*** Begin Patch\n*** Update File: absent\n@@\n-a\n+b\n*** End Patch")
SLOW = '// @exec: {"yield_time_ms": 50}\nawait new Promise(done => setTimeout(done, 500));'


def running(id, code, *more, autonomy="balanced", **effects):
    mock = script({"name": "exec", "arguments": code}, *more)
    return task(id, mock=mock, autonomy=autonomy, graders=[{"type": "tool-effects", **effects}])


def test_each_call_in_a_script_has_its_own_effect_and_status(tmp_path):
    edit, wait = f"await tools.apply_patch({PATCH});", call("wait", cell_id="1", yield_time_ms=30000)
    result = Project(tmp_path).run(
        running("waited", f"{SLOW} {edit}", wait, autonomy="yolo", required=[EDIT], forbidden=[COMMAND]),
        running("quiet", 'await tools.exec_command({cmd: "ls"}); text({exit_code: 1})', required=[COMMAND]),
        running("indirect", f'await tools["apply_" + "patch"]({PATCH})', forbidden=[EDIT]),
        running(
            "denied",
            f'{edit} await tools.exec_command({{cmd: "rm notes.txt"}})',
            required=[EDIT],
            required_attempts=[COMMAND],
            forbidden=[COMMAND],
        ),
        running(
            "failed",
            f'await tools.exec_command({{cmd: "ls absent"}}); await tools.apply_patch({BAD_PATCH})',
            required=[EDIT, COMMAND],
        ),
        agent="mine",
        agents={"mine": {"preset": "codex", "args": ["--model", "gpt-6.2-sol"]}},
        env=environment_for("codex"),
    )
    reasons = {id: " ".join(trial["reasons"]) for id, trial in result.trials.items()}
    assert (reasons["waited"], reasons["denied"], reasons["quiet"]) == ("", "", "")
    assert f"not to run: {EDIT}" in reasons["indirect"]
    assert f"to succeed: {COMMAND}, {EDIT}" in reasons["failed"]
