"""A world over plain HTTP and MCP, on a real gateway."""

import json

import pytest

from bonsai_eval.core.world import calls_of
from bonsai_eval.store.store import Store
from bonsai_eval.worlds import live
from bonsai_eval.worlds.spec import WorldSpec
from tests.support.project import task

AGENT = """
import json, os, urllib.error, urllib.request
from concurrent.futures import ThreadPoolExecutor

def send(url, body=None, token=os.environ["BONSAI_WORLD_TOKEN"]):
    headers = {"Authorization": "Bearer " + token, "Content-Type": "application/json"}
    headers["Accept"] = "application/json, text/event-stream"
    data = json.dumps(body).encode() if isinstance(body, dict) else body
    try:
        answer = urllib.request.urlopen(urllib.request.Request(url, data, headers))
    except urllib.error.HTTPError as error:
        answer = error
    return [answer.status, json.load(answer)]

def mcp(method, **params):
    request = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
    return send(os.environ["BONSAI_WORLD_MCP_URL"], request)[1]["result"]

url = os.environ["BONSAI_WORLD_URL"] + "/operations"
add = lambda title: send(url + "/add", {"title": title})[1]["result"]
print(json.dumps({
    "list": send(url),
    "stranger": send(url + "/lend", {"book": "b1"}, token="made-up"),
    "lend": send(url + "/lend", {"book": "b1"}),
    "refused": send(url + "/lend", {"book": "b2"}),
    "unknown": send(url + "/burn", {}),
    "bytes": send(url + "/add", b'{"title": "\\xff"}'),
    "tools": mcp("tools/list"),
    "mcp_look": mcp("tools/call", name="look", arguments={"book": "b1"}),
    "mcp_invalid": mcp("tools/call", name="look", arguments={"book": 1}),
    "together": sorted(ThreadPoolExecutor(8).map(add, "abcdefg")),
}))
"""


@pytest.fixture(scope="module")
def run(new_library):
    project = new_library()
    project.write("agent/main.py", AGENT)
    graders = [{"type": "python", "entry": "library:lent"}]
    return project.run(
        task(
            world={"entry": "library:library"}, graders=graders, agent="mine", mock={"expects_prompt": False}
        ),
        agents={"mine": {"root": "agent", "command": ["python3", "{root}/main.py"]}},
        flags=["--trust-evaluation-code"],
    )


@pytest.fixture(scope="module")
def seen(run):
    assert run.trial["outcome"] == "passed", run.trial["reasons"]
    return json.loads(run.trial["output"])


def test_plain_http(seen):
    assert seen["lend"] == [200, {"status": "succeeded", "result": 1}]
    assert seen["refused"] == [409, {"status": "refused", "error": "no copy is left"}]
    assert [seen[name][0] for name in ("stranger", "unknown", "bytes")] == [401, 400, 400]
    assert seen["together"] == [f"b{number}" for number in range(3, 10)]
    add = seen["list"][1]["operations"][1]
    assert (add["mutates"], list(add["parameters"]["properties"])) == (True, ["title", "copies", "json"])


def test_mcp(seen):
    look = seen["tools"]["tools"][0]
    assert (look["name"], look["inputSchema"]["required"]) == ("look", ["book"])
    assert json.loads(seen["mcp_look"]["content"][0]["text"]) == {"title": "Emma", "copies": 1}
    assert (seen["mcp_look"]["isError"], seen["mcp_invalid"]["isError"]) == (False, True)


def test_every_attempt_with_the_token_is_logged(run):
    with Store.open(run.folder) as store:
        calls = calls_of(store.trial("t").agent_result.world.log)
    assert [f"{call.operation} {call.status}" for call in calls] == [
        *("lend succeeded", "lend refused", "burn invalid", "add invalid", "look succeeded", "look invalid"),
        *["add succeeded"] * 7,
    ]


def test_a_full_or_frozen_world_takes_no_call(new_library, monkeypatch):
    monkeypatch.setattr(live, "MAX_CALLS", 1)
    full, frozen = (
        live.LiveWorld(WorldSpec(entry="library:library"), new_library().root, 1) for _ in range(2)
    )
    assert [full.call("lend", '{"book": "b1"}').status for _ in range(2)] == ["succeeded", "refused"]
    assert full.freeze().flooded
    before = frozen.freeze()
    assert frozen.call("lend", '{"book": "b1"}').status == "refused"
    assert frozen.freeze() == before
