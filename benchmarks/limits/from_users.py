"""Files and flags just past their limits."""

import json

from benchmarks.limits.inputs import (
    DEEP_JSON,
    ENDLESS,
    GIB,
    HEADER,
    LIVE,
    MIB,
    RUN,
    SWE_BENCH,
    assertion,
    data_set,
    empty_files,
    first,
    given,
    graded,
    instances_text,
    one_task,
    replayed,
    sparse,
    suite_text,
    tasks_text,
    variants,
)
from benchmarks.limits.refusal import refused
from tests.support.benchmarks import request
from tests.support.harbor_tasks import harbor_task

_TOML = 128 * MIB + 1
_DEEP = "x = " + "[" * 33 + "]" * 33
_REQUESTS = ("eval", "adapter", "run", "--request", "requests.json")
_BASELINE = (*RUN, "--baseline", "baseline.toml")
_HEADLESS = ("-p", "-", "--isolation", "off", *LIVE[2:])
_DATABASE = b"SQLite format 3\0"


def _database(**source):
    return [{"path": "a.db", **source}]


def _requests(**keys):
    return {"requests.json": lambda: json.dumps(request("t", "fixture", **keys))}


def _repeating(recording):
    """Twenty further requests, each with the messages of the one before twice over."""
    exchanges, length = [], 2
    for number in range(2, 22):
        exchanges.append(
            f'[[requests]]\nnumber = {number}\nlane = "main"\nfollows = {number - 1}\nreply.finish = "stop"\n'
            f"messages = [{{ repeat = [1, {length}] }}, {{ repeat = [1, {length}] }}]\n"
        )
        length *= 2
    return recording.partition("[end]")[0] + "".join(exchanges) + "[end]\nrequests = 21\n"


DOCUMENTS = [
    refused("suite: size", suite_text(_TOML), "suite.toml", "128 MiB", tested=False),
    refused("suite: nesting", suite_text(_DEEP), "suite.toml:1", "limit of 32", tested=False),
    refused("suite: dotted key", suite_text("a." * 100_000 + "a = 1"), "suite.toml:1", "limit of 32"),
    refused("suite: digits", suite_text("seed = " + "9" * 100_000), "suite.toml", "digits", tested=False),
    refused(
        "suite: tasks",
        suite_text(lambda: HEADER + tasks_text(200_001)),
        "suite.toml",
        "200,000",
        tested=False,
    ),
    refused(
        "suite: trials",
        suite_text("repetitions = 10000\n" + HEADER + tasks_text(201)),
        "2,000,000",
        tested=False,
    ),
    refused(
        "suite: repetitions", one_task(suite={"repetitions": 10_001}), "suite.toml", "10,000", tested=False
    ),
    refused("suite: task id", one_task(id="x" * 201), "suite.toml", "limit of 200", tested=False),
    refused("suite: mock padding", one_task(mock={"tool_turn_content_chars": 10**7 + 1}), "10,000,000"),
    refused(
        "suite: regex repeats",
        one_task(graders=assertion(matches=["(a{60000}){60000}"])),
        "suite.toml",
        "repeat",
    ),
    refused(
        "suite: regex nesting",
        one_task(graders=assertion(matches=["(" * 5000 + ")" * 5000])),
        "suite.toml",
        "regular expression",
    ),
    refused("flag: --repetitions", given((*RUN, "--repetitions", "10001")), "10,000", code=2),
    refused(
        "flag: --jobs", given(("eval", "--suite", "suite.toml", "--jobs", "1001")), "--jobs", "1000", code=2
    ),
    refused("settings: size", given((*RUN, *LIVE), files={"bonsai.toml": _TOML}), "bonsai.toml", "128 MiB"),
    refused("settings: nesting", given((*RUN, *LIVE), files={"bonsai.toml": _DEEP}), "bonsai.toml:1", "32"),
    refused("baseline: size", given(_BASELINE, files={"baseline.toml": _TOML}), "baseline.toml", "128 MiB"),
    refused("baseline: nesting", given(_BASELINE, files={"baseline.toml": _DEEP}), "baseline.toml:1", "32"),
    refused(
        "recording: size", replayed(lambda text: text.ljust(_TOML)), "t-run-1.toml", "128 MiB", tested=False
    ),
    refused("recording: messages", replayed(_repeating), "t-run-1.toml", "1,000,000 messages"),
    refused(
        "Harbor task: instruction",
        given(
            ("eval", "--suite", "tasks/t"),
            lambda p: harbor_task(p, "t"),
            lambda p: sparse(p, "tasks/t/instruction.md", _TOML),
        ),
        "instruction.md",
        "128 MiB",
    ),
    refused("requests: size", given(_REQUESTS, files={"requests.json": GIB + 1}), "requests.json", "1 GiB"),
    refused(
        "requests: nesting",
        given(_REQUESTS, files={"requests.json": DEEP_JSON}),
        "requests.json",
        "nested",
        tested=False,
    ),
    refused(
        "requests: instruction",
        given(_REQUESTS, files=_requests(instruction="x" * 1_000_001)),
        "requests.json",
        "1,000,000",
        tested=False,
    ),
    refused("instances: size", given(SWE_BENCH, files={"all.jsonl": GIB + 1}), "all.jsonl", "1 GiB"),
    refused(
        "instances: statement",
        given(SWE_BENCH, files={"all.jsonl": lambda: instances_text(1, "x" * 1_000_001)}),
        "all.jsonl:1",
        "1,000,000",
    ),
    refused("headless: instruction", given(_HEADLESS, stdin=b"x" * 1_000_001), "1,000,000", code=2),
    refused(
        "query: value",
        given(("eval", "sql", "latest", "SELECT zeroblob(1 + (1 << 28))"), first(*RUN)),
        "too big",
        outcome="passed",
    ),
]

STARTING_STATES = [
    refused("fixture: size", one_task(files={"fixture/big": 8 * GIB + 1}), "fixture", "8 GiB"),
    refused(
        "fixture: levels",
        one_task(files={"fixture/" + "d/" * 100 + "f": ""}),
        "fixture",
        "100 levels",
        tested=False,
    ),
    refused(
        "fixture: entries",
        one_task(lambda p: empty_files(p, (f"fixture/{n // 1000}/{n}" for n in range(500_000)))),
        "fixture",
        "500,000",
        tested=False,
    ),
    refused(
        "fixture: --cluster",
        one_task(files={"fixture/big": GIB + 1}, flags=("--cluster", "local")),
        "fixture/big",
        "1 GiB",
        tested=False,
    ),
    refused(
        "SQL: size", one_task(files={"a.sql": GIB + 1}, databases=_database(file="a.sql")), "a.sql", "1 GiB"
    ),
    refused(
        "SQL: a value",
        one_task(
            databases=_database(sql="CREATE TABLE t AS SELECT randomblob(9e8) FROM (VALUES (1), (2), (3))")
        ),
        "suite.toml",
        "64 MiB",
        tested=False,
    ),
    refused(
        "SQL: endless rows",
        one_task(databases=_database(sql=f"CREATE TABLE t AS {ENDLESS} SELECT zeroblob(1e6) FROM n")),
        "a.db",
        "4 GiB",
        tested=False,
    ),
    refused(
        "database: size",
        one_task(lambda p: sparse(p, "b.db", 4 * GIB + 1, _DATABASE), databases=_database(file="b.db")),
        "b.db",
        "4 GiB",
    ),
    refused(
        "exact_file: size",
        graded("file-state", files={"want": 64 * MIB + 1}, path="a", exact_file="want"),
        "`want`",
        "64 MiB",
    ),
]

_JUDGE = {"type": "judge", "severity": "required", "rubric": "Is kind.", "mock": {"verdict": "pass"}}

FEATURES = [
    refused("data set: size", data_set("big.csv", files={"big.csv": _TOML}), "big.csv", "128 MiB"),
    refused(
        "data set: rows", lambda project: data_set(200_001)(project), "rows.csv", "200,000", tested=False
    ),
    refused(
        "experiment: variants",
        suite_text(variants(51)[1], variants(51)[0]),
        "50 variants",
        code=2,
        tested=False,
    ),
    refused(
        "json: schema's size",
        graded("json", files={"schema.json": 16 * MIB + 1}, schema="schema.json"),
        "16 MiB",
        tested=False,
    ),
    refused(
        "simulated user: turns",
        one_task(user={"goal": "Talk.", "max_turns": 101, "mock": []}),
        "max_turns",
        "100",
        tested=False,
    ),
    refused(
        "judge: criteria",
        one_task(graders=[_JUDGE | {"rubric": [f"Says {n}." for n in range(51)]}]),
        "50 criteria",
        tested=False,
    ),
    refused(
        "agreement: labels' size",
        data_set(
            1,
            first(*RUN, "--out", "judged"),
            words=("eval", "agreement", "latest", "labels.csv", "--out", "judged"),
            files={"labels.csv": _TOML},
            graders=[_JUDGE],
        ),
        "labels.csv",
        "128 MiB",
    ),
    refused("history: --last", given(("eval", "history", "--last", "10001")), "10000", code=2, tested=False),
    refused(
        "mine: --last",
        given(("eval", "mine", ".", "--write", "mined.toml", "--last", "1000000001")),
        "1000000000",
        code=2,
        tested=False,
    ),
]

FROM_USERS = [*DOCUMENTS, *STARTING_STATES, *FEATURES]
