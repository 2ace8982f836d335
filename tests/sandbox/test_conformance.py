"""What every kind of sandbox does alike."""

import os
import pickle
import signal
import subprocess
import sys
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from bonsai_eval.core.cancel import CancelToken
from bonsai_eval.core.errors import Fault
from bonsai_eval.sandbox.base import Finished
from bonsai_eval.sandbox.layout import Seed, fill_seed
from tests.sandbox.support import Sleeper, kinds, write
from tests.support.project import REPOSITORY
from tests.support.waiting import until

linux = pytest.mark.skipif(sys.platform != "linux", reason="setsid children are followed only on Linux")


def test_output_is_interleaved_or_split(shared):
    script = "echo a; echo b >&2; printf c; exit 3"
    assert shared.sh(script) == Finished(3, "a\nb\nc")
    assert shared.sh(script, split_stderr=True) == Finished(3, "a\nc", "b\n")


def test_arguments_folder_and_variables_arrive_as_given(shared):
    (shared.worktree / "é d").mkdir()
    finished = shared.sh('pwd; echo "$1|$X"', "$(a) 'b'", cwd="é d", env={"X": "1 $HOME\n2"})
    assert finished.output == f"{shared.sandbox.root}/é d\n$(a) 'b'|1 $HOME\n2\n"


def test_stdin_is_fed_while_output_is_read(shared):
    assert shared.run("cat", stdin=b"x" * 10**6, max_output=10**6) == Finished(0, "x" * 10**6)
    assert shared.run("true", stdin=b"x" * 10**6).exit_code == 0
    assert shared.run("cat") == Finished(0, "")


def test_a_command_that_cannot_start_has_an_exit_code(shared):
    missing = shared.run("no-such-program")
    assert (missing.exit_code, "not found" in missing.output) == (127, True)
    assert shared.run("true", cwd="no-such-folder").exit_code == 126
    assert shared.run("echo", "a\0b").exit_code == 126
    assert shared.run("echo", "\ud800").exit_code == 126
    assert shared.run("echo", "x" * 3_000_000).exit_code == 126


def test_signals_are_as_a_shell_expects(shared):
    assert shared.sh("kill -TERM $$") == Finished(143, "")
    assert shared.sh("yes | head -n 1") == Finished(0, "y\n")


def test_bytes_that_are_not_utf8_are_replaced(shared):
    assert shared.sh(r"printf 'a\377b\001'").output == "a\ufffdb\x01"


@pytest.mark.parametrize("size", [5_000_000, pytest.param(500_000_000, marks=pytest.mark.full)])
def test_a_flood_keeps_head_and_tail_in_bounded_memory(shared, size):
    tracemalloc.start()
    finished = shared.sh(f"printf head; head -c {size} /dev/zero; printf tail", max_output=8)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert finished == Finished(
        0, f"head\n[... {size} bytes cut ...]\ntail", truncated=True, output_truncated=True
    )
    assert peak < 4_000_000


def test_the_whole_stdout_can_go_to_a_file(shared, tmp_path):
    shared.sh("seq 1000; echo no >&2", max_output=10, split_stderr=True, stdout_to=tmp_path / "all")
    assert (tmp_path / "all").read_text().split() == [str(number) for number in range(1, 1001)]


def test_a_full_disk_is_a_fault(shared):
    if not os.path.exists("/dev/full"):
        pytest.skip("no /dev/full")
    with pytest.raises(Fault, match="No space"):
        shared.sh("echo hi", stdout_to=Path("/dev/full"))


def test_commands_run_side_by_side(shared):
    script = 'touch "met$1"; until [ -e met0 -a -e met1 -a -e met2 ]; do sleep 0.02; done; echo "$1"'
    with ThreadPoolExecutor(3) as pool:
        assert [done.output for done in pool.map(shared.sh, [script] * 3, range(3))] == ["0\n", "1\n", "2\n"]


@linux
def test_a_timeout_ends_that_commands_children_and_no_others(box, isolation):
    server, child = Sleeper(), Sleeper()
    box.sh(f"{server} &")
    script = f"echo hi; {child} & setsid {child} & (env -i setsid {child} &); wait"
    finished = box.sh(script, timeout=2 if isolation.kind == "container" else 0.5)
    assert finished == Finished(None, "hi\n", timed_out=True)
    assert (child.running, server.running) == (0, 1)


def test_a_command_that_times_out_as_it_starts_is_ended(shared):
    child = Sleeper()
    assert shared.run(*child.text.split(), timeout=0).timed_out
    assert not child.running


def test_cancelling_ends_the_command(shared):
    child, cancel = Sleeper(), CancelToken()
    with ThreadPoolExecutor(1) as pool:
        future = pool.submit(shared.sh, f"echo hi; {child} & wait", cancel=cancel)
        until(lambda: child.running)
        cancel.cancel("scripted")
    assert future.result() == Finished(None, "hi\n", cancelled=True)
    assert not child.running


def test_a_server_outlives_its_command_and_its_thread_and_can_still_print(box):
    server = "until [ -e go ]; do sleep 0.02; done; seq 100000 && seq 100000 >&2 && touch $1"
    thread = threading.Thread(target=box.sh, args=[f"({server}) &", "one"])
    thread.start()
    thread.join()
    assert box.sh(server, "two", background=True, timeout=30).exit_code is None
    assert box.sh("touch go; until [ -e one -a -e two ]; do sleep 0.02; done").exit_code == 0


@linux
def test_closing_leaves_nothing(box):
    child = Sleeper()
    box.sh(f'setsid {child} & mkdir -p ~/a/b "$TMPDIR/c"; chmod 0 ~/a/b ~/a')
    with ThreadPoolExecutor(1) as pool:
        future = pool.submit(box.sh, f"{child}; echo survived")
        until(lambda: child.running == 2)
        box.sandbox.close()
        assert not child.running
    assert future.result().exit_code != 0
    assert list(box.temp.iterdir()) == [box.worktree]
    assert box.sh("touch late").cancelled


def test_an_unused_sandbox_creates_nothing(box):
    assert list(box.temp.iterdir()) == [box.worktree]


RUNNER = """
import pickle, sys, time
from pathlib import Path
from bonsai_eval.sandbox.layout import Seed, fill_seed
from tests.sandbox.support import Box, write
box = Box(pickle.load(sys.stdin.buffer), Path(sys.argv[1]))
try:
    box.sh(sys.argv[2])
    print("started", flush=True)
    time.sleep(300)
except KeyboardInterrupt:
    print("interrupted", flush=True)
    time.sleep(300)
"""


@linux
def test_ctrl_c_spares_commands_and_killing_the_runner_ends_them(isolation, tmp_path):
    child = Sleeper()
    argv = [sys.executable, "-c", RUNNER, tmp_path, f"{child} & setsid {child} &"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(argv, cwd=REPOSITORY, start_new_session=True, **pipes) as runner:
        try:
            runner.stdin.write(pickle.dumps(isolation))
            runner.stdin.close()
            assert runner.stdout.readline() == b"started\n"
            until(lambda: child.running == 2)
            os.killpg(runner.pid, signal.SIGINT)
            assert runner.stdout.readline() == b"interrupted\n"
            assert child.running == 2
        finally:
            runner.kill()
    until(lambda: not child.running)


@linux
def test_killing_the_parent_is_no_fault_and_no_escape(box):
    child = Sleeper()
    assert not box.sh(f"setsid {child} & kill -9 $PPID").timed_out
    until(lambda: box.sh("echo again") == Finished(0, "again\n"))
    box.sandbox.close()
    assert not child.running


def test_sandboxes_share_no_state(isolation, open_box):
    first, second = open_box(isolation), open_box(isolation)
    first.sh('touch ~/left "$TMPDIR/left" "$1/left" left', first.sandbox.scratch_inside)
    look = 'ls -A ~ "$TMPDIR" "$1" . | grep -c left'
    assert first.sh(look, first.sandbox.scratch_inside).output == "4\n"
    assert second.sh(look, second.sandbox.scratch_inside).output == "0\n"
    assert (first.sandbox.scratch / "left").exists()
    assert (first.worktree / "left").stat().st_uid == os.getuid()


def test_programs_are_looked_up_as_commands_would(isolation):
    assert isolation.has_program("sh") and isolation.has_program("/bin/sh")
    assert not isolation.has_program("no-such-program") and not isolation.has_program("/bin/no-such")


@pytest.mark.parametrize("kind", kinds("none", "bwrap", "container"))
def test_the_runners_variables_stay_outside(kind, choose, open_box, monkeypatch):
    for name in ("ANTHROPIC_API_KEY", "ANYTHING", "HTTPS_PROXY"):
        monkeypatch.setenv(name, "http://me:made-up-key@localhost")
    # A rootless container's network needs /dev/net/tun, which test machines often deny.
    network = "deny" if kind == "container" else "allow"
    output = open_box(choose(kind), network=network).sh("env; cat /proc/$PPID/environ").output
    assert "HOME=" in output and "made-up-key" not in output


@linux
@pytest.mark.parametrize("kind", kinds("none", "bwrap", "container"))
def test_memory_and_file_size_are_limited(kind, choose, open_box):
    isolation = choose(kind, memory_mb=100, file_size_mb=1)
    assert isolation.describe()["limits"].items() >= {"memory_mb": 100, "file_size_mb": 1}.items()
    box = open_box(isolation)
    assert box.sh("head -c 1000000 /dev/zero >small && dd if=small of=/dev/null bs=20M").exit_code == 0
    assert box.sh("head -c 1100000 /dev/zero >large").exit_code != 0
    assert box.sh("dd if=small of=/dev/null bs=200M").exit_code != 0


def test_a_seed_can_be_replaced_but_not_changed(isolation, open_box, tmp_path):
    seed = Seed(tmp_path / "seed", {"CACHE": "cache"}, {"OFFLINE": "yes"})
    seed.folder.mkdir()
    fill_seed(seed.folder, {"cache/file": write(tmp_path / "source", "good\n")})
    spoil = 'echo bad >"$CACHE/file"; chmod 0 "$CACHE/file"; rm -f "$CACHE/file"; echo own >"$CACHE/file"'
    for _ in range(2):
        box = open_box(isolation, seeds=[seed])
        assert box.sh('echo "$OFFLINE"; cat "$CACHE/file"').output == "yes\ngood\n"
        box.sh(spoil)
        assert box.sh('cat "$CACHE/file"').output == "own\n"
    assert (tmp_path / "source").read_text() == "good\n"
