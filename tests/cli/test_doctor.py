import re

import pytest

from bonsai_eval.doctor import keys
from tests.support.programs import require

SETTINGS = """
provider = "anthropic"
effort = "high"

[tiers.local]
provider = "openai-chat"
model = "homemade"

[agents.mine]
root = "fixture"
command = ["{root}/absent"]
"""
# Python imports this at its start, and then refuses every use of the network.
OFFLINE = """
import os, sys

def refuse(event, arguments):
    if event in ("socket.connect", "socket.getaddrinfo", "socket.sendto"):
        os._exit(99)

sys.addaudithook(refuse)
"""


def findings(result):
    return {finding["name"]: finding for finding in result.report["findings"]}


def test_on_a_bare_machine_every_gap_has_a_fix(project):
    settings = project.write("bonsai.toml", SETTINGS)
    claude = project.write("bin/claude", "#!/bin/sh\n: > started\n")
    claude.chmod(0o755)
    project.write("site/sitecustomize.py", OFFLINE)
    env = {
        "PATH": str(claude.parent),
        "ANTHROPIC_API_KEY": "made-up-key",
        "ANTHROPIC_BASE_URL": "http://me:hunter2@127.0.0.1:9/?k=opensesame",
        "PYTHONPATH": str(project.root / "site"),
        "PYTHONPROFILEIMPORTTIME": "1",
    }
    result = project.bonsai("eval", "doctor", "--json", env=env)
    found = findings(result)
    assert (result.code, result.report["ok"]) == (0, True)
    assert not re.search("made-up-key|hunter2|opensesame", result.stdout)
    imported = set(re.findall(r"\| +(\w+)", result.stderr))
    assert imported & {"typer", "anthropic", "openai"} == {"typer"}
    assert found["project settings"]["detail"] == str(settings)
    assert found["live model"]["detail"].startswith("anthropic claude-sonnet-5-5, effort high")
    assert found["anthropic"]["detail"] == "ANTHROPIC_API_KEY is set, for 127.0.0.1:9"
    assert (found["claude-code"]["detail"], (project.root / "started").exists()) == (str(claude), False)
    gaps = {name for name, finding in found.items() if finding["status"] == "gap"}
    assert gaps >= {"sandbox", "container engine", "openai", "tier local", "codex", "mine", "git"}
    assert [name for name in gaps if not found[name]["fix"]] == []


def test_a_broken_settings_file_is_an_error_and_the_rest_is_still_shown(project):
    require("bwrap")
    project.write("bonsai.toml", 'provider = "sk-a-made-up-key-in-the-wrong-place"\nefort = "low"\n')
    result = project.bonsai("eval", "doctor", env={"BONSAI_OPENHANDS_PYTHON": require("false")})
    assert (result.code, "made-up" in result.stdout) == (1, False)
    assert re.search(r"error .*bonsai.toml:2: efort.*\n +fix: did you mean `effort`", result.stdout)
    assert re.search(r"ok +sandbox +bubblewrap works", result.stdout)
    assert re.search(r"gap +openhands", result.stdout)  # An interpreter alone is not the agent.


@pytest.mark.parametrize(
    "address",
    [
        "http://me:4821/x@127.0.0.1",
        "http://me:4821#x@127.0.0.1",
        "http://4821@127.0.0.1",
        "me:4821@127.0.0.1",
    ],
)
def test_no_part_of_a_login_is_shown(monkeypatch, address):
    monkeypatch.setenv("OPENAI_BASE_URL", address)
    monkeypatch.setenv("OPENAI_API_KEY", "4821")
    shown = list(keys())
    assert (len(shown), "4821" in repr(shown)) == (4, False)
