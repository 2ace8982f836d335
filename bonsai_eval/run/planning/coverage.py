"""What `validate` says about each task, worked out without running an agent, grader or command."""

import inspect
import json
import shlex
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from bonsai_eval.core.text import count
from bonsai_eval.graders.base import Grader
from bonsai_eval.graders.verifier import VerifyingGrader
from bonsai_eval.run.planning.agents import AgentSelection
from bonsai_eval.suite.model import Suite
from bonsai_eval.suite.task import Task
from bonsai_eval.worlds.definition import World

_UNREAD = "not imported; --trust-evaluation-code shows it"
_MAX_FACTS = 30


@dataclass(frozen=True, slots=True)
class Coverage:
    task: str
    behaviour: list[str]
    facts: list[str]
    abilities: list[str]
    checks: list[str]
    target: list[str]


def coverage_of(suite: Suite, task: Task, agents: AgentSelection, *, trust_code: bool) -> Coverage:
    world = task.world.load(suite.folder, trust_code=True) if task.world and trust_code else None
    parts = (
        _behaviour(task),
        _facts(suite, task, world),
        _abilities(task, agents, world),
        _checks(suite, task, world, trust_code),
        _target(task, agents),
    )
    redact = agents.secrets_for(task).redact  # A grader may name a secret that the agent must not reveal.
    return Coverage(task.id, *([redact(line, clipped=True) for line in part] for part in parts))


def _behaviour(task: Task) -> Iterator[str]:
    yield task.prompt
    yield from (f"then: {text}" for text in (*task.queued_messages, *task.turns))
    if user := task.user:
        yield f"then up to {count(user.max_turns, 'message')} from a simulated user, who wants: {user.goal}"
        yield from (f"the user says, if asked: {fact}" for fact in user.facts)
    if task.expected_status != "completed":
        yield f"the trial must end as `{task.expected_status}`"


def _facts(suite: Suite, task: Task, world: World[Any] | None) -> Iterator[str]:
    yield (f"the files of {task.fixture}" if task.fixture else task.fixture_name) + (
        f", after `{task.setup}`" if task.setup else ""
    )
    yield from (f"the database {database.path}" for database in task.databases)
    if task.world:
        about = inspect.getdoc(world.seed) or "" if world else _UNREAD
        yield f"the world {task.world.entry}: {about}".rstrip(": ")
    if task.world and world:
        rows = list(_rows(task.world.first_state(world, suite.folder, suite.seed), "state", 2))
        yield from rows[:_MAX_FACTS]
        if len(rows) > _MAX_FACTS:
            yield f"and {count(len(rows) - _MAX_FACTS, 'more row')}"


def _rows(value: Any, path: str, depth: int) -> Iterator[str]:
    if depth and value and isinstance(value, dict):
        for key, item in value.items():
            yield from _rows(item, f"{path}.{key}", depth - 1)
    else:
        yield f"{path} = {_json(value)}"


def _abilities(task: Task, agents: AgentSelection, world: World[Any] | None) -> Iterator[str]:
    tools = f"the `{task.profile}` built-in tools" if agents.is_builtin(task) else "its own tools"
    network = task.network if isinstance(task.network, str) else ", ".join(task.network)
    yield f"use {tools}, at autonomy `{task.autonomy}`, with network `{network}`"
    for name, operation in world.operations.items() if world else ():
        role = "action" if operation.mutates else "query"
        yield f"{role} {name}({', '.join(operation.names)}): {operation.spec.description}"


def _checks(suite: Suite, task: Task, world: World[Any] | None, trust_code: bool) -> Iterator[str]:
    for grader in task.graders:
        name = grader.type + (" (advisory)" if grader.severity == "advisory" else "")
        if not isinstance(grader, VerifyingGrader):
            yield f"{name} checks {grader.checks}: {_settings(grader)}"
        elif grader.entries() and not trust_code:
            yield f"{name} {_settings(grader)}: {_UNREAD}"
        else:
            claims = grader.claims(suite.folder, world, trust_code=trust_code)
            yield from [f"{name} {role}: {claim}" for role, claim in claims] or [f"{name} checks nothing"]
    if task.protected:
        yield f"protected: {', '.join(task.protected)}"
    if budgets := task.budgets.declared():
        yield f"budgets: {', '.join(f'{name} = {limit}' for name, limit in budgets.items())}"


def _settings(grader: Grader) -> str:
    keys = grader.model_dump(mode="json", exclude_unset=True, exclude={"type", "severity"})
    return ", ".join(f"{key} = {_json(value)}" for key, value in keys.items())


def _target(task: Task, agents: AgentSelection) -> Iterator[str]:
    if program := agents.programs.get(agents.name_for(task)):
        root = f", from {program.root}" if program.root else ""
        yield f"agent `{program.name}`: {shlex.join(program.preset.command) or 'the built-in agent'}{root}"
        if program.spec.instructions:
            yield f"instructions from {program.spec.instructions}"
        yield from (f"the skill `{skill.name}`" for skill in program.setup.skills)
        yield from (f"the MCP server `{name}`" for name in program.setup.servers)
    else:
        yield "the built-in agent"
    yield "a script answers in mock mode" if task.mock or task.mock_by_repetition else "it has no mock script"


def _json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)
