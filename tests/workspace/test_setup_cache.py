"""The cache of `setup`. Each setup here writes a random stamp, which shows whether it ran again."""

import os
import signal
import socket
import sys

import pytest

from bonsai_eval.workspace.caches import setups
from bonsai_eval.workspace.snapshot import Snapshot
from tests.support.history import History
from tests.support.programs import require
from tests.support.project import call, script, task
from tests.support.waiting import until

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux can trace a command")

STAMP = "od -An -N8 -tx8 /dev/urandom > stamp"
FILES = {"deps.lock": "1\n", "src/code.txt": "one\n", "tools/readme": ""}


@pytest.fixture(autouse=True)
def cache(monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return tmp_path / "cache/bonsai/setups"


def showing(id, setup, shown="cat made", **keys):
    line = f'echo "<$(cat stamp)|$({shown})>" | tr -d " \\n"; false'
    keys = keys if "fixture" in keys else {"cache_setup": True} | keys
    return task(id, setup=f"{STAMP}; {setup}", graders=[{"type": "test-pass", "command": line}], **keys)


def seen(result):
    """Each task's stamp, and what it showed."""
    details = {id: trial["graders"][0]["details"] for id, trial in result.trials.items()}
    return {id: tuple(text.rpartition("<")[2].partition(">")[0].split("|")) for id, text in details.items()}


# A setup, a later commit that it must notice, and what it makes before and after.
NOTICED = {
    "lock": ("cp deps.lock made", {"deps.lock": "2\n"}, "1", "2"),
    "copy": ("cp -r src build; cat build/* > made", {"src/code.txt": "two\n"}, "one", "two"),
    "move": ("mv src moved; ln -s moved/code.txt made", {"src/code.txt": "two\n"}, "one", "two"),
    "list": ("echo src/* > made", {"src/new": ""}, "src/code.txt", "src/code.txtsrc/new"),
    "probe": ("test -f tools/generate; echo $? > made", {"tools/generate": ""}, "1", "0"),
    "dangling": ("ln -s tools/new l; test -f l; echo $? > made", {"tools/new": ""}, "1", "0"),
    "absent": ("ln -s tools l; test -f l/a/b; echo $? > made", {"tools/a/b": ""}, "1", "0"),
    "size": ("stat -c %s src/code.txt > made", {"src/code.txt": "three\n"}, "4", "6"),
    "link": ("ln -s src l; (cd tools; cat ../l/code.txt) > made", {"src/code.txt": "two\n"}, "one", "two"),
    "append": ("echo 2 >> src/code.txt; ln -s src/code.txt made", {"src/code.txt": "two\n"}, "one2", "two2"),
}


@pytest.mark.parametrize("sandbox", ["none", pytest.param("bwrap", marks=pytest.mark.full)])
def test_a_result_is_shared_by_commits_that_differ_only_in_what_setup_never_looked_at(project, sandbox):
    if sandbox == "bwrap":
        require("bwrap")
    history, tasks = History(project.root / "repo"), []
    first = history.commit(FILES)
    unrelated = history.commit({"docs/new.md": ""})
    for name, (setup, change, _, _) in NOTICED.items():
        history.git("checkout", "-q", first)
        for id, rev in (("first", first), ("unrelated", unrelated), ("noticed", history.commit(change))):
            tasks.append(showing(f"{name}-{id}", setup, fixture={"git": "repo", "rev": rev}))
    source = {"git": "repo", "rev": history.commit({"src/code.txt": "own\n", "src/added": ""})}
    tasks.append(showing("source", NOTICED["lock"][0], "cat src/code.txt", fixture=source))
    found = seen(project.run(*tasks, flags=["--sandbox", sandbox]))
    for name, (_, _, before, after) in NOTICED.items():
        assert found[f"{name}-unrelated"] == found[f"{name}-first"]
        assert (found[f"{name}-first"][1], found[f"{name}-noticed"][1]) == (before, after)
    assert found["source"] == (found["lock-first"][0], "own")


@pytest.mark.full
def test_by_default_what_may_differ_tomorrow_is_made_again(project):
    history = History(project.root / "repo")
    with socket.create_server(("127.0.0.1", 0)) as server:
        code = f"import socket; socket.create_connection({server.getsockname()})"
        commit = {"git": "repo", "rev": history.commit({"fetch.py": code, "pip.py": code})}
        fetch, install = (f"{sys.executable} -S {words} > made" for words in ("fetch.py", "-m pip"))
        tasks = [
            showing("folder", "touch -d yesterday made", fixture="fixture"),
            showing("date", "date > made", fixture=commit),
            showing("fetch", fetch, fixture=commit),
            showing("install", install, fixture=commit),
            showing("forced", fetch, fixture=commit, cache_setup=True),
        ]
        first, second = (seen(project.run(*tasks, flags=["--sandbox", "none"])) for _ in range(2))
    assert {id for id in first if first[id][0] == second[id][0]} == {"install", "forced"}


def test_a_run_says_when_it_waits_for_setup(project):
    runs = [project.run(showing("a", "touch made"), flags=["--sandbox", "none"]) for _ in range(2)]
    assert [run.stderr.count("Running `setup`") for run in runs] == [1, 0]


def test_a_folders_setup_is_cached_only_if_it_installs_pinned_versions(nursery):
    pins = "\ufeff# Tools\r\npytest==8.3.5  # via a\r\n\r\nb[c]==1.0; python_version < '4'\r\n"
    loose = {"range.txt": "a==1\nb>=1", "any.txt": "a==1.*", "own.txt": "-e .", "nested.txt": "-r range.txt"}
    nursery.write({"pins.txt": pins, "web/package-lock.json": "{}", "web/uv.lock": "", **loose})
    fixture = Snapshot.load(nursery.seed().folder)
    locked = [
        "python3 -m venv .venv && . .venv/bin/activate && pip install -q -r pins.txt six==1.16.0",
        *("cd web && npm install --no-audit", "cd web; uv sync --all-extras; uv pip install -r ../pins.txt"),
        "npm ci --no-audit",
        "cd web && pnpm install --frozen-lockfile\ncd ..; go mod download\n",
        "python3 -m venv .venv && .venv/bin/pip install -q --require-hashes -r requirements.txt",
        *("uv sync --locked", "cargo fetch --locked", "yarn --immutable"),
    ]
    others = [
        *(f"pip install -r {name}" for name in loose),
        *("pip install six", "pip install -e .", "pip install -U -r pins.txt", "cd web; uv sync --upgrade"),
        *("cd web; npm install left-pad", "cd web; npm install --no-package-lock", "cd web; cd ..; uv sync"),
        *("cd web; uv install", "cd web; cargo install", "source seed.sh"),
        *("npm install", "npm ci && npm run seed", "npm ci --tag=$(date)", "npm ci & ./serve", "uv sync"),
        *("pip install -r requirements.txt", "go mod download a@latest", "yarn seed --frozen-lockfile"),
    ]
    cached = [each for each in locked + others if setups.only_installs_pinned(each, fixture)]
    assert cached == locked


@pytest.mark.full
def test_a_changed_tool_secret_or_index_runs_it_again_and_clean_removes_it(project, cache):
    require("bwrap")
    tool = project.write("../tools/tool", "#!/bin/sh\necho old\n").resolve()
    tool.chmod(0o755)
    env = {"PATH": f"{tool.parent}:{os.environ['PATH']}", "TOKEN": "made-up-token-1"}

    def run(more=None, **keys):
        each = showing("t", "tool > made; echo $TOKEN > login", secrets=["TOKEN"], **keys)
        return seen(project.run(each, env=env | (more or {})))["t"]

    first = run()
    assert run() == first
    assert run({"TOKEN": "made-up-token-2"}) != first
    assert run({"PIP_INDEX_URL": "http://127.0.0.1:9/simple"}) != first
    assert run(cache_setup=False) != first
    assert not any(b"made-up-token" in file.read_bytes() for file in cache.rglob("*") if file.is_file())
    for pack in cache.glob("*/pack"):
        pack.write_bytes(pack.read_bytes().replace(b"old", b"bad"))
    assert run()[1] == "old"
    tool.write_text("#!/bin/sh\necho new\n")
    assert run()[1] == "new"
    assert project.bonsai("eval", "clean").code == 0
    assert not list(cache.glob("*/"))


@pytest.mark.full
def test_neither_an_agent_nor_a_killed_or_concurrent_run_spoils_it(project, cache):
    require("bwrap")
    gate = project.write("../gate/file", "").resolve()
    slow = f"echo half > made; until test -e '{gate.parent}/open'; do sleep 0.1; done; echo whole > made"
    spoil = script(call("bash", command=f"echo spoilt > made; rm -rf '{cache}'/*"))
    flags = ["eval", "--suite", "suite.toml", "--json"]
    project.suite(showing("t", slow, mock=spoil, autonomy="yolo"), showing("u", slow), mounts=["../gate"])
    killed = project.start(*flags)
    until(lambda: list(project.root.glob("target/eval/*/tmp-*/states/forks/*/work/made")))
    os.kill(killed.pid, signal.SIGKILL)
    killed.communicate()
    project.write("../gate/open", "")
    both = [seen(project.finish(process, 60)) for process in [project.start(*flags), project.start(*flags)]]
    assert both[0] == both[1] == seen(project.bonsai(*flags))
    assert (both[0]["t"][1], both[0]["u"][1]) == ("spoilt", "whole")


@pytest.mark.full
def test_a_setup_that_changes_the_machine_or_cannot_be_traced_runs_every_time(project):
    debugger = f"{sys.executable} -c 'import ctypes; print(ctypes.CDLL(None).ptrace(0, 0, 0, 0))' > made"
    tasks = showing("outside", f"echo >> '{project.root}/count'"), showing("debugger", debugger)
    first, second = (seen(project.run(*tasks, flags=["--sandbox", "none"])) for _ in range(2))
    assert (project.root / "count").read_text() == "\n\n"
    assert first["debugger"] != second["debugger"]
    assert first["debugger"][1] == "0"


@pytest.mark.full
def test_a_setup_that_fails_by_itself_runs_once(project):
    failing = showing("t", f"echo >> '{project.root}/count'; echo no such package; exit 3")
    assert "no such package" in project.run(failing, flags=["--sandbox", "none"]).stderr
    assert (project.root / "count").read_text() == "\n"


@pytest.mark.full
def test_tracing_does_not_change_what_setup_makes(project):
    require("cc")
    project.write("fixture/a.c", "int main() { return 0; }")
    sanitizer = showing("sanitizer", "cc -fsanitize=leak a.c && ./a.out; echo $? > made")
    wary = showing("wary", "awk '/TracerPid/ { print $2; exit $2 != 0 }' /proc/self/status > made")
    assert [made for _, made in seen(project.run(sanitizer, wary)).values()] == ["0", "0"]


@pytest.mark.full
@pytest.mark.parametrize("sandbox", ["none", "bwrap"])
def test_a_cached_editable_install_runs_the_trials_own_code(project, sandbox):
    if sandbox == "bwrap":
        require("bwrap")
    history = History(project.root / "repo")
    commits = [history.commit({"src/own.py": f"print({number})"}) for number in (1, 22)]
    setup = (
        'python3 -m venv --without-pip .venv && echo "$PWD/src" > "$(echo .venv/lib/*/site-packages)/own.pth"'
    )
    found = []
    for rev, mock in ((commits[0], {}), (commits[1], {}), (commits[1], {"patch": {"rev": commits[0]}})):
        each = showing(
            "t", setup, ".venv/bin/python -c 'import own'", fixture={"git": "repo", "rev": rev}, mock=mock
        )
        found.append(seen(project.run(each, flags=["--sandbox", sandbox]))["t"])
    assert found == [(found[0][0], number) for number in ("1", "22", "1")]


@pytest.mark.full
def test_its_size_and_age_are_bounded(project, cache, monkeypatch):
    import bonsai_eval

    monkeypatch.setattr(setups, "MAX_BYTES", 3 * 2**20)
    made = [f"head -c {2**20 + n} /dev/urandom > made" for n in range(6)]
    tasks = [task(f"t{n}", setup=setup, cache_setup=True) for n, setup in enumerate(made)]
    bonsai_eval.run_suite(project.suite(*tasks), out=project.root / "out")
    kept = set(cache.glob("*/"))
    assert len(kept) == 2
    monkeypatch.setattr(setups, "MAX_AGE_SECS", 0)
    bonsai_eval.run_suite(project.suite(*tasks[-2:]), out=project.root / "out")
    assert kept.isdisjoint(cache.glob("*/"))
