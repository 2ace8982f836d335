"""Why trials did not pass: each one's cause as a line of text, and a run's trials grouped by it.

A cause is a trial's first reason, less what differs between trials with one fault: what the agent gave,
paths, numbers, and the values of a data set's row.
"""

import json
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from bonsai_eval.core.text import Json, listed
from bonsai_eval.core.trial import Grade, Trial, TrialSummary

_MAX_CHARS = 300
_MAX_LINE_CHARS = 1000
_MAX_TESTS_NAMED = 3
# This many causes that differ only in a task's own text, such as its expected answer, are one cause.
_MERGE_FROM = 3

_QUOTED = r""""(?:[^"\\]|\\.)*"|(?<!\w)'(?:[^'\\]|\\.)*'|(?<=match )`.*`"""
_MASKS = [
    (r"\b[a-z]+://[^\s'\"`)]+", "<url>"),
    (r"<temp>|<scratch>|(?<=protected file `).*(?=` was)", "/x"),
    (r"(?<![\w.<~/@+-])[\w.~@+-]*/[\w.~/@+-]*\w", "<path>"),
    (r"(?<![\w.<-])[\w-]+(?:\.[\w-]+)*\.[a-z][a-z0-9]{0,4}(?![\w(-]|\.\w)", "<path>"),
    (r"(?<![^\s`'\"])\.[a-z][\w.-]*\w", "<path>"),
    (r"<path>(?::\d+)*(?:, <path>)*(?: and [\d,]+ more)?", "<path>"),
    (r"\b[0-9a-f]{8}-[0-9a-f-]{27}\b|\b(?!E\d{4}\b)(?=(?:[^\W\d]*\d){3})[^\W\d]\w{6,}|\b\d\w{6,}", "N"),
    # An HTTP status says which fault it is, so it stays.
    (
        r"(?<!HTTP )(?<!rror code: )(?<!UTF-)(?<!to exit )"
        r"(?:(?<![^\W_])|(?<=\\b))(?:(?<![\w>])-)?\d+(?:[.,:]\d+)*",
        "N",
    ),
    (r"\b(N (?:argument|attempt|byte|error|file|item|line|row|second|test|time|token))s\b", r"\1"),
]
# How pytest, unittest, go, cargo, TAP, node, jest and vitest name a test that failed.
_FAILED_TEST = re.compile(
    r"(?:FAILED|ERROR) \S*::(\w+)|\S*::(\w+)(?:\[.*\])? FAILED|(?:FAIL|ERROR): (\w+) \((?!unittest\.loader)"
    r"|--- FAIL: (\S+)|test (?:\S*::)?(\w+) \.\.\. FAILED|---- (?:\S*::)?(\w+) stdout"
    r"|not ok \d+ - (.+)|\u2716 (.+) \(<time>\)$|\u25cf (?!Test suite|Console)(?:.* \u203a )?(.+)"
    r"|FAIL .* > (.+)"
)
_NAMED_TEST = re.compile(r"expected test `(?:[^`\[]*::)?(.+)` to pass; actual: failed")
_EXCEPTION = re.compile(r"(?:[E#] +)?((?:\w+\.)*\w*(?:Error|Exception)(?: \[\w+\])?(?::.*)?)")
_ERROR = re.compile(
    r"\S+:\d+:\d+: (?!warning|note).*|(?:\S+: )?(?i:error|fatal|panic)\b.*: .*|.*: (?:command )?not found"
    r"|.*: No module named .*"
)


@dataclass(slots=True)
class Cause:
    """Trials that did not pass for one reason."""

    cause: str
    example: TrialSummary  # The first of them.
    trials: list[str] = field(default_factory=list)
    own_causes: set[str] = field(default_factory=set)  # Those of its trials, which may be narrower.
    signs: dict[str, dict[str, str]] = field(default_factory=dict)  # By kind, each trial's evidence.

    @property
    def outcome(self) -> str:
        return self.example.outcome

    def to_json(self) -> Json:
        signs = {kind: list(trials) for kind, trials in self.signs.items()}
        return {"cause": self.cause, "outcome": self.outcome, "trials": self.trials, "signs": signs}


def grouped(diagnoses: Iterable[tuple[TrialSummary, str, Mapping[str, str]]]) -> tuple[Cause, ...]:
    """Group trials, each given with its cause and signs. The largest group comes first."""
    found = list(diagnoses)
    tasks: dict[str, set[str]] = defaultdict(set)
    for trial, cause, _ in found:
        tasks[cause].add(trial.task_id)
    alike: dict[str, list[str]] = defaultdict(list)
    for cause in (cause for cause, ids in tasks.items() if len(ids) == 1):
        alike[_widened(cause)].append(cause)
    wider = {own: wide for wide, causes in alike.items() if len(causes) >= _MERGE_FROM for own in causes}
    groups: dict[tuple[str, str], Cause] = {}
    for trial, cause, signs in found:
        name = wider.get(cause, cause)
        group = groups.setdefault((name, trial.outcome), Cause(name, trial))
        group.trials.append(trial.id)
        group.own_causes.add(cause)
        for kind, evidence in signs.items():
            group.signs.setdefault(kind, {})[trial.id] = evidence
    return tuple(sorted(groups.values(), key=lambda group: (-len(group.trials), group.outcome)))


def causes_not_in(causes: Sequence[Cause], others: Sequence[Cause]) -> list[Cause]:
    """Those of one run's causes that another run does not have, under any of their names."""
    known = {name for other in others for name in (other.cause, *other.own_causes)}
    return [cause for cause in causes if cause.cause not in known and known.isdisjoint(cause.own_causes)]


def without_output(cause: str) -> str:
    """The cause less what it quotes from a program, a model or an exception, which may hold anything.

    Such text follows a colon, so the cause ends at the first one that is not in the suite's own quoted
    text. An exception keeps its name.
    """
    kind, own, rest = re.findall(
        rf"^([a-z-]+: |judge \d+: |)((?:{_QUOTED}|`[^`]*`|not met: |: <path>(?!:)|(?!: | \.\.\. ).)*)(.*)",
        cause,
    )[0]
    exception = re.match(r"(?:.*? \.\.\. |: )((?:\w+\.)*[A-Z]\w*(?:Error|Exception))\b", rest)
    is_error_line = _ERROR.fullmatch(own + rest) or (own == "<path>" and rest)
    if kind == "test-pass: " and is_error_line and not _EXCEPTION.fullmatch(own):
        return f"{kind}the command printed an error"
    return f"{kind}{own}: {exception[1]}" if exception else f"{kind}{own}"


def _widened(cause: str) -> str:
    """The cause without what may be one task's own: quoted text, numbered names, and further tests."""
    if tests := re.match(r"([\w-]+: )failing tests? (`[^`]*`)", cause):
        cause = f"{tests[1]}failing test {tests[2]}"
    return re.sub(r"(?<=[a-z_])\d+\b", "N", re.sub(_QUOTED, '"..."', cause))


def cause_of(trial: Trial, cells: Mapping[str, object] | None = None) -> str:
    """The cause of a trial that did not pass. `cells` is its task's row, if that is from a data set."""
    reason = trial.reasons[0] if trial.reasons else "no reason was recorded"
    grade = next((each for each in trial.grades if reason == f"{each.type}: {each.details}"), None)
    if grade:
        cause = _of_grade(grade, trial.grades, cells or {})
    elif budget := next((each for each in trial.violations if reason == str(each)), None):
        cause = reason if budget.actual is None else reason.partition(":")[0]
        cause = cause.replace(f" = {budget.limit}", "")
    else:
        cause = _of_error(reason.replace("status: expected `completed`, got `error`: ", "error: ", 1))
    cause = " ".join(cause.split())
    return cause if len(cause) <= _MAX_CHARS else f"{cause[: _MAX_CHARS - 3]}..."


def _of_grade(grade: Grade, grades: Sequence[Grade], cells: Mapping[str, object]) -> str:
    first, *rest = _lines(grade.details)
    if grade.outcome == "inconclusive":
        # What a judge said, and the message of a check's exception, may quote the agent.
        first = re.sub(r"(malformed|the check crashed: .*?\w(?:Error|Exception)): .*", r"\1", first)
        return f"{grade.type}: {_masked(first)}"
    if unmet := next((criterion.text for criterion in grade.criteria if not criterion.met), None):
        return f"{grade.type}: not met: {_with_columns(json.dumps(unmet, ensure_ascii=False), cells)}"
    if grade.type == "judge":  # Its details are a model's own words.
        judges = [each for each in grades if each.type == grade.type]
        return f"judge{f' {judges.index(grade) + 1}' if len(judges) > 1 else ''}: the verdict was fail"
    if grade.type == "test-pass" and not re.search("did not end within|exited 0, but", first):
        if tests := _failed_tests(grade, [first, *rest]):
            names = listed([f"`{name}`" for name in tests], _MAX_TESTS_NAMED)
            return f"{grade.type}: failing test{'s' if len(tests) > 1 else ''} {names}"
        if error := error_in(rest):
            return f"{grade.type}: {_masked(error)}"
    wanted = _with_columns(_expectation(grade, first), cells)
    if grade.type == "file-state":  # Its path may have spaces, or no extension.
        wanted = re.sub(r"^expected .+? (?=(?:not )?to )", "expected <path> ", wanted)
    # A JSON Pointer looks like a path, but says which check it is.
    parts = re.split(r"(`/[^`]*`)", wanted) if grade.type == "json" else [wanted]
    return f"{grade.type}: " + "".join(part if at % 2 else _masked(part) for at, part in enumerate(parts))


def _expectation(grade: Grade, line: str) -> str:
    """What the grade's first line says was wanted, without what was found."""
    mismatch = grade.mismatches[0] if grade.mismatches else None
    if mismatch and mismatch.subject and line.startswith(mismatch.subject):
        return mismatch.subject
    # The files that changed are masked, so say which way the set is wrong.
    ways = [way for way in ("unexpected", "unchanged") if re.search(rf"{way}: (?!none[;)])", line)]
    if grade.type == "changed-files" and ways:
        return f"{line.partition('; actual')[0]}, but a file was {' and another '.join(ways)}"
    if mismatch and line == f"expected {mismatch.expected}; actual: {mismatch.actual}":
        return f"expected {mismatch.expected}"
    return re.split(
        r"; (?:expected|actual|succeeded|attempted|ran)\b|(?<=\d): expected | \([\d,]+ passed", line
    )[0]


def _failed_tests(grade: Grade, lines: Sequence[str]) -> list[str]:
    """The tests' names without their files or parameters. Older stores have them only in the output."""
    names = (
        [found[1] for found in map(_NAMED_TEST.search, lines) if found]
        or grade.failed_tests
        or [found[found.lastindex or 0] for found in map(_FAILED_TEST.match, lines) if found]
    )
    bare = (re.sub(r"(?<=\w)\[.*| \([\w.]+\)$|(?<=^Test)(\w*)/.*", r"\1", name) for name in names)
    # Node reports a file that does not load as a test.
    return sorted({name for name in bare if not re.fullmatch(r"\S+\.[cm]?[jt]sx?", name)})


def _of_error(reason: str) -> str:
    first, *rest = _lines(reason)
    if program := re.match(r"(.*?agent `[^`]*` (?:exited with code -?\d+|was stopped)): (.*)", first):
        said = [program[2], *rest]
        return f"{program[1]}: {_masked(error_in(said) or said[-1])}"
    first = re.sub(r"(?<=the model refused):.*|(?:, line \d+)?: recorded .*", "", first)
    return _masked(f"{first} ... {error}" if (error := error_in(rest)) else first)


def error_in(lines: Sequence[str]) -> str | None:
    """The line of a program's output that names its error: the last exception, or else the first error."""
    if exception := next(filter(None, map(_EXCEPTION.fullmatch, reversed(lines))), None):
        return exception[1]
    return next(filter(_ERROR.fullmatch, lines), None)


def _lines(text: str) -> list[str]:
    return [line.strip()[:_MAX_LINE_CHARS] for line in text.split("\n") if line.strip()] or [""]


def _masked(text: str) -> str:
    for pattern, mask in _MASKS:
        text = re.sub(pattern, mask, text)
    return text


def _with_columns(text: str, cells: Mapping[str, object]) -> str:
    """Put `{column}` back where a row's value was filled in."""
    columns = {form: column for column, value in cells.items() for form in _forms(value) if form in text}
    if not columns:
        return text
    values = "|".join(map(re.escape, sorted(columns, key=len, reverse=True)))
    value = re.compile(rf"(?:(?<!\w)|(?<=\\b))(?:{values})(?!\w)")

    def restored(found: re.Match[str]) -> str:
        return value.sub(lambda each: f"{{{columns[each[0]]}}}", found[0])

    return re.sub(rf"{_QUOTED}|`[^`]*`", restored, text)


def _forms(value: object) -> Iterator[str]:
    """The ways in which a grade may quote a cell."""
    for item in value if isinstance(value, list) else [value]:
        if isinstance(item, str) and item.strip():
            yield from (item, json.dumps(item, ensure_ascii=False)[1:-1], re.escape(item))
