"""Installing, starting and checking each runner."""

import json
import math
import os
import shlex
import shutil
import sqlite3
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from job import VARIANTS

HERE = Path(__file__).resolve().parent
TOOLS = HERE.parent / ".tools" / "bench"
UV = (sys.executable, "-m", "uv", "--quiet")
QUIET = ["DO_NOT_TRACK", "PYDANTIC_AI_NO_VERSION_CHECK", "PYDANTIC_AI_NO_BANNER"]
QUIET += [f"PROMPTFOO_DISABLE_{what}" for what in ("TELEMETRY", "UPDATE", "SHARING", "REMOTE_GENERATION")]
# Some peers report even that their telemetry is off, so all run without a network.
OFFLINE = ["unshare", "--map-root-user", "--net"]


@dataclass(frozen=True)
class Measurement:
    seconds: float
    cpu_seconds: float = math.nan  # Of all its processes.
    megabytes: float = 0  # Of the largest process.
    output_bytes: int = 0
    once: float = 0  # Seconds of the run that are not in `seconds`.


@dataclass(frozen=True)
class Runner:
    name: str
    command: Callable[[], list[str]]
    passed: Callable[[Path], int]  # According to the runner's own record.
    start_up: Callable[[], list[str]] = list


@cache
def environment(name: str, *requirements: str) -> Path:
    """Every runner, ours too, is installed the same way: not editable, with its bytecode compiled."""
    folder = TOOLS / name
    subprocess.run([*UV, "venv", "--allow-existing", "--python", sys.executable, folder], check=True)
    install = ("pip", "install", "--compile-bytecode", "--reinstall-package", "bonsai-eval")
    subprocess.run([*UV, *install, "--python", folder, *requirements], check=True)
    return folder / "bin"


def installed_bonsai() -> str:
    return str(
        environment("bonsai", str(HERE.parent), "--constraint", str(HERE.parent / "requirements-dev.txt"))
        / "bonsai"
    )


def _pydantic() -> str:
    return str(environment("pydantic", "pydantic-evals==2.82.0", "pydantic-ai-slim==2.82.0") / "python")


def _passed_in_store(folder: Path) -> int:
    (passed,) = _passed_in_stores(folder)
    return passed


def _passed_by_each_variant(folder: Path) -> int:
    passed = list(_passed_in_stores(folder))
    return min(passed) if len(passed) == len(VARIANTS) else 0


def _passed_in_stores(folder: Path) -> Iterator[int]:
    for path in folder.glob("out/*/storage/bonsai.db"):
        with closing(sqlite3.connect(path)) as store:
            yield store.execute("SELECT count(*) FROM trials WHERE outcome = 'passed'").fetchone()[0]


def _passed_on_stdout(folder: Path) -> int:
    return int((folder / "stdout").read_text())


def _neighbour(program: str) -> Path:
    if found := shutil.which(program):
        return Path(found)
    sys.exit(f"{program} is not on PATH; run this through `make bench`, which installs it")


def _inspect() -> list[str]:
    python = environment("inspect", "inspect-ai==0.3.298") / "python"
    return [*OFFLINE, str(python), str(HERE / "peers/inspect_job.py")]


def _promptfoo() -> list[str]:
    start = [*OFFLINE, str(_neighbour("node")), str(_neighbour("promptfoo")), "eval", "-j", "32"]
    saving_nothing = ["--no-write", "--no-cache", "--no-table", "--no-progress-bar", "--no-share"]
    return [*start, "-c", str(HERE / "peers/promptfoo_job.cjs"), "-o", "out/report.json", *saving_nothing]


BONSAI = Runner(
    "bonsai",
    lambda: [installed_bonsai(), "eval", "--suite", "suite.toml", "--out", "out"],
    _passed_in_store,
    lambda: [installed_bonsai(), "--help"],
)
EXPERIMENT = Runner(
    f"bonsai, {len(VARIANTS)} variants together",
    lambda: [*BONSAI.command(), *(f"--agent={name}" for name in VARIANTS)],
    _passed_by_each_variant,
)
APART = Runner(
    f"bonsai, {len(VARIANTS)} variants apart",
    lambda: [
        "sh",
        "-ec",
        f"for name in {' '.join(VARIANTS)}; do {shlex.join(BONSAI.command())} --agent=$name; done",
    ],
    _passed_by_each_variant,
)
PYDANTIC = Runner(
    "pydantic-evals",
    lambda: [*OFFLINE, _pydantic(), str(HERE / "peers/pydantic_job.py")],
    _passed_on_stdout,
    lambda: [*OFFLINE, _pydantic(), "-c", "import pydantic_evals, pydantic_ai.models.function"],
)
INSPECT = Runner("Inspect", _inspect, _passed_on_stdout)
PROMPTFOO = Runner(
    "promptfoo",
    _promptfoo,
    lambda folder: json.loads((folder / "out/report.json").read_text())["results"]["stats"]["successes"],
)


def measure(command: list[str], folder: Path, variables: dict[str, str] | None = None) -> Measurement:
    """The whole process, in a bare environment."""
    for name in ("home", "tmp", "out"):
        (folder / name).mkdir()
    env = {
        "PATH": "/usr/local/bin:/usr/bin:/bin",
        "LANG": "C.UTF-8",
        **dict.fromkeys(QUIET, "1"),
        **(variables or {}),
    }
    env |= {"HOME": str(folder / "home"), "TMPDIR": str(folder / "tmp")}
    env["DOCKER_HOST"] = f"unix://{folder}/docker.sock"  # No runner may use the machine's own daemon.
    with (folder / "stdout").open("w") as stdout, (folder / "stderr").open("w") as stderr:
        started = time.perf_counter()
        process = subprocess.Popen(command, cwd=folder, env=env, stdout=stdout, stderr=stderr)
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - started
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode:
        sys.exit(f"{' '.join(command)} failed:\n{(folder / 'stderr').read_text()[-2000:]}")
    written = sum(path.stat().st_size for path in (folder / "out").rglob("*") if path.is_file())
    megabytes = usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
    return Measurement(seconds, usage.ru_utime + usage.ru_stime, megabytes, written)
