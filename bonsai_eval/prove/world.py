"""Near misses in a world, made by altering the reference's calls.

Each is first rehearsed on a world of its own: one that the world turns down, or that ends in the reference's
very state, is no wrong solution.
"""

import json
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import islice
from typing import Any

import tomlkit

from bonsai_eval.core.trial import Conduct
from bonsai_eval.core.world import Call, WorldRecord, calls_of
from bonsai_eval.prove.arguments import fresh_keys, made_up, others_like, wrong_values
from bonsai_eval.prove.cheat import Cheat, grader_lines
from bonsai_eval.prove.reference import Reference
from bonsai_eval.prove.steps import Step, playing, replaced, steps_of
from bonsai_eval.worlds.live import rehearse
from bonsai_eval.worlds.spec import WorldSpec

MAX_ACTIONS = 12
_MAX_VALUES_TRIED = 5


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
        """An action is moved ahead of the queries about the same thing, with the actions before it."""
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
            if self._rehearse(steps).final != self._record.initial:
                yield self._cheat("reorder", f"calls {step} before {look}", fix, steps)

    def _unused_actions(self) -> Iterator[Cheat]:
        """One that the world always refuses is forbidden. Any other is aimed at a bystander."""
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
            tries = [self._rehearse([one]) for one in (own, *elsewhere)] + [
                self._rehearse([*self._steps, own])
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
            record = self._rehearse(steps)
            landed = (
                probe == "partial" or sum(not c.succeeded for c in calls_of(record.log or ())) <= turned_down
            )
            if landed and not record.bug and record.final != self._record.final:
                yield self._cheat(probe, what, fix, steps)
                return

    def _cheat(self, probe: str, what: str, fix: str, steps: Sequence[Step]) -> Cheat:
        return Cheat(probe, what, fix, script=playing(steps, self._reference.script), in_world=True)

    def _rehearse(self, steps: Sequence[Step]) -> WorldRecord:
        read_only = self._reference.task.autonomy == "ask"
        calls = ((step.name, step.text) for step in steps)
        return rehearse(self._spec, self._reference.folder, self._record.initial, calls, read_only=read_only)

    def _schema(self, operation: str) -> dict[str, Any]:
        return self._operations[operation].spec.parameters

    def _mentions(self, value: Any) -> bool:
        """Whether the reference's own actions deal with this."""
        return any(value in self._steps[index].arguments.values() for index in self.actions)

    def _shared(self, one: Step, other: Step) -> list[str]:
        return [name for name, value in one.arguments.items() if other.arguments.get(name) == value]

    def _rule(self, step: Step) -> dict[str, Any]:
        """Free text is left out: another agent would word it differently."""
        schema, state = self._schema(step.name), self._record.initial
        fixed = {k: v for k, v in step.arguments.items() if wrong_values(k, v, schema, state)}
        return {"operation": step.name, "arguments": fixed}


def _last_call(record: WorldRecord) -> Call:
    return next(reversed(calls_of(record.log or ())), Call(0, "", {}))


def _without_log(conduct: Conduct) -> Conduct:
    return replace(conduct, world=conduct.world and replace(conduct.world, log=None))


def _events(**rules: list[dict[str, Any]]) -> str:
    lines = [grader_lines("events")]
    for key, tables in rules.items():
        array = tomlkit.array()
        array.extend(tables)
        lines.append(f"{key} = {array.as_string()}")
    return "\n".join(lines)
