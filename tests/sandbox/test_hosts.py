"""`network = [hosts]`. Names under .test and .invalid go to a proxy on loopback, and are never looked up."""

import base64
import os
import subprocess
import sys
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from bonsai_eval.core.hosts import host_list
from bonsai_eval.report.viewer.trial import trial_data
from bonsai_eval.store.store import Store
from tests.sandbox.support import kinds
from tests.support.agent_programs import environment_for
from tests.support.model_server import Answer
from tests.support.outside import LIVE_PUPPET, puppet, running
from tests.support.programs import ENGINE, require
from tests.support.project import BONSAI, Project, Result, call, script, task
from tests.support.recording import REPLAY, by_prompt, record

LOGIN = "Basic " + base64.b64encode(b"me:p@ss").decode()
CLIENT = r"""
import socket, sys
with socket.create_connection((sys.argv[1], int(sys.argv[2])), 20) as connection:
    connection.sendall(" ".join(sys.argv[3:]).replace("|", "\r\n").encode())
    print(connection.makefile().read())
"""


@contextmanager
def service():
    """A server that says what it was asked. It is also a proxy, whose tunnels lead back to itself."""

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"

        def do_GET(self):
            asked.append((self.command, self.path, self.headers["Proxy-Authorization"]))
            size = int(self.headers["Content-Length"] or 0)
            body = f"served {self.path} to {self.headers['Host']}, {len(self.rfile.read(size))} B\n".encode()
            self.send_response(200)
            self.send_header("Content-Length", len(body))
            self.end_headers()
            self.wfile.write(body)

        do_POST = do_GET

        def do_CONNECT(self):
            asked.append((self.command, self.path, self.headers["Proxy-Authorization"]))
            self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")

        def log_message(self, *_):
            pass

    asked = []
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server.server_port, asked
        finally:
            server.shutdown()


def through(port):
    url = f"http://me:p%40ss@127.0.0.1:{port}"
    return {"http_proxy": url, "https_proxy": url, "no_proxy": "localhost"}


def raw(host, port, text="GET /raw HTTP/1.0||"):
    return f"python3 -S client.py {host} {port} '{text}'"


def new_project(folder):
    require("bwrap")
    project = Project(folder)
    project.write("fixture/client.py", CLIENT)
    project.write("agent/main.py", LIVE_PUPPET)
    return project


def graded(id, command, **keys):
    return task(id, graders=[{"type": "test-pass", "command": command}], **keys)


@pytest.fixture(scope="module")
def ran(tmp_path_factory):
    require("curl")
    project = new_project(tmp_path_factory.mktemp("ran"))
    with (
        service() as (port, _),
        service() as (other, project.unlisted),
        service() as (proxy, project.proxied),
    ):
        two = "".join(f"GET http://{at} HTTP/1.1|Host: x.invalid||" for at in ("api.test/1", "x.invalid/2"))
        listed = [
            raw("localhost", port),
            "curl -s http://API.test./plain",
            "curl -sp http://api.test:81/tunnel",
            "head -c 3000000 /dev/zero | curl -s --data-binary @- http://api.test/upload",
            raw("api.test", 443, "GET /443 HTTP/1.0||"),
            raw("db.test", 5432, "GET /5432 HTTP/1.0||"),
            "curl -s 'http://[2001:db8:0::1]:81/six'",
            raw("127.0.0.1", "${HTTP_PROXY##*:}", two),
            "echo $BONSAI_NETWORK; env | grep -ci 'me:p'",
        ]
        unlisted = [
            "curl -s http://x.invalid/",
            "curl -s https://db.test/",
            "curl -s http://api.test.x.invalid/ http://sub.api.test/",
            raw("y.invalid", 22),
            raw("localhost", other),
            f"curl -s --noproxy '' http://127.0.0.1:{other}/",
        ]
        project.port, project.other = port, other
        project.result = project.run(
            running("listed", "; ".join(listed), agent="mine"),
            running("unlisted", "; ".join(unlisted)),
            graded("grader", f"{raw('127.0.0.1', port)} | grep served"),
            graded("refused_grader", "curl -f http://z.invalid:8/"),
            graded("denied", raw("localhost", port), network=[]),
            network=[f"LocalHost:{port}", "API.test", "db.test:5432", "[2001:db8::1]:81"],
            autonomy="yolo",
            agents={"mine": puppet()},
            env=through(proxy),
        )
    return project


def test_listed_hosts_are_reached_by_any_client(ran):
    trial = ran.result.trials["listed"]
    assert [line for line in trial["output"].splitlines() if line.startswith("served")] == [
        "served /raw to None, 0 B",
        "served http://api.test/plain to api.test, 0 B",
        "served /tunnel to api.test:81, 0 B",
        "served http://api.test/upload to api.test, 3000000 B",
        "served /443 to None, 0 B",
        "served /5432 to None, 0 B",
        "served http://[2001:db8::1]:81/six to [2001:db8::1]:81, 0 B",
        "served http://api.test/1 to api.test, 0 B",
    ]
    assert f"[2001:db8::1]:81,api.test,db.test:5432,localhost:{ran.port}\n0\n" in trial["output"]
    assert "refused_hosts" not in trial


def test_the_machines_proxy_gets_its_login_and_hears_of_no_other_host(ran):
    proxied = [(target, login) for _, target, login in ran.proxied if not target.startswith("/")]
    assert {login for _, login in proxied} == {LOGIN}
    assert {target for target, _ in proxied if "/" not in target} == {
        "api.test:81",
        "api.test:443",
        "db.test:5432",
    }
    assert "invalid" not in str(ran.proxied)


def test_other_hosts_are_refused_and_named(ran):
    refused = [f"127.0.0.1:{ran.other}", "api.test.x.invalid:80", "db.test:443", "sub.api.test:80"]
    refused += ["x.invalid:80", "y.invalid"]
    trial = ran.result.trials["unlisted"]
    assert (trial["refused_hosts"], trial["outcome"], trial["reasons"]) == (refused, "passed", [])
    assert not ran.unlisted
    assert "\n    x.invalid:80\n" in ran.bonsai("eval", "show", ran.result.folder, "unlisted").stdout
    with Store.open(ran.result.folder) as store:
        assert trial_data(store, "unlisted")["transcript"][-1]["text"] == "Refused host y.invalid"


def test_graders_have_the_same_network_under_bwrap(ran):
    assert [ran.result.outcomes[id] for id in ("grader", "refused_grader", "denied")] == [
        "passed",
        "failed",
        "failed",
    ]
    assert ran.result.trials["refused_grader"]["reasons"][-1] == "network: refused `z.invalid:8`"


def test_equal_lists_have_one_spelling():
    spellings = ["B.test.", "b.test", "[::1]:81", "127.0.0.1:081", "[::ffff:192.0.2.1]", "[2001:DB8:0::1]:1"]
    assert host_list(spellings) == ["192.0.2.1", "[2001:db8::1]:1", "b.test", "localhost:81"]


MALFORMED = {
    "https://a.test": "no scheme or path",
    "a.test/v1": "no scheme or path",
    "": "must be HOST or HOST:PORT",
    "a b.test": "must be HOST or HOST:PORT",
    "2001:db8::1": "in brackets",
    "*.test": "wildcard",
    "a.test:0": "from 1 to 65535",
    "a.test:65536": "from 1 to 65535",
    "a..test": "is not a host's name",
    "-a.test": "is not a host's name",
    "127.1": "is not a host's name",
    "é.test": "xn--",
    "localhost": "needs the service's port",
    "0.0.0.0:80": "localhost:PORT",
}


def test_a_malformed_host_is_a_mistake_in_the_suite(project):
    networks = [[host] for host in MALFORMED] + ["a.test", [1], [f"h{n}.test" for n in range(101)]]
    result = project.run(*(task(f"t{number}", network=each) for number, each in enumerate(networks)))
    causes = [*MALFORMED.values(), "a list of hosts", "a list of hosts", "over the limit of 100"]
    lines = [line for line in result.stderr.splitlines() if "network" in line]
    assert result.code != 0
    assert [cause in line for cause, line in zip(causes, lines, strict=True)] == [True] * len(causes), lines


@pytest.mark.parametrize(
    ("flags", "env", "cause"),
    [
        (["--sandbox", "none"], {}, "there is no sandbox"),
        ([], {"https_proxy": "socks5://me:pw@localhost:1"}, "not an http://"),
    ],
)
def test_a_list_is_refused_where_it_cannot_be_enforced(tmp_path, flags, env, cause):
    result = new_project(tmp_path).run(task(), network=["a.test"], flags=flags, env=env)
    assert (result.code != 0, "cannot be enforced" in result.stderr, cause in result.stderr) == (
        True,
        True,
        True,
    )
    assert not (tmp_path / "target").exists()


# In a network of its own, whose /etc/hosts is made up: serve on every address, and run the command.
OWN_NETWORK = """
import fcntl, http.server, socket, struct, subprocess, sys, threading
address = struct.pack("16sH2x4s16x", b"lo:1", socket.AF_INET, socket.inet_aton("192.0.2.7"))
fcntl.ioctl(socket.socket(), 0x8916, address)
server = http.server.ThreadingHTTPServer(("", 80), http.server.SimpleHTTPRequestHandler)
threading.Thread(target=server.serve_forever, daemon=True).start()
sys.exit(subprocess.call(sys.argv[1:]))
"""


@pytest.mark.full
def test_a_listed_name_is_refused_if_it_leads_to_this_machine_or_its_link(tmp_path):
    project = new_project(tmp_path)
    names = {"far": "192.0.2.7", "near": "127.0.0.1", "zero": "0.0.0.0", "link": "169.254.7.7"}
    hosts = project.write("hosts", "".join(f"{address} {name}.test\n" for name, address in names.items()))
    tasks = [graded(name, f"curl -f http://{name}.test/") for name in names]
    tasks += [
        graded("raw", f"{raw('far.test', 80)} | grep SimpleHTTP"),
        graded("low", "curl -f http://localhost/"),
    ]
    project.suite(*tasks, network=["localhost:80", *(f"{name}.test" for name in names)])
    own = [
        "bwrap",
        "--unshare-user",
        "--unshare-net",
        "--uid",
        "0",
        "--cap-add",
        "ALL",
        "--dev-bind",
        "/",
        "/",
    ]
    own += ["--ro-bind", hosts, "/etc/hosts", sys.executable, "-c", OWN_NETWORK]
    env = {name: value for name, value in os.environ.items() if not name.lower().endswith("_proxy")}
    command = [*own, *BONSAI, "eval", "--suite", "suite.toml", "--json"]
    done = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True)
    trials = Result(done.returncode, done.stdout, done.stderr).trials
    assert [id for id, trial in trials.items() if trial["passed"]] == ["far", "raw", "low"]
    for name in ("near", "zero", "link"):
        assert trials[name]["refused_hosts"] == [f"{name}.test:80 (it resolves to {names[name]})"]


@pytest.mark.full
def test_a_list_permits_no_command_that_the_autonomy_level_denies(tmp_path):
    with service() as (port, asked):
        levels = ("ask", "conservative", "balanced", "auto-accept", "yolo")
        tasks = [running(level, f"curl localhost:{port}/{level}", autonomy=level) for level in levels]
        new_project(tmp_path).run(*tasks, network=[f"localhost:{port}"])
    assert [path for _, path, _ in asked] == ["/yolo"]


@pytest.mark.full
def test_a_trial_replays_and_regrades_with_its_refusals(tmp_path):
    project, suite = new_project(tmp_path), {"network": ["a.test"], "autonomy": "yolo"}
    server = by_prompt(
        {"t": [Answer(calls=[call("bash", command="curl -s http://x.invalid")]), Answer("Done.")]}
    )
    recorded = record(project, server, task(prompt="[[t]]"), **suite)
    replayed = project.run(task(prompt="[[t]]"), flags=REPLAY, **suite)
    regraded = project.bonsai("eval", "regrade", recorded.folder, "--json")
    for result in (recorded, replayed, regraded):
        assert (result.trial["outcome"], result.trial["refused_hosts"]) == ("passed", ["x.invalid:80"])


@pytest.mark.parametrize("kind", kinds("container"))
def test_a_container_reaches_only_the_listed_hosts(tmp_path, image, image_tar, kind):
    project, engine, name = new_project(tmp_path), require(ENGINE), f"{image}-python"
    result = project.run(task(), network=["a.test"], image=image)
    assert "the image has no `python3`" in result.stderr
    require("/usr/bin/python3")  # The image borrows the host's.
    subprocess.run([engine, "import", "--change=ENV PATH=/bin:/usr/bin", image_tar, name], check=True)
    try:
        with service() as (port, _), service() as (other, unlisted), service() as (proxy, _):
            reach = f"{raw('localhost', port)} | grep served && {raw('api.test', 443)} | grep served"
            tries = f"{raw('localhost', other)}; {raw('y.invalid', 22)}; wget -q http://x.invalid/"
            result = project.run(
                task(
                    mock=script(call("bash", command=tries)),
                    graders=[{"type": "test-pass", "command": reach}],
                ),
                network=[f"localhost:{port}", "api.test"],
                autonomy="yolo",
                image=name,
                mounts=[folder for folder in ("/usr", "/lib", "/lib64") if os.path.exists(folder)],
                env=through(proxy),
            )
    finally:
        subprocess.run([engine, "rmi", name], check=True)
    assert result.trial["outcome"] == "passed", result.trial["reasons"]
    assert (result.trial["refused_hosts"], unlisted) == (["x.invalid:80", "y.invalid"], [])


@pytest.mark.full
def test_a_real_agents_commands_have_the_listed_hosts_and_its_secrets(tmp_path):
    preset = "claude-code"
    with service() as (port, asked):
        line = f"curl -s localhost:{port}/$A_TOKEN; curl -s http://x.invalid/"
        result = new_project(tmp_path).run(
            running("t", line, autonomy="yolo", agent=preset),
            network=[f"localhost:{port}"],
            agents={preset: {"secrets": ["A_TOKEN"]}},
            env=environment_for(preset) | {"A_TOKEN": "made-up-4k9x2"},
        )
    assert [path for _, path, _ in asked] == ["/made-up-4k9x2"]
    assert (result.trial["outcome"], result.trial["refused_hosts"]) == ("passed", ["x.invalid:80"])


@pytest.mark.parametrize("kind", kinds("container"))
def test_setup_in_a_container_reaches_an_index_on_loopback_with_its_secret(project, image, kind):
    setup = "wget -qO got $PIP_INDEX_URL/$A_TOKEN && grep -q made-up ${SSL_CERT_FILE:?}"
    with service() as (port, asked):
        env = {"PIP_INDEX_URL": f"http://me:unnamed@127.0.0.1:{port}", "A_TOKEN": "made-up-4k9x2"}
        env["SSL_CERT_FILE"] = str(project.write("ca.pem", "made-up"))
        check = "grep -F 'served /******** ' got && env | grep ^A_TOKEN=made"
        result = project.run(graded("t", check, setup=setup, secrets=["A_TOKEN"]), image=image, env=env)
    assert (result.outcomes, [path for _, path, _ in asked]) == ({"t": "passed"}, ["/made-up-4k9x2"])
