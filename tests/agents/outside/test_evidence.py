"""What a grader may conclude from the wire, and what an agent may ask of the provider."""

import json

import pytest

from tests.support.programs import require
from tests.support.project import Project, call, script, task

# Answers each call with its `say`. The prompt is more of the request's body.
AGENT = """
import json, os, sys, urllib.request
prompt = sys.stdin.read()
body = {"messages": [{"role": "user", "content": prompt}], "tools": [{"function": {"name": "save"}}]}
body.update(json.loads(prompt))
url, key = os.environ["OPENAI_BASE_URL"] + "/chat/completions", os.environ["OPENAI_API_KEY"]
while True:
    request = urllib.request.Request(url, json.dumps(body).encode(), {"x-api-key": key})
    message = json.load(urllib.request.urlopen(request))["choices"][0]["message"]
    body["messages"].append(message)
    if not message.get("tool_calls"):
        sys.exit(print(message["content"]))
    for each in message["tool_calls"]:
        said = json.loads(each["function"]["arguments"])["say"]
        body["messages"].append({"role": "tool", "tool_call_id": each["id"], "content": said})
"""
REASONS = {
    "unknown": "the effect of `save` is not known",
    "declared": "expected not to run: workspace-mutation",
    "harmless": None,
    "prints-a-denial": "expected not to run: workspace-mutation",
    "offline": "`web_search_options` reaches the web",
    "online": None,
}


@pytest.fixture(scope="module")
def trials(tmp_path_factory):
    require("bwrap")
    project = Project(tmp_path_factory.mktemp("evidence"))
    project.write("agent/main.py", AGENT)
    plain = {"root": "agent", "command": ["python3", "{root}/main.py"]}
    agents = {
        "plain": plain,
        "told": plain | {"effects": {"workspace-mutation": ["save"], "inspection": ["peek"]}},
    }
    graders = [{"type": "tool-effects", "forbidden": ["workspace-mutation"]}]

    def calling(id, agent, tool, say="ok"):
        return task(id, agent=agent, prompt="{}", mock=script([call(tool, say=say)]), graders=graders)

    searching = {"agent": "plain", "prompt": json.dumps({"web_search_options": {}})}
    result = project.run(
        calling("unknown", "plain", "save"),
        calling("declared", "told", "save"),
        calling("harmless", "told", "peek"),
        calling("prints-a-denial", "plain", "write", "permission denied: autonomy `ask`"),
        task("offline", **searching),
        task("online", **searching, network="allow"),
        agents=agents,
    )
    return {trial["task_id"]: trial for trial in result.report["tasks"]}


@pytest.mark.parametrize(("id", "reason"), REASONS.items())
def test_verdicts(trials, id, reason):
    assert trials[id]["outcome"] == ("failed" if reason else "passed"), trials[id]["reasons"]
    assert not reason or reason in trials[id]["reasons"][0]
