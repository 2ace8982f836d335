"""What `evaluations.py` builds its `PLAN` from. The keys are those of a suite file, and are checked alike."""

import json
import sys
from collections.abc import Sequence
from typing import Any


class Table(dict[str, Any]):
    """A table that knows where it was written, so that a mistake in it has a line."""

    def __init__(self, **keys: Any) -> None:
        super().__init__(keys)
        frame = sys._getframe(1)
        while frame.f_back and frame.f_code.co_filename == __file__:
            frame = frame.f_back
        self.file, self.line = frame.f_code.co_filename, frame.f_lineno


class Plan(Table):
    """A suite: `Plan(id=..., seed=..., tasks=[...])`."""


class Task(Table):
    """A `[[tasks]]` table. `world` may be a `World` itself."""


class Grader(Table):
    """A `[[tasks.graders]]` table. A function or a `Verifier` may stand for its `module:name`."""

    def __init__(self, type: str, **keys: Any) -> None:
        super().__init__(type=type, **keys)


def call(name: str, /, **arguments: Any) -> Table:
    """One scripted call of a tool or an operation."""
    return Table(name=name, arguments=json.dumps(arguments, ensure_ascii=False))


def script(*turns: Table | Sequence[Table], **keys: Any) -> Table:
    """A `[tasks.mock]` table. Each turn is a `call`, or a list of calls made together."""
    return Table(tool_turns=[{"calls": [turn] if isinstance(turn, dict) else turn} for turn in turns], **keys)
