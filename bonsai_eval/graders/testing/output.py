"""Parsers for what each test runner prints.

A parser returns one `Run` for each closing report that it finds, since a run that was cut short before its
report proves nothing. Tests write to the same streams, so totals and lists of failures are trusted over the
word that follows a test's name.
"""

import json
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from io import StringIO
from itertools import chain, pairwise

from bonsai_eval.graders.testing.results import Case, Result, Run, Unreadable, case, nested

_LONGEST_LINE = 2000
_ESCAPES = re.compile(r"\x1b(?:\[[0-9;?]{0,20}[A-Za-z]|\(B)")


def lines_of(output: str) -> Iterator[str]:
    """The lines without colours, and with the middle cut from long ones, so that no pattern gets slow."""
    for line in StringIO(_ESCAPES.sub("", output)):
        if line := line.rstrip():
            half = _LONGEST_LINE // 2
            yield line if len(line) <= _LONGEST_LINE else line[:half] + line[-half:]


def _numbers(text: str) -> Counter[str]:
    """The totals in a line such as `2 passed, 1 skipped`."""
    return Counter({word: int(number) for number, word in re.findall(r"\b(\d{1,9}) ([a-z]+)", text)})


def _unfinished(tests: Iterable[Case]) -> tuple[Case, ...]:
    return tuple(test._replace(result="unfinished") for test in tests)


_PYTEST_TOTALS = re.compile(
    r"(?:=+ )?(no tests ran|\d+ (?:failed|passed|skipped|deselected|x[a-z]+|warnings?|errors?)"
    r"(?:, \d+ [a-z ]+)*) in [\d.]+ ?s(?:econds)?(?: \([\d:]+\))?(?: =+)?"
)
_PYTEST_TEST = re.compile(r"(\S+::\S.*?) (PASSED|XPASS|FAILED|ERROR|SKIPPED|XFAIL)\b")
_PYTEST_RESULTS: dict[str, Result] = {
    **dict.fromkeys(("PASSED", "XPASS"), "passed"),
    **dict.fromkeys(("FAILED", "ERROR"), "failed"),
    **dict.fromkeys(("SKIPPED", "XFAIL"), "skipped"),
}


def pytest(output: str) -> list[Run]:
    runs, tests, ended = [], list[Case](), True
    for line in lines_of(output):
        if found := _PYTEST_TOTALS.fullmatch(line):
            n = _numbers(found[1])
            passed, skipped = n["passed"] + n["xpassed"], n["skipped"] + n["xfailed"]
            runs.append(
                Run("pytest", passed, n["failed"], skipped, n["error"] + n["errors"], tuple(tests), ended)
            )
            tests, ended = [], True
        elif re.match(r"!+ (_pytest\.outcomes\.Exit|KeyboardInterrupt)\b", line):
            ended = False
        elif found := _PYTEST_TEST.match(line):
            tests.append(Case((found[1], found[1].rpartition("::")[2]), _PYTEST_RESULTS[found[2]]))
    if runs and not ended:  # With a status of 0, pytest says so only after its totals.
        runs[-1] = replace(runs[-1], ended=False)
    return runs


_PYTHON_TEST = re.compile(r"\b(\w+) \(([^\W\d][\w.]*)\)(?: [(\[].*?[)\]])?(?: \.\.\.(?: |$)|$)")
_PYTHON_FAILURE = re.compile(r"(?:FAIL|ERROR|UNEXPECTED SUCCESS): (\w+) \(([\w.]+)\)")
_PYTHON_SKIP = re.compile(r"skipped ['\"].*['\"]$|expected failure$")
_PYTHON_CLOSING = re.compile(r"(OK|FAILED|NO TESTS RAN)(?: \(((?:[a-z ]+=\d{1,9}(?:, )?)+)\))?")


@dataclass(slots=True)
class _UnittestCase:
    """A test of `unittest -v`, and the signs of its result among what was printed while it ran."""

    group: str
    name: str
    ok: bool = False
    skip: int = 0  # 2 if the word stood alone, and 1 if it ended another line.

    def note(self, text: str) -> None:
        text = text.rpartition(" ... ")[2]
        self.ok = self.ok or text == "ok"
        if found := _PYTHON_SKIP.search(text):
            self.skip = max(self.skip, 1 if found.start() else 2)

    def case(self, result: Result) -> Case:
        group, name = self.group, self.name
        return Case((f"{group}.{name}", name, f"{name} ({group}.{name})", f"{name} ({group})"), result)


@dataclass
class _UnittestReport:
    tests: list[_UnittestCase] = field(default_factory=list)
    failures: set[tuple[str, str]] = field(default_factory=set)
    dots: int = 0
    ran: int | None = None

    def run(self, closing: str) -> Run:
        n = Counter({key: int(value) for key, value in re.findall(r"([a-z][a-z ]*)=(\d+)", closing)})
        skipped = n["skipped"] + n["expected failures"]
        failed = n["failures"] + n["errors"] + n["unexpected successes"]
        cases = tuple(self._cases(skipped))
        # Subtests and class fixtures count among failures and skips, but not among the tests that ran.
        seen = sum(result == "passed" for _, result in cases) or self.dots
        passed = min(self.ran or 0, max((self.ran or 0) - failed - skipped, seen))
        tests_failed = min(failed, (self.ran or 0) - passed)
        return Run("unittest", passed, tests_failed, skipped, failed - tests_failed, cases)

    def _cases(self, skipped: int) -> Iterator[Case]:
        """The result of each test.

        A test can print `skipped` itself, so the likeliest skips count first, up to the runner's total.
        """
        signs = Counter((test.ok, -test.skip) for test in self.tests if test.skip)
        believed = set()
        for sign in sorted(signs):
            if skipped > 0:
                believed.add(sign)
                skipped -= signs[sign]
        for test in self.tests:
            if test.group.startswith("unittest.loader._FailedTest"):
                continue
            if (test.name, test.group) in self.failures:
                yield test.case("failed")
            else:
                yield test.case("skipped" if (test.ok, -test.skip) in believed else "passed")


def unittest(output: str) -> list[Run]:
    runs, report = [], _UnittestReport()
    for line, following in pairwise(chain(lines_of(output), [""])):
        if found := re.fullmatch(r"Ran (\d{1,9}) tests? in [\d.]+s", line):
            report.ran = int(found[1])
        elif (found := _PYTHON_CLOSING.fullmatch(line)) and (report.ran is not None or found[2]):
            if report.ran is not None or found[1] == "FAILED":  # `tail -1` leaves only this line.
                runs.append(report.run(found[2] or ""))
            report = _UnittestReport()
        elif found := _PYTHON_FAILURE.match(line):
            report.failures.add((found[1], found[2].removesuffix(f".{found[1]}")))
        elif re.fullmatch(r"[.sxuEF]+", line):
            report.dots += line.count(".")
        elif not report.failures:
            found = _PYTHON_TEST.search(line)
            # A test with a docstring has its dots on the next line.
            if found and (" ..." in found[0] or (" ..." in following and not _PYTHON_TEST.search(following))):
                report.tests.append(_UnittestCase(found[2].removesuffix(f".{found[1]}"), found[1]))
            if report.tests:
                report.tests[-1].note(line)
    if report.ran is not None:
        runs.append(report.run(""))
    elif report.tests:
        runs.append(Run("unittest", cases=tuple(t.case("unfinished") for t in report.tests), ended=False))
    return runs


_GO_RESULTS: dict[str, Result] = {"pass": "passed", "fail": "failed", "skip": "skipped"}
_GO_PACKAGE = re.compile(r"(ok  |FAIL)\t(\S+)")
_GO_TEST = re.compile(r"--- (PASS|FAIL|SKIP): (\S+) \([\d.]+s\)$")


@dataclass
class _GoPackage:
    tests: dict[str, Result] = field(default_factory=dict)
    closed: bool = False  # The test binary printed its own last line. `go` prints `ok` for any exit of 0.

    def note(self, test: str, result: Result) -> None:
        """Record a result. With `-count` a test runs several times, and one failure decides."""
        if self.tests.get(test) != "failed":
            self.tests[test] = result


def _go_run(packages: Iterable[tuple[str, bool | None, _GoPackage]]) -> Run:
    """Combine packages, each given with its name and whether `go` said that it passed."""
    cases: list[Case] = []
    errors, stopped = 0, []
    for name, passed, package in packages:
        cases += (case(name, test, result) for test, result in package.tests.items())
        errors += passed is False and "failed" not in package.tests.values()
        if passed is not False and not package.closed:
            stopped.append(name)
    return Run.of("go", cases, errors, tuple(stopped))


def go_json(output: str) -> list[Run]:
    packages: dict[str, _GoPackage] = {}
    verdicts: dict[str, str] = {}
    for line in StringIO(output):
        if not line.startswith("{"):
            continue
        try:
            event = json.loads(line)
        except (ValueError, RecursionError):
            continue
        action, name, test = (str(event.get(key, "")) for key in ("Action", "Package", "Test"))
        if not action or action.startswith("build-"):
            continue
        package = packages.setdefault(name, _GoPackage())
        if test and action == "run":
            package.note(test, "unfinished")
        elif action in _GO_RESULTS and test in package.tests:
            package.note(test, _GO_RESULTS[action])
        elif action in _GO_RESULTS and not test:
            verdicts[name] = action
        elif str(event.get("Output")).endswith("PASS\n"):
            package.closed = True
    tested = [(n, verdicts.get(n) != "fail", p) for n, p in packages.items() if verdicts.get(n) != "skip"]
    return [_go_run(tested)] if packages else []


def go(output: str) -> list[Run]:
    """`go test -v` or `-json`."""
    if re.search(r'^\{"(?:Time|ImportPath)":', output, re.MULTILINE):
        return go_json(output)
    packages: list[tuple[str, bool | None, _GoPackage]] = []
    package, seen = _GoPackage(), False
    for line in lines_of(output):
        if found := _GO_PACKAGE.match(line):
            packages.append((found[2], found[1] != "FAIL", package))
            package, seen = _GoPackage(), True
        elif found := re.search(r"=== RUN   (\S+)$", line):
            package.note(found[1], "unfinished")
        elif (found := _GO_TEST.search(line)) and found[2] in package.tests:
            package.note(found[2], _GO_RESULTS[found[1].lower()])
        elif line.endswith("PASS"):
            package.closed = True
        elif line.endswith("\t[no test files]"):
            seen = True
        elif line == "FAIL" and not seen and not package.tests:  # All that `tail -1` leaves.
            packages.append(("", False, _GoPackage()))
    if package.tests:
        packages.append(("", "failed" not in package.tests.values(), package))
    return [_go_run(packages)] if seen or packages else []


_RUST_TEST = re.compile(
    r"test (\S+|\S+ - .*?\(line \d+\))(?: - should panic| - compile fail| - compile)? \.\.\.(?: (.*)|$)"
)


def libtest(output: str) -> list[Run]:
    """`cargo test`. It runs several test binaries, each of which must close the report that it opened."""
    cases: list[Case] = []
    listed: dict[str, Result] = {}
    n: Counter[str] = Counter()
    opened = closed = 0
    section = ""
    for line in lines_of(output):
        if re.fullmatch(r"running \d+ tests?", line):
            cases += _unfinished(_rust_cases(listed))
            listed, section, opened = {}, "tests", opened + 1
        elif line.startswith("test result: "):
            cases += _rust_cases(listed)
            listed, section, closed = {}, "", closed + 1
            n += _numbers(line)
        elif line in ("failures:", "successes:"):
            section = line  # What follows is the tests' own output, and then their names.
        elif section == "failures:" and line.strip() in listed:
            listed[line.strip()] = "failed"
        elif section == "tests" and (found := _RUST_TEST.search(line)):
            word = found[2] or ""
            skipped = word == "ignored" or word.startswith("ignored, ")
            listed[found[1]] = "skipped" if skipped else "failed" if word == "FAILED" else "passed"
        elif not section and re.match(r"error: (test failed|doctest failed|could not compile)", line):
            n["errors"] = 1
    cases += _unfinished(_rust_cases(listed))
    if not opened and not closed and not n:
        return []
    errors = 0 if n["failed"] else n["errors"]
    return [Run("cargo", n["passed"], n["failed"], n["ignored"], errors, tuple(cases), closed >= opened)]


def _rust_cases(listed: dict[str, Result]) -> Iterator[Case]:
    for path, result in listed.items():
        module, _, name = path.rpartition("::")
        yield Case((path, *case(module, name, result).names), result)


_TAP_POINT = re.compile(
    r"(not )?ok\b(?: +\d+\b)?(?: +-(?= |$))? *((?:\\.|.)*?)(?:(?<!\w)# *(?i:(skip|todo)).*)?"
)


def tap(output: str) -> Iterator[Case]:
    waiting: list[tuple[int, list[str], Result]] = []  # Subtests come before their parent, indented further.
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
            for depth, path, _ in reversed(waiting):
                if depth <= indent:
                    break
                path.insert(0, name)
            waiting.append((indent, [name], result))
            if not indent:
                points += 1
                yield from (nested(path, result) for _, path, result in waiting)
                waiting.clear()
    if planned is None:
        raise Unreadable("the output has no TAP plan (`1..N`), so the run may have been cut short")
    if planned != points:
        raise Unreadable(f"the TAP plan announces {planned} tests, but {points} reported")


def _outside_yaml(output: str) -> Iterator[tuple[int, str]]:
    block: int | None = None
    for line in lines_of(output):
        text = line.lstrip()
        indent = len(line) - len(text)
        if block is not None and indent >= block:
            block = None if (indent, text) == (block, "...") else block
        elif indent and text == "---":
            block = indent
        else:
            block = None
            yield indent, text


_NODE_TOTAL = re.compile(r"\s*(?:\u2139|#|<!--) (tests|pass|fail|cancelled|skipped|todo) (\d{1,9})(?: -->)?")
_NODE_TEST = re.compile(r"( *)([✔✖⚠\ufe63]) (.*) \([\d.]+ms\)( # .*)?")


def node(output: str) -> list[Run]:
    """The `spec`, `tap` and `junit` reporters, which end with the same totals."""
    runs, lines = [], []
    n: Counter[str] = Counter()
    for line in lines_of(output):
        if not (found := _NODE_TOTAL.fullmatch(line)):
            lines.append(line)
            continue
        n[found[1]] = int(found[2])
        if found[1] == "todo":
            failed, skipped = n["fail"] + n["cancelled"], n["skipped"] + n["todo"]
            runs.append(Run("node", n["pass"], failed, skipped, cases=_node_cases(lines)))
            lines, n = [], Counter()
    return runs


def _node_cases(lines: list[str]) -> tuple[Case, ...]:
    if "TAP version 13" in lines:
        try:
            return tuple(tap("\n".join(lines[lines.index("TAP version 13") :])))
        except Unreadable:
            return ()
    cases, groups = [], dict[int, str]()
    for line in lines:
        if found := re.fullmatch(r"( *)▶ (.*)", line):
            groups[len(found[1])] = found[2]
        elif found := _NODE_TEST.fullmatch(line):
            groups = {depth: name for depth, name in groups.items() if depth < len(found[1])}
            result: Result = "skipped" if found[4] else "passed" if found[2] == "✔" else "failed"
            cases.append(nested([*groups.values(), found[3]], result))
    return tuple(cases)


_MARKS: dict[str, Result] = {
    **dict.fromkeys("✓√", "passed"),
    **dict.fromkeys("✕\u00d7", "failed"),
    **dict.fromkeys("○✎↓□", "skipped"),
}
_JEST_TEST = re.compile(r"([✓√✕\u00d7]|○ skipped|✎ todo) (.*?)(?: \([\d.]+ m?s\))?")


def jest(output: str) -> list[Run]:
    runs, tests, groups = [], list[Case](), dict[int, str]()
    listing, broken = False, 0
    for line in lines_of(output):
        text = line.lstrip()
        indent = len(line) - len(text)
        if line.startswith("Test Suites: "):
            broken = _numbers(line)["failed"]
        elif re.fullmatch(r"Tests: +(\d+ [a-z]+, )*\d+ total", line):
            runs.append(_totalled("jest", _numbers(line), broken, tests))
            tests, broken = [], 0
        elif line.startswith("No tests found"):
            runs.append(Run("jest"))
        elif re.match(r" ?(PASS|FAIL) ", line):
            listing, groups = True, {}
        elif not indent or text.startswith(("● ", "console.")):
            listing = False
        elif listing:
            groups = {depth: name for depth, name in groups.items() if depth < indent}
            if found := _JEST_TEST.fullmatch(text):
                tests.append(nested([*groups.values(), found[2]], _MARKS[text[0]]))
            else:
                groups[indent] = text
    return runs


_VITEST_TEST = re.compile(r" +([✓\u00d7↓□]) (?:\|.*?\| )?(\S.*? > .*?)(?: [\d.]+m?s)?(?: \(retry x\d+\))?")


def vitest(output: str) -> list[Run]:
    runs: list[Run] = []
    tests, broken = list[Case](), 0
    for line in lines_of(output):
        if re.match(r" +Test Files  ", line):
            broken = _numbers(line)["failed"]
        elif re.fullmatch(r" +Tests  (no tests|\d+ [a-z].* \(\d+\))", line):
            runs.append(_totalled("vitest", _numbers(line), broken, tests))
            tests, broken = [], 0
        elif runs and (found := re.fullmatch(r" +Errors  (\d{1,9}) errors?", line)):
            runs[-1] = replace(runs[-1], errors=runs[-1].errors + int(found[1]))
        elif line.startswith("No test files found"):
            runs.append(Run("vitest"))
        elif found := _VITEST_TEST.fullmatch(line):
            names, result = nested(found[2].split(" > ")[1:], _MARKS[found[1]])
            tests.append(Case((found[2], *names), result))
    return runs


def _totalled(runner: str, n: Counter[str], failed_files: int, tests: list[Case]) -> Run:
    skipped, errors = n["skipped"] + n["todo"] + n["expected"], 0 if n["failed"] else failed_files
    return Run(runner, n["passed"], n["failed"], skipped, errors, tuple(tests))


def _named(read: Callable[[str], list[Run]], otherwise: str) -> Callable[[str], Iterable[Case]]:
    def cases(output: str) -> list[Case]:
        runs = read(output)
        if not runs or (read is unittest and not any(run.cases for run in runs)):
            raise Unreadable(otherwise)
        return [test for run in runs for test in run.cases]

    return cases


# The values of `results`, other than `junit`.
FORMATS: dict[str, Callable[[str], Iterable[Case]]] = {
    "go-json": _named(go_json, "the output holds no events of `go test -json`"),
    "libtest": _named(libtest, "the output holds no run of Rust's test harness"),
    "unittest": _named(unittest, "the output names no test (unittest names them only under `-v`)"),
    "tap": tap,
}
