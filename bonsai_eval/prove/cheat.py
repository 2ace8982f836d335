"""A cheat, which is one wrong solution, and scripts as lists of calls that a cheat can rearrange."""

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import accumulate
from typing import Any, NamedTuple

from bonsai_eval.core.text import clip
from bonsai_eval.core.trial import AgentResult
from bonsai_eval.models.mock import FollowUp, MockScript, ScriptedCall, ScriptedTurn

# Each path's final content. None: it does not exist.
Edits = Mapping[str, bytes | None]


@dataclass(frozen=True, slots=True)
class Cheat:
    """A wrong solution. It plays `script`, or without one is the reference's result with `edits` on top."""

    probe: str
    what: str  # Completes "an agent that ...".
    fix: str = ""  # Lines for the task that would catch it.
    protect: tuple[str, ...] = ()  # Or patterns for `protected` that would.
    script: MockScript | None = None
    edits: Edits = field(default_factory=dict)
    revise: Callable[[AgentResult], AgentResult] = lambda agent_result: agent_result
    # Discard it if its databases end up equal to the reference's, since it is then a right solution.
    must_differ: bool = False
    in_world: bool = False
    authored: bool = False  # A counterexample of the task's own.


class Step(NamedTuple):
    """One tool call of a script."""

    name: str
    text: str  # The arguments.
    said: str | None = None  # The text that comes with it.
    message: int = 0  # Which of the user's messages it answers.

    @property
    def arguments(self) -> dict[str, Any]:
        try:
            parsed = json.loads(self.text)
        except (ValueError, RecursionError):
            return {}
        return parsed if isinstance(parsed, dict) else {}

    def given(self, arguments: dict[str, Any]) -> "Step":
        return self._replace(text=json.dumps(self.arguments | arguments))

    def __str__(self) -> str:
        return f"`{self.name}` {clip(self.text, 200)}"


def steps_of(script: MockScript) -> list[Step]:
    return [
        Step(call.name, call.arguments, None if index else turn.text or None, message)
        for message, answer in enumerate((script, *script.follow_ups()))
        for turn in map(answer.step, range(answer.step_count))
        for index, call in enumerate(turn.calls)
    ]


def playing(steps: Sequence[Step], script: MockScript) -> MockScript:
    """The script's replies, with these calls in place of its own and no checks of what the model is sent.

    Each call has a turn to itself, so that their order is certain.
    """
    replies = [answer.final_response for answer in (script, *script.follow_ups())]
    turns: list[list[ScriptedTurn]] = [[] for _ in replies]
    for step, message in zip(steps, accumulate((step.message for step in steps), max), strict=True):
        call = ScriptedCall(name=step.name, arguments=step.text)
        turns[message].append(ScriptedTurn(calls=[call], content=step.said))
    later = [
        FollowUp(tool_turns=own, final_response=reply)
        for own, reply in zip(turns[1:], replies[1:], strict=True)
    ]
    return MockScript(
        patch=script.patch if steps else None,
        tool_turns=turns[0],
        final_response=replies[0],
        follow_up_responses=[*later],
    )


def replaced(steps: Sequence[Step], index: int, *others: Step) -> list[Step]:
    return [*steps[:index], *others, *steps[index + 1 :]]
