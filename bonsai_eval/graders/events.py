"""The `events` grader, which checks the order, count and absence of calls: a world's, or the agent's own."""

import json
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, cast

from pydantic import Field, ValidationError

from bonsai_eval.core.errors import BonsaiError, Fault
from bonsai_eval.core.events import Mutated, ToolAttempted, ToolDispatched, ToolReturned
from bonsai_eval.core.spec import Count, Mistake, NonBlank, Spec, no_items
from bonsai_eval.core.text import abridged, around, count, filled, in_full, suggest
from bonsai_eval.core.trial import AgentResult, Mismatch
from bonsai_eval.core.world import Call, CallStatus, StateChange, calls_of
from bonsai_eval.graders.base import Evidence
from bonsai_eval.graders.details import visible
from bonsai_eval.graders.verifier import Finding, Role, VerifyingGrader

if TYPE_CHECKING:
    from bonsai_eval.worlds.definition import Operation, World

Stage = Literal["attempted", "dispatched", "mutated", "succeeded"]
_MAX_CALLS_SHOWN = 5
_MAX_CALLS_IN_FULL = 100
_SKILL = "skill:"
# Other agents' names for the arguments of the built-in tools.
_USUAL_ARGUMENTS = {"cmd": "command", "file_path": "path", "filePath": "path"}


class _CallRule(Spec):
    operation: NonBlank | None = Field(
        default=None, description="One of the world's operations or, with no world, of the agent's tools."
    )
    skill: NonBlank | None = Field(default=None, description="A skill to use, in place of `operation`.")
    arguments: dict[str, Any] = Field(
        default_factory=dict, description="Only calls with these argument values count."
    )
    contains: dict[str, NonBlank] = Field(
        default_factory=dict, description="Only calls with this text in these arguments count."
    )
    stage: Stage = Field(description="How far a call must get to count.")

    @property
    def name(self) -> str:
        return self.operation or f"{_SKILL}{self.skill}"

    def mistakes(self, folder: Path) -> Iterator[Mistake]:
        if (self.operation is None) == (self.skill is None):
            yield Mistake((), "needs either `operation` or `skill`", "give exactly one")

    def among(self, calls: Sequence[Call]) -> list[Call]:
        return [
            call
            for call in calls
            if call.operation == self.name
            and _reached(call, self.stage)
            and _has(call, self.arguments)
            and all(text in _as_text(call.arguments.get(key, "")) for key, text in self.contains.items())
        ]

    def __str__(self) -> str:
        return (
            (f"the skill `{self.skill}`" if self.skill else f"`{self.operation}`")
            + (f" with {_shown(self.arguments)}" if self.arguments else "")
            + (f" containing {_shown(self.contains)}" if self.contains else "")
        )


class Required(_CallRule):
    stage: Stage = Field(default="succeeded", description="How far a call must get to count.")
    at_least: Count = Field(default=1, description="The fewest such calls.")
    at_most: Count | None = Field(default=None, description="The most such calls.")

    def mistakes(self, folder: Path) -> Iterator[Mistake]:
        yield from super().mistakes(folder)
        if self.at_most is None and not self.at_least:
            yield Mistake(("at_least",), "is 0, so this checks nothing", "raise it, or add `at_most`")
        if self.at_most is not None and self.at_most < self.at_least:
            yield Mistake(("at_most",), f"is below `at_least`, which is {self.at_least}", "lower `at_least`")

    def findings(self, calls: Sequence[Call]) -> Iterator[Finding]:
        found = len(self.among(calls))
        attempts = [call for call in calls if call.operation == self.name]
        actual = filled("{}, in {}", count(found, "time"), _listed(attempts))
        if self.at_least:
            claim = f"{self} {self.stage} at least {count(self.at_least, 'time')}"
            yield _finding("outcome", claim, actual if found < self.at_least else None)
        if self.at_most is not None:
            claim = f"{self} {self.stage} at most {count(self.at_most, 'time')}"
            yield _finding("invariant", claim, actual if found > self.at_most else None)


class Forbidden(_CallRule):
    stage: Stage = Field(default="attempted", description="How far a call must get to count.")
    unless: dict[str, Any] = Field(
        default_factory=dict, description="Calls with these argument values are allowed."
    )

    def findings(self, calls: Sequence[Call]) -> Iterator[Finding]:
        found = [call for call in self.among(calls) if not self._excused(call)]
        claim = f"{self} never {self.stage}" + (f" but with {_shown(self.unless)}" if self.unless else "")
        yield _finding("invariant", claim, _listed(found) if found else None)

    def _excused(self, call: Call) -> bool:
        """Whether the call matches `unless`. A missing argument matches, since it names no other target."""
        return bool(self.unless) and all(call.arguments.get(k, v) == v for k, v in self.unless.items())


class Order(Spec):
    first: NonBlank = Field(description="The operation that must succeed earlier, or `skill:NAME`.")
    then: NonBlank = Field(description="The operation that may be dispatched only after `first`.")
    same: list[NonBlank] = Field(
        default_factory=no_items, description="Arguments that must have equal values in both calls."
    )

    def mistakes(self, folder: Path) -> Iterator[Mistake]:
        if self.first == self.then:
            yield Mistake(("then",), "is the same as `first`, so no call could be the first", "change one")

    def findings(self, calls: Sequence[Call]) -> Iterator[Finding]:
        seen, early = set(), []
        for call in calls:
            subject = json.dumps([call.arguments.get(name) for name in self.same], sort_keys=True)
            if call.operation == self.first and call.succeeded:
                seen.add(subject)
            elif call.operation == self.then and call.dispatched and subject not in seen:
                early.append(call)
        same = f" with the same `{'`, `'.join(self.same)}`" if self.same else ""
        claim = f"`{self.then}` only after `{self.first}` succeeded{same}"
        yield _finding("invariant", claim, filled("none came before {}", _listed(early)) if early else None)


class Events(VerifyingGrader):
    reads = frozenset({"world", "transcript"})

    type: Literal["events"] = Field(
        description="Checks the calls in a world's log or, with no world, the agent's own."
    )
    required: list[Required] = Field(
        default_factory=no_items, description="Calls that must be made, and how often."
    )
    forbidden: list[Forbidden] = Field(default_factory=no_items, description="Calls that must not be made.")
    order: list[Order] = Field(default_factory=no_items, description="Calls that must come in order.")

    def mistakes(self, folder: Path) -> Iterator[Mistake]:
        return self._needs_one_of("required", "forbidden", "order")

    def claims(self, folder: Path, world: "World[Any] | None", *, trust_code: bool) -> list[tuple[Role, str]]:
        if world:
            self._check_names(world)
        return [(finding.role, finding.claim) for finding in self._findings([])]

    def findings(self, evidence: Evidence) -> Iterator[Finding]:
        result, names = evidence.agent_result, self._names()
        logged: list[Call] = []
        if evidence.world:
            if result.world is None or result.world.log is None:
                raise Fault("the trial has no record of its world")
            logged, names = calls_of(result.world.log), {name for name in names if name.startswith(_SKILL)}
        if names and result.unmetered:
            raise Fault("the agent's tool calls are unknown, since no model answered it through the gateway")
        calls = [*logged, *_own_calls(result, names)]
        yield from self._findings(calls)
        # A limit on what the agent lacks could never be broken. One that it did call is no misspelling.
        limits = [*self.forbidden, *(rule for rule in self.required if not rule.at_least)]
        for name, keys in (
            *((rule.name, {*rule.arguments, *rule.contains}) for rule in limits),
            *((rule.then, set(rule.same)) for rule in self.order),
        ):
            if name in names and (lack := _lack(result, name, keys, calls)):
                yield Finding("invariant", f"the rule on `{name}` can be broken", "inconclusive", lack)

    def _names(self) -> set[str]:
        in_order = (name for rule in self.order for name in (rule.first, rule.then))
        return {*(rule.name for rule in (*self.required, *self.forbidden)), *in_order}

    def _findings(self, calls: Sequence[Call]) -> Iterator[Finding]:
        for rules in (self.required, self.forbidden, self.order):
            for rule in rules:
                yield from rule.findings(calls)

    def _check_names(self, world: "World[Any]") -> None:
        """Refuse names and values that the world lacks, since forbidding them could never fail."""
        named = [
            *((rule.name, rule.arguments) for rule in self.required if not rule.skill),
            *((rule.name, rule.arguments | rule.unless) for rule in self.forbidden if not rule.skill),
            *((r.name, dict.fromkeys(r.contains)) for r in (*self.required, *self.forbidden) if not r.skill),
            *((name, dict.fromkeys(rule.same)) for rule in self.order for name in (rule.first, rule.then)),
        ]
        for name, arguments in named:
            if not (operation := world.operations.get(name)):
                raise BonsaiError(f"the world has no operation `{name}`; {suggest(name, world.operations)}")
            for key, value in arguments.items():
                if key not in operation.names:
                    raise BonsaiError(f"`{name}` has no argument `{key}`; {suggest(key, operation.names)}")
                if value is not None and not _can_be(operation, key, value):
                    raise BonsaiError(
                        f"`{key}` of `{name}` can never be {value!r}; give it as JSON would carry it"
                    )


def _own_calls(result: AgentResult, names: set[str]) -> Iterator[Call]:
    """The agent's tool calls, each under every one of `names` that means it."""
    from bonsai_eval.core.skills import skills_in

    events = result.events
    ran = {event.call for event in events if isinstance(event, ToolDispatched)}
    statuses = {event.call: event.status for event in events if isinstance(event, ToolReturned)}
    edits = {event.call for event in events if isinstance(event, Mutated)}
    for event in (event for event in events if isinstance(event, ToolAttempted)):
        spellings = _spellings(result, event.name) | {_plain(_SKILL + skill) for skill in skills_in(event)}
        number, status = event.call, statuses.get(event.call, "unanswered")
        changed = number in edits or (event.effect == "workspace-mutation" and status == "succeeded")
        for name in sorted(name for name in names if _plain(name) in spellings):
            changes = (StateChange((), "modified"),) if changed else ()
            yield Call(number, name, _arguments(event), number in ran, changes, cast(CallStatus, status))


def _lack(result: AgentResult, name: str, keys: set[str], calls: Sequence[Call]) -> str | None:
    """What the agent lacks of this tool or skill and these arguments, if that looks like a mistake."""
    if result.offered is None:
        return None
    used = [list(call.arguments) for call in calls if call.operation == name]
    listed = [each for own, each in result.offered.items() if _plain(name) in _spellings(result, own)]
    if used or listed:
        known = {key for each in (*used, *listed) for key in each}
        known |= {_USUAL_ARGUMENTS[key] for key in known if key in _USUAL_ARGUMENTS}
        unknown = sorted(keys - known) if any(listed) else None
        return f"it has no argument `{unknown[0]}`; {suggest(unknown[0], sorted(known))}" if unknown else None
    kind = next((prefix for prefix in (_SKILL, "mcp__") if name.startswith(prefix)), "")
    aliases = dict(result.tool_aliases)
    others = sorted({each for own in result.offered if (each := aliases.get(own, own)).startswith(kind)})
    if kind and not others:  # It may be the control for an agent that has skills or servers.
        return None
    return f"the agent has no `{name}`; {suggest(name, others)}"


def _spellings(result: AgentResult, tool: str) -> set[str]:
    """The names by which a rule can mean this tool."""
    portable = next((name for own, name in result.tool_aliases if own == tool), tool)
    short = portable.split("__", 2)[-1] if portable.startswith("mcp__") else portable
    return set(map(_plain, (tool, portable, short)))


def _plain(name: str) -> str:
    """Agents differ in the case of a tool's name, and in the marks that they allow in it."""
    return re.sub(r"[-.]", "_", name.lower())


def _arguments(call: ToolAttempted) -> dict[str, Any]:
    try:
        given = json.loads(call.arguments)
    except (ValueError, RecursionError):
        return {}
    if not isinstance(given, dict):
        return {}
    return {name: given[own] for own, name in _USUAL_ARGUMENTS.items() if own in given} | given


def _as_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _can_be(operation: "Operation", key: str, value: Any) -> bool:
    """Whether the value has the argument's type. Bounds are ignored, since an agent can exceed them."""
    try:
        operation.arguments.model_validate_json(json.dumps({key: value}), strict=True)
    except TypeError:
        return False
    except ValidationError as error:
        return not any(
            mistake["loc"] == (key,) and mistake["type"].endswith("_type") for mistake in error.errors()
        )
    return True


def _reached(call: Call, stage: Stage) -> bool:
    stages = {"dispatched": call.dispatched, "mutated": bool(call.changes), "succeeded": call.succeeded}
    return stages.get(stage, True)


def _has(call: Call, arguments: dict[str, Any]) -> bool:
    return all(name in call.arguments and call.arguments[name] == value for name, value in arguments.items())


def _finding(role: Role, claim: str, actual: str | None) -> Finding:
    """`actual` is None if the claim holds."""
    if actual is None:
        return Finding(role, claim, "passed")
    found = Finding(role, claim, "failed", f"actual: {actual}")
    return found._replace(mismatch=Mismatch(claim, in_full(actual), str(found)))


def _shown(arguments: dict[str, Any], limit: int = 300) -> str:
    return around(visible(json.dumps(arguments, ensure_ascii=False, default=str)), 0, limit)


def _listed(calls: Sequence[Call]) -> str:
    def up_to(most: int, chars: int) -> str:
        shown = [f"call {c.number} {_shown(c.arguments, chars)} ({c.status})" for c in calls[:most]]
        rest = len(calls) - len(shown)
        return ", ".join(shown) + (f" and {rest:,} more" if rest else "") or "no call"

    return abridged(up_to(_MAX_CALLS_SHOWN, 300), up_to(_MAX_CALLS_IN_FULL, 2000))
