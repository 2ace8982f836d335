import json
import os
import subprocess
from pathlib import Path

import pytest

from tests.support.programs import require
from tests.support.project import REPOSITORY, call, script, task

INTO_SCOUT = """
import asyncio, json
from inspect_scout import transcripts_db
from inspect_scout.sources import atif
from bonsai_eval.adapters.inspect_scout import transcripts

async def main():
    async with transcripts_db("db") as db:
        await db.insert(transcripts("exported"))
    async with transcripts_db("db") as db:
        found = [t async for t in db.select()]
    rows = {t.task_id: [t.task_set, t.task_repeat, t.score and float(t.score), t.success] for t in found}
    print(json.dumps([rows, [json.loads(t.metadata["notes"]) async for t in atif("exported/half.json")]]))

asyncio.run(main())
"""


def test_a_trial_exports_with_its_calls_results_and_usage(project):
    calls = [call("read", path="notes.txt"), {"name": "read", "arguments": '{"path": NaN}'}]
    project.run(task(mock=script(calls, transient_errors=1)))
    document = project.bonsai("eval", "export", "latest", "t").report
    steps, totals = document["steps"], document["final_metrics"]
    assert [step["source"] for step in steps] == ["system", "user", "agent", "agent"]
    good, bad = steps[2]["tool_calls"]
    assert good["arguments"] == {"path": "notes.txt"}
    assert (bad["arguments"], bad["extra"]) == ({}, {"raw_arguments": '{"path": NaN}'})
    read, refused = steps[2]["observation"]["results"]
    assert read["source_call_id"] == good["tool_call_id"] and "first" in read["content"]
    assert refused["extra"] == {"is_error": True}
    assert totals["total_prompt_tokens"] == sum(step["metrics"]["prompt_tokens"] for step in steps[2:]) > 0
    assert "total_cost_usd" not in totals and "cost_usd" not in steps[2]["metrics"]
    verdict = [document["extra"][key] for key in ("task_id", "outcome", "score", "success")]
    assert verdict == ["t", "passed", 1, True]


@pytest.mark.full
def test_inspect_scout_gets_the_task_and_its_verdict(project):
    python = Path(require("scout")).resolve().with_name("python")
    graders = [{"type": "assertion", "contains": [word]} for word in ("Done", "absent")]
    lacking = [{"type": "test-pass", "command": "true", "requires": ["no-such-program"]}]
    result = project.run(task("good"), task("half", graders=graders), task("unknown", graders=lacking))
    for id in result.trials:
        project.write(f"exported/{id}.json", project.bonsai("eval", "export", "latest", id).stdout)
    env = {"PATH": os.environ["PATH"], "HOME": str(project.root), "PYTHONPATH": str(REPOSITORY)}
    done = subprocess.run(
        [python, "-c", INTO_SCOUT], cwd=project.root, env=env, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    rows, (notes,) = json.loads(done.stdout.splitlines()[-1])
    assert rows == {"good": ["s", 1, 1, True], "half": ["s", 1, 0.5, False], "unknown": ["s", 1, None, None]}
    assert (notes["task_id"], notes["score"], notes["success"]) == ("half", 0.5, False)
