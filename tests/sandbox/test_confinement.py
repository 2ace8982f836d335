"""What bubblewrap and containers keep from commands."""

import os
import socket
from contextlib import closing

import pytest

from bonsai_eval.sandbox.base import Finished
from bonsai_eval.sandbox.layout import Mount
from tests.sandbox.support import Box, Sleeper, kinds, write
from tests.support.programs import require
from tests.support.waiting import until


@pytest.fixture(scope="module", params=kinds("bwrap", "container"))
def isolation(request, choose):
    return choose(request.param, processes=60)


def test_the_worktree_has_one_path(shared, isolation):
    assert shared.sh("pwd").output.strip() == isolation.root_for(shared.worktree) == "/bonsai/workspace"


def test_commands_have_no_capabilities(shared):
    status = dict(line.split(":", 1) for line in shared.run("cat", "/proc/self/status").output.splitlines())
    assert [int(status[name], 16) for name in ("CapEff", "CapBnd", "NoNewPrivs")] == [0, 0, 1]


def test_the_host_is_out_of_sight(shared, tmp_path):
    paths = [write(tmp_path / "file"), shared.worktree, __file__, "/etc/shadow", "/bin/sh"]
    assert shared.sh('for path; do [ -e "$path" ] && echo "$path"; done', *paths).output == "/bin/sh\n"


def test_hidden_paths_are_masked_in_mounts_and_may_hold_mounts(isolation, choose, open_box, tmp_path):
    project = tmp_path / "project"
    for name in ("shown", "suite/answer", "suite/.venv/tool", "baseline", "home/notes", "out/db"):
        write(project / name, f"{name}\n")
    hidden = [project / "suite", project / "baseline", project / "home", project / "out"]
    confined = choose(isolation.kind, mounts=[project, project / "suite/.venv"], hidden=hidden)
    box = open_box(confined, extra_mounts=[Mount(project, "/agent")])
    read = 'find "$1" -type f | sort | xargs cat'
    assert box.sh(read, project).output == "shown\nsuite/.venv/tool\n"
    assert box.sh(read, "/agent").output == "shown\n"
    assert box.sh('touch "$1/new" || touch /agent/new', project).exit_code != 0


def test_other_trials_are_masked_in_a_mount(isolation, tmp_path):
    box = Box(isolation, tmp_path, extra_mounts=[Mount(tmp_path, "/agent")])
    write(tmp_path / "temp/other/answer")
    write(tmp_path / "shown")
    with closing(box.sandbox):
        assert box.sh("find /agent -type f").output == "/agent/shown\n"


def test_loopback_works_inside(shared, isolation):
    busybox = "busybox" if isolation.kind == "container" else require("busybox")
    shared.sh('echo served >page; "$1" httpd -p 127.0.0.1:8099', busybox)
    assert shared.sh('"$1" wget -qO- http://127.0.0.1:8099/page', busybox).output == "served\n"


@pytest.mark.parametrize(("network", "reached"), [("deny", False), ("allow", True)])
def test_the_hosts_listener_is_reached_only_if_allowed(choose, open_box, network, reached):
    box = open_box(choose("bwrap"), network=network)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        finished = box.run("bash", "-c", f"echo >/dev/tcp/127.0.0.1/{listener.getsockname()[1]}")
    assert (finished.exit_code == 0) is reached


def test_a_denied_network_has_only_loopback(shared):
    assert shared.sh("tail -n +2 /proc/net/route").output == ""
    assert "lo:" in shared.run("cat", "/proc/net/dev").output


def test_a_mounted_socket_is_reached(choose, open_box, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    box = open_box(choose("bwrap"), extra_mounts=[Mount(tmp_path / "gate", "/run/gate")])
    with socket.create_server("gate", family=socket.AF_UNIX) as listener:
        code = "import socket; s = socket.socket(socket.AF_UNIX); s.connect('/run/gate'); s.send(b'hi')"
        assert box.run("python3", "-c", code) == Finished(0, "")
        with listener.accept()[0] as connection:
            assert connection.recv(2) == b"hi"


def test_killing_everything_inside_is_no_fault_and_no_escape(box):
    assert box.run("readlink", "/proc/self/ns/pid").output.strip() not in (
        "",
        os.readlink("/proc/self/ns/pid"),
    )
    before, after = Sleeper(), Sleeper()
    box.sh(f"{before} &")
    box.sh("kill -9 1; kill -STOP 1; kill -INT 1; kill -9 -1")
    until(lambda: not before.running)
    assert box.sh(f"setsid {after} & echo alive") == Finished(0, "alive\n")
    until(lambda: after.running)
    box.sandbox.close()
    assert not after.running


def test_processes_are_limited(box, isolation):
    obtained = isolation.describe()["limits"]["processes"]
    assert obtained == 60 or (obtained is None and isolation.kind == "container")  # It needs cgroup v2.
    spawn = "for i in $(seq $1); do sleep $2 & done; sleep 0.3; echo all started; wait"
    assert box.sh(spawn, 20, 0.3) == Finished(0, "all started\n")
    finished = box.sh(spawn, 100, 1)
    assert (finished == Finished(0, "all started\n")) is (obtained is None)


def test_under_bwrap_no_command_can_open_the_memory_of_process_1(choose, open_box):
    box = open_box(choose("bwrap"))
    assert box.sh("exec 3</proc/$$/mem").exit_code == 0
    assert box.sh("exec 3</proc/1/mem").exit_code != 0
