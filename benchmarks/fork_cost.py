"""What a trial's private worktree costs, beside copying the fixture and removing the copy.

    python benchmarks/fork_cost.py [--files 5000] [--rounds 9]

Exits 1 unless every kind of further trial is at least 15 times cheaper than the copy.
"""

import argparse
import os
import random
import shutil
import statistics
import sys
import tempfile
import time
from pathlib import Path

from bonsai_eval.core.cancel import CancelToken
from bonsai_eval.core.changes import changed_files
from bonsai_eval.sandbox.base import Command, Limits
from bonsai_eval.sandbox.choose import choose_isolation
from bonsai_eval.workspace.pool import WorktreePool
from bonsai_eval.workspace.starting_state import StateSpec, prepare_state

TARGET = 15
FILE_SIZE = 4096
EDITED = "folder0/file0"
COPY = "shutil.copytree and removal"


def make_fixture(fixture: Path, files: int) -> None:
    chance = random.Random(0)
    for number in range(files):
        path = fixture / f"folder{number // 50}/file{number}"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(chance.randbytes(FILE_SIZE))


class Bench:
    """Each method returns the seconds that it took."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.fixture = folder / "fixture"
        self.isolation = choose_isolation(
            "auto", image=None, mounts=[], hidden=[], limits=Limits(), required=False
        )
        self.forks = WorktreePool(folder)

    def prepare(self) -> float:
        start = time.perf_counter()
        spec = StateSpec(self.fixture, None, 0, (), self.folder)
        self.seed = prepare_state(spec, self.folder, self.isolation, CancelToken(), trust_code=False)
        return time.perf_counter() - start

    def copy(self) -> float:
        start = time.perf_counter()
        shutil.copytree(self.fixture, self.folder / "copy")
        shutil.rmtree(self.folder / "copy")
        return time.perf_counter() - start

    def trial(self, agent_command: bool = False, grader_command: bool = False) -> float:
        """Fork, edit one file, freeze and release. The sandbox's own time is left out, as for a copy."""
        start = time.perf_counter()
        workspace = self.forks.fork(self.seed, self.isolation, "deny")

        def run(script: str) -> float:
            workspace.worktree.put_in_git()
            began = time.perf_counter()
            finished = workspace.run(Command(["/bin/sh", "-c", script], 60), CancelToken())
            workspace.end_commands()
            assert finished.exit_code == 0, finished.output
            return time.perf_counter() - began

        assert len(workspace.files.read(EDITED, FILE_SIZE)) == FILE_SIZE
        in_sandbox = 0.0
        if agent_command:
            in_sandbox += run(f"echo edited > {EDITED}")
        else:
            workspace.files.write(EDITED, b"edited")
        assert changed_files(workspace.freeze()) == (EDITED,)
        if grader_command:
            in_sandbox += run(f"grep edited {EDITED} > log")
        self.forks.release(workspace)
        return time.perf_counter() - start - in_sandbox


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--files", type=int, default=5000)
    parser.add_argument("--rounds", type=int, default=9)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        bench = Bench(Path(folder))
        make_fixture(bench.fixture, options.files)
        print(f"{options.files:,} files, {os.cpu_count()} cores, sandbox {bench.isolation.kind}")
        print(f"once a run, the seed: {bench.prepare() * 1000:.0f} ms")
        print(f"first trial, with the copy: {bench.trial() * 1000:.0f} ms")
        print(f"first command, with the repository: {bench.trial(True) * 1000:.0f} ms")
        jobs = {
            COPY: bench.copy,
            "further trial, no command": bench.trial,
            "further trial, the agent ran a command": lambda: bench.trial(True),
            "further trial, agent and grader did": lambda: bench.trial(True, True),
        }
        rounds = [{name: job() for name, job in jobs.items()} for _ in range(options.rounds)]
        bench.forks.close()
    medians = {name: statistics.median(times[name] for times in rounds) for name in jobs}
    for name, median in medians.items():
        print(f"{name:40} {median * 1000:9.2f} ms {medians[COPY] / median:8.1f}x")
    return int(any(medians[COPY] < TARGET * medians[name] for name in jobs if name != COPY))


if __name__ == "__main__":
    sys.exit(main())
