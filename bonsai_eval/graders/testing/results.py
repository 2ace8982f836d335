"""Test results in a form common to all runners, read from JUnit XML and checked against `must_pass`.

A process that ran the agent's code wrote the XML, so it may be malformed or hostile.
"""

import os
import re
import stat
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal, NamedTuple
from xml.parsers import expat

from bonsai_eval.core.text import abridged, count, suggest
from bonsai_eval.graders.base import Failure
from bonsai_eval.graders.details import mismatch

MAX_RESULT_BYTES = 32 * 2**20
MAX_CASES = 1_000_000
_MAX_REPORTED = 20

Result = Literal["passed", "failed", "skipped", "unfinished"]


class Case(NamedTuple):
    names: tuple[str, ...]  # Every name by which `must_pass` may call it. The first is the fullest.
    result: Result


@dataclass(frozen=True, slots=True)
class Run:
    """What one call of a test runner reported."""

    runner: str
    passed: int = 0
    failed: int = 0
    skipped: int = 0  # With expected failures, and tests marked as still to do.
    errors: int = 0  # Failures that belong to no test, such as a file that does not load.
    cases: tuple[Case, ...] = ()  # Empty unless the runner named its tests.
    ended: bool = True  # Whether its closing report was seen.
    stopped: tuple[str, ...] = ()  # The packages or files that exited 0 before their end.
    status: int | None = None  # None unless it was recorded.

    @classmethod
    def of(cls, runner: str, cases: Iterable[Case], errors: int = 0, stopped: tuple[str, ...] = ()) -> "Run":
        """Count the cases, for a runner that gives no totals."""
        cases = tuple(cases)
        totals = Counter(result for _, result in cases)
        return cls(
            runner, totals["passed"], totals["failed"], totals["skipped"], errors, cases, stopped=stopped
        )


class Unreadable(Exception):
    """There are no results to trust. The message completes "actual: ..."."""


def case(group: str, name: str, result: Result) -> Case:
    return Case((f"{group}.{name}", name) if group else (name,), result)


def nested(path: Sequence[str], result: Result) -> Case:
    """A test inside groups, whose names runners join in several ways."""
    joined = [joint.join(path) for joint in (" > ", " \u203a ", " ")]
    return Case(tuple(dict.fromkeys([*joined, ".".join(path[-2:]), path[-1]])), result)


def spellings(name: str) -> list[str]:
    """The name, and for a pytest node id its form in JUnit XML: `a/b.py::C::d[1]` is `a.b.C.d[1]`."""
    if not (found := re.fullmatch(r"([^\[:]+?)(?:\.py)?::([^\[]+)(.*)", name, re.DOTALL)):
        return [name]
    return [name, f"{found[1].removeprefix('./').replace('/', '.')}.{found[2].replace('::', '.')}{found[3]}"]


def totals(runs: Sequence[Run]) -> str:
    passed, skipped = sum(run.passed for run in runs), sum(run.skipped for run in runs)
    return f"{passed:,} passed, {sum(run.failed + run.errors for run in runs):,} failed, {skipped:,} skipped"


def results_by_name(
    wanted: Sequence[str], cases: Iterable[Case]
) -> tuple[dict[str, set[Result]], int, list[str]]:
    """The results of the tests of each name. With them are the number of cases, and some of their names."""
    results: dict[str, set[Result]] = {name: set() for name in wanted}
    askers: dict[str, list[str]] = {}
    for name in results:
        for spelling in spellings(name):
            askers.setdefault(spelling, []).append(name)
    sample: list[str] = []
    total = 0
    for total, (names, result) in enumerate(cases, 1):
        if total > MAX_CASES:
            raise Unreadable(f"there are more than {MAX_CASES:,} results")
        if total <= 500:
            sample += (name[:200] for name in names)
        for name in names:
            for asker in askers.get(name, ()):
                results[asker].add(result)
    return results, total, sample


def not_passing(
    wanted: Sequence[str], cases: Iterable[Case], *, may_be_absent: bool = False
) -> list[Failure]:
    """The failures of `must_pass`. Each name must be present, and every test of that name must pass."""
    results, total, sample = results_by_name(wanted, cases)
    others = sorted(set(sample) - set(wanted))
    bad = [name for name in results if results[name] != {"passed"} and (results[name] or not may_be_absent)]
    lines: list[Failure] = []
    for name in bad[:_MAX_REPORTED]:
        absent = f"absent from {count(total, 'result')}" + (f"; {suggest(name, others)}" if others else "")
        lines.append(mismatch(f"test `{name}` to pass", " and ".join(sorted(results[name])) or absent))
    if len(bad) > _MAX_REPORTED:
        rest = bad[_MAX_REPORTED:]
        more = f"and {len(rest):,} more named tests did not pass"
        each = (f"  {name}: {' and '.join(sorted(results[name])) or 'absent'}" for name in rest)
        lines.append(abridged(more, "\n".join([f"{more}:", *each])))
    return lines


MAX_DEPTH = 100
_CHUNK = 2**20
_VERDICTS: dict[str, Result] = {
    **dict.fromkeys(("failure", "failed", "fail", "error"), "failed"),
    **dict.fromkeys(("flakyFailure", "flakyError", "rerunFailure", "rerunError"), "failed"),
    **dict.fromkeys(("skipped", "notrun", "disabled", "suppressed"), "skipped"),
}
# XML allows no control characters, but reporters copy them from the tests' output. pytest spells ESC `#x1B`.
_CONTROLS = re.compile(
    rb"(?:\x1b|&#27;|&#x0*1[bB];|#x1B)\[[0-9;]{0,20}[A-Za-z]|[\x00-\x08\x0b\x0c\x0e-\x1f]"
    rb"|&#(?:0*(?:[0-8]|1[124-9]|2\d|3[01])|x0*(?:[0-8bcefBCEF]|1[0-9a-fA-F]));"
)


def pytest_junit(content: bytes) -> Run:
    """pytest's own report, with node ids for names."""
    cases, errors, ended = [], 0, True
    for names, result in parse_junit(content):
        if not names[-1]:  # `pytest.exit` ended the run inside this test.
            ended = False
        elif len(names) > 1:
            group = names[0].removesuffix(f".{names[1]}")
            plain = names[1].partition("[")[0]
            aliases = (_node_id(group, names[1]), *names, f"{group}.{plain}", plain)
            cases.append(Case(tuple(dict.fromkeys(aliases)), result))
        elif result == "failed":  # A file that could not be collected.
            errors += 1
        else:
            cases.append(Case(names, result))
    return replace(Run.of("pytest", cases, errors), ended=ended)


def _node_id(group: str, name: str) -> str:
    """Rebuild a node id. The report does not say where the module ends, so capitalised parts are classes."""
    parts, classes = group.split("."), [name]
    while len(parts) > 1 and parts[-1][:1].isupper():
        classes.insert(0, parts.pop())
    return "::".join(["/".join(parts) + ".py", *classes])


def parse_junit(content: bytes) -> Iterator[Case]:
    if b"\0" not in content[:4]:  # In UTF-16, such bytes are parts of ordinary characters.
        content = _CONTROLS.sub(b"", content)
    reader = _Reader()
    parser = expat.ParserCreate()
    parser.StartDoctypeDeclHandler = _refuse_doctype
    parser.StartElementHandler = reader.start
    parser.EndElementHandler = reader.end
    for start in range(0, len(content) + 1, _CHUNK):
        try:
            parser.Parse(content[start : start + _CHUNK], start + _CHUNK > len(content))
        except (expat.ExpatError, LookupError, ValueError) as error:
            raise Unreadable(f"$BONSAI_JUNIT is not well-formed XML ({error})") from None
        yield from reader.cases
        reader.cases.clear()


def junit_content(path: Path) -> bytes:
    try:
        with open(path, "rb", opener=_open_plainly) as file:
            if not stat.S_ISREG(os.fstat(file.fileno()).st_mode):
                raise Unreadable("$BONSAI_JUNIT is not a regular file")
            content = file.read(MAX_RESULT_BYTES + 1)
    except FileNotFoundError:
        raise Unreadable("the command wrote no results to $BONSAI_JUNIT") from None
    except OSError:
        raise Unreadable("$BONSAI_JUNIT is not a readable, regular file") from None
    if len(content) > MAX_RESULT_BYTES:
        raise Unreadable(f"$BONSAI_JUNIT is over the limit of {MAX_RESULT_BYTES >> 20} MiB")
    return content


def _open_plainly(path: str, flags: int) -> int:
    """Open without following a link to a file that the agent prepared, or waiting on a pipe."""
    return os.open(path, flags | os.O_NOFOLLOW | os.O_NONBLOCK)


def _refuse_doctype(*_: object) -> None:
    raise Unreadable("$BONSAI_JUNIT has a DOCTYPE, whose entities could expand without bound")


class _Reader:
    def __init__(self) -> None:
        self.cases: list[Case] = []
        self._depth = 0
        self._open: list[Case] = []

    def start(self, tag: str, attributes: dict[str, str]) -> None:
        self._depth += 1
        if self._depth > MAX_DEPTH:
            raise Unreadable(f"$BONSAI_JUNIT is nested more than {MAX_DEPTH} deep")
        if tag == "testcase":
            # GoogleTest and CTest give the verdict in attributes.
            stated = _VERDICTS.get(attributes.get("status", "")) or _VERDICTS.get(
                attributes.get("result", "")
            )
            self._open.append(
                case(attributes.get("classname", ""), attributes.get("name", ""), stated or "passed")
            )
        elif self._open and tag in _VERDICTS:
            self._open[-1] = self._open[-1]._replace(result=_VERDICTS[tag])

    def end(self, tag: str) -> None:
        self._depth -= 1
        if tag == "testcase":
            self.cases.append(self._open.pop())
