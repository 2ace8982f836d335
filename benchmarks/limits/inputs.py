"""Making large inputs quickly, and the calls that read them."""

import json
import os
import sys
from collections.abc import Iterable

import tomlkit

from benchmarks.limits.capped import Arrange, Call, run_in
from tests.support.model_server import Answer, live_flags
from tests.support.project import Project, call, script, task

MIB, GIB = 2**20, 2**30
RUN = ("eval", "--suite", "suite.toml", "--jobs", "1", "--fail-on-task-failure")
VALIDATE = ("eval", "validate", "--suite", "suite.toml")
LIVE = tuple(live_flags("openai-chat"))
SWE_BENCH = ("eval", "adapter", "swe-bench-requests", "--instances", "all.jsonl", "--workspaces", "work")
SWE_BENCH += ("--out", "requests.json", *LIVE[2:])
DEEP_JSON = "[" * 100_000 + "]" * 100_000
ENDLESS = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n)"
HEADER = 'id = "s"\nseed = 1\n'

# An outside agent that sends the gateway one request, and replies with the answer.
_ASKER = """
import gzip, json, os
from http.client import HTTPConnection
def chat(*texts):
    return json.dumps({"model": "any", "messages": [{"role": "user", "content": t} for t in texts]}).encode()
gateway = HTTPConnection(os.environ["OPENAI_BASE_URL"].split("/")[2])
headers = {"Authorization": "Bearer " + os.environ["OPENAI_API_KEY"]} | HEADERS
try:
    gateway.request("POST", "/v1/chat/completions", BODY, headers)
except ConnectionError:
    pass
answer = gateway.getresponse()
print(answer.status, answer.read(1000).decode())
"""


def tasks_text(number: int, more: str = "") -> str:
    return "".join(
        f'[[tasks]]\nid = "t{n}"\nfixture = "fixture"\nprompt = "Work."\nmock = {{}}\n{more}'
        'graders = [{ type = "assertion", contains = ["Done"] }]\n'
        for n in range(number)
    )


def assertion(**keys) -> list[dict]:
    return [{"type": "assertion", **keys}]


def sparse(project: Project, name: str, size: int, start: bytes = b"") -> None:
    """A file that takes no room on the disk."""
    os.truncate(project.write(name, start), size)


def empty_files(project: Project, names: Iterable[str]) -> None:
    """Links to a few files, which are far quicker to make than files."""
    for number, name in enumerate(names):
        if number % 1000 == 0:
            original = project.write(f"originals/{number}", "")
            (project.root / name).parent.mkdir(parents=True, exist_ok=True)
        os.link(original, project.root / name)


def given(words: Iterable[str], *steps, files: dict | None = None, **call_keys) -> Arrange:
    """Files, then further steps, then a command. A file is its text, a function that makes it, or a size."""

    def arrange(project: Project) -> Call:
        project.suite(task())
        for name, content in (files or {}).items():
            if isinstance(content, int):
                sparse(project, name, content)
            else:
                project.write(name, content() if callable(content) else content)
        for step in steps:
            step(project)
        return Call(tuple(words), **call_keys)

    return arrange


def suite_text(make, words: Iterable[str] = RUN) -> Arrange:
    return given(words, files={"suite.toml": make})


def one_task(*steps, files=None, flags=(), suite=None, answers=(), **keys) -> Arrange:
    def write(project: Project) -> None:
        project.suite(task(**keys), **(suite or {}))

    return given((*RUN, *flags), write, *steps, files=files, answers=answers)


def tool(name: str, /, *steps, files=None, **arguments) -> Arrange:
    return one_task(*steps, files=files, autonomy="yolo", mock=script(call(name, **arguments)))


def sql_tool(statement: str) -> Arrange:
    databases = [{"path": "a.db", "sql": "CREATE TABLE t (x)"}]
    return one_task(databases=databases, mock=script(call("sql", path="a.db", statement=statement)))


def graded(type: str, *steps, files=None, after: str = "", **keys) -> Arrange:
    """`after` is a command of the agent's."""
    mock = script(call("bash", command=after)) if after else {}
    return one_task(*steps, files=files, autonomy="yolo", mock=mock, graders=[{"type": type, **keys}])


def results(format: str, make) -> Arrange:
    command = 'cp results "$BONSAI_JUNIT"' if format == "junit" else "cat results"
    files = {"fixture/results": make}
    return graded("test-pass", files=files, command=command, results=format, must_pass=["t0"])


def outside(source: str, **keys) -> Arrange:
    mine = {"root": "agent", "command": [sys.executable, "-S", "{root}/main.py"]}
    return one_task(
        files={"agent/main.py": source},
        suite={"agent": "mine", "agents": {"mine": mine}},
        mock={"expects_prompt": False},
        **keys,
    )


def asking(body: str, headers: str = "{}") -> Arrange:
    """Both are Python expressions. The trial passes if the gateway answers 200."""
    source = _ASKER.replace("BODY", body).replace("HEADERS", headers)
    return outside(source, graders=assertion(matches=["^200 "]))


def answered(make) -> Arrange:
    """A live run, whose model gives these answers."""
    return lambda project: one_task(flags=LIVE, answers=make())(project)


def first(*words: str, answers=()):
    """A step: a command that must succeed, and is not measured."""

    def step(project: Project) -> None:
        ran = run_in(project, Call(words, answers=answers))
        assert ran.code == 0, ran.stderr

    return step


def replayed(edit=None, text: str = "Done") -> Arrange:
    """Record a run in which the model says `text`, change the recording, and replay it."""

    def change(project: Project) -> None:
        (path,) = project.root.glob("tapes/s/*.toml")
        if edit:
            path.write_text(edit(path.read_text()))

    record = first(*RUN, *LIVE, "--record", "tapes", "--out", "live", answers=[Answer(text)])
    return given((*RUN, "--mode", "replay", "--replay-dir", "tapes"), record, change)


def data_set(rows: int | str, *steps, words: Iterable[str] = RUN, files=None, **keys) -> Arrange:
    """A suite of one data set: so many rows, or the name of one of `files`."""
    table = task("t{n}", prompt="Say {word}.", file=rows if isinstance(rows, str) else "rows.csv", **keys)
    made = {"suite.toml": HEADER + tomlkit.dumps({"datasets": [table]})}
    if isinstance(rows, int):
        words_of = (f"{n},{''.join(chr(97 + int(digit)) for digit in str(n))}x\n" for n in range(rows))
        made["rows.csv"] = "n,word\n" + "".join(words_of)
    return given(words, *steps, files=made | (files or {}))


def variants(number: int) -> tuple[tuple[str, ...], str]:
    """The words of an experiment with so many agents, and a suite of 20 tasks for it."""
    agents = "".join(f'[agents.a{n}]\npreset = "builtin"\n' for n in range(number))
    return (*RUN, *(f"--agent=a{n}" for n in range(number))), HEADER + agents + tasks_text(20)


def instances_text(number: int, statement: str) -> str:
    rows = (
        {"instance_id": f"i{n}", "base_commit": "a" * 40, "problem_statement": statement}
        for n in range(number)
    )
    return "".join(json.dumps(row) + "\n" for row in rows)
