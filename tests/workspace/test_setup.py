"""`secrets`, and the host's index settings in `setup`, with a private index on loopback."""

import base64
import hashlib
import io
import json
import os
import sys
import threading
import zipfile
from contextlib import contextmanager
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest

from bonsai_eval.core.errors import BonsaiError
from bonsai_eval.sandbox.indexes import IndexSettings
from tests.support.model_server import Answer
from tests.support.outside import new_project, puppet, running
from tests.support.programs import put_uv_on_path, require
from tests.support.project import call, script, task
from tests.support.recording import REPLAY, by_prompt, record
from tests.support.registries import publish_crate, publish_module, tarball, write_all

INDEX, OWN, ROTATED = "hx7q2-zr94k-wm3vt8", "b5n8+/c1j6d0y4", "another-9f3k2-value-77-of-it"
ENV = {"INDEX_PASS": INDEX, "OWN": OWN}
BASIC = base64.b64encode(f"me:{INDEX}".encode()).decode()


def leaks(*results, folder, values=(INDEX, OWN, BASIC, ROTATED)):
    texts = {"terminal": "".join(result.stdout + result.stderr for result in results).encode()}
    texts |= {
        path: path.read_bytes() for path in folder.rglob("*") if path.is_file() and not path.is_symlink()
    }
    return [(place, value) for place, text in texts.items() for value in values if value.encode() in text]


def passing(command):
    return [{"type": "test-pass", "command": command}]


def digest_is(name, value):
    """A command that checks a variable, without holding its value."""
    return f'printf %s "${name}" | sha256sum | grep -q {hashlib.sha256(value.encode()).hexdigest()}'


WRITES = """
printf 'index-url = http://me:%s@index.test/\\n' $INDEX_PASS > pip.conf; chmod 400 pip.conf
echo "_auth=$(printf me:$INDEX_PASS | base64)" >> notes.txt
mkdir -p node_modules/a; echo $INDEX_PASS > node_modules/a/b; printf '\\0%s' $INDEX_PASS > cache.bin
echo $INDEX_PASS > ~/.netrc; git add -A; git commit -qm with-it
"""
LOOKS = "env; cat pip.conf notes.txt node_modules/a/b ~/.netrc; tr -d '\\0' < cache.bin; git log -p | base64"
TASKS = [
    running("looks", f"({LOOKS}) | tr a-z A-Z", setup=WRITES, secrets=["INDEX_PASS"]),
    running("outside", f"({LOOKS}) | tr a-z A-Z", setup=WRITES, secrets=["INDEX_PASS"], agent="mine"),
    task("grader", secrets=["INDEX_PASS"], graders=passing(digest_is("INDEX_PASS", INDEX))),
    task("undeclared", setup='test -z "$INDEX_PASS"', graders=passing('test -z "$INDEX_PASS"')),
    task("printed", secrets=["INDEX_PASS"], graders=passing("echo $INDEX_PASS | tee kept.txt; false")),
    running("own", f"{digest_is('OWN', OWN)} && echo yes $OWN | tee own.txt", agent="mine"),
]
SUITE = {"autonomy": "yolo", "agents": {"mine": puppet(secrets=["OWN"])}}
OUTCOMES = {each["id"]: "failed" if each["id"] == "printed" else "passed" for each in TASKS}


@pytest.fixture(scope="module")
def ran(tmp_path_factory):
    project = new_project(tmp_path_factory.mktemp("ran"))
    flags = ["--keep", "all", "--junit", "target/junit.xml"]
    project.env = ENV | {"XDG_CACHE_HOME": str(project.root / "target/cache")}
    project.result = project.run(*TASKS, flags=flags, env=project.env, **SUITE)
    return project


def test_secrets_reach_only_those_who_name_them_and_are_stored_nowhere(ran):
    assert ran.result.outcomes == OUTCOMES
    assert ran.result.trials["own"]["output"].startswith("yes [redacted:OWN]")
    assert "[redacted:INDEX_PASS]" in ran.result.trials["printed"]["reasons"][0]
    assert not leaks(ran.result, folder=ran.root / "target")


def test_what_setup_wrote_with_a_secret_does_not_give_it_to_the_agent(ran):
    """The agent prints in capitals, which redaction would not find."""
    seen = [text for (text,) in ran.result.query("SELECT text FROM messages WHERE role = 'tool'")]
    assert sum("HTTP://ME:********@INDEX.TEST/" in text for text in seen) == 2
    assert not [text for text in seen if INDEX.upper() in text or BASIC.upper() in text]


@pytest.mark.full
def test_other_commands_show_no_secret_and_a_new_value_changes_no_digest(ran):
    rotated, run = ran.env | {"INDEX_PASS": ROTATED}, ran.result.folder
    results = [
        ran.bonsai("eval", "checkout", run, "looks", "target/out", env=rotated),
        ran.bonsai("eval", "--resume", run, "--json", env=rotated | {"OWN": ROTATED}),
        ran.bonsai("eval", "regrade", run, "--json", env=rotated),
        ran.bonsai("eval", "prove", "--suite", "suite.toml", "--task", "printed", env=rotated),
        ran.bonsai("eval", "--suite", "suite.toml", "--json", env=rotated | {"OWN": ROTATED}),
    ]
    assert "me:********@" in (ran.root / "target/out/pip.conf").read_text()
    assert results[1].outcomes == OUTCOMES
    assert results[2].outcomes == OUTCOMES | {"grader": "failed"}
    assert "printed" in results[3].stdout
    assert results[4].report["provenance"] == ran.result.report["provenance"]
    assert not leaks(*results, folder=ran.root / "target")


@pytest.mark.full
def test_a_cluster_has_them_too(tmp_path):
    result = new_project(tmp_path).run(*TASKS, flags=["--cluster", "local"], env=ENV, **SUITE)
    assert result.outcomes == OUTCOMES
    assert not leaks(result, folder=tmp_path / "target")


@pytest.mark.full
def test_a_recording_holds_no_secret_and_replays_without_the_agents(tmp_path):
    project = new_project(tmp_path)
    answers = [Answer(calls=[call("bash", command="echo $OWN; cat pip.conf")]), Answer(f"Done, {INDEX}.")]
    recorded = task(prompt="[[t]]", agent="mine", setup=WRITES, secrets=["INDEX_PASS"])
    first = record(project, by_prompt({"t": answers}), recorded, provider="openai-chat", env=ENV, **SUITE)
    again = project.run(recorded, flags=REPLAY, env={"INDEX_PASS": ROTATED}, **SUITE)
    assert (first.outcomes, again.outcomes) == ({"t": "passed"},) * 2, again.trial["reasons"]
    assert again.trial["output"].endswith("Done, [redacted].")
    assert not leaks(first, again, folder=tmp_path)


@pytest.mark.parametrize(
    ("keys", "said"),
    [
        ({"secrets": ["NOT_SET"]}, "task `t` has `NOT_SET` among its `secrets`, with no value"),
        ({"agent": "mine"}, "agent `mine` has `OWN` among its `secrets`, with no value"),
        ({"secrets": [f"A={INDEX}"]}, "entry 1 must be the name of an environment variable"),
        ({"secrets": ["INDEX_PASS"], "setup": "echo got $INDEX_PASS; false"}, "got [redacted:INDEX_PASS]"),
        ({"secrets": ["INDEX_PASS"], "setup": "touch $INDEX_PASS"}, "put a secret in the name"),
    ],
)
@pytest.mark.full
def test_a_run_stops_before_any_trial_and_shows_no_value(tmp_path, keys, said):
    result = new_project(tmp_path).run(task(**keys), env=ENV | {"OWN": ""}, **SUITE)
    assert (result.code != 0, result.stdout, said in result.stderr) == (True, "", True), result.stderr
    assert INDEX not in result.stderr


@pytest.mark.full
def test_a_password_that_is_a_plain_word_damages_no_library_or_fixture(tmp_path):
    project = new_project(tmp_path)
    project.write("fixture/db.py", "import postgres")
    setup = "mkdir node_modules; echo postgres //me:$PGPASSWORD@db > node_modules/postgres.js"
    graders = passing(r"grep -Fx 'postgres //me:********@db' node_modules/* && grep postgres db.py")
    result = project.run(
        task(setup=setup, secrets=["PGPASSWORD"], graders=graders), env={"PGPASSWORD": "postgres"}
    )
    assert result.trial["outcome"] == "passed", result.trial["reasons"]


@pytest.fixture
def home(tmp_path, monkeypatch):
    """A user's home folder, and no other settings."""
    for name in os.environ:
        if name.upper().startswith(("PIP_", "UV_", "NPM_", "YARN_", "GO", "CARGO_", "XDG_", "COREPACK_")):
            monkeypatch.delenv(name)
    monkeypatch.setenv("RUSTUP_HOME", os.environ.get("RUSTUP_HOME") or os.path.expanduser("~/.rustup"))
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    return tmp_path / "home"


USERS_FILES = {
    ".config/pip/pip.conf": "\ufeff[global]\r\nindex_url = https://me:{0}@pip.test/a\r\n"
    "proxy = me:{0}@proxy.test:1\r\n"
    "extra-index-url =\r\n  https://{0}@two.test/\r\n  https://three.test/?token={0}\r\nuser = true\r\n",
    ".config/uv/uv.toml": 'cache-dir = "/x"\n[[index]]\nurl = "https://me:{0}@uv.test/"\ndefault = true\n',
    ".npmrc": "registry=https://me:{0}@npm.test/\n@a:registry = https://scope.test/\nprefix=/x\n"
    "//npm.test/:_authToken={0}\n//scope.test/:_authToken=${{NPM_TOKEN}}\n",
    ".yarnrc": 'registry "https://me:{0}@yarn.test/"\n',
    ".yarnrc.yml": "npmScopes:\n  a:\n    npmRegistryServer: https://berry.test\n    npmAuthToken: {0}\n",
    ".config/go/env": "GOPROXY=https://a.test:1/@a,https://me:{0}@go.test,https://me:x/{0}@b.test\n",
    ".cargo/config.toml": '[registries.a]\nindex = "sparse+https://cargo.test/"\n'
    'token = "{0}"\n[build]\njobs = 1\n',
}


def test_the_users_settings_are_passed_less_any_login_that_is_no_secret(home, monkeypatch):
    write_all(home, {place: text.format(INDEX) for place, text in USERS_FILES.items()})
    given = {
        "NPM_TOKEN": INDEX,
        "https_proxy": f"http://me:{INDEX}@proxy.test:2",
        "UV_INDEX_A_PASSWORD": INDEX,
    }
    for name, value in given.items():
        monkeypatch.setenv(name, value)

    def passed(secrets):
        settings = IndexSettings(secrets, "bwrap")
        return "\n".join([*settings.files.values(), *settings.variables.values()])

    without, with_secret = passed({}), passed({"NPM_TOKEN": INDEX})
    for host in ("pip", "two", "three", "uv", "npm", "scope", "yarn", "berry", "a", "b", "go", "cargo"):
        assert f"https://{host}.test" in without
    assert ("http://proxy.test:1" in without, "http://proxy.test:2" in without) == (True, True)
    assert [word for word in (INDEX, "me:", "NPM_TOKEN", "/x", "jobs", "user") if word in without] == []
    assert (with_secret.count(INDEX), with_secret.count("${NPM_TOKEN}")) == (12, 1)


@pytest.mark.parametrize("place", [".config/pip/pip.conf", ".config/uv/uv.toml", ".yarnrc.yml"])
def test_a_malformed_file_of_settings_is_named_and_not_quoted(home, place):
    write_all(home, {place: f"a: [{INDEX}"})
    with pytest.raises(BonsaiError, match=f"{place}: it is malformed; mend it$"):
        IndexSettings({}, "bwrap")


@contextmanager
def private_index(folder):
    """Serves a folder to those who log in, and its `open` part to all."""

    class Handler(SimpleHTTPRequestHandler):
        def do_GET(self):
            if self.path.startswith("/open/") or self.headers["Authorization"] in (
                f"Basic {BASIC}",
                f"Bearer {INDEX}",
            ):
                super().do_GET()
            else:
                self.send_error(401)

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=folder)) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        url, wheel = f"http://127.0.0.1:{server.server_port}", io.BytesIO()
        with zipfile.ZipFile(wheel, "w") as archive:
            archive.writestr("own.py", "")
            archive.writestr("own-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: own\nVersion: 1\n")
            archive.writestr("own-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
            archive.writestr("own-1.dist-info/RECORD", "")
        package = tarball("package", {"package.json": '{"name": "own", "version": "1.0.0"}', "index.js": ""})
        dist = {"tarball": f"{url}/npm/own.tgz", "shasum": hashlib.sha1(package).hexdigest()}
        listing = {"name": "own", "dist-tags": {"latest": "1.0.0"}}
        listing["versions"] = {"1.0.0": {"name": "own", "version": "1.0.0", "dist": dist}}
        files = {"simple/own/own-1-py3-none-any.whl": wheel.getvalue(), "npm/own.tgz": package}
        files |= {
            "npm/own": json.dumps(listing),
            "open/cargo/config.json": json.dumps({"dl": f"{url}/open/cargo/dl"}),
        }
        write_all(folder, files)
        publish_module(folder / "open/go", "own.test/own", "v1.0.0", {"a.go": "package own\n"})
        publish_crate(folder / "open/cargo", "owned", "1.0.0", "")
        try:
            yield url
        finally:
            server.shutdown()


PIP = f"{sys.executable} -m pip install -q --target lib own"
NPMRC = {
    ".npmrc": "registry=http://{host}/npm/\n//{host}/npm/:_authToken=${{INDEX_PASS}}\nupdate-notifier=false\n"
}
CARGO = (
    '[source.crates-io]\nreplace-with = "own"\n[source.own]\nregistry = "sparse+http://{host}/open/cargo/"\n'
)
# The program, the user's files, the setup, and a check of what it installed.
TOOLS = {
    "pip": (
        "sh",
        {".config/pip/pip.conf": "[global]\nindex-url = {login}/simple\n"},
        PIP,
        "test -f lib/own.py",
    ),
    "uv": (
        "uv",
        {".config/uv/uv.toml": '[[index]]\nurl = "{login}/simple"\ndefault = true\n'},
        "uv init -q --bare --name a && echo 'import own' > a.py && uv add -q own",
        "uv run a.py",
    ),
    "npm": (
        "npm",
        NPMRC,
        "echo {} > package.json; npm install own --no-audit",
        "npm ci && node -e 'require(`own`)'",
    ),
    "pnpm": ("pnpm", NPMRC, "echo {} > package.json; pnpm add own", "node -e 'require(`own`)'"),
    "go": (
        "go",
        {".config/go/env": "GOPROXY=http://{host}/open/go\nGONOSUMDB=own.test\n"},
        "go mod init a && go get own.test/own@v1.0.0",
        "go mod download own.test/own",
    ),
    "cargo": (
        "cargo",
        {".cargo/config.toml": CARGO},
        "cargo init --name a && cargo add owned && cargo fetch",
        "cargo fetch",
    ),
}


@pytest.mark.full
@pytest.mark.parametrize("tool", TOOLS)
def test_a_real_tool_installs_from_the_users_own_index(tmp_path, monkeypatch, request, tool):
    program, files, setup, check = TOOLS[tool]
    put_uv_on_path(monkeypatch)
    require(program)
    cache = (
        {"XDG_CACHE_HOME": os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")}
        if tool == "go"
        else {}
    )
    home, project = request.getfixturevalue("home"), new_project(tmp_path / "project")
    with private_index(tmp_path / "index") as url:
        host = url.removeprefix("http://")
        write_all(
            home,
            {
                place: text.format(host=host, login=f"http://me:{INDEX}@{host}")
                for place, text in files.items()
            },
        )
        installing = task(setup=setup, graders=passing(check), mock=script(call("bash", command="ls")))
        if tool not in ("go", "cargo"):
            refused = project.run(installing, env=ENV)
            assert "name that in `secrets`" in refused.stderr
        result = project.run(
            installing | {"secrets": ["INDEX_PASS"]}, flags=["--keep", "all"], env=ENV | cache
        )
    assert result.trial["outcome"] == "passed", result.trial["reasons"]
    assert not leaks(result, folder=project.root)


@pytest.mark.full
def test_setup_sees_a_folder_of_packages_and_certificates_that_the_settings_name(tmp_path, home, monkeypatch):
    put_uv_on_path(monkeypatch)
    with private_index(tmp_path / "index"):
        write_all(home, {"my ca.pem": "made up", ".npmrc": "cafile=~/my ca.pem\n"})
    setup = f"PIP_NO_INDEX=1 {PIP} && cp $(sed -n 's/^cafile=//p' ~/.npmrc) ca.pem"
    installing = task(setup=setup, graders=passing("test -f lib/own.py && grep made ca.pem"))
    env = {"PIP_FIND_LINKS": f"file://{tmp_path}/index/simple/own"}
    assert new_project(tmp_path / "project").run(installing, env=env).outcomes == {"t": "passed"}


@pytest.mark.full
def test_an_index_on_disk_comes_with_the_folder_that_its_pages_link_to(tmp_path, home, monkeypatch):
    put_uv_on_path(monkeypatch)
    with private_index(tmp_path / "index"):
        (wheel,) = (tmp_path / "index/simple/own").glob("*.whl")
    page = f'<a href="../../packages/{wheel.name}">{wheel.name}</a>'
    write_all(tmp_path / "mirror", {"simple/own/index.html": page, "packages/x": "", "private/key": ""})
    wheel.rename(tmp_path / "mirror/packages" / wheel.name)
    setup = f"{PIP} && ! find /bonsai/indexes -name key | grep key"
    installing = task(setup=setup, graders=passing("test -f lib/own.py"))
    env = {"PIP_INDEX_URL": f"file://{tmp_path}/mirror/simple"}
    assert new_project(tmp_path / "project").run(installing, env=env).outcomes == {"t": "passed"}
