"""Time bonsai beside its peers, and beside itself on larger jobs. Prints ratios from this run alone."""

import argparse
import os
import statistics
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

from job import Job
from runners import BONSAI, INSPECT, PROMPTFOO, PYDANTIC, Measurement, Runner, measure


@dataclass(frozen=True)
class Side:
    runner: Runner
    job: Job | None  # None times start-up.

    def __str__(self) -> str:
        return f"{self.runner.name}, {self.job or 'start-up'}"

    def run(self) -> Measurement:
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            if self.job is None:
                return measure(self.runner.start_up(), folder)
            self.job.lay_out(folder)
            command = self.runner.command()
            os.sync()  # Or this run pays for writing out the one before.
            measurement = measure(command, folder)
            if (passed := self.runner.passed(folder)) != self.job.trials:
                sys.exit(f"{self}: only {passed} trials passed")
            return measurement


def against_peer(job: Job | None, peer: Runner = PYDANTIC) -> tuple[Side, Side]:
    return Side(peer, job), Side(BONSAI, job)


def long_trial(turns: int) -> Job:
    return Job(1, files=turns, turns=turns)


# Each row is the time of its first side over that of its second.
ROWS = {
    "trials": against_peer(Job(1000)),
    "trials-inspect": against_peer(Job(1000), INSPECT),
    "trials-promptfoo": against_peer(Job(1000), PROMPTFOO),
    "one-trial": against_peer(Job(1)),
    "start-up": against_peer(None),
    "large-fixture": against_peer(Job(20, files=5000)),
    "twice-the-turns": (Side(BONSAI, long_trial(2000)), Side(BONSAI, long_trial(1000))),
    "ten-times-the-turns": (Side(BONSAI, long_trial(20_000)), Side(BONSAI, long_trial(2000))),
    "ten-times-the-trials": (Side(BONSAI, Job(10_000)), Side(BONSAI, Job(1000))),
    "hundred-repetitions": (Side(BONSAI, Job(100_000, repetitions=100)), Side(BONSAI, Job(1000))),
    "long-trial": against_peer(long_trial(2000)),
}


def describe(side: Side, runs: list[Measurement]) -> str:
    seconds = statistics.median(run.seconds for run in runs)
    memory, written = max(run.megabytes for run in runs), runs[0].output_bytes / 1e6
    return f"{side}: {seconds:.2f} s, {memory:.0f} MB of memory, {written:.1f} MB written"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", metavar="ROW", help=f"any of: {', '.join(ROWS)}; by default all")
    parser.add_argument("--repeat", type=int, default=3)
    arguments = parser.parse_args()
    if unknown := set(arguments.rows) - set(ROWS):
        parser.error(f"no such row: {', '.join(sorted(unknown))}")
    for name in arguments.rows or ROWS:
        first, second = ROWS[name]
        # The sides alternate, so that whatever else the machine does falls on both.
        pairs = [(first.run(), second.run()) for _ in range(arguments.repeat)]
        ratios = [one.seconds / other.seconds for one, other in pairs]
        print(f"{name}: {statistics.median(ratios):.2f}x ({min(ratios):.2f} to {max(ratios):.2f})")
        print(f"  {describe(first, [one for one, _ in pairs])}")
        print(f"  {describe(second, [other for _, other in pairs])}", flush=True)


if __name__ == "__main__":
    main()
