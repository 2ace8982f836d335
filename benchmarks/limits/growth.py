"""Inputs that may be large, each as a function of its size."""

import json
import sqlite3
import subprocess
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from itertools import starmap

from benchmarks.limits.capped import Arrange
from benchmarks.limits.inputs import (
    HEADER,
    MIB,
    RUN,
    SWE_BENCH,
    VALIDATE,
    answered,
    asking,
    data_set,
    empty_files,
    first,
    given,
    graded,
    instances_text,
    one_task,
    replayed,
    results,
    suite_text,
    tasks_text,
    tool,
    variants,
)
from tests.support.model_server import Answer
from tests.support.model_streams import STREAMS
from tests.support.project import call, script


@dataclass(frozen=True)
class Growth:
    name: str
    unit: str
    usual: int  # At the large end of real use, so that its cost shows beside start-up.
    at: Callable[[int], Arrange]
    code: int = 0


def _lines(number, start=""):
    return "".join(f"{start}line {n} of some ordinary text, at 12:00:00\n" for n in range(number))


def _rewritten_baseline(tasks):
    write = ("eval", "baseline", "latest", "--write", "baseline.toml")
    return given(write, first(*RUN), first(*write), files={"suite.toml": HEADER + tasks_text(tasks)})


def _settings(models):
    text = "".join(f"[models.m{n}]\ncontext_window = 1000\n" for n in range(models))
    return given(("eval", "doctor"), files={"bonsai.toml": text})


def _instances(number):
    def workspaces(project):
        for n in range(number):
            (project.root / f"work/i{n}").mkdir(parents=True)

    return given(SWE_BENCH, workspaces, files={"all.jsonl": instances_text(number, _lines(50))})


def _files(number):
    return lambda project: empty_files(project, (f"fixture/{n // 1000}/{n}.txt" for n in range(number)))


def _dump(rows):
    inserts = "".join(f"INSERT INTO t VALUES ({n}, 'row {n}');\n" for n in range(rows))
    return f"BEGIN;\nCREATE TABLE t (id INTEGER PRIMARY KEY, x);\n{inserts}COMMIT;\n"


def _compared(source, *steps, files=None):
    graders = [{"type": "sqlite-diff", "path": "a.db", "expected": source}]
    return one_task(*steps, files=files, databases=[{"path": "a.db", "file": source}], graders=graders)


def _tables(number):
    """From a file, since SQLite itself goes over the whole schema for each CREATE TABLE."""

    def create(project):
        with closing(sqlite3.connect(project.root / "b.db")) as database:
            tables = "".join(f"CREATE TABLE t{n} (x);" for n in range(number))
            database.executescript(f"BEGIN; {tables} COMMIT")

    return _compared("b.db", create)


def _junit(tests):
    return "<a>" + "".join(f'<testcase classname="c" name="t{n}"/>' for n in range(tests)) + "</a>"


def _go(tests):
    events = (
        {"Action": action, "Package": "p", "Test": f"t{n}"}
        for n in range(tests)
        for action in ("run", "pass")
    )
    return "".join(json.dumps(event, separators=(",", ":")) + "\n" for event in events)


def _unittest(tests):
    closing = f"\n{'-' * 70}\nRan {tests} tests in 0.1s\n\nOK\n"
    return "".join(f"t{n} (m.C.t{n}) ... ok\n" for n in range(tests)) + closing


def _libtest(tests):
    closing = f"\ntest result: ok. {tests} passed; 0 failed; 0 ignored; 0 measured; 0 filtered out\n"
    return f"running {tests} tests\n" + "".join(f"test t{n} ... ok\n" for n in range(tests)) + closing


def _tap(tests):
    return "".join(f"ok {n + 1} - t{n}\n" for n in range(tests)) + f"1..{tests}\n"


def _edited(lines):
    turns = (
        call("read", path="a"),
        call("edit", path="a", old_string="line", new_string="row", replace_all=True),
    )
    return one_task(files={"fixture/a": _lines(lines)}, mock=script(*turns))


def _streamed(events):
    opening, *rest = STREAMS["openai-chat"](
        Answer("Done"), {"model": "any", "stream_options": {"include_usage": True}}, [], "stop"
    )
    word = opening | {"choices": [{"index": 0, "delta": {"content": "word "}}]}
    return [Answer(events=[opening, *[word] * events, *rest])]


def _changing(**keys):
    return one_task(autonomy="yolo", mock=script(call("bash", command="seq 200 | xargs touch")), **keys)


def _mined(commits, tests):
    """A history of one fix, which has so many tests, and then of commits that change only a note."""

    def commit(number, files):
        changes = "".join(f"M 644 inline {name}\ndata {len(text)}\n{text}\n" for name, text in files.items())
        header = f"commit refs/heads/main\ncommitter a <a@localhost> {10**9 + number} +0000\n"
        return f"{header}data 23\nMake add() give the sum\n{changes}"

    def unittests(number, check):
        cases = "".join(f"    def test_{n}(self):\n        assert {check}\n" for n in range(number))
        return f"import unittest\nfrom calc import add\n\nclass T(unittest.TestCase):\n{cases}"

    def write(project):
        source = "def add(a, b):\n    return a {} b\n".format
        history = [
            {"calc.py": source("-"), "test_calc.py": unittests(1, "add(0, 0) == 0")},
            {"calc.py": source("+"), "test_calc.py": unittests(tests, "add(1, 2) == 3")},
            *({"notes.md": f"Note {n}."} for n in range(commits)),
        ]
        git = partial(subprocess.run, check=True, capture_output=True, text=True)
        git(["git", "init", "-b", "main", folder := project.root / "repository"])
        git(["git", "fast-import"], input="".join(starmap(commit, enumerate(history))), cwd=folder)
        git(["git", "reset", "--hard"], cwd=folder)

    words = ("eval", "mine", "repository", "--write", "mined.toml", "--last", str(commits + 1), "--jobs", "1")
    return given((*words, "--test", "python3 -S -m unittest"), write)


def _experiment(number, *then):
    """With `then`, that command is measured in place of the experiment."""
    words, text = variants(number)
    return given(then or words, *([first(*words)] if then else []), files={"suite.toml": text})


def _json(items):
    schema = {"type": "array", "uniqueItems": True, "items": {"required": ["id"], "type": "object"}}
    files = {
        "fixture/a.json": json.dumps([{"id": n, "name": f"item {n}"} for n in range(items)]),
        "schema.json": json.dumps(schema),
    }
    return graded("json", files=files, path="a.json", schema="schema.json", equals={"/0/id": 0})


def _talk(turns):
    user = {"goal": "Talk.", "max_turns": turns, "mock": [_lines(100)] * turns}
    mock = {"follow_up_responses": [f"Done. {_lines(100)}"] * turns}
    return one_task(flags=("--repetitions", "20"), user=user, mock=mock, mock_context_window_tokens=10**9)


def _agreement(trials):
    labels = "trial,label\n" + "".join(f"t{n},{'pass' if n % 2 else 'fail'}\n" for n in range(trials))
    judge = {
        "type": "judge",
        "severity": "required",
        "rubric": ["Is kind.", "Is short."],
        "mock": {"verdict": "pass"},
    }
    words = ("eval", "agreement", "latest", "labels.csv")
    return data_set(trials, first(*RUN), words=words, files={"labels.csv": labels}, graders=[judge])


def _causes(trials):
    """Each trial fails for a cause of its own."""
    graders = 'graders = [{{ type = "assertion", contains = ["{}"] }}]\n'.format
    names = ("".join(chr(97 + int(digit)) for digit in str(n)) + "x" for n in range(trials))
    text = "".join(f'[[tasks]]\nid = "{n}"\nprompt = "Work."\nmock = {{}}\n{graders(n)}' for n in names)
    return suite_text(HEADER + text)


def _proved(tasks, files):
    mock = {"write": [{"path": f"f{n}.txt", "content": "made\n"} for n in range(files)]}
    command = {"type": "test-pass", "command": "grep made f0.txt"}
    return data_set(tasks, words=("eval", "prove", *RUN[1:5]), mock=mock, graders=[command])


_PUBLISH = ("eval", "publish", "latest", "--to", "sqlite:///history.db", "--transcripts")
_REGRADE = ("eval", "regrade", "latest", "--jobs", "1", "--fail-on-task-failure")

GROWTHS = [
    Growth("suite", "tasks", 5000, lambda n: suite_text(HEADER + tasks_text(n), VALIDATE)),
    Growth(
        "suite with mistakes",
        "tasks",
        1000,
        lambda n: suite_text(HEADER + tasks_text(n, "tag = 1\n"), VALIDATE),
        code=1,
    ),
    Growth("prompt", "lines", 50_000, lambda n: one_task(prompt=_lines(n), mock_context_window_tokens=10**9)),
    Growth("settings", "models", 5000, _settings),
    Growth("baseline, written again", "tasks", 300, _rewritten_baseline),
    Growth("recording", "lines", 20_000, lambda n: replayed(text="Done" + _lines(n))),
    Growth("SWE-bench instances", "instances", 1000, _instances),
    Growth("fixture", "files", 3000, lambda n: one_task(_files(n))),
    Growth("fixture's size", "MiB", 100, lambda n: one_task(files={"fixture/big": n * MIB})),
    Growth(
        ".gitignore",
        "rules",
        1000,
        lambda n: _changing(files={"fixture/.gitignore": "".join(f"*.x{i}\n" for i in range(n))}),
    ),
    Growth("protected", "patterns", 500, lambda n: _changing(protected=[f"d{i}/*.py" for i in range(n)])),
    Growth("new files", "files", 3000, lambda n: tool("bash", command=f"seq {n} | xargs touch")),
    Growth(
        "SQL dump, built and compared",
        "rows",
        30_000,
        lambda n: _compared("a.sql", files={"a.sql": _dump(n)}),
    ),
    Growth("database, copied and compared", "tables", 500, _tables),
    Growth("command output", "MiB", 100, lambda n: tool("bash", command=f"head -c {n * MIB} /dev/zero")),
    Growth("command", "parts", 1000, lambda n: one_task(mock=script(call("bash", command="true a;" * n)))),
    Growth(
        "calls in a turn",
        "calls",
        200,
        lambda n: one_task(mock={"write": [{"path": f"f{i}", "content": "x"} for i in range(n)]}),
    ),
    Growth("edited file", "lines", 30_000, _edited),
    Growth(
        "grep",
        "lines",
        30_000,
        lambda n: tool("grep", pattern="line", mode="count", files={"fixture/a": _lines(n)}),
    ),
    Growth("JUnit results", "tests", 50_000, lambda n: results("junit", _junit(n))),
    Growth("go-json results", "tests", 30_000, lambda n: results("go-json", _go(n))),
    Growth("unittest results", "tests", 50_000, lambda n: results("unittest", _unittest(n))),
    Growth("libtest results", "tests", 50_000, lambda n: results("libtest", _libtest(n))),
    Growth("TAP results", "tests", 50_000, lambda n: results("tap", _tap(n))),
    Growth(
        "gateway request",
        "messages",
        5000,
        lambda n: asking(f"chat(*(f'message {{i}} ' * 10 for i in range({n})))"),
    ),
    Growth("provider's answer", "events", 20_000, lambda n: answered(lambda: _streamed(n))),
    Growth("mine: commits", "commits", 200, lambda n: _mined(n, 1)),
    Growth("mine: tests", "tests", 500, lambda n: _mined(0, n)),
    Growth("experiment: variants", "variants", 5, _experiment),
    Growth(
        "experiment: tasks",
        "tasks",
        300,
        lambda n: suite_text(variants(2)[1].partition("[[")[0] + tasks_text(n), variants(2)[0]),
    ),
    Growth("data set", "rows", 5000, lambda n: data_set(n, words=VALIDATE)),
    Growth("json: items", "items", 10_000, _json),
    Growth("simulated user", "turns", 10, _talk),
    Growth("agreement", "labels", 300, _agreement),
    Growth("causes", "causes", 300, _causes, code=1),
    Growth("publish", "trials", 500, lambda n: data_set(n, first(*RUN), words=_PUBLISH)),
    Growth(
        "history: trials",
        "trials a run",
        300,
        lambda n: data_set(n, first(*RUN), first(*RUN), words=("eval", "history")),
    ),
    Growth("history: runs", "runs", 5, lambda n: _experiment(n, "eval", "history")),
    Growth("prove: tasks", "tasks", 8, lambda n: _proved(n, 1)),
    Growth("prove: changed files", "files", 100, lambda n: _proved(1, n)),
    Growth("regrade", "trials", 300, lambda n: data_set(n, first(*RUN), words=_REGRADE)),
    Growth(
        "regrade: commands",
        "trials",
        20,
        lambda n: data_set(
            n, first(*RUN), words=_REGRADE, graders=[{"type": "test-pass", "command": "true"}]
        ),
    ),
]
