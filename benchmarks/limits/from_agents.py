"""What agents, their commands and providers produce, just past its limits."""

from benchmarks.limits.inputs import (
    DEEP_JSON,
    ENDLESS,
    GIB,
    MIB,
    answered,
    asking,
    assertion,
    graded,
    one_task,
    outside,
    results,
    sql_tool,
    tool,
)
from benchmarks.limits.refusal import fails, goes_on, refused
from tests.support.model_server import Answer
from tests.support.project import call, script

_BACKTRACKS = "(a|aa)+$"
_STARS = "*a" * 12 + "*b"


def _long_name(**keys):
    return one_task(mock={"write": [{"path": "a" * 200, "content": ""}]}, **keys)


TOOLS = [
    goes_on(
        "tools: nested arguments",
        one_task(mock=script({"name": "read", "arguments": DEEP_JSON})),
        "too deeply nested",
    ),
    goes_on(
        "read: file",
        tool("read", path="big", files={"fixture/big": lambda: "x" * 20_000_001}),
        "20 MB",
        tested=False,
    ),
    goes_on("read: path", tool("read", path="a/" * 2049), "4096 characters"),
    goes_on(
        "read: line",
        tool("read", path="wide", files={"fixture/wide": "x" * 20_001}),
        "1 more characters",
        tested=False,
    ),
    goes_on("glob: pattern", tool("glob", pattern="*" * 1001), "1000 characters"),
    goes_on("glob: alternatives", tool("glob", pattern="{a,b}" * 100), "100 alternatives", tested=False),
    goes_on("grep: repeats", tool("grep", pattern="(a{60000}){60000}"), "repeat counts"),
    goes_on(
        "grep: time",
        tool("grep", pattern=_BACKTRACKS, files={"fixture/a": "a" * 99 + "b"}),
        "too long",
        tested=False,
    ),
    goes_on("bash: command", tool("bash", command="#" * 100_001), "100000 bytes"),
    goes_on("bash: output", tool("bash", command=f"yes | head -c {GIB}"), "cut", tested=False),
    goes_on(
        "bash: nesting",
        one_task(mock=script(call("bash", command="echo " + "$(" * 21 + ")" * 21))),
        "nest",
        tested=False,
    ),
    goes_on(
        "bash: memory",
        one_task(
            suite={"limits": {"memory_mb": 256}},
            autonomy="yolo",
            mock=script(call("bash", command="tail /dev/zero")),
        ),
        "memory",
        tested=False,
    ),
    goes_on("sql: statement", sql_tool("SELECT 1" + " " * 1_000_000), "1,000,000"),
    goes_on("sql: rows", sql_tool(f"{ENDLESS} SELECT i FROM n"), "first 200 rows", tested=False),
    goes_on("sql: memory", sql_tool("SELECT randomblob(9e8)"), "256 MiB"),
]

GRADERS = [
    fails(
        "file-state: file",
        graded("file-state", after=f"truncate -s {64 * MIB + 1} a", path="a", not_contains=["x"]),
        "64 MiB",
        tested=False,
    ),
    goes_on(".gitignore: stars", _long_name(files={"fixture/.gitignore": _STARS})),
    fails("protected: stars", _long_name(protected=[_STARS, "a*"]), "protected"),
    fails(
        "assertion: time",
        one_task(mock={"final_response": "a" * 99 + "b"}, graders=assertion(not_matches=[_BACKTRACKS])),
        "5 s",
        tested=False,
    ),
    fails("JUnit: size", results("junit", 32 * MIB + 1), "$BONSAI_JUNIT", "32 MiB", tested=False),
    fails("JUnit: nesting", results("junit", "<a>" * 101), "$BONSAI_JUNIT", "100 deep"),
    fails("JUnit: entities", results("junit", '<!DOCTYPE a [<!ENTITY b "b">]><a/>'), "DOCTYPE", tested=False),
    fails(
        "JUnit: tests",
        results("junit", lambda: "<a>" + '<testcase name="t0"/>' * 1_000_001 + "</a>"),
        "1,000,000",
        tested=False,
    ),
    fails("printed results: size", results("tap", lambda: "ok\n" * 11 * MIB), "32 MiB", tested=False),
    fails("go-json: nesting", results("go-json", '{"Action":' * 100_000), "no events"),
    fails(
        "sqlite-diff: database",
        graded(
            "sqlite-diff",
            files={"want.sql": "CREATE TABLE t (x)"},
            after="truncate -s 3G a.db a.db-wal",
            path="a.db",
            expected="want.sql",
        ),
        "a.db",
        "4 GiB",
        tested=False,
    ),
    fails(
        "changes: new paths",
        graded("changed-files", after="mkdir d && cd d && seq 200001 | xargs touch", exact=[]),
        "too many new files",
        tested=False,
    ),
]

CONNECTIONS = [
    fails("gateway: body", asking("chat('x' * 2**25)"), "413", "32 MiB", tested=False),
    fails(
        "gateway: expanded body",
        asking("gzip.compress(bytes(2**28), 1)", "{'Content-Encoding': 'gzip'}"),
        "413",
        "32 MiB",
        tested=False,
    ),
    fails("gateway: nesting", asking("b'[' * 100_000"), "400", "not JSON", tested=False),
    fails("gateway: headers", asking("chat('x')", "{'x-long': 'x' * 2**14}"), "431", "16 KiB", tested=False),
    fails(
        "agent: reply",
        outside("print('x' * 2**20, 'secret', 'x' * 2**20)", graders=assertion(not_contains=["secret"])),
        "1 MiB",
    ),
    refused(
        "provider: answer",
        answered(lambda: [Answer(raw=b" " * (128 * MIB + 1))]),
        "128 MiB",
        outcome="inconclusive",
        tested=False,
    ),
    refused(
        "provider: nesting",
        answered(lambda: [Answer(raw=DEEP_JSON.encode())]),
        "127.0.0.1",
        outcome="inconclusive",
    ),
    refused(
        "provider: error",
        answered(lambda: [Answer(status=401, raw=b"x" * 10 * MIB)]),
        "401",
        outcome="inconclusive",
        tested=False,
    ),
]


def _json(text, schema):
    files = {"fixture/a.json": text, "schema.json": schema}
    return graded("json", files=files, path="a.json", schema="schema.json")


JSON = [
    fails("json: size", _json(16 * MIB + 1, '{"type": "array"}'), "16 MiB", tested=False),
    fails("json: nesting", _json(DEEP_JSON, '{"type": "array"}'), "64", tested=False),
    fails("json: pattern", _json(f'"{"a" * 60}b"', f'{{"pattern": "{_BACKTRACKS}"}}'), "5 s", tested=False),
]

FROM_AGENTS = [*TOOLS, *GRADERS, *JSON, *CONNECTIONS]
