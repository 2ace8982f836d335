"""Harbor tasks, written into a project."""

import os
import shutil

from tests.support.programs import unavailable
from tests.support.project import REPOSITORY

OFFLINE = '[environment]\nnetwork_mode = "no-network"\n'
GREET = "echo hello > /app/greeting.txt"
GREETED = "grep -qx hello /app/greeting.txt"
# A server on the sandbox's own loopback, and what finds it there.
SERVE = "python3 -m http.server --bind 127.0.0.1 8123"
SERVED = """python3 -c "
import time, urllib.request
for _ in range(300):
    try: exit(urllib.request.urlopen('http://127.0.0.1:8123').status != 200)
    except OSError: time.sleep(0.1)
exit(1)" """


def rewarding(condition):
    return f"if {condition}\nthen echo 1; else echo 0; fi > /logs/verifier/reward.txt"


def harbor_task(project, name, solve=GREET, test=None, config=OFFLINE, files=(), instruction="Greet.\n"):
    files = {
        "task.toml": f'schema_version = "1.4"\n{config}',
        "instruction.md": instruction,
        "solution/solve.sh": solve and f"#!/bin/sh\n{solve}\n",
        "tests/test.sh": f"#!/bin/sh\n{test or rewarding(GREETED)}\n",
        **dict(files),
    }
    for path, content in files.items():
        if content is not None:
            project.write(f"tasks/{name}/{path}", content).chmod(
                0o755 if path == "solution/solve.sh" else 0o644
            )
    (project.root / "tasks" / name / "environment").mkdir(exist_ok=True)


def harbor_python():
    """The interpreter of Harbor's own environment."""
    program = shutil.which("harbor", path=f"{REPOSITORY}/.tools/bin") or unavailable("Harbor")
    return os.path.join(os.path.dirname(os.path.realpath(program)), "python")
