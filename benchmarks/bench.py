"""Time bonsai beside its peers, beside tests run by hand, and beside itself on larger jobs.

Prints ratios from this run alone.
"""

import argparse
import json
import math
import os
import shlex
import shutil
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import pairwise
from pathlib import Path

from job import Job
from projects import GO, HOME, LARGE, NODE, PYTHON, RUST, Project, sh
from runners import (
    APART,
    BONSAI,
    EXPERIMENT,
    INSPECT,
    PROMPTFOO,
    PYDANTIC,
    Measurement,
    Runner,
    installed_bonsai,
    measure,
)

TRIALS = 6  # In a run on a real project.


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


@dataclass(frozen=True)
class RealSide:
    """A side on a real project."""

    title: str
    run: Callable[[], Measurement]

    def __str__(self) -> str:
        return self.title


@dataclass(frozen=True)
class Row:
    """The time of the first side over that of the second."""

    first: Side | RealSide
    second: Side | RealSide
    at_least: float = 0
    at_most: float = math.inf

    def verdict(self, ratio: float) -> str:
        target = f"at least {self.at_least:g}x" if self.at_least else f"at most {self.at_most:g}x"
        return f"target {target}: {'met' if self.at_least <= ratio <= self.at_most else 'MISSED'}"


def against(peer: Runner, job: Job | None, at_least: float) -> Row:
    return Row(Side(peer, job), Side(BONSAI, job), at_least=at_least)


def growth(larger: Job, smaller: Job, at_most: float) -> Row:
    return Row(Side(BONSAI, larger), Side(BONSAI, smaller), at_most=at_most)


def together(job: Job) -> Row:
    return Row(Side(EXPERIMENT, job), Side(APART, job), at_most=1.1)


def further_trial(project: Project, task: Callable[[], dict]) -> RealSide:
    """The median time from the end of one trial to the end of the next."""

    def run() -> Measurement:
        timeline = project.run(installed_bonsai(), task(), TRIALS)
        seconds = statistics.median(end - before for before, end in pairwise(timeline.ends))
        return Measurement(seconds, once=timeline.whole - TRIALS * seconds)

    return RealSide(f"a trial of {project.name}", run)


def by_hand(project: Project) -> RealSide:
    def run() -> Measurement:
        return Measurement(statistics.median(project.by_hand() for _ in range(3)))

    return RealSide(f"`{project.test}` by hand", run)


def against_hand(project: Project, at_most: float) -> Row:
    return Row(further_trial(project, project.task), by_hand(project), at_most=at_most)


def second_setup(project: Project) -> Row:
    """The time until the first trial starts, when an earlier run had the same `setup`, and with none."""
    task = {
        "id": "t",
        "prompt": "Wait.",
        "mock": {},
        "graders": [{"type": "assertion", "contains": ["Done"]}],
    }
    first_run = cache(lambda: project.run(installed_bonsai(), task | {"setup": project.setup}, 1))

    def start(**keys: object) -> Measurement:
        first_run()
        timeline = project.run(installed_bonsai(), task | keys, 1)
        return Measurement(timeline.first_start, once=timeline.whole - timeline.first_start)

    with_setup = RealSide(f"{project.name}, `{project.setup}`", partial(start, setup=project.setup))
    return Row(with_setup, RealSide(f"{project.name}, no setup", start), at_most=2)


def fork(project: Project) -> Row:
    """A whole trial in which the agent and a grader each run a command, so with two sandboxes."""

    def task() -> dict:
        call = {"name": "bash", "arguments": json.dumps({"command": project.edit()})}
        check = {
            "type": "test-pass",
            "command": f"tail -1 {project.source} | grep -E '^// +[0-9a-f]{{16}}$' > log",
        }
        mock = {"tool_turns": [{"calls": [call]}]}
        return project.task() | {"autonomy": "yolo", "mock": mock, "graders": [check]}

    def copy() -> Measurement:
        fixture, started = project.fixture, time.perf_counter()
        with tempfile.TemporaryDirectory() as name:
            shutil.copytree(fixture, Path(name, "copy"), symlinks=True)
        return Measurement(time.perf_counter() - started)

    return Row(RealSide("shutil.copytree and removal", copy), further_trial(project, task), at_least=50)


def eval_command(title: str, project: Project, words: str, trials: int = 0) -> RealSide:
    """A whole `bonsai eval` command on the task with a bug, after an untimed run of so many `trials`."""

    def timed(words: str) -> float:
        suite = project.write_suite(project.task_with_bug())
        return sh(f"{shlex.join([installed_bonsai(), 'eval'])} {words} --suite {suite.name} --jobs 1", HOME)

    prepare = cache(lambda: trials and timed(f"--repetitions {trials}"))

    def run() -> Measurement:
        prepare()
        return Measurement(timed(words))

    return RealSide(f"{title} on {project.name}", run)


def proving(project: Project) -> Row:
    return Row(eval_command("`prove`", project, "prove --fresh", trials=1), by_hand(project), at_most=10)


def again(project: Project, command: str, trials: int) -> Row:
    fresh = eval_command(f"`{command}`", project, f"{command} --fresh", trials)
    return Row(fresh, eval_command("the same again", project, command), at_least=10)


def long_trial(turns: int) -> Job:
    return Job(1, files=turns, turns=turns)


ROWS = {
    "trials": against(PYDANTIC, Job(1000), 12),
    "trials-inspect": against(INSPECT, Job(1000), 25),
    "trials-promptfoo": against(PROMPTFOO, Job(1000), 3),
    "one-trial": against(PYDANTIC, Job(1), 1.5),
    "start-up": against(PYDANTIC, None, 5),
    "large-fixture": against(PYDANTIC, Job(20, files=5000), 10),
    "long-trial": against(PYDANTIC, long_trial(2000), 50),
    "twice-the-turns": growth(long_trial(2000), long_trial(1000), 2.3),
    "ten-times-the-turns": growth(long_trial(20_000), long_trial(2000), 12),
    "ten-times-the-tasks": growth(Job(10_000), Job(1000), 12),
    "hundred-times-the-tasks": growth(Job(100_000), Job(1000), 120),
    "hundred-repetitions": growth(Job(100_000, repetitions=100), Job(1000), 120),
    "experiment": together(Job(1000, repetitions=10)),
    "large-experiment": together(Job(5000, repetitions=10)),
    "python": against_hand(PYTHON, 1.1),
    "node": against_hand(NODE, 1.1),
    "go": against_hand(GO, 1.2),
    "rust": against_hand(RUST, 1.2),
    "setup-pip": second_setup(PYTHON),
    "setup-npm": second_setup(NODE),
    "fork": fork(LARGE),
    "prove-python": proving(PYTHON),
    "prove-go": proving(GO),
    "prove-again": again(PYTHON, "prove", 1),
    "regrade-again": again(PYTHON, "regrade latest", 30),
}


def describe(side: Side | RealSide, runs: list[Measurement]) -> str:
    seconds = statistics.median(run.seconds for run in runs)
    if isinstance(side, RealSide):
        once = statistics.median(run.once for run in runs)
        return f"{side}: {seconds:.3f} s" + (f"; the rest of the run takes {once:.2f} s" if once else "")
    memory, written = max(run.megabytes for run in runs), runs[0].output_bytes / 1e6
    return f"{side}: {seconds:.2f} s, {memory:.0f} MB of memory, {written:.1f} MB written"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", metavar="ROW", help=f"any of: {', '.join(ROWS)}; by default all")
    parser.add_argument("--repeat", type=int, default=3)
    parser.add_argument(
        "--cpu",
        action="store_true",
        help="compare CPU time, which a busy machine blurs less (scripted jobs only)",
    )
    arguments = parser.parse_args()
    if unknown := set(arguments.rows) - set(ROWS):
        parser.error(f"no such row: {', '.join(sorted(unknown))}")
    for name in arguments.rows or ROWS:
        first, second = ROWS[name].first, ROWS[name].second
        # The sides alternate, so that whatever else the machine does falls on both.
        pairs = [(first.run(), second.run()) for _ in range(arguments.repeat)]
        if arguments.cpu and isinstance(first, Side):
            pairs = [tuple(replace(run, seconds=run.cpu_seconds) for run in pair) for pair in pairs]
        ratios = [one.seconds / other.seconds for one, other in pairs]
        ratio = statistics.median(ratios)
        print(f"{name}: {ratio:.2f}x ({min(ratios):.2f} to {max(ratios):.2f}); {ROWS[name].verdict(ratio)}")
        print(f"  {describe(first, [one for one, _ in pairs])}")
        print(f"  {describe(second, [other for _, other in pairs])}", flush=True)


if __name__ == "__main__":
    main()
