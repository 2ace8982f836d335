"""Results that a runner prints. A run that was cut short before its closing line proves nothing."""

import json
import re
from collections.abc import Callable, Iterator
from io import StringIO
from itertools import chain, pairwise
from typing import cast

from bonsai_eval.graders.results.cases import Case, Result, Unreadable, case

_LONGEST_LINE = 2000


def _lines(output: str) -> Iterator[str]:
    """Without colours, and with the middle cut from long ones, so that no pattern below gets slow."""
    for line in StringIO(re.sub(r"\x1b(?:\[[0-9;]{0,20}m|\(B)", "", output)):
        if line := line.rstrip():
            half = _LONGEST_LINE // 2
            yield line if len(line) <= _LONGEST_LINE else line[:half] + line[-half:]


_GO_ACTIONS: dict[str, Result] = {"pass": "passed", "fail": "failed", "skip": "skipped"}


def go_json(output: str) -> Iterator[Case]:
    running: dict[tuple[str, str], None] = {}
    seen = False
    for line in StringIO(output):
        if not line.startswith("{"):
            continue
        try:
            event = json.loads(line)
        except (ValueError, RecursionError):
            continue
        action, package, test = (str(event.get(key, "")) for key in ("Action", "Package", "Test"))
        seen = seen or bool(action)
        if test and action == "run":
            running[package, test] = None
        elif test and action in _GO_ACTIONS and (package, test) in running:
            del running[package, test]
            yield case(package, test, _GO_ACTIONS[action])
    if not seen:
        raise Unreadable("the output holds no events of `go test -json`")
    yield from (case(package, test, "unfinished") for package, test in running)


_RUST_TEST = re.compile(r"test (.+?)(?: - should panic| - compile fail| - compile)? \.\.\.(?: |$)")
_RUST_RESULT = re.compile(r"(?P<passed>ok$)|(?P<failed>FAILED$)|(?P<skipped>^ignored(?:, .*)?$)")


def libtest(output: str) -> Iterator[Case]:
    tests: list[Case] = []
    listing = seen = False
    for line in _lines(output):
        if re.fullmatch(r"running \d+ tests?", line):
            yield from _unfinished(tests)
            tests, listing, seen = [], True, True
        elif line.startswith("test result: "):
            yield from tests
            tests, listing = [], False
        elif line in ("failures:", "successes:"):
            listing = False  # What follows is the tests' own output.
        elif listing:
            if found := _RUST_TEST.match(line):
                module, _, name = found[1].rpartition("::")
                tests.append(Case((found[1], *case(module, name, "passed").names), "unfinished"))
                line = line[found.end() :]
            _note_result(tests, _RUST_RESULT, line)
    if not seen:
        raise Unreadable("the output holds no run of Rust's test harness")
    yield from _unfinished(tests)


_PYTHON_TEST = re.compile(r" *(\w+) \(([^\W\d][\w.]*)\)(?: [(\[].*?[)\]])?(?: \.\.\.(?: |$)|$)")
_PYTHON_RESULT = re.compile(
    r"(?P<skipped>skipped ['\"].*['\"]$)|(?P<passed>ok$)"
    r"|(?P<failed>(?:FAIL|ERROR|expected failure|unexpected success)$)"
)


def unittest(output: str) -> Iterator[Case]:
    tests: list[Case] = []
    seen = False
    for line, following in pairwise(chain(_lines(output), [""])):
        if line == "-" * 70 and re.match(r"Ran \d+ tests? in ", following):
            yield from tests
            tests = []
            continue
        found = _PYTHON_TEST.match(line)
        # A test with a docstring has its dots on the next line.
        if found and (" ..." in found[0] or " ..." in following):
            name, group = found.groups()
            tests.append(case(group.removesuffix(f".{name}"), name, "unfinished"))
            line, seen = line[found.end() :], True
        _note_result(tests, _PYTHON_RESULT, line)
    if not seen:
        raise Unreadable("the output names no test (unittest names them only under `-v`)")
    yield from _unfinished(tests)


def _note_result(tests: list[Case], results: re.Pattern[str], line: str) -> None:
    """A test's own output may stand between its name and its result, so the last result counts."""
    if tests and (found := results.search(line)):
        tests[-1] = tests[-1]._replace(result=cast(Result, found.lastgroup))


def _unfinished(tests: list[Case]) -> Iterator[Case]:
    return (test._replace(result="unfinished") for test in tests)


_TAP_POINT = re.compile(
    r"(not )?ok\b(?: +\d+\b)?(?: +-(?= |$))? *((?:\\.|.)*?)(?:(?<!\w)# *(?i:(skip|todo)).*)?"
)


def tap(output: str) -> Iterator[Case]:
    waiting: list[tuple[int, str, Result]] = []  # Subtests come before their parent, indented further.
    planned: int | None = None
    points = 0
    for indent, line in _outside_yaml(output):
        if line.startswith("Bail out!"):
            raise Unreadable("the TAP stream bailed out")
        if not indent and (plan := re.match(r"1\.\.(\d{1,9})\b", line)):
            planned = (planned or 0) + int(plan[1])
        elif found := _TAP_POINT.fullmatch(line):
            name = re.sub(r"\\([\\#])", r"\1", found[2].strip())
            result: Result = "skipped" if found[3] else "failed" if found[1] else "passed"
            while waiting and waiting[-1][0] > indent:
                yield case(name, *waiting.pop()[1:])
            if indent:
                waiting.append((indent, name, result))
            else:
                points += 1
                yield case("", name, result)
    if planned is None:
        raise Unreadable("the output has no TAP plan (`1..N`), so the run may have been cut short")
    if planned != points:
        raise Unreadable(f"the TAP plan announces {planned} tests, but {points} reported")


def _outside_yaml(output: str) -> Iterator[tuple[int, str]]:
    block: int | None = None
    for line in _lines(output):
        text = line.lstrip()
        indent = len(line) - len(text)
        if block is not None and indent >= block:
            block = None if (indent, text) == (block, "...") else block
        elif indent and text == "---":
            block = indent
        else:
            block = None
            yield indent, text


PARSERS: dict[str, Callable[[str], Iterator[Case]]] = {
    "go-json": go_json,
    "libtest": libtest,
    "unittest": unittest,
    "tap": tap,
}
