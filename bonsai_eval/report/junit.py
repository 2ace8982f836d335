"""JUnit XML, with a test case for every planned trial and for the gate.

Nothing is ever marked skipped, which CI systems show as green: a trial without a verdict is an error.
"""

import errno
import os
import tempfile
from collections import Counter
from collections.abc import Iterator, Sequence
from html import escape
from pathlib import Path

from bonsai_eval.analysis.gate import GateResult
from bonsai_eval.analysis.result import RunResult
from bonsai_eval.core.errors import BonsaiError
from bonsai_eval.core.run import RunInfo
from bonsai_eval.core.text import clip
from bonsai_eval.core.trial import trial_id
from bonsai_eval.documents.write import write_atomically
from bonsai_eval.report.commands import rerun_command, resume_command
from bonsai_eval.report.plain import inert, one_line
from bonsai_eval.store.store import Store

_MAX_DETAIL_CHARS = 20_000

_Runs = Sequence[tuple[RunResult, GateResult | None]]


def check_junit(path: Path) -> None:
    """Refuse a path that cannot be written, before any trial has been paid for."""
    try:
        if path.is_dir():
            raise OSError(errno.EISDIR, os.strerror(errno.EISDIR))
        if path.exists() and not path.is_file():
            # Opening a pipe to try it would wait for its reader, and closing it would end the reading.
            if not os.access(path, os.W_OK):
                raise OSError(errno.EACCES, os.strerror(errno.EACCES))
        else:
            folder = Path(os.path.realpath(path)).parent
            if not folder.exists():
                folder.mkdir(parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise BonsaiError(f"cannot write {path}: {error.strerror}; choose another --junit") from error


def write_junit(runs: _Runs, path: Path, unstarted: Sequence[str] = (), cause: str | None = None) -> None:
    """Write a test suite for each run, and an error for each `unstarted` suite, giving `cause`."""
    write_atomically(
        path, _document(runs, unstarted, cause or "the command ended before it reached this suite")
    )


def _document(runs: _Runs, unstarted: Sequence[str], cause: str) -> Iterator[str]:
    overall = Counter(tests=len(unstarted), failures=0, errors=len(unstarted))
    for run in runs:
        overall.update(_counts(*run))
    time = _seconds(sum(result.duration_ms for result, _ in runs))
    yield '<?xml version="1.0" encoding="UTF-8"?>\n'
    yield f"<testsuites{_attributes(name='bonsai eval', **overall, time=time)}>\n"
    for result, gate in runs:
        suite, time = _name(result.info), _seconds(result.duration_ms)
        yield f"  <testsuite{_attributes(name=suite, **_counts(result, gate), skipped=0, time=time)}>\n"
        if gate:
            problem = "" if gate.passed else _problem("failure", "gate", gate.violations)
            yield _case(suite, "baseline gate", 0, problem)
        yield from _finished(result)
        yield from _missing(result)
        yield "  </testsuite>\n"
    for suite in unstarted:
        problem = _problem("error", "missing", [cause])
        yield f"  <testsuite{_attributes(name=suite, tests=1, failures=0, errors=1, skipped=0, time=0)}>\n"
        yield _case(suite, "whole suite", 0, problem)
        yield "  </testsuite>\n"
    yield "</testsuites>\n"


def _name(info: RunInfo) -> str:
    """CI systems merge test cases whose names are equal, so a variant's include its own."""
    return info.labelled(info.identity.suite)


def _counts(result: RunResult, gate: GateResult | None) -> dict[str, int]:
    return {
        "tests": result.info.planned + (gate is not None),
        "failures": result.failed + (gate is not None and not gate.passed),
        "errors": result.inconclusive + result.missing,
    }


def _finished(result: RunResult) -> Iterator[str]:
    grading_ms: dict[str, int] = {}  # A trial's own duration counts only the agent.
    if result.folder:
        with Store.open(result.folder) as store:
            grading_ms = store.grading_ms()
    for trial in result.trials:
        problem = ""
        if trial.outcome != "passed":
            lines = [*trial.reasons, f"rerun: {rerun_command(result.info, trial.task_id)}"]
            problem = _problem("failure" if trial.outcome == "failed" else "error", trial.outcome, lines)
        duration_ms = (trial.duration_ms or 0) + grading_ms.get(trial.id, 0)
        yield _case(_name(result.info), trial.id, duration_ms, problem)


def _missing(result: RunResult) -> Iterator[str]:
    info = result.info
    problem = _problem("error", "missing", ["the run ended before this trial did", resume_command(result)])
    for task in result.tasks.values():
        finished = {trial.repetition for trial in task.finished}
        for repetition in range(1, info.repetitions + 1):
            if repetition not in finished:
                name = trial_id(task.id, repetition, info.repetitions)
                yield _case(_name(info), name, 0, problem)


def _case(suite: str, name: str, duration_ms: int, problem: str) -> str:
    attributes = _attributes(classname=suite, name=name, time=_seconds(duration_ms))
    return f"    <testcase{attributes}>{problem}</testcase>\n"


def _problem(element: str, kind: str, lines: Sequence[str]) -> str:
    details = escape(inert(clip("\n".join(lines), _MAX_DETAIL_CHARS)), quote=False)
    return f"<{element}{_attributes(type=kind, message=lines[0])}>{details}</{element}>"


def _attributes(**values: object) -> str:
    return "".join(f' {name}="{escape(one_line(str(value), 300))}"' for name, value in values.items())


def _seconds(milliseconds: int) -> str:
    return f"{milliseconds / 1000:.3f}"
