from tests.support.project import call, script, task

MEDDLER = """
def meddles(trial):
    for event in trial.events:
        if event.kind == "attempt":
            object.__setattr__(event.usage, "prompt_tokens", 0)
    return True
"""


def test_a_check_cannot_change_the_record_of_a_trial(project):
    project.write("meddler.py", MEDDLER)
    graders = [{"type": "python", "entry": "meddler:meddles"}]
    over_budget = task(graders=graders, budgets={"max_prompt_tokens": 1})
    trial = project.run(over_budget, flags=["--trust-evaluation-code"]).trial
    assert trial["graders"][0]["outcome"] == "passed"
    assert (trial["outcome"], trial["usage"]["prompt_tokens"] > 1) == ("failed", True)


def test_a_check_can_put_events_in_a_set(project):
    project.write("counter.py", "def counts(trial):\n    return len(set(trial.events)) > 5\n")
    graders = [{"type": "python", "entry": "counter:counts"}]
    mock = script(call("glob", pattern="*"), call("write", path="new.txt", content="1"))
    trial = project.run(task(graders=graders, mock=mock), flags=["--trust-evaluation-code"]).trial
    assert trial["outcome"] == "passed", trial["graders"]
