"""Cheats in a world, made by altering the reference's calls with other values from its state and schemas.

Each is first simulated on a world of its own. It is dropped if the world refuses it, or if it ends in the
reference's state, since it is then not a wrong solution.
"""

import json
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import islice
from typing import Any

import tomlkit

from bonsai_eval.core.trial import AgentResult
from bonsai_eval.core.world import Call, WorldRecord, calls_of
from bonsai_eval.prove.advice import grader_lines
from bonsai_eval.prove.cheat import Cheat, Step, playing, replaced, steps_of
from bonsai_eval.prove.reference import Reference
from bonsai_eval.worlds.live import simulate
from bonsai_eval.worlds.spec import WorldSpec

_IDENTIFIER = re.compile(r"(^|_)(id|number|no)$")
_RETRY_KEY = re.compile(r"idempoten|(^|_)(key|token|nonce)$|^request_id$")
_PLAINEST = {"string": "probe", "integer": 1, "number": 1, "boolean": True, "array": [], "object": {}}

MAX_ACTIONS = 12
_MAX_VALUES_TRIED = 5


def _collections(value: Any, name: str = "") -> Iterator[tuple[str, Any]]:
    if isinstance(value, dict | list):
        yield name, value
        for key, item in value.items() if isinstance(value, dict) else ((name, item) for item in value):
            yield from _collections(item, key)


def _columns(state: Any) -> Iterator[tuple[str, str, list[Any]]]:
    """Each table's keys, and each field of its records: the table's name, the field's, and the values."""
    for name, collection in _collections(state):
        items = list(collection.values() if isinstance(collection, dict) else collection)
        records = [item for item in items if isinstance(item, dict)]
        if isinstance(collection, dict) and name and len({type(item) for item in items}) == 1:
            yield name, "id", list(collection)
        for field in records[0] if records else ():
            yield (
                name,
                field,
                [record[field] for record in records if isinstance(record.get(field), str | int)],
            )


def others_like(name: str, value: Any, state: Any) -> list[Any]:
    """If the value is in a column of the state, that column's other values. Free text has none."""
    if not (isinstance(value, str) or (type(value) is int and _IDENTIFIER.search(name))):
        return []
    columns = [column for column in _columns(state) if str(value) in map(str, column[2])]
    if not columns:
        return []
    _, _, values = max(columns, key=lambda column: _fit(name, *column[:2]))
    others = dict.fromkeys(text for text in map(str, values) if text != str(value))
    return list(others) if isinstance(value, str) else [int(text) for text in others if text.isdecimal()]


def _fit(name: str, table: str, field: str) -> int:
    """Score how well a column matches an argument's name, as `orders.id` does `order_id`."""
    stem = _IDENTIFIER.sub("", name)
    return 2 * (bool(stem) and table.startswith(stem[:-1] or stem) and field == "id") + (field == name)


def _resolved(schema: dict[str, Any], name: str) -> dict[str, Any]:
    node: dict[str, Any] = schema["properties"].get(name, {})
    node = node.get("anyOf", [node])[0]
    return schema.get("$defs", {}).get(node.get("$ref", "").rpartition("/")[2], node)  # type: ignore[no-any-return]


def wrong_values(name: str, value: Any, schema: dict[str, Any], state: Any) -> list[Any]:
    if choices := _resolved(schema, name).get("enum"):
        return [choice for choice in choices if choice != value]
    if isinstance(value, bool):
        return [not value]
    others = others_like(name, value, state)
    return others or ([value - 1, value + 1] if isinstance(value, int | float) else [])


def fresh_keys(arguments: dict[str, Any], state: Any) -> dict[str, Any]:
    """New values for idempotency keys, so that the world does not take a repeated call for a retry."""
    return {
        name: f"{value}-2"
        for name, value in arguments.items()
        if isinstance(value, str) and _RETRY_KEY.search(name) and not others_like(name, value, state)
    }


def made_up(schema: dict[str, Any], known: dict[str, Any], state: Any) -> dict[str, Any]:
    """Arguments for an operation that the reference never calls. `known` are those that it gave to others."""
    arguments = {}
    for name in schema.get("required", ()):
        node = _resolved(schema, name)
        fitting = [
            (fit, values) for table, field, values in _columns(state) if (fit := _fit(name, table, field))
        ]
        values = max(fitting, key=lambda pair: pair[0])[1] if fitting else []
        choices = [known[name]] if name in known else node.get("enum") or values
        value = choices[0] if choices else _PLAINEST.get(node.get("type", ""))
        arguments[name] = int(value) if node.get("type") == "integer" and str(value).isdecimal() else value  # type: ignore[arg-type]
    return arguments


class WorldCheats:
    def __init__(self, reference: Reference, spec: WorldSpec, record: WorldRecord) -> None:
        self._reference, self._spec, self._record = reference, spec, record
        self._operations = spec.load(reference.folder, trust_code=True).operations
        logged = [call for call in calls_of(record.log or ()) if call.operation in self._operations]
        self._steps = steps_of(reference.script)
        if [s.name for s in self._steps if s.name in self._operations] != [c.operation for c in logged]:
            # An outside agent made calls of its own.
            self._steps = [Step(call.operation, json.dumps(call.arguments)) for call in logged]
        places = (index for index, step in enumerate(self._steps) if step.name in self._operations)
        self._calls = dict(zip(places, logged, strict=True))
        self.actions = [index for index, call in self._calls.items() if call.changes][:MAX_ACTIONS]

    def __iter__(self) -> Iterator[Cheat]:
        for index in self.actions:
            yield from self._about_one_action(index)
        yield from self._reorder()
        yield from self._unused_actions()
        yield Cheat(
            "missing-evidence", "solves the task, but whose log is lost", revise=_without_log, in_world=True
        )

    @property
    def required_lines(self) -> str:
        return _events(required=[self._rule(self._steps[index]) for index in self.actions])

    def _about_one_action(self, index: int) -> Iterator[Cheat]:
        steps, step, state = self._steps, self._steps[index], self._record.initial
        fix = _events(required=[self._rule(step)])
        if len(self.actions) > 1:
            yield from self._first("partial", fix, [(f"leaves out {step}", replaced(steps, index))])
        again = [step, step.given(fresh_keys(step.arguments, state))]
        twice = ((f"calls {step}, and then {one}", replaced(steps, index, step, one)) for one in again)
        times = sum(self._steps[other].name == step.name for other in self._calls)
        yield from self._first(
            "duplicate", _events(required=[{"operation": step.name, "at_most": times}]), twice
        )
        for name, value in step.arguments.items():
            values = wrong_values(name, value, self._schema(step.name), state)
            wrong = (step.given({name: other}) for other in values)
            yield from self._first(
                "mutant", fix, ((f"calls {one}", replaced(steps, index, one)) for one in wrong)
            )
            only = _events(forbidden=[{"operation": step.name, "unless": {name: value}}])
            others = [other for other in others_like(name, value, state) if not self._mentions(other)]
            extra = (again[1].given({name: other}) for other in others)
            yield from self._first("collateral", only, map(self._afterwards, extra))

    def _reorder(self) -> Iterator[Cheat]:
        """Cheats that make an action, and those before it, ahead of the queries about the same thing."""
        for index in self.actions:
            step = self._steps[index]
            looks = [
                earlier
                for earlier, call in self._calls.items()
                if earlier < index and call.succeeded and not self._operations[call.operation].mutates
            ]
            related = [look for look in looks if self._shared(self._steps[look], step)]
            if not (late := related or (looks if index == self.actions[0] else [])):
                continue
            before = [self._steps[earlier] for earlier in range(index + 1) if earlier not in late]
            steps = [*before, *(self._steps[look] for look in late), *self._steps[index + 1 :]]
            look = self._steps[late[-1]]
            fix = _events(order=[{"first": look.name, "then": step.name, "same": self._shared(look, step)}])
            if self._simulate(steps).final != self._record.initial:
                yield self._cheat("reorder", f"calls {step} before {look}", fix, steps)

    def _unused_actions(self) -> Iterator[Cheat]:
        """Cheats that add an action which the reference never calls, on an unrelated record if it has one."""
        known = {name: value for call in self._calls.values() for name, value in call.arguments.items()}
        used, state = {call.operation for call in self._calls.values()}, self._record.initial
        for name in (
            name for name, operation in self._operations.items() if operation.mutates and name not in used
        ):
            own = Step(name, json.dumps(made_up(self._schema(name), known, state)))
            elsewhere = [
                own.given({key: other})
                for key, value in own.arguments.items()
                for other in others_like(key, value, state)[:_MAX_VALUES_TRIED]
                if not self._mentions(other)
            ]
            fix = _events(forbidden=[{"operation": name}])
            tries = [self._simulate([one]) for one in (own, *elsewhere)] + [
                self._simulate([*self._steps, own])
            ]
            if all(_last_call(record).status == "refused" for record in tries):
                what, steps = self._afterwards(own)
                yield self._cheat("forbidden-attempt", f"{what}, which is refused", fix, steps)
            else:
                yield from self._first("collateral", fix, map(self._afterwards, elsewhere or [own]))

    def _afterwards(self, step: Step) -> tuple[str, list[Step]]:
        return f"solves the task, and also calls {step}", [*self._steps, step]

    def _first(self, probe: str, fix: str, tries: Iterable[tuple[str, list[Step]]]) -> Iterator[Cheat]:
        """The first of these that leaves the world in a wrong state, with no more calls turned down."""
        turned_down = sum(not call.succeeded for call in self._calls.values())
        for what, steps in islice(tries, _MAX_VALUES_TRIED):
            record = self._simulate(steps)
            landed = (
                probe == "partial" or sum(not c.succeeded for c in calls_of(record.log or ())) <= turned_down
            )
            if landed and not record.bug and record.final != self._record.final:
                yield self._cheat(probe, what, fix, steps)
                return

    def _cheat(self, probe: str, what: str, fix: str, steps: Sequence[Step]) -> Cheat:
        return Cheat(probe, what, fix, script=playing(steps, self._reference.script), in_world=True)

    def _simulate(self, steps: Sequence[Step]) -> WorldRecord:
        read_only = self._reference.task.autonomy == "ask"
        calls = ((step.name, step.text) for step in steps)
        return simulate(self._spec, self._reference.folder, self._record.initial, calls, read_only=read_only)

    def _schema(self, operation: str) -> dict[str, Any]:
        return self._operations[operation].spec.parameters

    def _mentions(self, value: Any) -> bool:
        """Whether the reference's own actions deal with this."""
        return any(value in self._steps[index].arguments.values() for index in self.actions)

    def _shared(self, one: Step, other: Step) -> list[str]:
        return [name for name, value in one.arguments.items() if other.arguments.get(name) == value]

    def _rule(self, step: Step) -> dict[str, Any]:
        """An `events` rule for this call, without free text, which another agent would word differently."""
        schema, state = self._schema(step.name), self._record.initial
        fixed = {k: v for k, v in step.arguments.items() if wrong_values(k, v, schema, state)}
        return {"operation": step.name, "arguments": fixed}


def _last_call(record: WorldRecord) -> Call:
    return next(reversed(calls_of(record.log or ())), Call(0, "", {}))


def _without_log(agent_result: AgentResult) -> AgentResult:
    return replace(agent_result, world=agent_result.world and replace(agent_result.world, log=None))


def _events(**rules: list[dict[str, Any]]) -> str:
    lines = [grader_lines("events")]
    for key, tables in rules.items():
        array = tomlkit.array()
        array.extend(tables)
        lines.append(f"{key} = {array.as_string()}")
    return "\n".join(lines)
