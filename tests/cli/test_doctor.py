import json
import re
import ssl

import pytest

from bonsai_eval.doctor import agents, keys, try_model
from bonsai_eval.settings import Settings, load_settings
from tests.models.live.certificate import make_certificate
from tests.support.model_server import KEY, Answer, ModelServer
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


def test_each_agents_table_gets_a_finding_of_its_own(project, monkeypatch):
    monkeypatch.setenv("BONSAI_HOME", str(project.root / "home"))
    monkeypatch.setenv("PATH", "")
    tables = 'agents.tuned = { preset = "builtin" }\nagents.odd = { preset = "codex", protocol = "acp" }\n'
    project.write("bonsai.toml", tables)
    found = {finding.name: finding for finding in agents(load_settings(project.root))}
    assert (found["tuned"].status, found["odd"].status, found["codex"].status) == ("ok", "error", "gap")
    assert found["odd"].fix == "give its adapter as `command`"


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
    shown = list(keys(Settings()))
    assert (len(shown), "4821" in repr(shown)) == (4, False)


def test_live_makes_one_small_request(project):
    flags = ["--provider", "openai-chat", "--model", "gpt-6-sol", "--json"]
    with ModelServer(Answer("OK"), Answer(status=500)) as server:
        env = server.env | {"PATH": ""}
        good, bad = (project.bonsai("eval", "doctor", "--live", *flags, env=env) for _ in range(2))
        assert project.bonsai("eval", "doctor", *flags, env=env).code == 2
    assert (good.code, bad.code, len(server.requests)) == (0, 1, 2)
    assert findings(good)["model"]["detail"].endswith("100 prompt and 10 completion tokens, $0.000300")
    assert (server.requests[0].body["max_tokens"], "tools" in server.requests[0].body) == (256, False)


def refusing(status, message):
    return Answer(status=status, raw=json.dumps({"error": {"message": message}}).encode())


@pytest.mark.parametrize(
    ("answer", "address", "part", "fix"),
    [
        (refusing(401, f"Incorrect API key provided: {KEY}"), "{url}", "key", "OPENAI_API_KEY"),
        (refusing(403, "No access."), "{url}", "key", "may use `mine`"),
        (refusing(404, "The model `mine` does not exist"), "{url}", "model", "named `mine`"),
        (refusing(404, "Not Found"), "{url}", "address", "ends in /v1"),
        (refusing(429, "You exceeded your current quota"), "{url}", "account", "credit"),
        (refusing(429, "Slow down"), "{url}", "account", "--requests-per-minute"),
        (refusing(503, "Overloaded"), "{url}", "server", "try again"),
        (refusing(308, "Moved"), "{url}", "address", "final address"),
        (Answer(raw=b"<p>", headers={"content-type": "text/html"}), "{url}", "address", "OPENAI_BASE_URL"),
        (Answer("OK", usage=None), "{url}", "model", "report usage"),
        (Answer(), "{https}", "address", "try http://"),
        (Answer(), "{https} with a certificate", "certificate", "SSL_CERT_FILE"),
        (Answer(), "{url} when stopped", "address", "is running"),
        (Answer(), "ftp://127.0.0.1", "settings", "write it like"),
    ],
)
def test_live_says_what_is_wrong(monkeypatch, tmp_path, answer, address, part, fix):
    server = ModelServer(answer)
    if "certificate" in address:
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        tls.load_cert_chain(*reversed(make_certificate(tmp_path)))
        server.socket = tls.wrap_socket(server.socket, server_side=True)
    url = address.split()[0].format(url=server.url, https=server.url.replace("http:", "https:"))
    for name, value in (server.env | {"OPENAI_BASE_URL": f"{url}/v1"}).items():
        monkeypatch.setenv(name, value)
    flags = {"provider": "openai-chat", "model": "mine", "tier": None}
    with server:
        found = [] if "stopped" in address else list(try_model(Settings(), flags))
    (finding,) = found or try_model(Settings(), flags)
    assert (finding.name, fix in finding.fix, KEY in finding.detail) == (part, True, False), finding
    assert finding.status == ("gap" if answer.usage is None else "error")
