"""The checks of an answer: `equals` and `number` of `assertion`, and the `json` grader."""

import json

import pytest

from bonsai_eval.core.errors import InputError
from bonsai_eval.suite.load import load_suite
from tests.support.project import task

ORDER = {
    "$schema": "https://json-schema.org/draft/2020-12/schema",
    "type": "object",
    "required": ["total"],
    "properties": {
        "total": {"$ref": "#/$defs/money"},
        "code": {"pattern": "^\\p{Lu}+$"},
        "at": {"format": "date-time"},
        "parts": {"items": {"$ref": "#"}, "uniqueItems": True},
    },
    "patternProperties": {"^x-": {"type": "string"}},
    "additionalProperties": False,
    "$defs": {"money": {"type": "number", "multipleOf": 0.01}},
}
SCHEMA, ONE = {"type": "json", "schema": "order.json"}, {"type": "json", "equals": {"/a": 1}}
# The grader, the reply, and a part of the failure's details, or None for a pass.
CASES = [
    ({"equals": "Paris"}, " Paris\n", None),
    ({"equals": "Paris"}, "paris", 'expected "Paris"; actual "paris"'),
    ({"equals": ["Rome", "Straße"], "ignore_case": True}, "STRASSE", None),
    ({"equals": ["Rome", "Paris"]}, "Rome or Paris", "to be one of"),
    ({"contains": ["paris (fr)"], "matches": ["^it"], "ignore_case": True}, "It is PARIS (FR)", None),
    ({"not_contains": ["sorry"], "ignore_case": True}, "SORRY", "not to contain"),
    ({"equals": "B", "extract": "Answer: (.)"}, "Answer: A. No, Answer: B", None),
    ({"equals": "B", "extract": "Answer: (.)"}, "B", "to match"),
    ({"number": 1234.5}, "In Q3 it was **$1,234.50**.", None),
    ({"number": 234.5}, "1,234.5", "expected 234.5; actual 1,234.5"),
    ({"number": -5}, "\u22125 °C, that is minus 5", None),
    ({"number": 5}, "It is -$5", "actual -$5"),
    ({"number": 5}, "-**5**", "actual -**5"),
    ({"number": 5}, "It is -USD 5", "actual -USD 5"),
    ({"number": 1234567.5}, r"1 234 567,5, or $1{,}234{,}567.5$", None),
    ({"number": 234}, "1 234", "actual 1 234"),
    ({"number": 1_200_000}, "**1.2** Million, or $1.2M, or $1.2m, or 12 hundred thousand", None),
    ({"number": 1.2}, "1.2 million", "expected 1.2; actual 1.2 million"),
    ({"number": 5}, "5k", "expected 5; actual 5k"),
    ({"number": -4100}, "-4.1k", None),
    ({"number": 8_200_000_000}, r"£8.2bn, or $8.2\text{ billion}$", None),
    ({"number": 5}, "5m, 5km, 5kg, 5 K, 5MB or 5 millionaires", None),
    ({"number": 5_000_000}, "5m", "actual 5"),
    ({"number": 0}, "0", None),
    ({"number": 12.5}, "12,5%", None),
    ({"number": 1, "tolerance": 0.1}, "1.1", None),
    ({"number": 1, "tolerance": 0.1}, "1.11", "expected 1 ± 0.1"),
    ({"number": -200, "relative_tolerance": 0.01}, "-1.98e2", None),
    ({"number": 42}, "6 times 7 is 42", None),
    ({"number": 42}, "40, 41 or 42", "alone"),
    ({"number": 42}, "6 times 7", "actual 6, 7"),
    ({"number": 7}, "6 or 7", "alone"),
    ({"number": 1}, "1/6", "actual 1/6"),
    ({"number": 42}, "No idea", "to give the number 42"),
    ({"number": 42, "extract": "= (.*)"}, "21 + 21 = 42", None),
    (ONE, 'Here:\n```json\n{"a": 1.0}\n```\nDone.', None),
    (ONE, '```\n{"a": 2}\n```\n```\n{"a": 1}\n```', "to be JSON"),
    (ONE, '```json\n{"a": 1}```', None),
    (ONE, 'Sure: ```json {"a": 1}```', None),
    (ONE, '{"a": 1, "b": "```2```"}', None),
    (ONE, '```{"a": 1}``` or ```{"a": 2}```', "to be JSON"),
    (ONE, '{"a": true}', "expected 1; actual true"),
    (ONE, '{"a": "1"}', 'expected 1; actual "1"'),
    (ONE, '{"a": 2, "a": 1}', "is repeated"),
    (ONE, '{"a": 1, "b": NaN}', "not a finite number"),
    (ONE, '{"A": 1}', "no `a` in the keys A"),
    (ONE, "[" * 5000 + "]" * 5000, "nested deeper"),
    ({"type": "json"}, "[" * 65 + "]" * 65, "nested deeper"),
    ({"type": "json", "equals": {"/a~1b/1": {"x": [1], "y": 2}}}, '{"a/b": [0, {"y": 2, "x": [1.0]}]}', None),
    ({"type": "json", "equals": {"": [[0]]}}, "[[false]]", "expected [[0]]; actual [[false]]"),
    ({"type": "json", "equals": {"/0": "a"}}, '"abc"', "no `0`"),
    ({**ONE, "path": "out.json"}, "Written", None),
    ({**ONE, "path": "gone.json"}, '{"a": 1}', "to be a JSON file"),
    (SCHEMA, '{"total": 19.99, "code": "É", "x-a": "b", "at": "2026-01-02T03:04:05Z"}', None),
    (SCHEMA, '{"total": 1, "parts": [' * 31 + '{"total": 19.99}' + "]}" * 31, None),
    (SCHEMA, "{}", "'total' is a required property"),
    (SCHEMA, '{"total": 1.001}', "`/total` of the reply to meet the schema's `multipleOf`: 0.01"),
    (SCHEMA, '{"total": 1, "code": "A\\n"}', "`pattern`"),
    (SCHEMA, '{"total": 1, "at": "today"}', "`format`"),
    (SCHEMA, '{"total": 1, "x-a": 1}', "`/x-a`"),
    (SCHEMA, '{"total": 1, "y": 1}', "'y' was unexpected"),
    (SCHEMA, '{"total": 1, "parts": [{"total": 1}, {"total": 1.0}]}', "`uniqueItems`"),
]


def answering(id, grader, reply, **keys):
    graders = [{"type": "assertion", **grader}]
    return task(id, prompt="What is 6 times 7?", graders=graders, mock={"final_response": reply}, **keys)


def test_answers_get_the_right_verdict_and_a_failure_has_expected_and_actual(project):
    project.write("order.json", json.dumps(ORDER))
    project.write("fixture/out.json", '\ufeff{"a": 1}\r\n')
    trials = project.run(*(answering(f"t{at}", *case[:2]) for at, case in enumerate(CASES))).trials
    for trial, (grader, reply, failure) in zip(trials.values(), CASES, strict=True):
        (grade,) = trial["graders"]
        assert grade["outcome"] == ("failed" if failure else "passed"), (grader, reply, grade)
        assert not failure or (failure in grade["details"] and grade["mismatches"]), grade


def test_a_scale_may_be_the_unit_that_the_prompt_asks_for(project):
    cases = [
        ("What was the revenue, in $ millions?", 1.2, "$1.2 million", "passed"),
        ("What was the revenue, in millions?", 1.2, "$1.2 billion", "failed"),
        ("The table is in millions. What was the revenue?", 1_200_000, "$1.2M", "passed"),
        ("How hot is it, in Kelvin?", 300, "300K", "passed"),
        ("What is half of 5 million?", 2_500_000, "Half of 5,000,000 is 2.5 million", "passed"),
    ]
    tasks = (
        answering(f"t{at}", {"number": number}, reply) | {"prompt": prompt}
        for at, (prompt, number, reply, _) in enumerate(cases)
    )
    assert list(project.run(*tasks).outcomes.values()) == [case[3] for case in cases]


@pytest.mark.parametrize(
    ("grader", "schema", "message"),
    [
        ({"contains": ["a"], "tolerance": 1}, "", "needs `number`"),
        ({"contains": ["a"], "extract": "a"}, "", "needs `equals` or `number`"),
        ({"number": "5"}, "", "must be a number"),
        ({"type": "json", "equals": {"total": 1}}, "", "must be a JSON Pointer"),
        ({"type": "json", "schema": "gone.json"}, "", "is not a file"),
        ({"type": "json", "schema": 3}, "", "must be a string"),
        (SCHEMA, "{", "is not JSON"),
        (SCHEMA, '{"type": "text"}', "is not a JSON Schema: at `/type`"),
        (SCHEMA, '{"name": "order", "schema": {"type": "object"}}', "any JSON would pass"),
        (SCHEMA, '{"$schema": "mine"}', "unknown `$schema`"),
        (SCHEMA, '{"items": {"$ref": "http://127.0.0.1:1/s.json"}}', "which is not in the file"),
        (SCHEMA, '{"$ref": "#/x/a", "x": {"a": {"$ref": "other.json"}}}', "`other.json`, which is not in"),
        (SCHEMA, '{"pattern": "("}', "not a valid regular expression"),
    ],
)
def test_a_check_that_cannot_work_is_refused(project, grader, schema, message):
    project.write("order.json", schema)
    with pytest.raises(InputError) as raised:
        load_suite(project.suite(answering("t", grader, "1")))
    (line,) = str(raised.value).splitlines()
    assert message in line


@pytest.mark.full
def test_a_catastrophic_pattern_fails_the_trial_in_time(project):
    project.write("order.json", json.dumps({"patternProperties": {"^(a|aa)+$": {}}}))
    trial = project.run(answering("t", SCHEMA, json.dumps({"a" * 100 + "!": 1}))).trial
    assert (trial["outcome"], "did not end within" in trial["reasons"][0]) == ("failed", True)


@pytest.mark.full
def test_the_schema_is_private_and_part_of_the_digest(project):
    def digest(schema):
        project.write("order.json", json.dumps(schema))
        hidden = {"type": "test-pass", "command": "test -e fixture && test ! -e order.json"}
        result = project.run(answering("t", SCHEMA, "1", fixture=".") | {"graders": [SCHEMA, hidden]})
        assert result.outcomes == {"t": "passed"}
        return result.report["provenance"]["tasks"]["t"]

    assert digest({"minimum": 0}) != digest({"minimum": 1})


def test_prove_finds_checks_that_are_too_loose(project):
    project.write("order.json", '{"type": "object"}')
    written = {"write": [{"path": "out.json", "content": '{"a": 1}'}]}
    project.suite(
        answering("tight", {"number": 1042.5, "tolerance": 1}, "It is 1,042.5, I think."),
        answering("loose", {"number": 42, "tolerance": 500}, "42"),
        answering("values", ONE, '```json\n{"a": 1}\n```'),
        answering("shape", SCHEMA, '{"a": 1}'),
        task("file", graders=[{**SCHEMA, "path": "out.json"}], mock=written),
    )
    audits = project.bonsai("eval", "prove", "--suite", "suite.toml", "--json").report["tasks"]
    holes = [{p["name"] for p in audit["probes"] if not p["caught"]} - {"collateral"} for audit in audits]
    assert holes == [set(), {"mutant"}, set(), {"no-op", "mutant"}, {"no-op", "mutant"}]
