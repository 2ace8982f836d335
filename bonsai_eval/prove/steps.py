"""A script as a list of calls, to be rearranged."""

import json
from collections.abc import Sequence
from typing import Any, NamedTuple

from bonsai_eval.core.text import clip
from bonsai_eval.providers.mock.script import MockScript, ScriptedCall, ScriptedTurn


class Step(NamedTuple):
    name: str
    text: str  # The arguments.
    said: str | None = None

    @property
    def arguments(self) -> dict[str, Any]:
        try:
            parsed = json.loads(self.text)
        except (ValueError, RecursionError):
            return {}
        return parsed if isinstance(parsed, dict) else {}

    def given(self, arguments: dict[str, Any]) -> "Step":
        return Step(self.name, json.dumps(self.arguments | arguments), self.said)

    def __str__(self) -> str:
        return f"`{self.name}` {clip(self.text, 200)}"


def steps_of(script: MockScript) -> list[Step]:
    turns = map(script.step, range(script.step_count))
    return [
        Step(call.name, call.arguments, None if index else turn.text or None)
        for turn in turns
        for index, call in enumerate(turn.calls)
    ]


def words_of(script: MockScript) -> MockScript:
    """The replies alone: no calls, and no checks of what the model is sent."""
    return MockScript(**script.model_dump(include={"final_response", "follow_up_responses"}))


def playing(steps: Sequence[Step], script: MockScript) -> MockScript:
    """One call a turn, so that their order is certain, and then the script's replies."""
    turns = [ScriptedTurn(calls=[ScriptedCall(name=s.name, arguments=s.text)], content=s.said) for s in steps]
    return words_of(script).model_copy(update={"tool_turns": turns})


def replaced(steps: Sequence[Step], index: int, *others: Step) -> list[Step]:
    return [*steps[:index], *others, *steps[index + 1 :]]
