"""An agent that never calls the gateway has unknown usage, which meets no budget."""

import pytest

from tests.support.model_server import Answer, ModelServer, live_flags
from tests.support.outside import puppet
from tests.support.project import task

BUDGETS = ("max_completion_tokens", "max_uncached_prompt_tokens", "max_logical_turns")
ASKS_ONCE = """
import json, os, urllib.request
messages = [{"role": "system", "content": "Help."}, {"role": "user", "content": "Hello."}]
body = json.dumps({"model": "m", "stream": True, "messages": messages}).encode()
headers = {"authorization": "Bearer " + os.environ["OPENAI_API_KEY"], "content-type": "application/json"}
url = os.environ["OPENAI_BASE_URL"] + "/chat/completions"
urllib.request.urlopen(urllib.request.Request(url, body, headers)).read()
"""


@pytest.mark.parametrize(("live", "unmeasured"), [(True, "inconclusive"), (False, "failed")])
@pytest.mark.full
def test_no_request_is_not_no_usage(project, live, unmeasured):
    project.write("agent/main.py", ASKS_ONCE)
    agents = {"metered": puppet(), "own_model": {"command": ["echo", "Done"]}}
    says = [{"type": "assertion", "not_contains": ["Sorry"]}]
    tasks = [task(name, agent="own_model", budgets={name: 1000}, graders=says) for name in BUDGETS]
    tasks.append(task("timed", agent="own_model", budgets={"max_duration_ms": 60_000}, graders=says))
    tasks.append(task("metered", agent="metered", budgets=dict.fromkeys(BUDGETS, 1000), graders=says))
    tasks = [each | {"mock": {"expects_prompt": False}} for each in tasks]
    with ModelServer(Answer("Done")) as server:
        flags = ["--sandbox", "none", *(live_flags("openai-chat") if live else ())]
        result = project.run(*tasks, agents=agents, flags=flags, env=server.env)
    expected = {**dict.fromkeys(BUDGETS, unmeasured), "timed": "passed", "metered": "passed"}
    assert result.outcomes == expected
    assert "none of the agent's requests reached the gateway" in result.trials[BUDGETS[0]]["reasons"][0]
    assert result.trials["timed"]["usage"]["total_tokens"] is None
    assert result.report["usage"]["total_tokens"] is None
    assert project.bonsai("eval", "regrade", "latest", "--json").outcomes == expected
