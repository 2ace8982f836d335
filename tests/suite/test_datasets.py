import json
import os
import re
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest
import tomlkit
from jsonschema import Draft7Validator

from bonsai_eval.core.errors import InputError
from bonsai_eval.graders.protected import _compiled
from bonsai_eval.suite.find import find_suites
from bonsai_eval.suite.load import load_suite
from bonsai_eval.suite.schema import suite_schema
from bonsai_eval.workspace.user_code import Consent
from tests.support.project import call, task

CLEAN = 'id,question,answer\n1,"Capital, of France?",Paris\n2,"Two\n  ""lines""; é",4\n'
AWKWARD = 'it\'s "a" $(echo no) `echo no` ${HOME} {id} \\ * ; [x]+\n# end'
NUMBER = {"graders": [{"type": "assertion", "number": "{answer}"}]}


def contains(*texts, key="contains"):
    return [{"type": "assertion", key: list(texts)}]


def write(project, rows=CLEAN, suite=(), name="suite.toml", **keys):
    """A suite of one data set. `rows` is a CSV file's content, or the objects of a JSON Lines file."""
    file = "cases.jsonl" if isinstance(rows, list) else "cases.csv"
    project.write(file, "".join(f"{json.dumps(row)}\n" for row in rows) if isinstance(rows, list) else rows)
    table = {"file": file, "id": "q{id}", "prompt": "{question}", "graders": contains("{answer}"), **keys}
    table = {key: value for key, value in table.items() if value is not None}
    return project.write(name, tomlkit.dumps({"id": "s", "seed": 1, **dict(suite), "datasets": [table]}))


def row(answer="yes", **cells):
    return [{"id": 1, "question": "Why?", "answer": answer, **cells}]


def only(project, *rows, **keys):
    (made,) = load_suite(write(project, *rows, **keys)).tasks
    return made


def refusal(project, *rows, **keys):
    with pytest.raises(InputError) as raised:
        load_suite(write(project, *rows, **keys))
    return str(raised.value)


@pytest.mark.parametrize(
    "saved",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        'Q, A;\n\n ID ;Question;ANSWER;\n1;Capital, of France?;Paris \n;\n2;"Two\n  ""lines""; é";4;\n',
        'id\tquestion\tanswer\n1\tCapital, of France?\tParis\n2\t"Two\n  ""lines""; é"\t4'.encode("utf-16"),
        "sep=,\n" + CLEAN.replace("\n2,", "\nid,question,answer\n2, "),
        CLEAN.replace("\n2,", "\n\ufeffid,question,answer\n2,"),
        CLEAN.replace("\n1,", "\n1.0,").replace("\n2,", '\n"2,00",'),
    ],
)
def test_a_csv_gives_the_same_tasks_however_it_was_saved(project, saved):
    suite = load_suite(write(project, saved))
    assert [(t.id, t.prompt, t.graders[0].contains) for t in suite.tasks] == [
        ("q1", "Capital, of France?", ["Paris"]),
        ("q2", 'Two\n  "lines"; é', ["4"]),
    ]
    assert suite.digest == load_suite(write(project)).digest


@pytest.mark.parametrize("saved_as", ["cp1252", "utf-8-sig"])
def test_a_named_encoding_applies_unless_the_file_has_a_byte_order_mark(project, saved_as):
    suite = load_suite(write(project, CLEAN.encode(saved_as), encoding="Windows-1252"))
    assert suite.tasks == load_suite(write(project)).tasks


def test_one_column_keeps_its_commas_and_rows_are_numbered_without_an_id(project):
    tasks = load_suite(
        write(project, "question\nHi, you\n\nWell; no\n", id=None, graders=contains("x"))
    ).tasks
    assert [(t.id, t.prompt) for t in tasks] == [("cases-1", "Hi, you"), ("cases-2", "Well; no")]


@pytest.mark.parametrize(
    ("rows", "keys", "message"),
    [
        (
            "Title\nid,question,answr\n1,a,b",
            {},
            "cases.csv, row 2: has no column `answer`; did you mean `answr`?",
        ),
        (
            [*row(), {"id": 2, "question": "a", "answr": "b"}],
            {},
            "cases.jsonl, row 2: has no column `answer`",
        ),
        (CLEAN + "1,a,b", {}, "cases.csv, row 4, column `id`: `q1` is already the id of cases.csv, row 2"),
        (CLEAN, {"id": "same"}, "row 3: `same` is already the id of cases.csv, row 2; use a column"),
        (CLEAN, {"suite": {"tasks": [task("Q2")]}}, "`q2` is already the id of tasks[0]"),
        (CLEAN + "3,a,b,c", {}, "row 4: has 4 cells, and the header has 3"),
        (CLEAN + '3,"a,b\n4,c,d', {}, "row 4: a quoted cell is not closed"),
        ("id,question,answer,answer\n1,a,b,c", {}, "columns 3 and 4 are both `answer`"),
        (CLEAN.encode("cp1252"), {}, "row 3: byte 0xE9 is not UTF-8; save it as UTF-8, which Excel calls"),
        (CLEAN, {"encoding": "ansi?"}, "`ansi?` is not an encoding"),
        (row("1,234"), NUMBER, 'has "1,234", which could be 1234 or 1.234'),
        (row("about 5"), NUMBER, "write a number"),
        (CLEAN + "3,a,[1", {"graders": [{"type": "json", "equals": {"": "{answer}"}}]}, "not valid JSON"),
        ("id,question,answer\n", {}, "cases.csv: has no rows"),
        ("\n", {}, "cases.csv: is empty"),
        ([[1]], {}, "row 1: is not a JSON object"),
        (row("\ud800"), {}, "lone surrogate"),
        (CLEAN, {"file": "../cases.csv"}, "datasets[0].file: must be the path"),
        (CLEAN, {"promt": "{id}"}, "datasets[0].promt: unknown key"),
        (CLEAN, {"prompt": "{question} }"}, "has a lone `}`; for a brace, write `}}`"),
        (CLEAN, {"graders": contains(r"\d{3}", key="matches")}, "no column `3`; for the braces themselves"),
        (CLEAN, {"prompt": "Hi", "graders": contains("x")}, "every row would be the same task"),
        (CLEAN + "3,a,", {}, "contains[0]: cases.csv, row 4: column `answer` is empty"),
        (row(" "), {"graders": contains("is {answer}", key="matches")}, "column `answer` is empty"),
        (row(None), {}, "column `answer` is empty"),
        (row([]), {}, "column `answer` is empty"),
        (row(["a", ""]), {}, "column `answer` is empty"),
        (row(""), {"graders": contains("{answer}", key="not_contains")}, "row 1, column `answer`: this"),
        (row("1,5"), {"budgets": {"max_duration_ms": "{answer}"}}, "must be a whole number, not 1.5"),
        (
            row("gone"),
            {"fixture": "{answer}"},
            "fixture: cases.jsonl, row 1, column `answer`: `gone` does not",
        ),
        (row("../x"), {"fixture": "fixture/{answer}"}, "no path inside its folder"),
        (row("."), {"fixture": "{answer}"}, "no path inside its folder"),
        (row("/etc"), {"fixture": {"git": "{answer}", "rev": "main"}}, "no path inside its folder"),
        (row("*"), {"graders": [{"type": "changed-files", "forbidden": ["{answer}"]}]}, "read as a pattern"),
    ],
)
def test_a_mistake_is_told_once_with_its_place(project, rows, keys, message):
    (line,) = refusal(project, rows, **keys).splitlines()
    assert message in line


def test_an_id_loses_only_the_zeros_of_a_whole_number(project):
    rows = [*row(id=1.0), *row(id="1.10"), *row(id="v2.0")]
    assert [t.id for t in load_suite(write(project, rows)).tasks] == ["q1", "q1.10", "qv2.0"]
    assert only(project, row(id=1.0), id="v{id:text}").id == "v1.0"


def test_an_ascii_locale_changes_no_verdict(project):
    env = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    project.write("fixture/caf\u00e9", "")
    project.write("donn\u00e9es.csv", "id,question,answer\n1,Where?,caf\u00e9\n")
    graders = [{"type": "test-pass", "command": "test -f {answer}"}]
    keys = {"fixture": "fixture", "mock": {}, "graders": graders}
    write(project, file="donn\u00e9es.csv", **keys)
    assert project.bonsai("eval", "--suite", "suite.toml", "--json", env=env).outcomes == {"q1": "passed"}

    write(project, row("caf\u00e9"), **keys)  # A program that calls the API keeps its own encoding.
    code = "import bonsai_eval; print(*bonsai_eval.run_suite('suite.toml').trials)"
    said = subprocess.check_output([sys.executable, "-c", code], cwd=project.root, env=os.environ | env)
    assert b"inconclusive" in said and b"set PYTHONUTF8=1" in said


def test_only_the_first_of_many_bad_rows_are_listed(project):
    lines = refusal(project, "id,question,answer\n" + "1,a,\n" * 500).splitlines()
    assert len(lines) == 21
    assert any("row 22: the rows from here on were not checked" in line for line in lines)


def test_json_values_become_what_their_key_holds(project):
    cells = '{"id": 7, "question": {"a": null}, "answer": ["x", 1.50, true], "n": "30", "none": null, "k": 2}'
    project.write("typed.jsonl", cells)
    events = {"type": "events", "required": [{"operation": "read", "arguments": {"limit": "{k}"}}]}
    keys = {"budgets": {"max_duration_ms": "{n}"}, "tags": ["{none}", "{{{k}}}"], "turns": "{answer}"}
    made = only(project, file="typed.jsonl", graders=[*contains("{answer}"), events], **keys)
    assert (made.id, made.prompt, made.tags, made.budgets.max_duration_ms) == (
        "q7",
        '{"a": null}',
        ["{2}"],
        30,
    )
    assert made.graders[0].contains == made.turns == ["x", "1.50", "true"]
    assert made.graders[1].required[0].arguments == {"limit": 2}


@pytest.mark.parametrize(
    ("rows", "numbers"),
    [
        ("1;a;3,14;0,01\n2;b;1,234;\n3;c;\u22121.234,5 €;1", [(3.14, 0.01), (1.234, 0), (-1234.5, 1)]),
        ("1;a;$1,234;0.01\n2;b;1.234;\n3;c;12%;1E-3", [(1234, 0.01), (1.234, 0), (12, 0.001)]),
        ("1;a;9007199254740993;0", [(9007199254740993, 0)]),
    ],
)
def test_a_number_is_read_with_the_decimal_mark_of_its_file(project, rows, numbers):
    graders = [{"type": "assertion", "number": "{answer}", "tolerance": "{within}"}]
    tasks = load_suite(write(project, f"id;question;answer;within\n{rows}", graders=graders)).tasks
    assert [(t.graders[0].number, t.graders[0].tolerance) for t in tasks] == numbers


def test_a_csv_cell_gives_a_json_value_or_several_tags(project):
    cells = {"42": 42, "2,5": 2.5, "TRUE": True, "null": None, "007": "007", "Paris": "Paris", "[1]": [1]}
    rows = "".join(f'{at}\tWhy?\t{cell}\t"to do, b;"\n' for at, cell in enumerate(cells))
    graders = [{"type": "json", "equals": {"/value": "{answer}", "/text": "{answer:text}"}}]
    tasks = load_suite(
        write(project, f"id\tquestion\tanswer\ttags\n{rows}", graders=graders, tags="{tags}")
    ).tasks
    assert repr([t.graders[0].equals for t in tasks]) == repr(
        [{"/value": v, "/text": k} for k, v in cells.items()]
    )
    assert tasks[0].tags == ["to do", "b"]
    assert only(project, row("42"), graders=graders).graders[0].equals == {"/value": "42", "/text": "42"}


def test_a_prompt_file_is_filled_in_unless_the_row_chose_it(project):
    project.write("ask.md", "Say {{it}}: {question}\n")
    suite = load_suite(write(project, row(), prompt=None, prompt_file="ask.md"))
    assert (suite.tasks[0].prompt, suite.data_files) == ("Say {it}: Why?", ("cases.jsonl", "ask.md"))
    shared = {"task_defaults": {"prompt_file": "ask.md"}}
    assert only(project, row(), prompt=None, suite=shared).prompt == "Say {{it}}: Why?"
    assert only(project, row("ask"), prompt=None, prompt_file="{answer}.md").prompt.endswith("{question}")
    project.write("ask.md", "{question} }")
    assert "datasets[0].prompt_file: has a lone `}`" in refusal(project, prompt=None, prompt_file="ask.md")


def test_text_stays_text_in_patterns_sql_and_json(project):
    made = only(
        project,
        row(AWKWARD, name="!a[1]*"),
        prompt="{answer}",
        protected=["{name}"],
        graders=contains("^{answer}$", key="matches"),
        databases=[
            {"path": "a.db", "sql": "-- it's\nCREATE TABLE t AS SELECT '<{answer}>', {answer}, 1-{id}"}
        ],
        mock={"tool_turns": [{"calls": [call("write", path="a", content="{answer}")]}]},
    )
    assert made.prompt == json.loads(made.mock.tool_turns[0].calls[0].arguments)["content"] == AWKWARD
    assert re.fullmatch(made.graders[0].matches[0], AWKWARD)
    assert list(_compiled(tuple(made.protected)).match_files(["!a[1]*", "!a1", "!a[1]b"])) == ["!a[1]*"]
    with closing(sqlite3.connect(":memory:")) as database:
        database.executescript(made.databases[0].sql)
        assert database.execute("SELECT * FROM t").fetchall() == [(f"<{AWKWARD}>", AWKWARD, 0)]


@pytest.mark.parametrize(
    "line",
    [
        "printf %s {answer}",
        "printf %s '{answer}'",
        'printf %s "{answer}"',
        'printf %s "$(printf %s "{answer}")"',
        "# it's a comment\n: \"it's\" \\' '\\' ${{HOME}}; printf %s {answer}",
        'A="{answer}"; (printf %s "$A")',
        "sh -c 'printf %s \"$1\"' - {answer}",
        "printf %s {answer} | sh -c cat || sh",
        "printf %s {answer} | python3 -c 'print(end=open(0).read())'",
    ],
)
def test_a_shell_gets_a_cell_as_one_word_whatever_quotes_surround_it(project, line):
    made = only(project, row(AWKWARD), setup=line, graders=[{"type": "test-pass", "command": line}])
    assert made.setup == made.graders[0].command
    assert subprocess.check_output(["sh", "-c", made.setup], cwd=project.root, text=True) == AWKWARD


@pytest.mark.parametrize(
    "line",
    [
        "{answer}",
        "true && A=1 {answer} x",
        "echo `echo {answer}`",
        "cat <<END\n{answer}\nEND",
        "echo $(({answer}))",
        "echo ${answer}",
        "echo \\{answer}",
        "true # {answer}",
        "eval echo {answer}",
        "bash -ec 'echo {answer}'",
        "python3 -c \"print('{answer}')\"",
        "sed -i 's/a/{answer}/' f",
        "echo {answer} | sh",
        "echo {answer} | tr a b | sudo /bin/bash -e >log",
        "echo {answer} | sh -s one",
        "echo {answer} | python3 -",
        "echo {answer} | xargs rm",
        "echo {answer} | sqlite3 a.db",
        "sh <(echo {answer})",
        "$(echo {answer})",
        "timeout 5 {answer}",
        "find . -exec {answer} +",
        "python3 {answer}",
        "A={answer}; $A",
        'A={answer}; sh -c "$A"',
        'A={answer}; eval "$A"',
    ],
)
def test_a_placeholder_that_could_be_run_is_refused(project, line):
    assert "datasets[0].setup: `{answer}` " in refusal(project, setup=line)


def test_defaults_apply_and_only_their_columns_are_filled(project):
    shared = {"tags": ["all"], "setup": "echo ${id} {x} {", "graders": contains("{note}", key="not_contains")}
    path = write(project, row(note="{id}"), suite={"task_defaults": shared, "tasks": [task()]}, tags=["own"])
    written, made = load_suite(path).tasks
    assert (made.tags, made.setup, written.setup) == (["all", "own"], shared["setup"], shared["setup"])
    assert [made.graders[0].not_contains, made.graders[1].contains] == [["{id}"], ["yes"]]
    assert "task_defaults.autonomy: " in refusal(project, suite={"task_defaults": {"autonomy": "bold"}})


def test_a_package_a_folder_and_the_schema_know_data_sets(project):
    path = write(project, row(n=5), budgets={"max_duration_ms": "{n}"})
    data = tomlkit.parse(path.read_text()).unwrap()
    package = project.write("evaluations.py", f"PLAN = {data!r}")
    assert load_suite(package, Consent(code=True)).tasks == load_suite(path).tasks
    assert path in find_suites(str(project.root))
    schema = Draft7Validator(suite_schema())
    assert schema.is_valid(data)
    assert not schema.is_valid(data | {"datasets": [{"file": "a.csv", "promt": "x"}]})
    assert not schema.is_valid({"id": "s", "seed": 1})


def test_rows_run_without_the_answers_in_sight_and_an_edit_refuses_a_resume(project):
    hidden = [{"type": "file-state", "path": name, "exists": False} for name in ("cases.csv", "cases.jsonl")]
    write(project, row(), name="other.toml")
    keys = {"fixture": ".", "graders": [*contains("{answer}"), *hidden], "mock": {"final_response": "Paris"}}
    write(project, **keys)
    first = project.bonsai("eval", "--suite", "suite.toml", "--json", "--jobs", 1)
    assert first.outcomes == {"q1": "passed", "q2": "failed"}
    write(project, CLEAN.replace(",4", ",5"), **keys)
    assert "suite.toml changed" in project.bonsai("eval", "--resume", "latest").stderr


@pytest.mark.full
def test_an_edited_row_changes_only_its_task_and_a_sample_passes_no_gate(project):
    def run(rows, *flags):
        write(project, rows, fixture=".", mock={"final_response": "{answer}"})
        return project.bonsai("eval", "--suite", "suite.toml", *flags)

    assert run(CLEAN).code == 0
    baseline = project.root.parent / f"{project.root.name}-baseline.toml"
    assert project.bonsai("eval", "baseline", "latest", "--write", baseline).code == 0
    assert run(CLEAN, "--baseline", baseline).code == 0
    sampled = run(CLEAN, "--baseline", baseline, "--sample", 1)
    assert (sampled.code, "filtered" in sampled.stdout + sampled.stderr) == (1, True)
    edited = run(CLEAN.replace(",4", ",5"), "--baseline", baseline)
    said = edited.stdout + edited.stderr
    assert (edited.code, "1 task changed since the baseline was recorded: q2 " in said) == (1, True)


@pytest.mark.full
def test_the_rows_reach_a_cluster(project):
    write(project, mock={"final_response": "{answer}"})
    result = project.bonsai("eval", "--suite", "suite.toml", "--json", "--cluster", "local", "--jobs", 1)
    assert result.outcomes == {"q1": "passed", "q2": "passed"}
