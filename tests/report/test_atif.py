from tests.support.project import call, script, task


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
    assert document["extra"]["outcome"] == "passed"
