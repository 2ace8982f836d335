"""The real command, in a bare environment and under caps."""

import json
import os
import sqlite3
import subprocess
import sys
import tempfile
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from tests.support.model_server import Answer, ModelServer
from tests.support.project import BONSAI, REPOSITORY, Project

CAP_MEBIBYTES = 2048
CAP_SECONDS = 60  # Of CPU. On the clock, five times as long.
_LAUNCHER = Path(__file__).with_name("launcher.py")


@dataclass(frozen=True)
class Call:
    words: Sequence[str]
    stdin: bytes = b""
    answers: Sequence[Answer] = ()  # Those of a model on loopback.


Arrange = Callable[[Project], Call]


@dataclass(frozen=True)
class Ran:
    code: int  # Negative after a signal, as at a time cap.
    seconds: float
    cpu: float
    mebibytes: float  # The largest process's peak.
    stdout: str
    stderr: str
    outcomes: frozenset[str]  # Of the stored trials.
    tool_results: str


def run_capped(arrange: Arrange) -> Ran:
    with tempfile.TemporaryDirectory(prefix="bonsai-limits-") as name:
        project = Project(Path(name, "project"))
        return run_in(project, arrange(project))


def run_in(project: Project, call: Call) -> Ran:
    beside = project.root.parent
    report = beside / "used.json"
    env = {
        "PATH": os.environ["PATH"],
        "HOME": str(beside / "home"),
        "LANG": "C.UTF-8",
        "PYTHONPATH": str(REPOSITORY),
    }
    with ModelServer(*call.answers) as server:
        done = subprocess.run(
            [
                sys.executable,
                "-IS",
                _LAUNCHER,
                report,
                str(CAP_MEBIBYTES),
                str(CAP_SECONDS),
                *BONSAI,
                *call.words,
            ],
            cwd=project.root,
            env=env | server.env,
            input=call.stdin,
            capture_output=True,
            check=True,
        )
    return Ran(
        **json.loads(report.read_text()),
        stdout=done.stdout.decode(),
        stderr=done.stderr.decode(),
        outcomes=frozenset(_stored(project, "SELECT DISTINCT outcome FROM trials")),
        tool_results="\n".join(_stored(project, "SELECT text FROM messages WHERE role = 'tool' LIMIT 100")),
    )


def _stored(project: Project, query: str) -> list[str]:
    values = []
    for path in project.root.glob("target/eval/*/storage/bonsai.db"):
        with closing(sqlite3.connect(path)) as store:
            values += [value for (value,) in store.execute(query)]
    return values
