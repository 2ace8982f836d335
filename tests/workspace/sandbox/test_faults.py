"""What the machine lacks or loses is not held against the agent."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from bonsai_eval.core.errors import Fault
from tests.workspace.sandbox.support import Sleeper, eventually, kinds


def test_a_link_to_a_shown_program_is_missing_unless_it_is_shown_too(choose, open_box, tmp_path):
    link = tmp_path / "venv/bin/python"
    link.parent.mkdir(parents=True)
    link.symlink_to(os.path.realpath(sys.executable))
    for mounts, code in (([], 127), ([link.parent], 0)):
        isolation = choose("bwrap", mounts=mounts)
        assert open_box(isolation).run(str(link), "-c", "").exit_code == code
        assert isolation.has_program(str(link)) == (code == 0)


@pytest.mark.parametrize("kind", kinds("container"))
def test_a_container_that_the_engine_loses_is_a_fault(choose, open_box, kind):
    box, sleeper = open_box(choose(kind)), Sleeper()
    with ThreadPoolExecutor() as threads:
        running = threads.submit(box.sh, str(sleeper))
        eventually(lambda: sleeper.running)
        subprocess.run(["podman", "rm", "--force", "--time=0", box.sandbox._backend._name], check=True)
        with pytest.raises(Fault, match="engine"):
            running.result()
    with pytest.raises(Fault, match="engine"):
        box.sh(":")
