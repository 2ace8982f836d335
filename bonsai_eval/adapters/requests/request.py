"""A request file: the benchmark tasks that `adapter run` is asked to run."""

import json
import re
from collections.abc import Iterable, Iterator
from functools import cached_property
from pathlib import Path
from typing import Annotated, Literal

from blake3 import blake3
from pydantic import AfterValidator, Field

from bonsai_eval.adapters.json_files import mistakes_in, parse, read_text, refusal
from bonsai_eval.core.policy import MAX_INSTRUCTION_BYTES, Autonomy, Network
from bonsai_eval.core.spec import Mistake, NonBlank, Spec
from bonsai_eval.core.text import suggest, well_formed
from bonsai_eval.documents.rules import if_readable
from bonsai_eval.models.choice import EFFORT_NAMES

SWE_BENCH = "swe_bench_verified"
_TERMINAL_BENCH_2 = ("2d3f78d55a703df2f76c005d7df44a5ce2d8adf5", "2fd12b88aafdd04a52c298e3940bcb189f9766d6")
# The upstream commits whose formats we follow: the harness's, and the contract's.
PINS = {
    SWE_BENCH: ("f7bbbb2ccdf479001d6467c9e34af59e44a840f9", "b679692b8b7e274a6c89fd0842f25b02da4b9256"),
    "terminal_bench_2": _TERMINAL_BENCH_2,
    "terminal_bench2": _TERMINAL_BENCH_2,
    "terminal_bench4": ("7331d8a3e23cb72e8277522059ff7c9ab9435d90",) * 2,
}
_TERMINAL_BENCH_4_DATA = {"dataset": "terminal-bench/terminal-bench", "dataset_version": "4.0.0"}


def _version(number: int) -> int:
    if number != 1:
        raise ValueError(f"must be 1, the only version that this release reads, not {number}")
    return number


def _name(text: str) -> str:
    if not text.isprintable():
        raise ValueError("must hold no line break or control character")
    return text


def _path(text: str) -> str:
    if "\0" in text or text != well_formed(text):
        raise ValueError("is not a possible path")
    return text


def _task_id(text: str) -> str:
    if not re.fullmatch("[A-Za-z0-9._-]{1,200}", text) or text in (".", ".."):
        raise ValueError("must be 1 to 200 letters, digits, `.`, `_` or `-`, and not `.` or `..`")
    return text


def _commit(text: str) -> str:
    if not re.fullmatch("[0-9a-fA-F]{7,64}", text):
        raise ValueError("must be 7 to 64 hexadecimal digits")
    return text


def _instruction(text: str) -> str:
    if text != well_formed(text):
        raise ValueError("holds a lone surrogate, which UTF-8 cannot carry")
    if len(text.encode()) > MAX_INSTRUCTION_BYTES:
        raise ValueError(f"is over the limit of {MAX_INSTRUCTION_BYTES:,} bytes")
    return text


Version = Annotated[int, AfterValidator(_version)]
TaskId = Annotated[str, AfterValidator(_task_id)]
Commit = Annotated[str, AfterValidator(_commit)]
Instruction = Annotated[NonBlank, AfterValidator(_instruction)]
_Name = Annotated[NonBlank, AfterValidator(_name)]
_Path = Annotated[NonBlank, AfterValidator(_path)]
_Seconds = Annotated[int, Field(ge=1, le=604_800)]


class Benchmark(Spec):
    kind: Literal["swe_bench_verified", "terminal_bench_2", "terminal_bench2", "terminal_bench4"]
    dataset: _Name
    dataset_version: _Name
    harness_commit: str
    contract_commit: str

    def mistakes(self, folder: Path) -> Iterable[Mistake]:
        pinned = dict(zip(("harness_commit", "contract_commit"), PINS[self.kind], strict=True))
        for key, value in (
            pinned | (_TERMINAL_BENCH_4_DATA if self.kind == "terminal_bench4" else {})
        ).items():
            with if_readable:
                if getattr(self, key) != value:
                    yield Mistake((key,), f"is not the one pinned for {self.kind}", f"use {value}")


class BenchmarkTask(Spec):
    id: TaskId
    workspace: _Path
    instruction: Instruction
    base_commit: Commit | None = None


class RunnerBudgets(Spec):
    max_turns: Annotated[int, Field(ge=1, le=10_000)]
    max_generation_seconds: _Seconds
    max_output_chars: Annotated[int, Field(ge=1, le=2**26)]
    max_tool_seconds: _Seconds
    timeout_seconds: _Seconds
    max_patch_bytes: Annotated[int, Field(ge=1, le=2**24)]


class Runner(Spec):
    bonsai_binary: _Path
    bonsai_revision: _Name
    provider: _Name
    model: _Name
    reasoning_effort: str
    autonomy: Autonomy
    network: Network
    budgets: RunnerBudgets

    def mistakes(self, folder: Path) -> Iterable[Mistake]:
        if (effort := self.reasoning_effort) not in EFFORT_NAMES:
            yield Mistake(
                ("reasoning_effort",), f"unknown effort `{effort[:80]}`", suggest(effort, EFFORT_NAMES)
            )


class Request(Spec):
    schema_version: Version
    benchmark: Benchmark
    task: BenchmarkTask
    runner: Runner

    def mistakes(self, folder: Path) -> Iterable[Mistake]:
        if self.is_swe and self.task.base_commit is None:
            yield Mistake(("task", "base_commit"), "is required for SWE-bench", "add it")
        elif not self.is_swe and self.task.base_commit is not None:
            yield Mistake(("task", "base_commit"), "is for SWE-bench alone", "remove it")

    @property
    def is_swe(self) -> bool:
        return self.benchmark.kind == SWE_BENCH

    def workspace_in(self, folder: Path) -> Path:
        """The workspace's real path. `folder` holds the request file."""
        return (folder / self.task.workspace).resolve()

    @cached_property
    def key(self) -> str:
        """The digest that names its result. It omits both paths, so that moving a file repeats no work."""
        content = self.model_dump(
            exclude={"task": {"workspace"}, "runner": {"bonsai_binary"}}, exclude_none=True
        )
        text = json.dumps(content, sort_keys=True, separators=(",", ":"), ensure_ascii=False)
        return blake3(text.encode()).hexdigest()


def load_requests(path: Path) -> list[Request]:
    data = parse(read_text(path), path)
    if data == []:
        raise refusal(path, [Mistake((), "is an empty array", "give at least one request")])
    entries = {(index,): each for index, each in enumerate(data)} if isinstance(data, list) else {(): data}
    mistakes = [
        mistake._replace(key=(*place, *mistake.key))
        for place, entry in entries.items()
        for mistake in mistakes_in(entry, Request, path.parent)
    ]
    requests = [] if mistakes else [Request.model_validate(entry) for entry in entries.values()]
    if mistakes := mistakes or list(_repeats(requests)):
        raise refusal(path, mistakes)
    return requests


def _repeats(requests: list[Request]) -> Iterator[Mistake]:
    """Repeated requests, and repeated SWE-bench ids, of which the harness would keep only the last."""
    first: dict[tuple[bool, str], int] = {}
    for index, request in enumerate(requests):
        earlier = first.setdefault(
            (request.is_swe, request.task.id if request.is_swe else request.key), index
        )
        if earlier != index:
            what = "SWE-bench id" if request.is_swe else "request"
            cause = f"duplicate {what} `{request.task.id}`, first given at [{earlier}]"
            yield Mistake((index, "task", "id"), cause, "remove one, or put it in another file")
