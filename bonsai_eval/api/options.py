"""The command's flags, as keyword arguments."""

import os
from collections.abc import Sequence
from typing import Literal, TypedDict, get_args, get_origin, get_type_hints

from bonsai_eval.core.errors import UsageError
from bonsai_eval.core.run import DEFAULT_OUT, Mode
from bonsai_eval.core.text import suggest
from bonsai_eval.run.planning.options import Keep, RunOptions, SandboxChoice

StrPath = str | os.PathLike[str]
_WANTED: dict[object, str] = {
    StrPath: "a path",
    Sequence[str]: "a name, or a list of names",
    str: "text",
    bool: "true or false",
    int: "a whole number above 0",
    float: "a number above 0",
}


class Options(TypedDict, total=False):
    task: Sequence[str]
    tag: Sequence[str]
    mode: Mode
    provider: str
    model: str
    effort: str
    tier: str
    agent: str
    repetitions: int
    jobs: int
    out: StrPath
    baseline: StrPath
    max_cost: float
    requests_per_minute: int
    keep: Keep
    sandbox: SandboxChoice
    cluster: str
    record: StrPath
    replay_dir: StrPath
    trust_evaluation_code: bool
    allow_unlocked_evaluation: bool


def run_options(options: Options) -> RunOptions:
    """They may come from another tool's configuration file, so they are checked as flags would be."""
    kinds = get_type_hints(Options)
    fields = {}
    for name, value in {"out": DEFAULT_OUT, **options}.items():
        if name not in kinds:
            raise UsageError(f"unknown option `{name}`; {suggest(name, kinds)}")
        fields[name] = _checked(name, kinds[name], value)
    return RunOptions.from_json({"task": (), "tag": (), "cwd": os.getcwd(), **fields})


def _checked(name: str, kind: object, value: object) -> object:
    if kind == StrPath and isinstance(value, str | os.PathLike):
        return os.path.abspath(value)
    if kind == Sequence[str] and isinstance(value, Sequence) and all(isinstance(each, str) for each in value):
        return (value,) if isinstance(value, str) else value
    if get_origin(kind) is Literal and value not in get_args(kind):
        raise UsageError(f"`{name}` cannot be {value!r}; {suggest(str(value), get_args(kind))}")
    if get_origin(kind) is Literal or (kind in (str, bool) and type(value) is kind):
        return value
    if kind in (int, float) and type(value) in (int, kind) and isinstance(value, int | float) and value > 0:
        return value
    raise UsageError(f"`{name}` cannot be {value!r}; give {_WANTED[kind]}")
