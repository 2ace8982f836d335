"""Installing, starting and checking each runner."""

import os
import sqlite3
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from functools import cache
from pathlib import Path

HERE = Path(__file__).resolve().parent
TOOLS = HERE.parent / ".tools" / "bench"
UV = (sys.executable, "-m", "uv", "--quiet")
NO_PHONING_HOME = dict.fromkeys(
    ("DO_NOT_TRACK", "PYDANTIC_AI_NO_VERSION_CHECK", "PYDANTIC_AI_NO_BANNER"), "1"
)


@dataclass(frozen=True)
class Measurement:
    seconds: float
    megabytes: float  # Of the largest process.
    output_bytes: int


@dataclass(frozen=True)
class Runner:
    name: str
    command: Callable[[], list[str]]
    start_up: Callable[[], list[str]]
    passed: Callable[[Path], int]  # According to the runner's own record.


@cache
def environment(name: str, *requirements: str) -> Path:
    """Every runner, ours too, is installed the same way: not editable, with its bytecode compiled."""
    folder = TOOLS / name
    subprocess.run([*UV, "venv", "--allow-existing", "--python", sys.executable, folder], check=True)
    install = ("pip", "install", "--compile-bytecode", "--reinstall-package", "bonsai-eval")
    subprocess.run([*UV, *install, "--python", folder, *requirements], check=True)
    return folder / "bin"


def _bonsai() -> str:
    return str(
        environment("bonsai", str(HERE.parent), "--constraint", str(HERE.parent / "requirements-dev.txt"))
        / "bonsai"
    )


def _pydantic() -> str:
    return str(environment("pydantic", "pydantic-evals==2.82.0", "pydantic-ai-slim==2.82.0") / "python")


def _passed_in_store(folder: Path) -> int:
    (path,) = folder.glob("out/*/storage/bonsai.db")
    with closing(sqlite3.connect(path)) as store:
        return store.execute("SELECT count(*) FROM trials WHERE outcome = 'passed'").fetchone()[0]


BONSAI = Runner(
    "bonsai",
    lambda: [_bonsai(), "eval", "--suite", "suite.toml", "--out", "out"],
    lambda: [_bonsai(), "--help"],
    _passed_in_store,
)
PYDANTIC = Runner(
    "pydantic-evals",
    lambda: [_pydantic(), str(HERE / "peers/pydantic_job.py")],
    lambda: [_pydantic(), "-c", "import pydantic_evals, pydantic_ai.models.function"],
    lambda folder: int((folder / "stdout").read_text()),
)


def measure(command: list[str], folder: Path) -> Measurement:
    """The whole process, in a bare environment."""
    for name in ("home", "tmp", "out"):
        (folder / name).mkdir()
    env = {"PATH": "/usr/local/bin:/usr/bin:/bin", "LANG": "C.UTF-8", **NO_PHONING_HOME}
    env |= {"HOME": str(folder / "home"), "TMPDIR": str(folder / "tmp")}
    with (folder / "stdout").open("w") as stdout, (folder / "stderr").open("w") as stderr:
        started = time.perf_counter()
        process = subprocess.Popen(command, cwd=folder, env=env, stdout=stdout, stderr=stderr)
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - started
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode:
        sys.exit(f"{' '.join(command)} failed:\n{(folder / 'stderr').read_text()[-2000:]}")
    written = sum(path.stat().st_size for path in (folder / "out").rglob("*") if path.is_file())
    return Measurement(seconds, usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10), written)
