import json

import pytest

from bonsai_eval.adapters.requests.request import load_requests
from bonsai_eval.core.errors import InputError
from tests.support.benchmarks import request


def changed(place, value, base="abcdef1"):
    data = table = request("t", "w", base=base)
    *parents, last = place.split(".")
    for name in parents:
        table = table[name]
    table.pop(last) if value is ... else table.update({last: value})
    return data


def load(tmp_path, data):
    path = tmp_path / "requests.json"
    path.write_bytes(data if isinstance(data, bytes) else json.dumps(data).encode())
    return load_requests(path)


@pytest.mark.parametrize(
    ("place", "value", "message"),
    [
        ("schema_version", 2, "must be 1"),
        ("schema_version", True, "whole number"),
        ("benchmark.kind", "swe_bench", "did you mean `swe_bench_verified`"),
        ("benchmark.harness_commit", "0" * 40, "use f7bbbb2ccdf479001d6467c9e34af59e44a840f9"),
        ("benchmark.contract_commit", "0" * 40, "use b679692b8b7e274a6c89fd0842f25b02da4b9256"),
        ("task.id", "../up", "letters"),
        ("task.id", "x" * 201, "200"),
        ("task.instruction", " \n", "blank"),
        pytest.param("task.instruction", "é" * 500_001, "1,000,000 bytes", id="long"),
        ("task.instruction", "\ud800", ""),
        ("task.instruction", None, "must be a string, not null"),
        ("task.base_commit", ..., "required"),
        ("task.base_commit", "--output=x", "hexadecimal"),
        ("task.workspace", "a\0", "possible path"),
        ("runner.model", "a\0", "control character"),
        ("runner.network", ..., "required"),
        ("runner.reasoning_effort", "hgh", "did you mean `high`"),
        ("runner.budgets", [], "must be an object"),
        ("runner.budgets.max_turn", 1, "did you mean `max_turns`"),
        ("runner.budgets.max_turns", 0, "at least 1"),
        ("runner.budgets.max_turns", "5", "whole number"),
        ("runner.budgets.max_patch_bytes", 2**24 + 1, "at most"),
    ],
)
def test_a_mistake_is_named_with_its_place(tmp_path, place, value, message):
    with pytest.raises(InputError) as raised:
        load(tmp_path, [request("other", "w"), changed(place, value)])
    (problem,) = raised.value.problems
    assert problem.key == f"[1].{place}" and message in str(problem)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ([], "empty array"),
        ([3], "must be an object"),
        (b'{"a": 1,\n "a": 2}', '"a" is repeated'),
        (b'{\n"a": }', ":2: is not valid JSON"),
        pytest.param(b"[" * 100_000, "nested deeper than 64 levels", id="deep"),
        ("{}".encode("utf-16"), "UTF-16"),
        ([request("t", "a"), request("t", "b")], "duplicate request"),
        ([changed("runner.model", "a"), changed("runner.model", "b")], "duplicate SWE-bench id"),
        (changed("task.base_commit", "abcdef1", base=None), "SWE-bench alone"),
        (changed("benchmark.kind", "terminal_bench4", base=None), "use terminal-bench/terminal-bench"),
    ],
)
def test_a_bad_file_is_refused(tmp_path, data, message):
    with pytest.raises(InputError, match=message):
        load(tmp_path, data)


def test_the_key_covers_all_but_the_two_paths(tmp_path):
    def key(data):
        return load(tmp_path, data)[0].key

    plain = changed("task.id", "t")
    windows = b"\xef\xbb\xbf" + json.dumps(plain, indent=1, sort_keys=True).replace("\n", "\r\n").encode()
    assert key(plain) == key(windows) == key(changed("task.workspace", "x"))
    assert key(plain) == key(changed("runner.bonsai_binary", "x"))
    others = ("task.instruction", "runner.model", "runner.bonsai_revision", "benchmark.dataset_version")
    keys = {key(plain), key(changed("runner.budgets.max_turns", 9)), *(key(changed(o, "x")) for o in others)}
    assert len(keys) == 6 and {len(each) for each in keys} == {64}
