"""A local SWE-bench JSONL file and prepared workspaces, as requests."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, TypeVar

from bonsai_eval.adapters.json_files import Foreign, checked, mistakes_in, parse, read_text, refusal
from bonsai_eval.adapters.requests.request import (
    PINS,
    SWE_BENCH,
    Benchmark,
    Commit,
    Instruction,
    Runner,
    TaskId,
)
from bonsai_eval.core.errors import BonsaiError, UsageError
from bonsai_eval.core.spec import Mistake
from bonsai_eval.core.text import listed, suggest

DEFAULT_BUDGETS = {
    "max_turns": 100,
    "max_generation_seconds": 600,
    "max_output_chars": 200_000,
    "max_tool_seconds": 900,
    "timeout_seconds": 3600,
    "max_patch_bytes": 2**21,
}


class Instance(Foreign):
    """The gold patch, the tests and the hints are not read, so they cannot reach the agent."""

    instance_id: TaskId
    base_commit: Commit
    problem_statement: Instruction


_Kind = TypeVar("_Kind", bound=Instance)


def requests_for(
    instances: Path,
    workspaces: Path,
    only: Sequence[str],
    dataset: dict[str, str],
    runner: dict[str, Any],
    request_file: Path,
) -> list[dict[str, Any]]:
    harness, contract = PINS[SWE_BENCH]
    benchmark = {"kind": SWE_BENCH, **dataset, "harness_commit": harness, "contract_commit": contract}
    folder = request_file.absolute().parent.resolve()
    for key, cause, fix in mistakes_in(benchmark, Benchmark, folder) + mistakes_in(runner, Runner, folder):
        raise UsageError(f"{key[-1]}: {cause}{'; ' if fix else ''}{fix}")
    found = read_instances(instances, Instance)
    for unknown in (id for id in only if id not in found):
        raise BonsaiError(f"{instances} has no instance `{unknown}`; {suggest(unknown, found)}")
    chosen = [found[id] for id in dict.fromkeys(only or found)]
    if missing := [each.instance_id for each in chosen if not (workspaces / each.instance_id).is_dir()]:
        raise BonsaiError(
            f"{workspaces} has no folder for {listed(missing)}; check each out there at its base commit, "
            "or choose others with --instance"
        )
    tasks = (
        {
            "id": each.instance_id,
            "workspace": os.path.relpath(workspaces.resolve() / each.instance_id, folder),
            "instruction": each.problem_statement,
            "base_commit": each.base_commit,
        }
        for each in chosen
    )
    return [{"schema_version": 1, "benchmark": benchmark, "task": task, "runner": runner} for task in tasks]


def read_instances(path: Path, kind: type[_Kind]) -> dict[str, _Kind]:
    found: dict[str, _Kind] = {}
    first: dict[str, int] = {}
    # Not splitlines: a JSON string may hold U+2028.
    for number, line in enumerate(read_text(path).split("\n"), 1):
        if line.strip():
            if line.strip() == "{" or line.lstrip().startswith("["):
                raise refusal(path, [Mistake((), "is not JSON Lines", "write one object to a line")], number)
            instance = checked(parse(line, path, number), kind, path, number)
            if (earlier := first.setdefault(instance.instance_id, number)) != number:
                raise refusal(
                    path, [Mistake(("instance_id",), f"repeats line {earlier}", "remove one")], number
                )
            found[instance.instance_id] = instance
    if not found:
        raise refusal(path, [Mistake((), "holds no instance")])
    return found
