"""What bubblewrap adds to a command, and to a trial that runs none. Exits 1 if a target is missed.

python benchmarks/sandbox_overhead.py [ROUNDS]
"""

import statistics
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path

from bonsai_eval.core.cancel import CancelToken
from bonsai_eval.sandbox.base import Command, Limits
from bonsai_eval.sandbox.choose import choose_isolation
from bonsai_eval.sandbox.isolation import Isolation

TRUE = Command(["/bin/sh", "-c", ":"], timeout=60)
# The most that may be added, in ms. For an idle sandbox that is the timer's noise.
TARGETS = {"sandbox with no command": 0.05, "first command, with start": 15, "later command": 15}


def one_round(isolation: Isolation, temp: Path) -> dict[str, float]:
    times = [time.perf_counter()]
    isolation.open(temp / "worktree", temp, "deny").close()
    times.append(time.perf_counter())
    sandbox = isolation.open(temp / "worktree", temp, "deny")
    for _ in range(2):
        finished = sandbox.run(TRUE, CancelToken())
        times.append(time.perf_counter())
        assert finished.exit_code == 0, finished
    sandbox.close()
    times.append(time.perf_counter())
    return {step: 1000 * (times[at + 1] - times[at]) for at, step in enumerate([*TARGETS, "close"])}


def main(rounds: int) -> int:
    samples: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    isolations = []
    for kind in ("none", "bwrap"):
        start = time.perf_counter()
        isolations.append(
            choose_isolation(kind, image=None, mounts=(), hidden=(), limits=Limits(), required=True)
        )
        samples["choosing, once a run"][kind].append(1000 * (time.perf_counter() - start))
    with tempfile.TemporaryDirectory() as temp:
        Path(temp, "worktree").mkdir()
        for _ in range(rounds):  # Interleaved, so that load on the machine falls on both alike.
            for isolation in isolations:
                for step, ms in one_round(isolation, Path(temp)).items():
                    samples[step][isolation.kind].append(ms)
    print(f"{f'median ms of {rounds} rounds':<28}{'none':>8}{'bwrap':>8}{'added':>8}")
    missed = False
    for step, by_kind in samples.items():
        none, bwrap = (statistics.median(by_kind[kind]) for kind in ("none", "bwrap"))
        over = step in TARGETS and bwrap - none > TARGETS[step]
        missed |= over
        print(f"{step:<28}{none:8.2f}{bwrap:8.2f}{bwrap - none:8.2f}{'  over the target' * over}")
    return int(missed)


if __name__ == "__main__":
    sys.exit(main(int(sys.argv[1]) if sys.argv[1:] else 100))
