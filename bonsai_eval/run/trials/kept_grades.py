"""The `test-pass` grades of `prove` and `regrade`, kept so that doing the same again runs no test.

A sandbox without network or secrets shows a command only its worktree and some folders of the machine. A
grade is kept under a digest of the worktree, and all are dropped once anything in those folders changes.
"""

import logging
import os
import re
import subprocess
import sys
import sysconfig
import time
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial
from itertools import accumulate
from pathlib import Path
from typing import TYPE_CHECKING, cast

from pydantic import TypeAdapter

from bonsai_eval.core.changes import ChangeSet
from bonsai_eval.core.trial import Grade
from bonsai_eval.graders.base import Evidence
from bonsai_eval.graders.grading import grade_all
from bonsai_eval.graders.test_pass import TestPass
from bonsai_eval.run.planning.plan import Plan, TrialSpec, usable_cores
from bonsai_eval.run.staging.prepare import PreparedRun
from bonsai_eval.sandbox.bubblewrap import Bubblewrap
from bonsai_eval.suite.task import Task
from bonsai_eval.tree import kind_of, remove_tree
from bonsai_eval.workspace.caches import store
from bonsai_eval.workspace.changes import OVERFLOW, removals_of
from bonsai_eval.workspace.digests import content_digest
from bonsai_eval.workspace.fixture import survey
from bonsai_eval.workspace.snapshot import Snapshot
from bonsai_eval.workspace.starting_state import StartingState

if TYPE_CHECKING:
    from bonsai_eval.sandbox.container import Container
    from bonsai_eval.store.store import Store

MAX_BYTES = 2**28
LEAST_SAVED_MS = 5000  # Checking the machine takes seconds, so quicker tests simply run again.
_CLOCK_TICK_NS = 5 * 10**7  # Files get their times from a coarser clock.
_NOT_INPUTS = ("*/__pycache__", "*/share/doc")  # Half of a toolchain's files.
_REUSING = "Reusing the results of tests where nothing has changed; --fresh runs them all"
_GRADES = TypeAdapter(tuple[Grade, ...])


def with_kept_grades(plan: Plan, *, fresh: bool) -> Plan:
    """The plan with a folder of grades that still hold on this machine, if its grades can be kept."""
    isolation = plan.isolation
    if isolation.kind == "none" or plan.suite.path.is_dir() or not any(map(_tests_of, plan.tasks)):
        return plan
    settings: object
    if isinstance(isolation, Bubblewrap):
        rules, settings = isolation.offline.steps(), (isolation.inherited, isolation.offline.links)
    else:  # Its description has the image's id.
        settings = mounts = cast("Container", isolation).mounts
        rules = [(mount.host, True) for mount in mounts]
    own = [*sorted(Path(__file__).parents[2].rglob("*.py")), Path(sysconfig.get_path("purelib"))]
    shown = [path for path, is_shown in rules if is_shown]
    kept = store.store_folder("grades")
    with suppress(OSError):  # The user's cache folder is read-only.
        recipe = store.key_of(
            *(plan.suite.path.absolute(), isolation.describe(), rules, settings, os.environ.get("SHELL")),
            *(os.uname(), sys.version, time.strftime("%F"), [path.stat().st_ctime_ns for path in own]),
            [(path, path.stat().st_dev, path.stat().st_ino) for path in shown],
        )
        for folder in kept.glob(f"{recipe}-*[0-9]"):
            if not fresh and _is_worth_checking(folder):
                hidden = [path for path, is_shown in rules if not is_shown]
                if _is_unchanged(shown, hidden, since_ns=int(folder.name.partition("-")[2])):
                    logging.getLogger(__name__).warning(_REUSING)
                    return replace(plan, kept_grades=folder)
            remove_tree(folder)
        with store.adding(kept, name := f"{recipe}-{time.time_ns() - _CLOCK_TICK_NS}", MAX_BYTES):
            return replace(plan, kept_grades=kept / name)
    return plan


def _is_worth_checking(folder: Path) -> bool:
    times = (grade.duration_ms for file in folder.iterdir() for grade in _read(file))
    return any(total >= LEAST_SAVED_MS for total in accumulate(times))


def _is_unchanged(shown: Iterable[Path], hidden: Iterable[Path], since_ns: int) -> bool:
    """Goes by each file's and folder's change time, which no program can set. `find` is the quickest."""
    patterns = [*_NOT_INPUTS, *(re.sub(r"[][*?\\]", r"\\\g<0>", str(path)) for path in hidden)]
    skipped = [word for pattern in patterns for word in ("-path", pattern, "-prune", "-o")]
    newer = ["-newerct", f"@{since_ns / 1e9:f}", "-print", "-quit"]
    closed = ["-type", "d", "!", "-executable", "-prune"]
    commands = (["find", "-H", str(path), *skipped, *newer, "-o", *closed] for path in shown)
    with ThreadPoolExecutor(usable_cores()) as pool:
        searches = pool.map(partial(subprocess.run, capture_output=True), commands)
        return not any(found.returncode or found.stdout for found in searches)


def _read(file: Path) -> tuple[Grade, ...]:
    try:
        return _GRADES.validate_json(file.read_bytes())
    except (OSError, ValueError):  # A damaged entry is as good as none.
        return ()


def _tests_of(task: Task) -> list[TestPass]:
    """The graders that run commands, or none if their results may depend on what cannot be watched."""
    running = [grader for grader in task.graders if grader.runs_commands]
    tests = [grader for grader in running if isinstance(grader, TestPass)]
    return tests if len(tests) == len(running) and task.network == "deny" and not task.secrets else []


def files_of(changes: ChangeSet) -> str | None:
    """A digest of what these changes leave. None if a file was too large to hash, or there were too many."""
    if OVERFLOW in changes or any(c.after and c.after.kind == "file" and not c.after.digest for c in changes):
        return None
    return store.key_of([(c.path, c.after and (c.after.kind, c.after.mode, c.after.digest)) for c in changes])


class KeptGrades:
    """Grades trials. A new result may be flaky, so it is kept only once something has confirmed it."""

    def __init__(self, folder: Path, prepared: PreparedRun, regrading: "Store | None") -> None:
        self._folder, self._prepared, self._regrading = folder, prepared, regrading
        self._unconfirmed: dict[str, list[tuple[Path, tuple[Grade, ...]] | None]] = {}  # By task.
        self._state_digest, self._hidden_digest = cache(_state_digest), cache(_hidden_digest)

    def grade_all(self, trial_spec: TrialSpec, evidence: Evidence) -> tuple[Grade, ...]:
        graders = trial_spec.task.graders
        if not (tests := _tests_of(trial_spec.task)) or evidence.agent_result.redacted:
            return grade_all(graders, evidence)
        others = iter(grade_all([grader for grader in graders if not grader.runs_commands], evidence))
        file = self._file(trial_spec, tests, evidence)
        if not (file and len(grades := _read(file)) == len(tests)):
            grades = grade_all(tests, evidence)
            self._offer(trial_spec, (file, grades) if file and all(map(_is_firm, tests, grades)) else None)
        own = iter(grades)
        return tuple(next(own if grader.runs_commands else others) for grader in graders)

    def _offer(self, trial_spec: TrialSpec, result: tuple[Path, tuple[Grade, ...]] | None) -> None:
        """In a regrade, the stored run confirms a result by having the same one."""
        if not self._regrading:
            self._unconfirmed.setdefault(trial_spec.task.id, []).append(result)
        elif result and _gist(result[1]) == _gist(self._regrading.trial(trial_spec.id).grades):
            _write(*result)

    def conclude(self, task: Task, *, confirmed: bool) -> None:
        """Keep all of a task's new results or none, since its probes share their runs."""
        results = self._unconfirmed.pop(task.id, [])
        for result in filter(None, results) if confirmed and all(results) else ():
            _write(*result)

    def _file(self, trial_spec: TrialSpec, tests: Sequence[TestPass], evidence: Evidence) -> Path | None:
        task, folder = trial_spec.task, evidence.folder
        files = files_of(evidence.agent_result.changes), files_of(evidence.workspace.changes())
        if None in files:
            return None
        state = self._prepared.starting_states[task.id]
        return self._folder / store.key_of(
            *(trial_spec.id, self._regrading is None, files, sorted(evidence.missing_programs)),
            (self._state_digest(state.folder), _seed_digests(state)),
            (task.model_dump_json(include={"prompt", "turns", "mock", "mock_by_repetition"})),
            sorted(evidence.patched_files().items()),
            [(test.model_dump_json(), test.named_tests(folder)) for test in tests],
            [self._hidden_digest(hidden) for test in tests for hidden in test.hidden_folders(folder)],
        )


def _is_firm(test: TestPass, grade: Grade) -> bool:
    """False if it is inconclusive, or took so long that one of its runs may have timed out."""
    return grade.score is not None and grade.duration_ms < 1000 * test.timeout_secs


def _gist(grades: Iterable[Grade]) -> list[object]:
    return [(grade.outcome, grade.score, grade.failed_tests) for grade in grades if grade.type == "test-pass"]


def _write(file: Path, grades: tuple[Grade, ...]) -> None:
    with suppress(OSError, ValueError):
        file.write_bytes(_GRADES.dump_json(grades))


def _state_digest(folder: Path) -> str:
    """Of the files after `setup`, in the order of their times, by which build tools go."""
    nodes = Snapshot.load(folder).nodes
    order = sorted(nodes, key=lambda path: (nodes[path].kind != "folder" and nodes[path].mtime_ns, path))
    return store.key_of([(path, nodes[path].kind, nodes[path].mode, nodes[path].digest) for path in order])


def _seed_digests(state: StartingState) -> list[object]:
    """A seed's files are named by their version or content."""
    return [(sorted(seed.names()), seed.places, seed.offline) for seed in state.seeds]


def _hidden_digest(folder: Path) -> str:
    files = [
        (path, status.st_mode, kind_of(status) != "folder" and content_digest(folder / path))
        for path, status in sorted(survey(folder).items())
    ]
    return store.key_of(files, sorted(removals_of(folder)))
