"""What can befall a container alone."""

import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from bonsai_eval.core.errors import Fault
from tests.sandbox.support import Sleeper
from tests.support.programs import ENGINE
from tests.support.waiting import until


@pytest.mark.full
def test_a_container_that_the_engine_loses_is_a_fault(choose, open_box):
    box, sleeper = open_box(choose("container")), Sleeper()
    with ThreadPoolExecutor() as threads:
        running = threads.submit(box.sh, str(sleeper))
        until(lambda: sleeper.running)
        subprocess.run([ENGINE, "kill", box.sandbox._backend._name], check=True)
        with pytest.raises(Fault, match="engine"):
            running.result()
    with pytest.raises(Fault, match="engine"):
        box.sh(":")
