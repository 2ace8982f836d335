"""A skill's `evals/evals.json`, as Anthropic's skill-creator writes it, as the files of a suite."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

from pydantic import AliasChoices, BaseModel, BeforeValidator, Field, ValidationError

from bonsai_eval.agents.setup import read_skill
from bonsai_eval.core.errors import BonsaiError, InputError
from bonsai_eval.core.spec import Mistake, NonBlank, SafePath
from bonsai_eval.core.text import Json, printable
from bonsai_eval.documents.diagnose import explain
from bonsai_eval.documents.load import problem_at, read_text
from bonsai_eval.documents.write import to_toml
from bonsai_eval.suite.document import MAX_TASKS

EVALS_FILE = "evals/evals.json"


def _statement(value: Any) -> Any:
    """A model writes the file, and often gives a statement as an object."""
    return value.get("text") or value.get("description") if isinstance(value, dict) else value


class _Eval(BaseModel):
    id: int | Annotated[str, Field(pattern=r"^[A-Za-z0-9_-]{1,64}$")]
    prompt: NonBlank
    expected_output: str = ""
    files: list[SafePath] = Field(default_factory=list)
    # skill-creator's schema has the first name, and its instructions the second.
    expectations: list[Annotated[NonBlank, BeforeValidator(_statement)]] = Field(
        default_factory=list, validation_alias=AliasChoices("expectations", "assertions")
    )


class _Evals(BaseModel):
    evals: list[_Eval] = Field(min_length=1, max_length=MAX_TASKS)


def skill_suite(named: Path, project: Path) -> dict[str, str | bytes]:
    """The suite and then its inputs, by their paths in `project`. `named` is the skill, or its file."""
    named = Path(os.path.abspath(named))
    skill = read_skill(named.parent.parent if named.name == "evals.json" else named)
    if not os.path.isfile(file := skill.folder / EVALS_FILE):
        raise BonsaiError(printable(f"there is no {file}; have skill-creator write it"))
    try:
        evals = _Evals.model_validate_json(read_text(file)).evals
        mistakes = list(_mistakes(evals, skill.folder))
    except ValidationError as error:
        mistakes = [Mistake(each["loc"], *explain(each)) for each in error.errors()]
    if mistakes:
        raise InputError(problem_at(printable(str(file)), None, mistake) for mistake in mistakes)
    folder = f"evals/{skill.name}"
    path = os.path.relpath(skill.folder.resolve(), (project / folder).resolve())
    suite = {
        "id": skill.name,
        "seed": 1,
        "repetitions": 3,
        "autonomy": "yolo",
        "agent": "skilled",
        "agents": {"skilled": {"preset": "builtin", "skills": [path]}},
        "tasks": [_task(each, skill.name) for each in evals],
    }
    inputs = {
        f"{folder}/fixtures/{each.id}/{path.relative_to(skill.folder)}": path.read_bytes()
        for each in evals
        for name in each.files
        for path in (skill.folder / name, *sorted((skill.folder / name).rglob("*")))
        if path.is_file()
    }
    return {f"{folder}/suite.toml": to_toml(suite), **inputs}


def _mistakes(evals: list[_Eval], folder: Path) -> Iterator[Mistake]:
    seen = set()
    for index, each in enumerate(evals):
        if (id := str(each.id).lower()) in seen:
            yield Mistake(("evals", index, "id"), f"`{each.id}` is used twice", "change one")
        seen.add(id)
        if not (each.expectations or each.expected_output.strip()):
            yield Mistake(("evals", index), "checks nothing", "give it `expectations` or `expected_output`")
        for at, name in enumerate(each.files):
            key, path = ("evals", index, "files", at), folder / name
            if (folder / EVALS_FILE).is_relative_to(path):
                yield Mistake(key, f"`{name}` would show the agent the answers", "name only its inputs")
            elif not os.path.isfile(path) and not any(each.is_file() for each in path.rglob("*")):
                yield Mistake(key, f"there is no file `{name}`", "give its path from the skill's folder")


def _task(case: _Eval, skill: str) -> Json:
    """The skill's use is only reported, or else no run without the skill could pass."""
    evidence = ["prompt", "reply", "diff", "tool_calls"]
    judges = [
        {"type": "judge", "severity": "required", "rubric": rubric, "evidence": evidence}
        for rubric in case.expectations or [case.expected_output]
    ]
    used = {"type": "events", "severity": "advisory", "required": [{"skill": skill}]}
    return {
        "id": f"eval-{case.id}",
        **({"fixture": f"fixtures/{case.id}"} if case.files else {}),
        "prompt": case.prompt + (f"\n\nInput files: {', '.join(case.files)}" if case.files else ""),
        "graders": [*judges, used],
    }
