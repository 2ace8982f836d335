"""The example agent, scripted, live against a loopback server, and replayed."""

import json
import os
import shutil
import sys
from pathlib import Path

import pytest

from tests.support.model_server import KEY, Answer, ModelServer, live_flags
from tests.support.programs import require
from tests.support.project import REPOSITORY, call

FIXED = "def with_discount(price, percent):\n    return price * (100 - percent) / 100\n"
# The brackets keep the command from finding itself.
PLACES = "/proc/[0-9]*/environ /proc/[0-9]*/cmdline /bonsai /tmp /etc"
SEARCH = f"grep -rlas {KEY[:-1]}[{KEY[-1]}] {PLACES}; echo searched"


def unstreamed(text=None, calls=()):
    tool_calls = [{"id": f"id-{n}", "type": "function", "function": each} for n, each in enumerate(calls)]
    message = {"role": "assistant", "content": text, **({"tool_calls": tool_calls} if calls else {})}
    choice = {"index": 0, "message": message, "finish_reason": "tool_calls" if calls else "stop"}
    usage = {"prompt_tokens": 100, "completion_tokens": 10, "total_tokens": 110}
    return Answer(raw=json.dumps({"object": "chat.completion", "choices": [choice], "usage": usage}).encode())


@pytest.mark.full
def test_mock_live_and_replay(project):
    require("bwrap")
    shutil.copytree(REPOSITORY / "examples/openai-agent", project.root / "example")
    project.write("example/agent/.env", f"OPENAI_API_KEY={KEY}\n")
    path = {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}

    def run(*flags, env=path):
        result = project.bonsai(
            "eval", "--suite", "example/suite.toml", "--json", "--keep", "all", *flags, env=env
        )
        assert result.trial["outcome"] == "passed", result.trial["reasons"]
        return result

    run()
    calls = [call("bash", command=SEARCH), call("write", path="prices.py", content=FIXED)]
    with ModelServer(unstreamed(calls=calls), unstreamed("Fixed.")) as server:
        live = run(*live_flags("openai-chat"), "--record", "tapes", env=path | server.env)
    assert server.requests[1].history[3]["content"] == "exit code 0\nsearched\n"
    assert live.report["usage"]["total_tokens"] == 220
    replayed = run("--mode", "replay", "--replay-dir", "tapes")
    assert replayed.report["usage"] == live.report["usage"]
    written = [
        file for name in ("target", "tapes") for file in (project.root / name).rglob("*") if file.is_file()
    ]
    assert not [file for file in written if KEY.encode() in file.read_bytes()]
